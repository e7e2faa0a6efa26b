"""The exception classes."""

import errno
import os
from typing import Any


class PyverbsError(Exception):
    """The base of every error that this package raises."""

    posted: int = 0
    """For an error from a post: how many requests before the bad one did reach the queue."""

    def __init__(self, msg: str, error_code: int = -1) -> None:
        self._reason = msg
        if error_code != -1:
            msg = f"{msg}. Errno: {error_code}, {os.strerror(error_code)}"
        Exception.__init__(self, msg)
        _set_errno(self, None if error_code == -1 else error_code)

    @property
    def reason(self) -> str:
        """The message without its errno, to quote in another."""
        return getattr(self, "_reason", str(self))  # older pickles lack it

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would call __init__ again, which decorates the message and loses the code.
        return _restore, (type(self), self.args, getattr(self, "errno", None)), self.__dict__


def _set_errno(error: Exception, code: int | None) -> None:
    if isinstance(error, OSError):
        error.errno = code


def _restore(kind: type[PyverbsError], args: tuple[object, ...], code: int | None) -> PyverbsError:
    error = kind.__new__(kind)
    error.args = args
    _set_errno(error, code)
    return error


class PyverbsRDMAError(PyverbsError):
    """A verb failed, or would have. `error_code` is its errno."""

    def __init__(self, msg: str, error_code: int = -1) -> None:
        super().__init__(msg, error_code)
        self._error_code = error_code

    @property
    def error_code(self) -> int:
        """The errno, to compare with those of the module `errno`; -1 if there was none."""
        return self._error_code


class PyverbsUserError(PyverbsError):
    """The call was wrong, whatever the device."""

    def __init__(self, msg: str) -> None:
        super().__init__(msg)


class ArgumentError(PyverbsUserError, ValueError):
    """An argument has a value that makes no sense."""


class ArgumentTypeError(PyverbsUserError, TypeError):
    """An argument has the wrong type."""


class RangeError(ArgumentError, OverflowError):
    """A number is negative, or too large for its field."""


class BoundsError(ArgumentError, IndexError):
    """An offset or a length reaches outside a buffer."""


class ClosedError(PyverbsUserError, ValueError):
    """The object is closed, was never initialised, or belongs to the parent of this forked process."""


class LibraryNotFoundError(PyverbsRDMAError):
    """libibverbs or librdmacm cannot be loaded."""

    cause: str = ""
    """Which library, and what the loader said, without the advice that the message adds."""


class NoDeviceError(PyverbsRDMAError):
    """There is no such device, or no active port."""


class DevicePermissionError(PyverbsRDMAError, PermissionError):
    """The device is there, but this user may not open it."""


class UnsupportedError(PyverbsRDMAError):
    """The library, the kernel or the device lacks a feature."""

    in_library: bool = False
    """Whether it is libibverbs or librdmacm that is too old, whatever the device."""

    def __init__(self, msg: str, error_code: int = errno.EOPNOTSUPP, *, in_library: bool = False) -> None:
        super().__init__(msg, error_code)
        self.in_library = in_library


class QueueFullError(PyverbsRDMAError):
    """A send or receive queue has no room. `posted` says how many requests of the call went in."""


class NotConnectedError(PyverbsRDMAError, ConnectionError):
    """The provider refused a request because the QP's connection has ended. Others flush such a request."""


class CQOverrunError(PyverbsRDMAError):
    """More completions came than the CQ holds, and some were lost."""


class WaitTimeoutError(PyverbsRDMAError, TimeoutError):
    """Nothing came in the time allowed."""


class CompletionError(PyverbsRDMAError):
    """A request completed with an error.

    Attributes:
        status: How it failed, as an IBV_WC_*.
        wr_id: The number that the request was posted with.
        opcode: What kind of request it was, as an IBV_WC_* opcode.
        qp_num: The number of our QP that it was on.
        vendor_err: The device's own code for the failure.
    """

    status: int
    wr_id: int
    opcode: int
    qp_num: int
    vendor_err: int
    peer: str | None = None
    """Whom the QP was connected to, by qp.connect() or by RDMA CM."""


class PeerLostError(CompletionError, ConnectionError):
    """The other end of a connection does not answer."""
