"""The base classes, where rdma-core's pyverbs has them."""

from pyverbs._core.errors import PyverbsRDMAError
from pyverbs._core.names import inc_rkey
from pyverbs._core.verbs import PyverbsCM, PyverbsObject, PyverbsRDMAErrno

__all__ = ["PyverbsCM", "PyverbsObject", "PyverbsRDMAErrno", "PyverbsRDMAError", "inc_rkey"]
