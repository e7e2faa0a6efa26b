"""This project's direct path, with the GIL released as it is by default."""

from itertools import repeat

import pyverbs

from . import BATCH, DEPTH, REMOTE_ADDRESS, REMOTE_KEY, Loop


def workloads(*, hold_gil: bool = False) -> dict[str, Loop]:
    context = pyverbs.open_device("null0")
    pd, cq = pyverbs.PD(context), pyverbs.CQ(context, DEPTH, hold_gil=hold_gil)
    qp = pd.create_qp(cq, max_send_wr=DEPTH, hold_gil=hold_gil)
    qp.connect(qp.endpoint())
    local = pd.register(bytearray(4096))[:8]
    remote = pyverbs.RemoteBuffer(REMOTE_ADDRESS, 8, REMOTE_KEY)
    out = pyverbs.Completions(BATCH)

    def fresh(count: int) -> None:
        for _ in repeat(None, count):
            qp.write(local, remote, wr_id=1)
            assert cq.poll_into(out) == 1

    def wait(count: int) -> None:
        for _ in repeat(None, count):
            qp.write(local, remote, wr_id=1, wait=True)

    writes = pyverbs.SendBatch(BATCH)
    for wr_id in range(BATCH):
        writes.write(local, remote, wr_id=wr_id)

    def batch(count: int) -> None:
        for _ in repeat(None, count // BATCH):
            qp.post_send(writes)
            assert cq.poll_into(out) == BATCH

    def empty(count: int) -> None:
        for _ in repeat(None, count):
            cq.poll_into(out)

    return {"wait": wait, "fresh": fresh, "batch": batch, "empty": empty}
