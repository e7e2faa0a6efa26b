"""MADs: decoding them from bytes and from pasted text, and an agent's engine among peers that send anything."""

import json
import math
import warnings
from collections import Counter

from fuzz.script import Script
from pyverbs import PyverbsError, PyverbsUserError, mad
from pyverbs.cli.mad.hextext import parse_hex
from pyverbs.mad.formats.constants import HEADER_SIZE, OUI_CLASSES, data_offset, is_response, response_method
from pyverbs.mad.protocol.engine import Engine
from pyverbs.mad.protocol.replies import reply_to
from pyverbs.mad.protocol.rmpp import Sender, acknowledgement, reverse_headers
from pyverbs.mad.protocol.sends import Send

_CLASSES = (0x33, 0x03, 0x09, 0x04, 0x05, 0x01, 0x81)
_METHODS = (0x01, 0x02, 0x03, 0x05, 0x12, 0x14)
_DECLARED = frozenset(
    {(0x33, 0x02), (0x33, 0x81), (0x03, 0x92), (0x03, 0x14), (0x03, 0x94), (0x09, 0x02), (0x09, 0x81)}
)
_LIMITS = mad.Limits(max_bytes=1500, max_transfers=2, window=3, idle_ms=500, total_ms=2000)
_PORT_INFO = bytes(mad.Message.build(0x81, mad.Method.GET_RESP, mad.PortInfo(lid=5)).buf)

SEEDS = [
    b"\0" + _PORT_INFO,
    b"\0" + bytes(mad.Message.build(0x03, mad.Method.GET_TABLE_RESP, mad.NodeRecord(lid=2)).buf),
    b"\0" + bytes(mad.Message.build(0x04, mad.Method.GET_RESP, mad.PortCounters).buf),
    b"\1" + _PORT_INFO[:24].hex(" ").encode(),
    b"\1" + b"00000000: 0181 0181 0000 0000  ........\n*\n00000018: 4142  AB\n",
    *(bytes((2, wire, *(step * prime % 251 for step in range(120)))) for wire in range(4) for prime in (7, 11, 13)),
]


def _check_layout(value: mad.Layout, source: bytes) -> None:
    kind = type(value)
    assert bytes(value) in source and kind.from_bytes(bytes(value)) == value
    assert repr(value).isprintable()
    assert json.loads(json.dumps(value.to_dict())).keys() == kind.FIELDS.keys()
    fields = {name: getattr(value, name) for name, field in kind.FIELDS.items() if not isinstance(field, mad.Text)}
    rebuilt = kind(**fields)
    assert {name: getattr(rebuilt, name) for name in fields} == fields


def _decoding(script: Script) -> None:
    """Any 24 bytes or more come apart into pieces of themselves, which hold their values and print harmlessly."""
    raw = script.rest()
    try:
        header, attributes, rest = mad.decode(raw)
    except mad.FormatError:
        assert len(raw) < HEADER_SIZE
        return
    padded = raw.ljust(mad.MAD_SIZE, b"\0")
    assert padded.startswith(bytes(header)) and rest in raw
    for part in header, *attributes[:2]:
        _check_layout(part, padded)
    message = mad.Message(raw)
    assert message.header == header and repr(message).isprintable()
    assert (message.error() is None) == (message.header.status == 0)
    if raw[0] == 1:
        assert parse_hex(raw.hex()) == parse_hex(raw.hex(" ").upper()) == raw
    if raw[1] == mad.MgmtClass.SUBNET_ADMIN:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", mad.TruncatedTableWarning)
            try:
                records = mad.unpack_table(message, mad.LinkRecord)
            except mad.FormatError:
                assert len(raw) < mad.SaHeader.SIZE
            else:
                assert all(bytes(record) in message.data for record in records)


def _pasted_text(script: Script) -> None:
    text = script.rest().decode(errors="replace")
    try:
        raw = parse_hex(text)
    except mad.FormatError as error:
        assert str(error).isprintable()
        return
    assert raw[0] == 1 and parse_hex(raw[:300].hex(":")) == raw[:300]
    assert "*" in text or len(raw) <= len(text)


