"""Messages between two blocking connections."""

import array
import os
import resource
import tracemalloc

import pytest

import pyverbs
from tests.connection import machine as wire
from tests.connection.peers import connected, deliver, descriptors, in_thread, join, pattern
from tests.support.pairs import PATIENCE

SIZES = [0, 1, 126, 127, 4095, 4096, 4097, 8192, 16384, 16385, 32768, 32769, 40_000, 300_001]


def test_each_size_arrives_whole_and_in_order(ends, small_pieces):
    client, server = ends
    messages = [pattern(size, size) for size in SIZES * 2]
    sent = in_thread(lambda: [client.send(message, PATIENCE) for message in messages])
    buffer = bytearray(max(SIZES))
    received = [server.recv(PATIENCE) for _ in SIZES] + [buffer[: server.recv_into(buffer, PATIENCE)] for _ in SIZES]
    sent.result(PATIENCE)
    assert received == messages and {type(message) for message in received[: len(SIZES)]} == {bytes}


def test_any_contiguous_buffer_will_do(shm):
    import numpy as np

    with connected(shm) as (client, server):
        for source in (np.arange(60_000.0).reshape(200, 300), np.asfortranarray(np.eye(3, 5)), np.zeros((0, 3))):
            target = np.empty_like(source)
            sent = in_thread(client.send, source)
            assert server.recv_into(target, PATIENCE) == source.nbytes
            sent.result(PATIENCE)
            assert (target == source).all()
        assert deliver(client, server, array.array("H", [257])) == b"\1\1"
        for wrong, problem in ((np.arange(9)[::2], "not contiguous"), (np.array([None]), "Python objects")):
            with pytest.raises(ValueError, match=problem):
                client.send(wrong)


def test_wrong_arguments_lose_nothing(ends):
    client, server = ends
    client.send(b"kept")
    with pytest.raises(TypeError, match="encode"):
        client.send("text")
    with pytest.raises(ValueError, match="timeout must be 0 or more"):
        client.send(b"unsent", -1)
    with pytest.raises(TypeError, match="timeout must be a number"):
        server.recv("1")
    with pytest.raises(ValueError, match="read-only"):
        server.recv_into(b"1234")
    with pytest.raises(pyverbs.BufferTooShortError) as caught:
        server.recv_into(bytearray(3), PATIENCE)
    assert caught.value.size == 4 and server.recv(0) == b"kept"
    with pytest.raises(TimeoutError):
        server.recv(0.01)


def test_the_sender_knows_the_receivers_limit(host):
    with connected(host, max_message_size=10) as (client, server):
        with pytest.raises(ValueError, match=r"11 bytes, and the max_message_size of .* is 10"):
            client.send(bytes(11))
        assert deliver(client, server, bytes(10)) == bytes(10)
        assert deliver(server, client, bytes(11)) == bytes(11)


def test_a_fast_sender_waits_for_a_slow_receiver(ends):
    client, server = ends
    for number in range(wire.CREDITS):
        client.send(bytes([number]), PATIENCE)
    with pytest.raises(TimeoutError, match="not sent"):
        client.send(b"one too many", 0.05)
    sent = in_thread(lambda: [client.send(bytes([number]), PATIENCE) for number in range(wire.CREDITS, 100)])
    assert [server.recv(PATIENCE)[0] for _ in range(100)] == list(range(100))
    sent.result(PATIENCE)


def test_a_large_send_that_times_out_is_never_delivered(ends):
    client, server = ends
    data = bytearray(100_000)
    for _ in range(wire.CREDITS):
        with pytest.raises(TimeoutError):
            client.send(data, 0)
    data.clear()  # nothing holds it
    assert deliver(client, server, b"next") == b"next"


def test_a_large_message_survives_any_number_of_timeouts(ends, small_pieces):
    client, server = ends
    message, spoiled = pattern(200_000), []
    sent = in_thread(client.send, message, PATIENCE)
    while True:
        buffer = bytearray(len(message))
        try:
            server.recv_into(buffer, 0)
            break
        except TimeoutError:
            if any(buffer[:100]):
                spoiled.append(buffer)
                buffer[:] = b""
    sent.result(PATIENCE)
    assert buffer == message and spoiled


