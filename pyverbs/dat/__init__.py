"""The programming model of uDAPL 2.0, with extensions that plug in. See docs/dat.md."""

from pyverbs.dat import atomics, immediate
from pyverbs.dat.adapter import IA, IAAttributes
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
from pyverbs.dat.dispatcher import EVD
from pyverbs.dat.endpoint import EP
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
from pyverbs.dat.events import AsyncErrorEvent, ConnectionEvent, CREvent, DTOEvent, Event, ExtensionEvent, SoftwareEvent
from pyverbs.dat.extension import Extension, Operation, extension_op
from pyverbs.dat.handle import Handle
from pyverbs.dat.memory import LMR, PZ, Segment
from pyverbs.dat.provider import Provider, register_extension, unregister_extension
from pyverbs.dat.requests import Request
from pyverbs.dat.service import CR, PSP
from pyverbs.dat.window import RMR, BindEvent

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
