"""The direct path on EFA. A test that is named for a row of the table of providers judges that row.

A send stays in flight for as long as the peer has no receive, and whatever follows it overtakes it.
"""

import errno
import gc
import pickle
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyverbs as v
from pyverbs import enums as e
from pyverbs import mad
from pyverbs.pages import Pages, PageTransfer
from tests.support.pairs import PATIENCE, Side, connect

pytestmark = [pytest.mark.isolated, pytest.mark.usefixtures("efa")]


class Buffer(bytearray):
    """Can be weakly referenced."""


def dropped(pd, post, content, **options):
    """Posts a new buffer, and returns a weak reference to it."""
    buffer = Buffer(content)
    post(pd.register(buffer), **options)
    return weakref.ref(buffer)


def is_quiet(side):
    """Whether the CQ has nothing to show, once a request behind all the others has gone there and back."""
    other = Side(side.pd)
    other.qp.connect(side.qp.endpoint())
    other.qp.recv(other.mr)
    side.qp.send(side.mr[:1], to=other.qp.endpoint(), wait=True, timeout=PATIENCE)
    return not side.cq.poll()[0]


def test_srd_only(ctx, pd, srd):
    a, b = srd
    assert (a.qp.transport, a.qp.qp_type, a.qp.ordered) == ("SRD", e.IBV_QPT_DRIVER, False)
    b.qp.recv(b.mr, wr_id=5)
    a.qp.send(b"hello", inline=True, imm=77, wr_id=4)
    sent, received = a.reap()[0], b.reap()[0]
    assert (sent.wr_id, sent.opcode) == (4, e.IBV_WC_SEND)
    assert (received.wr_id, received.byte_len, received.imm, b.data[:5]) == (5, 5, 77, b"hello")
    with pytest.raises(v.UnsupportedError, match=r"EFA has no RC QPs.*no qp_type gives SRD"):
        pd.create_qp(a.cq, qp_type=e.IBV_QPT_RC)
    with pytest.raises(v.UnsupportedError, match="EFA has no atomics"):
        a.qp.fetch_add(a.mr[:8], b.remote)


def test_the_endpoint_travels_as_bytes(pd):
    a, b = Side(pd), Side(pd)
    a.qp.connect(v.Endpoint.from_bytes(b.qp.endpoint().to_bytes()))
    b.qp.connect(pickle.loads(pickle.dumps(a.qp.endpoint())))
    b.qp.recv(b.mr)
    a.qp.send(b"x", inline=True, wait=True)
    assert b.reap()[0].src_qp == a.qp.qp_num
    with pytest.raises(v.ArgumentError, match="this QP is SRD and the peer's is RC"):
        a.qp.connect(v.Endpoint(1, qp_type=e.IBV_QPT_RC))


@pytest.mark.parametrize("size", [0, 1, 4096, 300_001])
def test_one_sided(pd, verb, size):
    a, b = connect(Side(pd, size + 1), Side(pd, size + 1))
    source, target = (a, b) if verb == "write" else (b, a)
    source.data[:] = content = random.Random(size).randbytes(size) + b"!"
    getattr(a.qp, verb)(a.mr[:size], b.remote, wr_id=9)
    wc = a.reap()[0]
    assert (wc.wr_id, wc.opcode) == (9, getattr(e, f"IBV_WC_RDMA_{verb.upper()}"))
    assert target.data == content[:size] + b"\0"


def test_an_operation_works_or_says_what_lacks_it(srd):
    a, b = srd
    for name, cure in (("write", "let the peer read"), ("read", "send the data")):
        if a.qp.send_ops & getattr(e, f"IBV_QP_EX_WITH_RDMA_{name.upper()}"):
            getattr(a.qp, name)(a.mr, b.remote, wait=True)
        else:
            with pytest.raises(v.UnsupportedError, match=f"no RDMA {name}.*{cure}"):
                getattr(a.qp, name)(a.mr, b.remote)
    assert is_quiet(a)


