"""The RMPP transfers that an agent is receiving, or has just received."""

from collections.abc import Callable

from pyverbs.mad.formats.constants import RmppStatus, data_offset
from pyverbs.mad.protocol import rmpp
from pyverbs.mad.protocol.address import Address
from pyverbs.mad.protocol.sends import Key, Statistics

_REMEMBERED = 4096


class History(dict[Key, tuple[float, object]]):
    """What became of the latest transactions, each until a time."""

    def remember(self, key: Key, value: object, until: float) -> None:
        self[key] = until, value
        if len(self) > 2 * _REMEMBERED:
            for old in list(self)[:_REMEMBERED]:
                del self[old]

    def recall(self, key: Key, now: float) -> object:
        until, value = self.get(key, (now, None))
        return value if now < until else None


class Inbound:
    def __init__(
        self, limits: rmpp.Limits, stats: Statistics, send_control: Callable[[list[bytes], Address], None]
    ) -> None:
        self._limits, self._stats, self._send_control = limits, stats, send_control
        self.active: dict[Key, tuple[rmpp.Receiver, Address]] = {}
        self._complete = History()  # kept in case the last ACK is lost

    def completed(self, key: Key, now: float) -> rmpp.Receiver | None:
        receiver = self._complete.recall(key, now)
        return receiver if isinstance(receiver, rmpp.Receiver) else None

    def receive(self, key: Key, packet: bytearray, source: Address, now: float) -> bytearray | None:
        """Returns the whole message when this packet completes it. Raises if it ends the transfer."""
        receiver = self.active[key][0] if key in self.active else self.completed(key, now)
        if receiver is None:
            if rmpp.segment_number(packet) != 1 and not packet[26] & rmpp.FIRST:
                self._stats.unmatched += 1  # it overtook the first, or the transfer is over
                return None
            receiver = rmpp.Receiver(packet, data_offset(packet[1], rmpp=True), self._limits, now)
            if len(self.active) >= self._limits.max_transfers:
                reason = f"Limits.max_transfers, {self._limits.max_transfers}, are being received already"
                raise self.end(key, rmpp.refusal(receiver.headers, RmppStatus.RESOURCES_EXHAUSTED, reason), source)
            self.active[key] = receiver, source
        elif receiver.is_duplicate(packet):
            self._stats.duplicate += 1
        try:
            self._send_control(receiver.receive(packet, now), source)
        except rmpp.TransferError as error:
            raise self.end(key, error, source) from None
        if receiver.done and key in self.active:
            del self.active[key]
            self._complete.remember(key, receiver, now + self._limits.idle_ms / 1000)
            return receiver.take()
        return None

    def end(self, key: Key, error: rmpp.TransferError, source: Address) -> rmpp.TransferError:
        self.active.pop(key, None)
        self._send_control(error.packets, source)
        if error.packets and error.packets[0][27] == RmppStatus.RESOURCES_EXHAUSTED:
            self._stats.refused += 1
        else:
            self._stats.aborted += 1
        return error

    def abandon(self, key: Key) -> None:
        if key in self.active:
            receiver, source = self.active[key]
            self.end(key, rmpp.refusal(receiver.headers, RmppStatus.UNSPECIFIED, "cancelled"), source)

    def expire(self, now: float) -> list[tuple[Key, rmpp.TransferError]]:
        return [
            (key, self.end(key, receiver.expired(), source))
            for key, (receiver, source) in list(self.active.items())
            if receiver.deadline <= now
        ]
