"""Whatever an extension returns, raises or reuses, each post has its one event, and an LMR's privileges hold."""

import contextlib
import threading

import pytest

import pyverbs
from pyverbs import dat, enums, rdmav
from pyverbs.dat import Completion, DTOStatus, EventNumber, Privilege
from tests.dat.sides import drain, join, outcomes
from tests.support.pairs import PATIENCE


class Custom(dat.ExtensionEvent, dat.Request):
    type = operation = 1000

    def __init__(self, start=None, finish=None):
        self.on_start, self.on_finish = start or read, finish or (lambda request: None)

    def start(self, qp, local, remote, wr_id, flags):
        self.on_start(qp, local, remote, wr_id)

    def finish(self, wc):
        return self.on_finish(self)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def read(qp, local, remote, wr_id):
    qp.read(local, remote, wr_id=wr_id)


def write(qp, local, remote, wr_id):
    qp.write(local, remote, wr_id=wr_id)


def as_send_wr(opcode, post_send=lambda qp, wr: qp.post_send(wr)):
    def start(qp, local, remote, wr_id):
        wr = pyverbs.SendWR(wr_id, opcode, 1, sg=[pyverbs.SGE(local.addr, local.length, local.lkey)])
        wr.set_wr_rdma(remote.rkey, remote.addr)
        post_send(qp, wr)

    return start


def as_batch(name):
    def start(qp, local, remote, wr_id):
        getattr(batch := pyverbs.SendBatch(1), name)(local, remote, wr_id=wr_id)
        qp.post_send(batch)

    return start


def unbound(method):
    return lambda qp, local, remote, wr_id: method(qp, local, remote, wr_id=wr_id)


def as_filled_batch(name):
    def start(qp, local, remote, wr_id):
        batch = pyverbs.SendBatch(2)
        getattr(batch, name)(local, remote, [0, 4], [0, 4], 4, wr_ids=wr_id, signaled=[0, 1])
        qp.post_send(batch)

    return start


def batch_of(*requests):
    """Each request is a write: what to add to the wr_id (None leaves it 0), and whether it is signaled."""

    def start(qp, local, remote, wr_id):
        batch = pyverbs.SendBatch(2)
        for step, signaled in requests:
            batch.write(local, remote, wr_id=0 if step is None else wr_id + step, signaled=signaled)
        qp.post_send(batch)

    return start


def raising(error):
    def hook(*args):
        raise error

    return hook


@pytest.fixture
def post(pair):
    client, server = pair
    server.memory[:8] = b"original"

    def post(request, cookie=None, flags=0, local=client.lmr[:8]):
        client.ep.post(request, local, server.lmr.remote(), cookie, flags)

    return post


SHARED = dat.ExtensionEvent()
HOOKS = {
    "returns nothing": (lambda *args: None, None),
    "returns its event": (lambda event, *args: event, None),
    "returns a new event": (lambda *args: dat.ExtensionEvent(), None),
    "returns one event for ever": (lambda *args: SHARED, None),
    "returns a number": (lambda *args: 0, "not int"),
    "returns a class": (lambda *args: dat.ExtensionEvent, "not type"),
    "raises": (raising(KeyError("oops")), "KeyError: 'oops'"),
    "raises the unprintable": (raising(Unprintable()), "Unprintable"),
    "exits": (raising(SystemExit(1)), "SystemExit"),
    "is always interrupted": (raising(KeyboardInterrupt()), "KeyboardInterrupt"),
}
each_hook = pytest.mark.parametrize(("hook", "complaint"), HOOKS.values(), ids=HOOKS)


def check_complaints(side, complaint, count):
    reports = drain(side.ia.async_evd)
    assert len(reports) == (count if complaint else 0)
    for report in reports:
        assert (report.event_number, report.handle) == (EventNumber.ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, side.ep)
        assert complaint in report.reason