def test_a_peer_that_has_not_connected_refuses_and_the_error_says_so(ctx, srd, verb):
    a, stranger = srd[0], Side(v.PD(ctx))
    with pytest.raises(v.CompletionError, match="both sides call connect"):
        getattr(a.qp, verb)(a.mr, stranger.remote, to=stranger.qp.endpoint(), wait=True)
    stranger.qp.connect(a.qp.endpoint())
    getattr(a.qp, verb)(a.mr, stranger.remote, to=stranger.qp.endpoint(), wait=True)


def test_one_qp_reaches_many(pd):
    hub, others, batch = Side(pd), [Side(pd) for _ in range(3)], v.SendBatch(3)
    hub.data[:3] = b"abc"
    with pytest.raises(v.PyverbsError, match=r"qp\.connect\(\)"):
        hub.qp.send(hub.mr[:1])
    for i, other in enumerate(others):
        other.qp.recv(other.mr)
        batch.send(hub.mr[i : i + 1], to=other.qp.endpoint())
    hub.qp.post_send(batch)
    hub.reap(3)
    assert [bytes(other.data[: other.reap()[0].byte_len]) for other in others] == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    ("size", "options", "kind", "reason"),
    [
        (8, {"fence": True}, v.UnsupportedError, "no fence; wait for the earlier ones"),
        (8, {"solicited": True}, v.UnsupportedError, "no solicited events"),
        (1 << 16, {}, v.PyverbsRDMAError, r"65536 bytes and a send on SRD is limited to the MTU of \d+"),
        (1000, {"inline": True}, v.PyverbsRDMAError, "1000 bytes inline"),
    ],
)
@pytest.mark.parametrize("style", ["direct", "wait", "batch", "transfer"])
def test_what_srd_cannot_do_is_refused_and_posts_nothing(pd, size, options, kind, reason, style):
    a, b = connect(Side(pd, 1 << 16), Side(pd))
    b.qp.recv(b.mr)
    a.qp.send(a.mr[:1], wait=True)  # so that the MR is known, and the quickest path is tried
    b.qp.recv(b.mr)
    with pytest.raises(kind, match=reason):
        if style in ("direct", "wait"):
            a.qp.send(a.mr[:size], wait=style == "wait", **options)
        else:
            batch = v.SendBatch(1)
            batch.send(a.mr[:size], **options)
            a.qp.post_send(batch) if style == "batch" else a.qp.transfer(batch)
    assert is_quiet(a) and b.cq.poll(2)[0] == 1


def test_any_order(pd, srd, verb):
    a, b = srd
    slow = dropped(pd, a.qp.send, b"slow", wr_id=1)
    for _ in range(300):  # through every slot but its own, twice
        getattr(a.qp, verb)(a.mr[:8], b.remote, wr_id=2)
        assert a.reap()[0].wr_id == 2
    gc.collect()
    assert slow() is not None
    b.qp.recv(b.mr)
    assert a.reap()[0].wr_id == 1 and slow() is None and b.data[:4] == b"slow"


def test_each_buffer_is_held_until_its_own_completion(pd, srd):
    a, b = srd
    held = {i: dropped(pd, a.qp.send, bytes([i]), wr_id=i) for i in range(20)}
    while held:
        assert all(buffer() is not None for buffer in held.values())
        b.qp.recv(b.mr)
        b.reap()
        done = a.reap()[0].wr_id
        assert (b.data[0], held.pop(done)()) == (done, None)


def test_a_closed_mr_is_not_freed_under_a_request(pd, srd):
    a, b = srd
    buffer = Buffer(b"closed")
    mr, buffer = pd.register(buffer), weakref.ref(buffer)
    a.qp.send(mr)
    mr.close()
    del mr
    b.qp.recv(b.mr)
    wc = a.reap(check=False)[0]
    assert b.data[:6] == (bytes(6) if wc.status else b"closed") and buffer() is None


def test_a_refusal_by_the_peer_leaves_the_qp_working(srd, verb):
    a, b = srd
    with pytest.raises(v.CompletionError) as caught:
        getattr(a.qp, verb)(a.mr[:8], v.RemoteBuffer(b.remote.addr, 8, b.remote.rkey ^ 0x5A5A), wait=True)
    assert caught.value.error_code == errno.EACCES
    getattr(a.qp, verb)(a.mr[:8], b.remote, wait=True)


