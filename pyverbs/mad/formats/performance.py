"""The attributes of performance management. Data is counted in units of 4 bytes."""

from pyverbs.mad.formats.fields import Hex, Reserved, UInt
from pyverbs.mad.formats.layout import Layout


class PortCounters(Layout, attribute_id=0x12, size=44):
    """Each counter stops at its largest value."""

    _1 = Reserved(8)
    port_select = UInt(8)
    counter_select = Hex(16)
    symbol_errors = UInt(16)
    link_error_recoveries = UInt(8)
    link_downed = UInt(8)
    rcv_errors = UInt(16)
    rcv_remote_physical_errors = UInt(16)
    rcv_switch_relay_errors = UInt(16)
    xmit_discards = UInt(16)
    xmit_constraint_errors = UInt(8)
    rcv_constraint_errors = UInt(8)
    counter_select2 = Hex(8)
    local_link_integrity_errors = UInt(4)
    excessive_buffer_overruns = UInt(4)
    qp1_dropped = UInt(16)
    vl15_dropped = UInt(16)
    xmit_data = UInt(32)
    rcv_data = UInt(32)
    xmit_packets = UInt(32)
    rcv_packets = UInt(32)
    xmit_wait = UInt(32)


class PortCountersExtended(Layout, attribute_id=0x1D, size=72):
    """The traffic counters, in 64 bits."""

    _1 = Reserved(8)
    port_select = UInt(8)
    counter_select = Hex(16)
    counter_select2 = Hex(32)
    xmit_data = UInt(64)
    rcv_data = UInt(64)
    xmit_packets = UInt(64)
    rcv_packets = UInt(64)
    unicast_xmit_packets = UInt(64)
    unicast_rcv_packets = UInt(64)
    multicast_xmit_packets = UInt(64)
    multicast_rcv_packets = UInt(64)


class AdditionalPortCounters(PortCountersExtended, size=184):
    """PortCountersExtended as a port gives it that has bit 1 of ClassPortInfo's `capability_mask2`."""

    symbol_errors = UInt(64)
    link_error_recoveries = UInt(64)
    link_downed = UInt(64)
    rcv_errors = UInt(64)
    rcv_remote_physical_errors = UInt(64)
    rcv_switch_relay_errors = UInt(64)
    xmit_discards = UInt(64)
    xmit_constraint_errors = UInt(64)
    rcv_constraint_errors = UInt(64)
    local_link_integrity_errors = UInt(64)
    excessive_buffer_overruns = UInt(64)
    vl15_dropped = UInt(64)
    xmit_wait = UInt(64)
    qp1_dropped = UInt(64)
