"""Threads that share one connection. `make test` also runs this under AddressSanitizer, and with no GIL."""

import contextlib
import itertools
import random
import sys

import pytest

import pyverbs
from tests.connection.peers import in_thread, join, pattern
from tests.support.pairs import PATIENCE

pytestmark = pytest.mark.isolated

SIZES = [2, 200, 5000, 20_000, 70_000]
ENDED = (pyverbs.ClosedError, EOFError, ConnectionError)


def numbered(number):
    return number.to_bytes(2, "big") + pattern(SIZES[number % len(SIZES)] - 2, number)


def receive(conn, got):
    """Takes turns between the two calls and three timeouts, so that threads hand large messages on half-way."""
    buffer = bytearray(max(SIZES))
    for into, timeout in itertools.cycle(itertools.product((False, True), (0, 0.001, PATIENCE))):
        with contextlib.suppress(TimeoutError):
            got.append(bytes(buffer[: conn.recv_into(buffer, timeout)]) if into else conn.recv(timeout))


def test_each_message_reaches_one_of_many_receivers(shm, small_pieces):
    def send(numbers):
        for number in numbers:
            with contextlib.suppress(TimeoutError):
                client.send(numbered(number), 0.001)
                continue
            client.send(numbered(number), PATIENCE)

    sys.setswitchinterval(1e-5)
    with pyverbs.listen(shm, 0) as listener:
        (client, server), got = join(listener), []
    server.fileno()
    receivers = [in_thread(receive, server, got) for _ in range(3)]
    for sender in [in_thread(send, range(first, 600, 3)) for first in range(3)]:
        sender.result(2 * PATIENCE)
    client.close()
    assert [type(receiver.exception(PATIENCE)) for receiver in receivers] == [pyverbs.connection.EndOfMessagesError] * 3
    assert sorted(got) == [*map(numbered, range(600))]


@pytest.mark.parametrize("ending", ["close", "abort", "pd"])
def test_an_end_at_any_moment_ends_every_call(shm, small_pieces, ending):
    def forever(call):
        for number in itertools.count():
            call(number % 1000)

    sys.setswitchinterval(1e-5)
    with pyverbs.listen(shm, 0, ack_timeout=14, keepalive=0.1) as listener:
        for wanted in random.Random(3).choices(range(20), k=2 if ending == "pd" else 12):
            (client, server), got = join(listener), []
            remote = server.register(bytearray(8), remote_write=True).remote()
            calls = [
                *(in_thread(receive, end, got) for end in (client, server)),
                *(in_thread(forever, lambda n, end=end: end.send(numbered(n))) for end in (client, server)),
                in_thread(forever, lambda _, end=client, remote=remote: end.write(b"8 bytes.", remote)),
            ]
            while len(got) < wanted:
                pyverbs.wait([client], 0.001)
            (client.pd.close if ending == "pd" else getattr(client, ending))()
            for call in calls:
                with pytest.raises(ENDED):
                    call.result(PATIENCE)
            assert all(message == numbered(int.from_bytes(message[:2], "big")) for message in got)
            client.abort(), server.abort()
