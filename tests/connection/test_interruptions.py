"""Ctrl-C, a finalizer, a signal handler or a fork, before each bytecode of a call in turn."""

import asyncio
import contextlib
import itertools
import os
import random
import signal
import sys

import pytest

import pyverbs
from tests.connection.peers import connected, deliver, in_thread, join, pattern
from tests.support.pairs import PATIENCE

PACKAGE = pyverbs.__path__[0]
SIZES = [10, 20_000, 40_000]


class Interruption:
    """Calls action() before the package's bytecode number `at`, in this thread. Ends a KeyboardInterrupt."""

    def __init__(self, at, action):
        self.left, self.action, self.where = at, action, None

    def _trace(self, frame, event, _):
        if self.where or not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        frame.f_trace_opcodes = True
        self.left -= event == "opcode"
        if self.left < 0:
            self.where = frame.f_code.co_name
            self.action()
        return self._trace

    def __enter__(self):
        self._before = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this once, in settrace()
        sys.settrace(self._trace)
        return self

    def __exit__(self, kind, *_):
        sys.settrace(self._before)
        return kind is KeyboardInterrupt


def ctrl_c():
    raise KeyboardInterrupt


@pytest.fixture
def each_bytecode(device):
    """Gives interruptions, each later than the last, until one comes too late. A slow device gets a sample."""

    def interruptions(action):
        for at in itertools.count(0, 1 if device == "shm0" else 37):
            yield (interruption := Interruption(at, action))
            if not interruption.where:
                assert at > 0
                return

    return interruptions


def until_the_end(conn):
    return list(iter(lambda: conn.recv(PATIENCE), b"end"))


@pytest.mark.parametrize("size", SIZES)
def test_an_interrupted_send_is_whole_or_absent(ends, each_bytecode, size):
    client, server = ends
    for number, interruption in enumerate(each_bytecode(ctrl_c)):
        message, received = bytearray(pattern(size, number)), in_thread(until_the_end, server)
        with interruption:
            client.send(message, PATIENCE)
        client.send(b"end", PATIENCE)
        got = received.result(PATIENCE)
        assert got == [message] or (got == [] and interruption.where)


