"""The direct path in one thread, and in two that have a QP, a CQ and an MR each."""

from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import pyverbs

from . import DEPTH, REMOTE_ADDRESS, REMOTE_KEY, Loop


def workloads() -> dict[str, Loop]:
    pd = pyverbs.PD(pyverbs.open_device("null0"))

    def write(count: int) -> None:
        cq, out = pyverbs.CQ(pd.context, DEPTH), pyverbs.Completions(1)
        qp = pd.create_qp(cq)
        qp.connect(qp.endpoint())
        local, remote = pd.register(bytearray(8))[:], pyverbs.RemoteBuffer(REMOTE_ADDRESS, 8, REMOTE_KEY)
        for _ in repeat(None, count):
            qp.write(local, remote, wr_id=1)
            assert cq.poll_into(out) == 1

    def in_threads(number: int) -> Loop:
        def loop(count: int) -> None:
            with ThreadPoolExecutor(number) as threads:
                list(threads.map(write, [count // number] * number))

        return loop

    return {"one": in_threads(1), "two": in_threads(2)}
