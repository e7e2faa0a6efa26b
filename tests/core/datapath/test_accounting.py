"""No completion is lost, invented or stale, and memory is held for exactly as long as a request needs it."""

import time
import weakref

import numpy as np
import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.support.pairs import PATIENCE, Side, connect

pytestmark = pytest.mark.isolated

RESET = v.QPAttr(qp_state=e.IBV_QPS_RESET), e.IBV_QP_STATE


class Buffer(bytearray):
    """Can be weakly referenced."""


def until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.002)


@pytest.mark.parametrize("end", ["reset", "close"])
def test_completions_outlive_their_qp(pair, need, end):
    if end == "reset":
        need("endpoints")
    a, b = pair
    for number in range(40):
        b.qp.recv(b.mr[:8], wr_id=number)
        a.qp.send(a.mr[:8], wr_id=number)
    a.qp.read(a.mr[:8], b.remote, wait=True) if a.qp.ordered else a.reap(40)  # so the sends have arrived
    b.qp.modify(*RESET) if end == "reset" else b.qp.close()
    found = b.cq.poll(64)[1]
    assert [(wc.wr_id, wc.status, wc.byte_len) for wc in found] == [(number, 0, 8) for number in range(40)]


@pytest.mark.need("endpoints")
def test_a_reset_clears_the_failures_of_its_qp_alone(pair, pd):
    a, b = pair
    other = pd.create_qp(b.cq)
    other.endpoint()
    for number, qp in enumerate([b.qp, b.qp, other]):
        qp.recv(b.mr[:8], wr_id=number)
    a.qp.send(a.mr[:8])
    a.qp.read(a.mr[:8], b.remote, wait=True) if a.qp.ordered else a.reap()  # so the send has arrived
    for qp in (b.qp, other):
        qp.modify(v.QPAttr(qp_state=e.IBV_QPS_ERR), e.IBV_QP_STATE)
    time.sleep(0.05)  # so that the reset has flushes to clear; the result is the same without
    b.qp.modify(*RESET)
    assert [(wc.wr_id, wc.status) for wc in b.reap(2, check=False)] == [(0, 0), (2, e.IBV_WC_WR_FLUSH_ERR)]
    assert b.cq.poll()[0] == 0


@pytest.mark.parametrize("end", ["reset", "close"])
def test_an_srq_gets_back_what_an_ended_qp_had_taken(pd, need, end):
    need("srq")
    if end == "reset":
        need("endpoints")
    srq, seen = pd.create_srq(max_wr=7), []
    for start in range(0, 40, 4):
        a, b = connect(Side(pd), Side(pd, srq=srq))
        for number in range(start, start + 4):
            srq.recv(b.mr[:8], wr_id=number)
            a.qp.send(a.mr[:8])
        a.qp.read(a.mr[:8], b.remote, wait=True)
        b.qp.modify(*RESET) if end == "reset" else b.qp.close()
        seen += [wc.wr_id for wc in b.cq.poll(64)[1]]
    assert seen == list(range(40))


def test_a_timestamp_survives_being_reaped_early(ctx, pd, need):
    need("completion_timestamp")
    cq = v.CQEX(ctx, v.CqInitAttrEx(16, wc_flags=e.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP))
    qp, mr = pd.create_qp(cq), pd.register(bytearray(16), remote_read=True)
    qp.connect(qp.endpoint())
    for number in (1, 2):
        qp.read(mr[:8], mr.remote()[8:], wr_id=number)
    qp.read(mr[:8], mr.remote()[8:], wait=True)
    assert cq.start_poll() == 0
    assert cq.wr_id == 1
    assert cq.read_timestamp() > 0
    assert [(wc.wr_id, wc.byte_len, wc.qp_num) for wc in cq.poll(2)[1]] == [(2, 8, qp.qp_num)]


@pytest.mark.parametrize("how", ["wait", "poll_into", "poll"])
def test_a_completion_has_nothing_of_an_earlier_one(pd, need, how):
    need("immediate")
    side, out = Side(pd), v.Completions(4)
    side.qp.connect(side.qp.endpoint())

    def take():
        found = []

        def poll():
            if how == "poll":
                found.extend(side.cq.poll(4)[1])
            elif getattr(side.cq, how)(out):
                found.extend(out)
            return found

        until(poll)
        return found

    side.qp.recv(side.mr)
    side.qp.send(side.mr[:1000], imm=7, signaled=False)
    assert [(wc.byte_len, wc.imm) for wc in take()] == [(1000, 7)]
    side.qp.write(side.mr[:8], side.remote[8:])
    (wc,) = take()
    assert wc.byte_len in (0, 8)
    assert (wc.imm_data, wc.vendor_err, wc.src_qp, wc.slid, wc.wc_flags) == (0, 0, 0, 0, 0)


