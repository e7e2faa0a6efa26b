"""What the two sides tell each other over TCP. Nothing from the peer is trusted: not its sizes, nor its timing.

client                       server
HELLO     ->                          what to run, and the client's endpoint
          <-  WELCOME                 the server's endpoint and buffer
PROGRESS  ->                          now and then, during the operations that the server cannot see
DONE      ->
          <-  DONE                    the server's buffer holds what it should
Either side may send FAILED, with its reason, and hang up.
"""

import contextlib
import select
import socket
import struct
import time
from dataclasses import dataclass
from enum import IntEnum
from types import TracebackType

import pyverbs
from pyverbs.cli.output import CommandError, describe

MAX_COUNT = 1_000_000
MAX_SIZE = 64 << 20
MAX_BODY = 1024
SEED_SIZE = 16

MAGIC = b"PYVP"
VERSION = 1
HEADER = struct.Struct(">4sBBH")  # magic, version, kind, length of the body
_HELLO = struct.Struct(f">II?{SEED_SIZE}s{pyverbs.Endpoint.SIZE}s")
_WELCOME = struct.Struct(f">?64s{pyverbs.Endpoint.SIZE}s{pyverbs.RemoteBuffer.SIZE}s")


class Kind(IntEnum):
    HELLO = 1
    WELCOME = 2
    PROGRESS = 3
    DONE = 4
    FAILED = 5


@dataclass(frozen=True)
class Hello:
    count: int
    size: int
    atomics: bool
    seed: bytes
    endpoint: pyverbs.Endpoint

    def to_bytes(self) -> bytes:
        return _HELLO.pack(self.count, self.size, self.atomics, self.seed, self.endpoint.to_bytes())


@dataclass(frozen=True)
class Welcome:
    atomics: bool
    device: str
    endpoint: pyverbs.Endpoint
    buffer: pyverbs.RemoteBuffer

    def to_bytes(self) -> bytes:
        name = self.device.encode(errors="replace")
        return _WELCOME.pack(self.atomics, name, self.endpoint.to_bytes(), self.buffer.to_bytes())


class Control:
    """One side's end of the connection. Leaving its `with` block on an error tells the peer why."""

    def __init__(self, connection: socket.socket, peer: str, timeout: float, *, startup: float = 0) -> None:
        """The peer has `startup` more seconds for its first message."""
        self.peer = peer
        self.timeout = timeout
        self._allowed = timeout + startup
        self._socket = connection
        self._early: tuple[int, bytes] | None = None
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __enter__(self) -> "Control":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._socket, contextlib.suppress(OSError):
            if error is not None:
                reason = "interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
                self._socket.setblocking(False)
                self._write(Kind.FAILED, reason.encode(errors="replace")[:MAX_BODY])

    def blame(self, what: str) -> CommandError:
        return CommandError(f"{self.peer} {what}")

    def _write(self, kind: Kind, body: bytes) -> None:
        self._socket.sendall(HEADER.pack(MAGIC, VERSION, kind, len(body)) + body)

    def send(self, kind: Kind, body: bytes = b"") -> None:
        try:
            self._socket.settimeout(self.timeout)
            self._write(kind, body)
        except OSError as error:
            self.check()
            raise self.blame(f"cannot be reached: {describe(error)}") from None

    def _read(self, size: int, deadline: float) -> bytes:
        data = b""
        while len(data) < size:
            try:
                self._socket.settimeout(max(deadline - time.monotonic(), 1e-6))
                chunk = self._socket.recv(size - len(data))
            except TimeoutError:
                raise self.blame(f"did not answer within {self._allowed:g} s") from None
            except ConnectionError:
                chunk = b""
            except OSError as error:
                raise self.blame(f"cannot be reached: {describe(error)}") from None
            if not chunk:
                raise self.blame("closed the connection")
            data += chunk
        return data

    def _read_message(self) -> tuple[int, bytes]:
        deadline = time.monotonic() + self._allowed  # for the whole message, so that a trickle cannot hold us
        magic, version, kind, length = HEADER.unpack(self._read(HEADER.size, deadline))
        if magic != MAGIC:
            raise self.blame("is not `pyverbs ping`")
        if version != VERSION:
            raise self.blame(f"speaks version {version} of the ping protocol, and this side version {VERSION}")
        if length > MAX_BODY:
            raise self.blame(f"sent a message of {length} bytes; the limit is {MAX_BODY}")
        body = self._read(length, deadline)
        self._allowed = self.timeout
        if kind == Kind.FAILED:
            raise self.blame(f"failed: {body.decode(errors='replace')}")
        return kind, body

    def check(self, patience: float = 0) -> None:
        """Raises if the peer has failed or gone, waiting `patience` seconds for the news."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        if self._early is None and poller.poll(patience * 1000):
            self._early = self._read_message()

    def receive(self, *expected: Kind) -> tuple[Kind, bytes]:
        kind, body = self._early or self._read_message()
        self._early = None
        if kind not in expected:
            raise self.blame(f"sent a message of kind {kind} in place of {expected[-1].name}")
        return Kind(kind), body

    def receive_hello(self) -> Hello:
        _, body = self.receive(Kind.HELLO)
        try:
            count, size, atomics, seed, endpoint = _HELLO.unpack(body)
            hello = Hello(count, size, atomics, seed, pyverbs.Endpoint.from_bytes(endpoint))
        except (struct.error, ValueError, pyverbs.PyverbsError) as error:
            raise self.blame(f"sent a malformed HELLO: {error}") from None
        if not 1 <= count <= MAX_COUNT:
            raise self.blame(f"asked for {count} operations; the range is 1 to {MAX_COUNT}")
        if not 1 <= size <= MAX_SIZE:
            raise self.blame(f"asked for messages of {size} bytes; the range is 1 to {MAX_SIZE}")
        return hello

    def receive_welcome(self) -> Welcome:
        _, body = self.receive(Kind.WELCOME)
        try:
            atomics, name, endpoint, buffer = _WELCOME.unpack(body)
            device = name.rstrip(b"\0").decode(errors="replace")
            return Welcome(
                atomics, device, pyverbs.Endpoint.from_bytes(endpoint), pyverbs.RemoteBuffer.from_bytes(buffer)
            )
        except (struct.error, ValueError, pyverbs.PyverbsError) as error:
            raise self.blame(f"sent a malformed WELCOME: {error}") from None
