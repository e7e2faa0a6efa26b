"""The messages of the communication manager, which sets up and ends connections."""

from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

from pyverbs.mad.formats.fields import Bytes, Choice, Field, Gid, Hex, Reserved, UInt
from pyverbs.mad.formats.layout import Include, Layout
from pyverbs.mad.formats.records import Rate
from pyverbs.mad.formats.subnet import Mtu

_TransportService = IntEnum("_TransportService", "RC UC RD XRC", start=0)
_Rejected = IntEnum("_Rejected", "REQ REP OTHER", start=0)
_Acknowledged = IntEnum("_Acknowledged", "REQ REP LAP", start=0)
_SidrStatus = IntEnum("_SidrStatus", "SUCCESS UNSUPPORTED REJECTED NO_QP REDIRECT UNSUPPORTED_VERSION", start=0)


class RejectReason(IntEnum):
    """Why a CmRej was sent. INVALID_SERVICE_ID means that nobody listens, and CONSUMER that the program refused."""

    NO_QP = 1
    NO_EEC = 2
    NO_RESOURCES = 3
    TIMEOUT = 4
    UNSUPPORTED = 5
    INVALID_COMM_ID = 6
    INVALID_COMM_INSTANCE = 7
    INVALID_SERVICE_ID = 8
    INVALID_TRANSPORT_TYPE = 9
    STALE_CONNECTION = 10
    NO_RDC = 11
    INVALID_GID = 12
    INVALID_LID = 13
    INVALID_SL = 14
    INVALID_TRAFFIC_CLASS = 15
    INVALID_HOP_LIMIT = 16
    INVALID_PACKET_RATE = 17
    INVALID_ALTERNATE_GID = 18
    INVALID_ALTERNATE_LID = 19
    INVALID_ALTERNATE_SL = 20
    INVALID_ALTERNATE_TRAFFIC_CLASS = 21
    INVALID_ALTERNATE_HOP_LIMIT = 22
    INVALID_ALTERNATE_PACKET_RATE = 23
    PORT_AND_CM_REDIRECT = 24
    PORT_REDIRECT = 25
    INVALID_MTU = 26
    INSUFFICIENT_RESPONDER_RESOURCES = 27
    CONSUMER = 28
    INVALID_RNR_RETRY = 29
    DUPLICATE_LOCAL_COMM_ID = 30
    INVALID_CLASS_VERSION = 31
    INVALID_FLOW_LABEL = 32
    INVALID_ALTERNATE_FLOW_LABEL = 33
    VENDOR_OPTION_NOT_SUPPORTED = 35


class _Path(Layout, size=44):
    local_lid = UInt(16)
    remote_lid = UInt(16)
    local_gid = Gid()
    remote_gid = Gid()
    flow_label = UInt(20)
    _1 = Reserved(6)
    packet_rate = Choice(6, Rate)
    traffic_class = UInt(8)
    hop_limit = UInt(8)
    sl = UInt(4)
    subnet_local = UInt(1)
    _2 = Reserved(3)
    ack_timeout = UInt(5)
    _3 = Reserved(3)


class _Connection(Layout, size=8):
    local_comm_id = Hex(32)
    remote_comm_id = Hex(32)


class CmReq(Layout, attribute_id=0x10, size=232):
    """Asks for a connection."""

    local_comm_id = Hex(32)
    _1 = Reserved(8)
    vendor_id = Hex(24)
    service_id = Hex(64)
    local_ca_guid = Hex(64)
    _2 = Reserved(32)
    local_q_key = Hex(32)
    local_qp = UInt(24)
    responder_resources = UInt(8)
    local_eec = UInt(24)
    initiator_depth = UInt(8)
    remote_eec = UInt(24)
    remote_response_timeout = UInt(5)
    transport_service = Choice(2, _TransportService)
    flow_control = UInt(1)
    starting_psn = UInt(24)
    local_response_timeout = UInt(5)
    retry_count = UInt(3)
    p_key = Hex(16)
    mtu = Choice(4, Mtu)
    rdc_exists = UInt(1)
    rnr_retry_count = UInt(3)
    max_cm_retries = UInt(4)
    srq = UInt(1)
    extended_transport = UInt(3)
    primary = Include(_Path)
    alternate = Include(_Path, **{name: f"alternate_{name}" for name in _Path.FIELDS})
    private_data = Bytes(92)


class CmMra(_Connection, attribute_id=0x11, size=232):
    """Acknowledges a message whose answer will take longer."""

    message = Choice(2, _Acknowledged)
    _1 = Reserved(6)
    service_timeout = UInt(5)
    _2 = Reserved(3)
    private_data = Bytes(222)


