"""Ctrl-C before each bytecode in turn: it costs at most the event being returned, and leaves nothing locked."""

import asyncio
import contextlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pyverbs
from pyverbs import dat, shm
from pyverbs.dat import Completion, EPState, EventNumber, Stream
from tests.dat.sides import Side, drain, outcomes
from tests.support.pairs import PATIENCE

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
FOLDER = str(Path(dat.__file__).parent)


class Fetch(dat.ExtensionEvent, dat.Request):
    def start(self, qp, local, remote, wr_id, flags):
        qp.read(local, remote, wr_id=wr_id)

    def finish(self, wc):
        self.finished = True


def interrupt(call, at):
    """Raises KeyboardInterrupt before bytecode number `at` of pyverbs.dat. Returns (whether it did, the result)."""
    counter, before = itertools.count(), sys.gettrace()

    def trace(frame, event, arg):
        if not frame.f_code.co_filename.startswith(FOLDER):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(counter) == at:
            raise KeyboardInterrupt
        return trace

    sys._getframe().f_trace_opcodes = True  # 3.12 traces opcodes only if some frame asked before settrace()
    sys.settrace(trace)
    try:
        # In a generator: a raise inside a handler's own bytecodes leaves its exception current, for every later test.
        return False, next(call() for _ in [0])
    except KeyboardInterrupt as error:
        interrupt.last = error  # as a REPL keeps it, with its frames
        return True, None
    finally:
        sys.settrace(before)


def at_every_bytecode(trial, stride=1):
    """trial(run) sets a scene, passes the call to run(), and checks what is left."""
    for at in itertools.count(0, stride):
        hit = []

        def run(call, at=at, hit=hit):
            interrupted, result = interrupt(call, at)
            hit.append(interrupted)
            return result

        try:
            trial(run)
        except AssertionError as error:
            raise AssertionError(f"interrupted at bytecode {at}") from error
        if not hit[0]:
            assert at > 30
            return


@pytest.fixture
def stride(request):
    """A trial that makes a connection takes milliseconds, so those come at every bytecode only with --soak."""
    return 1 if request.config.getoption("--soak") else 13


@pytest.fixture(scope="module")
def elsewhere():
    """Calls in another thread, which a lock that was left held would stop."""
    pool = ThreadPoolExecutor(1)
    yield lambda function, *args: pool.submit(function, *args).result(PATIENCE)
    pool.shutdown(wait=False)


@pytest.fixture
def sides():
    """On the software device, whatever is under test: these trials are of Python code, and there are thousands."""
    client, server = Side(shm.DEVICE), Side(shm.DEVICE)
    with client.ia, server.ia:
        yield client, server, server.listen()


@pytest.fixture
def connect(sides):
    client, server, psp = sides

    def connect():
        for side in (client, server):
            side.ep.close()
            for evd in (side.requests, side.receives, side.connections):
                drain(evd)
            side.ep = side.new_ep(max_request_dtos=4)
        client.ep.connect("127.0.0.1", psp.conn_qual)
        server.accept()
        client.expect("ESTABLISHED"), server.expect("ESTABLISHED")
        return client, server

    return connect


