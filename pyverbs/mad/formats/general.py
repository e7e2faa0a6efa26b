"""The attributes that every class has."""

from pyverbs.mad.formats.fields import Bytes, Gid, Hex, Reserved, UInt
from pyverbs.mad.formats.layout import Layout


class ClassPortInfo(Layout, attribute_id=0x01, size=72):
    """What a class's agent can do, and where it redirects requests and sends traps."""

    base_version = UInt(8)
    class_version = UInt(8)
    capability_mask = Hex(16)
    capability_mask2 = Hex(27)
    response_time = UInt(5)
    redirect_gid = Gid()
    redirect_traffic_class = UInt(8)
    redirect_sl = UInt(4)
    redirect_flow_label = UInt(20)
    redirect_lid = UInt(16)
    redirect_p_key = Hex(16)
    _1 = Reserved(8)
    redirect_qp = UInt(24)
    redirect_q_key = Hex(32)
    trap_gid = Gid()
    trap_traffic_class = UInt(8)
    trap_sl = UInt(4)
    trap_flow_label = UInt(20)
    trap_lid = UInt(16)
    trap_p_key = Hex(16)
    trap_hop_limit = UInt(8)
    trap_qp = UInt(24)
    trap_q_key = Hex(32)


class Notice(Layout, attribute_id=0x02, size=64):
    """Unless `is_generic`, `producer_type` is a vendor's ID and `trap_number` a device's."""

    is_generic = UInt(1)
    type = UInt(7)
    producer_type = UInt(24)
    trap_number = UInt(16)
    issuer_lid = UInt(16)
    toggle = UInt(1)
    count = UInt(15)
    details = Bytes(54)


class GlobalNotice(Notice, size=80):
    """A notice outside an SMP, where there is room for the issuer's GID."""

    issuer_gid = Gid()
