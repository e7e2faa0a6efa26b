"""Management datagrams: agents, wire formats and fabric queries, in pure Python."""

from pyverbs.mad.fabric.counters import ERROR_COUNTERS, Counters, read_counters
from pyverbs.mad.fabric.discovery import discover
from pyverbs.mad.fabric.queries import Fabric, unpack_table
from pyverbs.mad.fabric.routing import Hop, RouteError, trace_route
from pyverbs.mad.fabric.topology import Node, Port, Problem, Topology
from pyverbs.mad.formats.constants import (
    GSI_Q_KEY,
    MAD_SIZE,
    PERMISSIVE_LID,
    STATUS_BAD_ATTRIBUTE,
    STATUS_BAD_METHOD,
    STATUS_BAD_VALUE,
    STATUS_BUSY,
    STATUS_REDIRECT,
    Method,
    MgmtClass,
    QPType,
    RmppStatus,
    RmppType,
)
from pyverbs.mad.formats.decoding import decode
from pyverbs.mad.formats.errors import FormatError
from pyverbs.mad.formats.fields import Array, Bytes, Choice, Field, Gid, Hex, Reserved, Text, UInt
from pyverbs.mad.formats.general import ClassPortInfo, GlobalNotice, Notice
from pyverbs.mad.formats.headers import DirectedSmp, MadHeader, RmppHeader, SaHeader, Smp, VendorHeader
from pyverbs.mad.formats.layout import Include, Layout
from pyverbs.mad.formats.performance import PortCounters, PortCountersExtended
from pyverbs.mad.formats.rates import LinkRate, link_rate
from pyverbs.mad.formats.records import (
    LinkRecord,
    MCMemberRecord,
    NodeRecord,
    PathRecord,
    PortInfoRecord,
    Rate,
    Selector,
    ServiceRecord,
)
from pyverbs.mad.formats.subnet import (
    LinearForwardingTable,
    MellanoxPortInfo,
    Mtu,
    MulticastForwardingTable,
    NodeDescription,
    NodeInfo,
    NodeType,
    PhysicalState,
    PKeyTable,
    PortInfo,
    PortState,
    SMInfo,
    SmState,
    SwitchInfo,
)
from pyverbs.mad.protocol.address import Address, Route
from pyverbs.mad.protocol.errors import (
    MadCancelledError,
    MadError,
    MadTimeoutError,
    MethodInUseError,
    RmppError,
    TruncatedTableWarning,
)
from pyverbs.mad.protocol.message import MadStatusError, Message, Status
from pyverbs.mad.protocol.rmpp import Limits
from pyverbs.mad.protocol.sends import Statistics
from pyverbs.mad.transport.agent import Agent
from pyverbs.mad.transport.datagram import RedirectedAgent, redirect
from pyverbs.mad.transport.kernel import KernelAgent, register
from pyverbs.mad.transport.libumad import LocalPort

__all__ = [
    "ERROR_COUNTERS",
    "GSI_Q_KEY",
    "MAD_SIZE",
    "PERMISSIVE_LID",
    "STATUS_BAD_ATTRIBUTE",
    "STATUS_BAD_METHOD",
    "STATUS_BAD_VALUE",
    "STATUS_BUSY",
    "STATUS_REDIRECT",
    "Address",
    "Agent",
    "Array",
    "Bytes",
    "Choice",
    "ClassPortInfo",
    "Counters",
    "DirectedSmp",
    "Fabric",
    "Field",
    "FormatError",
    "Gid",
    "GlobalNotice",
    "Hex",
    "Hop",
    "Include",
    "KernelAgent",
    "Layout",
    "Limits",
    "LinearForwardingTable",
    "LinkRate",
    "LinkRecord",
    "LocalPort",
    "MCMemberRecord",
    "MadCancelledError",
    "MadError",
    "MadHeader",
    "MadStatusError",
    "MadTimeoutError",
    "MellanoxPortInfo",
    "Message",
    "Method",
    "MethodInUseError",
    "MgmtClass",
    "Mtu",
    "MulticastForwardingTable",
    "Node",
    "NodeDescription",
    "NodeInfo",
    "NodeRecord",
    "NodeType",
    "Notice",
    "PKeyTable",
    "PathRecord",
    "PhysicalState",
    "Port",
    "PortCounters",
    "PortCountersExtended",
    "PortInfo",
    "PortInfoRecord",
    "PortState",
    "Problem",
    "QPType",
    "Rate",
    "RedirectedAgent",
    "Reserved",
    "RmppError",
    "RmppHeader",
    "RmppStatus",
    "RmppType",
    "Route",
    "RouteError",
    "SMInfo",
    "SaHeader",
    "Selector",
    "ServiceRecord",
    "SmState",
    "Smp",
    "Statistics",
    "Status",
    "SwitchInfo",
    "Text",
    "Topology",
    "TruncatedTableWarning",
    "UInt",
    "VendorHeader",
    "decode",
    "discover",
    "link_rate",
    "read_counters",
    "redirect",
    "register",
    "trace_route",
    "unpack_table",
]
