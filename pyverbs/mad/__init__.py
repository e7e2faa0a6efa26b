"""Management datagrams: agents, wire formats and fabric queries, in pure Python."""

from pyverbs.mad.address import Address, Route
from pyverbs.mad.agent import Agent
from pyverbs.mad.constants import (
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
from pyverbs.mad.counters import ERROR_COUNTERS, Counters, read_counters
from pyverbs.mad.datagram import RedirectedAgent, redirect
from pyverbs.mad.decoding import decode
from pyverbs.mad.discovery import discover
from pyverbs.mad.errors import (
    FormatError,
    MadCancelledError,
    MadError,
    MadStatusError,
    MadTimeoutError,
    MethodInUseError,
    RmppError,
    TruncatedTableWarning,
)
from pyverbs.mad.fabric import Fabric, unpack_table
from pyverbs.mad.fields import Array, Bytes, Choice, Field, Gid, Hex, Reserved, Text, UInt
from pyverbs.mad.formats.general import ClassPortInfo, GlobalNotice, Notice
from pyverbs.mad.formats.headers import DirectedSmp, MadHeader, RmppHeader, SaHeader, Smp, VendorHeader
from pyverbs.mad.formats.performance import PortCounters, PortCountersExtended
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
from pyverbs.mad.kernel import KernelAgent, register
from pyverbs.mad.layout import Include, Layout
from pyverbs.mad.libumad import LocalPort
from pyverbs.mad.message import Message, Status
from pyverbs.mad.rmpp import Limits
from pyverbs.mad.routing import Hop, RouteError, trace_route
from pyverbs.mad.sends import Statistics
from pyverbs.mad.speeds import LinkRate, link_rate
from pyverbs.mad.topology import Node, Port, Problem, Topology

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
