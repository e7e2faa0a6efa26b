"""Work requests, where rdma-core's pyverbs has them."""

from pyverbs._core.base.names import send_flags_to_str
from pyverbs._core.verbs import SGE, RecvWR, SendWR

__all__ = ["SGE", "RecvWR", "SendWR", "send_flags_to_str"]
