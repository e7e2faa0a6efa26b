"""The headers that MADs start with. The attribute follows each, except in an SMP, which holds it in `data`."""

from pyverbs.mad.formats.constants import OUI_CLASSES, Method, MgmtClass, RmppStatus, RmppType
from pyverbs.mad.formats.fields import Array, Bytes, Choice, Hex, Reserved, UInt
from pyverbs.mad.formats.layout import Layout


class _Start(Layout):
    base_version = UInt(8)
    mgmt_class = Choice(8, MgmtClass)
    class_version = UInt(8)
    method = Choice(8, Method)


class MadHeader(_Start, size=24):
    """What every MAD starts with."""

    status = Hex(16)
    class_specific = Hex(16)
    transaction_id = Hex(64)
    attribute_id = Hex(16)
    _1 = Reserved(16)
    attribute_modifier = Hex(32)


class Smp(MadHeader, size=256):
    """A subnet management packet that is routed by LID."""

    m_key = Hex(64)
    _2 = Reserved(256)
    data = Bytes(64)
    _3 = Reserved(1024)


class DirectedSmp(_Start, size=256):
    """An SMP that names each port to leave by, and so needs no LIDs."""

    direction = UInt(1)
    status = Hex(15)
    hop_pointer = UInt(8)
    hop_count = UInt(8)
    transaction_id = Hex(64)
    attribute_id = Hex(16)
    _1 = Reserved(16)
    attribute_modifier = Hex(32)
    m_key = Hex(64)
    dr_slid = UInt(16)
    dr_dlid = UInt(16)
    _2 = Reserved(224)
    data = Bytes(64)
    initial_path = Array(8, 64)
    return_path = Array(8, 64)


class RmppHeader(MadHeader, size=36):
    """`payload_length` is the new end of the window in an ACK."""

    rmpp_version = UInt(8)
    rmpp_type = Choice(8, RmppType)
    response_time = UInt(5)
    last = UInt(1)
    first = UInt(1)
    active = UInt(1)
    rmpp_status = Choice(8, RmppStatus)
    segment_number = UInt(32)
    payload_length = UInt(32)


class SaHeader(RmppHeader, size=56):
    """`attribute_offset` is the distance between records, in units of 8 bytes."""

    sm_key = Hex(64)
    attribute_offset = UInt(16)
    _2 = Reserved(16)
    components = Hex(64)


class VendorHeader(RmppHeader, size=40):
    """For the vendor classes 0x30 to 0x4f."""

    _2 = Reserved(8)
    oui = Hex(24)


_HEADERS: dict[int, type[MadHeader] | type[DirectedSmp]] = {
    MgmtClass.SUBNET: Smp,
    MgmtClass.SUBNET_DIRECTED: DirectedSmp,
    MgmtClass.SUBNET_ADMIN: SaHeader,
    **dict.fromkeys((MgmtClass.DEVICE, MgmtClass.DEVICE_ADMIN, MgmtClass.BIS), RmppHeader),
    **dict.fromkeys(OUI_CLASSES, VendorHeader),
}


def header_of(mgmt_class: int) -> type[MadHeader] | type[DirectedSmp]:
    return _HEADERS.get(mgmt_class, MadHeader)