@each_hook
def test_finish(post, client, hook, complaint):
    for number in range(3):
        post(Custom(finish=hook), number)
    events = []
    while len(events) < 3:
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            events.append(client.requests.wait(PATIENCE))
    assert [(e.cookie, e.ep, e.status, e.transferred_length) for e in events] == [
        (n, client.ep, 0, 8) for n in range(3)
    ]
    check_complaints(client, complaint, 3)


@each_hook
def test_on_receive(register, make_side, device_address, hook, complaint):
    seen = []
    register(dat.Extension("unruly", (1, 0), [], on_receive=hook))
    register(dat.Extension("after it", (1, 0), [], on_receive=lambda event, wc: seen.append(event.cookie)))
    client, server = make_side(), make_side()
    join(client, server, device_address)
    for number in range(3):
        server.ep.post_recv(server.lmr, number)
        client.ep.post_send(client.lmr[: number + 1])
    client.ep.disconnect(dat.Close.GRACEFUL)
    server.expect("DISCONNECTED")  # so the adapter's thread has run the hooks, and lives
    assert [(event.cookie, event.transferred_length) for event in drain(server.receives)] == [(0, 1), (1, 2), (2, 3)]
    assert seen == [0, 1, 2]
    check_complaints(server, complaint, 3)


def test_a_hook_may_post_and_dequeue_while_the_connection_ends(register, make_side, device_address):
    ending, taken = threading.Event(), []

    def post_again(event, wc):
        if event.cookie == "first":
            client.ep.close()  # another adapter's
            while event.ep.state is not dat.EPState.DISCONNECTED and not ending.wait(0.001):
                if server.ia.resource.adapter.lock.acquire(blocking=False):
                    server.ia.resource.adapter.lock.release()
                else:
                    ending.set()  # the adapter's thread has its lock, and is about to want the dispatcher's
            taken.append(server.receives.dequeue())
            event.ep.post(event, server.lmr, None, "again")

    register(dat.Extension("eager", (1, 0), [], on_receive=post_again))
    client, server = make_side(), make_side()
    join(client, server, device_address)
    server.ep.post_recv(server.lmr, "first")
    client.ep.post_send(client.lmr[:1])
    while not server.receives.queued:
        pass
    server.expect("DISCONNECTED")
    assert outcomes(server.receives) == [("first", "SUCCESS"), ("again", "ERR_FLUSHED")]
    assert taken == [None]
    check_complaints(server, None, 0)


def test_a_request_is_refused_until_its_event_is_taken(post, client):
    request = Custom()
    post(request, "first", Completion.UNSIGNALLED)
    for _ in ("in flight", "queued"):
        with pytest.raises(dat.InvalidStateError, match="in flight, or is an event that is still queued"):
            post(request, "refused")
        while not client.requests.queued:
            pass
    assert (client.requests.dequeue(), request.cookie) == (request, "first")
    post(request, "suppressed", Completion.SUPPRESS)
    while not client.ep.request_idle:
        pass
    post(request, "last")
    assert (client.done(), request.cookie, request.flags) == (request, "last", 0)
    assert client.requests.dequeue() is None


def test_a_request_that_was_flushed_or_dropped_is_as_new(pair, post, make_side, device_address):
    client, server = pair
    flushed, dropped = Custom(), Custom()
    server.ep.disconnect()
    client.expect("DISCONNECTED")
    post(flushed, 1)
    post(dropped, 2)
    assert (client.requests.dequeue(), flushed.status, flushed.cookie) == (flushed, DTOStatus.ERR_FLUSHED, 1)
    client.ia.close()
    client, server = make_side(), make_side()
    join(client, server, device_address)
    for request in (flushed, dropped):
        client.ep.post(request, client.lmr[:8], server.lmr.remote())
        assert client.done() is request