def test_requests_with_no_data_touch_no_old_buffer(pd):
    a, b = connect(Side(pd, max_send_wr=4, max_recv_wr=4), Side(pd, max_recv_wr=4))
    for _ in range(20):
        a.qp.read(a.mr[:8], b.remote, wait=True)
    a.data[:8], b.data[:8] = b"-" * 8, b"B" * 8
    empty = v.SGE(a.mr.buf, 0, a.mr.lkey)
    for _ in range(4):
        a.qp.read(a.mr[:0], b.remote, wait=True)
        a.qp.write([], b.remote, wait=True)
        for sg in ([], [empty], [empty, empty]):
            request = v.SendWR(opcode=e.IBV_WR_RDMA_READ, num_sge=len(sg), sg=sg)
            request.set_wr_rdma(b.remote.rkey, b.remote.addr)
            a.qp.post_send(request)
            a.reap()
        b.qp.recv(b.mr[:0])
        a.qp.send(a.mr[:0], wait=True)
        assert b.reap()[0].byte_len == 0
    assert (a.data[:8], b.data[:8]) == (b"-" * 8, b"B" * 8)


def test_an_empty_sge_does_not_end_an_srqs_list(pd, need):
    need("srq")
    srq = pd.create_srq(max_sge=3)
    a, b = connect(Side(pd), Side(pd, srq=srq))
    sg = [v.SGE(b.mr.buf + offset, length, b.mr.lkey) for offset, length in ((0, 2), (10, 0), (20, 2))]
    srq.post_recv(v.RecvWR(num_sge=3, sg=sg))
    a.data[:4] = b"abcd"
    a.qp.send(a.mr[:4])
    b.reap()
    assert b.data[:22] == b"ab" + bytes(18) + b"cd"


def test_a_write_behind_a_long_read_loses_neither_completion(pd):
    a, b = connect(Side(pd, 1 << 20), Side(pd, 1 << 20))
    a.qp.read(a.mr[8:], b.remote[8:], wr_id=1)
    a.qp.write(a.mr[:1], b.remote, wr_id=2)
    assert sorted(wc.wr_id for wc in a.reap(2)) == [1, 2]


def test_a_completion_speaks_for_an_unsignaled_read_before_it(pd):
    a, b = connect(Side(pd, 1 << 20), Side(pd, 1 << 20))
    b.data[:] = b"s" * len(b.data)
    a.qp.read(a.mr[8:], b.remote[8:], signaled=False)
    a.qp.write(a.mr[:1], b.remote, wait=True)
    assert a.data[-8:] == b"s" * 8


@pytest.mark.parametrize("asked", ["SEND", "RDMA_WRITE"])
def test_a_qp_with_few_send_ops_still_takes_every_request(pd, need, asked):
    need("qp_ex", "inline_write")
    a, b = Side(pd, send_ops=getattr(e, f"IBV_QP_EX_WITH_{asked}"), max_send_wr=127), Side(pd, 1 << 17)
    ours, theirs = a.qp.endpoint(), b.qp.endpoint()
    a.qp.connect(theirs)  # the peer is late, so the requests stay in the queue
    size = a.qp.max_inline_data
    for i in range(100):
        a.qp.write(bytes([i + 1]) * size, b.remote[i * size :], inline=True)
    b.qp.connect(ours)
    a.reap(100)
    assert b.data[: 100 * size] == b"".join(bytes([i + 1]) * size for i in range(100))


@pytest.mark.parametrize("inline", [False, True])
def test_buffers_of_unequal_lengths_go_whole_through_an_extended_qp(pd, need, inline):
    need("qp_ex", "gather")
    a, b = connect(Side(pd, send_ops=e.IBV_QP_EX_WITH_RDMA_WRITE), Side(pd))
    a.data[:26] = b"abcdefghijklmnopqrstuvwxyz"
    a.qp.write([a.mr[:1], a.mr[10:15], a.mr[24:26]], b.remote, inline=inline, wait=True)
    assert b.data[:9] == b"aklmnoyz\0"


def test_a_queue_that_goes_through_many_mrs_still_holds_those_in_flight(pair):
    a, b = pair
    first = Buffer(8)
    waiting, alive = b.pd.register(first), weakref.ref(first)
    a.qp.recv(waiting)
    regions = [a.pd.register(bytearray(8)) for _ in range(600)]
    for region in regions:
        with pytest.raises(v.PyverbsRDMAError, match="outside the MR"):  # noted, and then idle
            a.qp.post_recv(v.RecvWR(num_sge=1, sg=[v.SGE(region.buf, 9, region.lkey)]))
    del first, waiting
    assert alive() is not None
    b.qp.send(b.mr[:8])
    a.reap()
    assert alive() is None


