"""What travels in RDMA CM's messages. The port of a qualifier and the head of a rejection are the C library's."""

import struct

from pyverbs import RemoteBuffer
from pyverbs.dat._engine import arguments
from pyverbs.dat.errors import InvalidParameterError, LengthError

# The private data that InfiniBand and RoCE carry.
REQUEST_ROOM = 56
ACCEPT_ROOM = 196
REJECT_ROOM = 144

REJECTION = bytes([2, 0, 2, 0])  # DAT 2.0, provider 2.0: tells a program's refusal from the kernel's

_TRAILER = struct.Struct(">4sQI")  # the mark, and the address and key of the disconnect flag
_MARK = b"\xda\x7f\xb9\x01"  # its last byte is the version


def port_of(conn_qual: int) -> int:
    qualifier = arguments.integer(conn_qual, "conn_qual", 2**64 - 1)
    return qualifier if qualifier <= 0xFFFF else 33534 + qualifier % 32001


def private_bytes(data: object, room: int) -> bytes:
    try:
        view = memoryview(data)  # type: ignore[arg-type]
    except TypeError:
        raise InvalidParameterError(f"private_data must be bytes, not {type(data).__name__}") from None
    if view.nbytes > room:
        raise LengthError(f"private data is limited to {room} bytes here, and this has {view.nbytes}; send it later")
    return view.tobytes()


def fits_trailer(data: bytes, room: int) -> bool:
    return len(data) <= room - _TRAILER.size


def with_trailer(data: bytes, room: int, flag: RemoteBuffer) -> bytes:
    """The trailer takes the end of what would be padding."""
    return data.ljust(room - _TRAILER.size, b"\0") + _TRAILER.pack(_MARK, flag.addr, flag.rkey)


def without_trailer(data: bytes, room: int) -> tuple[bytes, RemoteBuffer | None]:
    start = room - _TRAILER.size
    if len(data) >= room:
        mark, address, key = _TRAILER.unpack_from(data, start)
        if mark == _MARK and address < 2**64 - 1:
            return data[:start].ljust(len(data), b"\0"), RemoteBuffer(address, 1, key)
    return data, None