@pytest.mark.parametrize("retries", [0, 2])
def test_a_send_that_finds_no_receive_gives_up_as_told(pd, retries):
    a, _ = connect(Side(pd), Side(pd), rnr_retry=retries)
    assert a.qp.query(e.IBV_QP_RNR_RETRY)[0].rnr_retry == retries
    with pytest.raises(v.CompletionError, match="no receive posted"):
        a.qp.send(a.mr[:1], wait=True, timeout=PATIENCE)


def test_a_peer_that_has_gone_is_reported_even_if_another_has_its_number(pd, srd):
    a, b = srd
    b.qp.close()
    heir = Side(pd)
    heir.qp.recv(heir.mr)
    heir.qp.endpoint()
    with pytest.raises(v.PeerLostError, match="no such QP"):
        a.qp.send(a.mr[:8], wait=True)
    assert not heir.cq.poll()[0]


def test_signals_all(pd, srd, verb):
    """The signaled request finishes first, and is held back for the unsignaled one."""
    a, b = srd
    slow = dropped(pd, a.qp.send, b"slow", wr_id=1, signaled=False)
    getattr(a.qp, verb)(a.mr[8:16], b.remote[8:], wr_id=2)
    assert is_quiet(a) and slow() is not None
    b.qp.recv(b.mr)
    assert a.reap()[0].wr_id == 2
    assert slow() is None and b.data[:4] == b"slow" and is_quiet(a)


def test_an_unsignaled_failure_shows_before_the_next_signaled_request(srd, verb):
    a, b = srd
    for _ in range(20):
        getattr(a.qp, verb)(a.mr[:8], v.RemoteBuffer(0, 8, 0xBAD), wr_id=1, signaled=False)
        getattr(a.qp, verb)(a.mr[:8], b.remote, wr_id=2)
        assert [(wc.wr_id, bool(wc.status)) for wc in a.reap(2, check=False)] == [(1, True), (2, False)]


def test_unsignaled_requests_never_overrun_a_small_cq(pd, verb):
    a, b = connect(Side(pd, cqe=1, max_send_wr=256), Side(pd))
    for turn in range(8):
        for i in range(256):
            getattr(a.qp, verb)(a.mr[:8], b.remote, wr_id=turn, signaled=i == 255)
        assert a.reap()[0].wr_id == turn
    for _ in range(256):
        getattr(a.qp, verb)(a.mr[:8], b.remote, signaled=False)
    with pytest.raises(v.QueueFullError, match="256 unsignaled requests"):
        getattr(a.qp, verb)(a.mr[:8], b.remote)


def test_unsignaled_requests_past_the_spare_entries_are_refused_until_some_complete(pd):
    a, b = connect(Side(pd, cqe=1, max_send_wr=2048), Side(pd, cqe=2048, max_recv_wr=2048))
    with pytest.raises(v.QueueFullError, match="spare entry of the CQ"):
        for posted in range(2048):  # noqa: B007
            a.qp.send(a.mr[:1], signaled=False)
    for _ in range(posted + 2):
        b.qp.recv(b.mr)
    b.reap(posted)
    a.qp.send(a.mr[:1], wait=True)
    a.qp.send(a.mr[:1], signaled=False)
    assert posted >= 1024 and b.reap(2) and is_quiet(a)


def test_threads_share_a_qp(pd, verb):
    a, b = connect(Side(pd), Side(pd))

    def work(wr_id):
        for _ in range(100):
            dropped(pd, lambda mr: getattr(a.qp, verb)(mr, b.remote, signaled=False), 8)
            getattr(a.qp, verb)(a.mr[:8], b.remote, wr_id=wr_id)
            getattr(a.qp, verb)(a.mr[:8], b.remote, wait=True, timeout=PATIENCE)

    with ThreadPoolExecutor(3) as pool:
        jobs = pool.map(work, range(3))
        seen = [wc.wr_id for wc in a.reap(300)]
        list(jobs)
    assert sorted(seen) == sorted([0, 1, 2] * 100) and is_quiet(a)