class CmRej(_Connection, attribute_id=0x12, size=232):
    """Rejects a request or a reply."""

    message = Choice(2, _Rejected)
    _1 = Reserved(6)
    info_length = UInt(7)
    _2 = Reserved(1)
    reason = Choice(16, RejectReason)
    info = Bytes(72)
    private_data = Bytes(148)


class CmRep(_Connection, attribute_id=0x13, size=232):
    """Accepts a request."""

    local_q_key = Hex(32)
    local_qp = UInt(24)
    vendor_id_high = Hex(8)
    local_eec = UInt(24)
    vendor_id_middle = Hex(8)
    starting_psn = UInt(24)
    vendor_id_low = Hex(8)
    responder_resources = UInt(8)
    initiator_depth = UInt(8)
    target_ack_delay = UInt(5)
    failover_accepted = UInt(2)
    flow_control = UInt(1)
    rnr_retry_count = UInt(3)
    srq = UInt(1)
    _1 = Reserved(4)
    local_ca_guid = Hex(64)
    private_data = Bytes(196)


class CmRtu(_Connection, attribute_id=0x14, size=232):
    """Says that the connection is ready to use."""

    private_data = Bytes(224)


class CmDreq(_Connection, attribute_id=0x15, size=232):
    """Asks to disconnect."""

    remote_qp = UInt(24)
    _1 = Reserved(8)
    private_data = Bytes(220)


class CmDrep(_Connection, attribute_id=0x16, size=232):
    """Confirms a disconnection."""

    private_data = Bytes(224)


class CmSidrReq(Layout, attribute_id=0x17, size=232):
    """Asks which UD QP has a service."""

    request_id = Hex(32)
    p_key = Hex(16)
    _1 = Reserved(16)
    service_id = Hex(64)
    private_data = Bytes(216)


class CmSidrRep(Layout, attribute_id=0x18, size=232):
    """Names the UD QP that has a service."""

    request_id = Hex(32)
    status = Choice(8, _SidrStatus)
    info_length = UInt(8)
    vendor_id_high = Hex(16)
    qp = UInt(24)
    vendor_id_low = Hex(8)
    service_id = Hex(64)
    q_key = Hex(32)
    info = Bytes(72)
    private_data = Bytes(136)


class CmLap(_Connection, attribute_id=0x19, size=232):
    """Proposes an alternate path."""

    _1 = Reserved(32)
    remote_qp = UInt(24)
    remote_response_timeout = UInt(5)
    _2 = Reserved(35)
    local_lid = UInt(16)
    remote_lid = UInt(16)
    local_gid = Gid()
    remote_gid = Gid()
    flow_label = UInt(20)
    _3 = Reserved(4)
    traffic_class = UInt(8)
    hop_limit = UInt(8)
    _4 = Reserved(2)
    packet_rate = Choice(6, Rate)
    sl = UInt(4)
    subnet_local = UInt(1)
    _5 = Reserved(3)
    ack_timeout = UInt(5)
    _6 = Reserved(3)
    private_data = Bytes(168)


class CmApr(_Connection, attribute_id=0x1A, size=232):
    """Answers the proposal of an alternate path; a `status` of 0 accepts it."""

    info_length = UInt(8)
    status = UInt(8)
    _1 = Reserved(16)
    info = Bytes(72)
    private_data = Bytes(148)


class _IpAddress(Field[IPv4Address | IPv6Address]):
    """An IPv4 address takes the last 4 of the 16 bytes, after zeros."""

    def __init__(self) -> None:
        super().__init__(128)

    def read(self, data: bytearray) -> IPv4Address | IPv6Address:
        raw = bytes(data[self.start : self.end])
        return IPv4Address(raw[12:]) if data[1] >> 4 == 4 and not any(raw[:12]) else IPv6Address(raw)

    def write(self, data: bytearray, value: Any) -> None:
        self.fill(data, ip_address(value).packed.rjust(16, b"\0"))


class RdmaCmHeader(Layout, size=36):
    """What RDMA CM puts first in a request's private data. The destination port is the end of the service ID."""

    version = UInt(8)
    ip_version = UInt(4)
    _1 = Reserved(4)
    source_port = UInt(16)
    source = _IpAddress()
    destination = _IpAddress()


MESSAGES = (CmReq, CmMra, CmRej, CmRep, CmRtu, CmDreq, CmDrep, CmSidrReq, CmSidrRep, CmLap, CmApr)


def rdma_cm_header(message: Layout) -> RdmaCmHeader | None:
    """The IP addresses of a request, if it is for one of RDMA CM's services."""
    if isinstance(message, CmReq | CmSidrReq) and message.service_id >> 24 == 1:
        return RdmaCmHeader.from_bytes(message.private_data)
    return None
