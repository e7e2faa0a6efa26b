"""Connections for asyncio. The event loop watches their descriptors."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from pyverbs import ECE, MR, WC, MRSlice, PyverbsError, RemoteBuffer
from pyverbs import librdmacm_enums as ce
from pyverbs.cmid import AddressError, CMEventChannel, ConnOptions, Deadline, lookup
from pyverbs.connection import base
from pyverbs.connection.handshake import MAX_MESSAGE_SIZE, Acceptor, Address, Options, dial
from pyverbs.connection.link import Link
from pyverbs.connection.session import Session, Steps, flat_view

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self

T = TypeVar("T")


async def _drive(steps: Steps[T], wait: Callable[[Deadline], Awaitable[None]], deadline: Deadline, what: str) -> T:
    """Runs `steps` to its end. Nothing is awaited after its last step, so a cancellation cannot lose its result."""
    late = False
    try:
        next(steps)
        while True:
            try:
                if late:
                    raise base.timed_out(what, deadline)
                await wait(deadline)
            except (PyverbsError, asyncio.CancelledError) as interruption:
                late, deadline = False, Deadline(None)  # it may have to wait again, to wind down
                steps.throw(interruption)
            else:
                late = deadline.passed()
                next(steps)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        steps.close()


class _Sleepers:
    """Tasks that wait for news or a deadline."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.futures: list[asyncio.Future[None]] = []

    async def sleep(self, seconds: float | None) -> None:
        future = self.loop.create_future()
        self.futures.append(future)
        timer = None if seconds is None else self.loop.call_later(seconds, self.wake)
        try:
            await future
        finally:
            self.futures.remove(future)
            if timer:
                timer.cancel()

    def wake(self) -> None:
        for future in self.futures:
            if not future.done():
                future.set_result(None)


class _Turns(_Sleepers):
    """Lets tasks through one at a time, in the order of their coming."""

    def __init__(self) -> None:
        super().__init__()
        self.queue: list[object] = []

    async def run(
        self, steps: Steps[T], wait: Callable[[Deadline], Awaitable[None]], deadline: Deadline, what: str
    ) -> T:
        ticket = object()
        self.queue.append(ticket)
        try:
            while self.queue[0] is not ticket:
                if deadline.passed():
                    raise base.timed_out(what, deadline)
                await self.sleep(deadline.left())
            return await _drive(steps, wait, deadline, what)
        finally:
            self.queue.remove(ticket)
            self.wake()


