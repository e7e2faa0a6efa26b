"""An input, read as a series of choices."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Script:
    """It is false once it is used up, and then gives zeros."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, count: int) -> bytes:
        start, self._at = self._at, self._at + count
        return self._data[start : self._at].ljust(count, b"\0")

    def rest(self) -> bytes:
        return self.take(max(0, len(self._data) - self._at))

    def number(self, size: int = 1) -> int:
        return int.from_bytes(self.take(size), "big")

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.number() % len(choices)]

    def damaged(self, packet: bytes, reach: int = 64) -> bytes:
        """`packet`, perhaps with a few of its first bytes changed, and perhaps cut or lengthened."""
        changed, how = bytearray(packet), self.number()
        for _ in range(how & 3 if packet else 0):
            changed[self.number() % min(reach, len(changed))] = self.number()
        if how >= 0xF0:
            size = self.number(2) % (len(packet) + 8)
            changed = changed[:size].ljust(size, b"\0")
        return bytes(changed)
