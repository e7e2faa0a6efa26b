"""One thread and many clients: fileno(), ready() and wait(), and what each client costs."""

import contextlib
import resource
import selectors
import time
import weakref

import pytest

import pyverbs
from pyverbs.cmid import ConnParam
from pyverbs.connection import handshake
from pyverbs.connection.datapath import native
from pyverbs.connection.greeting import Greeting
from tests.compat import old_connection
from tests.connection.peers import connected, deliver, descriptors, in_thread, join, pattern
from tests.core.cm.handshake import qp_init, routed
from tests.support.pairs import PATIENCE


def readable(waitable, timeout=PATIENCE):
    with selectors.DefaultSelector() as selector:
        selector.register(waitable, selectors.EVENT_READ)
        return bool(selector.select(timeout))


def selected(waitable, call):
    """As a server would: it calls only when the descriptor says so."""
    while True:
        assert readable(waitable)
        with contextlib.suppress(TimeoutError):
            return call(timeout=0)


def falls_quiet(conn):
    """The descriptor may wake for nothing, but not for ever."""
    for _ in range(5):
        with pytest.raises(TimeoutError):
            conn.recv(0)
        if not readable(conn, 0):
            return True
    return False


@pytest.mark.parametrize("size", [0, 9000, 70_000])
def test_the_descriptor_leads_to_each_message(ends, small_pieces, size):
    client, server = ends
    assert falls_quiet(server)
    messages = [pattern(size, number) for number in range(20)]
    sent = in_thread(lambda: [client.send(message, PATIENCE) for message in messages])
    assert [selected(server, server.recv) for _ in messages] == messages
    sent.result(PATIENCE)
    assert falls_quiet(server)


def test_a_message_that_another_call_reaped_keeps_it_readable(ends):
    client, server = ends
    remote = client.register(bytearray(8), remote_read=True).remote()
    server.fileno()
    for message in (b"one", b"two"):
        client.send(message)
    client.read(bytearray(8), server.register(bytes(8), remote_read=True).remote(), PATIENCE)  # they have arrived
    server.read(bytearray(8), remote, PATIENCE)
    for message in (b"one", b"two"):
        assert readable(server, 0) and readable(server, 0) and server.recv(0) == message
    assert falls_quiet(server)


@pytest.mark.parametrize(("ending", "error"), [("close", EOFError), ("abort", ConnectionResetError)])
def test_the_end_stays_readable(host, ending, error):
    with connected(host, keepalive=None) as (client, server):
        assert falls_quiet(server)
        getattr(client, ending)()
        with pytest.raises(error):
            selected(server, server.recv)
        assert readable(server, 0) and pyverbs.wait([server], 0) == [server]
        with pytest.raises(pyverbs.ClosedError):
            client.fileno()


def test_a_listeners_descriptor_leads_to_each_client(host):
    with pyverbs.listen(host, 0) as listener:
        assert not readable(listener, 0) and not listener.ready()
        clients = [in_thread(pyverbs.connect, *listener.address, PATIENCE) for _ in range(6)]
        servers = [selected(listener, listener.accept) for _ in clients]
        assert {each.peer_address for each in servers} == {each.result(PATIENCE).local_address for each in clients}
        assert not listener.ready() and not readable(listener, 0)


def test_wait_returns_those_that_are_ready(host):
    with pyverbs.listen(host, 0) as listener:
        (client, server), (_other_client, other) = join(listener), join(listener)
        everyone = [listener, server, other]
        assert pyverbs.wait(everyone, 0) == pyverbs.wait(everyone, 0.01) == pyverbs.wait([], 0) == []
        client.send(b"hello")
        assert pyverbs.wait(everyone, PATIENCE) == pyverbs.wait({*everyone}, 0) == [server]
        assert pyverbs.wait([listener, other], 0) == []
        assert server.recv(0) == b"hello"
        newcomer = in_thread(pyverbs.connect, *listener.address, PATIENCE)
        assert pyverbs.wait(iter(everyone), PATIENCE) == [listener]
        assert listener.accept(0).peer_address == newcomer.result(PATIENCE).local_address


