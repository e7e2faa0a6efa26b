"""Writes, reads and atomics through a connection."""

import sys

import pytest

import pyverbs
from tests.connection.peers import deliver, in_thread, join, pattern
from tests.support.pairs import PATIENCE


def test_write_and_read_need_nothing_of_the_peer(ends):
    client, server = ends
    memory = bytearray(10_000)
    remote = server.register(memory, remote_write=True, remote_read=True).remote()
    client.write(client.register(pattern(9000))[:], remote[1000:], PATIENCE)
    client.write(b"bare", remote, PATIENCE)
    client.write(b"", remote, PATIENCE)
    assert memory == b"bare" + bytes(996) + pattern(9000)
    copy = bytearray(10_000)
    client.read(copy, remote, PATIENCE)
    assert copy == memory
    with pytest.raises(pyverbs.BoundsError):
        client.write(b"long", remote[:3])
    assert deliver(client, server, b"alive") == b"alive"


@pytest.mark.need("atomics")
def test_atomics_from_many_threads(ends):
    client, server = ends
    counter = bytearray(8)
    remote = server.register(counter, atomic=True).remote()
    adders = [in_thread(lambda: [client.fetch_add(remote, 1, PATIENCE) for _ in range(10)]) for _ in range(4)]
    assert sorted(value for adder in adders for value in adder.result(PATIENCE)) == list(range(40))
    assert client.compare_swap(remote, 39, 7, PATIENCE) == client.compare_swap(remote, 40, 9, PATIENCE) == 40
    assert int.from_bytes(counter, sys.byteorder) == 9


def test_a_wrong_request_is_refused_and_harms_nothing(ends, lacks):
    client, server = ends
    remote = server.register(bytearray(16), remote_read=True).remote()
    mistakes = {
        "multiple of 8": lambda: client.fetch_add(remote[4:]),
        "needs 8 bytes": lambda: client.compare_swap(remote[:4], 0, 1),
        "add must be between": lambda: client.fetch_add(remote, 1 << 64),
        "remote must be RemoteBuffer": lambda: client.write(b"x", None),
        "read-only": lambda: client.read(b"x", remote),
        "another PD": lambda: client.read(server.register(bytearray(8)), remote),
    }
    if "atomics" in lacks:
        mistakes["has no atomics"] = lambda: client.fetch_add(remote)
    for cause, mistake in mistakes.items():
        with pytest.raises(pyverbs.PyverbsError, match=cause):
            mistake()
    assert deliver(client, server, b"alive") == b"alive"


@pytest.mark.parametrize("offered", ["read-only", "to another peer"])
def test_other_memory_is_out_of_reach(host, offered, lacks):
    with pyverbs.listen(host, 0) as listener:
        (client, server), (friend, friends_server) = join(listener), join(listener)
    with client, server, friend, friends_server:
        memory = bytearray(8)
        if offered == "read-only":
            remote = server.register(memory, remote_read=True).remote()
        else:
            remote = friends_server.register(memory, remote_write=True).remote()
        kind, cause = pyverbs.CompletionError, "remote_write=True"
        if "remote_errors" in lacks:
            kind, cause = ConnectionResetError, "memory that it may not"
        with pytest.raises(kind, match=cause):
            client.write(b"intruder", remote, PATIENCE)
        assert memory == bytes(8)
        for end in (client, server):
            with pytest.raises(ConnectionResetError):
                end.recv(PATIENCE)
        assert deliver(friend, friends_server, b"alive") == b"alive"


def test_requests_of_ones_own_complete_beside_messages(ends):
    client, server = ends
    memory = bytearray(4)
    remote = server.register(memory, remote_write=True).remote()
    source = client.pd.register(b"mine")
    for number in range(4):
        client.qp.write(source[number : number + 1], remote[number:], wr_id=number)
    assert deliver(client, server, b"after") == b"after"
    assert [client.completion(PATIENCE).wr_id for _ in range(4)] == [0, 1, 2, 3] and memory == b"mine"
