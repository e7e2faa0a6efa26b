"""The half of an endpoint that posts requests, and answers for each until it is an event."""

from __future__ import annotations

import contextlib
from collections import deque
from typing import TYPE_CHECKING, Any

import pyverbs
from pyverbs import enums
from pyverbs.dat import arguments
from pyverbs.dat.constants import EPState, HandleType, ReturnSubtype
from pyverbs.dat.dispatcher import EVD
from pyverbs.dat.errors import DATError, InsufficientResourcesError, InvalidStateError, translate
from pyverbs.dat.handle import Handle, changing
from pyverbs.dat.memory import PZ, Local, Segment, gather
from pyverbs.dat.requests import Farewell, Read, Receive, Request, Send, Write

if TYPE_CHECKING:
    from pyverbs.dat.link import Link

_SUBTYPES = {
    EPState.UNCONNECTED: ReturnSubtype.INVALID_STATE_EP_UNCONNECTED,
    EPState.ACTIVE_CONNECTION_PENDING: ReturnSubtype.INVALID_STATE_EP_ACTCONNPENDING,
    EPState.COMPLETION_PENDING: ReturnSubtype.INVALID_STATE_EP_COMPLPENDING,
    EPState.CONNECTED: ReturnSubtype.INVALID_STATE_EP_CONNECTED,
    EPState.DISCONNECT_PENDING: ReturnSubtype.INVALID_STATE_EP_DISCPENDING,
    EPState.DISCONNECTED: ReturnSubtype.INVALID_STATE_EP_DISCONNECTED,
}


