"""The state machine alone, against frames that no well-behaved peer sends."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyverbs.connection import ProtocolError, wire
from pyverbs.connection.protocol import Large, Piece, Protocol

LIMIT = 100_000


def frame(kind, *fields, credits=0):
    return bytes((kind, credits)) + (wire.BODIES[kind].pack(*fields) if kind in wire.BODIES else fields[0])


PART = frame(wire.PART, bytes(wire.BODY_SIZE))
MESSAGE = frame(wire.MESSAGE, b"x")
ANNOUNCE = frame(wire.ANNOUNCE, 50_000)
OFFER = frame(wire.OFFER, 4096, 10, 1)


def feed(protocol, frames):
    """Pulls each large message as it is announced."""
    for data in frames:
        protocol.receive(data)
        if protocol.inbox and isinstance(protocol.inbox[-1], Large):
            protocol.pull(protocol.inbox[-1])


def test_the_bytes_are_those_of_the_manual():
    assert wire.Greeting(1 << 30).to_bytes().hex() == "50595643" "01" "00" "0000000040000000"  # fmt: skip
    ours = Protocol(LIMIT)
    ours.receive(b"\x01\x00hi")
    assert ours.pop() == b"hi"
    ours.send(bytes(4097))
    ours.announce(0x10000)
    ours.offer(Piece(1, 2, 3), None)
    ours.conclude(True)
    ours.close()
    assert [data[:20].hex() for data in ours.outbox] == [
        "0201" + "00" * 18,
        "010000",
        "04000000000000010000",
        "060000000000000000010000000200000003",
        "0800",
        "0a00",
    ]


@pytest.mark.parametrize(
    ("frames", "pattern"),
    [
        ([b"\x01"], "a frame of 1 bytes"),
        ([PART + b"x"], "a frame of 4099 bytes"),
        ([b"GET / HTTP/1.1"], "credits that were never spent"),
        ([b"\x63\x00"], "kind 99"),
        ([ANNOUNCE[:-1]], "body of 7 bytes"),
        ([MESSAGE] * 17, "without credit"),
        ([MESSAGE] * 15 + [ANNOUNCE], "without credit"),
        ([PART] * 8, "too many parts"),
        ([PART[:-1]], "short part"),
        ([PART, frame(wire.MESSAGE, b"")], "empty part"),
        ([PART, ANNOUNCE], "inside another"),
        ([ANNOUNCE, MESSAGE], "inside another"),
        ([frame(wire.ANNOUNCE, LIMIT + 1)], "100001 bytes, and max_message_size is 100000"),
        ([frame(wire.ANNOUNCE, 5)], "only 5 bytes"),
        ([OFFER], "offer out of turn"),
        ([ANNOUNCE, OFFER, OFFER, OFFER], "offer out of turn"),
        ([ANNOUNCE, frame(wire.OFFER, 4096, 50_001, 1)], "offered 50001 bytes"),
        ([ANNOUNCE, frame(wire.OFFER, 4096, 0, 1)], "offered 0 bytes"),
        ([ANNOUNCE, frame(wire.OFFER, 2**64 - 5, 10, 1)], "offered 10 bytes"),
        ([ANNOUNCE, OFFER, frame(wire.COMMIT)], "before all its bytes"),
        ([frame(wire.WITHDRAW)], "not announced"),
        ([frame(wire.PULL, 1)], "not announced"),
        ([frame(wire.TAKEN)], "not offered"),
        ([frame(wire.CLOSE), MESSAGE], "after closing"),
        ([ANNOUNCE, frame(wire.WITHDRAW)] * 200, "takes no answers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_rule_is_named(frames, pattern):
    with pytest.raises(ProtocolError, match=pattern):
        feed(Protocol(LIMIT), frames)


def test_a_small_limit_applies_to_small_messages():
    with pytest.raises(ProtocolError, match="4097 bytes, and max_message_size is 4096"):
        feed(Protocol(4096), [PART, MESSAGE])


def test_a_pull_that_crossed_a_withdrawal_starts_nothing():
    ours = Protocol(LIMIT)
    ours.announce(50_000)
    ours.conclude(False)
    ours.announce(60_000)
    ours.receive(frame(wire.PULL, 1))
    assert not ours.may_offer()
    ours.receive(frame(wire.PULL, 2))
    assert ours.may_offer()


def test_withdrawn_memory_is_given_back_only_after_the_read_in_flight():
    ours = Protocol(LIMIT)
    feed(ours, [ANNOUNCE, OFFER, OFFER])
    ours.begin_fetch(10)
    ours.outbox.clear()
    ours.receive(frame(wire.WITHDRAW))
    assert not ours.outbox and not ours.inbox
    ours.end_fetch()
    assert [data[0] for data in ours.outbox] == [wire.TAKEN] * 2


PLAUSIBLE = [PART, MESSAGE, ANNOUNCE, OFFER, frame(wire.OFFER, 4096, 49_990, 1), *(bytes((n, 0)) for n in range(12))]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PLAUSIBLE) | st.binary(max_size=20), max_size=40))
def test_any_frames_are_refused_or_leave_little_to_hold(frames):
    ours = Protocol(LIMIT)
    try:
        for data in frames:
            feed(ours, [data])
            while piece := ours.next_piece():
                ours.begin_fetch(piece.length)
                ours.end_fetch()
    except ProtocolError as error:
        assert str(error).isprintable()
    assert len(ours.inbox) <= wire.CREDITS
    for message in ours.inbox:
        assert not isinstance(message, Large) or message.started <= message.length <= LIMIT


@pytest.mark.parametrize(
    ("data", "pattern"),
    [(b"", "does not speak"), (bytes(56), "does not speak"), (b"PYVC\x02" + bytes(51), "version 2 .* this side 1")],
)
def test_a_strange_greeting(data, pattern):
    with pytest.raises(ProtocolError, match=pattern):
        wire.parse_greeting(data)
