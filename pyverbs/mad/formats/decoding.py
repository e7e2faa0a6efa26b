"""Taking apart a MAD of which nothing is known beforehand."""

from pyverbs.mad.formats import communication, general, performance, records, subnet
from pyverbs.mad.formats.constants import MAD_SIZE, SMP_CLASSES, Method, MgmtClass, RmppType, data_offset
from pyverbs.mad.formats.errors import as_bytes
from pyverbs.mad.formats.headers import MadHeader, RmppHeader, SaHeader, header_of
from pyverbs.mad.formats.layout import Layout


def _by_id(*layouts: type[Layout]) -> dict[int, type[Layout]]:
    return {layout.ATTRIBUTE_ID: layout for layout in layouts}


_EVERY_CLASS = _by_id(general.ClassPortInfo, general.GlobalNotice)
_SMP = _by_id(
    general.Notice,
    subnet.NodeDescription,
    subnet.NodeInfo,
    subnet.SwitchInfo,
    subnet.PortInfo,
    subnet.PKeyTable,
    subnet.LinearForwardingTable,
    subnet.MulticastForwardingTable,
    subnet.SMInfo,
    subnet.MellanoxPortInfo,
)
_ATTRIBUTES: dict[int, dict[int, type[Layout]]] = {
    **dict.fromkeys(SMP_CLASSES, _SMP),
    MgmtClass.PERFORMANCE: _EVERY_CLASS | _by_id(performance.PortCounters, performance.PortCountersExtended),
    MgmtClass.COMMUNICATION: _EVERY_CLASS | _by_id(*communication.MESSAGES),
    MgmtClass.SUBNET_ADMIN: _EVERY_CLASS
    | _by_id(
        records.NodeRecord,
        records.PortInfoRecord,
        records.LinkRecord,
        records.ServiceRecord,
        records.PathRecord,
        records.MCMemberRecord,
    ),
}


def decode(mad: object) -> tuple[Layout, list[Layout], bytes]:
    """Returns the header, the attribute or records if they are standard ones, and the data that is left.

    A MAD that is cut short after its first 24 bytes is taken to go on in zeros. A request of RDMA CM is followed by
    its RdmaCmHeader.
    """
    raw = as_bytes(mad, "mad")
    start = MadHeader.from_bytes(raw)
    padded = raw.ljust(MAD_SIZE, b"\0")
    header, offset = header_of(start.mgmt_class).from_bytes(padded), data_offset(start.mgmt_class)
    layout = _ATTRIBUTES.get(start.mgmt_class, _EVERY_CLASS).get(start.attribute_id)
    end = offset + 64 if start.mgmt_class in SMP_CLASSES else len(raw)
    if isinstance(header, RmppHeader) and header.active and header.rmpp_type != RmppType.NONE:
        if header.rmpp_type != RmppType.DATA:
            return header, [], b""
        if header.last and len(raw) <= MAD_SIZE:
            end = min(end, RmppHeader.SIZE + header.payload_length)
        if not header.first:  # records run across segments, so this one may start in the middle of one
            layout = None
    if layout is None:
        return header, [], raw[offset:end]
    if isinstance(header, SaHeader) and header.method == Method.GET_TABLE_RESP:
        stride = max(header.attribute_offset * 8, layout.SIZE)
        starts = range(offset, end - layout.SIZE + 1, stride)
        return header, [layout.from_bytes(raw, at) for at in starts], raw[offset + len(starts) * stride : end]
    if layout is performance.PortCountersExtended and any(raw[offset + layout.SIZE : MAD_SIZE]):
        layout = performance.AdditionalPortCounters
    attribute = layout.from_bytes(padded, offset)
    addresses = communication.rdma_cm_header(attribute)
    return header, [attribute, *filter(None, [addresses])], raw[offset + layout.SIZE : end]