def test_a_wait_that_times_out_leaves_the_request_holding_its_buffer(pd, srd):
    a, b = srd
    buffer = Buffer(b"late")
    mr, buffer = pd.register(buffer), weakref.ref(buffer)
    with pytest.raises(TimeoutError):
        a.qp.send(mr, wait=True, timeout=0.01)
    del mr
    gc.collect()
    assert buffer() is not None
    b.qp.recv(b.mr)
    assert b.reap()[0].byte_len == 4 and b.data[:4] == b"late"


@pytest.mark.parametrize("sq_sig_all", [False, True])
def test_a_batch_holds_its_buffer_and_shows_what_is_signaled(pd, sq_sig_all):
    a, b = connect(Side(pd, sq_sig_all=sq_sig_all), Side(pd))
    batch, buffer = v.SendBatch(6), Buffer(range(6))
    mr, buffer = pd.register(buffer), weakref.ref(buffer)
    for i in range(6):
        batch.send(mr[i : i + 1], wr_id=i, signaled=i % 3 == 2)
    a.qp.post_send(batch)
    del mr, batch
    assert buffer() is not None
    for i in range(6):
        b.qp.recv(b.mr[i : i + 1])
    shown = [0, 1, 2, 3, 4, 5] if sq_sig_all else [2, 5]
    assert sorted(wc.wr_id for wc in a.reap(len(shown))) == shown and is_quiet(a)
    assert sorted(b.data[:6]) == list(range(6)) and buffer() is None


def test_transfer_moves_more_than_the_queue_holds(pd, verb):
    count = 1500
    a, b = connect(Side(pd, 8 * count, cqe=16, max_send_wr=64), Side(pd, 8 * count))
    (a if verb == "write" else b).data[:] = content = random.Random(1).randbytes(8 * count)
    batch, offsets = v.SendBatch(count), list(range(0, 8 * count, 8))
    getattr(batch, f"fill_{verb}s")(a.mr, b.remote, offsets, offsets, 8)
    a.qp.transfer(batch, PATIENCE)
    assert a.data == b.data == content and is_quiet(a)


def test_a_failed_transfer_does_not_fail_the_next(srd, verb):
    a, b = srd
    bad, good = v.SendBatch(3), v.SendBatch(1)
    for wr_id, remote in enumerate((b.remote, v.RemoteBuffer(0, 8, 0xBAD), b.remote)):
        getattr(bad, verb)(a.mr[:8], remote, wr_id=wr_id)
    getattr(good, verb)(a.mr[:8], b.remote)
    with pytest.raises(v.CompletionError) as caught:
        a.qp.transfer(bad, PATIENCE)
    assert caught.value.wr_id == 1
    a.qp.transfer(good, PATIENCE)
    assert is_quiet(a)


def test_pages(pd, verb):
    count, size = 600, 64
    a, b = connect(Side(pd, count * size), Side(pd, count * size))
    source, target = (a, b) if verb == "write" else (b, a)
    source.data[:] = random.Random(2).randbytes(count * size)
    pages = Pages((size,), range(count), range(count)[::-1], count, count)
    job = PageTransfer(a.qp, pages, (a.mr,), (b.remote,), verb == "read")
    assert job.wait(PATIENCE)
    job.check()
    assert target.data == b"".join(source.data[i * size : (i + 1) * size] for i in range(count)[::-1])


def test_one_valid_sge(srd, verb):
    a, b = srd
    b.qp.recv([])
    a.qp.send([], imm=3, wait=True)
    assert b.reap()[0].imm == 3
    with pytest.raises(v.PyverbsRDMAError, match="2 SGEs and EFA reads and writes 1"):
        getattr(a.qp, verb)([a.mr[:4], a.mr[8:12]], b.remote)


