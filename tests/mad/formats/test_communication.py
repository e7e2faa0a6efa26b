"""The CM's messages, against the places that the kernel's ibta_vol1_c12.h gives their fields."""

import struct
from ipaddress import ip_address

import pytest

from pyverbs import mad

# A field's name, and its byte, its first bit in that byte, and its width.
PLACES = {
    mad.CmReq: "service_id 8 0 64, local_ca_guid 16 0 64, local_q_key 28 0 32, local_qp 32 0 24,"
    "initiator_depth 39 0 8, transport_service 43 5 2, starting_psn 44 0 24, retry_count 47 5 3, p_key 48 0 16,"
    "mtu 50 0 4, rnr_retry_count 50 5 3, srq 51 4 1, remote_lid 54 0 16, remote_gid 72 0 128, packet_rate 91 2 6,"
    "sl 94 0 4, ack_timeout 95 0 5, alternate_local_lid 96 0 16, alternate_ack_timeout 139 0 5,"
    "private_data 140 0 736",
    mad.CmMra: "remote_comm_id 4 0 32, message 8 0 2, service_timeout 9 0 5, private_data 10 0 1776",
    mad.CmRej: "message 8 0 2, info_length 9 0 7, reason 10 0 16, info 12 0 576, private_data 84 0 1184",
    mad.CmRep: "local_qp 12 0 24, starting_psn 20 0 24, responder_resources 24 0 8, failover_accepted 26 5 2,"
    "rnr_retry_count 27 0 3, srq 27 3 1, local_ca_guid 28 0 64, private_data 36 0 1568",
    mad.CmRtu: "private_data 8 0 1792",
    mad.CmDreq: "remote_qp 8 0 24, private_data 12 0 1760",
    mad.CmDrep: "private_data 8 0 1792",
    mad.CmSidrReq: "p_key 4 0 16, service_id 8 0 64, private_data 16 0 1728",
    mad.CmSidrRep: "status 4 0 8, qp 8 0 24, service_id 12 0 64, q_key 20 0 32, private_data 96 0 1088",
    mad.CmLap: "remote_qp 12 0 24, local_lid 20 0 16, remote_gid 40 0 128, traffic_class 59 0 8, packet_rate 61 2 6,"
    "subnet_local 62 4 1, ack_timeout 63 0 5, private_data 64 0 1344",
    mad.CmApr: "info_length 8 0 8, status 9 0 8, info 12 0 576, private_data 84 0 1184",
}


def decoded(attribute_id, data):
    return mad.decode(mad.Message.build(mad.MgmtClass.COMMUNICATION, mad.Method.SEND, attribute_id, data).buf)[1]


@pytest.mark.parametrize(("attribute_id", "layout"), list(enumerate(PLACES, 0x10)))
def test_each_message(attribute_id, layout):
    assert decoded(attribute_id, b"") == [layout()]
    for name, *place in map(str.split, PLACES[layout].split(",")):
        field = layout.FIELDS[name]
        assert (*divmod(field.offset, 8), field.bits) == tuple(map(int, place)), name


@pytest.mark.parametrize(("source", "destination"), [("192.0.2.1", "192.0.2.9"), ("2001:db8::1", "::1")])
def test_a_request_of_rdma_cm_shows_its_addresses(source, destination):
    addresses = [ip_address(each) for each in (source, destination)]
    private = struct.pack(">BBH", 0, addresses[0].version << 4, 40000)
    private += b"".join(each.packed.rjust(16, b"\0") for each in addresses)
    _, header = decoded(0x10, mad.CmReq(service_id=0x0106 << 16 | 7471, private_data=private))
    assert (header.source_port, [header.source, header.destination]) == (40000, addresses)
    assert len(decoded(0x10, mad.CmReq(service_id=1 << 60, private_data=private))) == 1


def test_a_rejection_names_its_reason():
    assert decoded(0x12, bytes(11) + b"\x08")[0].to_dict()["reason"] == "INVALID_SERVICE_ID"
