"""Queue pairs, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import QP, QPAttr, QPCap, QPInitAttr

__all__ = ["QP", "QPAttr", "QPCap", "QPInitAttr"]
