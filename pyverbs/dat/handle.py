"""What all DAT objects share: their adapter, their dependents, and closing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pyverbs.dat import arguments
from pyverbs.dat.constants import Close, HandleType, ReturnSubtype
from pyverbs.dat.errors import InvalidHandleError, InvalidStateError, translated

if TYPE_CHECKING:
    from typing_extensions import Self

    from pyverbs.dat.adapter import IA
    from pyverbs.dat.extension import Operation

H = TypeVar("H", bound="Handle")


class Handle:
    """A DAT object. It lives until it is closed, or until an object that it was made from is."""

    handle_type: ClassVar[HandleType]
    ia: IA
    consumer_context: Any = None
    """Yours to use."""
    _open = False
    _parents: tuple[Handle, ...] = ()
    _operations: Mapping[Operation, Callable[..., Any]] = {}

    def _join(self, ia: IA, *parents: Handle) -> None:
        """The last step of making a handle, under the adapter's lock."""
        self.ia = ia
        self._dependents: dict[Handle, None] = {}
        self._depend_on(*parents)
        self._operations = ia.provider.operations_for(self.handle_type)
        self._open = True

    def _depend_on(self, *parents: Handle) -> None:
        for parent in self._parents:
            parent._dependents.pop(self, None)
        self._parents = parents
        for parent in parents:
            parent._dependents[self] = None

    @property
    def closed(self) -> bool:
        """Also true in a forked child, for what it inherited."""
        return not self._open

    def _check_open(self) -> None:
        if not self._open:
            raise InvalidHandleError(
                f"this {self.handle_type.name} is closed, or belongs to the process that forked this one; "
                "make a new one",
                bad_handle(self.handle_type),
            )

    def close(self, flags: Close = Close.ABRUPT) -> None:
        """Closes what depends on this object, and then the object. With GRACEFUL, it refuses if anything does."""
        graceful = arguments.flags(flags, "flags", int(Close.GRACEFUL))
        if self.closed:
            return
        if graceful and (users := self._users()):
            kind = self.handle_type.name
            raise InvalidStateError(
                f"this {kind} is in use by {', '.join(sorted({user.handle_type.name for user in users}))}; "
                "close those first, or close it with Close.ABRUPT",
                ReturnSubtype[f"INVALID_STATE_{kind}_IN_USE"],
            )
        self.ia._progress.part_from(self._family())
        with self.ia._lock:
            self._destroy()

    def _users(self) -> list[Handle]:
        return list(self._dependents)

    def _family(self) -> set[Handle]:
        return {self}.union(*(dependent._family() for dependent in list(self._dependents)))

    def _destroy(self) -> None:
        if not self._open:
            return
        self._disown()
        for dependent in reversed(list(self._dependents)):
            dependent._destroy()
        self._depend_on()
        self._release()

    def _disown(self) -> None:
        """Refuses all further use. It takes no lock, so a forked child can call it."""
        self._open, self._operations = False, {}

    def _release(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.handle_type.name} {'closed' if self.closed else f'on {self.ia.name!r}'}>"


def bad_handle(kind: HandleType) -> ReturnSubtype:
    return ReturnSubtype.__members__.get(f"INVALID_HANDLE_{kind.name}", ReturnSubtype.NO_SUBTYPE)


def live(handle: object, kind: type[H], name: str, ia: IA | None = None) -> H:
    """Returns `handle` if it is an open `kind`, and of `ia` if that is given."""
    if not isinstance(handle, kind):
        raise InvalidHandleError(
            f"{name} must be {kind.__name__}, not {type(handle).__name__}", bad_handle(kind.handle_type)
        )
    handle._check_open()
    if ia is not None and handle.ia is not ia:
        raise InvalidHandleError(
            f"{name} belongs to another IA; make both from the same one", bad_handle(kind.handle_type)
        )
    return handle


@contextmanager
def changing(handle: object, kind: type[Handle], name: str) -> Iterator[IA]:
    """Keeps `handle` and the rest of its adapter from closing, and gives the core's errors their return codes."""
    checked = live(handle, kind, name)
    with checked.ia._lock, translated():
        checked._check_open()
        yield checked.ia
