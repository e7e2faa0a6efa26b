"""One peer's jobs: sharing them out over its paths, sending shares again, and ending them. No I/O but posts.

Any thread may call in, and Ctrl-C may come anywhere. So settle() and abort() can be repeated from any point, and a
caller that is interrupted has the event loop repeat them.
"""

import copy
import errno
import threading
import time
from collections.abc import Callable, Container

import pyverbs
from pyverbs import PyverbsError
from pyverbs import libibverbs_enums as e
from pyverbs.pages import Pages, PageTransfer
from pyverbs.transfer.errors import CancelledError, RevokedError
from pyverbs.transfer.loop import Loop
from pyverbs.transfer.region import Registration
from pyverbs.transfer.remote import RemoteRegion
from pyverbs.transfer.stats import Ledger
from pyverbs.transfer.work import Path, Work

LEAST_SHARE = 256 << 10  # bytes that are worth another link

_BAD_REQUEST = {e.IBV_WC_LOC_LEN_ERR, e.IBV_WC_LOC_PROT_ERR, e.IBV_WC_REM_ACCESS_ERR, e.IBV_WC_REM_OP_ERR}


class Scheduler:
    def __init__(
        self,
        ledger: Ledger,
        timeout: float,
        loop: Loop,
        finish: Callable[[Work], None],
        need_path: Callable[[], None],
    ) -> None:
        """The loop is to call `finish` for a job's last steps, and `need_path` when a job finds none."""
        self.ledger, self.lock, self.loop = ledger, threading.RLock(), loop
        self._timeout, self._finish, self._need_path = timeout, finish, need_path
        self.paths: tuple[Path, ...] = ()
        self.error: PyverbsError | None = None
        self.works: dict[Work, None] = {}
        self.waiting: dict[Work, None] = {}  # for a path
        self._open_paths: set[Path] = set()  # with those that have failed and still have shares
        self._turn = 0

    def submit(self, local: Registration, remote: RemoteRegion, pages: Pages, read: bool, notify: bytes | None) -> Work:
        work = None
        try:
            with self.lock:
                if self.error:
                    raise copy.copy(self.error)
                paths, size, transfer = self.paths, pages.nbytes, None
                if len(paths) == 1 and size and not local.gpus:
                    # Posted first, so that the books are kept while the device works.
                    path = paths[0]
                    mrs, buffers = local.mrs[path.device], remote.keys[path.remote_device].buffers
                    transfer = PageTransfer(path.qp, pages, mrs, buffers, read)
                    posted = transfer.advance()
                work = Work(local, remote, pages, read, notify)
                self.works[work] = None
                local.jobs[work] = self._region_closed
                if transfer is not None:
                    self._track(work, path, transfer, posted)
                elif not size:
                    self.settle(work)
                elif local.gpus:
                    work.unplaced = ((0, size),)
                    local.follow_streams()
                    self.loop.soon(self._after_streams, work)
                else:
                    self._place(work, 0, size)
                return work
        except BaseException:
            if work is not None:
                self.loop.soon(self.abort, work, CancelledError("the call that started the job raised"))
            raise

    def _after_streams(self, work: Work) -> None:
        """Starts a job once the GPUs have done what was queued before it."""

        async def start() -> None:
            try:
                await self.loop.in_thread(work.local.wait_for_streams)
            except PyverbsError as error:
                self.abort(work, error)
            self.release(work)

        self.loop.spawn(start())

    def release(self, work: Work) -> None:
        """Gives paths to what waits for one."""
        with self.lock:
            ranges, work.unplaced = work.unplaced, ()
            for start, stop in ranges:
                try:
                    if not work.error:
                        self._place(work, start, stop)
                except PyverbsError as error:
                    self.abort(work, error)
            for path in work.shares.values():
                path.progress.wake()
            self.settle(work)

    def _place(self, work: Work, start: int, stop: int) -> None:
        if self.paths:
            paths = self._choose(work, max(1, (stop - start) // LEAST_SHARE))
            step = ((stop - start) // len(paths)) & -4096
            for at, path in enumerate(paths, 1):
                self._post(work, path, start + (at - 1) * step, start + at * step if at < len(paths) else stop)
        else:
            work.unplaced += ((start, stop),)
            self.waiting[work] = None
            self.loop.soon(self._need_path)

    def _choose(self, work: Work, most: int) -> tuple[Path, ...]:
        """Of the paths that are nearest to the memory at both ends, the next in turn."""
        near, far = work.local.distances, work.remote.keys
        costs = {path: near[path.device] + far[path.remote_device].distance for path in self.paths}
        least = min(costs.values())
        best = [path for path, cost in costs.items() if cost == least]
        first = self._turn = self._turn + 1
        return tuple(best[(first + at) % len(best)] for at in range(min(most, len(best))))

    def _post(self, work: Work, path: Path, start: int, stop: int) -> None:
        mrs, buffers = work.local.mrs[path.device], work.remote.keys[path.remote_device].buffers
        transfer = PageTransfer(path.qp, work.pages, mrs, buffers, work.read, start, stop)
        self._track(work, path, transfer, transfer.advance())

    def _track(self, work: Work, path: Path, transfer: PageTransfer, posted: bool) -> None:
        work.shares[transfer] = path
        path.shares[transfer] = work
        path.progress.busy[path] = self.lock
        if not posted or work.notify is not None:
            path.progress.wake()

    def advance(self, work: Work) -> None:
        for transfer in [*work.shares]:
            transfer.advance()
        self.settle(work)

    def settle(self, work: Work) -> None:
        """Takes note of the shares that have ended, and ends the job after the last."""
        with self.lock:
            for transfer in [*work.shares]:
                if transfer.drained:
                    self._retire(work, transfer)
                elif transfer.ended and (error := _error_of(transfer)):
                    if isinstance(error, pyverbs.UnsupportedError):  # nothing was posted, and the path is sound
                        work.error = work.error or error
                        self._retire(work, transfer)
                    else:
                        work.shares[transfer].fail(error)
            if work.shares or work.ended or work.finishing:
                return
            if work.error:
                self.end(work, work.error)
            elif work.unplaced:
                return
            elif work.notify is None and not (work.read and work.local.gpus):
                self.end(work, None)
            else:
                self.loop.soon(self._finish, work)

    def _retire(self, work: Work, transfer: PageTransfer) -> None:
        path = work.shares.get(transfer)  # a signal handler may have come first
        if path is not None:
            if path.shares.pop(transfer, None):
                counters, position = path.counters, transfer.position
                counters.bytes += position - transfer.start
                counters.requests += transfer.requests
                counters.jobs += position == transfer.stop
            work.shares.pop(transfer, None)

    def end(self, work: Work, error: PyverbsError | None) -> None:
        """Call with the lock."""
        if not work.ended:
            work.error, work.ended = error, True
            self.ledger.jobs += 1
            if error and not isinstance(error, CancelledError):
                self.ledger.failures += 1
        work.local.jobs.pop(work, None)
        self.works.pop(work, None)
        for wake in work.wakers:
            wake(None)

    def resume(self, work: Work) -> None:
        """Hands the job to the engine's threads, after its caller has stopped advancing it."""
        with self.lock:
            self.settle(work)
            if work.ended:
                self.end(work, work.error)
            for path in work.shares.values():
                path.progress.wake()

    def abort(self, work: Work, error: PyverbsError) -> bool:
        """Stops posting. The job ends with `error` once it has drained. Returns whether that is not too late."""
        with self.lock:
            if work.ended or work.finishing:
                return False
            work.error = work.error or error
            for transfer in [*work.shares]:
                transfer.cancel()
            self.waiting.pop(work, None)
            self.resume(work)
            return work.error is error

    def _region_closed(self, work: Work) -> None:
        self.advance(work)  # it may be complete, with nobody having looked
        self.abort(work, pyverbs.ClosedError("the job's local region was closed; close it after job.wait()"))

    def add_path(self, path: Path) -> None:
        with self.lock:
            if self.error:
                path.close()
                return
            self._open_paths.add(path)
            self.paths += (path,)
            waiting, self.waiting = self.waiting, {}
            for work in waiting:
                self.release(work)

    def withdraw(self, path: Path) -> list[bytes]:
        """Closes a failed path at our end. Returns the peer's regions that its shares were using."""
        with self.lock:
            self.paths = tuple(other for other in self.paths if other is not path)
            path.counters.failures += 1
            for transfer in path.shares:
                transfer.advance()  # so that each sees the failure
            path.culprit = _culprit(path)
            path.close()
            return list({work.remote.id for work in path.shares.values()})

    def recover(self, path: Path, revoked: Container[bytes]) -> None:
        """Once the peer has closed its end too, so that no late write can land: sends what is missing again."""
        with self.lock:
            self._open_paths.discard(path)
            for transfer, work in [*path.shares.items()]:
                self._retire(work, transfer)
                if transfer.position < transfer.stop and not work.error:
                    work.unplaced += ((transfer.position, transfer.stop),)
                    if error := self._verdict(work, transfer, path, revoked):
                        self.abort(work, error)
                    else:
                        path.counters.retries += 1
                self.release(work)

    def _verdict(
        self, work: Work, transfer: PageTransfer, path: Path, revoked: Container[bytes]
    ) -> PyverbsError | None:
        """Why a share of a failed path is not to be sent again."""
        if work.remote.id in revoked:
            message = f"The peer {self.ledger.name} has closed the region that this job used; get a new offer from it"
            return RevokedError(message, errno.EKEYREVOKED)
        now = time.monotonic()
        if not work.stuck_since or transfer.position > transfer.start:
            work.stuck_since = now
            return None
        if path.culprit is transfer or now - work.stuck_since > self._timeout:
            return path.error
        return None

    def fail(self, error: PyverbsError) -> None:
        """Ends every job, and refuses new ones."""
        with self.lock:
            self.error, self.paths = self.error or error, ()
            works = [*self.works]
            for work in works:
                self.advance(work)
            for path in [*self._open_paths]:
                path.close()
            for work in works:
                for transfer in [*work.shares]:
                    self._retire(work, transfer)
                self.end(work, self.error)
            self._open_paths.clear()
            self.waiting.clear()


def _error_of(transfer: PageTransfer) -> PyverbsError | None:
    try:
        transfer.check()
    except PyverbsError as error:
        return error.with_traceback(None)
    return None


def _culprit(path: Path) -> PageTransfer | None:
    """The one whose own request broke the path, unless the link is to blame."""
    status = getattr(path.error, "status", None)
    if isinstance(path.error, ConnectionError) or (status is not None and status not in _BAD_REQUEST):
        return None
    return next((transfer for transfer in path.shares if transfer.at_fault), None)
