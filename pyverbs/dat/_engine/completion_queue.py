"""An event queue's CQ: turning its completions into events. That queue's lock is held over each poll."""

import contextlib
from collections import deque
from collections.abc import Callable

import pyverbs
from pyverbs import enums
from pyverbs.dat._engine.adapter import Adapter
from pyverbs.dat._engine.interrupts import finish_move
from pyverbs.dat._engine.transfers import PLAIN, Receive, failed, status_of
from pyverbs.dat.constants import DTOStatus, ReturnSubtype
from pyverbs.dat.errors import InsufficientResourcesError, translate, translated
from pyverbs.dat.events import Event
from pyverbs.dat.requests import SUPPRESS, Request

_SUCCESS = enums.ibv_wc_status.IBV_WC_SUCCESS
_FIRST_SIZE = 512

InFlight = dict[int, Request]  # by wr_id, oldest first


class CompletionQueue:
    def __init__(self, adapter: Adapter, events: deque[Event]) -> None:
        self._adapter, self._hooks, self._events = adapter, adapter.hooks, events
        self.channel = pyverbs.CompChannel(adapter.context)
        self.cq = pyverbs.CQ(adapter.context, min(_FIRST_SIZE, adapter.limits.max_cqe), channel=self.channel)
        self._found = pyverbs.Completions()
        self._unfinished = False
        self._more: list[pyverbs.CQ] = []
        self._turn = 0
        self._reserved = {self.cq: 0}
        # These three go by QP number.
        self._in_flight: dict[int, InFlight] = {}
        self._on_failure: dict[int, Callable[[DTOStatus], None]] = {}
        self.held: dict[int, deque[Event]] = {}  # events that must wait for ESTABLISHED

    def reserve(self, count: int) -> pyverbs.CQ:
        """Returns a CQ with room for all that its endpoints can have in flight: an overrun would lose completions."""
        needed, most = sum(self._reserved.values()) + count, self._adapter.limits.max_cqe
        if needed > most:
            raise InsufficientResourcesError(
                f"the endpoints of one EVD can have {most} transfers in flight, and these ask for {needed}; "
                "lower max_recv_dtos and max_request_dtos, or use more EVDs",
                ReturnSubtype.RESOURCE_TEVD,
            )
        fitting = (cq for cq, taken in self._reserved.items() if taken + count <= cq.cqe)
        cq = next(fitting, None) or self._grow(min(2 * needed, most))
        self._reserved[cq] = self._reserved.get(cq, 0) + count
        return cq

    def _grow(self, size: int) -> pyverbs.CQ:
        try:
            self.cq.resize(size)
        except pyverbs.UnsupportedError:  # as on most of iWARP; sizes double, so there are never many
            self._more.append(cq := pyverbs.CQ(self._adapter.context, size, channel=self.channel))
            return cq
        return self.cq

    def unreserve(self, cq: pyverbs.CQ, count: int) -> None:
        self._reserved[cq] -= count

    def attach(self, qp_num: int, in_flight: InFlight, on_failure: Callable[[DTOStatus], None]) -> None:
        self._on_failure[qp_num], self._in_flight[qp_num] = on_failure, in_flight

    def detach(self, qp_num: int) -> None:
        self._in_flight.pop(qp_num, None)
        self._on_failure.pop(qp_num, None)

    def poll(self, spin: float | None) -> bool:
        """Queues a batch, and returns whether there was any.

        With `spin`, it spins as cq.wait() does, for at most that long. Even with 0, that probes quiet peers.
        """
        found = self._found
        if not self._unfinished:  # else Ctrl-C came in the last batch; what was done of it is no longer in flight
            self._unfinished = True
            try:
                cq = self._poll_in_turn(spin) if self._more else self.cq
                if cq is not None and not (cq.poll_into(found) if spin is None else cq.spin(found, spin)):
                    self._unfinished = False
                    return False
            except pyverbs.PyverbsError as error:
                self._unfinished = False
                raise translate(error) from error
        for wc in found:
            try:
                request = (in_flight := self._in_flight[wc.qp_num])[wr_id := wc.wr_id]
            except KeyError:  # done already, or posted on the QP behind our back
                continue
            if wc.status is not _SUCCESS:
                if on_failure := self._on_failure.get(wc.qp_num):
                    on_failure(status_of(wc.status))
                event = failed(request, wc.status)
            elif type(request) in PLAIN:
                event = None if request.flags & SUPPRESS else request
            elif type(request) is Receive:
                event = self._hooks.received(request, wc)
            else:
                event = request.finish(wc)
                event = None if request.flags & SUPPRESS else event
            if event is None:
                in_flight.pop(wr_id, None)
                continue
            events = self.held.get(wc.qp_num, self._events) if self.held else self._events
            try:  # move(), written out for speed
                del in_flight[wr_id]
                events.append(event)
            except KeyError:
                pass
            except BaseException:
                finish_move(in_flight, wr_id, event, events)
                raise
        self._unfinished = False
        return True

    def _poll_in_turn(self, spin: float | None) -> pyverbs.CQ | None:
        """Polls each CQ, from the one after the last that had any. Returns None if one has, or else one to spin on."""
        cqs = [self.cq, *self._more]
        for _ in cqs:
            self._turn = (self._turn + 1) % len(cqs)
            if cqs[self._turn].poll_into(self._found) if spin is None else cqs[self._turn].spin(self._found, 0):
                return None
        return cqs[self._turn]

    def arm(self) -> None:
        with translated():
            for cq in (self.cq, *self._more):
                cq.req_notify()

    def acknowledge(self) -> None:
        for cq in (self.cq, *self._more):
            with translated(), contextlib.suppress(pyverbs.PyverbsRDMAError):  # none, or another's; polls tell faults
                self.channel.get_cq_event(cq, 0)
