"""Sleeping until a descriptor is readable or another thread wakes us."""

import os
import select
import time
import weakref

_LONGEST_SLEEP = 86400.0  # epoll counts milliseconds in an int


class Wakeup:
    """Its descriptors close when the last reference goes, so never under a sleeper."""

    def __init__(self, watched: int | None) -> None:
        self._epoll = select.epoll()
        self._eventfd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        weakref.finalize(self, os.close, self._eventfd).atexit = False  # a daemon thread may still be here
        self._epoll.register(self._eventfd, select.EPOLLIN)
        if watched is not None:
            self._epoll.register(watched, select.EPOLLIN)

    def wake(self) -> None:
        os.eventfd_write(self._eventfd, 1)

    def sleep(self, deadline: float) -> bool:
        """Returns whether the watched descriptor is readable."""
        ready = dict(self._epoll.poll(max(0.0, min(deadline - time.monotonic(), _LONGEST_SLEEP)), 2))
        if ready.pop(self._eventfd, None):
            os.eventfd_read(self._eventfd)
        return bool(ready)

    async def sleep_async(self, deadline: float) -> bool:
        import asyncio  # slow to import, and loaded by now

        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        timer = loop.call_later(min(deadline - time.monotonic(), _LONGEST_SLEEP), woken.set)
        loop.add_reader(self._epoll, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            loop.remove_reader(self._epoll)
        return self.sleep(0.0)
