"""Programs in the style of rdma-core's pyverbs."""

import errno
import socket
import struct

import pytest

import pyverbs.enums as e
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context, get_device_list, rdma_get_devices
from pyverbs.mr import MR
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR
from tests.support.features import need_qp_type
from tests.support.pairs import Side

ACCESS = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ | e.IBV_ACCESS_REMOTE_ATOMIC
QKEY = 0x1234


class Loop:
    """A QP that talks to itself, set up by hand."""

    reap, probe = Side.reap, None

    def __init__(self, pd, qp_type, ready=True):
        ctx = pd.context
        need_qp_type(ctx, qp_type)
        self.cq, self.mr = CQ(ctx, 64), MR(pd, 256, ACCESS if qp_type == e.IBV_QPT_RC else e.IBV_ACCESS_LOCAL_WRITE)
        self.qp = QP(pd, QPInitAttr(qp_type=qp_type, scq=self.cq, rcq=self.cq, cap=QPCap(8, 8, 2, 2)))
        index = ctx.query_gid_table()[-1].gid_index
        route = GlobalRoute(dgid=GID(str(ctx.query_gid(1, index))), sgid_index=index)
        self.attr = attr = QPAttr()
        attr.ah_attr = AHAttr(dlid=ctx.query_port(1).lid, is_global=1, gr=route)
        attr.dest_qp_num, attr.qkey, attr.qp_access_flags = self.qp.qp_num, QKEY, ACCESS
        attr.max_rd_atomic = attr.max_dest_rd_atomic = 1
        attr.timeout, attr.retry_cnt, attr.rnr_retry = 18, 6, 7
        if ready:
            self.qp.to_rts(attr)

    def sge(self, offset, length):
        return SGE(self.mr.buf + offset, length, self.mr.lkey)


def test_the_device_is_listed_and_described(device, backend):
    (listed,) = [entry for entry in get_device_list() if entry.name == device.encode()]
    with Context(name=device) as ctx:
        assert struct.pack("=Q", ctx.query_device().node_guid) == struct.pack(">Q", listed.guid)
        assert ctx.query_device_ex().orig_attr.max_qp == ctx.query_device().max_qp > 0
    assert listed.name in [entry.name for entry in rdma_get_devices()]


def test_the_gid_queries_agree(ctx):
    table = ctx.query_gid_table(4096)
    assert table
    for entry in table:
        where = entry.port_num, entry.gid_index
        assert ctx.query_gid(*where).gid == ctx.query_gid_ex(*where).gid_str() == entry.gid_str()
        assert ctx.query_gid_type(*where) == (entry.gid_type == e.IBV_GID_TYPE_ROCE_V2)


@pytest.mark.need("pkeys")
def test_the_pkey_queries_agree(ctx):
    pkey = ctx.query_pkey(1, 0)
    assert socket.ntohs(pkey) & 0x7FFF == 0x7FFF
    assert ctx.get_pkey_index(1, pkey) == 0


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda ctx: ctx.query_port(200), "has no port 200"),
        (lambda ctx: ctx.query_port(257), "has no port 257"),
        (lambda ctx: ctx.query_pkey(1, 60000), "has indexes 0 to|has no P_Keys"),
        (lambda ctx: ctx.query_gid_ex(1, 200), "no GID at index 200; those in use: 0 "),
        (lambda ctx: ctx.query_gid_table(0), "leave out max_entries"),
    ],
)
def test_a_wrong_query_says_what_there_is(ctx, query, message):
    with pytest.raises(PyverbsRDMAError, match=message):
        query(ctx)


@pytest.mark.parametrize("qp_type", [e.IBV_QPT_RC, e.IBV_QPT_UC, e.IBV_QPT_UD])
@pytest.mark.need("endpoints")
def test_chained_sends(pd, qp_type):
    loop, header = Loop(pd, qp_type), 40 if qp_type == e.IBV_QPT_UD else 0
    loop.mr.write("first second", 12)
    loop.qp.post_recv(RecvWR(1, 1, [loop.sge(64, 64)], RecvWR(2, 1, [loop.sge(128, 64)])))
    second = SendWR(4, e.IBV_WR_SEND_WITH_IMM, 2, 0xBEEF, [loop.sge(6, 6), loop.sge(5, 1)])
    first = SendWR(wr_id=3, num_sge=1, sg=[loop.sge(0, 5)], next_wr=second)
    if header:
        for request in (first, second):
            request.set_wr_ud(AH(pd, attr=loop.attr.ah_attr), loop.qp.qp_num, QKEY)
    loop.qp.post_send(first)
    done = {wc.wr_id: wc for wc in loop.reap(4)}
    arrived = [loop.mr.read(done[at].byte_len - header, 64 * at + header) for at in (1, 2)]
    assert (arrived if loop.qp.ordered else sorted(arrived)) == [b"first", b"second "]
    assert done[1 + arrived.index(b"second ")].imm_data == 0xBEEF


