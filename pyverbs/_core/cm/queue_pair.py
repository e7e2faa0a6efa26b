"""An id's QP: making it, and moving it through its states as the handshake goes on."""

import contextlib
import weakref

from pyverbs import libibverbs_enums as e
from pyverbs._core.cm import devices, errors
from pyverbs._core.cm.params import ConnOptions
from pyverbs._core.verbs import CQ, MR, PD, QP, QPAttr, QPInitAttr, RawId, watch_peer
from pyverbs._support.checks import instance, seconds
from pyverbs._support.errors import ArgumentError, ClosedError, PyverbsError

MOST_RETRIES = 6  # quirk: retries_for_ever
MOST_READS = 0xFF  # in a ConnParam: as many as the device can


def _override(attr: QPAttr, options: ConnOptions) -> None:
    """The CM gives the accepting side the other's values, whatever its own id was told."""
    attr.retry_cnt = min(attr.retry_cnt, MOST_RETRIES) if options.retry_cnt is None else options.retry_cnt
    if options.ack_timeout is not None:
        attr.timeout = options.ack_timeout
    path = attr.ah_attr
    if options.traffic_class is not None and path.is_global:
        path.traffic_class = options.traffic_class
        attr.ah_attr = path


class QueuePair:
    """What librdmacm keeps in an id for rdma_create_qp(): the PD, the QP, and what is closed with the id."""

    def __init__(self, raw: RawId, datagram: bool, pd: PD | None) -> None:
        self._raw, self._datagram = raw, datagram
        self.own_pd = pd
        self.qp: QP | None = None
        self._keepalive: float | None = None
        self._created: tuple[CQ | QP, ...] = ()
        self._regions: weakref.WeakSet[MR] | None = None

    @property
    def pd(self) -> PD | None:
        device = self._raw.device
        return self.own_pd or (None if device is None else devices.domain_of(device[0]))

    def need_pd(self) -> PD:
        pd = self.pd
        if pd is None:
            raise ArgumentError("this CMID has no device yet; bind or resolve an address first")
        return pd

    def need_qp(self) -> QP:
        if self._raw.closed:
            raise ClosedError("this CMID is closed, or belongs to the process that forked this one; make a new one")
        if self.qp is None:
            raise ArgumentError("this CMID has no QP; call create_qp() or attach_qp() first")
        return self.qp

    def register(self, size: int, access: int) -> MR:
        mr = MR(self.need_pd(), size, e.IBV_ACCESS_LOCAL_WRITE | access)
        if self._regions is None:
            self._regions = weakref.WeakSet()
        self._regions.add(mr)
        return mr

    def create(self, init: QPInitAttr, qp_type: int) -> QP:
        pd, cap = self.need_pd(), init.cap
        receives = cap.max_recv_wr if init.srq is None else init.srq.query().max_wr
        send_cq = init.send_cq or CQ(pd.context, cap.max_send_wr + 1)  # one more, for the keepalive probe
        recv_cq = init.recv_cq or CQ(pd.context, max(receives, 1))
        qp = pd.create_qp(
            send_cq,
            recv_cq,
            qp_type=qp_type,
            max_send_wr=cap.max_send_wr,
            max_recv_wr=cap.max_recv_wr,
            max_send_sge=cap.max_send_sge,
            max_recv_sge=cap.max_recv_sge,
            max_inline_data=cap.max_inline_data,
            sq_sig_all=bool(init.sq_sig_all),
            srq=init.srq,
        )
        self.attach(qp, 1.0)
        self._created = (qp, *(cq for cq in (send_cq, recv_cq) if cq not in (init.send_cq, init.recv_cq)))
        return qp

    def attach(self, qp: QP, keepalive: float | None) -> None:
        instance(qp, QP, "qp")
        seconds(keepalive, "keepalive")
        self.need_pd()
        name = device[0] if (device := self._raw.device) else None
        if self.qp is not None:
            raise ArgumentError("this CMID already has a QP; each connection needs an id of its own")
        if qp.pd.context.name != name:
            raise ArgumentError(f"the QP is on {qp.pd.context.name} and the id on {name}; make it from id.context")
        if (qp.qp_type == e.IBV_QPT_UD) != self._datagram:
            raise ArgumentError("RDMA_PS_UDP and RDMA_PS_IPOIB take UD QPs, and the others RC; change qp_type")
        qp.modify(*self.attributes(e.IBV_QPS_INIT))
        if self._datagram:
            qp.to_rts(QPAttr())
        self.qp, self.own_pd, self._keepalive = qp, qp.pd, keepalive

    def attributes(self, state: int) -> tuple[QPAttr, int]:
        code, attr, mask = self._raw.init_qp_attr(state)
        if code:
            order = "the state must be INIT, RTR or RTS, and the last two need the peer's request or response"
            raise errors.step_failure("get the QP's attributes", code, order)
        return attr, mask

    def to_rts(self, options: ConnOptions, resources: int = MOST_READS, depth: int = MOST_READS) -> None:
        qp = self.need_qp()
        limits = qp.pd.context.query_device()
        for state in (e.IBV_QPS_INIT, e.IBV_QPS_RTR, e.IBV_QPS_RTS):  # INIT again: the access flags are known now
            attr, mask = self.attributes(state)
            attr.max_dest_rd_atomic = (
                min(attr.max_dest_rd_atomic, limits.max_qp_rd_atom) if resources == MOST_READS else resources
            )
            attr.max_rd_atomic = min(attr.max_rd_atomic, limits.max_qp_init_rd_atom) if depth == MOST_READS else depth
            _override(attr, options)
            qp.modify(attr, mask)

    def established(self, peer_name: str) -> None:
        if self.qp is not None and not self._datagram:
            with contextlib.suppress(ClosedError):
                if "cm_only" in self.qp.context.quirks:  # the kernel has made the move, and may never report it
                    self.qp.modify(QPAttr(e.IBV_QPS_RTS), 0)
                watch_peer(self.qp, self._keepalive, peer_name)

    def flush(self) -> None:
        """Moves to the error state, which ends what is in flight."""
        if self.qp is not None and not self._datagram:
            with contextlib.suppress(PyverbsError):  # closed already, or its device is gone
                self.qp.modify(QPAttr(e.IBV_QPS_ERR), e.IBV_QP_STATE)

    def close(self) -> None:
        if not self._created and self.qp is not None and not self.qp.closed and self.qp.qp_state > e.IBV_QPS_INIT:
            self.flush()
        for created in (*self._created, *(self._regions or ())):
            created.close()
