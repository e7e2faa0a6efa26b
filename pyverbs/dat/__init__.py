"""The programming model of uDAPL 2.0, with extensions that plug in. See docs/guide/dat.md."""

from pyverbs.dat.conf import ConfEntry, read_conf
from pyverbs.dat.constants import (
    DTO,
    IBDTO,
    Close,
    Completion,
    DTOStatus,
    EPState,
    EventNumber,
    HandleType,
    IBType,
    Privilege,
    ReturnSubtype,
    ReturnType,
    Stream,
)
from pyverbs.dat.cr import CR
from pyverbs.dat.ep import EP
from pyverbs.dat.errors import (
    AbortError,
    AlreadyRegisteredError,
    ConfError,
    ConnQualInUseError,
    DATError,
    ExtensionMissingError,
    ExtensionVersionError,
    InsufficientResourcesError,
    InvalidAddressError,
    InvalidHandleError,
    InvalidParameterError,
    InvalidStateError,
    LengthError,
    ModelNotSupportedError,
    PrivilegesViolationError,
    ProtectionViolationError,
    ProviderNotFoundError,
    QueueFullError,
    TimeoutExpiredError,
    UnknownOperationError,
)
from pyverbs.dat.evd import EVD
from pyverbs.dat.events import AsyncErrorEvent, ConnectionEvent, CREvent, DTOEvent, Event, ExtensionEvent, SoftwareEvent
from pyverbs.dat.extension import Extension, Operation, extension_op
from pyverbs.dat.extensions import atomics, immediate
from pyverbs.dat.handle import Handle
from pyverbs.dat.ia import IA, IAAttributes
from pyverbs.dat.lmr import LMR, Segment
from pyverbs.dat.provider import Provider, register_extension, unregister_extension
from pyverbs.dat.psp import PSP
from pyverbs.dat.pz import PZ
from pyverbs.dat.requests import Request
from pyverbs.dat.rmr import RMR, BindEvent

register_extension(atomics.TABLE)
register_extension(immediate.TABLE)

__all__ = [
    "CR",
    "DTO",
    "EP",
    "EVD",
    "IA",
    "IBDTO",
    "LMR",
    "PSP",
    "PZ",
    "RMR",
    "AbortError",
    "AlreadyRegisteredError",
    "AsyncErrorEvent",
    "BindEvent",
    "CREvent",
    "Close",
    "Completion",
    "ConfEntry",
    "ConfError",
    "ConnQualInUseError",
    "ConnectionEvent",
    "DATError",
    "DTOEvent",
    "DTOStatus",
    "EPState",
    "Event",
    "EventNumber",
    "Extension",
    "ExtensionEvent",
    "ExtensionMissingError",
    "ExtensionVersionError",
    "Handle",
    "HandleType",
    "IAAttributes",
    "IBType",
    "InsufficientResourcesError",
    "InvalidAddressError",
    "InvalidHandleError",
    "InvalidParameterError",
    "InvalidStateError",
    "LengthError",
    "ModelNotSupportedError",
    "Operation",
    "Privilege",
    "PrivilegesViolationError",
    "ProtectionViolationError",
    "Provider",
    "ProviderNotFoundError",
    "QueueFullError",
    "Request",
    "ReturnSubtype",
    "ReturnType",
    "Segment",
    "SoftwareEvent",
    "Stream",
    "TimeoutExpiredError",
    "UnknownOperationError",
    "atomics",
    "extension_op",
    "immediate",
    "read_conf",
    "register_extension",
    "unregister_extension",
]
