"""The calls for forking programs, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import fork_init, is_fork_initialized

__all__ = ["fork_init", "is_fork_initialized"]
