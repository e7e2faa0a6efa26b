"""What the engine keeps for a send, and what it needs of a transport."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from pyverbs import ArgumentError, ArgumentTypeError, RangeError
from pyverbs._support.checks import integer
from pyverbs.mad.formats.constants import HEADER_SIZE, MAD_SIZE, Method, MgmtClass, is_response, name_of
from pyverbs.mad.protocol.address import Address
from pyverbs.mad.protocol.message import MAX_TIMEOUT_MS, Message, Status
from pyverbs.mad.protocol.rmpp import Limits, Sender

Key = int | tuple[object, ...]
Completion = Callable[[Message, Message | None], None]


@dataclass
class Statistics:
    """Counts of packets, except `timeouts`, `aborted` and `refused`, which count sends or transfers."""

    sent: int = 0
    received: int = 0
    retransmitted: int = 0
    timeouts: int = 0
    redirects: int = 0
    late: int = 0
    duplicate: int = 0
    malformed: int = 0
    unmatched: int = 0
    aborted: int = 0
    refused: int = 0
    handler_errors: int = 0


class Send:
    """A message on its way, checked and copied. `completion`, if any, takes the place of the agent's handlers."""

    __slots__ = (
        "address",
        "awaits_response",
        "completion",
        "deadline",
        "is_response",
        "key",
        "mad",
        "message",
        "redirects",
        "retries",
        "segmented",
        "sender",
        "timeout_ms",
        "tries",
    )

    def __init__(
        self, message: Message, rmpp: frozenset[tuple[int, int]], limits: Limits, completion: Completion | None = None
    ) -> None:
        if not isinstance(message, Message):
            raise ArgumentTypeError(f"expected a Message, not {type(message).__name__}")
        if message.status is Status.PENDING:
            raise ArgumentError("this Message is still being sent; wait for its end, or make another")
        length = integer(message.length, "a Message's length", max(len(message.buf), HEADER_SIZE), least=HEADER_SIZE)
        mad = bytes(message.buf[:length])
        if len(mad) < length:
            raise RangeError(f"a Message's length is {length}, and its buf has {len(mad)} bytes")
        self.segmented = bool(rmpp) and (mad[1], mad[3]) in rmpp
        if self.segmented and length > limits.max_bytes:
            raise RangeError(f"a message of {length} bytes is longer than Limits.max_bytes, {limits.max_bytes}")
        if self.segmented and not message.has_room_for_rmpp:
            raise ArgumentError("this message has no room for an RMPP header; build it with rmpp=True")
        if not self.segmented and length > MAD_SIZE:
            raise RangeError(
                f"a message of {length} bytes does not fit in one MAD of {MAD_SIZE}; declare rmpp= for method "
                f"{name_of(Method, mad[3])} of class {name_of(MgmtClass, mad[1])}"
            )
        self.mad = mad if self.segmented else mad.ljust(MAD_SIZE, b"\0")
        self.message, self.completion, self.address = message, completion, message.address
        self.timeout_ms = integer(message.timeout_ms, "timeout_ms", MAX_TIMEOUT_MS)
        self.retries = integer(message.retries, "retries", 1000)
        self.is_response = is_response(mad)
        self.awaits_response = bool(self.timeout_ms) and not self.is_response and mad[3] != 0x03  # Send has none
        if completion and not self.awaits_response:
            raise ArgumentError("a request needs a timeout_ms and a method that has a response; else use post_send")
        self.sender: Sender | None = None
        self.key: Key | None = None
        self.deadline: float | None = None
        self.tries = self.redirects = 0


class Transport(Protocol):
    """The side of a transport that the engine uses."""

    tracks_requests: bool
    """It passes on a plain response only while it holds a request for it, and reports when it lets one go."""
    confirms_sends: bool
    """It calls Engine.confirm() for each packet that was transmitted with its Send."""

    def transmit(self, packet: bytes, address: Address, response_ms: int, send: Send | None) -> None:
        """Sends one MAD, or raises a PyverbsError. `response_ms` is how long a response to it may take."""

    def pkey_index(self, p_key: int) -> int | None: ...
