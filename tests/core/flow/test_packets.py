"""Raw packets, flow rules, RSS and multicast."""

import os

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.core.flow.ports import Port, frame
from tests.support.pairs import Side

QKEY, MULTICAST_LID = 0x11111111, 0xC123


@pytest.mark.parametrize(
    ("match", "hit", "miss"),
    [
        ({"dst_ip": "10.0.0.0/24"}, {"dst_ip": "10.0.0.77"}, {"dst_ip": "10.0.1.77"}),
        ({"dst_ip": "2001:db8::/32"}, {"dst_ip": "2001:db8::1"}, {"dst_ip": "2001:db9::1"}),
        ({"udp_dst_port": 4791}, {}, {"dst_port": 4792}),
        ({"udp_dst_port": 4791}, {}, {"protocol": 6}),
        ({"tcp_dst_port": 0x100, "tcp_dst_port_mask": 0xFF00}, {"protocol": 6, "dst_port": 0x1AB}, {"protocol": 6}),
    ],
)
def test_packets_are_steered_masked_and_missed(pd, sender, mac, match, hit, miss):
    receiver = Port(pd)
    receiver.qp.steer(dst_mac=mac, **match)
    sender.send(frame(mac, **miss), frame(mac[:5] + bytes([mac[5] ^ 1]), **hit), frame(mac, **hit))
    assert receiver.received(1) == [frame(mac, **hit)]  # frames keep their order, so the others were missed


def test_the_rule_of_higher_priority_wins_until_it_is_closed(pd, sender, mac):
    narrow, wide = Port(pd), Port(pd)
    wide.qp.steer(dst_mac=mac, priority=1)
    with narrow.qp.steer(dst_mac=mac, udp_dst_port=1, priority=0):
        sender.send(frame(mac, dst_port=1), frame(mac, dst_port=2))
        assert (narrow.received(1), wide.received(1)) == ([frame(mac, dst_port=1)], [frame(mac, dst_port=2)])
    sender.send(frame(mac, dst_port=1))
    assert wide.received(1) == [frame(mac, dst_port=1)]


def test_rss_spreads_flows_and_keeps_each_on_one_queue(ctx, pd, need, sender, mac):
    need("rss")
    receiver = Side(pd)
    queues = [v.WQ(ctx, v.WQInitAttr(wq_pd=pd, wq_cq=receiver.cq)) for _ in range(4)]
    for i, wq in enumerate(queues):
        wq.modify(v.WQAttr(e.IBV_WQ_ATTR_STATE, e.IBV_WQS_RDY))
        for _ in range(64):
            wq.recv(receiver.mr, wr_id=i)
    table = v.RwqIndTable(ctx, v.RwqIndTableInitAttr(2, queues))
    hashing = v.RxHashConf(e.IBV_RX_HASH_FUNC_TOEPLITZ, 40, bytes(range(7, 247, 6)), e.IBV_RX_HASH_SRC_PORT_UDP)
    qp = pd.create_qp(None, rx_hash=hashing, ind_table=table)
    qp.steer(dst_mac=mac)

    def queue_of(port):
        sender.send(frame(mac, src_port=port))
        return receiver.reap()[0].wr_id

    chosen = [queue_of(port) for port in range(32)]
    assert (set(chosen), [queue_of(port) for port in range(32)]) == ({0, 1, 2, 3}, chosen)
    queues[0].close()
    assert table.closed and qp.closed


def member(pd, group, **options):
    side = Side(pd, qp_type=e.IBV_QPT_UD, **options)
    side.endpoint = side.qp.endpoint(qkey=QKEY)
    side.qp.attach_mcast(group.gid, group.lid)
    for i in range(2):
        side.qp.recv(side.mr[i * 64 : (i + 1) * 64], wr_id=i)
    return side


@pytest.fixture
def group(ctx):
    if ctx.query_port(ctx.port_num).link_layer == e.IBV_LINK_LAYER_INFINIBAND:
        return v.Endpoint(0xFFFFFF, lid=MULTICAST_LID, gid=b"\xff\x12" + bytes(11) + os.urandom(3), qkey=QKEY)
    return v.Endpoint(0xFFFFFF, gid=bytes(10) + b"\xff\xff\xef" + os.urandom(3), qkey=QKEY)


def first_heard(side):
    while not (wc := side.reap()[0]).opcode & e.IBV_WC_RECV:
        pass
    return side.mr.read(wc.byte_len - 40, wc.wr_id * 64 + 40)


@pytest.mark.parametrize(("flags", "heard"), [(0, b"own"), (e.IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, b"other")])
def test_a_sender_hears_its_own_multicast_unless_it_blocks_that(pd, need, group, flags, heard):
    need("multicast", "block_self_mcast_lb")
    a, b = member(pd, group, create_flags=flags), member(pd, group)
    a.qp.send(b"own", inline=True, to=group)
    assert first_heard(b) == b"own"
    b.qp.send(b"other", inline=True, to=group)
    assert first_heard(a) == heard


def test_attachments_end_with_a_detach_or_a_close(pd, need):
    need("multicast")
    qp, gid = Side(pd, qp_type=e.IBV_QPT_UD).qp, "ff0e::1234"
    qp.endpoint()
    qp.attach_mcast(gid, MULTICAST_LID)
    qp.attach_mcast(gid, MULTICAST_LID)
    qp.detach_mcast(gid, MULTICAST_LID)
    with pytest.raises(v.PyverbsRDMAError, match="not attached"):
        qp.detach_mcast(gid, MULTICAST_LID)
    qp.attach_mcast(gid, MULTICAST_LID)
    qp.close()  # the kernel would keep a QP that is still attached
    assert qp.closed
