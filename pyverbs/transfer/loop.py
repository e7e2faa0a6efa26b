"""The thread and the event loop on which an engine talks to its peers."""

import asyncio
import concurrent.futures
import contextlib
import os
import selectors
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from pyverbs import ClosedError

_T = TypeVar("_T")
_loops: "weakref.WeakSet[Loop]" = weakref.WeakSet()


class Loop:
    def __init__(self) -> None:
        self._selector = selectors.EpollSelector()
        self._loop = asyncio.SelectorEventLoop(self._selector)
        self._tasks: set[asyncio.Task[Any]] = set()
        self.thread = threading.Thread(target=self._run, name="pyverbs.transfer", daemon=True)
        self.closed = self.inherited = False
        _loops.add(self)

    def _run(self) -> None:
        self._loop.run_forever()
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
        self._loop.run_until_complete(asyncio.sleep(0))  # transports close their sockets a turn later
        self._loop.close()

    def soon(self, function: Callable[..., object], *arguments: object) -> None:
        """From any thread."""
        if not self.closed:
            with contextlib.suppress(RuntimeError):  # closed meanwhile
                self._loop.call_soon_threadsafe(function, *arguments)

    def spawn(self, coroutine: Coroutine[Any, Any, _T]) -> "asyncio.Task[_T]":
        self._tasks.add(task := self._loop.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
        return task

    def run(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        """From another thread, which waits."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            while not concurrent.futures.wait([future], 0.5).done and self.thread.is_alive():
                pass
            if not future.done() or future.cancelled():
                raise ClosedError("the engine was closed meanwhile; make a new one")
            return future.result()
        finally:
            with contextlib.suppress(RuntimeError):
                future.cancel()

    async def in_thread(self, function: Callable[..., object], *arguments: object) -> None:
        """For what blocks. A pool would make one peer wait for others, and hold up the exit."""
        future = concurrent.futures.Future[object]()
        future.set_running_or_notify_cancel()

        def call() -> None:
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        await asyncio.wrap_future(future)

    def close(self) -> None:
        self.soon(self._loop.stop)
        self.closed = True

    def disown(self) -> None:
        """In a forked child, whose copies of the sockets would keep a dead parent's connections open."""
        self.inherited = True
        if not self.closed:
            self.closed, null = True, os.open(os.devnull, os.O_RDWR)
            for fd in [*(key.fd for key in self._selector.get_map().values()), self._selector.fileno()]:
                os.dup2(null, fd, inheritable=False)
            os.close(null)


def _after_fork() -> None:
    for loop in _loops:
        loop.disown()


os.register_at_fork(after_in_child=_after_fork)
