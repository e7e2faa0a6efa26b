"""Request matching, retries and redirection, with RMPP under them. It reads no clock and starts no thread.

What the agent's handlers must be told is left in `events`.
"""

import math
import os
from collections import deque

from pyverbs import PyverbsError
from pyverbs.mad.formats.constants import (
    HEADER_SIZE,
    MAD_SIZE,
    RESPONSE,
    RMPP_DATA_OFFSETS,
    SMP_CLASSES,
    STATUS_REDIRECT,
    Method,
    RmppStatus,
    RmppType,
    data_offset,
    is_response,
    name_of,
)
from pyverbs.mad.formats.general import ClassPortInfo
from pyverbs.mad.protocol import rmpp
from pyverbs.mad.protocol.address import Address
from pyverbs.mad.protocol.inbound import History, Inbound
from pyverbs.mad.protocol.message import Message, Status
from pyverbs.mad.protocol.sends import Key, Send, Statistics, Transport

MAX_REDIRECTS = 4
_MAX_ACK_WAIT_MS = 2000
_BURST = 256


def _own_key(packet: bytes | bytearray) -> int:
    """Of a transaction that we began. The kernel takes the upper half of its ID."""
    return int.from_bytes(packet[12:16], "big") << 8 | packet[1]


def _peer_key(packet: bytes | bytearray, address: Address) -> Key:
    return bytes(packet[8:16]), packet[1], *address.peer()


