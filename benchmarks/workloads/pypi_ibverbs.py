"""The same work for PyPI's ibverbs."""

import ctypes
from itertools import repeat

import ibverbs
from ibverbs import SGE, SendWR

from . import BATCH, DEPTH, REMOTE_ADDRESS, REMOTE_KEY, Loop

WRITE, SIGNALED = int(ibverbs.WROpcode.RDMA_WRITE), int(ibverbs.SendFlags.SIGNALED)
MEMORY = ctypes.create_string_buffer(4096)


def workloads() -> dict[str, Loop]:
    context = ibverbs.get_device_list()[0].open()
    pd, cq = context.alloc_pd(), context.create_cq(DEPTH)
    mr = pd.reg_mr(ctypes.addressof(MEMORY), len(MEMORY), ibverbs.AccessFlags.LOCAL_WRITE)
    qp = pd.create_qp(ibverbs.QPInitAttr(send_cq=cq, recv_cq=cq, qp_type=ibverbs.QPType.RC))
    target = {"remote_addr": REMOTE_ADDRESS, "rkey": REMOTE_KEY}
    chain = [
        SendWR(wr_id=wr_id, sg_list=[SGE(mr, 8)], opcode=WRITE, send_flags=SIGNALED, **target) for wr_id in range(BATCH)
    ]

    def fresh(count: int) -> None:
        for _ in repeat(None, count):
            wr = SendWR(
                wr_id=1,
                sg_list=[SGE(mr, 8)],
                opcode=WRITE,
                send_flags=SIGNALED,
                remote_addr=REMOTE_ADDRESS,
                rkey=REMOTE_KEY,
            )
            qp.post_send(wr)
            assert cq.poll(1)[0].status == 0

    def reused(count: int) -> None:
        wr = chain[0]
        for _ in repeat(None, count):
            qp.post_send(wr)
            assert cq.poll(1)[0].status == 0

    def batch(count: int) -> None:
        for _ in repeat(None, count // BATCH):
            qp.post_send(chain)
            assert len(cq.poll(BATCH)) == BATCH

    def empty(count: int) -> None:
        for _ in repeat(None, count):
            cq.poll(1)

    return {"fresh": fresh, "reused": reused, "batch": batch, "empty": empty}