class _Bench:
    """One engine and its wire. Each step is a public method, which reads its details from the script."""

    def __init__(self, script: Script) -> None:
        self._script, self._now, self._broken = script, 0.0, False
        self.tracks_requests, self.confirms_sends = script.pick(((False, False), (True, False), (False, True)))
        self._engine = Engine(self, _DECLARED, _LIMITS)
        self._engine._next_id = 0xFFFFFFFD  # repeatable, and about to wrap
        self._posted: list[Send] = []
        self._endings: Counter[Send] = Counter()
        self._unconfirmed: list[Send] = []
        self._transmitted: list[bytes] = []
        self._requests: list[mad.Message] = []

    def transmit(self, packet: bytes, address: mad.Address, response_ms: int, send: Send | None) -> None:
        assert len(packet) == mad.MAD_SIZE and packet[0] == 1
        if self._broken:
            raise PyverbsError("the wire is broken")
        self._transmitted.append(packet)
        if send and self.confirms_sends:
            self._unconfirmed.append(send)

    def pkey_index(self, p_key: int) -> int | None:
        return 0 if p_key & 0x7FFF == 0x7FFF else None

    def _message(self) -> mad.Message:
        pick = self._script.pick
        mgmt_class, method = pick(_CLASSES), pick(_METHODS)
        segmented = (mgmt_class, method) in _DECLARED
        data = b"x" * pick((0, 8, 300, 900) if segmented else (0, 8))
        options = {"timeout_ms": pick((100, 0, 1)), "retries": pick((1, 0)), "remote_lid": 2, "context": object()}
        oui = 1 if mgmt_class in OUI_CLASSES else None
        return mad.Message.build(mgmt_class, method, 0x10, data, oui=oui, rmpp=segmented, **options)

    def _post(self, message: mad.Message) -> None:
        self._posted.append(Send(message, _DECLARED, _LIMITS))
        self._engine.post(self._posted[-1], self._now)

    def _recent(self) -> bytes:
        return self._script.pick(self._transmitted[:-9:-1] or [_PORT_INFO.ljust(mad.MAD_SIZE, b"\0")])

    def _arrive(self, packet: bytes) -> None:
        source = mad.Address(1, mad.GSI_Q_KEY, self._script.pick((2, 2, 3)))
        self._engine.receive(bytearray(self._script.damaged(packet, 112)), source, self._now)

    def _arrive_whole(self, whole: bytes) -> None:
        """As one MAD, or as some of its segments."""
        if self._script.number() & 1:
            self._arrive(whole[: mad.MAD_SIZE].ljust(mad.MAD_SIZE, b"\0"))
            return
        segments = Sender(whole, data_offset(whole[1], rmpp=True), 0, 99).next_segments(99)
        for _ in range(self._script.number() % 5):
            self._arrive(self._script.pick(segments))

    def post(self) -> None:
        self._post(self._message())

    def peer_asks(self) -> None:
        message = self._message()
        message.buf[15] = self._script.number() % 4
        self._arrive_whole(bytes(message.buf))

    def peer_answers(self) -> None:
        asked = self._recent()
        whole = bytearray(asked[:HEADER_SIZE]).ljust(data_offset(asked[1], (asked[1], asked[3]) in _DECLARED), b"\0")
        whole[3] = response_method(whole[3])
        if self._script.number() & 1:
            whole[5] = mad.STATUS_REDIRECT
            whole += bytes(mad.Address(5, 1, 3).class_port_info(1))
        self._arrive_whole(bytes(whole) + b"y" * self._script.pick((0, 300, 600, 1600)))

    def peer_acknowledges(self) -> None:
        headers = self._recent()
        headers = headers[: data_offset(headers[1], rmpp=True)]
        number = self._script.number() % 6
        self._arrive(
            acknowledgement(headers if number == 0 else reverse_headers(headers), number, self._script.number() % 8)
        )

    def echo(self) -> None:
        self._arrive(self._recent())

    def reply(self) -> None:
        if self._requests:
            try:
                self._post(reply_to(self._script.pick(self._requests), b"z" * self._script.pick((8, 500)), _DECLARED))
            except PyverbsUserError as error:  # too long for this method
                assert str(error).isprintable()

    def wait(self) -> None:
        self._now += self._script.pick((0.0, 0.002, 0.2, 0.6, 3.0))
        self._engine.advance(self._now)

    def cancel(self) -> None:
        if self._posted:
            self._engine.cancel(self._script.pick(self._posted), self._now)

    def wire_reports(self) -> None:
        if self.tracks_requests:
            self._engine.lost(self._recent()[:HEADER_SIZE], self._now)
        elif self._unconfirmed:
            self._engine.confirm(self._unconfirmed.pop(0), self._now, self._script.pick((None, None, "it failed")))

    def mishap(self) -> None:
        if self._script.number() == 0xFF:
            self._engine.shut(self._now, mad.Status.CANCELLED, "closed")
        else:
            self._broken = not self._broken

    def _audit(self) -> None:
        engine = self._engine
        while engine.events:
            send, received = engine.events.popleft()
            assert received is None or HEADER_SIZE <= received.length <= _LIMITS.max_bytes
            if send is None:
                assert not is_response(received.buf)
                self._requests.append(received)
                continue
            self._endings[send] += 1
            done = send.message.status is mad.Status.DONE
            assert self._endings[send] == 1 and done != bool(send.message.reason)
            assert (received is not None) == (done and send.awaits_response)
            if received:
                assert is_response(received.buf) and received.send_context is send.message.context
                assert received.buf[1] == send.mad[1] and received.buf[12:16] == send.mad[12:16]
        pending = [send for send in self._posted if send not in self._endings]
        assert set(pending) == set(engine.sends.values())
        assert all(send.message.status is mad.Status.PENDING for send in pending)
        assert sum(send.sender is not None for send in pending) == engine._outbound <= _LIMITS.max_transfers
        assert len(engine._inbound.active) <= _LIMITS.max_transfers
        timers = [send.deadline for send in pending if send.deadline is not None]
        timers += [receiver.deadline for receiver, _ in engine._inbound.active.values()]
        assert engine.wake_at <= min(timers, default=math.inf)

    def run(self) -> None:
        steps = [self.post, self.peer_asks, self.peer_answers, self.peer_acknowledges, self.echo, self.reply]
        steps += [self.wait, self.cancel, self.wire_reports, self.mishap]
        for _ in range(60):
            if not self._script:
                break
            self._script.pick(steps)()
            self._audit()
        # Left alone, it ends every send and then falls quiet.
        for _ in range(1000):
            while self._unconfirmed:
                self._engine.confirm(self._unconfirmed.pop(), self._now, None)
            if self._engine.wake_at == math.inf:
                break
            self._now = max(self._now, self._engine.wake_at)
            self._engine.advance(self._now)
        self._audit()
        assert self._engine.wake_at == math.inf and not self._engine.sends and not self._engine._inbound.active
        self._clean_exchange()

    def _clean_exchange(self) -> None:
        """Whatever came before, an engine that is not shut still sends a request and delivers its response."""
        engine = Engine(self, _DECLARED, _LIMITS) if self._engine._shut else self._engine
        self._broken = False
        self._transmitted.clear()
        request = mad.Message.build(0x04, mad.Method.GET, 0x10, b"question", timeout_ms=100, remote_lid=2)
        send = Send(request, _DECLARED, _LIMITS)
        engine.post(send, self._now)
        (asked,) = self._transmitted
        assert asked[:8] + asked[16:] == bytes(request.buf[:8] + request.buf[16:]).ljust(mad.MAD_SIZE - 8, b"\0")
        answer = asked[:3] + bytes((mad.Method.GET_RESP,)) + asked[4:].replace(b"question", b"response")
        engine.receive(bytearray(answer), mad.Address(1, mad.GSI_Q_KEY, 2), self._now)
        assert request.status is mad.Status.DONE and not engine.sends
        ((ended, response),) = engine.events
        assert ended is send and response is not None and bytes(response.buf) == answer


def check(data: bytes) -> None:
    script = Script(data)
    script.pick((_decoding, _pasted_text, lambda script: _Bench(script).run()))(script)
