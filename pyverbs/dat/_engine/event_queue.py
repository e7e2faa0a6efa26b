"""A dispatcher's queue of events: filling it, its overflow, and its one waiter."""

import math
from collections import deque
from typing import NoReturn

from pyverbs._support.deadline import Deadline
from pyverbs.dat._engine.adapter import Adapter
from pyverbs.dat._engine.completion_queue import CompletionQueue
from pyverbs.dat._engine.locking import Lock
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat._engine.wakeup import Wakeup
from pyverbs.dat.constants import EventNumber, HandleType, ReturnSubtype
from pyverbs.dat.errors import AbortError, DATError, InvalidStateError, TimeoutExpiredError
from pyverbs.dat.events import Event
from pyverbs.dat.requests import UNSIGNALLED


class EventQueue(Resource):
    def __init__(self, adapter: Adapter, owner: object, length: int, has_cq: bool) -> None:
        super().__init__(adapter, HandleType.EVD, owner)
        self.length, self.asleep = length, False
        self._events: deque[Event] = deque()
        self._lock = Lock()  # over a poll and the queueing of what it found, to keep their order
        self._waiter: object = None
        self._wakeup: Wakeup | None = None
        self._unwaitable = self._overflowed = False
        self._cq = CompletionQueue(adapter, self._events) if has_cq else None

    @property
    def completions(self) -> CompletionQueue:
        assert self._cq is not None, "only for an EVD with Stream.DTO"
        return self._cq

    @property
    def queued(self) -> int:
        return len(self._events)

    def resize(self, length: int) -> None:
        self.length, self._overflowed = length, False

    def set_unwaitable(self, unwaitable: bool) -> None:
        self._unwaitable = unwaitable
        self._lock.call(self._wake)

    def dequeue(self) -> Event | None:
        if self._waiter is not None or not self.is_open:
            self._refuse()
        return self._lock.call(self._next)

    def _next(self) -> Event | None:
        events, cq = self._events, self._cq
        while not events:
            if cq is None or not cq.poll(None):
                return None
            if len(events) > 1 or self._overflowed:
                self._arrived()
        return events.popleft()

    def wait(self, deadline: Deadline, threshold: int) -> Event:
        try:
            found = self._lock.call(self._begin_wait, deadline, threshold, deadline.timeout != 0)
            while isinstance(found, Wakeup):
                notified = found.sleep(deadline.end)
                found = self._lock.call(self._take, deadline, threshold, notified, notified)
            return found
        finally:
            self._end_wait(deadline)

    async def wait_async(self, deadline: Deadline, threshold: int) -> Event:
        try:
            found = self._lock.call(self._begin_wait, deadline, threshold, False)
            while isinstance(found, Wakeup):
                found = self._lock.call(self._take, deadline, threshold, False, await found.sleep_async(deadline.end))
            return found
        finally:
            self._end_wait(deadline)

    def _refuse(self) -> NoReturn:
        self.check_open()
        raise InvalidStateError(
            "another thread or task is waiting on this EVD; give each its own", ReturnSubtype.INVALID_STATE_EVD_WAITER
        )

    def _begin_wait(self, deadline: Deadline, threshold: int, spin: bool) -> Event | Wakeup:
        """Each wait has a deadline of its own, which so tells whose turn it is."""
        if self._waiter is not None:
            self._refuse()
        self._waiter = deadline
        return self._take(deadline, threshold, spin, False)

    def _end_wait(self, deadline: Deadline) -> None:
        if self._waiter is deadline:
            self.asleep = False
            self._waiter = None

    def _take(self, deadline: Deadline, threshold: int, spin: bool, notified: bool) -> Event | Wakeup:
        """One step of a wait. Returns its event, or else what to sleep on."""
        self.asleep = False
        if not self.is_open:
            raise AbortError("the EVD was closed during the wait")
        if self._unwaitable:
            raise InvalidStateError(
                "this EVD is unwaitable; call clear_unwaitable()", ReturnSubtype.INVALID_STATE_EVD_UNWAITABLE
            )
        if notified and self._cq is not None:
            self._cq.acknowledge()
        if self._reaches(threshold, spin):
            return self._events.popleft()
        if deadline.passed():
            raise TimeoutExpiredError(f"the time ran out with {len(self._events)} of {threshold} events queued")
        if self._cq is not None:
            self._cq.arm()
            if self._reaches(threshold, False):  # what came before that is not announced
                return self._events.popleft()
        self._wakeup = self._wakeup or Wakeup(None if self._cq is None else self._cq.channel.fileno())
        self.asleep = True
        return self._wakeup

    def _reaches(self, threshold: int, spin: bool) -> bool:
        events = self._events
        while len(events) < threshold or (events[0].flags & UNSIGNALLED and all(e.flags & UNSIGNALLED for e in events)):
            if self._cq is None or not self._cq.poll(math.inf if spin else None):
                return False
            self._arrived()
        return True

    def collect(self, *, everything: bool = False) -> None:
        """Queues what the device has finished. It stops at an overflow, so that endpoints fill up instead of memory."""
        self._lock.call(self._collect, everything, None)

    def _collect(self, everything: bool, spin: float | None) -> None:
        while self.is_open and self._cq is not None and (everything or len(self._events) <= self.length):
            if not self._cq.poll(spin):
                break
            self._arrived()

    def _poll_unattended(self) -> None:
        """For the adapter's thread. It also has silent peers probed."""
        try:
            self._lock.call(self._collect, False, 0.0)
        except DATError as error:
            self.adapter.progress.pollers.discard(self._poll_unattended)
            self.adapter.report(EventNumber.ASYNC_ERROR_IA_CATASTROPHIC, self.owner, str(error))

    def offer(self, event: Event) -> bool:
        """Queues `event` if there is room."""
        return self._lock.call(self._offer, event)

    def _offer(self, event: Event) -> bool:
        room = len(self._events) < self.length
        if room:
            self._put(event)
        return room

    def put(self, event: Event) -> None:
        self._lock.call(self._put, event)

    def _put(self, *events: Event) -> None:
        if self.is_open:
            self._events.extend(events)
            self._arrived()

    def hold(self, qp_num: int) -> None:
        """Keeps the completions of a QP back until resume()."""
        self.completions.held[qp_num] = deque()

    def resume(self, qp_num: int) -> None:
        self._lock.call(self._resume, qp_num)

    def _resume(self, qp_num: int) -> None:
        if early := self.completions.held.pop(qp_num, None):
            self._put(*early)

    def _arrived(self) -> None:
        if self.asleep:
            self._wake()
        if len(self._events) > self.length:
            self.report_overflow()
        else:
            self._overflowed = False

    def report_overflow(self) -> None:
        if not self._overflowed:
            self._overflowed = True
            reason = f"more than {self.length} events came to an EVD; dequeue them sooner, or resize it"
            self.adapter.report(EventNumber.ASYNC_ERROR_EVD_OVERFLOW, self.owner, reason)

    def _wake(self) -> None:
        if self._wakeup is not None:
            self._wakeup.wake()

    def acquire(self) -> None:
        if self._cq is not None:
            self.adapter.progress.pollers.add(self._poll_unattended)

    def release(self) -> None:
        self.adapter.progress.pollers.discard(self._poll_unattended)
        self._lock.call(self._release)

    def _release(self) -> None:
        self._wake()
        self._wakeup = None
        self._events.clear()
        if self._cq is not None:
            self._cq.channel.close()