@pytest.mark.parametrize(
    ("start", "error"),
    [
        (lambda qp, local, remote, wr_id: None, dat.InvalidParameterError),
        (lambda qp, local, remote, wr_id: qp.write(local, remote), dat.InvalidParameterError),
        (lambda qp, local, remote, wr_id: qp.write(local, remote, wr_id=wr_id - 1), dat.InvalidParameterError),
        (
            lambda qp, local, remote, wr_id: qp.write(local, remote, wr_id=wr_id, signaled=False),
            dat.InvalidParameterError,
        ),
        (lambda qp, local, remote, wr_id: qp.write(local, None, wr_id=wr_id), dat.InvalidParameterError),
        (raising(KeyError()), KeyError),
        (raising(SystemExit()), SystemExit),
    ],
    ids=["nothing", "no wr_id", "another's wr_id", "unsignaled", "refused by the QP", "raises", "exits"],
)
def test_a_start_that_would_give_no_event_makes_the_post_raise(post, client, start, error):
    request = Custom(start)
    post(Custom(), "before")
    with pytest.raises(error):
        post(request, "refused")
    request.on_start = read
    post(request, "after")
    assert [client.done().cookie, client.done().cookie] == ["before", "after"]
    client.ep.close()
    assert client.requests.dequeue() is None


@pytest.mark.parametrize(("then", "complaint"), [(read, "exactly one"), (raising(KeyError()), "KeyError")])
def test_a_start_that_fails_after_posting_keeps_its_event(post, client, then, complaint):
    post(Custom(lambda *args: (read(*args), then(*args))), "kept")
    assert client.done().cookie == "kept"
    check_complaints(client, complaint, 1)


@pytest.mark.parametrize(
    "requests",
    [[], [(None, True)], [(-1, True)], [(0, False)], [(0, True), (0, True)], [(None, True), (0, True)]],
    ids=["empty", "no wr_id", "another's wr_id", "unsignaled", "twice", "one too many"],
)
def test_a_batch_that_would_not_give_one_event_is_refused(post, client, requests):
    with pytest.raises(dat.InvalidParameterError, match="exactly one signaled"):
        post(Custom(batch_of(*requests)), "refused")
    post(Custom(batch_of((None, False), (0, True))), "after")
    assert client.done().cookie == "after"
    client.ep.close()
    assert client.requests.dequeue() is None


def test_a_batch_that_is_refused_after_its_signaled_request_keeps_its_event(post, client):
    def start(qp, local, remote, wr_id):
        batch = pyverbs.SendBatch(2)
        batch.write(local, remote, wr_id=wr_id)
        batch.write(client.lmr.mr[: qp.max_inline_data + 1], remote, inline=True, signaled=False)
        qp.post_send(batch)

    post(Custom(start), "kept")
    assert client.done().cookie == "kept"
    check_complaints(client, "1 of 2 requests were posted", 1)


def test_start_gets_a_qp(post, client):
    seen = []

    def start(qp, local, remote, wr_id):
        attr, _ = rdmav.rdmav_query_qp(qp, enums.IBV_QP_STATE)
        seen.extend([isinstance(qp, pyverbs.QP), qp.qp_num, qp.pd, attr.qp_state])
        read(qp, local, remote, wr_id)

    post(Custom(start))
    client.done()
    real = client.ep.resource.qp
    assert seen == [True, real.qp_num, real.pd, enums.IBV_QPS_RTS]
    assert not real.closed  # although the handle that start() got is gone


def test_arguments_reach_the_qp(pair, post):
    client, server = pair
    client.memory[:8] = b"replaced"

    def start(qp, local, remote, wr_id):
        pyverbs.QP.write(qp, local, remote[8:], wait=True, timeout=PATIENCE)
        pyverbs.QP.send(qp, local[:3], wr_id=wr_id, fence=True)

    server.ep.post_recv(server.lmr[16:32])
    post(Custom(start))
    client.done()
    assert server.receives.wait(PATIENCE).transferred_length == 3
    assert server.memory[8:19] == b"replacedrep"


def test_unsignaled_requests_may_go_first(pair, post):
    client, server = pair
    client.memory[:8] = b"replaced"

    def start(qp, local, remote, wr_id):
        qp.write(local, remote[8:], signaled=False)
        qp.read(local, remote[:8], wr_id=wr_id)

    post(Custom(start))
    client.done()
    assert (client.memory[:8], server.memory[8:16]) == (b"original", b"replaced")


