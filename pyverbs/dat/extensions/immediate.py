"""The extension "immediate": 32 bits that ride on a write or a send, and come with the peer's receive event.

The C library puts them on the wire in the host's byte order, where verbs programs use the network's. So do we.
"""

from socket import ntohl
from typing import Any

from pyverbs import QP, WC, Context, RemoteBuffer, enums
from pyverbs.dat._engine import arguments
from pyverbs.dat._engine.queue_pair import HasQueuePair
from pyverbs.dat.constants import DTO, IBDTO, EventNumber, HandleType, IBType
from pyverbs.dat.events import DTOEvent, ExtensionEvent
from pyverbs.dat.extension import Extension, Operation
from pyverbs.dat.lmr import Local
from pyverbs.dat.requests import BARRIER_FENCE, SOLICITED_WAIT, Request


class Immediate(ExtensionEvent):
    """The event of a transfer with immediate data, at either end."""

    event_number = EventNumber.IB_DTO_EVENT
    immediate: int


class WriteImmed(Immediate, Request):
    operation = IBDTO.RDMA_WRITE_IMMED
    type = IBType.RDMA_WRITE_IMMED
    allowed_flags = Request.allowed_flags | SOLICITED_WAIT

    def start(self, qp: QP, local: Any, remote: Any, wr_id: int, flags: int) -> None:
        if flags:
            solicited, fence = flags & SOLICITED_WAIT != 0, flags & BARRIER_FENCE != 0
            qp.write(local, remote, wr_id=wr_id, imm=ntohl(self.immediate), solicited=solicited, fence=fence)
        else:
            qp.write(local, remote, wr_id=wr_id, imm=ntohl(self.immediate))


class SendImmed(Immediate, Request):
    operation = DTO.SEND
    type = IBType.SEND_IMMED
    allowed_flags = Request.allowed_flags | SOLICITED_WAIT

    def start(self, qp: QP, local: Any, remote: None, wr_id: int, flags: int) -> None:
        if flags:
            solicited, fence = flags & SOLICITED_WAIT != 0, flags & BARRIER_FENCE != 0
            qp.send(local, wr_id=wr_id, imm=ntohl(self.immediate), solicited=solicited, fence=fence)
        else:
            qp.send(local, wr_id=wr_id, imm=ntohl(self.immediate))


class WrittenImmed(Immediate):
    """The peer wrote `transferred_length` bytes. The receive's own buffer is untouched."""

    operation = IBDTO.RECV_IMMED
    type = IBType.RDMA_WRITE_IMMED_DATA


class ReceivedImmed(Immediate):
    operation = IBDTO.RECV_MSG_IMMED
    type = IBType.RECV_IMMED_DATA


def _rdma_write_immed(
    ep: HasQueuePair, local: Local, remote: RemoteBuffer, immediate: int, cookie: object = None, flags: int = 0
) -> None:
    request = WriteImmed()
    request.immediate = immediate if type(immediate) is int and 0 <= immediate <= 0xFFFFFFFF else _checked(immediate)
    ep.resource.post(request, local, remote, cookie, flags)


def _send_immed(ep: HasQueuePair, local: Local, immediate: int, cookie: object = None, flags: int = 0) -> None:
    request = SendImmed()
    request.immediate = immediate if type(immediate) is int and 0 <= immediate <= 0xFFFFFFFF else _checked(immediate)
    ep.resource.post(request, local, None, cookie, flags)


def _checked(immediate: int) -> int:
    return arguments.integer(immediate, "immediate", 0xFFFFFFFF)


def _on_receive(event: DTOEvent, wc: WC) -> DTOEvent | None:
    if wc.imm is None:
        return None
    arrival = WrittenImmed() if wc.opcode == enums.IBV_WC_RECV_RDMA_WITH_IMM else ReceivedImmed()
    arrival.immediate = wc.imm_data
    return arrival


def _supported(context: Context) -> bool:
    """iWARP has no immediate data."""
    return "cm_only" not in context.quirks


RDMA_WRITE_IMMED = Operation("rdma_write_immed", HandleType.EP, _rdma_write_immed)
SEND_IMMED = Operation("send_immed", HandleType.EP, _send_immed)
TABLE = Extension("immediate", (1, 0), [RDMA_WRITE_IMMED, SEND_IMMED], supported=_supported, on_receive=_on_receive)
