"""A peer that runs the release exchanges every size of message with this code, either way round."""

import random

import pytest

import pyverbs
from pyverbs.cmid import RefusedError
from tests.compat import old_connection
from tests.connection.peers import in_thread
from tests.support.pairs import PATIENCE

SIZES = [0, 1, 4095, 4096, 4097, 32768, 32769, 1 << 20, *[64] * 20]


@pytest.fixture(params=["old client", "old server"])
def ends(request, host):
    if request.param == "old client":
        with pyverbs.listen(host, 0, max_message_size=0x123456) as listener:
            accepted = in_thread(listener.accept, PATIENCE)
            old, new = old_connection.connect(*listener.address), accepted.result(PATIENCE)
    else:
        with old_connection.listener(host) as listening:
            connected = in_thread(pyverbs.connect, *listening.local_address, PATIENCE, max_message_size=0x123456)
            old, new = old_connection.accept(listening), connected.result(PATIENCE)
    with old:
        assert old.cmid.private_data[:14] == bytes.fromhex("50595643 01 00 0000000000123456")
        yield old, new
        new.close(0)


def test_messages_from_the_release(ends):
    old, new = ends
    messages = [random.Random(size).randbytes(size) for size in SIZES]
    received = in_thread(lambda: [bytes(message) for message in new])
    old.announce(40000)
    old.put(old_connection.WITHDRAW)
    for message in messages:
        old.send(message)
    parted = in_thread(old.say_goodbye)  # a kernel reports its end only once the peer has disconnected too
    assert received.result(PATIENCE) == messages
    new.close()
    parted.result(PATIENCE)


def test_messages_to_the_release(ends):
    old, new = ends
    messages = [random.Random(size).randbytes(size) for size in SIZES]
    sent = in_thread(lambda: [new.send(message, PATIENCE) for message in messages])
    assert [old.recv() for _ in messages] == messages
    sent.result(PATIENCE)
    closed = in_thread(new.close)
    assert old.get(old_connection.CLOSE) == (old_connection.CLOSE, b"")
    old.cmid.disconnect(timeout=PATIENCE)
    closed.result(PATIENCE)


def test_a_rejection_is_one_that_the_release_reads(host):
    with pyverbs.listen(host, 0) as listener:
        accepted = in_thread(listener.accept, PATIENCE)
        old = old_connection.OldConnection(old_connection.resolved(*listener.address))
        with old, pytest.raises(RefusedError) as caught:
            old.cmid.connect(old_connection.parameters(b"HTTP/1.1 200 OK"), timeout=PATIENCE)
        with old_connection.connect(*listener.address):
            accepted.result(PATIENCE).close(0)
    assert caught.value.private_data.startswith(b"PYVC\x01\x01")
