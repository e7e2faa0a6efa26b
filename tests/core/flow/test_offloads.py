"""What an adapter does to frames: checksums, segments, VLAN tags, the frame check sequence and the hash of RSS."""

import ipaddress
import struct
import time
import zlib

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.core.flow.ports import Port, frame
from tests.support.pairs import PATIENCE, Side

# Microsoft's "Verifying the RSS hash calculation": its key, and for each TCP flow the hash.
RSS_KEY = bytes.fromhex("6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa")
RSS_HASHES = {
    ("66.9.149.187", 2794, "161.142.100.80", 1766): 0x51CCC178,
    ("199.92.111.2", 14230, "65.69.140.83", 4739): 0xC626B0EA,
    ("24.19.198.95", 12898, "12.22.207.184", 38024): 0x5C2B394A,
    ("38.27.205.30", 48228, "209.142.163.6", 2217): 0xAFC7327F,
    ("153.39.163.191", 44251, "202.188.127.2", 1303): 0x10E828A2,
}
ACK, PUSH = 0x10, 0x08


def checksum(data):
    return 0xFFFF - int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF


def segment(mac, payload=b"", flow=("10.0.0.1", 1, "10.0.0.2", 2), number=0, sequence=0, flags=ACK, summed=True):
    """A frame of TCP over IPv4."""
    hosts = ipaddress.ip_address(flow[0]).packed + ipaddress.ip_address(flow[2]).packed
    ip = bytearray(struct.pack(">BxHHHBB2x8s", 0x45, 40 + len(payload), number, 0x4000, 64, 6, hosts))
    tcp = bytearray(struct.pack(">HHI4xBBH4x", flow[1], flow[3], sequence, 0x50, flags, 1000) + payload)
    if summed:
        struct.pack_into(">H", ip, 10, checksum(ip))
        struct.pack_into(">H", tcp, 16, checksum(hosts + struct.pack(">HH", 6, len(tcp)) + tcp))
    return mac + b"\x02" * 6 + b"\x08\x00" + ip + tcp


def steered(pd, mac, **options):
    port = Port(pd, **options)
    port.qp.steer(dst_mac=mac)
    return port


def test_a_receive_has_its_own_wr_id_and_qp_num(pd, sender, mac):
    """libmlx5 reports the tag of the flow rule where the QP's number belongs."""
    receiver = steered(pd, mac)
    sender.send(frame(mac), frame(mac))
    assert [(wc.wr_id, wc.qp_num) for wc in receiver.reap(2)] == [(0, receiver.qp.qp_num), (1, receiver.qp.qp_num)]


def test_checksums_are_filled_in_and_checked(ctx, pd, sender, mac):
    if not ctx.query_device_ex().raw_packet_caps & e.IBV_RAW_PACKET_CAP_IP_CSUM:
        pytest.skip(f"{ctx.name} lacks checksum offload")
    receiver, bare = steered(pd, mac), segment(mac, b"odd length.", summed=False)
    sender.send(bare)
    sge = v.SGE(sender.mr.buf + 2048, len(bare), sender.mr.lkey)
    sender.qp.post_send(v.SendWR(num_sge=1, sg=[sge], send_flags=e.IBV_SEND_SIGNALED | e.IBV_SEND_IP_CSUM))
    assert [wc.wc_flags & e.IBV_WC_IP_CSUM_OK for wc in receiver.reap(2)] == [0, e.IBV_WC_IP_CSUM_OK]
    assert receiver.mr.read(len(bare), 128) == segment(mac, b"odd length.")


def test_a_long_segment_is_cut_up(pd, sender, mac, need):
    need("tso")
    receiver, payload = steered(pd, mac), bytes(range(150))
    cutter = Side(sender.pd, qp_type=e.IBV_QPT_RAW_PACKET, max_tso_header=64, send_ops=e.IBV_QP_EX_WITH_TSO)
    cutter.mr.write(payload)
    header, qp = segment(mac, sequence=7, flags=ACK | PUSH, summed=False), cutter.qp
    qp.wr_start()
    qp.wr_flags = e.IBV_SEND_SIGNALED | e.IBV_SEND_IP_CSUM
    qp.wr_send_tso(header, len(header), 64)
    qp.wr_set_sge(v.SGE(cutter.mr.buf, len(payload), cutter.mr.lkey))
    qp.wr_complete()
    assert cutter.reap()[0].opcode == e.IBV_WC_TSO
    assert receiver.received(3) == [
        segment(mac, payload[64 * i :][:64], number=i, sequence=7 + 64 * i, flags=ACK | PUSH * (i == 2))
        for i in range(3)
    ]


def test_the_frame_check_sequence_is_kept_if_asked_for(pd, sender, mac, need):
    need("scatter_fcs")
    receiver = steered(pd, mac, create_flags=e.IBV_QP_CREATE_SCATTER_FCS)
    sender.send(frame(mac))
    assert receiver.received(1) == [frame(mac) + zlib.crc32(frame(mac)).to_bytes(4, "little")]


def test_a_vlan_tag_moves_from_the_frame_to_the_completion(ctx, pd, sender, mac, need):
    need("cvlan_stripping")
    cq, mr = v.CQEX(ctx, v.CqInitAttrEx(wc_flags=e.IBV_WC_EX_WITH_CVLAN)), pd.register(bytearray(128))
    qp = pd.create_qp(cq, qp_type=e.IBV_QPT_RAW_PACKET, create_flags=e.IBV_QP_CREATE_CVLAN_STRIPPING)
    qp.recv(mr)
    qp.steer(dst_mac=mac, vlan=0x123)
    plain = frame(mac)
    sender.send(*[plain[:12] + struct.pack(">HH", 0x8100, vlan) + plain[12:] for vlan in (0x124, 0x123)])
    deadline = time.monotonic() + PATIENCE
    while cq.start_poll():
        assert time.monotonic() < deadline
    assert (cq.read_cvlan(), mr.read(len(plain), 0)) == (0x123, plain)


def test_a_paced_qp_sends(pd, sender, mac, need):
    need("packet_pacing")
    receiver = steered(pd, mac)
    sender.qp.modify_rate_limit(v.QPRateLimitAttr(rate_limit=100_000))
    sender.send(frame(mac))
    assert receiver.received(1) == [frame(mac)]


def test_rss_hashes_as_its_specification_does(ctx, pd, sender, mac, need):
    need("rss")
    receiver = Side(pd)
    queues = [v.WQ(ctx, v.WQInitAttr(wq_pd=pd, wq_cq=receiver.cq, max_wr=8)) for _ in range(64)]
    for number, wq in enumerate(queues):
        wq.modify(v.WQAttr(e.IBV_WQ_ATTR_STATE, e.IBV_WQS_RDY))
        wq.recv(receiver.mr, wr_id=number)
    fields = e.IBV_RX_HASH_SRC_IPV4 | e.IBV_RX_HASH_DST_IPV4 | e.IBV_RX_HASH_SRC_PORT_TCP | e.IBV_RX_HASH_DST_PORT_TCP
    hashing = v.RxHashConf(e.IBV_RX_HASH_FUNC_TOEPLITZ, 40, RSS_KEY, fields)
    qp = pd.create_qp(None, rx_hash=hashing, ind_table=v.RwqIndTable(ctx, v.RwqIndTableInitAttr(6, queues)))
    qp.steer(dst_mac=mac)
    for flow, expected in RSS_HASHES.items():
        sender.send(segment(mac, bytes(6), flow))
        assert receiver.reap()[0].wr_id == expected % 64
