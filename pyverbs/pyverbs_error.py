"""The three base errors, where rdma-core's pyverbs has them."""

from pyverbs._support.errors import PyverbsError, PyverbsRDMAError, PyverbsUserError

__all__ = ["PyverbsError", "PyverbsRDMAError", "PyverbsUserError"]
