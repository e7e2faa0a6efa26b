"""One end of the message protocol, with no I/O and no clock.

Frames from the peer go into receive(); frames for it come out of `outbox`, and messages out of `inbox`.
"""

from collections import deque
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from pyverbs.connection import wire
from pyverbs.connection.errors import ProtocolError
from pyverbs.connection.wire import BODY_SIZE, CREDITS, HEADER_SIZE, LARGE_COST, MESSAGE, PART, WINDOW

Loan = TypeVar("Loan")

_HEADERS = [[bytes((kind, credits)) for credits in range(CREDITS + 1)] for kind in range(wire.CLOSE + 1)]
_MESSAGE_HEADERS = _HEADERS[MESSAGE]
_RETURN_AT = CREDITS - wire.MOST_PARTS  # so the peer is always left enough for one small message
_MOST_UNSENT = 4 * wire.RECEIVES


@dataclass(eq=False)
class Large:
    """A message that the peer has announced, and that we fetch from its memory."""

    length: int
    offered: int = 0
    started: int = 0  # the bytes whose fetch has begun
    pulled: bool = False
    committed: bool = False
    withdrawn: bool = False
    store: object = None  # for the caller


class Piece(NamedTuple):
    addr: int
    length: int
    rkey: int


def frames_for(size: int) -> int:
    """The credits that a small message costs."""
    return -(-size // BODY_SIZE) or 1


class Protocol(Generic[Loan]):
    """A `Loan` is whatever keeps offered memory readable. It comes back in `returned` once the peer is done."""

    def __init__(self, max_message_size: int, peer: str = "the peer") -> None:
        self.max_message_size, self.peer = max_message_size, peer
        self.outbox: deque[bytes] = deque()
        self.inbox: deque[bytes | Large] = deque()
        self.closed = self.peer_closed = False

        self.credits = CREDITS
        self.announced = self.pulled = False  # of the large message that we are sending
        self.loans: deque[Loan] = deque()
        self.returned: list[Loan] = []
        self._announcements = 0

        self._allowance = CREDITS  # what the peer may still spend
        self._owed = 0
        self._parts: list[bytes] = []
        self._arriving: Large | None = None
        self._arrivals = 0
        self._offers: deque[Piece] = deque()  # what no fetch has begun on
        self._fetches: deque[bool] = deque()  # in flight: whether each ends an offer
        self._untaken = 0
        self._skipped = 0  # withdrawn offers, which are answered after the fetches before them

    def _emit(self, kind: int, body: bytes | memoryview = b"") -> None:
        if not self.closed:
            self.outbox.append(_HEADERS[kind][self._owed] + body)
            self._allowance += self._owed
            self._owed = 0

    def _tell(self, kind: int, *fields: int) -> None:
        self._emit(kind, wire.BODIES[kind].pack(*fields))

    def _repay(self, credits: int) -> None:
        self._owed += credits
        if self._owed >= _RETURN_AT:
            self._emit(wire.CREDIT)

    # Sending

    def send(self, data: bytes | memoryview) -> bool:
        """Queues the whole of a small message, or else none of it."""
        size = len(data)
        if size <= BODY_SIZE:
            if not self.credits or self.announced:
                return False
            self.credits -= 1
            owed, self._owed = self._owed, 0  # _emit(), without the call
            self._allowance += owed
            self.outbox.append(_MESSAGE_HEADERS[owed] + data)
            return True
        if self.credits < frames_for(size) or self.announced:
            return False
        self.credits -= frames_for(size)
        for start in range(0, size, BODY_SIZE):
            self._emit(PART if start + BODY_SIZE < size else MESSAGE, data[start : start + BODY_SIZE])
        return True

    def announce(self, length: int) -> bool:
        """Begins a large message, if there is credit. Offers may follow once `pulled` is true."""
        if self.credits < LARGE_COST or self.announced:
            return False
        self.credits -= LARGE_COST
        self._announcements += 1
        self.announced = True
        self._tell(wire.ANNOUNCE, length)
        return True

    def may_offer(self) -> bool:
        return self.pulled and len(self.loans) < WINDOW

    def offer(self, piece: Piece, loan: Loan) -> None:
        self.loans.append(loan)
        self._tell(wire.OFFER, *piece)

    def conclude(self, commit: bool) -> None:
        """Only the sender knows whether its buffer was still whole, so it has the last word."""
        self.announced = self.pulled = False
        self._tell(wire.COMMIT if commit else wire.WITHDRAW)

    def close(self) -> None:
        self._tell(wire.CLOSE)
        self.closed = True

    # Taking messages

    def pop(self) -> bytes | Large:
        """Removes the first message, which must be whole, and gives its credits back."""
        message = self.inbox.popleft()
        if type(message) is bytes and len(message) <= BODY_SIZE and self._owed < _RETURN_AT - 1:
            self._owed += 1
        else:
            self._repay(LARGE_COST if isinstance(message, Large) else frames_for(len(message)))
        return message

    def pull(self, large: Large) -> None:
        if not large.pulled:
            large.pulled = True
            self._tell(wire.PULL, self._arrivals)

    def next_piece(self) -> Piece | None:
        """The peer's memory that holds the arriving message from byte `started` on."""
        return self._offers[0] if self._offers and not self._skipped else None

    def begin_fetch(self, length: int) -> None:
        """The first `length` bytes of next_piece() are on their way."""
        assert self._arriving is not None
        self._arriving.started += length
        piece = self._offers.popleft()
        self._fetches.append(length == piece.length)
        if length < piece.length:
            self._offers.appendleft(Piece(piece.addr + length, piece.length - length, piece.rkey))

    def end_fetch(self) -> None:
        """The oldest fetch is done."""
        self._answer_offers(self._fetches.popleft())

    def _answer_offers(self, count: int) -> None:
        if not self._fetches:
            count, self._skipped = count + self._skipped, 0
        self._untaken -= count
        for _ in range(count):
            self._tell(wire.TAKEN)

    # The peer's frames

    def receive(self, frame: bytes) -> None:
        """Takes any bytes at all. Raises nothing but ProtocolError, after which only `inbox` may be used."""
        if not HEADER_SIZE <= len(frame) <= wire.FRAME_SIZE:
            raise self._fault(f"sent a frame of {len(frame)} bytes")
        if self.peer_closed:
            raise self._fault("sent a frame after closing")
        kind, body = frame[0], frame[HEADER_SIZE:]
        self.credits += frame[1]
        if self.credits > CREDITS:
            raise self._fault("gave back credits that were never spent")
        if kind == MESSAGE:
            if self._parts:
                body = self._join(body)
            if self._allowance < 1 or self._arriving or len(body) > self.max_message_size:
                raise self._refusal(1, len(body))
            self._allowance -= 1
            self.inbox.append(body)
        elif kind == PART:
            self._on_part(body)
        else:
            self._on_control(kind, body)

    def _fault(self, what: str) -> ProtocolError:
        return ProtocolError(f"{self.peer} {what}, which the message protocol forbids; the connection is closed")

    def _join(self, last: bytes) -> bytes:
        if not last:
            raise self._fault("ended a message with an empty part")
        parts, self._parts = self._parts, []
        return b"".join((*parts, last))

    def _refusal(self, cost: int, length: int) -> ProtocolError:
        if length > self.max_message_size:
            return ProtocolError(
                f"{self.peer} began a message of {length} bytes, and max_message_size is {self.max_message_size}; "
                "the connection is closed"
            )
        return self._fault("sent without credit" if self._allowance < cost else "began a message inside another")

    def _on_part(self, body: bytes) -> None:
        if len(body) != BODY_SIZE or len(self._parts) + 1 == wire.MOST_PARTS:
            raise self._fault("sent a short part, or too many parts")
        if self._allowance < 1 or self._arriving:
            raise self._refusal(1, 0)
        self._allowance -= 1
        self._parts.append(body)

    def _on_control(self, kind: int, body: bytes) -> None:
        layout = wire.BODIES.get(kind)
        if layout is None or len(body) != layout.size:
            raise self._fault(f"sent a frame of kind {kind} with a body of {len(body)} bytes")
        if len(self.outbox) > _MOST_UNSENT:
            raise self._fault("keeps sending but takes no answers")
        fields = layout.unpack(body)
        if kind == wire.ANNOUNCE:
            self._on_announce(*fields)
        elif kind == wire.PULL:
            self._on_pull(*fields)
        elif kind == wire.OFFER:
            self._on_offer(Piece(*fields))
        elif kind == wire.TAKEN:
            if not self.loans:
                raise self._fault("took what was not offered")
            self.returned.append(self.loans.popleft())
        elif kind == wire.COMMIT:
            self._on_commit()
        elif kind == wire.WITHDRAW:
            self._on_withdraw()
        elif kind == wire.CLOSE:
            self.peer_closed = True
            if self._arriving:
                self._on_withdraw()

    def _on_announce(self, length: int) -> None:
        if self._allowance < LARGE_COST or self._arriving or self._parts or length > self.max_message_size:
            raise self._refusal(LARGE_COST, length)
        if length <= wire.SMALL_LIMIT:
            raise self._fault(f"announced a message of only {length} bytes")
        self._allowance -= LARGE_COST
        self._arrivals += 1
        self._arriving = Large(length)
        self.inbox.append(self._arriving)

    def _on_pull(self, number: int) -> None:
        if not 1 <= number <= self._announcements:
            raise self._fault("asked for a message that was not announced")
        if number == self._announcements and self.announced:  # otherwise it crossed our WITHDRAW
            self.pulled = True

    def _on_offer(self, piece: Piece) -> None:
        large = self._arriving
        if large is None or not large.pulled or self._untaken == WINDOW:
            raise self._fault("made an offer out of turn")
        if not 0 < piece.length <= large.length - large.offered or piece.addr + piece.length >= 1 << 64:
            raise self._fault(
                f"offered {piece.length} bytes at {piece.addr:#x} with {large.length - large.offered} to go"
            )
        large.offered += piece.length
        self._untaken += 1
        self._offers.append(piece)

    def _on_commit(self) -> None:
        large = self._arriving
        if large is None or large.started < large.length or self._fetches:
            raise self._fault("ended a message before all its bytes had come")
        large.committed, self._arriving = True, None

    def _on_withdraw(self) -> None:
        if self._arriving is None:
            raise self._fault("withdrew a message that was not announced")
        self._arriving.withdrawn, self._arriving = True, None
        self.inbox.pop()
        self._skipped += len(self._offers)
        self._offers.clear()
        self._answer_offers(0)
        self._repay(LARGE_COST)
