"""What the two sides tell each other. Nothing from the peer is trusted: not its sizes, nor its timing.

client                       server
HELLO     ->                          what to run
JOIN     <->                          only over TCP: what each side's QP can do, and its endpoint
          <-  WELCOME                 the server's buffer
data     <->                          `count` messages with no header, each echoed; over TCP, on that QP
PROGRESS  ->                          now and then, during the operations that the server cannot see
DONE      ->
          <-  DONE                    the server's buffer holds what it should
"""

import struct
from dataclasses import dataclass
from enum import IntEnum

import pyverbs
from pyverbs.cli.common.control import ControlChannel

MAX_COUNT = 1_000_000
MAX_SIZE = 64 << 20
SEED_SIZE = 16

_HELLO = struct.Struct(f">II?{SEED_SIZE}s")
_WELCOME = struct.Struct(f">?64s{pyverbs.RemoteBuffer.SIZE}s")


class Kind(IntEnum):
    HELLO = 1
    WELCOME = 2
    PROGRESS = 3
    DONE = 4
    JOIN = 5


@dataclass(frozen=True)
class Hello:
    count: int
    size: int
    atomics: bool
    seed: bytes

    def to_bytes(self) -> bytes:
        return _HELLO.pack(self.count, self.size, self.atomics, self.seed)


@dataclass(frozen=True)
class Welcome:
    atomics: bool
    device: str
    buffer: pyverbs.RemoteBuffer

    def to_bytes(self) -> bytes:
        name = self.device.encode(errors="replace")
        return _WELCOME.pack(self.atomics, name, self.buffer.to_bytes())


class Control(ControlChannel):
    COMMAND, VERSION = "ping", 1
    MAX_MESSAGE = MAX_SIZE

    def receive_hello(self) -> Hello:
        _, body = self.receive(Kind.HELLO)
        try:
            count, size, atomics, seed = _HELLO.unpack(body)
        except struct.error as error:
            raise self.peer_error(f"sent a malformed HELLO: {error}") from None
        if not 1 <= count <= MAX_COUNT:
            raise self.peer_error(f"asked for {count} operations; the range is 1 to {MAX_COUNT}")
        if not 1 <= size <= MAX_SIZE:
            raise self.peer_error(f"asked for messages of {size} bytes; the range is 1 to {MAX_SIZE}")
        return Hello(count, size, atomics, seed)

    def receive_welcome(self) -> Welcome:
        _, body = self.receive(Kind.WELCOME)
        try:
            atomics, name, buffer = _WELCOME.unpack(body)
            device = name.rstrip(b"\0").decode(errors="replace")
            return Welcome(atomics, device, pyverbs.RemoteBuffer.from_bytes(buffer))
        except (struct.error, ValueError, pyverbs.PyverbsError) as error:
            raise self.peer_error(f"sent a malformed WELCOME: {error}") from None
