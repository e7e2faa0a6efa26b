"""What a QP can do. On EFA a send is one packet, and the older adapters lack writes, or reads too."""

from typing import NamedTuple

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.common.output import size_text


class Abilities(NamedTuple):
    """The most bytes that each operation moves; 0 if there is no such operation."""

    send: int
    write: int
    read: int

    @classmethod
    def of(cls, qp: pyverbs.QP, port: int) -> "Abilities":
        flags = e.IBV_QP_EX_WITH_RDMA_WRITE, e.IBV_QP_EX_WITH_RDMA_READ
        message = qp.context.query_port(port).max_msg_sz
        rdma = qp.max_rdma_size if qp.transport == "SRD" else message
        return cls(message, *(rdma if qp.send_ops & flag else 0 for flag in flags))

    def why_not(self, operation: str, size: int) -> str | None:
        most = self._asdict().get(operation, size)
        if not most:
            return f"one of the devices, or its provider, has no RDMA {operation}"
        return f"one of the devices moves at most {size_text(most)} in a {operation}" if size > most else None
