"""The handle of a write or a read."""

import asyncio
import contextlib
import copy
import errno
import queue
from collections.abc import Callable, Generator, Iterator
from typing import Any

from pyverbs import ClosedError, WaitTimeoutError
from pyverbs._support.deadline import Deadline
from pyverbs.transfer.errors import CancelledError
from pyverbs.transfer.scheduler import Scheduler
from pyverbs.transfer.work import Work

_FOR_EVER = Deadline(None)


class Job:
    """From peer.write() or peer.read(). It goes on whether or not you keep it, or wait for it.

    Once it has ended, in any way, it touches the caller's memory no more.
    """

    __slots__ = ("__weakref__", "_scheduler", "_work")

    def __init__(self, scheduler: Scheduler, work: Work) -> None:
        self._scheduler, self._work = scheduler, work

    @property
    def nbytes(self) -> int:
        """How many bytes it moves."""
        return self._work.pages.nbytes

    def wait(self, timeout: float | None = None) -> None:
        """Returns once every byte is in place and the peer has the notification; or raises what it failed with.

        After `timeout` seconds it raises TimeoutError. The job then goes on, as it does after Ctrl-C.
        """
        work, scheduler = self._work, self._scheduler
        deadline = _FOR_EVER if timeout is None else Deadline(timeout)
        if not work.ended:
            try:
                shares = [*work.shares]  # a lone one advances in this thread, which saves waking another
                if len(shares) == 1 and not scheduler.loop.inherited and shares[0].wait(timeout):
                    scheduler.settle(work)
                if not work.ended:
                    self._sleep(deadline)
            except BaseException:
                scheduler.loop.soon(scheduler.resume, work)
                raise
        if work.error:
            raise copy.copy(work.error)

    def _sleep(self, deadline: Deadline) -> None:
        ended = queue.SimpleQueue[None]()
        with self._waking(ended.put), contextlib.suppress(queue.Empty):
            if not self._work.ended:
                ended.get(timeout=deadline.left())
        if not self._work.ended:
            raise WaitTimeoutError(
                f"the job to {self._scheduler.ledger.name} did not end within {deadline.timeout} s. It goes on, and "
                "uses its memory; wait again, or cancel() it and wait",
                errno.ETIMEDOUT,
            )

    @contextlib.contextmanager
    def _waking(self, wake: Callable[[None], object]) -> Iterator[None]:
        work, scheduler = self._work, self._owner()
        try:
            with scheduler.lock:
                work.wakers += (wake,)
                scheduler.resume(work)
            yield
        finally:
            with scheduler.lock:
                work.wakers = tuple(other for other in work.wakers if other is not wake)

    def _owner(self) -> Scheduler:
        if self._scheduler.loop.inherited:
            raise ClosedError("this job belongs to the process that forked this one; make a new Engine here")
        return self._scheduler

    def done(self) -> bool:
        """Whether it has ended, in any way. wait() then returns, or raises, at once."""
        work = self._work
        if not work.ended:
            scheduler = self._owner()
            try:
                scheduler.advance(work)
            except BaseException:
                scheduler.loop.soon(scheduler.resume, work)
                raise
        return work.ended

    def cancel(self) -> bool:
        """Stops posting, and returns False if it is too late. Never waits.

        The job ends when what was posted has drained. wait() then raises CancelledError, and no notification is sent.
        """
        if self.done():
            return isinstance(self._work.error, CancelledError)
        error = CancelledError("the job was cancelled; any part of it may have been carried out")
        try:
            self._scheduler.abort(self._work, error)
        except BaseException:
            self._scheduler.loop.soon(self._scheduler.abort, self._work, error)
            raise
        return isinstance(self._work.error, CancelledError)

    def __await__(self) -> Generator[Any, None, None]:
        """As wait(). If the task is cancelled, the job goes on."""
        if not self.done():
            loop, ended = asyncio.get_running_loop(), asyncio.Event()

            def wake(_: None) -> None:
                with contextlib.suppress(RuntimeError):  # the loop is closed
                    loop.call_soon_threadsafe(ended.set)

            with self._waking(wake):
                yield from ended.wait().__await__()
        self.wait(0)

    def __repr__(self) -> str:
        work = self._work
        state = "running" if not work.ended else "done" if work.error is None else type(work.error).__name__
        kind = "read from" if work.read else "write to"
        return f"<Job {kind} {self._scheduler.ledger.name}, {self.nbytes} bytes, {state}>"
