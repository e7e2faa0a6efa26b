"""What the two sides tell each other. Nothing from the peer is trusted: not its sizes, nor its timing.

client                       server
HELLO     ->                          what to run
          <-  WELCOME                 the server's buffer
data     <->                          `count` messages with no header, each echoed
PROGRESS  ->                          now and then, during the operations that the server cannot see
DONE      ->
          <-  DONE                    the server's buffer holds what it should
Either side may send FAILED, with its reason, and hang up.
"""

import contextlib
import struct
from dataclasses import dataclass
from enum import IntEnum
from types import TracebackType

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.output import CommandError, describe
from pyverbs.cmid import format_address

MAX_COUNT = 1_000_000
MAX_SIZE = 64 << 20
MAX_BODY = 1024
SEED_SIZE = 16

MAGIC = b"pyverbs ping"  # long, so that no random data begins with it
VERSION = 1
HEADER = struct.Struct(f">{len(MAGIC)}sBB")  # magic, version, kind
_HELLO = struct.Struct(f">II?{SEED_SIZE}s")
_WELCOME = struct.Struct(f">?64s{pyverbs.RemoteBuffer.SIZE}s")
_LAST_WORD = 1.0  # seconds for a reason to reach the peer


class Kind(IntEnum):
    HELLO = 1
    WELCOME = 2
    PROGRESS = 3
    DONE = 4
    FAILED = 5


_FAILED = HEADER.pack(MAGIC, VERSION, Kind.FAILED)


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


class Control:
    """One side's end of the connection. Leaving its `with` block closes it, and on an error tells the peer why."""

    def __init__(self, conn: "pyverbs.Connection", role: str, timeout: float) -> None:
        """`role` is the peer's."""
        self.conn, self.timeout = conn, timeout
        self.address = format_address(conn.peer_address)
        self.peer = f"the {role} at {self.address}"
        self.device, self.ib_port = conn.pd.context.name, conn.qp.query(e.IBV_QP_PORT)[0].port_num
        self.has_atomics = conn.pd.context.query_device().atomic_caps != e.IBV_ATOMIC_NONE

    def __enter__(self) -> "Control":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.conn.close(self.timeout)
            return
        try:
            if isinstance(error, TimeoutError):
                error = self.blame(f"did not answer within {self.timeout:g} s")
                raise error from None
            if isinstance(error, EOFError | BrokenPipeError):
                with contextlib.suppress(pyverbs.PyverbsError):
                    while True:  # its own account is the better one
                        self.receive_data()
                raise self.blame("closed the connection") from None
        finally:
            reason = "interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
            with contextlib.suppress(pyverbs.PyverbsError):
                self.conn.send(_FAILED + reason.encode(errors="replace")[:MAX_BODY], 0)
            self.conn.close(_LAST_WORD)

    def blame(self, what: str) -> CommandError:
        return CommandError(f"{self.peer} {what}")

    def send(self, kind: Kind, body: bytes = b"") -> None:
        self.conn.send(HEADER.pack(MAGIC, VERSION, kind) + body, self.timeout)

    def receive_data(self) -> bytes:
        message = self.conn.recv(self.timeout)
        if message.startswith(_FAILED):
            raise self.blame(f"failed: {message[HEADER.size : HEADER.size + MAX_BODY].decode(errors='replace')}")
        return message

    def receive(self, *expected: Kind) -> tuple[Kind, bytes]:
        message = self.receive_data()
        if len(message) < HEADER.size or not message.startswith(MAGIC):
            raise self.blame("is not `pyverbs ping`")
        _, version, kind = HEADER.unpack_from(message)
        if version != VERSION:
            raise self.blame(f"speaks version {version} of the ping protocol, and this side version {VERSION}")
        if kind not in expected:
            raise self.blame(f"sent a message of kind {kind} in place of {expected[-1].name}")
        return Kind(kind), message[HEADER.size :]

    def receive_hello(self) -> Hello:
        _, body = self.receive(Kind.HELLO)
        try:
            count, size, atomics, seed = _HELLO.unpack(body)
        except struct.error as error:
            raise self.blame(f"sent a malformed HELLO: {error}") from None
        if not 1 <= count <= MAX_COUNT:
            raise self.blame(f"asked for {count} operations; the range is 1 to {MAX_COUNT}")
        if not 1 <= size <= MAX_SIZE:
            raise self.blame(f"asked for messages of {size} bytes; the range is 1 to {MAX_SIZE}")
        return Hello(count, size, atomics, seed)

    def receive_welcome(self) -> Welcome:
        _, body = self.receive(Kind.WELCOME)
        try:
            atomics, name, buffer = _WELCOME.unpack(body)
            device = name.rstrip(b"\0").decode(errors="replace")
            return Welcome(atomics, device, pyverbs.RemoteBuffer.from_bytes(buffer))
        except (struct.error, ValueError, pyverbs.PyverbsError) as error:
            raise self.blame(f"sent a malformed WELCOME: {error}") from None
