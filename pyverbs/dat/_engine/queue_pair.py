"""An endpoint's QP: it posts requests, and answers for each until it is an event."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import pyverbs
from pyverbs.dat._engine import arguments
from pyverbs.dat._engine.completion_queue import InFlight
from pyverbs.dat._engine.event_queue import EventQueue
from pyverbs.dat._engine.memory import LocalRange, gather
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat._engine.transfers import DisconnectNotice, Receive, failed
from pyverbs.dat.constants import DTOStatus, EPState, HandleType, ReturnSubtype
from pyverbs.dat.errors import DATError, InsufficientResourcesError, InvalidStateError, translate
from pyverbs.dat.requests import Request

_SUBTYPES = {
    EPState.UNCONNECTED: ReturnSubtype.INVALID_STATE_EP_UNCONNECTED,
    EPState.ACTIVE_CONNECTION_PENDING: ReturnSubtype.INVALID_STATE_EP_ACTCONNPENDING,
    EPState.COMPLETION_PENDING: ReturnSubtype.INVALID_STATE_EP_COMPLPENDING,
    EPState.CONNECTED: ReturnSubtype.INVALID_STATE_EP_CONNECTED,
    EPState.DISCONNECT_PENDING: ReturnSubtype.INVALID_STATE_EP_DISCPENDING,
    EPState.DISCONNECTED: ReturnSubtype.INVALID_STATE_EP_DISCONNECTED,
}
_wr_ids = itertools.count(1)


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
        recv_queue: EventQueue,
        request_queue: EventQueue,
        connect_queue: EventQueue,
    ) -> None:
        super().__init__(recv_queue.adapter, HandleType.EP, owner)
        self.pd, self.capacity = pd, capacity
        self.recv_queue, self.request_queue, self.connect_queue = recv_queue, request_queue, connect_queue
        self.on_failure: Callable[[DTOStatus], None] | None = None
        self._qp_num: int | None = None  # None while there is no QP
        self._in_flight: InFlight = {}
        self._reserved: list[tuple[EventQueue, int]] = []
        self.set_state(EPState.UNCONNECTED)

    def acquire(self) -> None:
        for queue, count in ((self.recv_queue, self.capacity.recv_wr), (self.request_queue, self.capacity.send_wr)):
            queue.completions.reserve(count)
            self._reserved.append((queue, count))
        self.create_qp()

    def create_qp(self) -> None:
        self.qp = self.pd.create_qp(
            self.request_queue.completions.cq,
            self.recv_queue.completions.cq,
            max_send_wr=self.capacity.send_wr,
            max_recv_wr=self.capacity.recv_wr,
            max_send_sge=self.capacity.send_sge,
            max_recv_sge=self.capacity.recv_sge,
        )
        self._qp_num = self.qp.qp_num
        for queue in (self.request_queue, self.recv_queue):
            queue.completions.attach(self._qp_num, self._in_flight, self._note_failure)
        self.set_state(EPState.UNCONNECTED)

    def set_state(self, state: EPState) -> None:
        # The acceptor may send at once: its QP is ready before the peer confirms.
        self.state, self.can_send = state, state in (EPState.CONNECTED, EPState.COMPLETION_PENDING)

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
        if flags != 0:
            request.flags = flags = arguments.flags(flags, "flags", request.allowed_flags)
        else:
            flags = 0  # Completion.DEFAULT would be slow to test
        request.ep, request.cookie = self.owner, cookie
        if not self.can_send and (self.state is EPState.DISCONNECTED or not isinstance(request, Receive)):
            return self.change(self._post_unconnected, request)
        wr_id = next(_wr_ids)
        self._in_flight[wr_id] = request  # first, since another thread may poll the completion at once
        try:
            request.start(self.qp, memory, remote, wr_id, flags)
        except Exception as error:
            self._recover(error, request, memory, remote, wr_id)

    def _recover(self, error: Exception, request: Request, memory: object, remote: object, wr_id: int) -> None:
        if isinstance(error, pyverbs.QueueFullError):
            try:
                self._queue_of(request).collect()  # requests keep their places until they are polled
                return request.start(self.qp, memory, remote, wr_id, request.flags)
            except Exception as second:
                error = second
        if self.adapter.lock.call(self._withdraw, request, wr_id):  # if the connection is just ending, let it finish
            return
        if isinstance(error, pyverbs.QueueFullError):
            limit = "max_recv_dtos" if isinstance(request, Receive) else "max_request_dtos"
            raise InsufficientResourcesError(
                f"this EP has all its {limit} in flight; dequeue their events, or raise that limit",
                ReturnSubtype.RESOURCE_TEP,
            )
        raise translate(error) if isinstance(error, pyverbs.PyverbsError) else error

    def _withdraw(self, request: Request, wr_id: int) -> bool:
        """Returns whether the request has become a flushed event."""
        if self._in_flight.pop(wr_id, None) is None:
            return True
        if self.state is EPState.DISCONNECTED:
            self.change(self._post_unconnected, request)
            return True
        return False

    def _post_unconnected(self, request: Request) -> None:
        if self.state is not EPState.DISCONNECTED:
            raise self.wrong_state("post this", "it must be connected, so wait for CONNECTION_EVENT_ESTABLISHED")
        if (event := failed(request)) is not None and not self._queue_of(request).offer(event):
            raise InsufficientResourcesError(
                "this EP is disconnected, and its EVD has no room for another flushed request; dequeue its events",
                ReturnSubtype.RESOURCE_TEVD,
            )

    def post_disconnect_notice(self, local: pyverbs.MRSlice, remote: pyverbs.RemoteBuffer) -> None:
        wr_id = next(_wr_ids)
        self._in_flight[wr_id] = request = DisconnectNotice()
        try:
            request.start(self.qp, local, remote, wr_id, 0)
        except pyverbs.PyverbsError:
            del self._in_flight[wr_id]
            raise

    def is_idle(self, *, receives: bool) -> bool:
        """Whether the receive queue, or else the send queue, had nothing in flight at the last poll."""
        return not any(isinstance(request, Receive) == receives for request in list(self._in_flight.values()))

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
        self.set_state(EPState.DISCONNECTED)
        if self._qp_num is None:
            return
        self.collect()  # some providers drop a QP's completions as it is destroyed
        self.qp.close()
        self.collect()
        for queue in (self.request_queue, self.recv_queue):
            queue.completions.detach(self._qp_num)
        self._qp_num = None
        for wr_id in list(self._in_flight):
            request = self._in_flight.pop(wr_id)
            if (event := failed(request)) is not None:
                self._queue_of(request).put(event)

    def disown(self) -> None:
        super().disown()
        self.set_state(EPState.DISCONNECTED)

    def release(self) -> None:
        if self.connection is not None:  # another thread connected it during close()
            self.connection.abort()
        self.flush()
        while self._reserved:
            queue, count = self._reserved.pop()
            queue.completions.reserve(-count)


class HasQueuePair(Protocol):
    """An endpoint, to the built-in extensions that it imports."""

    @property
    def resource(self) -> QueuePair: ...