class _LinkWatch(_Sleepers):
    """Holds no reference to the connection, so that one which is dropped can be collected."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link
        self._tick: asyncio.TimerHandle | None = None
        self._descriptors: tuple[int, ...] = link.channel.fileno(), link.cmid.fileno()
        self.loop.add_reader(self._descriptors[0], self._react, link.take_notice)
        self.loop.add_reader(self._descriptors[1], self._react, link.take_events)

    def _react(self, action: Callable[[], object]) -> None:
        try:
            action()
            self._link.poll()
        except PyverbsError as error:
            self._link.reset(str(error))
            self.stop()
        self.wake()

    def _probe(self) -> None:
        self._tick = None
        if self.futures and self._descriptors:
            self._react(lambda: self._link.poll(0))

    async def wait(self, deadline: Deadline) -> None:
        self._link.arm()
        if self._link.poll():
            self.wake()
            await asyncio.sleep(0)  # a busy peer must not starve other tasks
            return
        self._tick = self._tick or self.loop.call_later(base.TICK, self._probe)
        await self.sleep(deadline.left())

    def stop(self) -> None:
        for descriptor in self._descriptors:
            self.loop.remove_reader(descriptor)
        self._descriptors = ()
        if self._tick:
            self._tick.cancel()
        self.wake()

    def stop_soon(self) -> None:
        """From any thread."""
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(self.stop)


class _ChannelWatch(_Sleepers):
    def __init__(self, channel: CMEventChannel) -> None:
        super().__init__()
        self._channel = channel
        self._descriptor: int | None = None

    async def wait(self, deadline: Deadline) -> None:
        self._descriptor = self._channel.fileno()
        self.loop.add_reader(self._descriptor, self.wake)
        try:
            await self.sleep(deadline.within(base.TICK))
        finally:
            self.stop()

    def stop(self) -> None:
        if self._descriptor is not None:
            self.loop.remove_reader(self._descriptor)
            self._descriptor = None
            self.wake()


class Connection(base.BaseConnection):
    """The methods of pyverbs.Connection, awaited. It belongs to the loop that made it, whose tasks may share it.

    A cancelled call is like one that timed out: it loses no message and sends none.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._watch, self._sending, self._receiving = _LinkWatch(session.link), _Turns(), _Turns()
        self._finalizer = weakref.finalize(self, self._watch.stop_soon)

    async def send(self, data: "Buffer", timeout: float | None = None) -> None:
        deadline = Deadline(timeout)
        if type(data) is not bytes or self._sending.queue or not self._session.send_at_once(data):
            with flat_view(data) as view:
                await self._sending.run(self._session.send(view), self._watch.wait, deadline, base.NOT_SENT)

    async def recv(self, timeout: float | None = None) -> bytes:
        return await self._receiving.run(self._session.recv(), self._watch.wait, Deadline(timeout), base.NO_MESSAGE)

    async def recv_into(self, buffer: "Buffer", timeout: float | None = None) -> int:
        with flat_view(buffer, writable=True) as view:
            steps = self._session.recv_into(view)
            return await self._receiving.run(steps, self._watch.wait, Deadline(timeout), base.NO_MESSAGE)

    async def write(self, local: "MR | MRSlice | Buffer", remote: RemoteBuffer, timeout: float | None = None) -> None:
        await self._request(self._session.transfer(self.qp.write, local, remote), timeout)

    async def read(self, local: "MR | MRSlice | Buffer", remote: RemoteBuffer, timeout: float | None = None) -> None:
        await self._request(self._session.transfer(self.qp.read, local, remote), timeout)

    async def fetch_add(self, remote: RemoteBuffer, add: int = 1, timeout: float | None = None) -> int:
        return await self._request(self._session.atomic(self.qp.fetch_add, remote, add), timeout)

    async def compare_swap(self, remote: RemoteBuffer, compare: int, swap: int, timeout: float | None = None) -> int:
        return await self._request(self._session.atomic(self.qp.compare_swap, remote, compare, swap), timeout)

    async def completion(self, timeout: float | None = None) -> WC:
        return await _drive(self._session.completion(), self._watch.wait, Deadline(timeout), base.NO_COMPLETION)

    async def _request(self, steps: Steps[T], timeout: float | None) -> T:
        return await _drive(steps, self._watch.wait, Deadline(timeout), base.NOT_DONE)

    async def close(self, timeout: float | None = base.LINGER) -> None:
        deadline = Deadline(timeout)
        if self._session.closing:
            return
        try:
            with contextlib.suppress(PyverbsError):
                await _drive(self._session.part(), self._watch.wait, deadline, base.NOT_SENT)
        finally:
            self._finalizer.detach()
            self._watch.stop()
            self._session.stop()
            self._session.release()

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


class Listener(base.BaseListener):
    """The methods of pyverbs.Listener, awaited."""

    def __init__(self, acceptor: Acceptor) -> None:
        super().__init__(acceptor)
        self._watch, self._accepting = _ChannelWatch(acceptor.channel), _Turns()

    async def accept(self, timeout: float | None = None) -> Connection:
        steps = self._acceptor.accept()
        return Connection(await self._accepting.run(steps, self._watch.wait, Deadline(timeout), base.NO_CLIENT))

    async def close(self) -> None:
        self._watch.stop()
        self._acceptor.close()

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
    addresses = await _lookup(host, port, 0, timeout)
    channel = CMEventChannel()
    try:
        steps = dial(channel, addresses, options)
        return Connection(await _drive(steps, _ChannelWatch(channel).wait, deadline, base.no_answer(host, port)))
    except BaseException:
        channel.close()
        raise
