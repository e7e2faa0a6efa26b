"""RDMA CM: the binding of librdmacm, where rdma-core's pyverbs has it."""

from pyverbs._core.cm.address import AddrInfo, format_address, lookup
from pyverbs._core.cm.cmid import CMID, CMEvent, CMEventChannel, UDParam
from pyverbs._core.cm.devices import has_cm, require_cm
from pyverbs._core.cm.errors import AddressError, RefusedError, ResetError, UnreachableError
from pyverbs._core.cm.params import ConnOptions, ConnParam, JoinMCAttrEx
from pyverbs._support.deadline import Deadline

__all__ = [
    "CMID",
    "AddrInfo",
    "AddressError",
    "CMEvent",
    "CMEventChannel",
    "ConnOptions",
    "ConnParam",
    "Deadline",
    "JoinMCAttrEx",
    "RefusedError",
    "ResetError",
    "UDParam",
    "UnreachableError",
    "format_address",
    "has_cm",
    "lookup",
    "require_cm",
]
