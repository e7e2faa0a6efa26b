"""Locking that Ctrl-C cannot leave half done."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Lock:
    """A reentrant lock. It has no `with`, which an exception can leave between the block and the release."""

    def __init__(self) -> None:
        lock: Any = threading.RLock()
        self.acquire: Callable[..., bool] = lock.acquire
        self.release: Callable[[], None] = lock.release
        self.is_ours: Callable[[], bool] = lock._is_owned  # as threading.Condition asks it

    def call(self, function: Callable[..., T], *args: object) -> T:
        if self.is_ours():
            return function(*args)
        try:
            self.acquire()
            result = function(*args)
            self.release()
        except BaseException:
            if self.is_ours():
                self.release()
            raise
        return result
