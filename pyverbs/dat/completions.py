"""A dispatcher's CQ: turning its completions into events. The dispatcher's lock is held over each poll."""

from __future__ import annotations

import contextlib
from collections import deque
from typing import TYPE_CHECKING

import pyverbs
from pyverbs import enums
from pyverbs.dat.constants import EventNumber, ReturnSubtype
from pyverbs.dat.errors import InsufficientResourcesError, translate, translated
from pyverbs.dat.events import Event
from pyverbs.dat.requests import SUPPRESS, Farewell, Request

if TYPE_CHECKING:
    from pyverbs.dat.adapter import IA

_SUCCESS = enums.ibv_wc_status.IBV_WC_SUCCESS
_FIRST_SIZE = 512


class CompletionQueue:
    def __init__(self, ia: IA, events: deque[Event]) -> None:
        self._ia, self._events = ia, events
        self.channel = pyverbs.CompChannel(ia.context)
        self.cq = pyverbs.CQ(ia.context, min(_FIRST_SIZE, ia._limits.max_cqe), channel=self.channel)
        self.in_flight: dict[int, dict[int, Request]] = {}  # by QP number, and then by wr_id
        self.held: dict[int, deque[Event]] = {}  # by QP number: events that must wait for ESTABLISHED
        self._found = pyverbs.Completions()
        self._reserved = 0

    def reserve(self, count: int) -> None:
        """The CQ has room for all that its endpoints can have in flight, since an overrun would lose completions."""
        needed, most = self._reserved + count, self._ia._limits.max_cqe
        if needed > most:
            raise InsufficientResourcesError(
                f"the endpoints of one EVD can have {most} transfers in flight, and these ask for {needed}; "
                "lower max_recv_dtos and max_request_dtos, or use more EVDs",
                ReturnSubtype.RESOURCE_TEVD,
            )
        if count > 0 and needed > self.cq.cqe:
            self.cq.resize(min(2 * needed, most))
        self._reserved = needed

    def poll(self, spin: float | None) -> bool:
        """Queues a batch, and returns whether there was any. With `spin`, even 0, the core also probes quiet peers."""
        found = self._found
        try:
            if not (self.cq.poll_into(found) if spin is None else self.cq.wait(found, spin, spin=spin)):
                return False
        except pyverbs.WaitTimeoutError:
            return False
        except pyverbs.PyverbsError as error:
            raise translate(error) from error
        for wc in found:
            try:
                request = self.in_flight[wc.qp_num].pop(wc.wr_id)
            except KeyError:  # posted on the QP behind our back
                continue
            events = self.held.get(wc.qp_num, self._events) if self.held else self._events
            if wc.status is not _SUCCESS:
                request._fail(wc.status)
                if not isinstance(request, Farewell):
                    events.append(request)
                request.ep._note_failure(request)
                continue
            try:
                event = request.finish(wc)
            except Exception as error:  # an extension's mistake must not lose this event, or those after it
                event = request
                reason = f"an extension failed with {error!r} on the completion of a {type(request).__name__}"
                self._ia._report(EventNumber.ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, request.ep, reason)
            if not request.flags & SUPPRESS:
                events.append(event)
        return True

    def arm(self) -> None:
        with translated():
            self.cq.req_notify()

    def acknowledge(self) -> None:
        with translated(), contextlib.suppress(pyverbs.WaitTimeoutError):
            self.channel.get_cq_event(self.cq, 0)
