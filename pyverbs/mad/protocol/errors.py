"""What goes wrong with MADs, as exceptions."""

from pyverbs import PyverbsRDMAError
from pyverbs.mad.formats.constants import STATUS_BUSY, STATUS_REDIRECT, MgmtClass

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


class MadError(PyverbsRDMAError):
    """A request got no good answer."""


class MadTimeoutError(MadError, TimeoutError):
    """No answer came, after every retry."""


class MadCancelledError(MadError):
    """The send was cancelled, or its agent closed."""


class RmppError(MadError, ConnectionAbortedError):
    """One end stopped or aborted a multi-segment transfer."""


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