def test_one_thread_sends_while_another_receives(ends, small_pieces):
    messages = [pattern(size, number) for number, size in enumerate([5, 9000, 70_000] * 5)]
    senders = [in_thread(lambda end=end: [end.send(message, PATIENCE) for message in messages]) for end in ends]
    receivers = [in_thread(lambda end=end: [end.recv(PATIENCE) for _ in messages]) for end in ends]
    assert [receiver.result(2 * PATIENCE) for receiver in receivers] == [messages, messages]
    for sender in senders:
        sender.result(PATIENCE)


def test_messages_outlast_a_clean_close(ends):
    client, server = ends
    messages = [b"", b"one", pattern(9000)]
    for message in messages:
        client.send(message)
    client.close()
    assert list(server) == messages
    with pytest.raises(EOFError):
        server.recv()
    with pytest.raises(BrokenPipeError):
        server.send(b"late")
    for call in (client.recv, lambda: client.send(b""), lambda: client.register(bytearray(1))):
        with pytest.raises(pyverbs.ClosedError, match="connection is closed"):
            call()


@pytest.mark.parametrize(("bound", "dialed"), [("::1", "::1"), ("::", "127.0.0.1"), ("", "localhost"), (None, "0")])
def test_addresses_are_those_of_sockets(shm, bound, dialed):
    with pyverbs.listen(bound, 0) as listener:
        client, server = join(listener, dialed)
    with client, server:
        assert client.peer_address[1] == listener.address[1] != 0
        assert server.peer_address == client.local_address
        assert deliver(client, server, b"hello") == b"hello"


def test_large_messages_are_not_copied(shm):
    message, buffer = pattern(8 << 20), bytearray(8 << 20)
    with connected(shm) as (client, server):
        tracemalloc.start()
        try:
            sent = in_thread(lambda: [client.send(message) for _ in range(2)])
            server.recv_into(buffer, PATIENCE)
            into = tracemalloc.get_traced_memory()[1]
            received = server.recv(PATIENCE)
            fresh = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        sent.result(PATIENCE)
    assert buffer == received == message
    assert into < 1 << 20 and fresh < 9 << 20


@pytest.mark.parametrize("size", [16_384, 20_000, 50_001])
def test_memory_that_cannot_be_registered_is_copied(ends, no_locked_memory, size):
    refused = no_locked_memory()
    sent = in_thread(lambda: [ends[0].send(pattern(size, number), PATIENCE) for number in range(3)])
    assert [ends[1].recv(PATIENCE) for _ in range(3)] == [pattern(size, number) for number in range(3)]
    sent.result(PATIENCE)
    assert refused or size == 16_384


@pytest.mark.isolated
def test_the_usual_locked_memory_limit_is_enough(host, device):
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (8 << 20, 8 << 20))
    if os.getuid() == 0:  # root may lock any amount
        os.setgid(65534)
        os.setuid(65534)
    message = pattern(9 << 20)
    with connected(host) as (client, server):
        assert deliver(client, server, message) == message
        if device == "shm0":  # which locks nothing
            return
        hoard = []
        with pytest.raises(pyverbs.PyverbsRDMAError, match="ulimit -l"):
            while len(hoard) < 256:
                hoard.append(client.register(bytearray(32 << 10)))
        assert deliver(client, server, message[:100_000]) == message[:100_000]


@pytest.mark.parametrize("close", [True, False])
def test_nothing_is_left_of_a_connection(host, close):
    with pyverbs.listen(host, 0) as listener:
        counts = []
        for _ in range(3):
            ends = join(listener)
            deliver(*ends, bytes(50_000))
            for end in ends * close:
                end.close()
            ends = end = None
            counts.append(descriptors())
    assert counts[2] <= counts[0]


def test_importing_pyverbs_loads_no_connection(run_python):
    result = run_python("""
        import sys, pyverbs
        print(sorted({"pyverbs.connection", "pyverbs.cmid", "asyncio"} & set(sys.modules)))
        pyverbs.connect
        print("asyncio" in sys.modules, pyverbs.aio.connect.__name__)
    """)
    assert (result.stdout, result.stderr) == ("[]\nFalse connect\n", "")