@pytest.mark.parametrize("others", [Privilege.NONE, Privilege.REMOTE_READ | Privilege.REMOTE_WRITE])
@pytest.mark.parametrize(
    ("start", "needed"),
    [
        (read, Privilege.LOCAL_WRITE),
        (write, Privilege.LOCAL_READ),
        (as_send_wr(enums.IBV_WR_RDMA_READ), Privilege.LOCAL_WRITE),
        (as_send_wr(enums.IBV_WR_RDMA_WRITE), Privilege.LOCAL_READ),
        (as_send_wr(enums.IBV_WR_RDMA_READ, rdmav.rdmav_post_send), Privilege.LOCAL_WRITE),
        (as_send_wr(enums.IBV_WR_RDMA_WRITE, rdmav.rdmav_post_send), Privilege.LOCAL_READ),
        (unbound(pyverbs.QP.read), Privilege.LOCAL_WRITE),
        (unbound(pyverbs.QP.write), Privilege.LOCAL_READ),
        (as_batch("read"), Privilege.LOCAL_WRITE),
        (as_batch("write"), Privilege.LOCAL_READ),
        (as_filled_batch("fill_reads"), Privilege.LOCAL_WRITE),
        (as_filled_batch("fill_writes"), Privilege.LOCAL_READ),
    ],
    ids=[f"{way} {verb}" for way in ("method", "SendWR", "rdmav", "QP", "batch", "fill") for verb in ("read", "write")],
)
def test_privileges_follow_what_start_does(pair, post, start, needed, others):
    client, server = pair
    opposite = needed ^ (Privilege.LOCAL_READ | Privilege.LOCAL_WRITE)
    wrong, right = (dat.LMR(client.pz, bytearray(b"replaced"), local | others) for local in (opposite, needed))
    with pytest.raises(dat.PrivilegesViolationError, match=needed.name):
        post(Custom(start), local=wrong)
    assert (bytes(wrong), server.memory[:8]) == (b"replaced", b"original")
    post(Custom(start), local=right)
    post(Custom(), "which has arrived when this read ends")
    client.done(), client.done()
    assert bytes(right) == server.memory[:8]


def test_privileges_hold_for_every_way_to_post(post, client):
    source, sink = (dat.LMR(client.pz, bytearray(8), local) for local in (Privilege.LOCAL_READ, Privilege.LOCAL_WRITE))
    receive = pyverbs.RecvWR(0, 1, [pyverbs.SGE(source.mr.buf, 8, source.mr.lkey)])
    receives, writes = pyverbs.RecvBatch(1), pyverbs.SendBatch(1)
    receives.recv(source.mr)
    writes.send(sink.mr)
    for start, local in [
        (lambda qp, local, remote, wr_id: qp.fetch_add(local, remote, 1, wr_id=wr_id), source),
        (lambda qp, local, remote, wr_id: qp.compare_swap(local, remote, 0, 1, wr_id=wr_id), source),
        (lambda qp, local, remote, wr_id: qp.recv(local, wr_id=wr_id), source),
        (lambda qp, local, remote, wr_id: qp.post_recv(receive), source),
        (lambda qp, local, remote, wr_id: qp.send(local=local, wr_id=wr_id), [source, sink]),
        (lambda qp, local, remote, wr_id: qp.read(source.mr, remote, wr_id=wr_id), sink),
        (lambda qp, local, remote, wr_id: rdmav.rdmav_post_recv(qp, receive), source),
        (lambda qp, local, remote, wr_id: qp.post_recv(receives), sink),
        (lambda qp, local, remote, wr_id: qp.transfer(writes), source),
    ]:
        with pytest.raises(dat.PrivilegesViolationError):
            post(Custom(start), local=local)
    assert not source.mr.access & enums.IBV_ACCESS_LOCAL_WRITE  # so the device refuses what goes around the checks


def test_what_is_no_request(post):
    with pytest.raises(dat.InvalidParameterError, match="must be a Request, not type"):
        post(Custom)