@pytest.mark.parametrize("into", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_an_interrupted_receive_loses_only_what_it_was_returning(ends, each_bytecode, size, into):
    (client, server), losses = ends, []
    for number, interruption in enumerate(each_bytecode(ctrl_c)):
        message, buffer, got = pattern(size, number), bytearray(size), []
        sent = in_thread(lambda m=message: [client.send(each, PATIENCE) for each in (m, b"end")])
        with interruption:
            got.append(buffer[: server.recv_into(buffer, PATIENCE)] if into else server.recv(PATIENCE))
        got += until_the_end(server)
        sent.result(PATIENCE)
        assert got in ([message], [])
        losses += [interruption.where] * (not got)
    assert losses in ([], ["recv"], ["recv_into"])


@pytest.mark.parametrize("size", SIZES)
def test_a_send_from_a_finalizer_arrives_or_raises(ends, each_bytecode, size):
    def intrude():
        try:
            client.send(b"intruder", PATIENCE)
            expected.append(b"intruder")
        except pyverbs.PyverbsUserError as error:
            assert "signal handler or a finalizer" in str(error) and size > 32768

    client, server = ends
    for number, interruption in enumerate(each_bytecode(intrude)):
        expected, received = [pattern(size, number)], in_thread(until_the_end, server)
        with interruption:
            client.send(expected[0], PATIENCE)
        client.send(b"end", PATIENCE)
        assert sorted(received.result(PATIENCE)) == sorted(expected)


@pytest.mark.parametrize("size", SIZES)
def test_a_receive_from_a_finalizer_takes_a_whole_message_or_raises(ends, each_bytecode, size):
    def intrude():
        with contextlib.suppress(pyverbs.PyverbsUserError):
            got.append(server.recv(PATIENCE))

    client, server = ends
    for number, interruption in enumerate(each_bytecode(intrude)):
        messages, got = [pattern(size, number), b"second"], []
        sent = in_thread(lambda both=messages: [client.send(each, PATIENCE) for each in (*both, b"end")])
        with interruption:
            got.append(server.recv(PATIENCE))
        assert sorted(got + until_the_end(server)) == sorted(messages)
        sent.result(PATIENCE)


@pytest.mark.parametrize("size", [10, 40_000])
@pytest.mark.parametrize("victim", ["send", "recv_into"])
def test_an_interrupted_task_leaves_its_connection_whole(host, each_bytecode, size, victim):
    """The peer is a thread, which is not traced."""

    async def main():
        connecting = asyncio.create_task(pyverbs.aio.connect(*listener.address, PATIENCE))
        with await asyncio.to_thread(listener.accept, PATIENCE) as peer:
            async with await connecting as conn:
                for number, interruption in enumerate(each_bytecode(ctrl_c)):
                    await (send if victim == "send" else receive)(conn, peer, pattern(size, number), interruption)

    async def send(conn, peer, message, interruption):
        received = in_thread(until_the_end, peer)
        with interruption:
            await conn.send(message, PATIENCE)
        await conn.send(b"end", PATIENCE)
        assert received.result(PATIENCE) in ([message], [] if interruption.where else None)

    async def receive(conn, peer, message, interruption):
        buffer, got = bytearray(size), []
        sent = in_thread(lambda: [peer.send(each, PATIENCE) for each in (message, b"end")])
        with interruption:
            got.append(buffer[: await conn.recv_into(buffer, PATIENCE)])
        while (following := await conn.recv(PATIENCE)) != b"end":
            got.append(following)
        sent.result(PATIENCE)
        assert got == [message] or (got == [] and interruption.where == "recv_into")

    with pyverbs.listen(host, 0) as listener, contextlib.closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(main())
        while not task.done():
            with contextlib.suppress(KeyboardInterrupt):  # one that came in a callback of the loop
                loop.run_until_complete(task)
        task.result()


def test_an_interrupted_close_can_be_finished(host, each_bytecode):
    with pyverbs.listen(host, 0) as listener:
        for interruption in each_bytecode(ctrl_c):
            client, server = join(listener)
            client.send(b"last")
            with interruption:
                client.close()
            client.close()
            assert client.pd.closed and list(server) == [b"last"]
            server.close()


def test_an_interrupted_accept_leaves_the_listener_whole(shm):
    with pyverbs.listen(shm, 0) as listener:
        for at in itertools.count(0, 29):
            client, servers = in_thread(pyverbs.connect, *listener.address, PATIENCE), []
            with Interruption(at, ctrl_c) as interruption:
                servers.append(listener.accept(PATIENCE))
            while not client.done() or listener.ready():  # that client is served, or told
                with contextlib.suppress(TimeoutError):
                    servers.append(listener.accept(0.001))
            with contextlib.suppress(ConnectionError), client.result() as conn:
                conn.send(b"hello")
                while not (conn.ready() or servers):
                    with contextlib.suppress(TimeoutError):
                        servers.append(listener.accept(0.001))
                assert conn.ready() or servers[0].recv(PATIENCE) == b"hello"
            if not interruption.where:
                break
        assert at > 500 and deliver(*join(listener), b"alive") == b"alive"


@pytest.mark.isolated
def test_real_signals_at_random_moments(shm, small_pieces):
    """They also reach the compiled waits, where a trace function does not."""

    def alarm(_, frame):
        if frame.f_code.co_filename.startswith(PACKAGE):
            raise KeyboardInterrupt

    def numbered(number):
        return number.to_bytes(2, "big") + pattern(SIZES[number % 3] * 2, number)

    signal.signal(signal.SIGALRM, alarm)
    got, interruptions, buffer, delay = [], 0, bytearray(100_000), random.Random(1).uniform
    with connected(shm) as (client, server):
        sent = in_thread(lambda: [client.send(numbered(number), PATIENCE) for number in range(300)] and client.close())
        with contextlib.suppress(EOFError):
            while True:
                try:
                    signal.setitimer(signal.ITIMER_REAL, delay(1e-5, 3e-4))
                    got.append(buffer[: server.recv_into(buffer, PATIENCE)])
                except KeyboardInterrupt:
                    interruptions += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        sent.result(PATIENCE)
    numbers = [int.from_bytes(message[:2], "big") for message in got]
    assert got == [*map(numbered, sorted(set(numbers)))]
    assert interruptions > 0 and len(got) + interruptions >= 300


@pytest.mark.isolated
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_other_threads_are_inside(host):
    def child():
        for call in (client.recv, lambda: client.send(b"from the child"), client.fileno, listener.accept):
            with pytest.raises(pyverbs.ClosedError):
                call()
        assert pyverbs.wait([client, listener]) == [client, listener]
        client.close(), server.abort(), listener.close()

    def echo():
        for message in server:
            server.send(message)

    def chatter():
        for number in itertools.count():
            client.send(message := pattern(SIZES[number % 3], number), PATIENCE)
            assert client.recv(PATIENCE) == message
            if forks == 5:
                return client.close()

    with pyverbs.listen(host, 0) as listener:
        (client, server), forks = join(listener), 0
        assert pyverbs.wait([client, listener], 0) == []
        threads = in_thread(echo), in_thread(chatter)
        while forks < 5:
            if not (pid := os.fork()):
                try:
                    signal.alarm(PATIENCE)
                    child()
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(pid, 0)[1] == 0
            forks += 1
        for thread in threads:
            thread.result(PATIENCE)
        assert deliver(*join(listener), b"alive") == b"alive"


def test_news_that_was_lost_to_an_interruption_is_found_by_a_probe(host, need, monkeypatch):
    def poll(channel):
        if real_poll(channel):
            raise KeyboardInterrupt

    need("retries")
    real_poll = pyverbs.cmid.CMEventChannel.poll
    with connected(host, keepalive=None, ack_timeout=14) as (client, server):
        client.abort()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(pyverbs.cmid.CMEventChannel, "poll", poll)
            server.recv(PATIENCE)
        with pytest.raises(ConnectionResetError):
            server.recv(PATIENCE)
