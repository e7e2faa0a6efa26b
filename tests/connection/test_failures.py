"""Peers that are absent, dead, foreign or lying, and calls that are cut short."""

import asyncio
import contextlib
import errno
import os
import select
import signal
import threading
import time

import pytest

import pyverbs
from pyverbs.cmid import ConnParam
from pyverbs.connection import greeting, handshake
from pyverbs.connection.greeting import Greeting, parse_greeting
from tests.compat import old_connection
from tests.connection import machine as wire
from tests.connection.peers import asleep, connected, connected_aio, deliver, forked, in_thread, join, pattern
from tests.core.cm.handshake import expect, listening, qp_init, routed
from tests.support.pairs import PATIENCE


@pytest.fixture
def listener(host):
    with pyverbs.listen(host, 0, max_message_size=100_000) as listener:
        yield listener


def request(listener, private_data):
    stranger = routed(listener.address)
    stranger.create_qp(qp_init())
    stranger.connect(ConnParam(private_data=private_data))
    return stranger


def test_nobody_listening_is_refused(listener):
    listener.close()
    with pytest.raises(ConnectionRefusedError, match="nobody listens"):
        pyverbs.connect(*listener.address, PATIENCE)
    with pytest.raises(pyverbs.ClosedError, match="listener is closed"):
        listener.accept()


def test_a_client_that_gave_up_does_not_trouble_the_listener(listener):
    with pytest.raises(TimeoutError, match="no client"):
        listener.accept(0)
    with pytest.raises(TimeoutError, match="did not accept"):
        pyverbs.connect(*listener.address, 0.3)
    assert deliver(*join(listener), b"alive") == b"alive"


@pytest.mark.parametrize("data", [b"", b"GET / HTTP/1.1\r\n", b"PYVC\x09" + bytes(9)])
def test_a_foreign_client_is_turned_away(listener, data):
    stranger = request(listener, data)
    accepted = in_thread(listener.accept, PATIENCE)
    assert parse_greeting(expect(stranger, "REJECTED").private_data).verdict == greeting.NOT_UNDERSTOOD
    with pyverbs.connect(*listener.address, PATIENCE) as client:
        assert deliver(client, accepted.result(PATIENCE), b"alive") == b"alive"


@pytest.mark.need("confirmation")
def test_stalled_clients_do_not_hold_up_the_rest(listener):
    stalled = [request(listener, Greeting(0).to_bytes()) for _ in range(handshake._AT_ONCE + 1)]
    assert deliver(*join(listener), b"alive") == b"alive"
    for stranger in stalled:
        stranger.close()


@pytest.mark.need("confirmation")
def test_a_full_backlog_refuses_at_once(host):
    with pyverbs.listen(host, 0, backlog=1) as listener:
        accepted = in_thread(listener.accept)
        with request(listener, Greeting(0).to_bytes()):
            while not listener._acceptor._answered:
                time.sleep(0.005)
            with pytest.raises(ConnectionRefusedError, match="backlog is full"):
                pyverbs.connect(*listener.address, PATIENCE)
    with pytest.raises(pyverbs.ClosedError):
        accepted.result(PATIENCE)


def test_a_listener_out_of_memory_says_so_and_lives_on(listener, monkeypatch):
    def exhausted(*_):
        raise pyverbs.PyverbsRDMAError("no locked memory", errno.ENOMEM)

    client = in_thread(pyverbs.connect, *listener.address, PATIENCE)
    with monkeypatch.context() as patch, pytest.raises(pyverbs.PyverbsRDMAError, match="no locked memory"):
        patch.setitem(vars(listener._acceptor._options), "allocate", exhausted)
        listener.accept(PATIENCE)
    with pytest.raises(ConnectionRefusedError, match="ulimit -l"):
        client.result(PATIENCE)
    assert deliver(*join(listener), b"alive") == b"alive"


def test_a_foreign_server_is_named(host):
    with listening(host) as stranger:
        client = in_thread(pyverbs.connect, *stranger.local_address, PATIENCE)
        with expect(stranger, "CONNECT_REQUEST").id as server:
            server.create_qp(qp_init())
            server.accept()
            with pytest.raises(pyverbs.ProtocolError, match="does not speak"):
                client.result(PATIENCE)


def raw(conn, *frames):
    for frame in frames:
        conn.qp.send(conn.register(frame), signaled=False)


def announce(length):
    return bytes((wire.ANNOUNCE, 0)) + length.to_bytes(8, "big")


