"""Operations whose cost must not depend on how many other objects exist. Those share their PD and their CQ."""

from collections.abc import Callable
from itertools import cycle, repeat

import pyverbs
from pyverbs import enums

from . import DEPTH, REMOTE_ADDRESS, REMOTE_KEY, Loop

_CROWD: list[object] = []


def _loop(step: Callable[[], object]) -> Loop:
    def run(count: int) -> None:
        for _ in repeat(None, count):
            step()

    return run


def _poll_beside_an_srq(receives: int) -> Callable[[], object]:
    """On shm0, since the null device has no SRQs."""
    context, out = pyverbs.open_device("shm0"), pyverbs.Completions()
    pd, cq = pyverbs.PD(context), pyverbs.CQ(context, DEPTH)
    _CROWD.append(srq := pd.create_srq(max_wr=receives))
    for _ in range(receives):
        srq.recv(pd.register(bytearray(8)))
    return lambda: cq.poll_into(out)


def workloads(qps: int = 10, mrs: int = 10) -> dict[str, Loop]:
    context, out = pyverbs.open_device("null0"), pyverbs.Completions()
    pd, cq = pyverbs.PD(context), pyverbs.CQ(context, DEPTH)
    others = [pd.create_qp(cq, max_send_wr=1, max_recv_wr=1) for _ in range(qps)]
    for other in others:
        other.recv(pd.register(bytearray(8)))  # which only the receive holds
    slices = [pd.register(bytearray(8))[:] for _ in range(mrs)]
    _CROWD.extend(others)
    qp = pd.create_qp(cq, max_send_wr=DEPTH)
    qp.connect(qp.endpoint())
    local, remote, each_slice = slices[-1], pyverbs.RemoteBuffer(REMOTE_ADDRESS, 8, REMOTE_KEY), cycle(slices)
    flags = enums.IBV_SEND_INLINE | enums.IBV_SEND_SIGNALED
    keyless = pyverbs.SendWR(num_sge=1, sg=[pyverbs.SGE(local.addr, 8, 0)], send_flags=flags)
    path, batch = pyverbs.AHAttr(dlid=1), pyverbs.SendBatch(1)
    batch.write(local, remote)

    def write_and_poll() -> None:
        qp.write(local, remote)
        cq.poll_into(out)

    def by_address() -> None:
        qp.post_send(keyless)
        cq.poll_into(out)

    return {
        name: _loop(step)
        for name, step in {
            "write": write_and_poll,
            "each_mr": lambda: qp.write(next(each_slice), remote, wait=True),
            "drop_mr": lambda: qp.write(pd.register(b"x"), remote, wait=True),
            "drop_ah": lambda: pyverbs.AH(pd, attr=path),
            "empty": lambda: cq.poll_into(out),
            "empty_srq": _poll_beside_an_srq(qps),
            "by_address": by_address,
            "transfer": lambda: qp.transfer(batch),
            "drop_qp": lambda: pd.create_qp(cq),
        }.items()
    }
