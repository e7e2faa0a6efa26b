"""The reliable multi-packet protocol: one transfer's sender and receiver. They do no I/O and read no clock."""

import struct
from dataclasses import dataclass

from pyverbs._support.checks import integer
from pyverbs.mad.formats.constants import (
    HEADER_SIZE,
    MAD_SIZE,
    RESPONSE,
    RMPP_HEADER_END,
    RmppStatus,
    RmppType,
    name_of,
)

ACTIVE, FIRST, LAST = 1, 2, 4
_VERSION = 1
_NO_RESPONSE_TIME = 0x1F << 3
_PAYLOAD = MAD_SIZE - RMPP_HEADER_END  # lengths on the wire count the class's header in every segment
_HEADER = struct.Struct(">BBBBII")


@dataclass(frozen=True)
class Limits:
    """What one agent allows RMPP to use. Times are for receiving; a Message's own govern its sending."""

    max_bytes: int = 64 << 20
    max_transfers: int = 32
    window: int = 64
    idle_ms: int = 10_000
    total_ms: int = 300_000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            integer(value, name, 1 << 31, least=1)


class TransferError(Exception):
    """Ends a transfer. `packets` tell the peer, unless it was the peer that ended it."""

    def __init__(self, reason: str, packets: list[bytes], timed_out: bool = False) -> None:
        super().__init__(reason)
        self.packets, self.timed_out = packets, timed_out


def is_rmpp(packet: bytes | bytearray) -> bool:
    # Simulators pass on a table with the flag set and no type, as a program hands it to the kernel.
    return len(packet) >= RMPP_HEADER_END and bool(packet[26] & ACTIVE) and packet[25] != RmppType.NONE


def segment_number(packet: bytes | bytearray) -> int:
    return int.from_bytes(packet[28:32], "big")


def reverse_headers(headers: bytes) -> bytes:
    """The headers for packets that travel against the data."""
    return headers[:3] + bytes([headers[3] ^ RESPONSE]) + headers[4:]


def _packet(headers: bytes, kind: int, flags: int, status: int, number: int, length: int, data: bytes = b"") -> bytes:
    rmpp = _HEADER.pack(_VERSION, kind, _NO_RESPONSE_TIME | ACTIVE | flags, status, number, length)
    return (headers[:HEADER_SIZE] + rmpp + headers[RMPP_HEADER_END:] + data).ljust(MAD_SIZE, b"\0")


def acknowledgement(headers: bytes, number: int, window_end: int) -> bytes:
    return _packet(headers, RmppType.ACK, 0, 0, number, window_end)


def refusal(headers: bytes, status: RmppStatus, reason: str) -> TransferError:
    kind = RmppType.STOP if status == RmppStatus.RESOURCES_EXHAUSTED else RmppType.ABORT
    timed_out = status in (RmppStatus.TOO_MANY_RETRIES, RmppStatus.TOTAL_TIME_TOO_LONG)
    return TransferError(reason, [_packet(headers, kind, 0, status, 0, 0)], timed_out)


def ended_by_peer(packet: bytes | bytearray) -> TransferError:
    return TransferError(f"the peer sent {RmppType(packet[25]).name}, status {name_of(RmppStatus, packet[27])}", [])


def _parse(packet: bytes | bytearray, expected: RmppType, headers: bytes) -> tuple[int, int, int]:
    """Returns the flags, segment number and length of a packet of the expected type; any other ends the transfer."""
    version, kind, flags, status, number, length = _HEADER.unpack_from(packet, HEADER_SIZE)
    if kind in (RmppType.STOP, RmppType.ABORT):
        raise ended_by_peer(packet)
    if version != _VERSION:
        raise refusal(headers, RmppStatus.UNSUPPORTED_VERSION, f"the peer speaks RMPP version {version}")
    if kind != expected:
        raise refusal(headers, RmppStatus.BAD_TYPE, f"the peer sent an RMPP packet of type {kind}")
    if status:
        raise refusal(headers, RmppStatus.ILLEGAL_STATUS, f"the peer sent {expected.name} with status {status}")
    return flags, number, length


