"""Connections whose calls block."""

import contextlib
import math
import select
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from pyverbs import ECE, MR, WC, MRSlice, PyverbsError, RemoteBuffer
from pyverbs import librdmacm_enums as ce
from pyverbs.cmid import CMEventChannel, ConnOptions, Deadline, lookup
from pyverbs.connection import base
from pyverbs.connection.handshake import MAX_MESSAGE_SIZE, Acceptor, Options, dial
from pyverbs.connection.session import Session, Steps, flat_view

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self

T = TypeVar("T")

_LEAST_SPIN, _MOST_SPIN = 50e-6, 800e-6
_LISTENER_TICK = 0.1  # how soon accept() notices a close() by another thread


def _readable(descriptors: tuple[int, ...], seconds: float) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(math.ceil(seconds * 1000))]


def _drive(steps: Steps[T], wait: Callable[[Deadline], BaseException | None], deadline: Deadline, what: str) -> T:
    """Runs `steps` to its end. wait() returns what interrupted it, if anything."""
    late = False
    try:
        next(steps)
        while True:
            interruption = base.timed_out(what, deadline) if late else wait(deadline)
            if interruption is None:
                late = deadline.passed()
                next(steps)
            else:
                late, deadline = False, Deadline(None)  # it may have to wait again, to wind down
                steps.throw(interruption)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        interruption = None  # its traceback holds this frame, and so the caller's buffer
        steps.close()


def _reacquire(lock: "threading.RLock") -> None:
    """Takes the lock even if a signal handler raises meanwhile, since the caller's `with` will release it."""
    try:
        lock.acquire()
    except BaseException:
        with contextlib.suppress(RuntimeError):  # raised unless we got it just before
            lock.release()
        lock.acquire()
        raise


@contextlib.contextmanager
def _turn(lock: threading.Lock, deadline: Deadline, what: str) -> Iterator[None]:
    left = deadline.left()
    if not lock.acquire(timeout=-1 if left is None else left):
        raise base.timed_out(what, deadline)
    try:
        yield
    finally:
        lock.release()


class Connection(base.BaseConnection):
    """Whole messages, in order, and one-sided access to what the peer has offered. Any thread may call any method.

    Each `timeout` is in seconds, and raises TimeoutError.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._lock = threading.RLock()  # held except while asleep; reentrant for a signal handler's close()
        self._woken = threading.Condition(self._lock)
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._sleeper: int | None = None  # the one thread that watches the descriptors; the others wait for it
        self._harmless = 0
        self._spin = _LEAST_SPIN
        self._sender: int | None = None  # the thread that sent last
        self._descriptors = self._link.channel.fileno(), self._link.cmid.fileno()

    def send(self, data: "Buffer", timeout: float | None = None) -> None:
        """Sends a buffer as one message. If this raises, the peer gets none of it."""
        if timeout is not None:
            Deadline(timeout)
        if (thread := threading.get_ident()) != self._sender:
            self._sender, self._spin = thread, _LEAST_SPIN
        if type(data) is bytes:
            with self._lock:
                try:
                    if self._session.send_at_once(data):
                        return
                except BaseException as error:
                    self._mistrust(error)
                    raise
        deadline = Deadline(timeout)
        with flat_view(data) as view, _turn(self._sending, deadline, base.NOT_SENT):
            self._run(self._session.send(view), deadline, base.NOT_SENT)

    def recv(self, timeout: float | None = None) -> bytes:
        """Returns the next message. Raises EOFError once the peer has closed and none is left."""
        deadline = None if timeout is None else Deadline(timeout)
        session, link = self._session, self._link
        with self._lock:
            try:
                if not session.protocol.inbox and not link.error and timeout != 0:
                    link.poll(spin := self._spin if deadline is None else deadline.within(self._spin))
                    if not session.protocol.inbox:  # that may have been a send's completion
                        link.poll(spin)
                if (message := session.recv_at_once()) is not None:
                    return message
            except BaseException as error:
                self._mistrust(error)
                raise
        deadline = deadline or Deadline(None)
        with _turn(self._receiving, deadline, base.NO_MESSAGE):
            return self._run(session.recv(), deadline, base.NO_MESSAGE)

    def recv_into(self, buffer: "Buffer", timeout: float | None = None) -> int:
        """Puts the next message at the start of `buffer`, and returns its size in bytes."""
        deadline = Deadline(timeout)
        with flat_view(buffer, writable=True) as view, _turn(self._receiving, deadline, base.NO_MESSAGE):
            return self._run(self._session.recv_into(view), deadline, base.NO_MESSAGE)

    def write(self, local: "MR | MRSlice | Buffer", remote: RemoteBuffer, timeout: float | None = None) -> None:
        """Writes all of `local` to the start of `remote`."""
        self._run(self._session.transfer(self.qp.write, local, remote), Deadline(timeout), base.NOT_DONE)

    def read(self, local: "MR | MRSlice | Buffer", remote: RemoteBuffer, timeout: float | None = None) -> None:
        """Fills `local` from the start of `remote`."""
        self._run(self._session.transfer(self.qp.read, local, remote), Deadline(timeout), base.NOT_DONE)

    def fetch_add(self, remote: RemoteBuffer, add: int = 1, timeout: float | None = None) -> int:
        """Adds to the 64-bit number at the start of `remote`, and returns what it was."""
        return self._run(self._session.atomic(self.qp.fetch_add, remote, add), Deadline(timeout), base.NOT_DONE)

    def compare_swap(self, remote: RemoteBuffer, compare: int, swap: int, timeout: float | None = None) -> int:
        """Stores `swap` at the start of `remote` if it holds `compare`, and returns what it held."""
        steps = self._session.atomic(self.qp.compare_swap, remote, compare, swap)
        return self._run(steps, Deadline(timeout), base.NOT_DONE)

    def completion(self, timeout: float | None = None) -> WC:
        """Returns the next completion of a request that you posted on `qp`, whatever its status."""
        return self._run(self._session.completion(), Deadline(timeout), base.NO_COMPLETION)

    def close(self, timeout: float | None = base.LINGER) -> None:
        """Waits until the peer's device has what was sent, and frees everything. Safe from any thread, and twice."""
        deadline = Deadline(timeout)
        with self._lock:
            if self._session.closing:
                return
            try:
                with contextlib.suppress(PyverbsError):
                    _drive(self._session.part(), self._wait, deadline, base.NOT_SENT)
            finally:
                self._session.stop()  # the flushed receives wake the sleeper
                if not self.pd.closed:
                    self._woken.wait_for(lambda: self._sleeper in (None, threading.get_ident()), base.TICK)
                self._session.release()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[bytes]:
        """The messages, until the peer closes."""
        with contextlib.suppress(EOFError):
            while True:
                yield self.recv()

    def _run(self, steps: Steps[T], deadline: Deadline, what: str) -> T:
        with self._lock:
            try:
                return _drive(steps, self._wait, deadline, what)
            except BaseException as error:
                if id(error) != self._harmless:
                    self._mistrust(error)
                raise
            finally:
                self._harmless = 0

    def _mistrust(self, error: BaseException) -> None:
        """A signal handler can raise between any two lines, and a frame may then be lost or doubled."""
        if not isinstance(error, PyverbsError | MemoryError):
            self._link.reset(f"{type(error).__name__} interrupted it in the middle of a step")

    def _wait(self, deadline: Deadline) -> BaseException | None:
        link = self._link
        if link.poll(deadline.within(self._spin)):
            return None
        if self._sleeper not in (None, threading.get_ident()):
            try:
                self._woken.wait(deadline.within(base.TICK))
            except BaseException as error:
                self._harmless = id(error)
                return error
            return None
        link.arm()
        return None if link.poll() else self._sleep(deadline.within(base.TICK))

    def _sleep(self, seconds: float) -> BaseException | None:
        self._sleeper, start = threading.get_ident(), time.monotonic()
        try:
            self._lock.release()
            ready = _readable(self._descriptors, seconds)
        except BaseException as error:
            self._harmless = id(error)
            return error
        finally:
            _reacquire(self._lock)
            self._sleeper = None
            self._woken.notify_all()
        # As cq.wait() does; but a spin holds the lock, so not if another thread sends.
        brief = ready and time.monotonic() - start < _MOST_SPIN and self._sender in (None, threading.get_ident())
        self._spin = min(2 * self._spin, _MOST_SPIN) if brief else _LEAST_SPIN
        if not self.pd.closed:
            if self._descriptors[0] in ready:
                self._link.take_notice()
                self._link.poll()
            if self._descriptors[1] in ready:
                self._link.take_events()
        return None