@pytest.mark.need("endpoints", "atomics")
def test_one_request_is_reused_for_a_write_an_atomic_and_a_read(pd):
    loop = Loop(pd, e.IBV_QPT_RC)
    loop.mr.write(struct.pack("=Q", 5), 8)
    request = SendWR(opcode=e.IBV_WR_RDMA_WRITE, num_sge=1, sg=[loop.sge(0, 8)])
    request.set_wr_rdma(loop.mr.rkey, loop.mr.buf + 8)
    loop.qp.post_send(request)
    request.opcode, request.sg_list = e.IBV_WR_ATOMIC_FETCH_AND_ADD, [loop.sge(16, 8)]
    request.set_wr_atomic(loop.mr.rkey, loop.mr.buf + 8, 2)
    loop.qp.post_send(request)
    request.opcode, request.sg_list = e.IBV_WR_RDMA_READ, [loop.sge(24, 8)]
    loop.qp.post_send(request)
    loop.reap(3)
    assert struct.unpack("=4Q", loop.mr.read(32, 0)) == (5, 7, 5, 7)


@pytest.mark.need("endpoints")
def test_query_returns_what_was_set(pd):
    loop = Loop(pd, e.IBV_QPT_RC)
    attr, init = loop.qp.query(e.IBV_QP_STATE | e.IBV_QP_DEST_QPN | e.IBV_QP_TIMEOUT | e.IBV_QP_AV | e.IBV_QP_CAP)
    assert (attr.qp_state, attr.dest_qp_num, attr.timeout) == (e.IBV_QPS_RTS, loop.qp.qp_num, 18)
    assert (attr.ah_attr.dgid, init.qp_type) == (loop.attr.ah_attr.dgid, e.IBV_QPT_RC)
    assert init.cap.max_send_wr >= 8


@pytest.mark.parametrize(("qp_type", "state"), [(e.IBV_QPT_RC, e.IBV_QPS_INIT), (e.IBV_QPT_UD, e.IBV_QPS_RTS)])
@pytest.mark.need("endpoints")
def test_attributes_given_at_creation_move_the_qp(pd, qp_type, state):
    need_qp_type(pd.context, qp_type)
    cq = CQ(pd.context, 4)
    assert QP(pd, QPInitAttr(qp_type=qp_type, scq=cq, rcq=cq, cap=QPCap()), QPAttr()).qp_state == state


@pytest.mark.parametrize(
    ("state", "mask", "message"),
    [
        (e.IBV_QPS_RTS, 0, "from RESET to RTS: there is no such move; from RESET a QP can go to INIT, RESET"),
        (e.IBV_QPS_INIT, e.IBV_QP_PORT, r"lacks IBV_QP_ACCESS_FLAGS \| IBV_QP_PKEY_INDEX"),
        (e.IBV_QPS_RESET, e.IBV_QP_QKEY, "must not have IBV_QP_QKEY"),
    ],
)
@pytest.mark.need("endpoints")
def test_a_refused_move_names_the_attributes(pd, state, mask, message):
    with pytest.raises(PyverbsRDMAError, match=message) as caught:
        Loop(pd, e.IBV_QPT_RC, ready=False).qp.modify(QPAttr(state), e.IBV_QP_STATE | mask)
    assert caught.value.error_code == errno.EINVAL


def test_a_refused_value_is_named(pd):
    loop = Loop(pd, e.IBV_QPT_RC, ready=False)
    loop.attr.port_num = 99
    with pytest.raises(PyverbsRDMAError, match="port_num is 99; the device takes 1 to"):
        loop.qp.to_rts(loop.attr)


@pytest.mark.need("endpoints")
def test_bad_wr_becomes_the_refused_request(pd):
    loop, bad = Loop(pd, e.IBV_QPT_RC), RecvWR()
    with pytest.raises(PyverbsRDMAError, match="1 of 2 requests were posted"):
        loop.qp.post_recv(RecvWR(1, 1, [loop.sge(0, 8)], RecvWR(2, 1, [loop.sge(250, 8)])), bad)
    assert (bad.wr_id, bad.sg_list[0].addr) == (2, loop.mr.buf + 250)


@pytest.mark.need("resize_cq")
def test_a_cq_grows(ctx):
    cq = CQ(ctx, 4)
    cq.resize(100)
    assert cq.cqe >= 100
