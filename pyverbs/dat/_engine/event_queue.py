"""A dispatcher's queue of events: filling it, its overflow, and its one waiter."""

import itertools
import math
from collections import deque
from typing import Any, NoReturn

from pyverbs._support.deadline import Deadline
from pyverbs.dat._engine.adapter import Adapter
from pyverbs.dat._engine.completion_queue import CompletionQueue
from pyverbs.dat._engine.hooks import unread
from pyverbs.dat._engine.interrupts import Lock, move
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat._engine.wakeup import Wakeup
from pyverbs.dat.constants import EventNumber, HandleType, ReturnSubtype
from pyverbs.dat.errors import AbortError, DATError, InvalidStateError, TimeoutExpiredError
from pyverbs.dat.events import Event
from pyverbs.dat.requests import UNSIGNALLED

_PATIENCE = 0.05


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
        events, cq, lock = self._events, self._cq, self._lock.raw
        if lock._is_owned():  # a hook, or a signal handler, within a poll
            return self._pop() if events else None
        try:  # lock.call(), written out for speed
            lock.acquire()
            while not events and cq is not None and cq.poll(None):
                if len(events) > 1 or self._overflowed:
                    self._arrived()
            event = None if not events else self._pop() if unread else events.popleft()
            lock.release()
        except BaseException:
            self._lock.release_if_ours()
            raise
        return event

    def _pop(self) -> Event:
        unread.pop(id(self._events[0]), None)
        return self._events.popleft()

    def wait(self, deadline: Deadline, threshold: int) -> Event:
        if self._lock.is_ours():
            self._refuse()
        try:
            found = self._lock.call(self._take, deadline, threshold, deadline.timeout != 0, False)
            while isinstance(found, Wakeup):
                notified = found.sleep(deadline.end)
                found = self._lock.call(self._take, deadline, threshold, notified, notified)
            return found
        except BaseException:
            self._end_wait(deadline)
            raise

    async def wait_async(self, deadline: Deadline, threshold: int) -> Event:
        try:
            found = self._lock.call(self._take, deadline, threshold, False, False)
            while isinstance(found, Wakeup):
                found = self._lock.call(self._take, deadline, threshold, False, await found.sleep_async(deadline.end))
            return found
        except BaseException:
            self._end_wait(deadline)
            raise

    def _refuse(self) -> NoReturn:
        self.check_open()
        raise InvalidStateError(
            "another thread or task is waiting on this EVD; give each its own", ReturnSubtype.INVALID_STATE_EVD_WAITER
        )

    def _end_wait(self, deadline: Deadline) -> None:
        if self._waiter is deadline:
            self.asleep = False
            self._waiter = None

    def _take(self, deadline: Deadline, threshold: int, spin: bool, notified: bool) -> Event | Wakeup:
        """One step of a wait, which is known by its deadline. Returns its event, or else what to sleep on."""
        if self._waiter is not None:
            self._end_wait(deadline)  # unless it sleeps again; meanwhile the lock keeps others out
            if self._waiter is not None:
                self._refuse()
        if not self.is_open:
            raise AbortError("the EVD was closed during the wait")
        if self._unwaitable:
            raise InvalidStateError(
                "this EVD is unwaitable; call clear_unwaitable()", ReturnSubtype.INVALID_STATE_EVD_UNWAITABLE
            )
        if notified and self._cq is not None:
            self._cq.acknowledge()
        reached = self._reaches(threshold, spin)
        if not reached and deadline.passed():
            raise TimeoutExpiredError(f"the time ran out with {len(self._events)} of {threshold} events queued")
        if not reached and self._cq is not None:
            self._cq.arm()
            reached = self._reaches(threshold, False)  # what came before that is not announced
        if reached:
            return self._pop() if unread else self._events.popleft()
        self._wakeup = self._wakeup or Wakeup(None if self._cq is None else self._cq.channel.fileno())
        self._waiter = deadline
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
        if not self._lock.is_ours():  # else this is a hook, or a signal handler, within a poll
            self._lock.call(self._collect, everything, None)

    def _collect(self, everything: bool, spin: float | None) -> None:
        while self.is_open and self._cq is not None and (everything or len(self._events) <= self.length):
            if not self._cq.poll(spin):
                break
            self._arrived()

    def _poll_unattended(self) -> None:
        """For the adapter's thread. It also has silent peers probed."""
        if not self._lock.acquire(timeout=_PATIENCE):  # a hook holds it, and may want the adapter's
            return
        try:
            self._collect(False, 0.0)
        except DATError as error:
            self.adapter.progress.pollers.discard(self._poll_unattended)
            self.adapter.report(EventNumber.ASYNC_ERROR_IA_CATASTROPHIC, self.owner, str(error))
        finally:
            self._lock.release()

    def offer(self, event: Event) -> bool:
        """Queues `event` if there is room."""
        return self._lock.call(self._offer, event)

    def _offer(self, event: Event) -> bool:
        room = len(self._events) < self.length
        if room:
            self._put({0: None}, 0, event)
        return room

    def put(self, pending: dict[int, Any], key: int, event: Event) -> None:
        """Queues `event` in place of `pending[key]`. So a second call does nothing."""
        self._lock.call(self._put, pending, key, event)

    def _put(self, pending: dict[int, Any], key: int, event: Event) -> None:
        if not self.is_open:
            pending.pop(key, None)
            unread.pop(id(event), None)
            return
        if self.asleep:  # first, in case of Ctrl-C; the waiter needs the lock to look
            self._wake()
        move(pending, key, event, self._events)
        self._arrived()

    def hold(self, qp_num: int) -> None:
        """Keeps the completions of a QP back until resume()."""
        self.completions.held[qp_num] = deque()

    def resume(self, qp_num: int) -> None:
        self._lock.call(self._resume, qp_num)

    def _resume(self, qp_num: int) -> None:
        if early := self.completions.held.get(qp_num):
            self._events.extend(map(deque.popleft, itertools.repeat(early, len(early))))  # one step, for Ctrl-C
        self.completions.held.pop(qp_num, None)
        self._arrived()

    def _arrived(self) -> None:
        if self.asleep:
            self._wake()
        if len(self._events) > self.length:
            self.report_overflow()
        else:
            self._overflowed = False

    def report_overflow(self) -> None:
        if not self._overflowed:
            reason = f"more than {self.length} events came to an EVD; dequeue them sooner, or resize it"
            self.adapter.report(EventNumber.ASYNC_ERROR_EVD_OVERFLOW, self.owner, reason)
            self._overflowed = True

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
        while self._events:
            self._pop()
        if self._cq is not None:
            self._cq.channel.close()
