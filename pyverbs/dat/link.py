"""One connection of an endpoint, from its request to its end. All of it runs under the adapter's lock.

The kernel disconnects for a process that dies, so RDMA CM alone cannot tell a death from a goodbye. Two of our
endpoints therefore swap, in the padding of the private data, the address of one byte each, and write to it as they go.
"""

from __future__ import annotations

import contextlib
import math
import time
from typing import TYPE_CHECKING

import pyverbs
from pyverbs import cm_enums as ce
from pyverbs.cmid import CMID, AddrInfo, CMEvent, ConnParam
from pyverbs.dat import wire
from pyverbs.dat.constants import DTOStatus, EPState, EventNumber
from pyverbs.dat.events import CAUSES, ConnectionEvent

if TYPE_CHECKING:
    from pyverbs.dat.endpoint import EP

ABRUPT_GRACE = 1.0  # for the farewell, which queues behind the requests in flight
_RESOLVE_MS = 4000
_RETRIES = 6  # soft-RoCE takes 7 as "for ever"
_FOR_EVER = 7


class Link:
    def __init__(self, ep: EP, cmid: CMID) -> None:
        self.ep, self.cmid = ep, cmid
        self._fault: DTOStatus | None = None
        self._deadline = math.inf
        self._data = b""
        self._word: pyverbs.MR | None = None  # the byte that the peer sets, and a 1 to set the peer's with
        self._their_word: pyverbs.RemoteBuffer | None = None
        self._active = self._abrupt = self._said_farewell = False
        self._left_at = 0.0

    def connect(self, target: AddrInfo, data: bytes, deadline: float) -> None:
        self._active, self._deadline, self._data = True, deadline, self._offer_word(data, wire.REQUEST_ROOM)
        self.cmid.resolve_addr(target, _RESOLVE_MS)

    def accept(self, offer: ConnParam, data: bytes, their_word: pyverbs.RemoteBuffer | None) -> None:
        if their_word is not None:
            data = self._offer_word(data, wire.ACCEPT_ROOM)
            self._their_word = None if self._word is None else their_word
        self.cmid.attach_qp(self.ep.qp)
        self.cmid.accept(self._param(data, offer.resources, offer.depth))

    def _offer_word(self, data: bytes, room: int) -> bytes:
        if not wire.fits_trailer(data, room):
            return data
        self._word = self.ep.pz.pd.register(bytearray([0, 1]), remote_write=True)
        return wire.with_trailer(data, room, self._word.remote())

    def _param(self, data: bytes, reads_in: int = 0xFF, reads_out: int = 0xFF) -> ConnParam:
        reads_in, reads_out = min(reads_in, self.ep.max_rdma_read_in), min(reads_out, self.ep.max_rdma_read_out)
        return ConnParam(reads_in, reads_out, retry=_RETRIES, rnr_retry=_FOR_EVER, private_data=data)

    def hear(self, event: CMEvent) -> None:
        kind = event.event_type
        try:
            if kind == ce.RDMA_CM_EVENT_ADDR_RESOLVED:
                self.cmid.attach_qp(self.ep.qp)
                self.cmid.resolve_route(_RESOLVE_MS)
            elif kind == ce.RDMA_CM_EVENT_ROUTE_RESOLVED:
                self.cmid.connect(self._param(self._data))
            elif kind == ce.RDMA_CM_EVENT_ESTABLISHED:
                self._establish(event.private_data if self._active else b"")
            elif kind == ce.RDMA_CM_EVENT_DISCONNECTED:
                self._lose("" if self._their_word is None else "the peer died, or left with requests stuck in flight")
            elif kind == ce.RDMA_CM_EVENT_REJECTED and event.private_data[:1] == wire.REJECTION[:1]:
                data = event.private_data[len(wire.REJECTION) :]
                self.end(EventNumber.CONNECTION_EVENT_PEER_REJECTED, "the peer rejected the request", data)
            else:
                event.check()
        except pyverbs.PyverbsError as error:
            self.fail(error)

    def _establish(self, data: bytes) -> None:
        if self._active and self._word is not None:
            data, self._their_word = wire.without_trailer(data, wire.ACCEPT_ROOM)
        if self.ep.state != EPState.DISCONNECT_PENDING:
            self._deadline = math.inf
            self.ep._become(EPState.CONNECTED)
        self.ep.connect_evd._put(ConnectionEvent(EventNumber.CONNECTION_EVENT_ESTABLISHED, self.ep, data))
        self.ep._release_receives()

    def fail(self, error: Exception) -> None:
        if self.ep.state == EPState.COMPLETION_PENDING:
            self.end(EventNumber.CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, str(error))
        elif self.ep.state != EPState.ACTIVE_CONNECTION_PENDING:
            self._lose(str(error))
        elif isinstance(error, ConnectionRefusedError):
            self.end(EventNumber.CONNECTION_EVENT_NON_PEER_REJECTED, str(error))
        else:
            self.end(EventNumber.CONNECTION_EVENT_UNREACHABLE, str(error))

    def note_failure(self, status: DTOStatus) -> None:
        """The one method that needs no lock. A flush only follows from some other fault, which tells more."""
        if self._fault in (None, DTOStatus.ERR_FLUSHED):
            self._fault = status
            self.ep.ia._progress.attend(self)

    def _lose(self, reason: str) -> None:
        """The connection is gone. That is a fault only if there is a reason, and neither side meant it."""
        self.ep._collect()
        if self._fault is DTOStatus.ERR_FLUSHED:
            reason = reason or "the peer stopped answering, or reached for memory that it may not; look at its events"
        elif self._fault is not None:
            reason = f"a request ended with {self._fault.name}: {CAUSES[self._fault]}"
        if not reason or self._abrupt or (self._word is not None and self._word.read(1) != b"\0"):
            self.end(EventNumber.CONNECTION_EVENT_DISCONNECTED)
        else:
            self.end(EventNumber.CONNECTION_EVENT_BROKEN, reason)

    def leave(self, *, abrupt: bool) -> None:
        if self.ep.state == EPState.ACTIVE_CONNECTION_PENDING or (abrupt and self._their_word is None):
            self.end(EventNumber.CONNECTION_EVENT_DISCONNECTED)
            return
        self._left_at = time.monotonic()
        if abrupt:
            self._abrupt, self._deadline = True, min(self._deadline, self._left_at + ABRUPT_GRACE)
        self.ep._become(EPState.DISCONNECT_PENDING)
        self.step()

    def step(self) -> float:
        """Does what is due, and returns when to be called again."""
        now = time.monotonic()
        if self.ep.state == EPState.DISCONNECT_PENDING:
            self._step_out(now)
            # Completions wake only a dispatcher's waiter, so this polls: often at first.
            return now + min(0.0002 + (now - self._left_at) / 4, 0.05)
        if self._fault and self.ep.state != EPState.ACTIVE_CONNECTION_PENDING:
            self._lose("")
        elif now >= self._deadline:
            reason = "the peer did not answer in time; check that it accepts its requests, or raise the timeout"
            self.end(EventNumber.CONNECTION_EVENT_TIMED_OUT, reason)
        return self._deadline

    def _step_out(self, now: float) -> None:
        self.ep._collect()
        if self._word is not None and self._their_word is not None and not self._said_farewell:
            try:
                self.ep._post_farewell(self._word[1:], self._their_word)
                self._said_farewell = True
            except pyverbs.QueueFullError:
                pass  # there will be room at a later step
            except pyverbs.PyverbsError:
                self._fault = self._fault or DTOStatus.ERR_FLUSHED
        done = self.ep._no_requests() and (self._said_farewell or self._their_word is None)
        if done or self._fault or now >= self._deadline:
            self._lose("")

    def end(self, number: EventNumber, reason: str = "", data: bytes = b"") -> None:
        """Flushes what is in flight, and only then reports the end."""
        with contextlib.suppress(pyverbs.PyverbsError):  # it may never have been connected
            self.cmid.disconnect()
        self.discard()
        self.ep._shut()
        self.ep.connect_evd._put(ConnectionEvent(number, self.ep, data, reason))

    def discard(self) -> None:
        self.ep.ia._progress.forget(self.cmid)
        self.ep._link = None
        self.ep._release_receives()
        if self._word is not None:
            self._word.close()
