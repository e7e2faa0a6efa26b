"""Locks and changes of state that Ctrl-C cannot leave half done."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from pyverbs.dat.events import Event

T = TypeVar("T")


class Lock:
    """A reentrant lock. It has no `with`, which an exception can leave between the block and the release."""

    def __init__(self) -> None:
        lock: Any = threading.RLock()
        self.raw = lock
        self.acquire: Callable[..., bool] = lock.acquire
        self.release: Callable[[], None] = lock.release
        self.is_ours: Callable[[], bool] = lock._is_owned  # as threading.Condition asks it

    def call(self, function: Callable[..., T], *args: object) -> T:
        if self.is_ours():
            return function(*args)
        try:
            try:
                self.acquire()
                return function(*args)
            finally:
                self.release_if_ours()
        except BaseException:  # which may have come in the `finally`
            self.release_if_ours()
            raise

    def release_if_ours(self) -> None:
        if self.is_ours():
            self.release()


def to_the_end(function: Callable[..., object], *args: object) -> None:
    """Calls a `function` that may be repeated. If it is interrupted, it is first finished, and then this raises."""
    try:
        function(*args)
    except BaseException:
        while True:
            try:
                function(*args)
                break
            except Exception:
                raise
            except BaseException:
                continue
        raise


def move(pending: dict[int, Any], key: int, event: Event, events: deque[Event]) -> None:
    """Queues `event` in place of `pending[key]`, if that is still there: both steps, or neither."""
    try:
        del pending[key]
        events.append(event)
    except KeyError:
        pass
    except BaseException:
        finish_move(pending, key, event, events)
        raise


def finish_move(pending: dict[int, Any], key: int, event: Event, events: deque[Event]) -> None:
    if key not in pending and not any(queued is event for queued in events):
        events.append(event)
