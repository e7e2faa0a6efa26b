"""Protection domains, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import PD

__all__ = ["PD"]
