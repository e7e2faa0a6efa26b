"""Batches that are filled from arrays, posted again and again, or run through the queue by transfer()."""

import threading

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pyverbs as v
from pyverbs import enums as e
from tests.support.pairs import PATIENCE, Side, connect, loop_back

BLOCK, BLOCKS = 16, 256


def rows(side):
    return np.frombuffer(side.data, np.uint8).reshape(-1, BLOCK)


@pytest.fixture
def sides(pd):
    a, b = connect(Side(pd, max_send_wr=16), Side(pd))
    rows(a)[:] = np.random.default_rng(0).integers(1, 256, (BLOCKS, BLOCK))
    return a, b


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(BLOCKS)), st.integers(0, BLOCKS), st.sampled_from(["i2", "u4", "i8", "u8"]))
def test_a_transfer_scatters_and_gathers_more_than_the_queue_holds(sides, order, count, dtype):
    a, b = sides
    pages, batch = np.array(order[:count], dtype), v.SendBatch(BLOCKS)
    original, rows(b)[:] = rows(a).copy(), 0
    batch.fill_writes(a.mr, b.remote, np.arange(count) * BLOCK, pages * BLOCK, BLOCK)
    a.qp.transfer(batch, PATIENCE)
    assert (rows(b)[pages] == original[:count]).all() and np.count_nonzero(rows(b)) == count * BLOCK
    rows(a)[:count] = 0
    batch.fill_reads(a.mr, b.remote, np.arange(count)[::-1] * BLOCK, (pages * BLOCK)[::-1], BLOCK)
    a.qp.transfer(batch, PATIENCE)
    assert (rows(a) == original).all()
    assert a.cq.poll(1)[0] == 0


def test_a_batch_is_aimed_anew_and_keeps_the_rest(sides):
    a, b = sides
    batch = v.SendBatch(4)
    batch.fill_writes(a.mr[BLOCK:], b.remote, [0, BLOCK], range(0, 32, BLOCK), BLOCK, signaled=np.array([False, True]))
    for place in (0, 8, 16):
        batch.reaim(remote=b.remote[place * BLOCK :], wr_ids=np.array([7, place]))
        a.qp.post_send(batch)
        assert a.reap()[0].wr_id == place
        assert (rows(b)[place : place + 2] == rows(a)[1:3]).all()


def test_receives_from_arrays(sides):
    a, b = sides
    batch = v.RecvBatch(3)
    batch.fill_recvs(b.mr, np.array([4, 2, 0]), np.int8(2))
    b.qp.post_recv(batch)
    for message in (b"ef", b"cd", b"ab"):
        a.qp.send(message, inline=True, wait=not a.qp.ordered)
    assert ([wc.wr_id for wc in b.reap(3)], b.data[:6]) == ([0, 1, 2], b"abcdef")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"local_offsets": [0, 4090]}, "block 1, of 8 bytes at offset 4090, .* local memory"),
        ({"remote_offsets": np.array([2**64 - 4, 0], "u8")}, "block 0.* remote buffer"),
        ({"lengths": np.array([8, -8])}, r"lengths\[1\] is negative"),
        ({"wr_ids": [1, 2, 3]}, "differ in length"),
        ({"local_offsets": range(3), "remote_offsets": 0}, "more blocks than the 2"),
        ({"lengths": np.ones(2)}, "native integers"),
        ({"lengths": np.ones((2, 1), int)}, "flat"),
        ({"lengths": np.ones(2, np.dtype("i4").newbyteorder())}, "native"),
    ],
)
def test_a_refusal_names_the_block_and_leaves_the_batch(sides, change, words):
    a, b = sides
    batch = v.SendBatch(2)
    batch.fill_writes(a.mr, b.remote, [0, 8], [0, 8], 8)
    with pytest.raises(v.PyverbsUserError, match=words):
        batch.reaim(**change)
    a.qp.transfer(batch)
    assert b.data[:17] == a.data[:16] + b"\0"


def test_a_batch_is_checked_at_every_post(ctx, pd, sides):
    a, b = sides
    batch = v.SendBatch(12)
    batch.fill_writes(a.mr, b.remote, 0, range(12), 1)
    a.qp.post_send(batch)
    with pytest.raises(v.QueueFullError) as caught:
        a.qp.post_send(batch)
    assert sorted(wc.wr_id for wc in a.reap(12 + caught.value.posted)) == sorted([*range(12), *range(4)])
    stranger = Side(v.PD(ctx))
    stranger.ids = loop_back(stranger.qp)
    with pytest.raises(v.PyverbsRDMAError, match="another PD"):
        stranger.qp.post_send(batch)
    batch.fill_reads(pd.register(b"read-only"), b.remote, 0, 0, 1)
    with pytest.raises(v.PyverbsRDMAError, match="read-only"):
        a.qp.post_send(batch)