def run_to_its_end(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("the event was there, and yet it slept")


TAKERS = {
    "dequeue": lambda evd: evd.dequeue(),
    "wait": lambda evd: evd.wait(PATIENCE),
    "wait_async": lambda evd: run_to_its_end(evd.wait_async(PATIENCE)),
    "queued": lambda evd: evd.queued and None,
}


@pytest.fixture
def loop_back():
    """Two endpoints whose requests and receives all come to one dispatcher."""
    side = Side(shm.DEVICE)
    side.receives = side.requests
    with side.ia:
        ours, theirs = side.new_ep(), side.new_ep()
        ours.connect("127.0.0.1", side.listen().conn_qual)
        side.accept(theirs)
        side.expect("ESTABLISHED"), side.expect("ESTABLISHED")
        yield side, ours, theirs


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_taking_an_event_from_a_batch(loop_back, elsewhere, take):
    side, ours, theirs = loop_back
    evd, local, remote = side.requests, side.lmr[:8], side.lmr[8:16].remote()

    def trial(run):
        theirs.post_recv(side.lmr[16:24], "received")
        ours.post_rdma_write(local, remote, "suppressed", Completion.SUPPRESS)
        ours.post_send_immed(local, 7, "sent")
        ours.post_fetch_and_add(0, side.lmr[24:32], remote, "added")
        ours.post(Fetch(), local, remote, "fetched")
        ours.post_rdma_write(local, remote, "written")
        settle(ours, local, remote)
        first = run(lambda: take(evd))
        rest = elsewhere(drain, evd)
        events = {event.cookie: event for event in [first, *rest] if event}
        assert len(events) == len(rest) + bool(first) >= (4 if first is None and take is not TAKERS["queued"] else 5)
        requests = [cookie for cookie in events if cookie != "received"]
        assert requests == ["sent", "added", "fetched", "written"][-len(requests) :]
        assert "received" not in events or events["received"].immediate == 7
        assert (events["added"].original, events["fetched"].finished) == (0, True)
        assert side.ia.async_evd.dequeue() is None

    at_every_bytecode(trial)


def settle(ep, local, remote):
    """Returns once all before it have completed, and leaves their completions in the CQ."""
    batch = pyverbs.SendBatch(1)
    batch.write(local.memory, remote)
    ep.qp.transfer(batch, PATIENCE)


@pytest.mark.parametrize("how", ["blocking", "asyncio"])
def test_a_wait_that_sleeps_and_times_out(sides, elsewhere, how):
    evd = dat.EVD(sides[0].ia, 4, Stream.DTO | Stream.SOFTWARE)

    async def wait_async():
        await evd.wait_async(0.002)

    def wait():
        with pytest.raises(TimeoutError):
            evd.wait(0.002) if how == "blocking" else asyncio.run(wait_async())

    def trial(run):
        run(wait)
        elsewhere(evd.post_software_event, "after")
        assert evd.wait(0).cookie == "after"

    at_every_bytecode(trial)


@pytest.mark.parametrize("kind", ["write", "extension", "write into a full queue"])
def test_a_post(connect, elsewhere, kind):
    client, server = connect()
    local, remote = client.lmr[:8], server.lmr.remote()

    def post(cookie):
        with contextlib.suppress(dat.InsufficientResourcesError):  # the device is behind
            if kind == "extension":
                client.ep.post(Fetch(), local, remote, cookie)
            else:
                client.ep.post_rdma_write(local, remote, cookie)
            return "posted"

    def trial(run):
        before = ["before"] * (4 if "full" in kind else 1)
        for cookie in before:
            post(cookie)
        posted = run(lambda: post("doubtful"))
        while not elsewhere(lambda: client.ep.request_idle):
            pass
        post("after")
        cookies = list(iter(lambda: client.done().cookie, "after"))
        assert cookies == [*before, "doubtful"] or (cookies == before and not posted)

    at_every_bytecode(trial)
    client.ep.disconnect(dat.Close.GRACEFUL)
    client.expect("DISCONNECTED")


@pytest.mark.parametrize("how", ["disconnect", "close"])
def test_the_end_of_a_connection(sides, elsewhere, stride, how):
    client, _, psp = sides

    def trial(run):
        ep = client.new_ep()
        for number in range(2):
            ep.post_recv(client.lmr, number)
        with client.ia.resource.adapter.lock.raw:  # so that the connection is still pending, and this call ends it
            ep.connect("127.0.0.1", psp.conn_qual)
            run(getattr(ep, how))
        elsewhere(getattr(ep, how))
        assert client.connections.wait(PATIENCE).ep is ep
        assert outcomes(client.receives) == [(0, "ERR_FLUSHED"), (1, "ERR_FLUSHED")]
        ep.close()
        assert client.connections.dequeue() is None
        assert ep.qp.closed

    at_every_bytecode(trial, stride)


def test_a_disconnect_with_its_notice(connect, elsewhere, stride):
    def trial(run):
        client, server = connect()
        client.ep.post_recv(client.lmr, "flushed")
        run(client.ep.disconnect)
        elsewhere(client.ep.disconnect)
        client.expect("DISCONNECTED"), server.expect("DISCONNECTED")
        assert outcomes(client.receives) == [("flushed", "ERR_FLUSHED")]
        assert client.connections.dequeue() is client.requests.dequeue() is None

    at_every_bytecode(trial, stride)


def test_a_connect(sides, elsewhere, stride):
    client, server, psp = sides

    def trial(run):
        with client.new_ep() as ep:
            run(lambda: ep.connect("127.0.0.1", psp.conn_qual))
            if ep.state is EPState.UNCONNECTED:
                elsewhere(ep.connect, "127.0.0.1", psp.conn_qual)
            server.arrivals.wait(PATIENCE).cr.reject()
            assert client.expect("PEER_REJECTED").ep is ep

    at_every_bytecode(trial, stride)


def test_an_accept(sides, elsewhere, stride):
    client, server, psp = sides

    def trial(run):
        with client.new_ep() as ours, server.new_ep() as theirs:
            theirs.post_recv(server.lmr, "early")
            ours.connect("127.0.0.1", psp.conn_qual)
            cr = server.arrivals.wait(PATIENCE).cr
            run(lambda: cr.accept(theirs))
            if not cr.closed:
                elsewhere(cr.accept, theirs)
            outcome = server.connections.wait(PATIENCE)
            assert outcome.event_number is EventNumber.CONNECTION_EVENT_ESTABLISHED or "interrupted" in outcome.reason
        assert outcomes(server.receives) == [("early", "ERR_FLUSHED")]
        drain(client.connections), drain(server.connections)

    at_every_bytecode(trial, stride)
