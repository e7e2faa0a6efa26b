"""Polling, waiting, and what a failed completion says."""

import errno
import select

import numpy as np
import pytest

import pyverbs
from pyverbs import enums as e
from tests.support.pairs import PATIENCE, Side, connect, loop_back

QUICK = {"timeout": 10, "retry_cnt": 2}


def received(pair, count, immediate=False):
    """Leaves `count` completions in b's CQ."""
    a, b = pair
    for i in range(count):
        b.qp.recv(b.mr, wr_id=100 + i)
        a.qp.send(a.mr[:i], imm=i + 1 if immediate else None, wait=not a.qp.ordered)
    a.reap(count * a.qp.ordered)
    return b.cq


def test_poll_into_takes_what_fits_and_overwrites(pair):
    cq, out = received(pair, 5), pyverbs.Completions(3)
    assert (cq.poll_into(out), [wc.wr_id for wc in out]) == (3, [100, 101, 102])
    assert (cq.poll_into(out), out[0].wr_id, out[-1].wr_id, len(out[1:])) == (2, 103, 104, 1)
    with pytest.raises(IndexError, match="the last poll gave 2"):
        out[2]
    assert (cq.poll_into(out), list(out)) == (0, [])


def test_poll_takes_more_than_one_step(pair):
    count, found = received(pair, 70).poll(1000)
    assert (count, [wc.wr_id for wc in found]) == (70, list(range(100, 170)))


@pytest.mark.need("immediate")
def test_completions_as_an_array(pair):
    out = pyverbs.Completions(8)
    received(pair, 3, immediate=True).poll_into(out)
    array = np.asarray(out)
    assert array[["wr_id", "byte_len", "imm"]].tolist() == [(100, 0, 1), (101, 1, 2), (102, 2, 3)]
    for name in set(array.dtype.names) - {"imm"}:
        assert array[name].tolist() == [getattr(wc, name) for wc in out]
    assert not array.flags.writeable


def test_statuses_and_opcodes_print_by_name():
    wc = pyverbs.WC(status=e.IBV_WC_RETRY_EXC_ERR, opcode=e.IBV_WC_RECV)
    assert f"{wc.status} {wc.opcode}" == "IBV_WC_RETRY_EXC_ERR IBV_WC_RECV"
    assert (wc.status, pyverbs.WC(status=999).status) == (12, 999)


@pytest.mark.parametrize("timeout", [0, 0.15])
def test_wait_times_out(ctx, timeout):
    with pytest.raises(TimeoutError, match="no completion came") as caught:
        pyverbs.CQ(ctx, 4).wait(pyverbs.Completions(), timeout)
    assert caught.value.errno == caught.value.error_code == errno.ETIMEDOUT


def test_a_spin_never_sleeps_and_gives_what_came(pair):
    a, b = pair
    out = pyverbs.Completions(4)
    assert [a.cq.spin(out, timeout) for timeout in (None, 0, 3600)] == [0, 0, 0]
    a.qp.write(a.mr[:8], b.remote, wr_id=7)
    while not a.cq.spin(out):
        pass
    assert [wc.wr_id for wc in out] == [7]
    assert (a.cq.spin(out), len(out)) == (0, 0)


def test_many_cqs_share_channels_and_all_wake(pd):
    sides = [Side(pd, size=8, cqe=4, max_send_wr=1, max_recv_wr=1) for _ in range(20)]
    out = pyverbs.Completions()
    for side in sides:
        side.ids = loop_back(side.qp)
        side.qp.write(side.mr, side.remote, wr_id=side.qp.qp_num)
    for side in reversed(sides):
        assert (side.cq.wait(out, PATIENCE, spin=0), out[0].wr_id) == (1, side.qp.qp_num)


def looped(pd, channel):
    side = Side(pd)
    side.cq = pyverbs.CQ(pd.context, 8, None, channel)
    side.qp = pd.create_qp(side.cq)
    side.ids = loop_back(side.qp)
    return side


@pytest.mark.need("channels")
def test_a_channel_reports_the_event_that_was_asked_for(pd):
    channel = pyverbs.CompChannel(pd.context)
    a = looped(pd, channel)
    a.cq.req_notify()
    with pytest.raises(TimeoutError, match="req_notify"):
        channel.get_cq_event(a.cq, timeout=0.01)
    a.qp.write(a.mr[:8], a.remote)
    assert select.select([channel], [], [], PATIENCE)[0] == [channel]
    channel.get_cq_event(a.cq)
    a.cq.ack_events(1)
    assert a.cq.poll()[0] == 1


