"""Keeping a path open from each of our ports to a peer, and being the target of the peer's."""

import asyncio
import contextlib
import errno
import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyverbs import ClosedError, NoDeviceError, PyverbsError, WaitTimeoutError
from pyverbs._support.checks import integer
from pyverbs.transfer.adapters import Port
from pyverbs.transfer.control import Control
from pyverbs.transfer.errors import ProtocolError
from pyverbs.transfer.loop import Loop
from pyverbs.transfer.queues import DEPTH, QueuePair
from pyverbs.transfer.region import Registry
from pyverbs.transfer.remote import MAX_DEVICES
from pyverbs.transfer.scheduler import Scheduler
from pyverbs.transfer.work import AT_ONCE, Path, Progress

_FIRST_PAUSE, _URGENT_PAUSE, _LONGEST_PAUSE = 0.05, 0.5, 30.0  # seconds between attempts at a link that is down
_STALL = 10.0  # seconds without a completion. TCP, under iWARP, would go on trying for many minutes.
_IDS_A_CALL = 1000


class RemotePort(NamedTuple):
    position: int
    device: int
    fabric: str


class Initiator:
    """The initiator's half. Link k joins the kth port of each side; one that does not come up tries the peer's next."""

    def __init__(
        self, loop: Loop, control: Control, scheduler: Scheduler, progress: Sequence[Progress], timeout: float
    ) -> None:
        self._loop, self._control, self._scheduler, self._progress = loop, control, scheduler, progress
        self._stall = min(_STALL, timeout)
        self._serials = itertools.count()
        self._untried = 0  # links whose first attempt is not over
        self._marks: dict[Path, tuple[object, float]] = {}
        self._needed, self._changed = asyncio.Event(), asyncio.Event()
        self.tasks: list[asyncio.Task[None]] = []
        self.error: PyverbsError | None = None  # of the last attempt that failed

    def start(self, ports: Sequence[Port], remote_ports: Sequence[RemotePort]) -> None:
        for fabric in dict.fromkeys(port.fabric for port in ports):
            ours, theirs = [p for p in ports if p.fabric == fabric], [p for p in remote_ports if p.fabric == fabric]
            for k in range(max(len(ours), len(theirs)) if theirs else 0):
                order = theirs[k % len(theirs) :] + theirs[: k % len(theirs)]
                self.tasks.append(self._loop.spawn(self._maintain(ours[k % len(ours)], order)))
        self._untried = len(self.tasks)
        if not self.tasks:
            kinds = f"{sorted({p.fabric for p in ports})} and the peer's {sorted({p.fabric for p in remote_ports})}"
            raise NoDeviceError(f"Our ports are {kinds}; give both engines devices= of one fabric", errno.ENETUNREACH)

    def hurry(self) -> None:
        self._needed.set()

    async def ready(self) -> None:
        """Returns once every link has been tried, and one is up."""
        while self._untried or not self._scheduler.paths:
            self._changed.clear()
            await self._changed.wait()

    async def _maintain(self, port: Port, candidates: Sequence[RemotePort]) -> None:
        failures, untried = 0, 1
        while True:
            serial, failed, path = next(self._serials), asyncio.Event(), None
            try:
                path = await self._open(serial, port, candidates[failures % len(candidates)], failed)
                self._scheduler.add_path(path)
            except PyverbsError as error:
                self.error, failures = error, failures + 1
            self._untried, untried = self._untried - untried, 0
            self._changed.set()
            if path is None:
                await self._control.call("close", serial)
                await self._pause(failures)
            else:
                await failed.wait()
                await self._recover(serial, path)
                failures = 0

    async def _open(self, serial: int, port: Port, remote: RemotePort, failed: asyncio.Event) -> Path:
        pair, control = QueuePair(port, DEPTH), self._control
        try:
            (answer,) = await control.call("open", serial, remote.position, pair.request(control.peer_host))
            await self._loop.in_thread(pair.connect, answer, control.local_host)
        except BaseException:
            await self._loop.in_thread(pair.close)  # which blocks, on iWARP, while a request is unanswered
            raise
        counters, progress = self._scheduler.ledger.devices[port.name], self._progress[port.device]
        return Path(
            pair, port, remote.device, counters, progress, self._scheduler.settle, lambda: self._loop.soon(failed.set)
        )

    async def _recover(self, serial: int, path: Path) -> None:
        regions = [region.hex() for region in self._scheduler.withdraw(path)]
        self.error = path.error
        await self._control.call("close", serial)
        revoked: set[bytes] = set()
        for start in range(0, len(regions), _IDS_A_CALL):
            revoked.update(map(bytes.fromhex, await self._control.call("revoked", *regions[start:][:_IDS_A_CALL])))
        self._scheduler.recover(path, revoked)

    async def _pause(self, failures: int) -> None:
        """Longer each time, but short while no link is up and jobs wait."""
        span = min(_FIRST_PAUSE * 2 ** min(failures, 20), _LONGEST_PAUSE)
        self._needed.clear()
        await asyncio.sleep(min(span, _URGENT_PAUSE))
        if span > _URGENT_PAUSE and not self._scheduler.waiting:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._needed.wait(), span)

    def check_stalls(self) -> None:
        """Fails each path on which nothing has completed for a long time."""
        now, marks = time.monotonic(), {}
        with self._scheduler.lock:
            for path in self._scheduler.paths:
                if oldest := list(itertools.islice(path.shares, AT_ONCE)):
                    oldest[0].advance()
                    mark = path.counters.requests, [(transfer.position, transfer.ended) for transfer in oldest]
                    before = self._marks.get(path)
                    marks[path] = before if before and before[0] == mark else (mark, now)
                    if now - marks[path][1] > self._stall:
                        path.fail(WaitTimeoutError(f"no request completed for {self._stall:g} s", errno.ETIMEDOUT))
        self._marks = marks


class Target:
    """The other half: the QPs through which the peer reaches our regions."""

    def __init__(self, ports: Sequence[Port], registry: Registry, local_host: str) -> None:
        self._ports, self._registry, self._local_host = ports, registry, local_host
        self._pairs: dict[int, QueuePair] = {}
        self._closed = False

    def open(self, serial: int, position: int, request: str) -> list[Any]:
        if serial in self._pairs or len(self._pairs) >= 2 * MAX_DEVICES:
            raise ProtocolError("too many paths are open")
        pair = self._pairs[serial] = QueuePair(self._ports[integer(position, "port", len(self._ports) - 1)], 1)
        if self._closed:  # by another thread, meanwhile
            pair.close()
            raise ClosedError("this peer is closed")
        return [pair.answer(request, self._local_host)]

    def close_path(self, serial: int) -> list[Any]:
        if pair := self._pairs.get(serial):
            pair.close()
            del self._pairs[serial]
        return []

    def revoked(self, *regions: str) -> list[str]:
        return [region for region in regions if bytes.fromhex(region) not in self._registry.offered]

    def close(self) -> None:
        self._closed = True
        for pair in self._pairs.copy().values():
            pair.close()
