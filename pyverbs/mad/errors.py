"""What goes wrong with MADs, as exceptions."""

import operator
from typing import TYPE_CHECKING, Any

from pyverbs import ArgumentError, ArgumentTypeError, PyverbsRDMAError, RangeError
from pyverbs.mad.constants import STATUS_BUSY, STATUS_REDIRECT, MgmtClass

if TYPE_CHECKING:
    from pyverbs.mad.message import Message

_INVALID = {
    1: "unsupported class version",
    2: "unsupported method",
    3: "unsupported method for this attribute",
    7: "invalid value in the attribute or its modifier",
}
_SA = {
    1: "the SA is out of resources",
    2: "invalid request",
    3: "no records",
    4: "too many records",
    5: "invalid GID",
    6: "too few components",
    7: "request denied",
}


class FormatError(ArgumentError):
    """Bytes do not hold the format that they should."""


class MadError(PyverbsRDMAError):
    """A request got no good answer."""


class MadTimeoutError(MadError, TimeoutError):
    """No answer came, after every retry."""


class MadCancelledError(MadError):
    """The send was cancelled, or its agent closed."""


class RmppError(MadError, ConnectionAbortedError):
    """One end stopped or aborted a multi-segment transfer."""


class MadStatusError(MadError):
    """The answer carries an error `status`; `response` is all of it."""

    status: int
    response: "Message"


class MethodInUseError(PyverbsRDMAError):
    """Another agent on this port already receives `methods`."""

    methods: tuple[int, ...]


class TruncatedTableWarning(UserWarning):
    """An SA table came without RMPP and fills its one MAD, so records may be missing."""


def describe_status(status: int, mgmt_class: int) -> str:
    causes = [
        "busy" if status & STATUS_BUSY else None,
        "redirected" if status & STATUS_REDIRECT else None,
        _INVALID.get(status >> 2 & 7),
        _SA.get(status >> 8) if mgmt_class == MgmtClass.SUBNET_ADMIN else None,
    ]
    return f"status {status:#06x}: {', '.join(filter(None, causes)) or 'specific to the class'}"


def checked(value: Any, high: int, name: str, low: int = 0) -> int:
    """`value` as an int from `low` to `high`, or an error that names it."""
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not low <= number <= high:
        shown = number if number.bit_length() <= 128 else f"a number of {number.bit_length()} bits"
        raise RangeError(f"{name} must be from {low} to {high}, not {shown}")
    return number


def as_bytes(value: Any, name: str) -> bytes:
    """The bytes of a buffer or a wire format. Unlike bytes(), it refuses a number."""
    if hasattr(value, "__bytes__"):
        return bytes(value)
    try:
        return memoryview(value).tobytes()
    except TypeError:
        raise ArgumentTypeError(f"{name} must be bytes or a wire format, not {type(value).__name__}") from None