class Engine:
    def __init__(self, transport: Transport, declared: frozenset[tuple[int, int]], limits: rmpp.Limits) -> None:
        self.stats = Statistics()
        self.events: deque[tuple[Send | None, Message | None]] = deque()
        self.wake_at = math.inf  # no timer runs out before this
        self.sends: dict[Key, Send] = {}
        self._transport, self._declared, self._limits = transport, declared, limits
        self._inbound = Inbound(limits, self.stats, self._send_control)
        self._ended = History()
        self._shut: tuple[Status, str] | None = None
        self._outbound = 0
        self._waiting: deque[Send] = deque()  # for one of Limits.max_transfers
        self._next_id = int.from_bytes(os.urandom(4), "big")

    def post(self, send: Send, now: float) -> None:
        if self._shut:
            self._report(send, *self._shut)
            return
        send.message.status, send.message.reason = Status.PENDING, ""
        mad = send.mad
        key: Key
        if send.is_response and send.segmented:
            key = _peer_key(mad, send.address)
        else:
            self._next_id = self._next_id % 0xFFFFFFFF + 1
            key = self._next_id << 8 | mad[1]
            if send.awaits_response or send.segmented or not (send.is_response or any(mad[8:16])):
                send.mad = mad[:8] + self._next_id.to_bytes(8, "big") + mad[16:]
        if key in self.sends:
            self.stats.duplicate += 1
            self._report(send, Status.FAILED, "a response to this request is being sent already")
            return
        send.key, send.tries = key, 0
        self.sends[key] = send
        if not send.segmented:
            self._transmit(send, now)
        elif self._outbound < self._limits.max_transfers:
            self._start_transfer(send, now)
        else:
            self._waiting.append(send)

    def _transmit(self, send: Send, now: float) -> None:
        send.tries += 1
        response_ms = send.timeout_ms if send.awaits_response else 0
        try:
            self._transport.transmit(send.mad, send.address, response_ms, send)
            self.stats.sent += 1
        except PyverbsError as error:
            if send.tries == 1:  # a retry may only have found the kernel still holding the last one
                self._finish(send, now, Status.FAILED, str(error))
                return
        if response_ms:
            # A transport that tracks requests reports the timeout itself, and refuses a retry before then.
            self._set_timer(send, now, response_ms * 1.25 + 50 if self._transport.tracks_requests else response_ms)
        elif not self._transport.confirms_sends:
            self._finish(send, now)

    def _set_timer(self, send: Send, now: float, milliseconds: float) -> None:
        send.deadline = deadline = now + milliseconds / 1000
        if deadline < self.wake_at:
            self.wake_at = deadline

    def _send_control(self, packets: list[bytes], address: Address, response_ms: int = 0) -> None:
        """Transmits packets whose loss the protocol survives."""
        for packet in packets:
            try:
                self._transport.transmit(packet, address, response_ms, None)
                self.stats.sent += 1
            except PyverbsError:
                return

    def _start_transfer(self, send: Send, now: float) -> None:
        assert send.key is not None
        request = self._inbound.completed(send.key, now)
        window_end = request.reply_window_end if request else 1
        send.sender = rmpp.Sender(send.mad, data_offset(send.mad[1], rmpp=True), send.retries, window_end)
        self._outbound += 1
        self._send_window(send, send.sender, now)

    def _send_window(self, send: Send, sender: rmpp.Sender, now: float) -> None:
        ack_wait_ms = min(send.timeout_ms or _MAX_ACK_WAIT_MS, _MAX_ACK_WAIT_MS)
        for packet in sender.next_segments(_BURST):
            response_ms = 0
            if packet[26] & rmpp.LAST and send.awaits_response and self._transport.tracks_requests:
                # The last ACK uses up one held request, and a response without RMPP needs another right behind it.
                response_ms = ack_wait_ms + send.timeout_ms
                self._open_reply_window(send, sender, response_ms)
            try:
                self._transport.transmit(packet, send.address, response_ms, None)
                self.stats.sent += 1
            except PyverbsError as error:
                self._finish(send, now, Status.FAILED, str(error))
                return
        self._set_timer(send, now, 0 if sender.has_more else ack_wait_ms)

    def _open_reply_window(self, send: Send, sender: rmpp.Sender, response_ms: int) -> None:
        """The ACK of segment 0, which turns a two-sided transfer around."""
        self._send_control([rmpp.acknowledgement(sender.headers, 0, self._limits.window)], send.address, response_ms)

    def _await_response(self, send: Send, sender: rmpp.Sender, now: float) -> None:
        """The request is not sent again: the peer has it, and would take it for a duplicate."""
        send.tries += 1
        self._open_reply_window(send, sender, 2 * send.timeout_ms)
        self._set_timer(send, now, send.timeout_ms)

    def _release(self, send: Send, now: float, status: Status) -> None:
        key, send.key, send.deadline = send.key, None, None
        assert key is not None
        del self.sends[key]
        if send.awaits_response or send.segmented:
            self._ended.remember(key, status, now + self._limits.idle_ms / 1000)
        if self._inbound.active and not send.is_response:
            self._inbound.abandon(key)
        if send.sender:
            send.sender = None
            self._outbound -= 1
            if self._waiting:
                self.wake_at = now
        elif send.segmented:
            self._waiting.remove(send)

    def _finish(
        self, send: Send, now: float, status: Status = Status.DONE, reason: str = "", response: Message | None = None
    ) -> None:
        self._release(send, now, status)
        self._report(send, status, reason, response)

    def _report(self, send: Send, status: Status, reason: str, response: Message | None = None) -> None:
        send.message.status, send.message.reason = status, reason
        if status is Status.TIMED_OUT:
            self.stats.timeouts += 1
        self.events.append((send, response))

    def _fail_transfer(self, send: Send, error: rmpp.TransferError, now: float) -> None:
        self._finish(send, now, Status.TIMED_OUT if error.timed_out else Status.ABORTED, str(error))

    def _fail_sending(self, send: Send, error: rmpp.TransferError, now: float) -> None:
        self.stats.aborted += 1
        self._send_control(error.packets, send.address)
        self._fail_transfer(send, error, now)

    def cancel(self, send: Send, now: float, status: Status = Status.CANCELLED, reason: str = "cancelled") -> None:
        if send.key is None:
            return
        if send.sender and not send.sender.done:
            self._send_control(rmpp.refusal(send.sender.headers, RmppStatus.UNSPECIFIED, reason).packets, send.address)
        self._finish(send, now, status, reason)

    def shut(self, now: float, status: Status, reason: str) -> None:
        """Ends every send, and each that is posted from now on, like this."""
        self._shut = status, reason
        for send in list(self.sends.values()):
            self.cancel(send, now, status, reason)
        for key in list(self._inbound.active):
            self._inbound.abandon(key)

    def confirm(self, send: Send, now: float, failure: str | None) -> None:
        """The transport has sent a plain MAD, or failed to."""
        if failure:
            self.cancel(send, now, Status.FAILED, failure)
        elif send.key is not None and not send.awaits_response:
            self._finish(send, now)

    def advance(self, now: float) -> None:
        """Acts on the timers that have run out."""
        if now < self.wake_at:
            return
        for key, error in self._inbound.expire(now):
            if isinstance(key, int) and key in self.sends:
                self._fail_transfer(self.sends[key], error, now)
        for send in [each for each in self.sends.values() if each.deadline is not None and each.deadline <= now]:
            self._time_out(send, now)
        while self._waiting and self._outbound < self._limits.max_transfers:
            self._start_transfer(self._waiting.popleft(), now)
        deadlines = [send.deadline for send in self.sends.values() if send.deadline is not None]
        deadlines += [receiver.deadline for receiver, _ in self._inbound.active.values()]
        self.wake_at = min(deadlines, default=math.inf)

    def _time_out(self, send: Send, now: float) -> None:
        sender = send.sender
        if sender and not sender.done:
            try:
                if not sender.has_more:
                    sender.time_out()
                    self.stats.retransmitted += 1
                self._send_window(send, sender, now)
            except rmpp.TransferError as error:
                self._fail_sending(send, error, now)
        elif send.tries > send.retries:
            self._finish(send, now, Status.TIMED_OUT, f"no response to {send.tries} tries of {send.timeout_ms} ms")
        elif sender:
            self._await_response(send, sender, now)
        else:
            self.stats.retransmitted += 1
            self._transmit(send, now)

    def lost(self, header: bytes | bytearray, now: float) -> None:
        """The transport has let go of a request without seeing a response."""
        send = self.sends.get(_own_key(header)) if len(header) >= HEADER_SIZE else None
        if send and send.deadline is not None and not send.segmented:
            self._time_out(send, now)

    def receive(self, packet: bytearray, source: Address, now: float) -> None:
        self.stats.received += 1
        if not HEADER_SIZE <= len(packet) <= MAD_SIZE or packet[0] != 1:
            self.stats.malformed += 1
            return
        ours = is_response(packet)
        key = _own_key(packet) if ours else _peer_key(packet, source)
        if packet[1] not in SMP_CLASSES and rmpp.is_rmpp(packet) and self._has_rmpp_header(packet):
            self._receive_rmpp(key, packet, source, now)
        elif ours:
            send = self.sends.get(key)
            if send and send.awaits_response:
                self._answer(send, Message.at(packet, source), now)
            else:
                self._count_stray(key, now)
        elif key in self.sends or self._ended.recall(key, now) is not None:
            self.stats.duplicate += 1  # a retry of a request whose segmented response has its own retries
        else:
            self.events.append((None, Message.at(packet, source)))

    def _has_rmpp_header(self, packet: bytearray) -> bool:
        mgmt_class, method = packet[1], packet[3]
        if mgmt_class in RMPP_DATA_OFFSETS or (mgmt_class, method) in self._declared:
            return True
        # Here data may sit where the header would, so only what looks just like an ACK, STOP or ABORT is one.
        looks_like_control = packet[24] == 1 and RmppType.ACK <= packet[25] <= RmppType.ABORT and not any(packet[64:])
        return looks_like_control and (mgmt_class, method ^ RESPONSE) in self._declared

    def _count_stray(self, key: Key, now: float) -> None:
        status = self._ended.recall(key, now)
        if status is None:
            self.stats.unmatched += 1
        elif status is Status.DONE:
            self.stats.duplicate += 1
        else:
            self.stats.late += 1

    def _receive_rmpp(self, key: Key, packet: bytearray, source: Address, now: float) -> None:
        send, kind = self.sends.get(key), packet[25]
        offset = data_offset(packet[1], rmpp=True)
        if len(packet) < offset:
            self.stats.malformed += 1
        elif kind == RmppType.DATA or (kind != RmppType.ACK and key in self._inbound.active):
            self._receive_segment(key, send if isinstance(key, int) else None, packet, source, now)
        elif send and send.sender and not send.sender.done:
            self._receive_control(send, send.sender, packet, now)
        elif send and send.awaits_response and kind in (RmppType.STOP, RmppType.ABORT):
            self.stats.aborted += 1
            self._fail_transfer(send, rmpp.ended_by_peer(packet), now)
        elif kind == RmppType.ACK and not rmpp.segment_number(packet):
            if request := self._inbound.completed(key, now):
                request.reply_window_end = int.from_bytes(packet[32:36], "big")
        elif kind > RmppType.ABORT:
            self.stats.malformed += 1
        elif send:
            self.stats.duplicate += 1
        else:
            self._count_stray(key, now)

    def _receive_control(self, send: Send, sender: rmpp.Sender, packet: bytearray, now: float) -> None:
        try:
            if not sender.receive(packet):
                return
        except rmpp.TransferError as error:
            self._fail_sending(send, error, now)
            return
        if not sender.done:
            self._send_window(send, sender, now)
        elif not send.awaits_response:
            self._finish(send, now)
        elif send.key not in self._inbound.active:
            self._await_response(send, sender, now)

    def _receive_segment(self, key: Key, send: Send | None, packet: bytearray, source: Address, now: float) -> None:
        offset = data_offset(packet[1], rmpp=True)
        wanted = bool(send and send.awaits_response) if isinstance(key, int) else True
        if not wanted and not self._inbound.completed(key, now):
            self._count_stray(key, now)
            return
        try:
            if (packet[1], packet[3]) not in self._declared and packet[25] == RmppType.DATA:
                reason = f"the peer used RMPP for method {name_of(Method, packet[3])}, which rmpp= does not declare"
                error = rmpp.refusal(rmpp.reverse_headers(bytes(packet[:offset])), RmppStatus.UNSPECIFIED, reason)
                raise self._inbound.end(key, error, source)
            whole = self._inbound.receive(key, packet, source, now)
        except rmpp.TransferError as error:
            if send:
                self._fail_transfer(send, error, now)
            return
        if key in self._inbound.active:
            self.wake_at = min(self.wake_at, self._inbound.active[key][0].deadline)
            if send:
                send.deadline = None  # the response has begun, and has its own timer
        elif whole is not None and send:
            self._answer(send, Message.at(whole, source, offset), now)
        elif whole is not None:
            self.events.append((None, Message.at(whole, source, offset)))

    def _answer(self, send: Send, response: Message, now: float) -> None:
        if not response.buf[5] & STATUS_REDIRECT or response.buf[1] in SMP_CLASSES:
            response.send_context = send.message.context
            self._finish(send, now, response=response)
        elif response.length < response.data_offset + ClassPortInfo.SIZE:
            self.stats.malformed += 1
            self._finish(send, now, Status.FAILED, "the redirect is too short to hold a ClassPortInfo")
        elif send.redirects == MAX_REDIRECTS:
            self._finish(send, now, Status.FAILED, f"redirected more than {MAX_REDIRECTS} times")
        else:
            self._follow(send, response.unpack(ClassPortInfo), now)

    def _follow(self, send: Send, info: ClassPortInfo, now: float) -> None:
        index = self._transport.pkey_index(info.redirect_p_key) if info.redirect_p_key else send.address.pkey_index
        if index is None:
            self._finish(send, now, Status.FAILED, f"redirected to P_Key {info.redirect_p_key:#x}, which we lack")
        elif not info.redirect_qp:
            self._finish(send, now, Status.FAILED, "redirected to QP 0, which serves subnet management alone")
        else:
            self.stats.redirects += 1
            self._release(send, now, Status.DONE)
            send.address, send.redirects = send.address.redirected(info, index), send.redirects + 1
            self.post(send, now)
