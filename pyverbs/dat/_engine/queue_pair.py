"""An endpoint's QP: it posts requests, and answers for each until it is an event."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import pyverbs
from pyverbs.cmid import ConnOptions
from pyverbs.dat._engine import arguments
from pyverbs.dat._engine.completion_queue import InFlight
from pyverbs.dat._engine.event_queue import EventQueue
from pyverbs.dat._engine.extension_request import ExtensionRequest
from pyverbs.dat._engine.hooks import unread
from pyverbs.dat._engine.memory import LocalRange, gather
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat._engine.transfers import PLAIN, DisconnectNotice, Read, Receive, failed
from pyverbs.dat.constants import DTOStatus, EPState, HandleType, ReturnSubtype
from pyverbs.dat.errors import DATError, InsufficientResourcesError, InvalidParameterError, InvalidStateError, translate
from pyverbs.dat.requests import Request

_SUBTYPES = {
    EPState.UNCONNECTED: ReturnSubtype.INVALID_STATE_EP_UNCONNECTED,
    EPState.ACTIVE_CONNECTION_PENDING: ReturnSubtype.INVALID_STATE_EP_ACTCONNPENDING,
    EPState.COMPLETION_PENDING: ReturnSubtype.INVALID_STATE_EP_COMPLPENDING,
    EPState.CONNECTED: ReturnSubtype.INVALID_STATE_EP_CONNECTED,
    EPState.DISCONNECT_PENDING: ReturnSubtype.INVALID_STATE_EP_DISCPENDING,
    EPState.DISCONNECTED: ReturnSubtype.INVALID_STATE_EP_DISCONNECTED,
}
_CONNECTED, _DISCONNECTED = EPState.CONNECTED, EPState.DISCONNECTED  # an enum is slow to look into
_wr_ids = itertools.count(1)  # never used twice, so that a completion can be looked at twice


@dataclass(frozen=True)
class Capacity:
    recv_wr: int
    send_wr: int
    recv_sge: int
    send_sge: int
    reads_in: int
    reads_out: int


class QueuePair(Resource):
    qp: pyverbs.QP

    def __init__(
        self,
        owner: object,
        pd: pyverbs.PD,
        capacity: Capacity,
        options: ConnOptions,
        recv_queue: EventQueue,
        request_queue: EventQueue,
        connect_queue: EventQueue,
    ) -> None:
        super().__init__(recv_queue.adapter, HandleType.EP, owner)
        self.pd, self.capacity, self.options = pd, capacity, options
        self.recv_queue, self.request_queue, self.connect_queue = recv_queue, request_queue, connect_queue
        self.on_failure: Callable[[DTOStatus], None] | None = None
        self._qp_num: int | None = None  # None while there is no QP
        self._in_flight: InFlight = {}
        self._doubtful: set[int] = set()
        self._reserved: dict[EventQueue, tuple[pyverbs.CQ, int]] = {}
        self.state = EPState.UNCONNECTED

    def acquire(self) -> None:
        needs = Counter({self.recv_queue: self.capacity.recv_wr}) + Counter({self.request_queue: self.capacity.send_wr})
        for queue, count in needs.items():
            self._reserved[queue] = queue.completions.reserve(count), count
        self.create_qp()

    def create_qp(self) -> None:
        try:
            self.qp = self.pd.create_qp(
                self._reserved[self.request_queue][0],
                self._reserved[self.recv_queue][0],
                max_send_wr=self.capacity.send_wr,
                max_recv_wr=self.capacity.recv_wr,
                max_send_sge=self.capacity.send_sge,
                max_recv_sge=self.capacity.recv_sge,
            )
            self._qp_num = self.qp.qp_num
            for queue in (self.request_queue, self.recv_queue):
                queue.completions.attach(self._qp_num, self._in_flight, self._note_failure)
            self.state = EPState.UNCONNECTED
        except BaseException:
            self.flush()
            raise

    @property
    def can_send(self) -> bool:
        # The acceptor may send at once: its QP is ready before the peer confirms.
        return self.state in (EPState.CONNECTED, EPState.COMPLETION_PENDING)

    def wrong_state(self, action: str, cure: str) -> InvalidStateError:
        return InvalidStateError(f"cannot {action} on an EP in state {self.state.name}; {cure}", _SUBTYPES[self.state])

    def check_unconnected(self, action: str) -> None:
        if self.state is not EPState.UNCONNECTED:
            raise self.wrong_state(action, "use a new one, or reset() it once it is disconnected")

    def post(self, request: Request, local: object, remote: Any, cookie: object, flags: int) -> None:
        """Unless this raises, the request completes or is flushed."""
        memory: object
        if isinstance(local, LocalRange) and (local.sink_in if request.fills else local.source_in) is self.pd:
            memory, request.transferred_length = local.memory, local.length
        else:
            self.check_open()
            memory, request.transferred_length = gather(local, self.pd, request.fills)
        flags = 0 if flags == 0 else arguments.flags(flags, "flags", request.allowed_flags)  # a plain int is faster
        request.ep, request.cookie, request.flags = self.owner, cookie, flags
        if self.state is not _CONNECTED and not self._may_post(request):
            raise self.wrong_state("post this", "it must be connected, so wait for CONNECTION_EVENT_ESTABLISHED")
        wr_id = next(_wr_ids)
        try:
            try:
                self._in_flight[wr_id] = request  # first, since another thread may poll the completion at once
                request.start(self.qp, memory, remote, wr_id, flags)
            except pyverbs.PyverbsError as error:
                self._recover(error, request, memory, remote, wr_id)
        except BaseException:
            self._doubt(wr_id)
            raise

    def post_read(self, local: object, remote: Any, cookie: object, flags: int) -> None:
        request = Read()
        request.sinks = self.adapter.read_sinks
        self.post(request, local, remote, cookie, flags)

    def post_extension(self, request: Request, local: object, remote: Any, cookie: object, flags: int) -> None:
        """post(), for a request that the program or an extension made."""
        if type(request) is Read:  # these are earlier events, which must stay as they are
            return self.post_read(local, remote, cookie, flags)
        if type(request) is Receive or type(request) in PLAIN:
            return self.post(type(request)(), local, remote, cookie, flags)
        if not isinstance(request, Request):
            raise InvalidParameterError(f"request must be a Request, not {type(request).__name__}")
        guarded = ExtensionRequest(request, self.adapter)
        try:
            if unread.setdefault(id(request), guarded) is not guarded:
                raise InvalidStateError(
                    f"this {type(request).__name__} is in flight, or is an event that is still queued; post a new one"
                )
            self.post(guarded, local, remote, cookie, flags)
        except BaseException:
            if not guarded.posted and unread.get(id(request)) is guarded:
                self._in_flight.pop(guarded.wr_id, None)
                del unread[id(request)]
            raise

    def _may_post(self, request: Request) -> bool:
        return self.can_send or self.state is _DISCONNECTED or isinstance(request, Receive)

    def _doubt(self, wr_id: int) -> None:
        """After Ctrl-C a request may or may not be posted. It gets its event either way, but nothing waits for that."""
        self._doubtful = {other for other in (*self._doubtful, wr_id) if other in self._in_flight}

    def _recover(
        self, error: pyverbs.PyverbsError, request: Request, memory: object, remote: object, wr_id: int
    ) -> None:
        if isinstance(error, pyverbs.QueueFullError):
            try:
                self._queue_of(request).collect()  # requests keep their places until they are polled
                return request.start(self.qp, memory, remote, wr_id, request.flags)
            except pyverbs.PyverbsError as second:
                error = second
        if self.state is _DISCONNECTED:
            return self._flush_late(request, wr_id)
        if isinstance(error, pyverbs.NotConnectedError) and self.connection is not None:
            return self._note_failure(DTOStatus.ERR_FLUSHED)  # where other devices flush it; it ends with the rest
        if self._in_flight.pop(wr_id, None) is None:
            return  # it was flushed with the rest
        if isinstance(error, pyverbs.QueueFullError):
            limit = "max_recv_dtos" if isinstance(request, Receive) else "max_request_dtos"
            raise InsufficientResourcesError(
                f"this EP has all its {limit} in flight; dequeue their events, or raise that limit",
                ReturnSubtype.RESOURCE_TEP,
            )
        raise translate(error)

    def _flush_late(self, request: Request, wr_id: int) -> None:
        """A post after the end. It does not wait for flush(), which may be waiting for the hook that posts."""
        if (self.is_open and self._qp_num is not None) or self._in_flight.pop(wr_id, None) is None:
            return  # flush() will come to it, or has
        self.check_open()
        if (event := failed(request)) is not None and not self._queue_of(request).offer(event):
            raise InsufficientResourcesError(
                "this EP is disconnected, and its EVD has no room for another flushed request; dequeue its events",
                ReturnSubtype.RESOURCE_TEVD,
            )

    def post_disconnect_notice(self, local: pyverbs.MRSlice, remote: pyverbs.RemoteBuffer) -> None:
        wr_id = next(_wr_ids)
        try:
            self._in_flight[wr_id] = request = DisconnectNotice()
            request.start(self.qp, local, remote, wr_id, 0)
        except BaseException:
            self._in_flight.pop(wr_id, None)
            raise

    def is_idle(self, *, receives: bool) -> bool:
        """Whether the receive queue, or else the send queue, had nothing in flight at the last poll."""
        return not any(
            isinstance(request, Receive) == receives and wr_id not in self._doubtful
            for wr_id, request in self._in_flight.copy().items()
        )

    def _queue_of(self, request: Request) -> EventQueue:
        return self.recv_queue if isinstance(request, Receive) else self.request_queue

    def _note_failure(self, status: DTOStatus) -> None:
        if (on_failure := self.on_failure) is not None:
            on_failure(status)

    def collect(self) -> None:
        for queue in (self.request_queue, self.recv_queue):
            with contextlib.suppress(DATError):  # the device has failed; what it held is flushed by hand
                queue.collect(everything=True)

    def hold_receives(self) -> None:
        """The peer's first message can overtake the news of the connection, which a program expects first."""
        self.recv_queue.hold(self.qp.qp_num)

    def resume_receives(self) -> None:
        if self._qp_num is not None:
            self.recv_queue.resume(self._qp_num)

    def flush(self) -> None:
        """Closes the QP and flushes the rest by hand: devices differ in what they flush, and in how soon."""
        self.state = EPState.DISCONNECTED
        if self._qp_num is not None:
            self.collect()  # some providers drop a QP's completions as it is destroyed
            self.qp.close()
            self.collect()
            for queue in (self.request_queue, self.recv_queue):
                queue.completions.detach(self._qp_num)
            self._flush_in_flight()
            self._qp_num = None
        self._flush_in_flight()  # what other threads have posted meanwhile

    def _flush_in_flight(self) -> None:
        for wr_id, request in self._in_flight.copy().items():
            if (event := failed(request)) is None:
                self._in_flight.pop(wr_id, None)
            else:
                self._queue_of(request).put(self._in_flight, wr_id, event)

    def disown(self) -> None:
        super().disown()
        self.state = EPState.DISCONNECTED

    def release(self) -> None:
        if self.connection is not None:  # another thread connected it during close()
            self.connection.abort()
        self.flush()
        while self._reserved:
            queue, (cq, count) = self._reserved.popitem()
            queue.completions.unreserve(cq, count)


class HasQueuePair(Protocol):
    """An endpoint, to the built-in extensions that it imports."""

    @property
    def resource(self) -> QueuePair: ...