def test_a_refused_request_does_not_hide_an_earlier_use(pair):
    a, b = pair
    buffer = Buffer(8)
    mr, alive = a.pd.register(buffer), weakref.ref(buffer)
    a.qp.recv(mr)
    with pytest.raises(v.PyverbsRDMAError, match="read-only"):
        a.qp.recv([mr, a.pd.register(b"constant")])
    del buffer, mr
    assert alive() is not None
    b.qp.send(b.mr[:8])
    a.reap()
    assert alive() is None


def test_an_srq_holds_each_buffer_until_its_own_receives_are_over(pd, need):
    need("srq")
    srq = pd.create_srq()
    a, b = connect(Side(pd), Side(pd, srq=srq))
    buffers = [Buffer(8), Buffer(8)]
    regions, alive = [pd.register(buffer) for buffer in buffers], [weakref.ref(buffer) for buffer in buffers]
    for index in (0, 1, 0, 1):
        srq.recv(regions[index])
    del buffers, regions
    for expected in ([True, True], [True, True], [False, True]):
        a.qp.send(a.mr[:8], wait=True)
        b.reap()
        assert [ref() is not None for ref in alive] == expected
    srq.close()
    assert alive[1]() is None


def test_an_address_is_found_in_regions_of_every_size_and_alignment(pd):
    random = np.random.default_rng(0)
    memory = random.integers(0, 256, 1 << 16, np.uint8)
    starts = random.integers(0, 1 << 15, 40)
    spans = [(int(start), int(start) + (1 << i % 13) + i % 3 - (i % 13 > 0)) for i, start in enumerate(starts)]
    regions = [pd.register(memory[start:end]) for start, end in spans]
    for region in regions[::4]:
        region.close()
    del spans[::4]
    for start, end in spans:
        for first, last in ((start, end), (end - 1, end), (start - 1, end), (start, end + 1)):
            sge = v.SGE(memory.ctypes.data + first, last - first, 0)
            if any(low <= first and last <= high for low, high in spans):
                assert sge.read(last - first) == memory[first:last].tobytes()
            else:
                with pytest.raises(v.BoundsError):
                    sge.read(last - first)


def test_every_dead_peer_is_reported_through_a_small_send_cq(ctx, pd, need):
    need("endpoints", "keepalive")
    sends, receives, far = v.CQ(ctx, 1), v.CQ(ctx, 256), v.CQ(ctx, 16)
    mr, out, pairs = pd.register(bytearray(8)), v.Completions(), []
    for number in range(100):
        qp, peer = (pd.create_qp(*cqs, max_send_wr=1, max_recv_wr=1) for cqs in ((sends, receives), (far,)))
        ours, theirs = qp.endpoint(), peer.endpoint()
        qp.connect(theirs, grace=0, keepalive=0.1)
        peer.connect(ours)
        qp.recv(mr, wr_id=number)
        pairs.append((qp, peer))
    dead, reported = set(range(0, 100, 10)), set()
    for number in dead:
        pairs[number][1].close()
    while len(reported) < len(dead):
        receives.wait(out, PATIENCE)
        reported |= {wc.wr_id for wc in out}
    assert reported == dead


@pytest.mark.parametrize("signaled", [True, False])
def test_peers_that_are_not_ready_do_not_hide_a_dead_one(ctx, pd, need, signaled):
    need("rnr", "keepalive")
    cq, far, mr, out, pairs = v.CQ(ctx, 64), v.CQ(ctx, 64), pd.register(bytearray(8)), v.Completions(), []
    for number in range(21):
        qp, peer = (pd.create_qp(each, max_send_wr=2, max_recv_wr=1) for each in (cq, far))
        ours, theirs = qp.endpoint(), peer.endpoint()
        qp.connect(theirs, grace=0, keepalive=0.05)
        peer.connect(ours, min_rnr_timer=27)  # 123 ms: soft-RoCE counts a wait past the ACK timeout as a retry
        qp.recv(mr, wr_id=number)
        pairs.append((qp, peer))
        if number < 20:
            qp.send(mr, signaled=signaled)
    with pytest.raises(TimeoutError):
        cq.wait(out, 0.4)
    peer.close()
    cq.wait(out, PATIENCE)
    assert [wc.wr_id for wc in out] == [20]


def test_a_reset_drops_only_that_qps_failures_so_far(ctx, pd, need):
    need("endpoints")
    cq, mr = v.CQ(ctx, 64), pd.register(bytearray(8))
    first, second = pd.create_qp(cq), pd.create_qp(cq)

    def fail(qp, wr_id):
        qp.connect(qp.endpoint(), keepalive=None)
        qp.recv(mr, wr_id=wr_id)
        qp.modify(v.QPAttr(qp_state=e.IBV_QPS_ERR), e.IBV_QP_STATE)

    fail(second, 1)
    fail(first, 2)
    first.modify(*RESET)
    fail(first, 3)
    seen = []
    until(lambda: seen.extend(wc.wr_id for wc in cq.poll(4)[1]) or len(seen) >= 2)
    assert sorted(seen) == [1, 3]
