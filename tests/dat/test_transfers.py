"""Sends, receives, writes and reads; their flags; and what is checked before posting."""

import pickle
import threading
import weakref

import pytest

import pyverbs
from pyverbs import dat
from pyverbs.dat import DTO, Completion, DTOStatus, EventNumber, Privilege
from tests.dat.sides import drain, join, outcomes
from tests.support.pairs import PATIENCE


class Cookie:
    pass


def test_a_send_is_gathered_and_scattered(pair):
    client, server = pair
    cookie = Cookie()
    client.memory[:11] = b"hello world"
    server.ep.post_recv([server.lmr[:2], server.lmr[100:200]], cookie)
    assert not server.ep.recv_idle
    client.ep.post_send([client.lmr[6:11], client.lmr[:0], client.lmr[:5]], ["a", "list"])

    sent, arrived = client.done(), server.received()
    assert (sent.operation, sent.cookie, sent.transferred_length, sent.ep) == (DTO.SEND, ["a", "list"], 10, client.ep)
    assert (arrived.operation, arrived.cookie, arrived.transferred_length) == (DTO.RECEIVE, cookie, 10)
    assert arrived.event_number is EventNumber.DTO_COMPLETION_EVENT
    assert bytes(server.lmr[:2]) + bytes(server.lmr[100:108]) == b"worldhello"
    assert server.ep.recv_idle

    held = weakref.ref(cookie)
    del cookie, arrived
    assert held() is None


def test_an_empty_message(pair):
    client, server = pair
    server.ep.post_recv([])
    client.ep.post_send([])
    assert server.received().transferred_length == 0


def test_write_and_read(pair):
    client, server = pair
    client.lmr[:4].view[:] = b"data"
    client.ep.post_rdma_write(client.lmr[:4], server.lmr[8:].remote(), "write")
    client.ep.post_rdma_read(client.lmr[16:22], server.lmr.remote()[7:], "read", Completion.BARRIER_FENCE)
    events = client.done(), client.done()
    assert [(event.cookie, event.operation, event.transferred_length) for event in events] == [
        ("write", DTO.RDMA_WRITE, 4),
        ("read", DTO.RDMA_READ, 6),
    ]
    assert client.memory[16:22] == b"\0data\0"


def test_suppressed_requests_give_no_event_and_never_clog_the_queue(make_side, server, device_address):
    client = make_side(max_request_dtos=4)
    join(client, server, device_address)
    posted = 0
    while posted < 50:
        try:
            client.ep.post_rdma_write(client.lmr[:1], server.lmr.remote(), posted, Completion.SUPPRESS)
        except dat.InsufficientResourcesError:
            continue  # the device is behind
        posted += 1
    while not client.ep.request_idle:
        pass
    client.ep.post_rdma_write(client.lmr[:1], server.lmr.remote(), "last")
    assert client.done().cookie == "last"
    assert client.requests.dequeue() is None


def test_an_unsignalled_completion_is_queued_but_ends_no_wait(pair):
    client, server = pair
    client.ep.post_rdma_write(client.lmr[:1], server.lmr.remote(), "quiet", Completion.UNSIGNALLED)
    while not client.requests.queued:
        pass
    with pytest.raises(TimeoutError):
        client.requests.wait(0.01)
    server.ep.post_recv(server.lmr)
    client.ep.post_send(client.lmr[:1], "loud", Completion.SOLICITED_WAIT)
    assert [client.done().cookie, client.done().cookie] == ["quiet", "loud"]


def test_a_full_endpoint_refuses_and_keeps_no_cookie(make_side):
    side = make_side(max_recv_dtos=2)
    side.ep.post_recv(side.lmr, 1)
    side.ep.post_recv(side.lmr, 2)
    with pytest.raises(dat.InsufficientResourcesError, match="max_recv_dtos"):
        side.ep.post_recv(side.lmr, 3)
    side.ep.close()
    assert outcomes(side.receives) == [(1, "ERR_FLUSHED"), (2, "ERR_FLUSHED")]