@pytest.mark.parametrize(
    ("lie", "pattern"),
    [
        (lambda conn: raw(conn, b"SSH-2.0"), "protocol forbids"),
        (lambda conn: raw(conn, bytes(5000)), "frame of over 4098 bytes"),
        (lambda conn: raw(conn, announce(1 << 62)), "max_message_size is 100000"),
        (lambda conn: raw(conn, announce(50_000), bytes((wire.COMMIT, 0))), "before all its bytes"),
        pytest.param(
            lambda conn: conn.qp.send(conn.register(b"\1\0"), imm=1),
            "immediate data",
            marks=pytest.mark.need("immediate"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_liar_is_cut_off(listener, lie, pattern):
    client, server = join(listener)
    with client, server:
        client.send(b"true")
        lie(client)
        assert server.recv(PATIENCE) == b"true"
        with pytest.raises(pyverbs.ProtocolError, match=pattern):
            server.recv(PATIENCE)
        # The liar's own protocol may first hear the answer to an announcement that it knows nothing of.
        with pytest.raises(ConnectionError, match=r"was lost|not announced"):
            client.recv(PATIENCE)
    assert deliver(*join(listener), b"alive") == b"alive"


def test_an_offer_of_memory_that_is_not_there(listener, lacks):
    accepted = in_thread(listener.accept, PATIENCE)
    with old_connection.connect(*listener.address) as liar, accepted.result(PATIENCE) as server:
        received = in_thread(server.recv, PATIENCE)
        liar.announce(50_000)
        mr = liar.pd.register(bytes(50_000), remote_read=True)
        liar.qp.send(
            liar.pd.register(bytes((wire.OFFER, 0)) + wire.BODIES[wire.OFFER].pack(mr.buf + 1, 50_000, mr.rkey))
        )
        with pytest.raises(ConnectionResetError, match="was lost" if "remote_errors" in lacks else "REM_ACCESS_ERR"):
            received.result(PATIENCE)


@pytest.mark.isolated
@pytest.mark.parametrize("waiting", ["recv", "send"])
def test_a_killed_peer_ends_a_wait(listener, waiting):
    def victim():
        conn = pyverbs.connect(*address, PATIENCE)
        conn.send(b"last words")
        time.sleep(PATIENCE)

    address = listener.address
    with forked(victim) as pid, listener.accept(PATIENCE) as conn:
        assert conn.recv(PATIENCE) == b"last words"
        blocked = in_thread(conn.recv) if waiting == "recv" else in_thread(conn.send, bytes(50_000))
        asleep(blocked.thread)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(ConnectionResetError, match="was lost"):
            blocked.result(PATIENCE)


def test_a_peer_that_vanishes_without_a_word_is_found_by_probing(host, need):
    async def awaited():
        async with connected_aio(host, **impatient) as (client, server):
            client.qp.close()
            await server.recv(PATIENCE)

    def selected():
        with connected(host, **impatient) as (client, server):
            client.qp.close()
            while select.select([server], [], [], PATIENCE)[0]:
                with contextlib.suppress(TimeoutError):
                    server.recv(0)

    need("retries")
    impatient = {"ack_timeout": 14, "keepalive": 0.2}
    with pyverbs.listen(host, 0, **impatient) as listener:
        client, server = join(listener)
    with client, server:
        client.qp.close()  # as when its host dies: the connection manager says nothing
        for wait in (in_thread(server.recv), in_thread(asyncio.run, awaited()), in_thread(selected)):
            with pytest.raises(ConnectionResetError, match="does not answer"):
                wait.result(PATIENCE)


def test_a_close_wakes_every_waiting_thread(ends):
    client, server = ends
    blocked = [in_thread(client.recv), in_thread(client.recv), in_thread(client.send, bytes(50_000))]
    for call in blocked:
        asleep(call.thread)
    client.close()
    for call in blocked:
        with pytest.raises(pyverbs.ClosedError):
            call.result(PATIENCE)
    assert list(server) == []


def signal_once_asleep(number):
    main = threading.current_thread()
    in_thread(lambda: (asleep(main), time.sleep(0.02), signal.pthread_kill(main.ident, number)))


@pytest.mark.isolated
def test_ctrl_c_during_a_wait_does_no_harm(ends):
    client, server = ends
    for call in (client.recv, lambda: client.send(bytes(50_000))):
        signal_once_asleep(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            call()
    assert deliver(client, server, pattern(50_000)) == pattern(50_000)


@pytest.mark.isolated
def test_a_signal_handler_may_close_the_connection(ends):
    client, server = ends
    signal.signal(signal.SIGUSR1, lambda *_: client.close())
    signal_once_asleep(signal.SIGUSR1)
    with pytest.raises(pyverbs.ClosedError):
        client.recv(PATIENCE)
    assert list(server) == []


@pytest.mark.isolated
def test_a_forked_child_cannot_disturb_the_connection(ends):
    client, server = ends
    if not (pid := os.fork()):
        try:
            with pytest.raises(pyverbs.ClosedError):
                client.send(b"from the child")
            client.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    assert deliver(client, server, b"alive") == b"alive"
