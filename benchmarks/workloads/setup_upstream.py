"""The same for rdma-core's pyverbs."""

from pyverbs import enums
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPCap, QPInitAttr

from . import Loop
from .setting_up import QUEUE, device, loops


def workloads() -> dict[str, Loop]:
    context = Context(name=device())
    pd, cq = PD(context), CQ(context, QUEUE)
    attr = QPInitAttr(qp_type=enums.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(max_send_wr=QUEUE, max_recv_wr=QUEUE))
    return loops(
        lambda memory, address: MR(pd, len(memory), enums.IBV_ACCESS_LOCAL_WRITE, address=address),
        lambda: QP(pd, attr),
    )
