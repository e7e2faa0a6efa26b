"""Waiting, thresholds, software events and overflow."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyverbs
from pyverbs import dat
from pyverbs.dat import EventNumber, Stream
from pyverbs.dat._engine.connection import Connection
from tests.dat.sides import drain, join, outcomes
from tests.support.pairs import PATIENCE


@pytest.fixture(params=[Stream.SOFTWARE, Stream.SOFTWARE | Stream.DTO], ids=["plain", "with a CQ"])
def evd(ia, request):
    return dat.EVD(ia, 3, request.param)


@pytest.fixture
def waiting():
    """waiting(evd, threshold) gives the future of a wait that has begun in another thread."""

    def start(evd, threshold=1):
        future = pool.submit(evd.wait, PATIENCE, threshold)
        while not evd.resource.asleep and not future.done():
            time.sleep(0.001)
        return future

    with ThreadPoolExecutor() as pool:
        yield start


def test_a_timeout_below_the_threshold_takes_nothing(evd):
    assert evd.dequeue() is None
    evd.post_software_event("only")
    for timeout in (0, 0.01):
        with pytest.raises(dat.TimeoutExpiredError, match="1 of 2"):
            evd.wait(timeout, threshold=2)
    event = evd.wait(0)
    assert (event.event_number, event.cookie) == (EventNumber.SOFTWARE_EVENT, "only")


def test_a_waiter_wakes_at_its_threshold_and_is_alone(evd, waiting):
    future = waiting(evd, threshold=2)
    evd.post_software_event(1)
    for call in (evd.dequeue, evd.wait):
        with pytest.raises(dat.InvalidStateError, match="another thread"):
            call()
    assert not future.done()
    evd.post_software_event(2)
    assert future.result().cookie == 1
    assert evd.queued == 1


def test_a_sleeper_wakes_for_completions(pair, waiting):
    client, server = pair
    future = waiting(server.receives, threshold=3)
    for number in range(3):
        server.ep.post_recv(server.lmr, number)
        client.ep.post_send(client.lmr[:1])
    assert future.result().cookie == 0
    assert server.receives.queued == 2


def test_closing_or_barring_ends_a_wait(evd, waiting):
    future = waiting(evd)
    evd.set_unwaitable()
    assert future.exception().subtype is dat.ReturnSubtype.INVALID_STATE_EVD_UNWAITABLE
    evd.clear_unwaitable()
    future = waiting(evd)
    evd.ia.close()
    assert isinstance(future.exception(), dat.AbortError)
    with pytest.raises(dat.InvalidHandleError):
        evd.dequeue()


def test_ctrl_c_ends_a_wait(evd):
    timer = threading.Timer(0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        evd.wait(PATIENCE)
    evd.post_software_event("after")
    assert evd.wait(0).cookie == "after"


def test_a_full_dispatcher_refuses_software_events(evd):
    for number in range(3):
        evd.post_software_event(number)
    with pytest.raises(dat.QueueFullError) as caught:
        evd.post_software_event(3)
    assert caught.value.code == 0x800E0000
    with pytest.raises(dat.InvalidStateError, match="holds 3"):
        evd.resize(2)
    evd.resize(4)
    evd.post_software_event(4)
    assert [event.cookie for event in drain(evd)] == [0, 1, 2, 4]


def test_an_overflow_of_completions_is_reported_once_and_loses_none(make_side, server, device_address):
    client = make_side(qlen=4, max_request_dtos=16)
    join(client, server, device_address)
    posted = 0
    with pytest.raises(dat.InsufficientResourcesError):  # so an EVD that nobody reads cannot grow for ever
        while posted < 1000:
            client.ep.post_rdma_write(client.lmr[:1], server.lmr.remote(), posted)
            posted += 1
    overflow = client.ia.async_evd.wait(PATIENCE)
    assert (overflow.event_number, overflow.handle) == (EventNumber.ASYNC_ERROR_EVD_OVERFLOW, client.requests)
    client.ep.disconnect(dat.Close.GRACEFUL)
    client.expect("DISCONNECTED")
    assert client.ia.async_evd.dequeue() is None
    assert outcomes(client.requests) == [(number, "SUCCESS") for number in range(posted)]


def test_the_cq_grows_with_its_endpoints(client, server, device_address):
    server.ep = server.new_ep(max_recv_dtos=1500)
    join(client, server, device_address)
    assert server.ep.qp.recv_cq.cqe >= 1500
    server.ep.post_recv(server.lmr, "after the resize")
    client.ep.post_send([])
    assert server.received().cookie == "after the resize"


def test_a_cq_that_cannot_grow_is_joined_by_others(make_side, device_address, waiting, monkeypatch):
    class FixedCQ(pyverbs.CQ):
        def resize(self, cqe):
            raise pyverbs.UnsupportedError("as on iWARP")

    monkeypatch.setattr(pyverbs, "CQ", FixedCQ)
    client, server, pairs = make_side(), make_side(), []
    for depth in (64, 1100, 4000):
        client.ep, server.ep = client.new_ep(), server.new_ep(max_recv_dtos=depth)
        join(client, server, device_address)
        pairs.append((client.ep, server.ep))
    assert len({theirs.qp.recv_cq for _, theirs in pairs}) == 3
    for ours, theirs in pairs * 2:
        theirs.post_recv(server.lmr)
        future = waiting(server.receives)
        ours.post_send(client.lmr[:1])
        assert future.result().ep is theirs


def test_one_dispatcher_serves_every_stream_under_asyncio(ia, device_address):
    async def side(evd, lmr, ep):
        while (event := await evd.wait_async(PATIENCE)).event_number != EventNumber.CONNECTION_EVENT_DISCONNECTED:
            event.check()
            if isinstance(event, dat.CREvent):
                event.cr.accept(ep)
            elif isinstance(event, dat.ConnectionEvent):
                ep.post_send(lmr[:2], flags=dat.Completion.SUPPRESS)
            else:
                ep.disconnect(dat.Close.GRACEFUL)
        return bytes(lmr[2:])

    pz = dat.PZ(ia)
    evds = [dat.EVD(ia, 8) for _ in range(2)]
    lmrs = [dat.LMR(pz, bytearray(text)) for text in (b"ab..", b"cd..")]
    eps = [dat.EP(pz, evd, evd, evd) for evd in evds]
    for ep, lmr in zip(eps, lmrs, strict=True):
        ep.post_recv(lmr[2:])
    eps[1].connect(device_address, dat.PSP(ia, 0, evds[0]).conn_qual)

    async def main():
        return await asyncio.gather(*map(side, evds, lmrs, eps))

    assert asyncio.run(main()) == [b"cd", b"ab"]


def test_a_message_that_overtakes_its_connection_waits_for_it(client, server, device_address, monkeypatch):
    handle, delayed = Connection.on_event, []

    def delay_the_servers(connection, event):
        if connection is client.ep.resource.connection:
            handle(connection, event)
        else:
            delayed.append((connection, event))

    monkeypatch.setattr(Connection, "on_event", delay_the_servers)
    server.ep.post_recv(server.lmr, "early")
    client.ep.connect(device_address, server.listen().conn_qual)
    server.accept()
    client.expect("ESTABLISHED")
    client.ep.post_send(client.lmr[:1])
    client.done()
    while not (delayed and server.ep.recv_idle):
        time.sleep(0.001)
    assert server.receives.dequeue() is None
    server.ep.resource.change(handle, *delayed[0])
    server.expect("ESTABLISHED")
    assert server.receives.dequeue().cookie == "early"
    monkeypatch.undo()


def test_an_awaited_wait_times_out_is_cancelled_and_is_closed(evd):
    async def begun():
        task = asyncio.create_task(evd.wait_async())
        await asyncio.sleep(0)
        return task

    async def main():
        with pytest.raises(dat.TimeoutExpiredError):
            await evd.wait_async(0.01)
        task = await begun()
        evd.post_software_event("kept")
        task.cancel()
        await asyncio.wait([task])
        assert evd.dequeue().cookie == "kept"
        task = await begun()
        evd.close()
        with pytest.raises(dat.AbortError):
            await task

    asyncio.run(main())


def test_bad_arguments(ia, evd):
    for call in (
        lambda: evd.wait(-1),
        lambda: evd.wait(float("nan")),
        lambda: evd.wait("1"),
        lambda: evd.wait(0, threshold=4),
        lambda: dat.EVD(ia, 0),
        lambda: dat.EVD(ia, 10**5000),
        lambda: dat.EVD(ia, 1, 0x2),
        lambda: dat.EVD(ia, 1, Stream.CR).post_software_event(),
    ):
        with pytest.raises(dat.InvalidParameterError):
            call()
    assert evd.dequeue() is None
