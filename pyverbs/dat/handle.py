"""What all DAT objects share: their adapter, their dependents, and closing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from pyverbs.dat._engine import arguments
from pyverbs.dat._engine.resource import Resource, bad_handle
from pyverbs.dat.constants import Close, HandleType, ReturnSubtype
from pyverbs.dat.errors import InvalidHandleError, InvalidStateError

if TYPE_CHECKING:
    from typing_extensions import Self


class Handle:
    """A DAT object. It lives until it is closed, or until an object that it was made from is."""

    handle_type: ClassVar[HandleType]
    ia: Any
    """The IA that it belongs to."""
    consumer_context: Any = None
    """Yours to use."""
    resource: Resource
    """@private Its part of the engine."""

    def _open(self, resource: Resource, *parents: Handle) -> None:
        """The last step of making a handle."""
        self.resource, self.ia = resource, parents[0].ia if parents else self
        resource.open(self.ia.provider.operations_for(self.handle_type), *(parent.resource for parent in parents))

    @property
    def closed(self) -> bool:
        """Also true in a forked child, for what it inherited."""
        return not (hasattr(self, "resource") and self.resource.is_open)

    def close(self, flags: Close = Close.ABRUPT) -> None:
        """Closes what depends on this object, and then the object. With GRACEFUL, it refuses if anything does."""
        graceful = arguments.flags(flags, "flags", int(Close.GRACEFUL))
        if self.closed:
            return
        if graceful and (users := self._users()):
            kind = self.handle_type.name
            raise InvalidStateError(
                f"this {kind} is in use by {', '.join(sorted({user.kind.name for user in users}))}; "
                "close those first, or close it with Close.ABRUPT",
                ReturnSubtype[f"INVALID_STATE_{kind}_IN_USE"],
            )
        self.resource.close()

    def _users(self) -> list[Resource]:
        return list(self.resource.dependents)

    def __enter__(self) -> Self:
        self.resource.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.handle_type.name} {'closed' if self.closed else f'on {self.ia.name!r}'}>"


def check_handle(handle: object, kind: HandleType, name: str, ia: Handle | None = None) -> None:
    """Raises unless `handle` is an open one of that kind, and of `ia` if that is given."""
    if not isinstance(handle, Handle) or handle.handle_type is not kind:
        raise InvalidHandleError(f"{name} must be {kind.name}, not {type(handle).__name__}", bad_handle(kind))
    handle.resource.check_open()
    if ia is not None and handle.ia is not ia:
        raise InvalidHandleError(f"{name} belongs to another IA; make both from the same one", bad_handle(kind))
