"""One connection of an endpoint, from its request to its end. All of it runs under the adapter's lock.

The kernel disconnects for a process that dies, so RDMA CM alone cannot tell a death from a disconnect. Two of our
endpoints therefore swap, in the padding of the private data, the address of a flag each. One that disconnects first
sets the other's, with a write: its disconnect notice.
"""

import contextlib
import math
import time

import pyverbs
from pyverbs import cm_enums as ce
from pyverbs.cmid import CMID, AddrInfo, CMEvent, ConnParam
from pyverbs.dat._engine import wire
from pyverbs.dat._engine.interrupts import to_the_end
from pyverbs.dat._engine.queue_pair import QueuePair
from pyverbs.dat.constants import DTOStatus, EPState, EventNumber
from pyverbs.dat.events import CAUSES, ConnectionEvent

_ABRUPT_GRACE = 1.0  # for the notice, which queues behind the requests in flight
_RESOLVE_MS = 4000
_RETRIES = 6  # soft-RoCE takes 7 as "for ever"
_FOR_EVER = 7
_NO_CAUSE = "the peer stopped answering, or reached for memory that it may not; look at its events"


class Connection:
    def __init__(self, queues: QueuePair, cmid: CMID) -> None:
        self.queues, self.cmid, self._progress = queues, cmid, queues.adapter.progress
        self._fault: DTOStatus | None = None
        self._deadline = math.inf
        self._data = b""
        self._flag: pyverbs.MR | None = None  # the byte that the peer sets, and a 1 to set the peer's with
        self._peer_flag: pyverbs.RemoteBuffer | None = None
        self._active = self._abrupt = self._notice_posted = False
        self._disconnecting_since = 0.0

    def connect(self, target: AddrInfo, data: bytes, deadline: float) -> None:
        try:
            self._attach(EPState.ACTIVE_CONNECTION_PENDING)
            self._active, self._deadline, self._data = True, deadline, self._offer_flag(data, wire.REQUEST_ROOM)
            self.cmid.resolve_addr(target, _RESOLVE_MS)
            self._progress.schedule(self)
        except BaseException:
            self._detach()
            self.queues.state = EPState.UNCONNECTED
            raise

    def accept(self, offer: ConnParam, data: bytes, peer_flag: pyverbs.RemoteBuffer | None) -> None:
        self._attach(EPState.COMPLETION_PENDING)
        if peer_flag is not None:
            data = self._offer_flag(data, wire.ACCEPT_ROOM)
            self._peer_flag = None if self._flag is None else peer_flag
        self.cmid.attach_qp(self.queues.qp)
        self.cmid.accept(self._param(data, offer.resources, offer.depth))

    def fail_accept(self, reason: str) -> None:
        self._end(EventNumber.CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, reason)

    def _attach(self, state: EPState) -> None:
        self.queues.connection, self.queues.on_failure = self, self._note_failure
        self.cmid.options = self.queues.options
        self._progress.watch(self.cmid, self.on_event)
        self.queues.hold_receives()
        self.queues.state = state

    def _detach(self) -> None:
        self._progress.close_id(self.cmid)
        self.queues.connection = self.queues.on_failure = None
        self.queues.resume_receives()
        if self._flag is not None:
            self._flag.close()

    def _offer_flag(self, data: bytes, room: int) -> bytes:
        if not wire.fits_trailer(data, room):
            return data
        self._flag = self.queues.pd.register(bytearray([0, 1]), remote_write=True)
        return wire.with_trailer(data, room, self._flag.remote())

    def _param(self, data: bytes, reads_in: int = 0xFF, reads_out: int = 0xFF) -> ConnParam:
        capacity = self.queues.capacity
        reads_in, reads_out = min(reads_in, capacity.reads_in), min(reads_out, capacity.reads_out)
        return ConnParam(reads_in, reads_out, retry=_RETRIES, rnr_retry=_FOR_EVER, private_data=data)

    def on_event(self, event: CMEvent) -> None:
        kind = event.event_type
        try:
            if kind == ce.RDMA_CM_EVENT_ADDR_RESOLVED:
                self.cmid.attach_qp(self.queues.qp)
                self.cmid.resolve_route(_RESOLVE_MS)
            elif kind == ce.RDMA_CM_EVENT_ROUTE_RESOLVED:
                self.cmid.connect(self._param(self._data))
            elif kind == ce.RDMA_CM_EVENT_ESTABLISHED:
                self._establish(event.private_data if self._active else b"")
            elif kind == ce.RDMA_CM_EVENT_DISCONNECTED:
                self._lose("" if self._peer_flag is None else "the peer died, or left with requests stuck in flight")
            elif kind == ce.RDMA_CM_EVENT_REJECTED and event.private_data[:1] == wire.REJECTION[:1]:
                data = event.private_data[len(wire.REJECTION) :]
                self._end(EventNumber.CONNECTION_EVENT_PEER_REJECTED, "the peer rejected the request", data)
            else:
                event.check()
        except pyverbs.PyverbsError as error:
            self._fail(error)

    def _establish(self, data: bytes) -> None:
        queues = self.queues
        if self._active and self._flag is not None:
            data, self._peer_flag = wire.without_trailer(data, wire.ACCEPT_ROOM)
        if queues.state != EPState.DISCONNECT_PENDING:
            self._deadline = math.inf
            queues.state = EPState.CONNECTED
        established = ConnectionEvent(EventNumber.CONNECTION_EVENT_ESTABLISHED, queues.owner, data)
        queues.connect_queue.put({0: None}, 0, established)
        queues.resume_receives()

    def _fail(self, error: Exception) -> None:
        if self.queues.state == EPState.COMPLETION_PENDING:
            self.fail_accept(str(error))
        elif self.queues.state != EPState.ACTIVE_CONNECTION_PENDING:
            self._lose(str(error))
        elif isinstance(error, ConnectionRefusedError):
            self._end(EventNumber.CONNECTION_EVENT_NON_PEER_REJECTED, str(error))
        else:
            self._end(EventNumber.CONNECTION_EVENT_UNREACHABLE, str(error))

    def _note_failure(self, status: DTOStatus) -> None:
        """The one method that needs no lock. A flush only follows from some other fault, which tells more."""
        if self._fault in (None, DTOStatus.ERR_FLUSHED):
            self._fault = status
        self._progress.schedule(self)

    def _lose(self, reason: str) -> None:
        """The connection is gone. That is a fault only if there is a reason, and neither side meant it."""
        self.queues.collect()
        if self._fault is DTOStatus.ERR_FLUSHED:
            # iWARP flushes at any end of a connection, so there only a missing notice tells of a fault.
            if self._peer_flag is not None or "cm_only" not in self.queues.adapter.context.quirks:
                reason = reason or _NO_CAUSE
        elif self._fault is not None:
            reason = f"a request ended with {self._fault.name}: {CAUSES[self._fault]}"
        if not reason or self._abrupt or (self._flag is not None and self._flag.read(1) != b"\0"):
            self.abort()
        else:
            self._end(EventNumber.CONNECTION_EVENT_BROKEN, reason)

    def disconnect(self, abrupt: bool) -> None:
        if self.queues.connection is not self:
            return
        if self.queues.state == EPState.ACTIVE_CONNECTION_PENDING or (abrupt and self._peer_flag is None):
            self.abort()
            return
        self._progress.schedule(self)
        self._disconnecting_since = time.monotonic()
        self.queues.state = EPState.DISCONNECT_PENDING
        if abrupt:
            self._deadline = min(self._deadline, self._disconnecting_since + _ABRUPT_GRACE)
            self._abrupt = True
        self.step()

    def step(self) -> float:
        now = time.monotonic()
        if self.queues.connection is not self:
            return math.inf
        if self.queues.state == EPState.DISCONNECT_PENDING:
            self._drain(now)
            # Completions wake only a dispatcher's waiter, so this polls: often at first.
            return now + min(0.0002 + (now - self._disconnecting_since) / 4, 0.05)
        if self._fault and self.queues.state != EPState.ACTIVE_CONNECTION_PENDING:
            self._lose("")
        elif now >= self._deadline:
            reason = "the peer did not answer in time; check that it accepts its requests, or raise the timeout"
            self._end(EventNumber.CONNECTION_EVENT_TIMED_OUT, reason)
        return self._deadline

    def _drain(self, now: float) -> None:
        self.queues.collect()
        if self._flag is not None and self._peer_flag is not None and not self._notice_posted:
            try:
                self.queues.post_disconnect_notice(self._flag[1:], self._peer_flag)
                self._notice_posted = True
            except pyverbs.QueueFullError:
                pass  # there will be room at a later step
            except pyverbs.PyverbsError:
                self._fault = self._fault or DTOStatus.ERR_FLUSHED
        done = self.queues.is_idle(receives=False) and (self._notice_posted or self._peer_flag is None)
        if done or self._fault or now >= self._deadline:
            self._lose("")

    def abort(self) -> None:
        self._end(EventNumber.CONNECTION_EVENT_DISCONNECTED)

    def _end(self, number: EventNumber, reason: str = "", data: bytes = b"") -> None:
        """Flushes what is in flight, and only then reports the end."""
        to_the_end(self._tear_down, {0: None}, ConnectionEvent(number, self.queues.owner, data, reason))

    def _tear_down(self, unreported: dict[int, None], event: ConnectionEvent) -> None:
        self.queues.state = EPState.DISCONNECTED
        with contextlib.suppress(pyverbs.PyverbsError):  # it may never have been connected
            self.cmid.disconnect()
        self._detach()
        self.queues.flush()
        self.queues.connect_queue.put(unreported, 0, event)
