"""Registration and QP creation, by this project's own calls."""

import pyverbs

from . import Loop
from .setting_up import QUEUE, device, loops


def workloads() -> dict[str, Loop]:
    context = pyverbs.open_device(device())
    pd, cq = pyverbs.PD(context), pyverbs.CQ(context, QUEUE)
    return loops(
        lambda memory, _: pd.register(memory),
        lambda: pd.create_qp(
            cq, max_send_wr=QUEUE, max_recv_wr=QUEUE, max_send_sge=1, max_recv_sge=1, max_inline_data=0
        ),
    )
