"""A CMID's QP: making it, and moving it through its states as the handshake goes on."""

import contextlib
import weakref
from typing import Any

from pyverbs import libibverbs_enums as e
from pyverbs._core.cm import errors
from pyverbs._core.cm.base import IdBase
from pyverbs._core.verbs import CQ, MR, QP, QPAttr, QPInitAttr, watch_peer
from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import ArgumentError, ArgumentTypeError, PyverbsError

MOST_RETRIES = 6  # soft-RoCE takes 7 as "for ever", and would never report a dead peer


class QPOwner(IdBase):
    _keepalive: float | None = None
    _made: tuple[CQ | QP, ...] = ()
    _regions: "weakref.WeakSet[MR] | None" = None

    def create_qp(self, qp_init: QPInitAttr) -> QP:
        """Makes the id's QP, and CQs for it unless `qp_init` has them. They are closed with the id."""
        if not isinstance(qp_init, QPInitAttr):
            raise ArgumentTypeError(f"qp_init must be QPInitAttr, not {type(qp_init).__name__}")
        return self._create_qp(qp_init, qp_init.qp_type)

    def _create_qp(self, init: QPInitAttr, qp_type: int) -> QP:
        pd, cap = self._need_pd(), init.cap
        shared: dict[str, Any] = {} if init.srq is None else {"srq": init.srq}
        receives = shared["srq"].query().max_wr if shared else cap.max_recv_wr
        sends = init.send_cq or CQ(pd.context, cap.max_send_wr + 1)  # one more, for the keepalive probe
        arrivals = init.recv_cq or CQ(pd.context, max(receives, 1))
        qp = pd.create_qp(
            sends,
            arrivals,
            qp_type=qp_type,
            max_send_wr=cap.max_send_wr,
            max_recv_wr=cap.max_recv_wr,
            max_send_sge=cap.max_send_sge,
            max_recv_sge=cap.max_recv_sge,
            max_inline_data=cap.max_inline_data,
            sq_sig_all=bool(init.sq_sig_all),
            **shared,
        )
        self.attach_qp(qp)
        self._made = (qp, *(cq for cq in (sends, arrivals) if cq not in (init.send_cq, init.recv_cq)))
        return qp

    def attach_qp(self, qp: QP, *, keepalive: float | None = 1.0) -> None:
        """Has the id connect a QP of yours, as it does one from create_qp(). Receives may be posted after this.

        While cq.wait() waits for a receive, a peer that has been silent for `keepalive` seconds is probed.
        """
        if not isinstance(qp, QP):
            raise ArgumentTypeError(f"qp must be QP, not {type(qp).__name__}")
        Deadline(keepalive)
        name = self._need_pd().context.name if self._pd is None else self.dev_name
        if self._qp is not None:
            raise ArgumentError("this CMID already has a QP; each connection needs an id of its own")
        if qp.pd.context.name != name:
            raise ArgumentError(f"the QP is on {qp.pd.context.name} and the id on {name}; make it from id.context")
        if (qp.qp_type == e.IBV_QPT_UD) != self._datagram:
            raise ArgumentError("RDMA_PS_UDP and RDMA_PS_IPOIB take UD QPs, and the others RC; change qp_type")
        qp.modify(*self.init_qp_attr(e.IBV_QPS_INIT))
        if self._datagram:
            qp.to_rts(QPAttr())
        self._qp, self._pd, self._keepalive = qp, qp.pd, keepalive

    def init_qp_attr(self, qp_state: int) -> tuple[QPAttr, int]:
        """Returns what qp.modify() needs to reach `qp_state`, for a QP that you move yourself."""
        code, attr, mask = self._raw.init_qp_attr(qp_state)
        if code:
            order = "the state must be INIT, RTR or RTS, and the last two need the peer's request or response"
            raise errors.step_failure("get the QP's attributes", code, order)
        return attr, mask

    def query_qp(self, attr_mask: int) -> tuple[QPAttr, QPInitAttr]:
        return self._need_qp().query(attr_mask)

    def _connect_qp(self, qp: QP, resources: int = 0xFF, depth: int = 0xFF) -> None:
        limits = qp.pd.context.query_device()
        for state in (e.IBV_QPS_INIT, e.IBV_QPS_RTR, e.IBV_QPS_RTS):  # INIT again: the access flags are known now
            attr, mask = self.init_qp_attr(state)
            attr.max_dest_rd_atomic = (
                min(attr.max_dest_rd_atomic, limits.max_qp_rd_atom) if resources == 0xFF else resources
            )
            attr.max_rd_atomic = min(attr.max_rd_atomic, limits.max_qp_init_rd_atom) if depth == 0xFF else depth
            attr.retry_cnt = min(attr.retry_cnt, MOST_RETRIES)
            if mask:  # iWARP's kernel driver takes the last step itself
                qp.modify(attr, mask)

    def _watch_peer(self) -> None:
        if self._qp is not None and not self._datagram and not self._qp.closed:
            watch_peer(self._qp, self._keepalive)

    def _break_qp(self) -> None:
        """Flushes what is in flight."""
        if self._qp is not None and not self._datagram:
            with contextlib.suppress(PyverbsError):  # closed already, or its device is gone
                self._qp.modify(QPAttr(e.IBV_QPS_ERR), e.IBV_QP_STATE)

    def _close_qp(self) -> None:
        if not self._made and self._qp is not None and not self._qp.closed and self._qp.qp_state > e.IBV_QPS_INIT:
            self._break_qp()
        for made in (*self._made, *(self._regions or ())):
            made.close()