@pytest.mark.need("channels")
def test_the_event_of_another_cq_is_kept(pd):
    channel = pyverbs.CompChannel(pd.context)
    a, b = looped(pd, channel), looped(pd, channel)
    b.cq.req_notify()
    b.qp.write(b.mr[:8], b.remote)
    with pytest.raises(pyverbs.PyverbsRDMAError, match="unexpected CQ"):
        channel.get_cq_event(a.cq, timeout=PATIENCE)
    channel.get_cq_event(b.cq, timeout=0)


@pytest.mark.need("remote_errors")
def test_a_refused_access_is_explained_on_both_sides(pair, lacks):
    a, b = pair
    b.qp.recv(b.mr)
    a.qp.write(a.mr[:8], b.pd.register(bytearray(8)).remote(), wr_id=4)
    error = a.failure()
    assert (error.status, error.wr_id, error.opcode) == (e.IBV_WC_REM_ACCESS_ERR, 4, e.IBV_WC_RDMA_WRITE)
    assert "remote_write=True" in str(error)
    if "flushes" not in lacks:
        assert b.failure().status == e.IBV_WC_WR_FLUSH_ERR


@pytest.mark.need("flushes")
def test_a_flush_names_what_broke_the_qp(pair):
    a, b = pair
    b.qp.recv(b.mr[:1])
    b.qp.recv(b.mr, wr_id=2)
    a.qp.send(a.mr[:100])
    first, flushed = b.failure(), b.failure()
    assert first.status != e.IBV_WC_WR_FLUSH_ERR
    assert (flushed.status, flushed.wr_id, flushed.opcode) == (e.IBV_WC_WR_FLUSH_ERR, 2, e.IBV_WC_RECV)
    assert "an earlier request broke the QP" in str(flushed)


@pytest.mark.need("retries")
def test_the_default_retries_report_a_dead_peer(pair):
    a, b = pair
    b.qp.close()
    a.qp.write(a.mr[:8], b.remote)
    error = a.failure()
    assert isinstance(error, ConnectionError)
    assert error.status == (e.IBV_WC_RETRY_EXC_ERR if a.qp.transport == "RC" else e.IBV_WC_REM_INV_RD_REQ_ERR)


def test_probes_of_a_living_peer_are_invisible(pd):
    a, b = connect(Side(pd, max_send_wr=1), Side(pd), keepalive=0, grace=0)
    a.qp.recv(a.mr, wr_id=1)
    b.qp.recv(b.mr)
    with pytest.raises(TimeoutError):
        a.cq.wait(pyverbs.Completions(), 0.5)
    assert (a.cq.poll(), b.cq.poll(), bytes(b.data)) == ((0, []), (0, []), bytes(4096))
    a.qp.send(a.mr[:1], wr_id=2)
    assert a.reap()[0].wr_id == 2


@pytest.mark.need("keepalive")
def test_a_probe_finds_a_dead_peer_when_sends_have_their_own_cq(pd):
    a, b = Side(pd), Side(pd)
    a.qp = pd.create_qp(pyverbs.CQ(pd.context, 4), a.cq)
    connect(a, b, keepalive=0.1, grace=0, **QUICK)
    a.qp.recv(a.mr)
    b.qp.close()
    assert isinstance(a.failure(), pyverbs.PeerLostError)
    assert a.qp.send_cq.poll() == (0, [])


@pytest.mark.parametrize("options", [{"keepalive": None, "grace": 0}, {"keepalive": 0, "grace": 600}])
@pytest.mark.need("endpoints")
def test_a_peer_that_has_not_connected_is_left_alone(pd, options):
    a, b = Side(pd), Side(pd)
    a.qp.connect(b.qp.endpoint(), **options, **QUICK)
    a.qp.recv(a.mr, wr_id=1)
    with pytest.raises(TimeoutError):
        a.cq.wait(pyverbs.Completions(), 0.4)
    b.qp.connect(a.qp.endpoint())
    b.qp.send(b"late", inline=True)
    assert a.reap()[0].wr_id == 1
