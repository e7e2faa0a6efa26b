"""Addresses, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import AH, GID, GRH, AHAttr, GlobalRoute

__all__ = ["AH", "GID", "GRH", "AHAttr", "GlobalRoute"]