class Transfers(Handle):
    handle_type = HandleType.EP
    pz: PZ
    qp: pyverbs.QP
    recv_evd: EVD
    request_evd: EVD
    _qp_num: int | None  # None once the QP is shut
    _state: EPState
    _sending: bool
    _link: Link | None
    _in_flight: dict[int, Request]  # by wr_id, oldest first

    def post_send(self, local: Local, cookie: object = None, flags: int = 0) -> None:
        self.post(Send(), local, None, cookie, flags)

    def post_recv(self, local: Local, cookie: object = None, flags: int = 0) -> None:
        """May be called before the endpoint connects."""
        self.post(Receive(), local, None, cookie, flags)

    def post_rdma_write(
        self, local: Local, remote: pyverbs.RemoteBuffer, cookie: object = None, flags: int = 0
    ) -> None:
        self.post(Write(), local, remote, cookie, flags)

    def post_rdma_read(self, local: Local, remote: pyverbs.RemoteBuffer, cookie: object = None, flags: int = 0) -> None:
        """Fills `local` from the start of `remote`."""
        self.post(Read(), local, remote, cookie, flags)

    def post(self, request: Request, local: Local, remote: Any = None, cookie: object = None, flags: int = 0) -> None:
        """Checks and posts a new request of any kind. Unless this raises, it completes or is flushed."""
        raw: object
        if isinstance(local, Segment) and (local._sink_in if request.fills else local._source_in) is self.pz:
            raw, request.transferred_length = local._raw, local.length
        else:
            self._check_open()
            raw, request.transferred_length = gather(local, self.pz, request.fills)
        if flags != 0:
            request.flags = flags = arguments.flags(flags, "flags", request.allowed_flags)
        else:
            flags = 0  # Completion.DEFAULT would be slow to test
        request.ep, request.cookie = self, cookie  # type: ignore[assignment]
        if not self._sending and (self._state is EPState.DISCONNECTED or not isinstance(request, Receive)):
            return self._post_unconnected(request)
        key = id(request)
        self._in_flight[key] = request  # first, since another thread may poll the completion at once
        try:
            request.start(self.qp, raw, remote, key, flags)
        except Exception as error:
            self._recover(error, request, raw, remote)

    def _recover(self, error: Exception, request: Request, raw: object, remote: object) -> None:
        key = id(request)
        if isinstance(error, pyverbs.QueueFullError):
            try:
                self._evd_of(request)._collect()  # requests keep their places until they are polled
                return request.start(self.qp, raw, remote, key, request.flags)
            except Exception as second:
                error = second
        with self.ia._lock:  # if the connection is just ending, let it finish
            if self._in_flight.pop(key, None) is None:
                return  # it was flushed with the rest
            if self.closed or self._state is EPState.DISCONNECTED:
                return self._post_unconnected(request)
        if isinstance(error, pyverbs.QueueFullError):
            limit = "max_recv_dtos" if isinstance(request, Receive) else "max_request_dtos"
            raise InsufficientResourcesError(
                f"this EP has all its {limit} in flight; dequeue their events, or raise that limit",
                ReturnSubtype.RESOURCE_TEP,
            )
        raise translate(error) if isinstance(error, pyverbs.PyverbsError) else error

    def _post_unconnected(self, request: Request) -> None:
        with changing(self, Transfers, "ep"):
            if self._state is not EPState.DISCONNECTED:
                raise self._wrong_state("post this", "it must be connected, so wait for CONNECTION_EVENT_ESTABLISHED")
            request._fail(enums.IBV_WC_WR_FLUSH_ERR)
            if not self._evd_of(request)._offer(request):
                raise InsufficientResourcesError(
                    "this EP is disconnected, and its EVD has no room for another flushed request; dequeue its events",
                    ReturnSubtype.RESOURCE_TEVD,
                )

    def _post_farewell(self, local: pyverbs.MRSlice, remote: pyverbs.RemoteBuffer) -> None:
        request = Farewell()
        request.ep, request.cookie = self, None  # type: ignore[assignment]
        self._in_flight[id(request)] = request
        try:
            request.start(self.qp, local, remote, id(request), 0)
        except pyverbs.PyverbsError:
            del self._in_flight[id(request)]
            raise

    @property
    def state(self) -> EPState:
        return self._state

    @property
    def request_idle(self) -> bool:
        """Whether no send, write, read, bind or extension's request is in flight."""
        self._check_open()
        self.request_evd._collect()
        return self._no_requests()

    def _no_requests(self) -> bool:
        return all(isinstance(request, Receive) for request in list(self._in_flight.values()))

    @property
    def recv_idle(self) -> bool:
        self._check_open()
        self.recv_evd._collect()
        return not any(isinstance(request, Receive) for request in list(self._in_flight.values()))

    def _become(self, state: EPState) -> None:
        # The acceptor may send at once: its QP is ready before the peer confirms.
        self._state, self._sending = state, state in (EPState.CONNECTED, EPState.COMPLETION_PENDING)

    def _wrong_state(self, action: str, cure: str) -> InvalidStateError:
        return InvalidStateError(
            f"cannot {action} on an EP in state {self._state.name}; {cure}", _SUBTYPES[self._state]
        )

    def _evd_of(self, request: Request) -> EVD:
        return self.recv_evd if isinstance(request, Receive) else self.request_evd

    def _note_failure(self, request: Request) -> None:
        """Called with a dispatcher's lock held, so the adapter's thread does the rest."""
        if (link := self._link) is not None:
            link.note_failure(request.status)

    def _collect(self) -> None:
        for evd in (self.request_evd, self.recv_evd):
            with contextlib.suppress(DATError):  # the device has failed; what it held is flushed below
                evd._collect(everything=True)

    def _hold_receives(self) -> None:
        """The peer's first message can overtake the news of the connection, which a program expects first."""
        self.recv_evd._completions.held[self.qp.qp_num] = deque()

    def _release_receives(self) -> None:
        with self.recv_evd._lock:
            if self._qp_num is not None and (early := self.recv_evd._completions.held.pop(self._qp_num, None)):
                self.recv_evd._put(*early)

    def _open_qp(self, qp: pyverbs.QP) -> None:
        self.qp, self._qp_num = qp, qp.qp_num
        for evd in (self.request_evd, self.recv_evd):
            evd._completions.in_flight[qp.qp_num] = self._in_flight
        self._become(EPState.UNCONNECTED)

    def _disown(self) -> None:
        super()._disown()
        self._become(EPState.DISCONNECTED)

    def _shut(self) -> None:
        """Closes the QP and flushes the rest by hand: devices differ in what they flush, and in how soon."""
        self._become(EPState.DISCONNECTED)
        if self._qp_num is None:
            return
        self._collect()  # some providers drop a QP's completions as it is destroyed
        self.qp.close()
        self._collect()
        for evd in (self.request_evd, self.recv_evd):
            evd._completions.in_flight.pop(self._qp_num, None)
        self._qp_num = None
        for key in list(self._in_flight):
            request = self._in_flight.pop(key)
            if not isinstance(request, Farewell):
                request._fail(enums.IBV_WC_WR_FLUSH_ERR)
                self._evd_of(request)._put(request)
