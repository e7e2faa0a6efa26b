"""How a reader learns, with no help from the sender's CPU, that an object is still on offer.

Each object has a random token in a table that stays registered. A key alone would not do: an object's memory may stay
registered after Ray has freed the object, and a device may give a revoked key to new memory.
"""

import os
from collections import deque
from typing import NamedTuple

from pyverbs import transfer
from pyverbs.integrations.ray.spans import Span, gather

TOKEN_SIZE = 16

_SLOTS = 1024  # in a table


class Lease(NamedTuple):
    slot: bytes  # of a RemoteRegion
    token: bytes


class Leases:
    """Any thread may call any method."""

    def __init__(self, engine: transfer.Engine) -> None:
        self._engine = engine
        self._free: deque[tuple[memoryview, Span]] = deque()
        self._granted: dict[bytes, tuple[memoryview, Span]] = {}

    def grant(self) -> Lease:
        token = os.urandom(TOKEN_SIZE)
        memory, span = self._granted[token] = self._take_slot()
        memory[:] = token
        return Lease(gather([span]).to_bytes(), token)

    def revoke(self, lease: Lease) -> None:
        memory, span = self._granted.pop(lease.token)
        memory[:] = bytes(TOKEN_SIZE)
        self._free.append((memory, span))

    def _take_slot(self) -> tuple[memoryview, Span]:
        while True:
            try:
                return self._free.pop()
            except IndexError:
                table = memoryview(bytearray(_SLOTS * TOKEN_SIZE))
                remote = self._engine.register(table, remote_read=True).remote()
                starts = range(0, len(table), TOKEN_SIZE)
                self._free.extend([(table[at : at + TOKEN_SIZE], Span(remote, at, TOKEN_SIZE)) for at in starts])