def test_other_mistakes_are_named(srd):
    a, b = srd
    with pytest.raises(v.PyverbsRDMAError, match=r"9 SGEs and EFA takes \d; use fewer"):
        a.qp.send([a.mr[:1]] * 9)
    with pytest.raises(v.UnsupportedError, match="EFA has no opcode 31"):
        a.qp.post_send(v.SendWR(opcode=31))
    with pytest.raises(v.ArgumentError, match="by its GID, and the peer's endpoint has none"):
        a.qp.connect(v.Endpoint(1))
    a.qp.modify(v.QPAttr(e.IBV_QPS_ERR), e.IBV_QP_STATE)
    (batch := v.SendBatch(1)).send(a.mr[:1], signaled=False)
    for post, what in ((a.qp.send, a.mr[:1]), (a.qp.recv, a.mr[:1]), (a.qp.post_send, batch)):
        with pytest.raises(v.NotConnectedError, match="state ERR"):
            post(what)
    assert is_quiet(b)


def test_short_receives(pd):
    a, b = connect(Side(pd), Side(pd, 1 << 16))
    b.qp.recv(b.mr)
    a.qp.send(b"fits", inline=True, wait=True)
    assert b.reap()[0].byte_len == 4 and b.data[:4] == b"fits"


def test_queries_little(srd):
    attr, init = srd[0].qp.query((1 << 21) - 1)
    assert (attr.qp_state, attr.qkey, attr.port_num) == (e.IBV_QPS_RTS, srd[0].qp.endpoint().qkey, 1)
    assert init.cap.max_send_wr == 128


@pytest.mark.parametrize("how", ["close", "reset"])
def test_leaves_completions(pd, srd, how):
    a, b = srd
    b.qp.recv(b.mr)
    a.qp.send(a.mr[:1], wr_id=1)
    b.reap()
    held = [dropped(pd, a.qp.send, 8, wr_id=2), dropped(pd, a.qp.recv, 8, wr_id=3)]
    if how == "close":
        a.qp.close()
        a.qp = pd.create_qp(a.cq)
    else:
        a.qp.modify(v.QPAttr(e.IBV_QPS_RESET), e.IBV_QP_STATE)
    assert [buffer() for buffer in held] == [None, None]
    a.qp.connect(b.qp.endpoint())
    b.qp.recv(b.mr)
    a.qp.send(a.mr[:1], wr_id=4)
    found = [a.reap()[0].wr_id]
    found += [wc.wr_id for wc in a.reap(found == [1])]
    assert found in ([1, 4], [4]) and is_quiet(a)


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_closing_with_requests_in_flight(device, seed):
    ctx = v.open_device(device)
    pd = v.PD(ctx)
    a, b = connect(Side(pd), Side(pd))
    held = [dropped(pd, a.qp.send, 8, signaled=bool(i % 3)) for i in range(9)]
    held += [dropped(pd, a.qp.send, 8, to=b.qp.endpoint()), dropped(pd, a.qp.recv, 8)]
    b.qp.recv(b.mr)
    things = [ctx, pd, a.cq, a.qp, a.mr, b.cq, b.qp, b.mr]
    random.Random(seed).shuffle(things)
    for thing in things:
        thing.close()
        for call in (lambda: a.qp.send(a.mr[:8]), lambda: b.qp.recv(b.mr), a.cq.poll, b.cq.poll):
            try:
                call()
            except v.PyverbsError as error:
                assert len(str(error)) > 20
    assert all(thing.closed for thing in things) and not any(buffer() for buffer in held)


@pytest.mark.parametrize("seed", range(3))
def test_random_traffic_is_accounted_for(pd, verb, seed):
    """Each signaled or failed request shows once, and a success only when all that it speaks for has landed."""
    chance, count = random.Random(seed), 400
    a, b = connect(Side(pd, count, max_send_wr=16), Side(pd, count))
    source, target = (a, b) if verb == "write" else (b, a)
    source.data[:] = b"\1" * count
    bad = set(chance.sample(range(count), 40))
    signaled = {i for i in range(count) if chance.random() < 0.3 or i % 8 == 7}
    seen, out = [], v.Completions(4)

    def reap():
        a.cq.wait(out, PATIENCE)
        for wc in out:
            seen.append(wc.wr_id)
            assert bool(wc.status) == (wc.wr_id in bad)
            if wc.wr_id in signaled:
                first = max((i + 1 for i in signaled if i < wc.wr_id), default=0)
                assert all(target.data[i] or (i in bad and i in seen) for i in range(first, wc.wr_id + 1))

    for i in range(count):
        remote = v.RemoteBuffer(0, 1, 0xBAD) if i in bad else b.remote[i:]
        while True:
            try:
                getattr(a.qp, verb)(a.mr[i : i + 1], remote, wr_id=i, signaled=i in signaled)
                break
            except v.QueueFullError:
                reap()
    while len(seen) < len(signaled | bad):
        reap()
    assert sorted(seen) == sorted(signaled | bad) and is_quiet(a)


