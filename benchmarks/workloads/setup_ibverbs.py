"""The same for PyPI's ibverbs."""

import os

import ibverbs

from . import Loop
from .setting_up import QUEUE, device, loops


def workloads() -> dict[str, Loop]:
    context = next(found for found in ibverbs.get_device_list() if os.fsdecode(found.name) == device()).open()
    pd, cq = context.alloc_pd(), context.create_cq(QUEUE)
    attr = ibverbs.QPInitAttr(cq, cq, ibverbs.QPType.RC, max_send_wr=QUEUE, max_recv_wr=QUEUE)
    return loops(
        lambda memory, address: pd.reg_mr(address, len(memory), ibverbs.AccessFlags.LOCAL_WRITE),
        lambda: pd.create_qp(attr),
    )
