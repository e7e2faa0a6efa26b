"""Memory regions, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import (
    DMMR,
    MR,
    MW,
    Buf,
    BufMR,
    DmaBufMR,
    DMAHandle,
    DmaHandleInitAttr,
    MREx,
    MRSlice,
    MWBind,
    MWBindInfo,
    RemoteBuffer,
    mwtype2str,
)

__all__ = ["DMMR", "MR", "MW", "DmaBufMR", "MRSlice", "MWBind", "MWBindInfo", "RemoteBuffer", "mwtype2str"]
__all__ += ["Buf", "BufMR", "DMAHandle", "DmaHandleInitAttr", "MREx"]