def test_wait_sees_a_close_by_another_thread_and_holds_nothing(ends, host):
    with pyverbs.listen(host, 0) as listener:
        waiting = in_thread(pyverbs.wait, [ends[0], listener])
        time.sleep(0.02)
        listener.close()
        assert waiting.result(PATIENCE) == [listener]
    with pyverbs.listen(host, 0) as listener:
        client, server = join(listener)
    assert pyverbs.wait([server], 0) == []
    server = weakref.ref(server)
    assert server() is None and pyverbs.wait([client], PATIENCE) == [client]


@pytest.mark.parametrize("wrong", [3, [3], [None]])
def test_wait_takes_nothing_else(ends, wrong):
    for argument in (wrong, ends[0]):
        with pytest.raises(TypeError, match=r"wait\(\) takes"):
            pyverbs.wait(argument, 0)


@pytest.mark.isolated
def test_one_thread_serves_many_clients_with_three_descriptors_each(shm):
    def serve():
        everyone = [listener]
        while served[0] < count:
            for each in pyverbs.wait(everyone, PATIENCE):
                if each is listener:
                    everyone.append(listener.accept(0))
                else:
                    each.send(each.recv(0))
                    served[0] += 1
        return everyone

    count, served = 300, [0]
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with pyverbs.listen(shm, 0) as listener:
        join(listener)
        before, server = descriptors(), in_thread(serve)
        clients = [pyverbs.connect(*listener.address, PATIENCE) for _ in range(count)]
        for number, client in enumerate(clients):
            client.send(b"%d" % number)
        assert [int(client.recv(PATIENCE)) for client in clients] == list(range(count))
        assert len(server.result(PATIENCE)) == count + 1
        shared = 3 * (2 * count // 64) + 1  # the monitors', and the one of wait()
        assert descriptors() - before <= 2 * count + 3 * count + shared  # fileno() adds the third


def test_a_connection_locks_half_the_memory_unless_its_peer_is_old_or_it_streams(host, monkeypatch):
    class MR(pyverbs.MR):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            regions.add(self)

    def locked(conn):
        return sum(-(-mr.length // 4096) * 4 for mr in regions if mr.pd is conn.pd)

    regions = weakref.WeakSet()
    monkeypatch.setattr(native, "MR", MR)
    with pyverbs.listen(host, 0, keepalive=0.1) as listener:
        client, server = join(listener)
        for size in (16_384, 100_000):
            deliver(client, server, bytes(size))
        assert locked(client) == locked(server) == 104
        deliver(client, server, bytes(32_768))
        assert locked(client) == 104 + 68
        deadline = time.monotonic() + PATIENCE
        while locked(client) > 104 and time.monotonic() < deadline:
            assert pyverbs.wait([client], 0.05) == []
        assert locked(client) == 104 and deliver(client, server, pattern(32_768)) == pattern(32_768)
        accepted = in_thread(listener.accept, PATIENCE)
        with old_connection.connect(*listener.address):
            assert locked(accepted.result(PATIENCE)) == 196


def silent_client(listener):
    stranger = routed(listener.address)
    stranger.create_qp(qp_init())
    stranger.connect(ConnParam(private_data=Greeting(0).to_bytes()))
    return stranger


def test_each_stalled_handshake_makes_room_for_two_more(shm, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(handshake, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    with pyverbs.listen(shm, 0) as listener:
        strangers, answered = [silent_client(listener) for _ in range(30)], []
        while len(listener._acceptor._waiting) + len(listener._acceptor._answered) < len(strangers):
            assert not listener.ready()
        for _ in range(4):
            assert not listener.ready()
            answered.append(len(listener._acceptor._answered))
            clock[0] += 0.06
        assert answered == [4, 12, 28, 30]


def test_a_silent_client_gives_up_its_memory_to_a_healthy_one(shm, monkeypatch):
    def allocate(cmid):
        if listener._acceptor._answered:
            raise pyverbs.PyverbsRDMAError("no locked memory", 12)
        return handshake.Options.allocate(options, cmid)

    monkeypatch.setattr(handshake, "_EVICTED_AFTER", 0.1)
    with pyverbs.listen(shm, 0) as listener, silent_client(listener):
        options = listener._acceptor._options
        monkeypatch.setitem(vars(options), "allocate", allocate)
        while not listener._acceptor._answered:
            assert not listener.ready()
        assert deliver(*join(listener), b"alive") == b"alive"