class Sender:
    """Sends as far as the receiver's window allows, and goes back to the last acknowledgement on a timeout."""

    def __init__(self, mad: bytes, offset: int, retries: int, window_end: int = 1) -> None:
        self.headers = mad[:offset].ljust(offset, b"\0")
        self._mad, self._offset, self._room = mad, offset, MAD_SIZE - offset
        size = max(0, len(mad) - offset)
        self.count = max(1, -(-size // self._room))
        self._padding = self.count * self._room - size
        self._retries = self._retries_left = retries
        self._window_end = max(1, window_end)
        self._next = 1
        self._furthest = self.acknowledged = 0

    @property
    def done(self) -> bool:
        return self.acknowledged == self.count

    def _segment(self, number: int) -> bytes:
        flags = length = 0
        if number == 1:
            flags, length = FIRST, self.count * _PAYLOAD - self._padding
        if number == self.count:
            flags, length = flags | LAST, _PAYLOAD - self._padding
        start = self._offset + (number - 1) * self._room
        return _packet(self.headers, RmppType.DATA, flags, 0, number, length, self._mad[start : start + self._room])

    def next_segments(self, burst: int) -> list[bytes]:
        """The segments that may go now, at most `burst` of them: a peer can open a window of any size."""
        first = max(self._next, self.acknowledged + 1)
        end = min(self._window_end, self.count, first + burst - 1)
        self._next, self._furthest = max(first, end + 1), max(self._furthest, end)
        return [self._segment(number) for number in range(first, end + 1)]

    @property
    def has_more(self) -> bool:
        return max(self._next, self.acknowledged + 1) <= min(self._window_end, self.count)

    def receive(self, packet: bytes | bytearray) -> bool:
        """Takes an ACK, and says whether it brought any news."""
        _, number, window_end = _parse(packet, RmppType.ACK, self.headers)
        if window_end < number:
            raise refusal(self.headers, RmppStatus.WINDOW_TOO_SMALL, "the peer's window ends before its ACK")
        if number > self._furthest:
            raise refusal(self.headers, RmppStatus.SEGMENT_TOO_BIG, f"the peer acknowledged unsent segment {number}")
        news = number > self.acknowledged or min(window_end, self.count) > self._window_end
        if number > self.acknowledged:
            self.acknowledged, self._retries_left = number, self._retries
        self._window_end = max(self._window_end, window_end)
        return news

    def time_out(self) -> None:
        if not self._retries_left:
            reason = f"segment {self.acknowledged + 1} of {self.count} was not acknowledged"
            raise refusal(self.headers, RmppStatus.TOO_MANY_RETRIES, f"{reason} in {self._retries + 1} tries")
        self._retries_left -= 1
        self._next = self.acknowledged + 1


class Receiver:
    """Puts segments in order. Once `done`, it only repeats its last acknowledgement."""

    def __init__(self, first: bytes | bytearray, offset: int, limits: Limits, now: float) -> None:
        self.headers = reverse_headers(bytes(first[:offset]))
        self._offset, self._limits = offset, limits
        self._mad = bytearray(first[:offset])
        self._mad[HEADER_SIZE:RMPP_HEADER_END] = bytes(RMPP_HEADER_END - HEADER_SIZE)
        self._early: dict[int, bytes | bytearray] = {}
        self._received = self._declared = 0
        self._window_end = 1
        self._give_up = now + limits.total_ms / 1000
        self.deadline = now
        self.done = False
        self.reply_window_end = 1  # in a two-sided transfer, the peer opens this for our response

    def take(self) -> bytearray:
        mad, self._mad = self._mad, bytearray()
        return mad

    def is_duplicate(self, packet: bytes | bytearray) -> bool:
        number = segment_number(packet)
        return self.done or number <= self._received or number in self._early

    def receive(self, packet: bytes | bytearray, now: float) -> list[bytes]:
        if self.done:
            return [self._acknowledge()] if packet[25] == RmppType.DATA else []
        flags, number, _ = _parse(packet, RmppType.DATA, self.headers)
        if not number or bool(flags & FIRST) != (number == 1):
            raise refusal(self.headers, RmppStatus.INCONSISTENT_FIRST, f"segment {number} has the wrong First flag")
        if number <= self._received:
            return [self._acknowledge()]
        if number > self._window_end:
            return []
        self._early[number] = packet
        while not self.done and self._received + 1 in self._early:
            self._append(self._early.pop(self._received + 1))
            self.deadline = min(now + self._limits.idle_ms / 1000, self._give_up)
        # An ACK at the end of a window with a gap in it lets the sender go back no further than the gap.
        if self.done or self._window_end in (self._received, number) or flags & LAST:
            return [self._acknowledge()]
        return []

    def _append(self, packet: bytes | bytearray) -> None:
        _, _, flags, _, self._received, length = _HEADER.unpack_from(packet, HEADER_SIZE)
        if flags & FIRST:
            self._declared = length  # zero if the sender does not know it yet
        before = (self._received - 1) * _PAYLOAD
        end = RMPP_HEADER_END + length if flags & LAST else MAD_SIZE
        if flags & LAST:
            consistent = self._offset <= end <= MAD_SIZE and self._declared in (0, before + length)
        else:
            consistent = not self._declared or before + _PAYLOAD < self._declared
        if not consistent or len(packet) < end:
            reason = f"the length of segment {self._received} does not fit that of the transfer"
            raise refusal(self.headers, RmppStatus.INCONSISTENT_LENGTH, reason)
        self._mad += packet[self._offset : end]
        announced = self._offset + self._declared - -(-self._declared // _PAYLOAD) * (self._offset - RMPP_HEADER_END)
        if max(announced, len(self._mad)) > self._limits.max_bytes:
            reason = f"the transfer is longer than Limits.max_bytes, {self._limits.max_bytes}"
            raise refusal(self.headers, RmppStatus.RESOURCES_EXHAUSTED, reason)
        if flags & LAST:
            self.done = True
            self._early.clear()

    def _acknowledge(self) -> bytes:
        if not self.done:
            self._window_end = self._received + self._limits.window
        return acknowledgement(self.headers, self._received, self._window_end)

    def expired(self) -> TransferError:
        reason = f"the transfer stalled or ran out of time after segment {self._received}"
        return refusal(self.headers, RmppStatus.TOTAL_TIME_TOO_LONG, reason)
