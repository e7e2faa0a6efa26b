"""A job's state, the QPs that carry its shares, and the thread that keeps them moving."""

import contextlib
import itertools
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable

from pyverbs import PyverbsError
from pyverbs.pages import Pages, PageTransfer, advance_all
from pyverbs.transfer.adapters import Port
from pyverbs.transfer.queues import QueuePair
from pyverbs.transfer.region import Registration
from pyverbs.transfer.remote import RemoteRegion
from pyverbs.transfer.stats import Counters

_TICK = 0.1  # seconds between looks at the jobs that are wholly posted and that nobody waits for
AT_ONCE = 32  # shares of a path that the progress thread takes up


class Work:
    """A job, as its scheduler sees it. Changed under that one's lock."""

    def __init__(
        self, local: Registration, remote: RemoteRegion, pages: Pages, read: bool, notify: bytes | None
    ) -> None:
        self.local = local
        self.remote = remote
        self.pages = pages
        self.read = read
        self.notify = notify
        self.shares: dict[PageTransfer, Path] = {}
        self.unplaced: tuple[tuple[int, int], ...] = ()  # ranges of its bytes that wait for a path, or a CUDA stream
        self.stuck_since = 0.0  # when it was first sent again, if it has not moved since
        self.finishing = False  # its bytes are in place, and the event loop has it
        self.ended = False
        self.error: PyverbsError | None = None
        self.wakers: tuple[Callable[[None], object], ...] = ()


class Path:
    """A connected QP, from one of our ports to one of the peer's, with the shares that it has yet to finish."""

    def __init__(
        self,
        queue_pair: QueuePair,
        port: Port,
        remote_device: int,
        counters: Counters,
        progress: "Progress",
        settle: Callable[[Work], None],
        on_failure: Callable[[], object],
    ) -> None:
        self.qp, self.close, self.device = queue_pair.qp, queue_pair.close, port.device
        self.remote_device, self.counters, self.progress = remote_device, counters, progress
        self.settle, self._on_failure = settle, on_failure
        self.shares: OrderedDict[PageTransfer, Work] = OrderedDict()
        self.error: PyverbsError | None = None
        self.culprit: PageTransfer | None = None

    def fail(self, error: PyverbsError) -> None:
        self._on_failure()  # first: Ctrl-C must not leave it failed and unreported
        self.error = self.error or error

    def first_shares(self) -> list[tuple[PageTransfer, Work]]:
        """Call with the scheduler's lock."""
        unattended = (share for share in self.shares.items() if not share[0].has_waiter)
        return list(itertools.islice(unattended, AT_ONCE))


class Progress:
    """A device's thread. It advances the shares that no caller is waiting in, and takes the GIL only as one ends."""

    def __init__(self, name: str) -> None:
        self.busy: dict[Path, threading.RLock] = {}  # with the lock of each
        self._leave, self._calls, self._closed = bytearray(1), queue.SimpleQueue[None](), False
        self.thread = threading.Thread(target=self._run, name=f"pyverbs.transfer {name}", daemon=True)

    def wake(self) -> None:
        self._leave[0] = 1
        if self._calls.empty():
            self._calls.put(None)

    def close(self) -> None:
        self._closed = True
        self.wake()

    def _run(self) -> None:
        while not self._closed:
            self._leave[0] = 0
            if not self._advance():
                with contextlib.suppress(queue.Empty):
                    self._calls.get(timeout=_TICK)

    def _advance(self) -> bool:
        shares = []
        for path, lock in self.busy.copy().items():
            with lock:
                if path.error or not path.shares:
                    self.busy.pop(path, None)
                else:
                    shares += [(transfer, work, path) for transfer, work in path.first_shares()]
        advance_all(tuple(transfer for transfer, _, _ in shares), self._leave, _TICK)
        for transfer, work, path in shares:
            if transfer.ended:
                path.settle(work)
        return bool(shares)
