"""The bytes that two connections exchange, as docs/wire-format.md describes them."""

import struct
from typing import Final, NamedTuple

from pyverbs.connection.errors import ProtocolError

MAGIC: Final = b"PYVC"
VERSION: Final = 1

HEADER_SIZE: Final = 2  # the kind, and the credits that the frame gives back
BODY_SIZE: Final = 4096
FRAME_SIZE: Final = HEADER_SIZE + BODY_SIZE
CREDITS: Final = 16
MOST_PARTS: Final = 8
SMALL_LIMIT: Final = MOST_PARTS * BODY_SIZE
LARGE_COST: Final = 2  # credits: the announcement, and its COMMIT or WITHDRAW
WINDOW: Final = 2  # offers that have not been taken
RECEIVES: Final = CREDITS + 10  # the rest is for the frames that cost no credit

MESSAGE: Final = 1
PART: Final = 2
CREDIT: Final = 3
ANNOUNCE: Final = 4
PULL: Final = 5
OFFER: Final = 6
TAKEN: Final = 7
COMMIT: Final = 8
WITHDRAW: Final = 9
CLOSE: Final = 10

_EMPTY = struct.Struct("")
BODIES: Final = {
    CREDIT: _EMPTY,
    ANNOUNCE: struct.Struct(">Q"),  # length
    PULL: struct.Struct(">Q"),  # which announcement, from 1
    OFFER: struct.Struct(">QII"),  # address, length, key
    TAKEN: _EMPTY,
    COMMIT: _EMPTY,
    WITHDRAW: _EMPTY,
    CLOSE: _EMPTY,
}

WELCOME: Final = 0
NOT_UNDERSTOOD: Final = 1
BUSY: Final = 2
NO_RESOURCES: Final = 3

_GREETING = struct.Struct(">4sBBQ")


class Greeting(NamedTuple):
    """The private data of a request, a reply or a rejection."""

    max_message_size: int
    verdict: int = WELCOME

    def to_bytes(self) -> bytes:
        return _GREETING.pack(MAGIC, VERSION, self.verdict, self.max_message_size)


def parse_greeting(data: bytes, peer: str = "the peer") -> Greeting:
    """Ignores what follows the greeting: InfiniBand and RoCE pad it."""
    if len(data) < _GREETING.size or not data.startswith(MAGIC):
        raise ProtocolError(f"{peer} does not speak pyverbs' message protocol; check the port, or use pyverbs.cmid")
    _, version, verdict, limit = _GREETING.unpack_from(data)
    if version != VERSION:
        raise ProtocolError(
            f"{peer} speaks version {version} of the message protocol and this side {VERSION}; upgrade the older one"
        )
    return Greeting(limit, verdict)
