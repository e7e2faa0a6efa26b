"""Memory regions, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import DMMR, MR, MW, DmaBufMR, MWBind, MWBindInfo, mwtype2str

__all__ = ["DMMR", "MR", "MW", "DmaBufMR", "MWBind", "MWBindInfo", "mwtype2str"]
