"""A connection with what Dask expects of a socket: writes that do not wait, and news of the peer's going."""

import asyncio
import contextlib
from collections import deque

from distributed.comm.core import CommClosedError

from pyverbs import ProtocolError, PyverbsError, aio
from pyverbs.integrations.dask.frames import Frame, pack, unpack

READ_AHEAD = 4 << 20  # bytes, as in a socket's buffer; the message that passes this is the last

_NEVER_ANNOUNCED = 16 << 10  # a message of up to this size is sent in one step, or not at all
_MESSAGE_OVERHEAD = 256  # bytes of Python objects, which count against READ_AHEAD

_tasks: set["asyncio.Task[None]"] = set()  # a loop holds its tasks only weakly


class Stream:
    """Lists of frames, in order. Its tasks do not refer to the comm, so one that is dropped can be collected."""

    def __init__(self, conn: aio.Connection) -> None:
        self._conn, self._loop = conn, asyncio.get_running_loop()
        self._inbox: deque[tuple[list[Frame], int]] = deque()
        self._unread = 0
        self._arrived, self._room = asyncio.Event(), asyncio.Event()
        self._outbox: deque[bytes | list[memoryview]] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._flushed = asyncio.Event()
        self._flushed.set()
        self._closing = False
        self._failure: Exception | None = None
        self._receiver = self._loop.create_task(self._serve())
        self._receiver.add_done_callback(self._release)
        _tasks.add(self._receiver)

    @property
    def closed(self) -> bool:
        """As with a socket, the peer's going shows only once its messages have been read."""
        return self._closing or (self._failure is not None and not self._inbox)

    def _error(self) -> CommClosedError:
        error = CommClosedError(self._failure or "this comm is closed")
        error.__cause__ = self._failure
        return error

    async def read(self) -> list[Frame]:
        while not self.closed and not self._inbox:
            self._arrived.clear()
            await self._arrived.wait()
        if self._closing or not self._inbox:
            raise self._error()
        frames, size = self._inbox.popleft()
        self._unread -= size
        self._room.set()
        return frames

    async def write(self, frames: list[Frame]) -> int:
        """Returns the bytes that will go. Large frames are sent from where they lie, later."""
        if self._closing or self._failure:
            raise self._error()
        head, large = pack(frames)
        self._outbox.append(head)
        self._outbox.extend(large)
        if self._flushed.is_set():
            self._flushed.clear()
            try:
                if len(head) <= _NEVER_ANNOUNCED:  # most are, and a task would cost a trip through the loop
                    await self._conn.send(head, timeout=0)
                    if self._outbox:  # which an abort empties
                        self._outbox.popleft()
            except TimeoutError:
                pass
            except PyverbsError as error:
                self._stop_sending(error)
                raise self._error() from error
            finally:
                if self._outbox:
                    self._sender = self._loop.create_task(self._send_all())
                else:
                    self._flushed.set()
        return len(head) + sum(len(frame) for run in large for frame in run)

    async def _send_all(self) -> None:
        try:
            while self._outbox:
                await self._conn.send(self._outbox.popleft())
        except PyverbsError as error:
            self._stop_sending(error)
        finally:
            self._flushed.set()

    def _stop_sending(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._outbox.clear()

    async def _serve(self) -> None:
        try:
            while True:
                await self._receive()
                while self._unread >= READ_AHEAD:
                    self._room.clear()
                    await self._room.wait()
        except (Exception, asyncio.CancelledError) as error:
            self._end(error)
        # Even after abort(): Dask answers a last request and aborts at once, and a socket still delivers that answer.
        await self._conn.close()

    async def _receive(self) -> None:
        head = await self._conn.recv()
        frames, buffers = unpack(head)
        for buffer in buffers:
            if await self._conn.recv_into(buffer) != len(buffer):
                raise ProtocolError("the peer sent a frame that is shorter than it had said")
        if not self._closing:  # or two that close, each with much unsent, would wait for each other
            size = _MESSAGE_OVERHEAD + len(head) + sum(map(len, buffers))
            self._inbox.append((frames, size))
            self._unread += size
            self._arrived.set()

    def _end(self, cause: BaseException | None) -> None:
        self._stop_sending(cause if isinstance(cause, Exception) else CommClosedError("this comm is closed"))
        self._arrived.set()
        self._flushed.set()

    def _release(self, task: "asyncio.Task[None]") -> None:
        """Also for a task that was cancelled before it began."""
        _tasks.discard(task)
        self._end(None)
        self._conn.abort()

    def _stop_reading(self) -> None:
        self._closing, self._unread = True, 0
        self._inbox.clear()
        self._arrived.set()
        self._room.set()

    async def close(self) -> None:
        """Waits until the peer has taken what was written, or is gone."""
        self._stop_reading()
        try:
            await self._flushed.wait()
        finally:
            self._abort()
        await asyncio.wait([self._receiver])

    def _abort(self) -> None:
        self._stop_reading()
        self._outbox.clear()
        if not self._conn.closed:  # else it is closing already, which must not be cut short
            self._receiver.cancel()

    def abort(self) -> None:
        """Drops what has yet to be sent. From any thread, since Dask's finalizers call it."""
        self._closing = True
        if self._loop.is_closed():
            self._conn.abort()
        elif not self._conn.closed:  # which it is in a forked child
            with contextlib.suppress(RuntimeError):  # the loop has just closed
                self._loop.call_soon_threadsafe(self._abort)
