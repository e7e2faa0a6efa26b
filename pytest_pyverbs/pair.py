"""What the `rdma_pair` fixture gives."""

from typing import Any, NamedTuple

import pyverbs
from pyverbs import libibverbs_enums as e

__all__ = ["Pair", "Side", "connected_pair"]

_DEPTH = 128


class Side:
    """A QP with a PD and a CQ of its own, and a registered buffer that its peer may use in every way.

    Attributes:
        qp, cq, pd: Its own. The CQ takes both sends and receives.
        buffer: A bytearray, which starts as zeros.
        mr: The buffer, registered for those of remote writes, reads and atomics that the device has.
        remote: The RemoteBuffer by which the other side reaches it.
    """

    def __init__(self, context: pyverbs.Context, size: int, **options: Any) -> None:
        options = {"max_send_wr": _DEPTH, "max_recv_wr": _DEPTH, **options}
        device = context.query_device()
        self.pd = pyverbs.PD(context)
        self.cq = pyverbs.CQ(context, min(options["max_send_wr"] + options["max_recv_wr"], device.max_cqe))
        self.qp = self.pd.create_qp(self.cq, **options)
        self.buffer = bytearray(size)
        atomic = device.atomic_caps != e.IBV_ATOMIC_NONE
        write, read = (bool(self.qp.send_ops & op) for op in (e.IBV_QP_EX_WITH_RDMA_WRITE, e.IBV_QP_EX_WITH_RDMA_READ))
        self.mr = self.pd.register(self.buffer, remote_write=write, remote_read=read, atomic=atomic)
        self.remote = self.mr.remote()

    def wait(self, timeout: float | None = 10, *, check: bool = True) -> pyverbs.WC:
        """Returns the next completion. One that failed raises CompletionError, unless `check` is false."""
        out = pyverbs.Completions(1)
        self.cq.wait(out, timeout)
        if check:
            out.check()
        return out[0]


class Pair(NamedTuple):
    """Two sides whose QPs are connected to each other. They are alike, whatever their names."""

    client: Side
    server: Side


def connected_pair(context: pyverbs.Context, size: int, **options: Any) -> Pair:
    """Makes a Pair on one device, with buffers of `size` bytes. `options` go to pd.create_qp()."""
    client, server = Side(context, size, **options), Side(context, size, **options)
    client.qp.connect(server.qp.endpoint())
    server.qp.connect(client.qp.endpoint())
    return Pair(client, server)
