"""The errors, each with one of DAT's return codes."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import pyverbs
from pyverbs.cmid import AddressError
from pyverbs.dat.constants import ReturnSubtype, ReturnType

_CLASS_ERROR = 0x80000000


class DATError(pyverbs.PyverbsError):
    """`type` and `subtype` are the two parts of `code`, the DAT_RETURN that C would give."""

    type: ClassVar[ReturnType] = ReturnType.INTERNAL_ERROR

    def __init__(self, message: str, subtype: ReturnSubtype = ReturnSubtype.NO_SUBTYPE) -> None:
        super().__init__(f"DAT_{self.type.name}: {message}")
        self.subtype = subtype

    @property
    def code(self) -> int:
        """The 32 bits of a DAT_RETURN: the error bit, `type` and `subtype`."""
        return _CLASS_ERROR | self.type | self.subtype


class AbortError(DATError):
    """A dispatcher was closed during a wait, or check() was called on an event that is bad news."""

    type = ReturnType.ABORT


class ConnQualInUseError(DATError):
    """Something already listens on that port. A `conn_qual` of 0 takes a free one."""

    type = ReturnType.CONN_QUAL_IN_USE


class InsufficientResourcesError(DATError):
    """A queue has no room for the request, or the host is out of memory or descriptors."""

    type = ReturnType.INSUFFICIENT_RESOURCES


class InvalidHandleError(DATError, ValueError):
    """An object is closed, of the wrong kind, or from another adapter."""

    type = ReturnType.INVALID_HANDLE


class InvalidParameterError(DATError, ValueError):
    """An argument has the wrong type or value, or the device refused it."""

    type = ReturnType.INVALID_PARAMETER


class InvalidStateError(DATError):
    """The object cannot do this now, as when an endpoint is not connected."""

    type = ReturnType.INVALID_STATE


class LengthError(DATError, ValueError):
    """A range lies outside its memory, or private data is longer than the transport takes."""

    type = ReturnType.LENGTH_ERROR


class ModelNotSupportedError(DATError):
    """This provider or this device lacks the feature."""

    type = ReturnType.MODEL_NOT_SUPPORTED


class ProviderNotFoundError(DATError, LookupError):
    """No adapter has that name, or its device or libibverbs is missing."""

    type = ReturnType.PROVIDER_NOT_FOUND


class ConfError(ProviderNotFoundError):
    """dat.conf cannot be read, or has a bad line."""


class PrivilegesViolationError(DATError):
    """An LMR's privileges do not allow this use of it."""

    type = ReturnType.PRIVILEGES_VIOLATION


class ProtectionViolationError(DATError):
    """An LMR or an RMR is in another protection zone than the endpoint that it is used with."""

    type = ReturnType.PROTECTION_VIOLATION


class QueueFullError(DATError):
    """An EVD has no room for a software event; dequeue some, or resize it."""

    type = ReturnType.QUEUE_FULL


class TimeoutExpiredError(DATError, TimeoutError):
    """A wait ran out of time. The events that did come stay queued."""

    type = ReturnType.TIMEOUT_EXPIRED


class InvalidAddressError(DATError):
    """A host cannot be resolved, or no RDMA device leads to it."""

    type = ReturnType.INVALID_ADDRESS


class AlreadyRegisteredError(DATError):
    """register_extension() was given a table whose name another has."""

    type = ReturnType.PROVIDER_ALREADY_REGISTERED


class ExtensionMissingError(ModelNotSupportedError):
    """At open: the provider lacks an extension that was required."""


class ExtensionVersionError(ProviderNotFoundError):
    """At open: the provider has an extension that was required, but not at a compatible version."""


class UnknownOperationError(DATError, NotImplementedError):
    """At a call: the operation is in no table of the handle's provider."""

    type = ReturnType.NOT_IMPLEMENTED


_COUNTERPARTS: tuple[tuple[type[Exception], type[DATError]], ...] = (
    (pyverbs.ClosedError, InvalidHandleError),
    (pyverbs.BoundsError, LengthError),
    (pyverbs.PyverbsUserError, InvalidParameterError),
    (pyverbs.NoDeviceError, ProviderNotFoundError),
    (pyverbs.LibraryNotFoundError, ProviderNotFoundError),
    (pyverbs.UnsupportedError, ModelNotSupportedError),
    (pyverbs.WaitTimeoutError, TimeoutExpiredError),
)
_BY_ERRNO: dict[int, type[DATError]] = {
    errno.EINVAL: InvalidParameterError,
    errno.EMFILE: InsufficientResourcesError,
    errno.ENOMEM: InsufficientResourcesError,
}


def translate(error: pyverbs.PyverbsError) -> DATError:
    """Gives an error of the core its return code. The message stays: it has the cause and the cure."""
    if isinstance(error, DATError):
        return error
    for theirs, ours in _COUNTERPARTS:
        if isinstance(error, theirs):
            return ours(str(error))
    otherwise = InvalidAddressError if isinstance(error, AddressError) else DATError
    return _BY_ERRNO.get(getattr(error, "error_code", 0), otherwise)(str(error))


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except DATError:
        raise
    except pyverbs.PyverbsError as error:
        raise translate(error) from error
