"""The helpers of <rdma/rdma_verbs.h>: registering, posting and reaping through an id."""

import errno
import weakref

from pyverbs import libibverbs_enums as e
from pyverbs._core.cm.errors import ResetError
from pyverbs._core.cm.queue_pair import QPOwner
from pyverbs._core.verbs import AH, CQ, MR, SGE, WC, Completions, RecvWR, SendWR, checked_uint
from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import ArgumentTypeError, BoundsError, WaitTimeoutError

UDP_QKEY = 0x01234567
_LOOK_EVERY = 0.05  # seconds between looks at a synchronous id's events


def _gather(mr: MR, length: int | None) -> list[SGE]:
    if not isinstance(mr, MR):
        raise ArgumentTypeError(f"mr must be MR, not {type(mr).__name__}")
    size = checked_uint(mr.length if length is None else length, 0xFFFFFFFF, "length")
    if size > mr.length:
        raise BoundsError(f"length is {size}, and the MR has only {mr.length} bytes")
    return [SGE(mr.buf, size, mr.lkey)] if size else []


def _request(opcode: int, mr: MR, length: int | None, flags: int) -> SendWR:
    parts = _gather(mr, length)
    return SendWR(opcode=opcode, num_sge=len(parts), sg=parts, send_flags=flags)


class Transfers(QPOwner):
    def _register(self, size: int, access: int) -> MR:
        mr = MR(self._need_pd(), size, e.IBV_ACCESS_LOCAL_WRITE | access)
        if self._regions is None:
            self._regions = weakref.WeakSet()
        self._regions.add(mr)
        return mr

    def reg_msgs(self, size: int) -> MR:
        """Returns `size` new bytes, registered for sends and receives. The MR is closed with the id."""
        return self._register(size, 0)

    def reg_read(self, size: int = 0) -> MR:
        """Like reg_msgs(), and peers may read it."""
        return self._register(size, e.IBV_ACCESS_REMOTE_READ)

    def reg_write(self, size: int = 0) -> MR:
        """Like reg_msgs(), and peers may write it."""
        return self._register(size, e.IBV_ACCESS_REMOTE_WRITE)

    def post_recv(self, mr: MR, length: int | None = None) -> None:
        parts = _gather(mr, length)
        qp = self._need_qp()
        (getattr(qp, "srq", None) or qp).post_recv(RecvWR(num_sge=len(parts), sg=parts))

    def post_send(self, mr: MR, flags: int = e.IBV_SEND_SIGNALED, length: int | None = None) -> None:
        self._need_qp().post_send(_request(e.IBV_WR_SEND, mr, length, flags))

    def post_read(self, mr: MR, length: int, remote_addr: int, rkey: int, flags: int = 0) -> None:
        request = _request(e.IBV_WR_RDMA_READ, mr, length, flags)
        request.set_wr_rdma(rkey, remote_addr)
        self._need_qp().post_send(request)

    def post_write(self, mr: MR, length: int, remote_addr: int, rkey: int, flags: int = 0) -> None:
        request = _request(e.IBV_WR_RDMA_WRITE, mr, length, flags)
        request.set_wr_rdma(rkey, remote_addr)
        self._need_qp().post_send(request)

    def post_ud_send(
        self, mr: MR, ah: AH, rqpn: int = 0, flags: int = e.IBV_SEND_SIGNALED, length: int | None = None
    ) -> None:
        request = _request(e.IBV_WR_SEND, mr, length, flags)
        request.set_wr_ud(ah, rqpn, UDP_QKEY)
        self._need_qp().post_send(request)

    def get_recv_comp(self, timeout: float | None = None) -> WC:
        """Waits for a completion of the receive CQ, and returns it whatever its status."""
        return self._reap(self._need_qp().recv_cq, Deadline(timeout))

    def get_send_comp(self, timeout: float | None = None) -> WC:
        """Waits for a completion of the send CQ, and returns it whatever its status."""
        return self._reap(self._need_qp().send_cq, Deadline(timeout))

    def _reap(self, cq: CQ, deadline: Deadline) -> WC:
        out, flushed = Completions(1), False
        while True:
            try:
                cq.wait(out, deadline.within(_LOOK_EVERY))
                return out[0]
            except WaitTimeoutError:
                if flushed:
                    message = f"The peer {self._peer_name} has disconnected, and no request is left to complete"
                    raise ResetError(message, errno.ECONNRESET) from None
                if deadline.passed():
                    message = f"no completion came within {deadline.timeout} s"
                    raise WaitTimeoutError(message, errno.ETIMEDOUT) from None
            self._need_qp()
            while self._synchronous and self._channel.poll():
                pass
            if self._disconnected:
                self._break_qp()
                flushed = True