def test_a_transfer_keeps_the_completions_of_others(sides):
    a, b = sides
    a.qp.recv(a.mr[:1], wr_id=1)
    b.qp.send(b"x", inline=True)
    b.reap()
    a.qp.write(a.mr[:1], b.remote, wr_id=2)
    batch = v.SendBatch(100)
    batch.fill_writes(a.mr, b.remote, 0, range(100), 1)
    a.qp.transfer(batch)
    assert [wc.wr_id for wc in (a.cq.poll(8)[1] if a.qp.ordered else a.reap(2))] == [1, 2]


@pytest.mark.need("remote_errors")
def test_a_failed_transfer_names_its_request(sides):
    a, b = sides
    batch = v.SendBatch(100)
    batch.fill_writes(a.mr, v.RemoteBuffer(b.mr.buf, 1 << 20, b.mr.rkey), 0, [0] * 40 + [5000] + [0] * 59, 1)
    with pytest.raises(v.CompletionError) as caught:
        a.qp.transfer(batch, PATIENCE)
    assert (caught.value.status, caught.value.wr_id) == (e.IBV_WC_REM_ACCESS_ERR, 40)
    assert 40 < caught.value.posted < 100


@pytest.fixture
def stuck(sides, need):
    """A batch of sends that the peer has no receives for."""
    need("rnr")
    batch = v.SendBatch(40)
    for _ in range(40):
        batch.send(sides[0].mr[:1])
    return batch


def test_a_transfer_times_out_and_says_how_far_it_came(sides, stuck):
    with pytest.raises(TimeoutError) as caught:
        sides[0].qp.transfer(stuck, 0.2)
    assert caught.value.posted == 16


@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_transfer_ends_with_its_qp(sides, stuck, how):
    qp = sides[0].qp
    end = qp.close if how == "close" else lambda: qp.modify(v.QPAttr(e.IBV_QPS_RESET), e.IBV_QP_STATE)
    timer = threading.Timer(0.2, end)
    timer.start()
    with pytest.raises(v.PyverbsError, match=r"closed|RESET|error state"):
        qp.transfer(stuck, PATIENCE)
    timer.join()


@pytest.mark.need("retries", "flushes")
def test_a_failed_transfer_leaves_room_for_the_completions_of_others(pd):
    a, b = Side(pd, cqe=64, max_recv_wr=64), Side(pd)
    connect(a, b, timeout=10, retry_cnt=1)
    for wr_id in range(64):
        a.qp.recv(a.mr, wr_id=wr_id)
    b.qp.close()
    batch = v.SendBatch(500)
    batch.fill_writes(a.mr, b.remote, 0, range(500), 1)
    with pytest.raises(v.PeerLostError):
        a.qp.transfer(batch, PATIENCE)
    assert [wc.wr_id for wc in a.reap(64, check=False)] == list(range(64))
    assert a.cq.poll() == (0, [])


@pytest.mark.need("rnr")
def test_a_transfer_waits_for_the_callers_requests_to_make_room(sides):
    a, b = sides
    for _ in range(16):
        a.qp.send(a.mr[:1])
    batch = v.SendBatch(1)
    batch.fill_writes(a.mr, b.remote, 0, 0, 1, signaled=np.True_)
    with pytest.raises(TimeoutError):
        a.qp.transfer(batch, 0.05)
    for _ in range(16):
        b.qp.recv(b.mr)
    a.qp.transfer(batch, PATIENCE)
    assert len(a.reap(16)) == 16


def test_a_failure_after_the_timeout_shows_in_the_cq(sides, stuck):
    a, _ = sides
    with pytest.raises(TimeoutError):
        a.qp.transfer(stuck, 0.05)
    a.qp.modify(v.QPAttr(e.IBV_QPS_ERR), e.IBV_QP_STATE)
    assert a.failure().status == e.IBV_WC_WR_FLUSH_ERR


def test_a_transfer_ends_with_its_cq(pd):
    for _ in range(10):
        a, b = Side(pd), Side(pd)
        siblings = [pd.create_qp(a.cq) for _ in range(3)]  # closed first, while our QP is still open
        a.qp = pd.create_qp(a.cq)
        connect(a, b)
        batch = v.SendBatch(1)
        batch.write(a.mr[:1], b.remote)
        (timer := threading.Timer(0.002, a.cq.close)).start()
        with pytest.raises(v.ClosedError):
            while True:
                a.qp.transfer(batch, PATIENCE)
        timer.join()
        assert siblings[0].closed


def test_a_batch_that_would_fill_the_queue_for_good_is_refused_whole(sides):
    a, b = sides
    batch = v.SendBatch(20)
    batch.fill_writes(a.mr, b.remote, 0, range(20), 1, signaled=[0] * 19 + [1])
    with pytest.raises(v.QueueFullError, match=r"0 of 20.*signal at least one"):
        a.qp.post_send(batch)
    a.qp.transfer(batch, PATIENCE)
    for _ in range(16):
        a.qp.write(a.mr[:1], b.remote, signaled=False)
    for post in (lambda: a.qp.write(a.mr[:1], b.remote), lambda: a.qp.transfer(batch, PATIENCE)):
        with pytest.raises(v.QueueFullError, match="no completion will free"):
            post()
