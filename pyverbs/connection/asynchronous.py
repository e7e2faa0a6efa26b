"""Connections for asyncio. The event loop watches their descriptors."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from pyverbs import librdmacm_enums as ce
from pyverbs._support.deadline import Deadline
from pyverbs.cmid import AddressError, ConnOptions, lookup
from pyverbs.connection import base
from pyverbs.connection.base import Local, Memory, Message
from pyverbs.connection.datapath.native import LoopConnection, RawConnection
from pyverbs.connection.handshake import MAX_MESSAGE_SIZE, Acceptor, Address, Dialer, Options
from pyverbs.cq import WC
from pyverbs.mr import RemoteBuffer
from pyverbs.qp import ECE

if TYPE_CHECKING:
    from typing_extensions import Self


class Connection(base.BaseConnection):
    """The methods of pyverbs.Connection, awaited. It belongs to the loop that made it, whose tasks may share it.

    A cancelled call is like one that timed out: it loses no message and sends none.
    """

    def __init__(self, conn: RawConnection) -> None:
        super().__init__(conn)
        self._in_loop = LoopConnection(conn)
        weakref.finalize(self, self._in_loop.stop_soon).atexit = False

    async def send(self, data: Message, timeout: float | None = None) -> None:
        """Sends a buffer or a tensor, or a list of those, as one message. Tasks send in the order of their calls."""
        await self._in_loop.send(data, timeout)

    async def recv(self, timeout: float | None = None) -> bytes:
        """Returns the next message. Raises EOFError once the peer has closed and none is left."""
        return await self._in_loop.recv(timeout)

    async def recv_into(self, buffer: Memory, timeout: float | None = None) -> int:
        """Puts the next message at the start of `buffer`, and returns its size in bytes."""
        return await self._in_loop.recv_into(buffer, timeout)

    async def write(self, local: Local, remote: RemoteBuffer, timeout: float | None = None) -> None:
        """Writes all of `local` to the start of `remote`."""
        await self._in_loop.write(local, remote, timeout)

    async def read(self, local: Local, remote: RemoteBuffer, timeout: float | None = None) -> None:
        """Fills `local` from the start of `remote`."""
        await self._in_loop.read(local, remote, timeout)

    async def fetch_add(self, remote: RemoteBuffer, add: int = 1, timeout: float | None = None) -> int:
        """Adds to the 64-bit number at the start of `remote`, and returns what it was."""
        return await self._in_loop.fetch_add(remote, add, timeout)

    async def compare_swap(self, remote: RemoteBuffer, compare: int, swap: int, timeout: float | None = None) -> int:
        """Stores `swap` at the start of `remote` if it holds `compare`, and returns what it held."""
        return await self._in_loop.compare_swap(remote, compare, swap, timeout)

    async def completion(self, timeout: float | None = None) -> WC:
        """Returns the next completion of a request that you posted on `qp`, whatever its status."""
        return await self._in_loop.completion(timeout)

    async def close(self, timeout: float | None = base.LINGER) -> None:
        """Waits until the peer's device has what was sent, and frees everything."""
        try:
            await self._in_loop.close(timeout)
        finally:
            base.note_closing()

    def abort(self) -> None:
        """Frees everything at once, and is not awaited. For the peer it is a reset."""
        try:
            self._in_loop.abort()
        finally:
            base.note_closing()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await self.recv()
        except EOFError:
            raise StopAsyncIteration from None


class _Handshakes:
    """Tasks that wait for an acceptor or a dialer."""

    def __init__(self, handshake: Acceptor | Dialer) -> None:
        self._handshake, self._loop = handshake, asyncio.get_running_loop()
        self._readable = asyncio.Event()
        self._descriptor: int | None = None

    async def take(self, deadline: Deadline, what: str) -> RawConnection:
        while (conn := self._handshake.take()) is None:
            if deadline.passed():
                raise base.timed_out(what, deadline)
            self._readable.clear()
            self._descriptor = self._handshake.fileno()
            self._loop.add_reader(self._descriptor, self.wake)
            timer = None if (left := deadline.left()) is None else self._loop.call_later(left, self.wake)
            try:
                await self._readable.wait()
            except BaseException:
                self.wake()  # or the loop would keep the listener open
                raise
            finally:
                if timer:
                    timer.cancel()
        return conn

    def wake(self) -> None:
        if self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)
            self._descriptor = None
        self._readable.set()


class Listener(base.BaseListener):
    """The methods of pyverbs.Listener, awaited."""

    def __init__(self, acceptor: Acceptor) -> None:
        super().__init__(acceptor)
        self._handshakes = _Handshakes(acceptor)

    async def accept(self, timeout: float | None = None) -> Connection:
        """Returns the next connection. Clients that speak something else are turned away meanwhile."""
        return Connection(await self._handshakes.take(Deadline(timeout), base.NO_CLIENT))

    async def close(self) -> None:
        """Stops listening. Connections that accept() has returned stay open."""
        self.abort()

    def abort(self) -> None:
        """As close(), but it is not awaited."""
        try:
            self._handshakes.wake()
            self._acceptor.close()
        finally:
            base.note_closing()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


async def _lookup(host: str | None, port: int | str, flags: int, timeout: float | None) -> list[Address]:
    try:
        return lookup(host, port, flags | ce.RAI_NUMERICHOST)
    except AddressError:  # a name: the resolver blocks, so it runs where asyncio's own look-ups do
        return await asyncio.to_thread(lookup, host, port, flags, timeout)


async def listen(
    host: str | None,
    port: int | str,
    *,
    backlog: int = 1024,
    max_message_size: int = MAX_MESSAGE_SIZE,
    keepalive: float | None = 1.0,
    traffic_class: int | None = None,
    ack_timeout: int | None = None,
    retry_cnt: int | None = None,
    ece: bool | ECE | None = False,
) -> Listener:
    """As pyverbs.listen()."""
    fabric = ConnOptions(traffic_class=traffic_class, ack_timeout=ack_timeout, retry_cnt=retry_cnt, ece=ece)
    options = Options(max_message_size, keepalive, fabric)
    return Listener(Acceptor(await _lookup(host, port, ce.RAI_PASSIVE, None), backlog, options))


async def connect(
    host: str,
    port: int | str,
    timeout: float | None = None,
    *,
    max_message_size: int = MAX_MESSAGE_SIZE,
    keepalive: float | None = 1.0,
    traffic_class: int | None = None,
    ack_timeout: int | None = None,
    retry_cnt: int | None = None,
    ece: bool | ECE | None = False,
) -> Connection:
    """As pyverbs.connect()."""
    fabric = ConnOptions(traffic_class=traffic_class, ack_timeout=ack_timeout, retry_cnt=retry_cnt, ece=ece)
    deadline, options = Deadline(timeout), Options(max_message_size, keepalive, fabric)
    with contextlib.closing(Dialer(await _lookup(host, port, 0, timeout), options, timeout is not None)) as dialer:
        handshakes = _Handshakes(dialer)
        try:
            return Connection(await handshakes.take(deadline, base.no_answer(host, port)))
        finally:
            handshakes.wake()
