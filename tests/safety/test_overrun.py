"""More completions than a CQ holds."""

import contextlib
import time

import pytest

import pyverbs as v
from tests.support.pairs import PATIENCE, Side, connect, loop_back

pytestmark = pytest.mark.isolated


@pytest.fixture
def overrun(pd, device, need):
    """A Side whose CQ has had more completions than it holds, and their number."""
    need("overrun_events")
    # The peer has a Context of its own, or its wait would read the event that ours must find.
    a, b = connect(Side(pd, cqe=4, max_send_wr=512), Side(v.PD(v.open_device(device))))
    count = 2 * a.cq.cqe + 64
    with contextlib.suppress(v.NotConnectedError):
        for i in range(count):
            a.qp.write(a.mr[:1], b.remote, wr_id=i)
    with contextlib.suppress(TimeoutError, v.NotConnectedError):  # a device may stop the QP at the overrun
        b.qp.recv(b.mr)
        a.qp.send(a.mr[:1], signaled=False)
        b.cq.wait(v.Completions(1), 5)
    time.sleep(0.1)  # for the acknowledgements
    return a, count


def drain(take, count):
    seen, deadline = [], time.monotonic() + 10
    with pytest.raises(v.CQOverrunError, match="completions were lost; make a new one"):
        while len(seen) < count and time.monotonic() < deadline:
            seen += [wc.wr_id for wc in take()]
    assert seen == sorted(set(seen))


@pytest.mark.parametrize("call", ["poll", "poll_into", "wait"])
def test_an_overrun_is_reported(overrun, call):
    a, count = overrun
    out = v.Completions(3)
    takes = {
        "poll": lambda: a.cq.poll()[1],
        "poll_into": lambda: out[: a.cq.poll_into(out)],
        "wait": lambda: out[: a.cq.wait(out, PATIENCE)],
    }
    drain(takes[call], count)


def test_a_resize_does_not_hide_an_overrun(overrun):
    a, count = overrun
    with contextlib.suppress(v.PyverbsRDMAError):  # a device may refuse to resize a broken CQ
        a.cq.resize(256)
    drain(lambda: a.cq.poll()[1], count)


def test_a_full_cq_is_no_overrun(pd):
    a, b = connect(Side(pd, cqe=4, max_send_wr=max(512, v.CQ(pd.context, 4).cqe)), Side(pd))
    for i in range(a.cq.cqe):
        a.qp.write(a.mr[:1], b.remote, wr_id=i)
    time.sleep(0.2)
    assert a.numbers(a.reap(a.cq.cqe)) == list(range(a.cq.cqe))
    assert a.cq.poll() == (0, [])


@pytest.mark.need("keepalive")
def test_a_keepalive_probe_takes_no_room_from_receives(pd):
    a, b = connect(Side(pd, cqe=7), Side(pd), keepalive=0, grace=0)
    for i in range(a.cq.cqe):
        a.qp.recv(a.mr, wr_id=i)
    with pytest.raises(TimeoutError):
        a.cq.wait(v.Completions(1), 0)  # probes, and does not stay for the answer
    for _ in range(a.cq.cqe):
        b.qp.send(b.mr[:1])
    b.reap(a.cq.cqe)
    assert [wc.wr_id for wc in a.reap(a.cq.cqe)] == list(range(a.cq.cqe))


def test_keepalive_probes_do_not_fill_a_send_cq_that_nobody_polls(pd):
    sends, receives, mr = v.CQ(pd.context, 1), v.CQ(pd.context, 64), pd.register(bytearray(8))
    qps = [pd.create_qp(sends, receives, max_send_wr=1, max_recv_wr=1) for _ in range(6)]
    _ids = [loop_back(qp, keepalive=0.5, grace=0) for qp in qps]
    for qp in qps:
        qp.recv(mr)
    with pytest.raises(TimeoutError):
        receives.wait(v.Completions(1), 1.2)
    assert sends.poll() == (0, [])


def test_an_overrun_that_no_event_reports_is_named_by_the_timeout(pd, lacks):
    if "overrun_events" not in lacks:
        pytest.skip(f"{pd.context.name} has no silent overruns")
    depth = pd.context.query_device().max_qp_wr
    a, b = connect(Side(pd, cqe=4, max_send_wr=depth), Side(pd, cqe=depth, max_recv_wr=depth))
    for _ in range(depth):
        b.qp.recv(b.mr)
        a.qp.send(a.mr[:1])
    b.reap(depth)
    time.sleep(0.1)  # for the acknowledgements
    with pytest.raises(TimeoutError, match=r"more than cq\.cqe were waiting"):
        for _ in range(depth):
            a.cq.wait(v.Completions(1), 0.1)
