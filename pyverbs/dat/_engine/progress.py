"""An adapter's thread, which keeps connections moving whatever the program is waiting for."""

import math
import threading
import time
from collections.abc import Callable
from typing import Protocol

from pyverbs.cmid import CMID, CMEvent, CMEventChannel
from pyverbs.dat._engine.interrupts import Lock
from pyverbs.dat._engine.wakeup import Wakeup

_POLL_EVERY = 0.25


class Task(Protocol):
    """What the thread sees of a connection."""

    cmid: CMID

    def step(self) -> float:
        """Does what is due, and returns when to be called again: infinity for never."""

    def disconnect(self, abrupt: bool) -> None: ...

    def abort(self) -> None: ...


class Progress:
    """It starts with the first connection or service point, so an adapter that has none needs no librdmacm."""

    def __init__(self, device: str, lock: Lock, report: Callable[[str], None]) -> None:
        self._device, self._lock, self._report = device, lock, report
        self._channel: CMEventChannel | None = None
        self._handlers: dict[CMID, Callable[[CMEvent], None]] = {}
        self._due: set[Task] = set()
        self._next_poll = 0.0
        self.pollers: set[Callable[[], None]] = set()
        """Called now and then, to find the failures and overflows that nobody is polling for."""

    def new_id(self) -> CMID:
        if self._channel is None:
            channel = CMEventChannel(device=self._device)
            self._wakeup = Wakeup(channel.fileno())
            threading.Thread(target=self._run, args=(channel,), name="pyverbs.dat", daemon=True).start()
            self._channel = channel  # last: after Ctrl-C, the next call starts afresh
        return CMID(self._channel)

    def watch(self, cmid: CMID, handler: Callable[[CMEvent], None]) -> None:
        self._handlers[cmid] = handler

    def close_id(self, cmid: CMID) -> None:
        self._handlers.pop(cmid, None)
        cmid.close()

    def schedule(self, task: Task) -> None:
        """Has task.step() called soon. Needs no lock."""
        self._due.add(task)
        self._wakeup.wake()

    def stop(self) -> None:
        if self._channel is not None:
            self._wakeup.wake()
            self._channel.close()

    def disconnect_all(self, tasks: list[Task]) -> None:
        """Ends these connections side by side, and returns once they have ended."""
        for task in tasks:
            self._lock.call(task.disconnect, True)
        while (again := min([self._lock.call(task.step) for task in tasks], default=math.inf)) < math.inf:
            time.sleep(max(0.0, again - time.monotonic()))

    def _run(self, channel: CMEventChannel) -> None:
        while True:
            try:
                wake_at = self._lock.call(self._turn, channel)
            except Exception as error:  # the other connections still need this thread
                self._report(repr(error))
                time.sleep(_POLL_EVERY)
                continue
            if wake_at is None:
                return
            self._wakeup.sleep(wake_at)

    def _turn(self, channel: CMEventChannel) -> float | None:
        """Returns when the next is due, or None once stopped."""
        if channel.closed or channel is not self._channel:
            return None
        while (event := channel.poll()) is not None:
            if handler := self._handlers.get(event.listen_id or event.id):
                handler(event)
        if time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + _POLL_EVERY
            for poll in list(self.pollers):
                poll()
        soonest = self._next_poll
        for task in list(self._due):
            self._due.discard(task)
            if (again := task.step()) < math.inf:
                self._due.add(task)
                soonest = min(soonest, again)
        return soonest
