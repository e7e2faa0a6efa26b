"""The state machine alone, against frames that no well-behaved peer sends."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyverbs.connection import ProtocolError
from pyverbs.connection.greeting import Greeting, parse_greeting
from tests.connection import machine as wire
from tests.connection.machine import Large, Piece, Protocol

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
            protocol.pull()


def test_the_bytes_are_those_of_the_manual():
    assert Greeting(1 << 30).to_bytes().hex() == "50595643" "01" "00" "0000000040000000" "01"  # fmt: skip
    ours = Protocol(LIMIT)
    ours.receive(b"\x01\x00hi")
    assert ours.pop() == b"hi"
    ours.send(bytes(4097))
    ours.announce(0x10000)
    ours.offer(Piece(1, 2, 3))
    ours.commit()
    ours.close()
    assert [data[:20].hex() for data in ours.take_outbox()] == [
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
@pytest.mark.parametrize("revision", [0, 1])
def test_a_broken_rule_is_named(frames, pattern, revision):
    with pytest.raises(ProtocolError, match=pattern):
        feed(Protocol(LIMIT, revision), frames)


@pytest.mark.parametrize(("revision", "cost", "shortest"), [(0, 2, 32769), (1, 9, 16385)])
def test_what_a_revision_changes(revision, cost, shortest):
    ours = Protocol(LIMIT, revision)
    assert ours.announce(50_000) and ours.credits == wire.CREDITS - cost
    ours.receive(frame(wire.ANNOUNCE, shortest))
    with pytest.raises(ProtocolError, match="only"):
        Protocol(LIMIT, revision).receive(frame(wire.ANNOUNCE, shortest - 1))


def withdraw_during_a_fetch(ours, theirs, offers):
    """Leaves the answers to the offers in the peer's outbox."""
    ours.announce(50_000)
    feed(theirs, ours.take_outbox())
    feed(ours, theirs.take_outbox())
    for _ in range(offers):
        ours.offer(Piece(4096, 10, 1))
    feed(theirs, ours.take_outbox())
    theirs.begin_fetch(10)
    ours.withdraw()
    feed(theirs, ours.take_outbox())
    feed(ours, theirs.take_outbox())
    theirs.end_fetch()


def test_the_most_frames_that_can_await_an_end_of_revision_1_fit_its_receives():
    """Answers to withdrawn offers, then credits for a full window, a full window of the peer's own, and its CLOSE."""
    ours, theirs = Protocol(LIMIT, 1), Protocol(LIMIT, 1)
    withdraw_during_a_fetch(ours, theirs, wire.WINDOW)
    while ours.send(b"x"):
        feed(theirs, ours.take_outbox())
        theirs.pop()
    while theirs.send(b"x"):
        pass
    theirs.close()
    assert len(theirs.take_outbox()) == ours.receives == 21


@pytest.mark.parametrize("offers", range(wire.WINDOW + 1))
@pytest.mark.parametrize("replies", range(1, wire.CREDITS + 1))
def test_the_peer_cannot_fill_the_spare_receives(offers, replies):
    """After our last reply it answers withdrawn offers, takes every message, spends all its credits, and closes."""
    ours, theirs = Protocol(LIMIT, 1), Protocol(LIMIT, 1)
    if offers:
        withdraw_during_a_fetch(ours, theirs, offers)
    for _ in range(replies):
        spare = ours.spare_receives(1)
        assert ours.send(b"x")
        feed(theirs, ours.take_outbox())
        theirs.pop()
    while theirs.send(b"x"):
        pass
    theirs.close()
    assert len(theirs.take_outbox()) + spare <= ours.receives
    assert spare == (4 if replies < 8 and not offers else 0)


def test_a_small_limit_applies_to_small_messages():
    with pytest.raises(ProtocolError, match="4097 bytes, and max_message_size is 4096"):
        feed(Protocol(4096), [PART, MESSAGE])


def test_a_pull_that_crossed_a_withdrawal_starts_nothing():
    ours = Protocol(LIMIT)
    ours.announce(50_000)
    ours.withdraw()
    ours.announce(60_000)
    ours.receive(frame(wire.PULL, 1))
    assert not ours.may_offer()
    ours.receive(frame(wire.PULL, 2))
    assert ours.may_offer()


def test_withdrawn_memory_is_given_back_only_after_the_read_in_flight():
    ours = Protocol(LIMIT)
    feed(ours, [ANNOUNCE, OFFER, OFFER])
    ours.begin_fetch(10)
    ours.take_outbox()
    ours.receive(frame(wire.WITHDRAW))
    assert not ours.take_outbox() and not ours.inbox
    ours.end_fetch()
    assert [data[0] for data in ours.take_outbox()] == [wire.TAKEN] * 2


PLAUSIBLE = [PART, MESSAGE, ANNOUNCE, OFFER, frame(wire.OFFER, 4096, 49_990, 1), *(bytes((n, 0)) for n in range(12))]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PLAUSIBLE) | st.binary(max_size=20), max_size=40), st.integers(0, 1))
def test_any_frames_are_refused_or_leave_little_to_hold(frames, revision):
    ours = Protocol(LIMIT, revision)
    try:
        for data in frames:
            feed(ours, [data])
            while piece := ours.next_piece():
                ours.begin_fetch(piece.length)
                ours.end_fetch()
    except ProtocolError as error:
        assert str(error).isprintable()
    assert len(ours.inbox) <= wire.CREDITS and len(ours.slots) <= wire.CREDITS
    for message in ours.inbox:
        assert not isinstance(message, Large) or message.length <= LIMIT
    assert ours.started <= ours.offered <= LIMIT


@given(st.lists(st.sampled_from([[MESSAGE], [PART, MESSAGE], [ANNOUNCE, frame(wire.WITHDRAW)]]), max_size=40))
def test_frames_that_keep_the_rules_are_taken(runs):
    ours = Protocol(LIMIT, 1)
    for run in runs:
        feed(ours, run)
        assert [len(ours.pop()) for _ in ours.inbox] == ([] if ANNOUNCE in run else [4096 * len(run) - 4095])
        ours.take_outbox()


@pytest.mark.parametrize(
    ("data", "pattern"),
    [(b"", "does not speak"), (bytes(56), "does not speak"), (b"PYVC\x02" + bytes(51), "version 2 .* this side 1")],
)
def test_a_strange_greeting(data, pattern):
    with pytest.raises(ProtocolError, match=pattern):
        parse_greeting(data)


@pytest.mark.parametrize(("tail", "revision"), [(b"", 0), (bytes(42), 0), (b"\1", 1), (b"\7later", 7)])
def test_the_revision_is_where_the_release_has_padding(tail, revision):
    assert parse_greeting(b"PYVC\1" + bytes(9) + tail).revision == revision
