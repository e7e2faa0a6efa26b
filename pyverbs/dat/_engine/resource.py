"""The tree of what is open on an adapter, which closes from its leaves."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pyverbs.dat._engine.adapter import Adapter
from pyverbs.dat._engine.interrupts import to_the_end
from pyverbs.dat._engine.progress import Task
from pyverbs.dat.constants import HandleType, ReturnSubtype
from pyverbs.dat.errors import InvalidHandleError, translated

T = TypeVar("T")


class Resource:
    """What a DAT object holds of the device. It keeps that `owner` alive while it is open."""

    def __init__(
        self, adapter: Adapter, kind: HandleType, owner: object, release: Callable[[], None] | None = None
    ) -> None:
        self.adapter, self.kind, self.owner, self._on_release = adapter, kind, owner, release
        self.is_open = False
        self.operations: Mapping[Any, Callable[..., Any]] = {}
        self.connection: Task | None = None
        self.dependents: dict[Resource, None] = {}
        self._parents: tuple[Resource, ...] = ()

    def open(self, operations: Mapping[Any, Callable[..., Any]], *parents: Resource) -> None:
        """The last step of making one. If a parent has closed meanwhile, it releases this and raises."""
        self.adapter.lock.call(self._open, operations, parents)

    def _open(self, operations: Mapping[Any, Callable[..., Any]], parents: tuple[Resource, ...]) -> None:
        try:
            for parent in parents:
                parent.check_open()
            with translated():
                self.acquire()
            self.depend_on(*parents)
            self.operations, self.is_open = operations, True
        except BaseException:
            self._destroy()
            raise
        if not parents:
            _roots.add(self)

    def depend_on(self, *parents: Resource) -> None:
        for parent in self._parents:
            parent.dependents.pop(self, None)
        self._parents = parents
        for parent in parents:
            parent.dependents[self] = None

    def check_open(self) -> None:
        if not self.is_open:
            raise InvalidHandleError(
                f"this {self.kind.name} is closed, or belongs to the process that forked this one; make a new one",
                bad_handle(self.kind),
            )

    def change(self, function: Callable[..., T], *args: object) -> T:
        """Calls `function` while nothing of the adapter can close, and gives the core's errors their return codes."""
        self.check_open()  # a forked child may find the lock held
        result: T = self.adapter.lock.call(self._change, function, args)
        return result

    def _change(self, function: Callable[..., T], args: tuple[object, ...]) -> T:
        self.check_open()
        with translated():
            return function(*args)

    def family(self) -> set[Resource]:
        return {self}.union(*(dependent.family() for dependent in list(self.dependents)))

    def close(self) -> None:
        self.adapter.progress.disconnect_all([task for member in self.family() if (task := member.connection)])
        self.adapter.lock.call(self.destroy)

    def destroy(self) -> None:
        """close(), under the adapter's lock and with no word to peers."""
        if self.is_open:
            to_the_end(self._destroy)

    def _destroy(self) -> None:
        self.disown()
        for dependent in reversed(list(self.dependents)):
            dependent.destroy()
        self.depend_on()
        self.release()

    def disown(self) -> None:
        """Refuses all further use. It takes no lock, so a forked child can call it."""
        self.is_open, self.operations = False, {}

    def acquire(self) -> None:
        """Takes what needs the adapter's lock to take. release() follows even if this fails."""

    def release(self) -> None:
        if self._on_release is not None:
            self._on_release()


def bad_handle(kind: HandleType) -> ReturnSubtype:
    return ReturnSubtype.__members__.get(f"INVALID_HANDLE_{kind.name}", ReturnSubtype.NO_SUBTYPE)


def _disown_inherited() -> None:
    for root in _roots:
        for resource in root.family():
            resource.disown()


_roots: weakref.WeakSet[Resource] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_inherited)
