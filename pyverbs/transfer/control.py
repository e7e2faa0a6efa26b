"""Calls in both directions over a peer's TCP connection: a length, then JSON."""

import asyncio
import contextlib
import errno
import itertools
import json
import math
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

from pyverbs import PyverbsError, PyverbsRDMAError, QueueFullError
from pyverbs.transfer.errors import ProtocolError

MAX_FRAME = 64 << 10
Handler = Callable[..., Any]

_LONGEST_KEEPALIVE = 32767  # seconds, in Linux


def encode(kind: str, serial: int, values: list[Any]) -> bytes:
    body = json.dumps([kind, serial, values]).encode()
    return len(body).to_bytes(4, "big") + body


def decode(body: bytes) -> tuple[str, int, list[Any]]:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(body.decode()):
            case [str(kind), int(serial), list(values)]:
                return kind, serial, values
    raise ProtocolError("the peer sent a malformed message; install the same pyverbs-ng on both sides")


def notice_silence(sock: Any, timeout: float) -> None:
    """Leaves it to the kernels, so that a peer whose Python is busy is not taken for dead."""
    if timeout < math.inf:
        period = max(1, min(int(timeout / 4), _LONGEST_KEEPALIVE))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, period)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, period)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, min(math.ceil(timeout * 1000), 2**31 - 1))


class Control:
    """For the engine's event loop alone."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._serials = itertools.count(1)
        self._calls: dict[int, asyncio.Future[list[Any]]] = {}
        self._last_message = time.monotonic()
        self.local_host: str = writer.get_extra_info("sockname")[0]
        self.peer_host: str = writer.get_extra_info("peername")[0]

    def send(self, kind: str, serial: int, *values: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode(kind, serial, list(values)))

    async def receive(self) -> tuple[str, int, list[Any]]:
        size = int.from_bytes(await self._reader.readexactly(4), "big")
        if size > MAX_FRAME:
            raise ProtocolError(f"the peer sent a message of {size} bytes, and the limit is {MAX_FRAME}")
        return decode(await self._reader.readexactly(size))

    def call(self, kind: str, *values: Any) -> "asyncio.Future[list[Any]]":
        if not self._calls:
            self._last_message = time.monotonic()
        answer = self._calls[serial := next(self._serials)] = asyncio.get_running_loop().create_future()
        self.send(kind, serial, *values)
        return answer

    def silence(self) -> float:
        """For how long calls have gone without any word from the peer."""
        return time.monotonic() - self._last_message if self._calls else 0.0

    async def serve(self, handlers: Mapping[str, Handler]) -> None:
        """Answers calls, and takes answers, until the connection ends. A message of the wrong form raises."""
        while True:
            kind, serial, values = await self.receive()
            self._last_message = time.monotonic()
            if kind in handlers:
                try:
                    self.send("done", serial, *handlers[kind](*values))
                except PyverbsError as error:
                    self.send("full" if isinstance(error, QueueFullError) else "failed", serial, error.reason[:2000])
            elif kind not in ("done", "full", "failed") or serial not in self._calls:
                raise ProtocolError(f"the peer sent {kind[:20]!r}, which is no call and answers none")
            elif (answer := self._calls.pop(serial)).cancelled():
                continue
            elif kind == "done":
                answer.set_result(values)
            elif kind == "full":
                answer.set_exception(QueueFullError(f"The peer refused: {values[0]!a}", errno.ENOBUFS))
            else:
                answer.set_exception(PyverbsRDMAError(f"The peer failed: {values[0]!a}", errno.EREMOTEIO))

    def close(self) -> None:
        """What was written has gone to the kernel, unless the peer has stopped reading."""
        self._writer.transport.abort()
        for answer in self._calls.values():
            answer.cancel()
