"""Errors that must name their true cause."""

import asyncio
import contextlib
import errno
import os
import resource
import time

import pytest

import pyverbs
from pyverbs import enums as e
from pyverbs import librdmacm_enums as ce
from pyverbs.cmid import CMEventChannel
from tests.connection.peers import connected_aio, deliver, forked, in_thread, join
from tests.support.pairs import PATIENCE


def test_a_closed_qp_is_named(ends, host):
    async def awaited():
        async with connected_aio(host, keepalive=0.1) as (client, _):
            waiting = asyncio.create_task(client.recv(PATIENCE))
            await asyncio.sleep(0)
            client.qp.close()
            await waiting

    waiting = in_thread(ends[0].recv, PATIENCE)
    ends[0].qp.close()
    for call in (waiting.result, lambda: ends[0].send(b""), lambda: asyncio.run(awaited())):
        with pytest.raises(pyverbs.ClosedError, match=r"conn\.qp\.close"):
            call()


def test_a_send_queue_full_of_unsignaled_requests_is_named(ends):
    client, server = ends
    local, remote = client.register(bytearray(8)), server.register(bytearray(8), remote_write=True).remote()
    with contextlib.suppress(pyverbs.QueueFullError):
        while True:
            client.qp.write(local, remote, signaled=False)
    for call in (lambda: client.send(b"x", PATIENCE), lambda: client.write(local, remote, PATIENCE)):
        with pytest.raises(pyverbs.QueueFullError, match=r"unsignaled requests on conn\.qp"):
            call()


def test_a_send_waits_for_room_beside_a_transfer(ends):
    client, server = ends
    batch, remote = pyverbs.SendBatch(2000), server.register(bytearray(8), remote_write=True).remote()
    batch.fill_writes(client.register(bytes(8)), remote, [0] * 2000, 0, 8)
    moved = in_thread(client.qp.transfer, batch)
    while not moved.done():
        assert deliver(client, server, bytes(20_000)) == bytes(20_000)
    moved.result()
    assert deliver(client, server, b"after") == b"after"


def test_a_receive_on_the_qp_is_named(ends):
    client, server = ends
    server.qp.recv(server.register(bytearray(100)))
    with pytest.raises(ConnectionResetError, match=r"a receive was posted on conn\.qp"):
        for _ in range(30):
            deliver(client, server, b"x")


def test_a_poll_of_its_cq_is_named(ends):
    client, server = ends
    client.send(b"stolen")
    server.qp.recv_cq.wait(pyverbs.Completions(1), PATIENCE)
    with pytest.raises(ConnectionResetError, match=r"CQ of conn\.qp was polled"):
        deliver(client, server, b"next")


def test_a_reset_of_the_qp_is_named(ends, need):
    need("endpoints")
    ends[0].qp.modify(pyverbs.QPAttr(e.IBV_QPS_RESET), e.IBV_QP_STATE)
    with pytest.raises(ConnectionResetError, match=r"conn\.qp was reset"):
        ends[0].send(b"x", PATIENCE)


def rewrite_events(monkeypatch, kind, into, status):
    """The kernel's part, where it takes a minute or the removal of a device."""

    def poll(channel):
        event = real_poll(channel)
        if event and event.event_type == kind:
            event.event_type, event.status = into, status
            rewritten.append(event)
        return event

    real_poll, rewritten = CMEventChannel.poll, []
    monkeypatch.setattr(CMEventChannel, "poll", poll)
    return rewritten


def test_the_removal_of_our_own_device_is_named(shm, monkeypatch):
    with pyverbs.listen(shm, 0) as listener:
        client, server = join(listener)
    rewrite_events(monkeypatch, ce.RDMA_CM_EVENT_DISCONNECTED, ce.RDMA_CM_EVENT_DEVICE_REMOVAL, 0)
    client.abort()
    with pytest.raises(ConnectionResetError, match="this host's device shm0 failed or was removed"):
        server.recv(PATIENCE)


def test_connect_asks_a_slow_listener_until_its_own_timeout(shm, monkeypatch):
    with pyverbs.listen(shm, 0) as listener:
        address = listener.address
    gave_up = rewrite_events(monkeypatch, ce.RDMA_CM_EVENT_REJECTED, ce.RDMA_CM_EVENT_UNREACHABLE, -errno.ETIMEDOUT)
    with pytest.raises(ConnectionError, match=r"did not call accept\(\)"):
        pyverbs.connect(*address)
    client = in_thread(pyverbs.connect, *address, PATIENCE)
    while len(gave_up) < 3 and not client.done():
        time.sleep(0.005)
    with pyverbs.listen(*address) as listener, listener.accept(PATIENCE) as server:
        assert deliver(client.result(PATIENCE), server, b"at last") == b"at last"


def test_a_loopback_address_works_or_is_named(host):
    with pyverbs.listen("0.0.0.0", 0) as listener:
        accepted = in_thread(listener.accept)
        try:
            client = pyverbs.connect("127.0.0.1", listener.address[1], PATIENCE)
        except pyverbs.PyverbsError as error:
            assert host != "127.0.0.1" and "no RDMA device has a loopback address" in str(error)
        else:
            assert deliver(client, accepted.result(PATIENCE), b"alive") == b"alive"


@contextlib.contextmanager
def descriptors_left(count):
    hogs = []
    with contextlib.suppress(OSError):
        while True:
            hogs.append(os.open(os.devnull, os.O_RDONLY))
    for hog in hogs[:count]:
        os.close(hog)
    try:
        yield
    finally:
        for hog in hogs[count:]:
            os.close(hog)


@pytest.mark.isolated
@pytest.mark.parametrize("left", range(5))
def test_a_lack_of_descriptors_is_named(host, left):
    def dial():
        with contextlib.suppress(pyverbs.PyverbsError), pyverbs.connect(*address, PATIENCE) as conn:
            conn.recv(PATIENCE)

    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with pyverbs.listen(host, 0) as listener:
        address = listener.address
        join(listener)
        with forked(dial), descriptors_left(left), pytest.raises(pyverbs.PyverbsRDMAError, match="ulimit -n"):
            kept = [listener.accept(PATIENCE)]
            kept[0].fileno()
            while len(kept) < 6:
                kept.append(pyverbs.listen(host, 0))
        with descriptors_left(min(left, 1)), pytest.raises(pyverbs.PyverbsRDMAError, match="ulimit -n"):
            pyverbs.connect(*address, PATIENCE)
