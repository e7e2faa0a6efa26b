"""DAT's own requests, and how any request fails."""

from typing import Any

from pyverbs import QP, enums
from pyverbs.dat._engine.extension_request import ExtensionRequest
from pyverbs.dat._engine.read_sinks import ReadSinks
from pyverbs.dat.constants import DTO, DTOStatus
from pyverbs.dat.events import DTOEvent
from pyverbs.dat.requests import BARRIER_FENCE, SOLICITED_WAIT, SUPPRESS, UNSIGNALLED, Request

_STATUSES: dict[int, DTOStatus] = {
    enums.IBV_WC_WR_FLUSH_ERR: DTOStatus.ERR_FLUSHED,
    enums.IBV_WC_LOC_LEN_ERR: DTOStatus.ERR_LOCAL_LENGTH,
    enums.IBV_WC_LOC_QP_OP_ERR: DTOStatus.ERR_LOCAL_EP,
    enums.IBV_WC_LOC_PROT_ERR: DTOStatus.ERR_LOCAL_PROTECTION,
    enums.IBV_WC_LOC_ACCESS_ERR: DTOStatus.ERR_LOCAL_PROTECTION,
    enums.IBV_WC_MW_BIND_ERR: DTOStatus.RMR_OPERATION_FAILED,
    enums.IBV_WC_BAD_RESP_ERR: DTOStatus.ERR_BAD_RESPONSE,
    enums.IBV_WC_REM_ACCESS_ERR: DTOStatus.ERR_REMOTE_ACCESS,
    enums.IBV_WC_REM_INV_REQ_ERR: DTOStatus.ERR_REMOTE_RESPONDER,
    enums.IBV_WC_REM_OP_ERR: DTOStatus.ERR_REMOTE_RESPONDER,
    enums.IBV_WC_RNR_RETRY_EXC_ERR: DTOStatus.ERR_RECEIVER_NOT_READY,
}


def status_of(status: int) -> DTOStatus:
    return _STATUSES.get(status, DTOStatus.ERR_TRANSPORT)


def failed(request: Request, status: int = enums.IBV_WC_WR_FLUSH_ERR) -> DTOEvent | None:
    """The event of a request that ended with this status of verbs, if it has one."""
    outcome, request.transferred_length = status_of(status), 0
    if isinstance(request, ExtensionRequest):
        return request.fill_in(outcome)
    request.status = outcome
    return None if isinstance(request, DisconnectNotice) else request


class Send(Request):
    operation = DTO.SEND
    allowed_flags = Request.allowed_flags | SOLICITED_WAIT

    def start(self, qp: QP, local: Any, remote: None, wr_id: int, flags: int) -> None:
        if flags:
            qp.send(local, wr_id=wr_id, solicited=flags & SOLICITED_WAIT != 0, fence=flags & BARRIER_FENCE != 0)
        else:
            qp.send(local, wr_id=wr_id)


class Write(Request):
    operation = DTO.RDMA_WRITE

    def start(self, qp: QP, local: Any, remote: Any, wr_id: int, flags: int) -> None:
        if flags:
            qp.write(local, remote, wr_id=wr_id, fence=flags & BARRIER_FENCE != 0)
        else:
            qp.write(local, remote, wr_id=wr_id)


class DisconnectNotice(Write):
    """A connection's own last write. The program never sees it."""

    flags = SUPPRESS


class Read(Request):
    operation = DTO.RDMA_READ
    fills = True
    sinks: ReadSinks | None = None

    def start(self, qp: QP, local: Any, remote: Any, wr_id: int, flags: int) -> None:
        qp.read(
            local if self.sinks is None else self.sinks.of(local), remote, wr_id=wr_id, fence=flags & BARRIER_FENCE != 0
        )


class Receive(Request):
    operation = DTO.RECEIVE
    fills = True
    allowed_flags = UNSIGNALLED

    def start(self, qp: QP, local: Any, remote: None, wr_id: int, flags: int) -> None:
        qp.recv(local, wr_id=wr_id)


PLAIN = frozenset({Send, Write, Read})  # which have nothing to finish
