"""The peer is killed, or breaks the connection."""

import contextlib
import multiprocessing
import signal
import time

import pytest

import pyverbs as v
from tests.support.pairs import Side, connect

pytestmark = pytest.mark.isolated


def be_the_peer(device, pipe):
    side = Side(v.PD(v.open_device(device)))
    pipe.send((side.qp.endpoint(), side.remote))
    side.qp.connect(pipe.recv())
    pipe.recv()
    side.qp.send(side.mr[:1])
    signal.pause()


@contextlib.contextmanager
def peer_of(side, device, **options):
    """Gives the memory of a peer that has been heard from, and kills it at the end."""
    ours, theirs = multiprocessing.Pipe()
    peer = multiprocessing.get_context("fork").Process(target=be_the_peer, args=(device, theirs))
    peer.start()
    try:
        endpoint, remote = ours.recv()
        side.qp.connect(endpoint, **options)
        side.qp.recv(side.mr)
        ours.send(side.qp.endpoint())
        ours.send("ready")
        side.reap()
        yield remote
    finally:
        peer.kill()
        peer.join()


@pytest.mark.need("endpoints", "keepalive")
def test_a_wait_to_receive_ends_with_the_defaults(pd, device):
    side = Side(pd)
    with peer_of(side, device):
        side.qp.recv(side.mr, wr_id=4)
    error = side.failure()
    assert isinstance(error, v.PeerLostError) and isinstance(error, ConnectionError)
    assert error.wr_id == 4
    assert "has died" in str(error)


@pytest.mark.need("endpoints")
def test_a_write_fails(pd, device):
    side = Side(pd)
    with peer_of(side, device, timeout=14, retry_cnt=3) as remote:
        pass
    side.qp.write(side.mr, remote)
    assert isinstance(side.failure(), v.PeerLostError)


@pytest.mark.need("endpoints")
def test_a_silent_peer_is_not_taken_for_dead(pd, device):
    side = Side(pd)
    with peer_of(side, device, keepalive=0.05) as remote:
        side.qp.recv(side.mr)
        with pytest.raises(TimeoutError):
            side.cq.wait(v.Completions(1), 0.7)
        side.qp.write(side.mr, remote, wr_id=6)
        assert side.reap()[0].wr_id == 6


@pytest.mark.need("remote_errors", "flushes")
def test_a_receive_on_a_qp_that_broke_unnoticed_does_not_wait_for_ever(pd):
    a, b = connect(Side(pd), Side(pd), keepalive=0.05, grace=0)
    a.qp.write(a.mr[:8], v.RemoteBuffer(b.mr.buf + len(b.mr), 8, b.mr.rkey))
    a.failure()
    time.sleep(0.1)  # so that the device has finished flushing
    b.qp.recv(b.mr, wr_id=8)
    assert b.failure().wr_id == 8
