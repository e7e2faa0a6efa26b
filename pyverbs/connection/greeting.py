"""The private data of a request, a reply or a rejection, as docs/reference/wire-format.md describes it."""

import struct
from typing import Final, NamedTuple

from pyverbs.connection.datapath.native import REVISION
from pyverbs.connection.errors import ProtocolError

MAGIC: Final = b"PYVC"
VERSION: Final = 1

WELCOME: Final = 0
NOT_UNDERSTOOD: Final = 1
BUSY: Final = 2
NO_RESOURCES: Final = 3

_LAYOUT = struct.Struct(">4sBBQB")


class Greeting(NamedTuple):
    max_message_size: int
    verdict: int = WELCOME
    revision: int = REVISION

    def to_bytes(self) -> bytes:
        return _LAYOUT.pack(MAGIC, VERSION, self.verdict, self.max_message_size, self.revision)


def parse_greeting(data: bytes, peer: str = "the peer") -> Greeting:
    """Revision 0 ends before the last byte. InfiniBand and RoCE pad a greeting with zeros, and iWARP does not."""
    if len(data) < _LAYOUT.size - 1 or not data.startswith(MAGIC):
        raise ProtocolError(f"{peer} does not speak pyverbs' message protocol; check the port, or use pyverbs.cmid")
    _, version, verdict, limit, revision = _LAYOUT.unpack_from(data + b"\0")
    if version != VERSION:
        raise ProtocolError(
            f"{peer} speaks version {version} of the message protocol and this side {VERSION}; upgrade the older one"
        )
    return Greeting(limit, verdict, revision)
