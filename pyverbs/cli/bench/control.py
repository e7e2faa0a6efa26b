"""What the two sides tell each other, beside the QP that is measured. Nothing from the peer is trusted.

client             server
HELLO    ->                     the range of buffer sizes that will do, and the client's QP
         <- WELCOME             the server's QP and buffer
FILL     ->                     the data with which a measurement begins
         <- READY
ROUND    ->                     what the client is about to post; also a sign of life
         <- READY
CHECK    ->
         <- CHECKSUM            of what the measurement left in the server's buffer
DONE     ->

Where the QPs connect through RDMA CM, CM_HELLO and CM_WELCOME take the place of the first two. The client then connects
to the port that CM_WELCOME names. Over TCP the same two come first, with no port. Each side then sends JOIN, with what
its QP can do and its endpoint.

With --pages, each measurement begins with PAGES, which the server answers with OFFER: its engine's port and secret, its
devices and a region. READY is then the sign of life both ways, and CHECK covers the whole region.
"""

import struct
from enum import IntEnum
from typing import Any

import pyverbs
from pyverbs.cli.common.control import MAX_BODY, ControlChannel

MAX_SIZE = 1 << 30
MAX_ROUND = 1_000_000  # messages
MAX_PAGES = 1 << 20  # a job
MAX_SPIN_US = 1_000_000
PATTERN_SIZE = 251  # a prime, so that data which lands a power of two away does not match


class Kind(IntEnum):
    HELLO = 1
    WELCOME = 2
    FILL = 3
    ROUND = 4
    READY = 5
    CHECK = 6
    CHECKSUM = 7
    DONE = 8
    CM_HELLO = 9
    CM_WELCOME = 10
    PAGES = 11
    OFFER = 12
    JOIN = 13


class Role(IntEnum):
    """What the server does during a round."""

    IDLE = 0
    ECHO = 1
    RECEIVE = 2


_ENDPOINT, _BUFFER = f"{pyverbs.Endpoint.SIZE}s", f"{pyverbs.RemoteBuffer.SIZE}s"
_LAYOUTS = {
    Kind.HELLO: f">III{_ENDPOINT}",  # the least and the most bytes, microseconds to spin
    Kind.WELCOME: f">?64s{_ENDPOINT}{_BUFFER}",  # whether it has atomics, its device's name
    Kind.CM_HELLO: ">III",
    Kind.CM_WELCOME: f">?64sHI{_BUFFER}",  # in place of an endpoint: a port, and the most sends that a round may have
    Kind.PAGES: ">II?",  # pages a job, bytes a page, whether they are to be read
    Kind.FILL: f">I{PATTERN_SIZE}s",  # bytes to fill, the pattern
    Kind.ROUND: ">BII",  # a Role, bytes a message, messages
    Kind.CHECK: ">I",  # bytes to sum
    Kind.CHECKSUM: ">I",
}


class Control(ControlChannel):
    COMMAND, VERSION = "bench", 1
    MAX_MESSAGE = 2 * MAX_BODY

    def send_fields(self, kind: Kind, *fields: object) -> None:
        self.send(kind, struct.pack(_LAYOUTS.get(kind, ""), *fields))

    def receive_fields(self, *expected: Kind) -> tuple[Kind, tuple[Any, ...]]:
        kind, body = self.receive(*expected)
        try:
            return kind, struct.unpack(_LAYOUTS.get(kind, ""), body)
        except struct.error as error:
            raise self.peer_error(f"sent a malformed {kind.name}: {error}") from None

    def request(self, kind: Kind, *fields: object, answer: Kind = Kind.READY) -> tuple[Any, ...]:
        self.send_fields(kind, *fields)
        return self.receive_fields(answer)[1]

    def check_range(self, value: int, low: int, high: int, what: str) -> None:
        if not low <= value <= high:
            raise self.peer_error(f"gave {value} as {what}; the range is {low} to {high}")
