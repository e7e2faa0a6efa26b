"""The surest test of a feature: use it once, on a small scale. Each probe raises if that fails."""

import ctypes
import errno
import mmap
import os
from typing import Any

import pyverbs
from pyverbs import enums
from pyverbs.cq import CQEX, CqInitAttrEx
from pyverbs.device import DM, AllocDmAttr
from pyverbs.mr import MW, DmaBufMR
from pyverbs.pd import ParentDomain, ParentDomainInitAttr
from pyverbs.qp import QPEx, QPInitAttrEx
from pyverbs.wq import WQ, WQInitAttr
from pyverbs.xrcd import XRCD, XRCDInitAttr

_ON_DEMAND = enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_ON_DEMAND
_MFD_CLOEXEC = 1


class Scratch:
    """The objects that probes start from, on a context that is ours alone."""

    def __init__(self, ctx: pyverbs.Context) -> None:
        self.ctx = ctx
        self.pd = pyverbs.PD(ctx)
        self.cq = pyverbs.CQ(ctx, 16)

    def qp(self, qp_type: int, **extended: Any) -> pyverbs.QP:
        mask: int = enums.IBV_QP_INIT_ATTR_PD
        mask |= enums.IBV_QP_INIT_ATTR_CREATE_FLAGS if "create_flags" in extended else 0
        mask |= enums.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS if "send_ops_flags" in extended else 0
        mask |= enums.IBV_QP_INIT_ATTR_MAX_TSO_HEADER if "max_tso_header" in extended else 0
        cap = pyverbs.QPCap(max_recv_wr=1)
        attr = QPInitAttrEx(qp_type, scq=self.cq, rcq=self.cq, cap=cap, comp_mask=mask, pd=self.pd, **extended)
        return (QPEx if "send_ops_flags" in extended else pyverbs.QP)(self.ctx, attr)


def qp(scratch: Scratch, *qp_types: int, **extended: int) -> None:
    """Passes if a QP of any of the types can be made."""
    try:
        scratch.qp(qp_types[0], **extended).close()
    except pyverbs.PyverbsRDMAError as first:
        if len(qp_types) == 1:
            raise
        try:
            qp(scratch, *qp_types[1:], **extended)
        except pyverbs.PyverbsRDMAError:
            raise first from None


def source_qpn(scratch: Scratch) -> None:
    with scratch.qp(enums.IBV_QPT_UD) as source:
        qp(scratch, enums.IBV_QPT_UD, create_flags=enums.IBV_QP_CREATE_SOURCE_QPN, source_qpn=source.qp_num)


def ece(scratch: Scratch) -> None:
    with scratch.qp(enums.IBV_QPT_RC) as pair:
        pair.set_ece(pair.query_ece())  # libmlx5 answers the query on any adapter


def tso(scratch: Scratch) -> None:
    qp(scratch, enums.IBV_QPT_RAW_PACKET, enums.IBV_QPT_UD, max_tso_header=64)


def pacing(scratch: Scratch) -> None:
    """The capability names the types of QP that can be paced, and this port may have none of them."""
    types = scratch.ctx.query_device_ex().packet_pacing_caps.supported_qpts
    kinds = [kind for kind in (enums.IBV_QPT_RC, enums.IBV_QPT_UD) if types >> kind & 1]
    qp(scratch, *kinds, enums.IBV_QPT_RAW_PACKET)


def multicast(scratch: Scratch) -> None:
    qp(scratch, enums.IBV_QPT_UD)


def srq(scratch: Scratch) -> None:
    scratch.pd.create_srq(max_wr=1).close()


def tag_matching(scratch: Scratch) -> None:
    attr = pyverbs.SrqInitAttrEx(max_wr=16)
    attr.comp_mask = enums.IBV_SRQ_INIT_ATTR_TYPE | enums.IBV_SRQ_INIT_ATTR_TM
    attr.srq_type, attr.pd, attr.max_num_tags, attr.max_ops = enums.IBV_SRQT_TM, scratch.pd, 1, 1
    with CQEX(scratch.ctx, CqInitAttrEx(cqe=16, wc_flags=enums.IBV_WC_EX_WITH_TM_INFO)) as attr.cq:
        pyverbs.SRQ(scratch.ctx, attr).close()


def moderation(scratch: Scratch) -> None:
    with pyverbs.CQ(scratch.ctx, 16) as queue:
        queue.moderate(1, 1)


def on_demand(scratch: Scratch, *, implicit: bool = False) -> None:
    pyverbs.MR(scratch.pd, 0 if implicit else 64, _ON_DEMAND, implicit=implicit).close()


def flow(scratch: Scratch) -> None:
    with scratch.qp(enums.IBV_QPT_RAW_PACKET) as pair:
        pair.to_init(pyverbs.QPAttr(port_num=scratch.ctx.port_num))
        # A made-up local address, so that the rule takes nobody's packets.
        pair.steer(dst_mac=b"\x02" + os.urandom(5)).close()


def cq(scratch: Scratch, wc_flags: int) -> None:
    CQEX(scratch.ctx, CqInitAttrEx(cqe=16, wc_flags=wc_flags)).close()


def xrc(scratch: Scratch) -> None:
    mask = enums.IBV_XRCD_INIT_ATTR_FD | enums.IBV_XRCD_INIT_ATTR_OFLAGS
    XRCD(scratch.ctx, XRCDInitAttr(mask, os.O_CREAT, -1)).close()


def wq(scratch: Scratch) -> None:
    WQ(scratch.ctx, WQInitAttr(wq_pd=scratch.pd, wq_cq=scratch.cq, max_wr=1)).close()


def window(scratch: Scratch, mw_type: int) -> None:
    MW(scratch.pd, mw_type).close()


def rereg(scratch: Scratch) -> None:
    with pyverbs.MR(scratch.pd, 64) as mr:
        mr.rereg(enums.IBV_REREG_MR_CHANGE_ACCESS, access=enums.IBV_ACCESS_LOCAL_WRITE)


def advise(scratch: Scratch) -> None:
    with pyverbs.MR(scratch.pd, 64, _ON_DEMAND) as mr:
        sge = pyverbs.SGE(mr.buf, mr.length, mr.lkey)
        scratch.pd.advise_mr(enums.IBV_ADVISE_MR_ADVICE_PREFETCH, enums.IBV_ADVISE_MR_FLAG_FLUSH, [sge])


def memory_file(size: int) -> int:
    """Through libc, because conda's Python lacks os.memfd_create."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"pyverbs-probe", _MFD_CLOEXEC)
    if fd < 0:
        raise pyverbs.PyverbsRDMAError("Failed to create a file in memory", ctypes.get_errno())
    os.ftruncate(fd, size)
    return fd


def dmabuf(scratch: Scratch) -> None:
    fd = memory_file(mmap.PAGESIZE)
    try:
        DmaBufMR(scratch.pd, mmap.PAGESIZE, 0, fd).close()
    except pyverbs.PyverbsRDMAError as error:
        # This is no dma-buf. A driver that gets as far as noticing can register one.
        if error.error_code not in (errno.EINVAL, errno.EBADF):
            raise
    finally:
        os.close(fd)


def device_memory(scratch: Scratch) -> None:
    DM(scratch.ctx, AllocDmAttr(64)).close()


def parent_domain(scratch: Scratch) -> None:
    ParentDomain(scratch.ctx, ParentDomainInitAttr(scratch.pd)).close()


def import_pd(scratch: Scratch) -> None:
    pyverbs.PD(scratch.ctx, handle=scratch.pd.handle).unimport()
