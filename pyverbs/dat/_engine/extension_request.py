"""A request of an extension's own, which is trusted with neither its event nor the LMR's privileges."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyverbs
from pyverbs import enums
from pyverbs.dat._engine.adapter import Adapter
from pyverbs.dat._engine.hooks import adopted, unread
from pyverbs.dat._engine.memory import usable
from pyverbs.dat.constants import DTOStatus
from pyverbs.dat.errors import InvalidParameterError
from pyverbs.dat.events import DTOEvent
from pyverbs.dat.requests import SUPPRESS, Request

_FILLING = (enums.IBV_WR_RDMA_READ, enums.IBV_WR_ATOMIC_CMP_AND_SWP, enums.IBV_WR_ATOMIC_FETCH_AND_ADD)
_RULE = "start() posts exactly one signaled request, with the wr_id that it is given"


class ExtensionRequest(Request):
    """Stands in flight for `request`, and keeps what the engine needs out of its reach."""

    def __init__(self, request: Request, adapter: Adapter) -> None:
        self.request, self._adapter, self._hooks = request, adapter, adapter.hooks
        # None: what start() does with the memory decides.
        vars(self).update(fills=request.fills or None, allowed_flags=request.allowed_flags)
        self.wr_id = 0
        self._checker: PostChecker | None = None
        self._event: DTOEvent | None = None

    @property
    def posted(self) -> bool:
        return self._checker is not None and self._checker.posted

    def fill_in(self, status: DTOStatus) -> Request:
        request = self.request
        request.ep, request.cookie, request.flags = self.ep, self.cookie, self.flags
        request.status, request.transferred_length = status, self.transferred_length
        return request

    def start(self, qp: pyverbs.QP, local: Any, remote: Any, wr_id: int, flags: int) -> None:
        self.wr_id, self._checker = wr_id, PostChecker(qp, wr_id, self._adapter)
        checked = qp._checked_by(self._checker)
        try:
            self.fill_in(DTOStatus.SUCCESS).start(checked, local, remote, wr_id, flags)
        except Exception as error:
            if not self.posted:
                raise
            self._hooks.report(error, self.request, "after the post")  # a post that raises promises no event
        if not self.posted:
            raise InvalidParameterError(f"this {type(self.request).__name__} would have no event: {_RULE}")

    def finish(self, wc: pyverbs.WC) -> DTOEvent:
        request = self.request
        if self._event is None:
            event: DTOEvent = request
            try:
                if (other := request.finish(wc)) is not None and other is not request and not self.flags & SUPPRESS:
                    other = adopted(other, request, self.flags)
                    other.transferred_length = getattr(other, "transferred_length", self.transferred_length)
                    event = other
                request.flags = self.flags
            except BaseException as error:
                self._hooks.contain(error, request, wc)
            self._event = event
        if self._event is not request or self.flags & SUPPRESS:
            unread.pop(id(request), None)
        return self._event


def _direct(name: str, fills: bool) -> Callable[..., Any]:
    def post(self: "PostChecker", local: Any, *args: Any, **options: Any) -> Any:
        self._check_memory(local, fills)
        if name == "read" and self._adapter.read_sinks is not None:
            local = self._adapter.read_sinks.of(local)
        signaled = options.get("signaled", True) and not options.get("wait")
        return self._post({0: options["wr_id"]} if signaled else {}, name, local, *args, **options)

    return post


class PostChecker:
    """Takes the posts of start()'s QP, and checks each for what it does, not for what the request declares."""

    def __init__(self, qp: pyverbs.QP, wr_id: int, adapter: Adapter) -> None:
        self._qp, self._wr_id, self._adapter = qp, wr_id, adapter
        self.posted = False

    send = _direct("send", fills=False)
    write = _direct("write", fills=False)
    recv = _direct("recv", fills=True)
    read = _direct("read", fills=True)
    fetch_add = _direct("fetch_add", fills=True)
    compare_swap = _direct("compare_swap", fills=True)

    def post_send(self, wr: Any, bad_wr: Any = None) -> None:
        self._post(self._check_requests(wr), "post_send", wr, bad_wr)

    def post_recv(self, wr: Any, bad_wr: Any = None) -> None:
        self._post(self._check_requests(wr), "post_recv", wr, bad_wr)

    def transfer(self, batch: pyverbs.SendBatch, timeout: float | None) -> None:
        self._check_requests(batch)
        self._qp.transfer(batch, timeout)

    def bind_mw(self, mw: pyverbs.MW, mw_bind: pyverbs.MWBind) -> None:
        self._post({0: mw_bind.wr_id} if mw_bind.send_flags & enums.IBV_SEND_SIGNALED else {}, "bind_mw", mw, mw_bind)

    def _check_requests(self, wr: object) -> dict[int, int]:
        """Returns the wr_id of each request that will complete, by its place in the chain or batch."""
        receives = isinstance(wr, pyverbs.RecvWR | pyverbs.RecvBatch)
        signaled = {}
        for place, (wr_id, opcode, flags, sges) in enumerate(_requests_of(wr)):
            self._check_memory(sges, receives or opcode in _FILLING)
            if receives or flags & enums.IBV_SEND_SIGNALED:
                signaled[place] = wr_id
        return signaled

    def _check_memory(self, local: object, fills: bool) -> None:
        for part in local if isinstance(local, list | tuple) else [local]:
            if (region := self._adapter.regions.get(getattr(part, "lkey", -1))) is not None:
                usable(region, self._qp.pd, fills)

    def _post(self, signaled: dict[int, int], method: str, /, *args: Any, **options: Any) -> Any:
        before = self.posted
        if signaled and (before or list(signaled.values()) != [self._wr_id]):
            raise InvalidParameterError(f"this would lose an event, or make one up: {_RULE}")
        try:
            self.posted = before or bool(signaled)  # first, in case of Ctrl-C as the call returns
            return getattr(self._qp, method)(*args, **options)
        except Exception as error:
            # The requests before a refused one stay posted.
            self.posted = before or any(place < getattr(error, "posted", 0) for place in signaled)
            raise


def _requests_of(wr: object) -> Iterator[tuple[int, int, int, Sequence[pyverbs.SGE]]]:
    """Yields the wr_id, opcode, send flags and SGEs of each request of a batch or a chain."""
    if isinstance(wr, pyverbs.SendBatch | pyverbs.RecvBatch):
        yield from wr._requests()
    seen = set()
    while isinstance(wr, pyverbs.SendWR | pyverbs.RecvWR) and wr not in seen:  # the QP refuses a loop
        seen.add(wr)
        opcode, flags = (wr.opcode, wr.send_flags) if isinstance(wr, pyverbs.SendWR) else (0, 0)
        yield wr.wr_id, opcode, flags, wr.sg_list
        wr = wr.next_wr
