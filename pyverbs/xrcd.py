"""XRC domains, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import XRCD, XRCDInitAttr

__all__ = ["XRCD", "XRCDInitAttr"]
