"""The base classes, where rdma-core's pyverbs has them."""

from pyverbs._core.base.names import inc_rkey
from pyverbs._core.verbs import PyverbsCM, PyverbsObject, PyverbsRDMAErrno
from pyverbs._support.errors import PyverbsRDMAError

__all__ = ["PyverbsCM", "PyverbsObject", "PyverbsRDMAErrno", "PyverbsRDMAError", "inc_rkey"]
