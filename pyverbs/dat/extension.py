"""Extension tables, and the one entry point through which their operations are called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from pyverbs import WC, Context
from pyverbs.dat._engine.resource import bad_handle
from pyverbs.dat.constants import HandleType
from pyverbs.dat.errors import DATError, InvalidHandleError, InvalidParameterError, UnknownOperationError
from pyverbs.dat.events import DTOEvent
from pyverbs.dat.handle import Handle

Version = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Operation:
    """`function(handle, ...)`, for handles of one type. It is known by its identity, so no two can clash."""

    name: str
    handle_type: HandleType
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not isinstance(self.handle_type, HandleType) or not callable(self.function):
            raise InvalidParameterError("an Operation takes a name, a HandleType and a function")


@dataclass(frozen=True, eq=False)
class Extension:
    """A table of operations. Its minor version rises when it gains some, and its major one when any changes."""

    name: str
    version: Version
    operations: Sequence[Operation]
    supported: Callable[[Context], bool] | None = None
    """Whether a device can have this extension. Asked as an adapter opens."""
    on_receive: Callable[[DTOEvent, WC], DTOEvent | None] | None = None
    """Sees each receive that succeeds, and may return another event to take its place."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InvalidParameterError("an extension's name must be a str that is not empty")
        check_version(self.name, self.version)
        if not isinstance(self.operations, Sequence) or not all(isinstance(op, Operation) for op in self.operations):
            raise InvalidParameterError(f"the operations of {self.name!r} must be a list of Operation")
        if not all(hook is None or callable(hook) for hook in (self.supported, self.on_receive)):
            raise InvalidParameterError(f"supported and on_receive of {self.name!r} must be functions, or None")
        object.__setattr__(self, "operations", tuple(self.operations))


def check_version(name: str, version: object) -> None:
    if not (isinstance(version, tuple) and len(version) == 2 and all(type(n) is int and n >= 0 for n in version)):
        raise InvalidParameterError(f"the version of {name!r} must be (major, minor), as in (1, 0)")


def extension_op(handle: Handle, op: Operation, /, *args: Any) -> Any:
    """Calls `op` on `handle`, once the handle is known to be open, of the right kind, and of a provider that has it."""
    try:
        # A handle lists only its provider's operations for its kind, and none once closed: one look checks all three.
        function = handle.resource.operations[op]
    except (AttributeError, KeyError, TypeError):
        refuse(handle, op)
    # The usual counts are spelled out, because a call with *args is slow enough to show in a whole request.
    if len(args) == 5:
        a, b, c, d, e = args
        return function(handle, a, b, c, d, e)
    if len(args) == 6:
        a, b, c, d, e, f = args
        return function(handle, a, b, c, d, e, f)
    return function(handle, *args)


def refuse(handle: object, op: object) -> NoReturn:
    """Raises the reason why `handle` does not list `op`."""
    raise _refusal(handle, op) from None


def _refusal(handle: object, op: object) -> DATError:
    if not isinstance(handle, Handle):
        return InvalidHandleError(f"the handle must be a DAT object, not {type(handle).__name__}")
    handle.resource.check_open()
    if not isinstance(op, Operation):
        return InvalidParameterError(f"op must be an Operation of an extension's table, not {type(op).__name__}")
    if op.handle_type != handle.handle_type:
        return InvalidHandleError(
            f"{op.name!r} takes a handle of type {op.handle_type.name}, not {handle.handle_type.name}",
            bad_handle(op.handle_type),
        )
    return UnknownOperationError(
        f"{op.name!r} is in no extension of {handle.ia.name!r}, which has {list(handle.ia.provider.versions)}; "
        "register its table before the adapter is opened, and name it in require= to learn why it is missing"
    )
