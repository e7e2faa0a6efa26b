"""The attributes of subnet management."""

from enum import IntEnum

from pyverbs.mad.formats.fields import Array, Choice, Hex, Reserved, Text, UInt
from pyverbs.mad.formats.layout import Layout


class NodeType(IntEnum):
    """A channel adapter, a switch or a router."""

    CA = 1
    SWITCH = 2
    ROUTER = 3


class PortState(IntEnum):
    """A link's logical state. Only a subnet manager takes it past INIT."""

    NO_CHANGE = 0
    DOWN = 1
    INIT = 2
    ARMED = 3
    ACTIVE = 4


class PhysicalState(IntEnum):
    """The state of a port's physical link."""

    NO_CHANGE = 0
    SLEEP = 1
    POLLING = 2
    DISABLED = 3
    TRAINING = 4
    LINK_UP = 5
    ERROR_RECOVERY = 6
    PHY_TEST = 7


class Mtu(IntEnum):
    """The codes of the MTUs."""

    MTU_256 = 1
    MTU_512 = 2
    MTU_1024 = 3
    MTU_2048 = 4
    MTU_4096 = 5


class SmState(IntEnum):
    """The state of a subnet manager."""

    NOT_ACTIVE = 0
    DISCOVERING = 1
    STANDBY = 2
    MASTER = 3


class NodeDescription(Layout, attribute_id=0x10, size=64):
    """A node's name for itself."""

    description = Text(64)


class NodeInfo(Layout, attribute_id=0x11, size=40):
    """A node's kind, GUIDs and maker; `local_port` is the port that the request came in by."""

    base_version = UInt(8)
    class_version = UInt(8)
    node_type = Choice(8, NodeType)
    num_ports = UInt(8)
    system_image_guid = Hex(64)
    node_guid = Hex(64)
    port_guid = Hex(64)
    partition_cap = UInt(16)
    device_id = Hex(16)
    revision = Hex(32)
    local_port = UInt(8)
    vendor_id = Hex(24)


class SwitchInfo(Layout, attribute_id=0x12, size=20):
    """A switch's table sizes and settings."""

    linear_fdb_cap = UInt(16)
    random_fdb_cap = UInt(16)
    multicast_fdb_cap = UInt(16)
    linear_fdb_top = UInt(16)
    default_port = UInt(8)
    default_multicast_primary_port = UInt(8)
    default_multicast_not_primary_port = UInt(8)
    life_time = UInt(5)
    port_state_change = UInt(1)
    optimized_sl_to_vl_mapping = UInt(2)
    lids_per_port = UInt(16)
    partition_enforcement_cap = UInt(16)
    inbound_enforcement_cap = UInt(1)
    outbound_enforcement_cap = UInt(1)
    filter_raw_inbound_cap = UInt(1)
    filter_raw_outbound_cap = UInt(1)
    enhanced_port0 = UInt(1)
    _1 = Reserved(11)
    multicast_fdb_top = Hex(16)


class PortInfo(Layout, attribute_id=0x15, size=64):
    """The modifier is the port's number. mad.link_rate() reads the width and speed fields."""

    m_key = Hex(64)
    gid_prefix = Hex(64)
    lid = UInt(16)
    sm_lid = UInt(16)
    capability_mask = Hex(32)
    diag_code = Hex(16)
    m_key_lease_period = UInt(16)
    local_port = UInt(8)
    link_width_enabled = Hex(8)
    link_width_supported = Hex(8)
    link_width_active = Hex(8)
    link_speed_supported = Hex(4)
    state = Choice(4, PortState)
    physical_state = Choice(4, PhysicalState)
    link_down_default_state = Choice(4, PhysicalState)
    m_key_protect_bits = UInt(2)
    _1 = Reserved(3)
    lmc = UInt(3)
    link_speed_active = Hex(4)
    link_speed_enabled = Hex(4)
    neighbor_mtu = Choice(4, Mtu)
    sm_sl = UInt(4)
    vl_cap = UInt(4)
    init_type = Hex(4)
    vl_high_limit = UInt(8)
    vl_arbitration_high_cap = UInt(8)
    vl_arbitration_low_cap = UInt(8)
    init_type_reply = Hex(4)
    mtu_cap = Choice(4, Mtu)
    vl_stall_count = UInt(3)
    hoq_life = UInt(5)
    operational_vls = UInt(4)
    partition_enforcement_inbound = UInt(1)
    partition_enforcement_outbound = UInt(1)
    filter_raw_inbound = UInt(1)
    filter_raw_outbound = UInt(1)
    m_key_violations = UInt(16)
    p_key_violations = UInt(16)
    q_key_violations = UInt(16)
    guid_cap = UInt(8)
    client_reregister = UInt(1)
    multicast_p_key_trap_suppression = UInt(2)
    subnet_timeout = UInt(5)
    _2 = Reserved(3)
    response_time = UInt(5)
    local_phy_errors = UInt(4)
    overrun_errors = UInt(4)
    max_credit_hint = UInt(16)
    _3 = Reserved(1)
    link_speed_ext2_active = Hex(2, components=0)  # to the SA, the whole byte is one reserved component
    link_speed_ext2_supported = Hex(2, components=0)
    link_speed_ext2_enabled = Hex(3, components=0)
    link_round_trip_latency = UInt(24)
    capability_mask2 = Hex(16)
    link_speed_ext_active = Hex(4)
    link_speed_ext_supported = Hex(4)
    _4 = Reserved(3)
    link_speed_ext_enabled = Hex(5)


class PKeyTable(Layout, attribute_id=0x16, size=64):
    """The modifier is the block's number, plus a switch's port number times 0x10000."""

    p_keys = Array(16, 32)


class LinearForwardingTable(Layout, attribute_id=0x19, size=64):
    """The exit ports of 64 LIDs; 255 is no route. The modifier is the first LID divided by 64."""

    ports = Array(8, 64)


class MulticastForwardingTable(Layout, attribute_id=0x1B, size=64):
    """Masks of 16 ports for 32 multicast LIDs. The modifier is the block, plus (first port / 16) << 28."""

    port_masks = Array(16, 32)


class SMInfo(Layout, attribute_id=0x20, size=21):
    """A subnet manager's state and priority."""

    guid = Hex(64)
    sm_key = Hex(64)
    activity_count = UInt(32)
    priority = UInt(4)
    state = Choice(4, SmState)


class MellanoxPortInfo(Layout, attribute_id=0xFF90, size=16):
    """The start of a vendor's attribute, which alone tells FDR10 (bit 0 of the speeds) from QDR."""

    _1 = Reserved(24)
    state_change_enable = Hex(8)
    _2 = Reserved(24)
    link_speed_supported = Hex(8)
    _3 = Reserved(24)
    link_speed_enabled = Hex(8)
    _4 = Reserved(24)
    link_speed_active = Hex(8)
