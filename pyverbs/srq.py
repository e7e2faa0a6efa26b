"""Shared receive queues, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import SRQ, OpsWr, SrqAttr, SrqInitAttr, SrqInitAttrEx

__all__ = ["SRQ", "OpsWr", "SrqAttr", "SrqInitAttr", "SrqInitAttrEx"]
