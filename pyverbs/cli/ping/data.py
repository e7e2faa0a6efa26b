"""The data that crosses the connection, and its checks."""

import hashlib

from pyverbs.cli.common.output import CommandError

COUNTER_SIZE = 8  # the server's buffer is a counter for the atomics, then room for one message
_SHIFTS = 251


class Messages:
    """Message `n` is a window on one random string, shifted with `n`: stale or misplaced data does not match."""

    def __init__(self, seed: bytes, size: int) -> None:
        self.size = size
        self.pool = hashlib.shake_128(seed).digest(size + _SHIFTS)

    def span(self, number: int) -> slice:
        return slice(number % _SHIFTS, number % _SHIFTS + self.size)

    def verify(self, received: bytes | bytearray, number: int, what: str) -> None:
        expected = self.pool[self.span(number)]
        if len(received) != self.size:
            raise CommandError(f"corrupt data in {what}: it has {len(received)} bytes, not {self.size}")
        if received != expected:
            at = next(i for i in range(self.size) if received[i] != expected[i])
            raise CommandError(f"corrupt data in {what}: byte {at} is {received[at]:#04x}, not {expected[at]:#04x}")


def verify_counter(found: int, expected: int, what: str) -> None:
    if found != expected:
        raise CommandError(f"corrupt data in {what}: the counter is {found}, not {expected}")
