"""Memory regions, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import MR

__all__ = ["MR"]
