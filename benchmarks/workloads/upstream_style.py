"""A program for rdma-core's pyverbs. It runs unchanged on that and on this project."""

from itertools import pairwise, repeat

from pyverbs import enums
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

from . import BATCH, DEPTH, REMOTE_ADDRESS, REMOTE_KEY, Loop

WRITE, SIGNALED = int(enums.IBV_WR_RDMA_WRITE), int(enums.IBV_SEND_SIGNALED)


def workloads() -> dict[str, Loop]:
    context = Context(name="null0")
    pd, cq = PD(context), CQ(context, DEPTH)
    mr = MR(pd, 4096, enums.IBV_ACCESS_LOCAL_WRITE)
    qp = QP(pd, QPInitAttr(qp_type=enums.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(max_send_wr=DEPTH)))
    qp.to_rts(QPAttr())

    def request(wr_id: int) -> SendWR:
        sg = [SGE(mr.buf, 8, mr.lkey)]
        wr = SendWR(wr_id=wr_id, opcode=WRITE, num_sge=1, sg=sg, send_flags=SIGNALED)
        wr.set_wr_rdma(REMOTE_KEY, REMOTE_ADDRESS)
        return wr

    def fresh(count: int) -> None:
        address, lkey = mr.buf, mr.lkey
        for _ in repeat(None, count):
            sg = [SGE(address, 8, lkey)]
            wr = SendWR(wr_id=1, opcode=WRITE, num_sge=1, sg=sg, send_flags=SIGNALED)
            wr.set_wr_rdma(REMOTE_KEY, REMOTE_ADDRESS)
            qp.post_send(wr)
            assert cq.poll(1)[1][0].status == 0

    def reused(count: int) -> None:
        wr = request(1)
        for _ in repeat(None, count):
            qp.post_send(wr)
            assert cq.poll(1)[1][0].status == 0

    chain = [request(wr_id) for wr_id in range(BATCH)]
    for earlier, later in pairwise(chain):
        earlier.next_wr = later

    def batch(count: int) -> None:
        for _ in repeat(None, count // BATCH):
            qp.post_send(chain[0])
            assert cq.poll(BATCH)[0] == BATCH

    def empty(count: int) -> None:
        for _ in repeat(None, count):
            cq.poll(1)

    return {"fresh": fresh, "reused": reused, "batch": batch, "empty": empty}