class Listener(base.BaseListener):
    """Clients are answered during accept(); until then their connect() waits."""

    def __init__(self, acceptor: Acceptor) -> None:
        super().__init__(acceptor)
        self._accepting = threading.Lock()

    def accept(self, timeout: float | None = None) -> Connection:
        """Returns the next connection. Clients that speak something else are turned away meanwhile."""
        deadline = Deadline(timeout)
        with _turn(self._accepting, deadline, base.NO_CLIENT):
            try:
                return Connection(
                    _drive_events(self._acceptor.accept(), self._acceptor.channel, deadline, base.NO_CLIENT)
                )
            finally:
                if self.closed:  # by another thread, which could not see a handshake that we were starting
                    self._acceptor.close()

    def close(self) -> None:
        """Stops listening. Connections that accept() has returned stay open."""
        self._acceptor.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _drive_events(steps: Steps[T], channel: CMEventChannel, deadline: Deadline, what: str) -> T:
    def wait(deadline: Deadline) -> None:
        _readable((channel.fileno(),), deadline.within(_LISTENER_TICK))

    return _drive(steps, wait, deadline, what)


def listen(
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
    """Listens on an address of an RDMA device, or on all with "0.0.0.0" or "::". Port 0 picks a free one."""
    fabric = ConnOptions(traffic_class=traffic_class, ack_timeout=ack_timeout, retry_cnt=retry_cnt, ece=ece)
    options = Options(max_message_size, keepalive, fabric)
    return Listener(Acceptor(lookup(host, port, ce.RAI_PASSIVE), backlog, options))


def connect(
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
    """Connects to a listener, through the device that leads to `host`. `timeout` is for this call only."""
    fabric = ConnOptions(traffic_class=traffic_class, ack_timeout=ack_timeout, retry_cnt=retry_cnt, ece=ece)
    deadline, options = Deadline(timeout), Options(max_message_size, keepalive, fabric)
    addresses = lookup(host, port, timeout=timeout)
    channel = CMEventChannel()
    try:
        steps = dial(channel, addresses, options)
        return Connection(_drive_events(steps, channel, deadline, base.no_answer(host, port)))
    except BaseException:
        channel.close()
        raise
