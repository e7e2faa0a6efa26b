"""The direct path moves the right bytes."""

import struct

import numpy as np
import pytest

import pyverbs
from pyverbs import enums as e
from tests.support.pairs import PATIENCE, Side, connect

GRH = 40

RC = pytest.mark.need("rc")


@pytest.fixture(params=[None, e.IBV_QPT_UC], ids=["RC or SRD", "UC"])
def connected(request, pd):
    return connect(Side(pd, qp_type=request.param), Side(pd, qp_type=request.param))


@pytest.fixture
def datagrams(pd):
    return [Side(pd, size=8192, qp_type=e.IBV_QPT_UD) for _ in range(3)]


@pytest.mark.parametrize("size", [0, 1, 1025, 4096])
def test_send(connected, size):
    a, b = connected
    a.data[:] = np.random.default_rng(1).bytes(4096)
    b.qp.recv(b.mr, wr_id=2**64 - 1)
    a.qp.send(a.mr[:size], wr_id=7)
    (sent,), (received,) = a.reap(), b.reap()
    assert (sent.wr_id, sent.opcode, sent.qp_num) == (7, e.IBV_WC_SEND, a.qp.qp_num)
    assert (received.wr_id, received.opcode, received.byte_len) == (2**64 - 1, e.IBV_WC_RECV, size)
    assert received.imm is None
    assert b.data == a.data[:size] + bytes(4096 - size)


@pytest.mark.need("immediate")
def test_immediate_data_is_a_number_and_big_endian_on_the_wire(connected):
    a, b = connected
    b.qp.recv(b.mr)
    a.qp.send([], imm=0x01020304)
    (received,) = b.reap()
    assert received.imm == 0x01020304
    assert struct.pack("=I", received.imm_data) == bytes([1, 2, 3, 4])
    assert a.reap()[0].imm is None


@pytest.mark.need("immediate")
def test_write_with_immediate_data_completes_a_receive(connected):
    a, b = connected
    a.data[:5] = b"hello"
    b.qp.recv([], wr_id=3)
    a.qp.write(a.mr[:5], b.remote[100:], imm=0)
    (received,) = b.reap()
    assert (received.wr_id, received.opcode, received.imm) == (3, e.IBV_WC_RECV_RDMA_WITH_IMM, 0)
    assert b.data[99:106] == b"\0hello\0"


@pytest.mark.need("order")
def test_write_then_read(pair):
    a, b = pair
    a.data[:4] = b"ping"
    a.qp.write(a.mr[:4], b.remote[-4:], wr_id=1)
    a.qp.read(a.mr[10:16], b.remote[-6:], wr_id=2)
    assert [(wc.wr_id, wc.opcode) for wc in a.reap(2)] == [(1, e.IBV_WC_RDMA_WRITE), (2, e.IBV_WC_RDMA_READ)]
    assert a.data[10:16] == b"\0\0ping"


@pytest.mark.need("atomics")
def test_atomics(pair):
    a, b = pair
    counter = np.array([40], np.int64)
    remote = b.pd.register(counter, atomic=True).remote()
    a.qp.fetch_add(a.mr[0:8], remote, 5)
    a.qp.fetch_add(a.mr[8:16], remote, -3)
    a.qp.compare_swap(a.mr[16:24], remote, 0, 99)
    a.qp.compare_swap(a.mr[24:32], remote, 42, -1)
    assert [wc.opcode for wc in a.reap(4)] == [e.IBV_WC_FETCH_ADD] * 2 + [e.IBV_WC_COMP_SWAP] * 2
    assert struct.unpack_from("=4q", a.data) == (40, 45, 42, 42)
    assert counter[0] == -1


def test_gather_and_scatter(pair):
    a, b = pair
    a.data[:6] = b"abcdef"
    b.qp.recv([b.mr[10:12], b.mr[0:0], b.mr[20:30]])
    pieces = [a.mr[4:6], a.pd.register(b"-"), a.mr[0:2]]
    a.qp.send(pieces if a.pd.context.query_device().max_sge > 2 else [a.pd.register(b"ef-"), pieces[2]])
    assert b.reap()[0].byte_len == 5
    assert (b.data[10:12], b.data[20:24]) == (b"ef", b"-ab\0")


