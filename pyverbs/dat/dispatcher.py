"""Event dispatchers."""

from __future__ import annotations

import threading
import time
from collections import deque
from typing import TYPE_CHECKING, Any, NoReturn

from pyverbs.dat import arguments
from pyverbs.dat.bell import Bell
from pyverbs.dat.completions import CompletionQueue
from pyverbs.dat.constants import EventNumber, HandleType, ReturnSubtype, Stream
from pyverbs.dat.errors import (
    AbortError,
    InvalidHandleError,
    InvalidParameterError,
    InvalidStateError,
    QueueFullError,
    TimeoutExpiredError,
)
from pyverbs.dat.events import Event, SoftwareEvent
from pyverbs.dat.handle import Handle, changing, live
from pyverbs.dat.requests import UNSIGNALLED

if TYPE_CHECKING:
    from pyverbs.dat.adapter import IA

_SPIN = 50e-6


class EVD(Handle):
    """A queue of `qlen` events, of the streams in `flags`.

    Past `qlen` it overflows, which ia.async_evd reports. Software events and connection requests are then refused;
    completions and connection events are kept.
    """

    handle_type = HandleType.EVD
    _barred = True  # from dequeue(): closed, or a waiter is in

    def __init__(self, ia: IA, qlen: int, flags: Stream = Stream.DEFAULT) -> None:
        from pyverbs.dat.adapter import IA  # which has an EVD of its own

        with changing(ia, IA, "ia"):
            self.qlen = arguments.number(qlen, "qlen", 1, ia._limits.max_cqe)
            self.flags = Stream(arguments.flags(flags, "flags", int(Stream.DEFAULT | Stream.SOFTWARE)))
            self._events: deque[Event] = deque()
            self._lock = threading.RLock()  # over a poll and the queueing of what it found, to keep their order
            self._bell: Bell | None = None
            self._barred = self._asleep = self._unwaitable = self._overflowed = False
            self._queue = CompletionQueue(ia, self._events) if self.flags & Stream.DTO else None
            self._join(ia, ia)

    def dequeue(self) -> Any:
        """Returns the next event, or None where C gives DAT_QUEUE_EMPTY. Never waits."""
        if self._barred:
            self._refuse()
        events, queue = self._events, self._queue
        with self._lock:
            while not events:
                if queue is None or not queue.poll(None):
                    return None
                if len(events) > 1 or self._overflowed:
                    self._arrived()
            return events.popleft()

    def wait(self, timeout: float | None = None, threshold: int = 1) -> Any:
        """Waits until `threshold` events are queued, and returns the first. One thread may wait at a time."""
        deadline = self._enter(timeout, threshold)
        try:
            found = self._take(threshold, deadline, spin=timeout != 0)
            while isinstance(found, Bell):
                found = self._take(threshold, deadline, notified=found.sleep(deadline))
            return found
        finally:
            self._barred, self._asleep = not self._open, False

    async def wait_async(self, timeout: float | None = None, threshold: int = 1) -> Any:
        """wait(), for asyncio. Cancelling it loses no event."""
        deadline = self._enter(timeout, threshold)
        try:
            found = self._take(threshold, deadline)
            while isinstance(found, Bell):
                found = self._take(threshold, deadline, notified=await found.sleep_async(deadline))
            return found
        finally:
            self._barred, self._asleep = not self._open, False

    def post_software_event(self, cookie: object = None) -> None:
        self._check_open()
        if not self.flags & Stream.SOFTWARE:
            raise InvalidParameterError("this EVD takes no software events; make it with Stream.SOFTWARE")
        if not self._offer(SoftwareEvent(cookie)):
            raise QueueFullError(f"this EVD is full, with {len(self._events)} events; dequeue some, or resize it")

    @property
    def queued(self) -> int:
        """How many events are there now: C's `nmore`."""
        self._check_open()
        self._collect()
        return len(self._events)

    def resize(self, qlen: int) -> None:
        queued, qlen = self.queued, arguments.number(qlen, "qlen", 1, self.ia._limits.max_cqe)
        if qlen < queued:
            raise InvalidStateError(f"this EVD holds {queued} events, more than {qlen}; dequeue some first")
        self.qlen, self._overflowed = qlen, False

    def set_unwaitable(self) -> None:
        """Ends the current wait, and refuses later ones, with InvalidStateError. dequeue() still works."""
        self._check_open()
        with self._lock:
            self._unwaitable = True
            self._wake()

    def clear_unwaitable(self) -> None:
        self._check_open()
        self._unwaitable = False

    @property
    def _completions(self) -> CompletionQueue:
        assert self._queue is not None, "only for an EVD with Stream.DTO"
        return self._queue

    def _refuse(self) -> NoReturn:
        self._check_open()
        raise InvalidStateError(
            "another thread or task is waiting on this EVD; give each its own", ReturnSubtype.INVALID_STATE_EVD_WAITER
        )

    def _enter(self, timeout: float | None, threshold: int) -> float:
        self._check_open()
        deadline = arguments.deadline(timeout)
        if threshold != 1:
            arguments.number(threshold, "threshold", 1, self.qlen)
        with self._lock:
            if self._barred:
                self._refuse()
            self._barred = True
        return deadline

    def _take(self, threshold: int, deadline: float, spin: bool = False, notified: bool = False) -> Event | Bell:
        """One step of a wait. Returns its event, or else what to sleep on."""
        with self._lock:
            self._asleep = False
            if not self._open:
                raise AbortError("the EVD was closed during the wait")
            if self._unwaitable:
                raise InvalidStateError(
                    "this EVD is unwaitable; call clear_unwaitable()", ReturnSubtype.INVALID_STATE_EVD_UNWAITABLE
                )
            if notified and self._queue is not None:
                self._queue.acknowledge()
            if self._reaches(threshold, spin):
                return self._events.popleft()
            if time.monotonic() >= deadline:
                raise TimeoutExpiredError(f"the time ran out with {len(self._events)} of {threshold} events queued")
            if self._queue is not None:
                self._queue.arm()
                if self._reaches(threshold, False):  # what came before that is not announced
                    return self._events.popleft()
            self._bell = self._bell or Bell(None if self._queue is None else self._queue.channel.fileno())
            self._asleep = True
            return self._bell

    def _reaches(self, threshold: int, spin: bool) -> bool:
        events = self._events
        while len(events) < threshold or (events[0].flags & UNSIGNALLED and all(e.flags & UNSIGNALLED for e in events)):
            if self._queue is None or not self._queue.poll(_SPIN if spin else None):
                return False
            self._arrived()
        return True

    def _collect(self, *, everything: bool = False, probe: bool = False) -> None:
        """Queues what the device has finished. It stops at an overflow, so that endpoints fill up instead of memory."""
        with self._lock:
            while self._open and self._queue is not None and (everything or len(self._events) <= self.qlen):
                if not self._queue.poll(0.0 if probe else None):
                    break
                self._arrived()

    def _offer(self, event: Event) -> bool:
        """Queues `event` if there is room."""
        with self._lock:
            room = len(self._events) < self.qlen
            if room:
                self._put(event)
            return room

    def _put(self, *events: Event) -> None:
        with self._lock:
            if self._open:
                self._events.extend(events)
                self._arrived()

    def _arrived(self) -> None:
        if self._asleep:
            self._wake()
        if len(self._events) > self.qlen:
            self._overflow()
        else:
            self._overflowed = False

    def _overflow(self) -> None:
        if not self._overflowed:
            self._overflowed = True
            reason = f"more than {self.qlen} events came to an EVD; dequeue them sooner, or resize it"
            self.ia._report(EventNumber.ASYNC_ERROR_EVD_OVERFLOW, self, reason)

    def _wake(self) -> None:
        if self._bell is not None:
            self._bell.ring()

    def _disown(self) -> None:
        super()._disown()
        self._barred = True

    def _release(self) -> None:
        with self._lock:
            self._wake()
            self._bell = None
            self._events.clear()
            if self._queue is not None:
                self._queue.channel.close()


def taking(evd: EVD, stream: Stream, name: str, ia: IA) -> EVD:
    """Returns `evd` if it is open, of `ia`, and takes `stream`."""
    if not live(evd, EVD, name, ia).flags & stream:
        raise InvalidHandleError(f"{name} does not take these events; make it with Stream.{stream.name}")
    return evd
