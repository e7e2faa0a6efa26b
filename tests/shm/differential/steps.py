"""What a program is made of. Steps name memory by offset and keys by role, so they suit any device."""

from typing import NamedTuple

# Each side's memory has three zones, so that no two transfers of one step race.
ZONE = 72 << 10
SOURCE, TARGET, LANDING = 0, ZONE, 2 * ZONE  # what is sent; what the peer reaches; receives and fetched data
SMALL = range(TARGET + 4096, TARGET + 8192)  # the region "small", and the window
QKEY = 0x1234
GRH = 40
DEPTH = 31  # one less than a power of two, which soft-RoCE would round up to


class Piece(NamedTuple):
    key: str
    offset: int
    length: int


class Request(NamedTuple):
    wr_id: int
    opcode: int
    flags: int
    pieces: list[Piece]
    key: str
    offset: int
    operand: int  # the immediate data, an atomic's operand, a datagram's Q_Key or a window's access


class Post(NamedTuple):
    side: int
    requests: list[Request]
    fault: str | None = None  # what is wrong with one of them, or with its receive


class Receive(NamedTuple):
    side: int
    wr_id: int
    pieces: list[Piece]


class Modify(NamedTuple):
    side: int
    state: int
    mask: int
    values: dict[str, int]


class Reconnect(NamedTuple):
    """Takes new QPs to `state`. `values` are attributes that differ from the usual ones."""

    qp_type: int
    shared: bool  # whether each has an SRQ
    state: int
    values: dict[str, int]