@pytest.mark.parametrize("make", [bytes, bytearray, lambda data: np.frombuffer(bytearray(data), np.uint16)])
@pytest.mark.need("inline_write")
def test_inline_data_needs_no_mr(pair, make):
    a, b = pair
    b.qp.recv(b.mr[:8])
    a.qp.send(make(b"sent"), inline=True)
    a.qp.write(make(b"written!"), b.remote[8:], inline=True)
    a.reap(2)
    b.reap()  # a small message may lie in its completion until that is polled
    assert b.data[:16] == b"sent\0\0\0\0written!"


@pytest.mark.need("rnr")
def test_inline_data_is_copied_when_posted(pair):
    a, b = pair
    a.data[:3] = b"old"
    a.qp.send(a.mr[:3], inline=True)
    a.data[:3] = b"new"
    b.qp.recv(b.mr)
    b.reap()
    assert b.data[:3] == b"old"


def test_a_signaled_request_frees_the_slots_of_unsignaled_ones(pd):
    a, b = connect(Side(pd, max_send_wr=4), Side(pd))
    for round in range(5):
        for i in range(4):
            a.qp.write(a.mr[:8], b.remote, wr_id=4 * round + i, signaled=i == 3)
        assert a.reap()[0].wr_id == 4 * round + 3
    assert a.cq.poll() == (0, [])


def test_sq_sig_all_signals_every_request(pd):
    a, b = connect(Side(pd, sq_sig_all=True), Side(pd))
    a.qp.write(a.mr[:8], b.remote, wr_id=5, signaled=False)
    assert a.reap()[0].wr_id == 5


def test_a_receive_may_be_posted_before_connecting(pd):
    a, b = Side(pd), Side(pd)
    b.qp.recv(b.mr, wr_id=9)
    connect(a, b)
    a.qp.send(b"early", inline=True)
    assert b.reap()[0].wr_id == 9


def test_separate_cqs_for_sends_and_receives(pd):
    a, b = Side(pd), Side(pd)
    receives = pyverbs.CQ(pd.context, 4)
    a.qp = pd.create_qp(a.cq, receives)
    connect(a, b)
    a.qp.recv(a.mr[8:16], wr_id=1)
    b.qp.recv(b.mr)
    b.qp.send(b.mr[:8])
    a.qp.send(a.mr[:8], wr_id=2)
    out = pyverbs.Completions(4)
    assert (receives.wait(out, PATIENCE), out[0].wr_id, a.reap()[0].wr_id) == (1, 1, 2)


@pytest.mark.need("endpoints")
def test_a_reset_qp_connects_again(pair):
    a, b = pair
    for side in pair:
        side.qp.recv(side.mr, wr_id=1)
        side.qp.modify(pyverbs.QPAttr(e.IBV_QPS_RESET), e.IBV_QP_STATE)
        side.cq.poll(8)
    connect(a, b)
    b.qp.recv(b.mr, wr_id=2)
    a.qp.send(b"again", inline=True)
    assert (b.reap()[0].wr_id, b.data[:5]) == (2, b"again")


def test_a_batch_is_posted_many_times(pair):
    a, b = pair
    receives, sends = pyverbs.RecvBatch(100), pyverbs.SendBatch(100)
    for i in range(100):
        receives.recv(b.mr[i : i + 1], wr_id=i)
        sends.send(a.mr[99 - i : 100 - i], wr_id=i, signaled=i == 99)
    for start in (0, 100):
        a.data[:100] = range(start, start + 100)
        b.qp.post_recv(receives)
        a.qp.post_send(sends)
        assert [wc.wr_id for wc in b.reap(100)] == list(range(100))
        assert a.reap()[0].wr_id == 99
        assert b.data[:100] == a.data[99::-1] if a.qp.ordered else sorted(b.data[:100]) == list(a.data[:100])


@pytest.mark.need("atomics")
def test_a_batch_holds_every_kind_of_request(pair):
    a, b = pair
    a.data[:8] = struct.pack("=Q", 10)
    batch = pyverbs.SendBatch(4, max_sge=2)
    batch.write([a.mr[:4], a.mr[4:8]], b.remote, wr_id=0)
    batch.fetch_add(a.mr[8:16], b.remote, 1, wr_id=1)
    batch.compare_swap(a.mr[16:24], b.remote, 11, 12, wr_id=2)
    batch.read(a.mr[24:32], b.remote, wr_id=3, fence=True)
    a.qp.post_send(batch)
    assert [wc.wr_id for wc in a.reap(4)] == [0, 1, 2, 3]
    assert struct.unpack_from("=4Q", a.data) == (10, 10, 11, 12)
    with pytest.raises(IndexError, match="batch is full"):
        batch.send(a.mr)
    batch.clear()
    a.qp.post_send(batch)
    assert (len(batch), a.cq.poll()) == (0, (0, []))


