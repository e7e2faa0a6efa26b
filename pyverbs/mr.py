"""Memory regions, where rdma-core's pyverbs has them."""

from pyverbs._core.base.unbound import Buf, BufMR, DMAHandle, DmaHandleInitAttr, MREx
from pyverbs._core.verbs import DMMR, MR, MW, DmaBufMR, MRSlice, MWBind, MWBindInfo, RemoteBuffer, mwtype2str

__all__ = ["DMMR", "MR", "MW", "DmaBufMR", "MRSlice", "MWBind", "MWBindInfo", "RemoteBuffer", "mwtype2str"]
__all__ += ["Buf", "BufMR", "DMAHandle", "DmaHandleInitAttr", "MREx"]
