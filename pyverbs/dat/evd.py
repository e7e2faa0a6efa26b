"""Event dispatchers."""

from typing import Any

from pyverbs._support.deadline import Deadline
from pyverbs.dat._engine import arguments
from pyverbs.dat._engine.event_queue import EventQueue
from pyverbs.dat.constants import HandleType, Stream
from pyverbs.dat.errors import InvalidHandleError, InvalidParameterError, InvalidStateError, QueueFullError, translated
from pyverbs.dat.events import SoftwareEvent
from pyverbs.dat.handle import Handle, check_handle


class EVD(Handle):
    """A queue of `qlen` events, of the streams in `flags`, on the IA `ia`.

    Past `qlen` it overflows, which ia.async_evd reports. Software events and connection requests are then refused;
    completions and connection events are kept.
    """

    handle_type = HandleType.EVD
    resource: EventQueue

    def __init__(self, ia: Handle, qlen: int, flags: Stream = Stream.DEFAULT) -> None:
        check_handle(ia, HandleType.IA, "ia")
        adapter = ia.resource.adapter
        qlen = arguments.integer(qlen, "qlen", adapter.limits.max_cqe, 1)
        self.flags = Stream(arguments.flags(flags, "flags", int(Stream.DEFAULT | Stream.SOFTWARE)))
        with translated():
            self._open(EventQueue(adapter, self, qlen, Stream.DTO in self.flags), ia)

    @property
    def qlen(self) -> int:
        """How many events it holds before it overflows."""
        return self.resource.length

    def dequeue(self) -> Any:
        """Returns the next event, or None where C gives DAT_QUEUE_EMPTY. Never waits."""
        return self.resource.dequeue()

    def wait(self, timeout: float | None = None, threshold: int = 1) -> Any:
        """Waits until `threshold` events are queued, and returns the first. One thread may wait at a time."""
        return self.resource.wait(self._deadline(timeout, threshold), threshold)

    async def wait_async(self, timeout: float | None = None, threshold: int = 1) -> Any:
        """wait(), for asyncio. Cancelling it loses no event."""
        return await self.resource.wait_async(self._deadline(timeout, threshold), threshold)

    def _deadline(self, timeout: float | None, threshold: int) -> Deadline:
        self.resource.check_open()
        if threshold != 1:
            arguments.integer(threshold, "threshold", self.qlen, 1)
        return Deadline(timeout, InvalidParameterError)

    def post_software_event(self, cookie: object = None) -> None:
        """Queues a SoftwareEvent, from any thread."""
        self.resource.check_open()
        if not self.flags & Stream.SOFTWARE:
            raise InvalidParameterError("this EVD takes no software events; make it with Stream.SOFTWARE")
        if not self.resource.offer(SoftwareEvent(cookie)):
            raise QueueFullError(f"this EVD is full, with {self.resource.queued} events; dequeue some, or resize it")

    @property
    def queued(self) -> int:
        """How many events are there now: C's `nmore`."""
        self.resource.check_open()
        self.resource.collect()
        return self.resource.queued

    def resize(self, qlen: int) -> None:
        """Changes `qlen`, to no less than what is queued."""
        queued, qlen = self.queued, arguments.integer(qlen, "qlen", self.resource.adapter.limits.max_cqe, 1)
        if qlen < queued:
            raise InvalidStateError(f"this EVD holds {queued} events, more than {qlen}; dequeue some first")
        self.resource.resize(qlen)

    def set_unwaitable(self) -> None:
        """Ends the current wait, and refuses later ones, with InvalidStateError. dequeue() still works."""
        self.resource.check_open()
        self.resource.set_unwaitable(True)

    def clear_unwaitable(self) -> None:
        """Allows waits again."""
        self.resource.check_open()
        self.resource.set_unwaitable(False)


def queue_for(evd: EVD, stream: Stream, name: str, ia: Handle) -> EventQueue:
    """Returns the queue of `evd` if that is open, of `ia`, and takes `stream`."""
    check_handle(evd, HandleType.EVD, name, ia)
    if not evd.flags & stream:
        raise InvalidHandleError(f"{name} does not take these events; make it with Stream.{stream.name}")
    return evd.resource