def test_datagrams_go_to_the_default_or_a_named_destination(datagrams):
    a, b, c = datagrams
    a.qp.connect(b.qp.endpoint())
    for side in (b, c):
        side.qp.recv(side.mr[:100])
        side.qp.recv(side.mr[100:200])
    a.data[:2] = b"BC"
    a.qp.send(b"to b", inline=True, wait=not a.qp.ordered)
    a.qp.send(b"to c", inline=True, to=c.qp.endpoint(), wait=not a.qp.ordered)
    batch = pyverbs.SendBatch(2)
    batch.send(a.mr[0:1])
    batch.send(a.mr[1:2], to=c.qp.endpoint())
    a.qp.post_send(batch)
    for side, name in ((b, b"b"), (c, b"c")):
        assert [(wc.byte_len, wc.src_qp) for wc in side.reap(2)] == [(GRH + 4, a.qp.qp_num), (GRH + 1, a.qp.qp_num)]
        assert (side.data[GRH : GRH + 4], side.data[100 + GRH]) == (b"to " + name, name.upper()[0])


@pytest.mark.parametrize("by_address", [False, True])
@pytest.mark.need("grh")
def test_a_datagram_is_answered_through_its_completion(datagrams, by_address):
    a, b, _ = datagrams
    a.qp.recv(a.mr, wr_id=1)
    b.qp.recv(b.mr)
    a.qp.send(b"?", inline=True, to=b.qp.endpoint())
    a.reap()
    (question,) = b.reap()
    answer = pyverbs.SendWR()
    with pytest.raises(pyverbs.BoundsError, match="no MR"):
        pyverbs.AH(b.pd, wc=question, grh=8)
    grh = b.mr.buf if by_address else b.mr
    answer.set_wr_ud(pyverbs.AH(b.pd, wc=question, grh=grh), question.src_qp, a.qp.endpoint().qkey)
    b.qp.post_send(answer)
    assert [(wc.wr_id, wc.src_qp) for wc in a.reap()] == [(1, b.qp.qp_num)]


def test_datagram_mistakes(datagrams):
    a, b, _ = datagrams
    with pytest.raises(ValueError, match="needs a destination"):
        a.qp.send(a.mr[:8])
    with pytest.raises(pyverbs.PyverbsRDMAError, match="limited to the MTU"):
        a.qp.send(a.mr, to=b.qp.endpoint())
    with pytest.raises(pyverbs.PyverbsRDMAError, match="UD only sends"):
        a.qp.write(a.mr[:8], b.remote)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a, b: a.qp.write(a.mr[:9], b.remote[:8]), "remote buffer only 8"),
        (lambda a, b: a.qp.read(a.mr, b.remote[1:]), "remote buffer only 4095"),
        (lambda a, b: a.qp.fetch_add(a.mr[:4], b.remote), "8 bytes"),
        (lambda a, b: a.qp.fetch_add(a.mr[:8], b.remote[4:]), "multiple of 8"),
        (lambda a, b: a.qp.send(b"unregistered"), r"pd\.register"),
        (lambda a, b: a.qp.send(a.mr, inline=True), "max_inline_data"),
        (lambda a, b: a.qp.send([a.mr[:1]] * 40), "max_send_sge|EFA takes 2"),
        (lambda a, b: a.qp.send(pyverbs.PD(a.pd.context).register(b"x")), "another PD"),
        pytest.param(lambda a, b: a.qp.send(a.mr, to=pyverbs.Endpoint(b.qp.qp_num)), "for UD", marks=RC),
        pytest.param(lambda a, b: a.qp.connect(pyverbs.Endpoint(b.qp.qp_num, lid=1)), "cannot connect again", marks=RC),
    ],
)
def test_a_refused_request_leaves_the_qp_working(pair, mistake, message):
    a, b = pair
    with pytest.raises(pyverbs.PyverbsError, match=message):
        mistake(a, b)
    a.qp.write(a.pd.register(b"fine"), b.remote, wr_id=1)
    assert (a.reap()[0].wr_id, b.data[:4]) == (1, b"fine")
