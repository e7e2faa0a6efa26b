"""The records of subnet administration. Reserved fields count in component masks, so each stands where it does."""

from enum import IntEnum

from pyverbs.mad.formats.fields import Array, Bytes, Choice, Gid, Hex, Reserved, Text, UInt
from pyverbs.mad.formats.layout import Include, Layout
from pyverbs.mad.formats.subnet import Mtu, NodeDescription, NodeInfo, PortInfo


class Selector(IntEnum):
    """How a request's MTU, rate or lifetime is to be compared."""

    GREATER = 0
    LESS = 1
    EXACTLY = 2
    BEST = 3


class Rate(IntEnum):
    """The codes of the SA's data rates."""

    GBPS_2_5 = 2
    GBPS_10 = 3
    GBPS_30 = 4
    GBPS_5 = 5
    GBPS_20 = 6
    GBPS_40 = 7
    GBPS_60 = 8
    GBPS_80 = 9
    GBPS_120 = 10
    GBPS_14 = 11
    GBPS_56 = 12
    GBPS_112 = 13
    GBPS_168 = 14
    GBPS_25 = 15
    GBPS_100 = 16
    GBPS_200 = 17
    GBPS_300 = 18
    GBPS_28 = 19
    GBPS_50 = 20
    GBPS_400 = 21
    GBPS_600 = 22
    GBPS_800 = 23
    GBPS_1200 = 24


class NodeRecord(Layout, attribute_id=0x11, size=108):
    """An end port's LID, with its node's NodeInfo and description."""

    lid = UInt(16)
    _1 = Reserved(16)
    node_info = Include(NodeInfo)
    node_description = Include(NodeDescription)


class PortInfoRecord(Layout, attribute_id=0x12, size=68):
    """`lid` is that of the end port, which for a switch is port 0; the PortInfo's own is `base_lid`."""

    lid = UInt(16)
    port = UInt(8)
    options = Hex(8)
    port_info = Include(PortInfo, lid="base_lid")


class LinkRecord(Layout, attribute_id=0x20, size=8):
    """One direction of a link."""

    from_lid = UInt(16)
    from_port = UInt(8)
    to_port = UInt(8)
    to_lid = UInt(16)
    _1 = Reserved(16)


class ServiceRecord(Layout, attribute_id=0x31, size=176):
    """A service that is registered with the SA."""

    service_id = Hex(64)
    gid = Gid()
    p_key = Hex(16)
    _1 = Reserved(16)
    lease = UInt(32)
    key = Bytes(16)
    name = Text(64)
    data8 = Array(8, 16)
    data16 = Array(16, 8)
    data32 = Array(32, 4)
    data64 = Array(64, 2)


class PathRecord(Layout, attribute_id=0x35, size=64):
    """A path between two ports, with what a QP needs to use it."""

    service_id = Hex(64, components=2)
    dgid = Gid()
    sgid = Gid()
    dlid = UInt(16)
    slid = UInt(16)
    raw_traffic = UInt(1)
    _1 = Reserved(3)
    flow_label = UInt(20)
    hop_limit = UInt(8)
    traffic_class = UInt(8)
    reversible = UInt(1)
    num_paths = UInt(7)
    p_key = Hex(16)
    qos_class = UInt(12)
    sl = UInt(4)
    mtu_selector = Choice(2, Selector)
    mtu = Choice(6, Mtu)
    rate_selector = Choice(2, Selector)
    rate = Choice(6, Rate)
    packet_life_selector = Choice(2, Selector)
    packet_life = UInt(6)
    preference = UInt(8)
    _2 = Reserved(48)


class MCMemberRecord(Layout, attribute_id=0x38, size=52):
    """A multicast group, or a port's membership of one."""

    mgid = Gid()
    port_gid = Gid()
    q_key = Hex(32)
    mlid = Hex(16)
    mtu_selector = Choice(2, Selector)
    mtu = Choice(6, Mtu)
    traffic_class = UInt(8)
    p_key = Hex(16)
    rate_selector = Choice(2, Selector)
    rate = Choice(6, Rate)
    packet_life_selector = Choice(2, Selector)
    packet_life = UInt(6)
    sl = UInt(4)
    flow_label = UInt(20)
    hop_limit = UInt(8)
    scope = UInt(4)
    join_state = Hex(4)
    proxy_join = UInt(1)
    _1 = Reserved(23)