def test_bad_requests_are_refused_before_posting_and_the_connection_lives(pair):
    client, server = pair
    ep, lmr, remote = client.ep, client.lmr, server.lmr.remote()
    constant = dat.LMR(client.pz, b"constant")
    sink = dat.LMR(client.pz, bytearray(8), Privilege.LOCAL_WRITE)
    foreign = dat.LMR(dat.PZ(client.ia), bytearray(8))
    with dat.LMR(client.pz, bytearray(8)) as closed:
        stale = closed[:4]
    mistakes = [
        (dat.PrivilegesViolationError, "LOCAL_WRITE", lambda: ep.post_recv(constant)),
        (dat.PrivilegesViolationError, "LOCAL_WRITE", lambda: ep.post_rdma_read([lmr[:1], constant[:1]], remote)),
        (dat.PrivilegesViolationError, "LOCAL_READ", lambda: ep.post_send(sink[:4])),
        (dat.PrivilegesViolationError, "closed to peers", sink.remote),
        (dat.ProtectionViolationError, "another protection zone", lambda: ep.post_send(foreign)),
        (dat.InvalidHandleError, "closed", lambda: ep.post_send(stale)),
        (dat.LengthError, "only 8", lambda: ep.post_rdma_write(lmr, remote[:8])),
        (dat.InvalidParameterError, "not bytes", lambda: ep.post_send(b"bare")),
        (dat.InvalidParameterError, "RemoteBuffer", lambda: ep.post_rdma_write(lmr, server.lmr)),
        (dat.InvalidParameterError, "SGEs", lambda: ep.post_send([lmr[:1]] * 60)),
        (dat.InvalidParameterError, "flags", lambda: ep.post_recv(lmr, None, Completion.SUPPRESS)),
        (dat.InvalidParameterError, "flags", lambda: ep.post_send(lmr, None, "fence")),
        (dat.InvalidParameterError, "writable", lambda: dat.LMR(client.pz, b"x", Privilege.LOCAL_WRITE)),
    ]
    for kind, words, call in mistakes:
        with pytest.raises(kind, match=words):
            call()
    assert ep.request_idle
    assert ep.recv_idle
    ep.post_rdma_write(constant, remote, "good")
    assert client.done().cookie == "good"
    assert server.memory[:8] == b"constant"


@pytest.mark.need("remote_errors")
def test_a_refused_write_breaks_both_ends_though_nobody_polls(pair):
    client, server = pair
    guarded = dat.LMR(server.pz, bytearray(8), Privilege.REMOTE_READ)
    client.ep.post_rdma_write(client.lmr[:8], guarded.remote(), "bad", Completion.SUPPRESS)
    client.ep.post_rdma_write(client.lmr[:8], server.lmr.remote(), "behind")
    server.expect("BROKEN")
    assert "ERR_REMOTE_ACCESS" in client.expect("BROKEN").reason
    bad, behind = drain(client.requests)
    assert (bad.cookie, bad.status, bad.transferred_length) == ("bad", DTOStatus.ERR_REMOTE_ACCESS, 0)
    assert (behind.cookie, behind.status) == ("behind", DTOStatus.ERR_FLUSHED)
    with pytest.raises(dat.AbortError, match="check its privileges"):
        bad.check()


def test_a_refused_write_breaks_both_ends_even_where_it_completes(pair):
    client, server = pair
    guarded = dat.LMR(server.pz, bytearray(8), Privilege.REMOTE_READ)
    client.memory[:8] = b"intruder"
    client.ep.post_recv(client.lmr, "flushed")
    client.ep.post_rdma_write(client.lmr[:8], guarded.remote())
    client.expect("BROKEN")
    server.expect("BROKEN")
    assert (outcomes(client.receives), bytes(guarded)) == ([("flushed", "ERR_FLUSHED")], bytes(8))


def test_every_post_that_races_with_a_disconnect_ends_as_one_event(make_side, server, device_address):
    client = make_side(qlen=4096)
    join(client, server, device_address)
    remote, accepted, busy = server.lmr.remote(), [], threading.Event()

    def post(thread):
        for number in range(300):
            try:
                client.ep.post_rdma_write(client.lmr[:8], remote, (thread, number))
            except dat.InsufficientResourcesError:
                continue
            accepted.append((thread, number))
            busy.set()

    threads = [threading.Thread(target=post, args=(thread,)) for thread in range(3)]
    for thread in threads:
        thread.start()
    assert busy.wait(PATIENCE)
    server.ep.disconnect()
    for thread in threads:
        thread.join()
    client.expect("DISCONNECTED")
    assert sorted(event.cookie for event in drain(client.requests)) == sorted(accepted)


def test_errors_are_the_packages_own():
    assert issubclass(dat.DATError, pyverbs.PyverbsError)
    error = dat.InvalidHandleError("text", dat.ReturnSubtype.INVALID_HANDLE_EP)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.code) == ("DAT_INVALID_HANDLE: text", 0x8005000C)