def test_no_grh(pd):
    a = Side(pd, qp_type=e.IBV_QPT_UD)
    own = a.qp.endpoint()
    a.qp.recv(a.mr, wr_id=1)
    a.qp.send(b"?", inline=True, to=own, wait=True)
    (question,) = a.reap()
    assert not question.wc_flags & e.IBV_WC_GRH
    for call in (lambda: v.AH(pd, wc=question, grh=a.mr), lambda: mad.redirect(a.qp)):
        with pytest.raises(v.UnsupportedError, match="where a datagram came from"):
            call()


def failing_and_stuck(a, b):
    """A read that fails, and a send that waits for a receive."""
    batch = v.SendBatch(2)
    batch.read(a.mr[:8], v.RemoteBuffer(b.remote.addr, 8, b.remote.rkey + 77), wr_id=1)
    batch.send(a.mr[:8], wr_id=2)
    return batch


def test_a_transfer_that_times_out_leaves_its_failure_in_the_cq(srd):
    a, b = srd
    with pytest.raises(TimeoutError):
        a.qp.transfer(failing_and_stuck(a, b), timeout=0.3)
    assert [(wc.wr_id, bool(wc.status)) for wc in a.reap(check=False)] == [(1, True)]


def test_a_transfer_raises_only_its_own_failure(srd):
    a, b = srd
    good = v.SendBatch(1)
    good.send(a.mr[:8])
    with ThreadPoolExecutor(2) as pool:
        first, second = (pool.submit(a.qp.transfer, batch, PATIENCE) for batch in (good, failing_and_stuck(a, b)))
        with pytest.raises(TimeoutError):
            a.cq.wait(v.Completions(), 0.3)
        for _ in range(2):
            b.qp.recv(b.mr)
        assert first.exception() is None
        assert second.exception().wr_id == 1


def test_a_failure_blames_no_peer_where_there_are_several(pd, srd):
    a, b = srd
    a.qp.send(a.mr[:8])
    a.qp.connect((other := Side(pd)).qp.endpoint())
    b.qp.close()
    with pytest.raises(v.PeerLostError) as lost:
        a.reap()
    assert lost.value.peer is None and f"QP {other.qp.qp_num}" not in str(lost.value)


def test_retries_that_come_too_late_are_refused(pd):
    a, b = Side(pd), Side(pd)
    a.qp.connect(b.qp.endpoint(), rnr_retry=3)
    a.qp.connect(b.qp.endpoint())
    a.qp.connect(b.qp.endpoint(), rnr_retry=3)
    with pytest.raises(v.ArgumentError, match="rnr_retry is 3 for every peer"):
        a.qp.connect(b.qp.endpoint(), rnr_retry=0)


def test_a_new_qp_knows_its_limit_and_that_it_has_no_peer(pd, srd):
    new = Side(pd)
    assert new.qp.max_rdma_size == srd[0].qp.max_rdma_size
    with pytest.raises(v.PyverbsError, match=r"call qp\.connect\(\), pass to="):
        new.qp.send(new.mr[:8])


def test_a_fault_of_the_peers_receive_is_called_so(pd, srd):
    a, b = srd
    b.qp.recv(mr := pd.register(bytearray(8)))
    mr.close()
    with pytest.raises(v.CompletionError, match="look at the peer's own completions"):
        a.qp.send(a.mr[:8], wait=True, timeout=PATIENCE)
