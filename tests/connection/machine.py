"""The protocol's C state machine alone, through ctypes, and the frames of docs/reference/wire-format.md."""

import ctypes as c
import functools
import itertools
import os
import shlex
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from pyverbs.connection import ProtocolError

MESSAGE, PART, CREDIT, ANNOUNCE, PULL, OFFER, TAKEN, COMMIT, WITHDRAW, CLOSE = range(1, 11)
HEADER_SIZE, BODY_SIZE, CREDITS, WINDOW = 2, 4096, 16, 2
FRAME_SIZE, SMALL_LIMIT = HEADER_SIZE + BODY_SIZE, 8 * BODY_SIZE
BODIES = {kind: struct.Struct("") for kind in (CREDIT, TAKEN, COMMIT, WITHDRAW, CLOSE)}
BODIES |= {ANNOUNCE: struct.Struct(">Q"), PULL: struct.Struct(">Q"), OFFER: struct.Struct(">QII")}

_FIELDS = (
    "closed",
    "peer_closed",
    "credits",
    "announced",
    "pulled",
    "offers_out",
    "offers_taken",
    "offered",
    "started",
)


class Piece(c.Structure):
    _fields_ = (("addr", c.c_uint64), ("length", c.c_uint32), ("rkey", c.c_uint32))


class _Message(c.Structure):
    _fields_ = (
        ("size", c.c_uint64),
        ("number", c.c_uint64),
        ("committed", c.c_bool),
        ("parts", c.c_uint8),
        ("slots", c.c_uint8 * 8),
    )


class Large(NamedTuple):
    length: int
    number: int
    committed: bool


@functools.cache
def library(*options):
    """An index outside any of its arrays kills the process."""
    checks = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error", *options]
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), Path(folder, "machine.so")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, "-O1", "-shared", "-fPIC", *checks, source, "-o", built], check=True)
        loaded = c.CDLL(built)
    for name in _FIELDS:
        getattr(loaded, f"get_{name}").restype = c.c_uint64
    for name in ("may_send", "announce", "may_offer"):
        getattr(loaded, f"protocol_{name}").restype = c.c_bool
    loaded.get_fault.restype, loaded.inbox_at.restype = c.c_char_p, c.POINTER(_Message)
    loaded.protocol_next_piece.restype = c.POINTER(Piece)
    return loaded


class Protocol:
    """Does the part of the connection: it keeps the frames of the inbox, and frames the messages that it sends."""

    def __init__(self, max_message_size, revision=0):
        self._c = library()
        self._state = c.create_string_buffer(self._c.protocol_size())
        self._call("init", c.c_uint64(max_message_size))
        self._c.set_revision(self._state, revision)
        self.receives, self.slots, self._sent = self._c.receives(revision), {}, []

    def _call(self, name, *arguments):
        return getattr(self._c, f"protocol_{name}")(self._state, *arguments)

    def __getattr__(self, name):
        if name in _FIELDS:
            return getattr(self._c, f"get_{name}")(self._state)
        return functools.partial(self._call, name)

    def _flush(self):
        frame = c.create_string_buffer(32)
        while size := self._c.take_outgoing(self._state, frame):
            self._sent.append(frame.raw[:size])

    def take_outbox(self):
        self._flush()
        sent, self._sent = self._sent, []
        return sent

    def _frame(self, kind, first, body=b""):
        self._call("header", kind, first, header := c.create_string_buffer(HEADER_SIZE))
        self._sent.append(header.raw + body)

    def send(self, data):
        self._flush()
        parts = [data[start : start + BODY_SIZE] for start in range(0, len(data), BODY_SIZE)] or [b""]
        if not self._call("may_send", len(parts)):
            return False
        for number, part in enumerate(parts, 1):
            self._frame(MESSAGE if number == len(parts) else PART, number == 1, part)
        self._call("sent", len(parts))
        return True

    def announce(self, length):
        self._flush()
        return self._call("announce", c.c_uint64(length))

    def offer(self, piece):
        self._call("offer", c.byref(piece))

    def commit(self):
        self._flush()
        self._frame(COMMIT, True)
        self._call("committed")

    def receive(self, frame):
        slot = next(number for number in itertools.count() if number not in self.slots)
        fate = self._call("receive", frame, c.c_size_t(len(frame)), slot)
        if fate < 0:
            raise ProtocolError(self._c.get_fault(self._state).decode())
        if fate:
            self.slots[slot] = frame

    def _messages(self):
        return (each[0] for each in itertools.takewhile(bool, (self._c.inbox_at(self._state, n) for n in range(99))))

    def _read(self, message):
        if message.number:
            return Large(message.size, message.number, message.committed)
        data = b"".join(self.slots[slot][HEADER_SIZE:] for slot in message.slots[: message.parts])
        assert len(data) == message.size
        return data

    @property
    def inbox(self):
        return [*map(self._read, self._messages())]

    def pop(self):
        first = next(self._messages())
        message = self._read(first)
        for slot in first.slots[: first.parts]:
            del self.slots[slot]
        self._call("pop")
        return message

    def next_piece(self):
        piece = self._call("next_piece")
        return Piece.from_buffer_copy(piece[0]) if piece else None
