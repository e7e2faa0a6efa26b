"""The extension "atomics": fetch-and-add and compare-and-swap on 64 bits of a peer's memory."""

import struct
from typing import Any

from pyverbs import QP, WC, ClosedError, Context, RemoteBuffer, enums
from pyverbs.dat._engine.queue_pair import HasQueuePair
from pyverbs.dat.constants import IBDTO, EventNumber, HandleType, IBType
from pyverbs.dat.errors import LengthError
from pyverbs.dat.events import DTOEvent, ExtensionEvent
from pyverbs.dat.extension import Extension, Operation
from pyverbs.dat.lmr import Segment
from pyverbs.dat.requests import BARRIER_FENCE, Request

_unpack_word = struct.Struct("=Q").unpack


class Atomic(ExtensionEvent, Request):
    """The event of either atomic."""

    event_number = EventNumber.IB_DTO_EVENT
    fills = True
    original: int | None = None
    """What the remote word held. None if the request failed, or its LMR was closed before the event was queued."""
    _result: Any

    def finish(self, wc: WC) -> DTOEvent:
        try:  # noqa: SIM105, as suppress() would cost a fifth of the whole request
            (self.original,) = _unpack_word(self._result)
        except ClosedError:
            pass
        return self

    def _wrong_length(self) -> LengthError:
        return LengthError(f"an atomic's result takes 8 bytes, not {self.transferred_length}; slice it, as in lmr[:8]")


class FetchAndAdd(Atomic):
    operation = IBDTO.FETCH_ADD
    type = IBType.FETCH_AND_ADD
    add: int

    def start(self, qp: QP, local: Any, remote: Any, wr_id: int, flags: int) -> None:
        if self.transferred_length != 8:
            raise self._wrong_length()
        self._result = local
        if flags & BARRIER_FENCE:
            qp.fetch_add(local, remote, self.add, wr_id=wr_id, fence=True)
        else:
            qp.fetch_add(local, remote, self.add, wr_id=wr_id)


class CmpAndSwap(Atomic):
    operation = IBDTO.CMP_SWAP
    type = IBType.CMP_AND_SWAP
    compare: int
    swap: int

    def start(self, qp: QP, local: Any, remote: Any, wr_id: int, flags: int) -> None:
        if self.transferred_length != 8:
            raise self._wrong_length()
        self._result = local
        if flags & BARRIER_FENCE:
            qp.compare_swap(local, remote, self.compare, self.swap, wr_id=wr_id, fence=True)
        else:
            qp.compare_swap(local, remote, self.compare, self.swap, wr_id=wr_id)


def _fetch_and_add(
    ep: HasQueuePair, add: int, result: Segment, remote: RemoteBuffer, cookie: object = None, flags: int = 0
) -> None:
    request = FetchAndAdd()
    request.add = add
    ep.resource.post(request, result, remote, cookie, flags)


def _cmp_and_swap(
    ep: HasQueuePair,
    compare: int,
    swap: int,
    result: Segment,
    remote: RemoteBuffer,
    cookie: object = None,
    flags: int = 0,
) -> None:
    request = CmpAndSwap()
    request.compare, request.swap = compare, swap
    ep.resource.post(request, result, remote, cookie, flags)


def _supported(context: Context) -> bool:
    return context.query_device().atomic_caps != enums.IBV_ATOMIC_NONE


FETCH_AND_ADD = Operation("fetch_and_add", HandleType.EP, _fetch_and_add)
CMP_AND_SWAP = Operation("cmp_and_swap", HandleType.EP, _cmp_and_swap)
TABLE = Extension("atomics", (1, 0), [FETCH_AND_ADD, CMP_AND_SWAP], supported=_supported)
