"""RMPP: two engines on a faulty network, and a receiver and a sender against a peer that says anything."""

import random
import struct

from fuzz.script import Script
from pyverbs import mad
from pyverbs.mad.protocol import rmpp
from tests.mad.protocol.network import BOTH_WAYS, LATENCY, Network, request

_NOISE = random.Random(1).randbytes(1 << 14)
_FATES = [[LATENCY]] * 4 + [[], [LATENCY] * 2, [0.003], [0.02], [0.15], [LATENCY, 0.3], [LATENCY, 2.5]]
_OFFSET, _ROOM, _PAYLOAD = 40, 216, 220
_HEADERS = bytes(request().buf)


def _segment(flags: int, number: int, length: int) -> bytes:
    return bytes((1, 1, flags | rmpp.ACTIVE, 0, number)) + length.to_bytes(2, "big") + b"\0"


SEEDS = [
    bytes((0, 4, 0, 4, 0, 3, 3, 0)),
    bytes((0, 8, 0, 2, 0, 3, 1, 0, 0, 4, 5, 6, 7, 0, 8, 0, 9)),
    bytes((1, 4, 8, 0)) + _segment(rmpp.FIRST, 1, 450) + _segment(rmpp.LAST, 3, 10) + _segment(0, 2, 0),
    bytes((2, 3, 0, 2, 1, 1, 4, 0, 0, 1, 4, 4, 0)),
]


def _over_a_faulty_network(script: Script) -> None:
    """The exact bytes, at most once, or else a failure with a reason; and success unless a packet was harmed."""
    question, answer = _NOISE[: script.number(2) % 3000], _NOISE[5000:][: script.number(2) % 3000]
    retries, window, max_bytes = script.number() % 5, 1 + script.number() % 8, script.pick((4000, 4000, 1000))
    network, harmed = Network(), []

    def delays(packet: bytes) -> list[float]:
        fate = script.pick(_FATES)
        harmed.append(not fate or min(fate) > LATENCY)
        return fate

    network.delays = delays
    client, server = network.host(BOTH_WAYS, window=window), network.host(BOTH_WAYS, window=window, max_bytes=max_bytes)
    server.limits = mad.Limits()  # for what it sends
    server.serve = lambda asked: server.reply(asked, answer, timeout_ms=100, retries=retries)
    client.post(request(question, timeout_ms=100, retries=retries))
    network.run()

    ((sent, response),) = client.ended
    assert [asked.data for asked in server.requests] in ([], [question])
    assert len(server.ended) == len(server.requests)
    fits = _OFFSET + len(question) <= max_bytes
    assert fits or not server.requests
    if sent.status is mad.Status.DONE:
        assert response.data == answer and server.requests
    else:
        assert response is None and sent.reason
        assert any(harmed) or not fits, sent.reason
    for host in client, server:
        assert not host.engine.sends and not host.engine._inbound.active
        assert all(len(packet) == mad.MAD_SIZE for packet in host.packets)


def _check_refusal(error: rmpp.TransferError) -> None:
    assert str(error).isprintable()
    for packet in error.packets:
        assert packet[25] in (mad.RmppType.STOP, mad.RmppType.ABORT) and packet[27]


def _receiver(script: Script) -> None:
    """What is delivered is segments 1 to n in order, of the length that they state, and within the limits."""
    limits = mad.Limits(window=1 + script.number() % 8, max_bytes=1 + script.number(2) % 4000)
    receiver = rmpp.Receiver(_HEADERS, _OFFSET, limits, 0.0)
    offered: dict[int, list[tuple[int, int]]] = {}
    acknowledged = window_end = 0
    while script and not receiver.done:
        start, number, length = script.take(4), script.number(), script.number(2)
        data = _NOISE[number * 16 :][:_ROOM]
        packet = _HEADERS[:24] + start + struct.pack(">II", number, length) + _HEADERS[36:] + data
        offered.setdefault(number, []).append((start[2], length))
        try:
            answers = receiver.receive(packet[: max(_OFFSET, mad.MAD_SIZE - script.number())], 0.0)
        except rmpp.TransferError as error:
            _check_refusal(error)
            return
        assert len(receiver._early) <= limits.window and len(answers) <= 1
        for header in map(mad.RmppHeader.from_bytes, answers):
            assert header.rmpp_type == mad.RmppType.ACK and header.method == mad.Method.SET | 0x80
            assert acknowledged <= header.segment_number <= header.payload_length >= window_end
            acknowledged, window_end = header.segment_number, header.payload_length
            assert all(each in offered for each in range(1, acknowledged + 1))
    if receiver.done:
        whole = receiver.take()
        last = len(whole) - _OFFSET - (acknowledged - 1) * _ROOM + 4
        assert len(whole) <= limits.max_bytes and 4 <= last <= _PAYLOAD
        assert any(flags & rmpp.LAST and length == last for flags, length in offered[acknowledged])
        total = (acknowledged - 1) * _PAYLOAD + last
        assert any(flags & rmpp.FIRST and length in (0, total) for flags, length in offered[1])
        pieces = b"".join(_NOISE[number * 16 :][:_ROOM] for number in range(1, acknowledged + 1))
        assert whole[_OFFSET:] == pieces[: len(whole) - _OFFSET]


def _sender(script: Script) -> None:
    """It stays inside the window, sends the right bytes, and is done only when all has been sent and acknowledged."""
    data, retries = _NOISE[: script.number(2) % 3000], script.number() % 4
    sender = rmpp.Sender(_HEADERS + data, _OFFSET, retries)
    sent: set[int] = set()
    window_end, acknowledged, silences = 1, 0, 0
    while script and not sender.done:
        for packet in sender.next_segments(4):
            number = rmpp.segment_number(packet)
            assert acknowledged < number <= min(window_end, sender.count)
            assert packet[_OFFSET:] == data[(number - 1) * _ROOM :][:_ROOM].ljust(_ROOM, b"\0")
            assert bool(packet[26] & rmpp.FIRST) == (number == 1)
            assert bool(packet[26] & rmpp.LAST) == (number == sender.count)
            sent.add(number)
        try:
            if script.number() & 1:
                number, end = script.number(), script.number()
                packet = script.damaged(rmpp.acknowledgement(_HEADERS, number, end), 36).ljust(_OFFSET, b"\0")
                sender.receive(packet)
                number, end = struct.unpack_from(">II", packet, 28)
                silences *= number <= acknowledged
                acknowledged, window_end = max(acknowledged, number), max(window_end, end)
                assert acknowledged in sent or not acknowledged
            else:
                sender.time_out()
                silences += 1
                assert silences <= retries
        except rmpp.TransferError as error:
            _check_refusal(error)
            return
    assert sender.done == (acknowledged == sender.count)


def check(data: bytes) -> None:
    script = Script(data)
    script.pick((_over_a_faulty_network, _receiver, _sender))(script)
