"""pyverbs.dat: each loop posts a request with a cookie, and dequeues its event."""

from itertools import repeat

import pyverbs
from pyverbs import dat

from . import DEPTH, REMOTE_ADDRESS, REMOTE_KEY, Loop


def workloads() -> dict[str, Loop]:
    ia = dat.IA("null0")
    pz, evd = dat.PZ(ia), dat.EVD(ia, DEPTH)
    ep = dat.EP(pz, evd, evd, evd)
    # The null device has no RDMA CM, so the handshake is skipped. The data path is the same.
    ep.qp.connect(ep.qp.endpoint())
    ep.resource.state = dat.EPState.CONNECTED
    local = dat.LMR(pz, bytearray(4096))[:8]
    remote = pyverbs.RemoteBuffer(REMOTE_ADDRESS, 8, REMOTE_KEY)

    def write(count: int) -> None:
        for _ in repeat(None, count):
            ep.post_rdma_write(local, remote, 1)
            assert evd.dequeue().status == 0

    def write_immed(count: int) -> None:
        for _ in repeat(None, count):
            ep.post_rdma_write_immed(local, remote, 0x7777, 1)
            assert evd.dequeue().status == 0

    def fetch_and_add(count: int) -> None:
        for _ in repeat(None, count):
            ep.post_fetch_and_add(1, local, remote, 1)
            assert evd.dequeue().status == 0

    def cmp_and_swap(count: int) -> None:
        for _ in repeat(None, count):
            ep.post_cmp_and_swap(0, 1, local, remote, 1)
            assert evd.dequeue().status == 0

    return {loop.__name__: loop for loop in (write, write_immed, fetch_and_add, cmp_and_swap)}
