"""Protection domains and the kinds of memory."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

import pyverbs as _v
from pyverbs._support.buffers import view_of as _view_of
from pyverbs._support.checks import instance as _checked
from pyverbs._support.checks import number as _number

if _TYPE_CHECKING:
    from typing_extensions import Buffer as _Buffer

rdmav_dealloc_pd = _v.PD.close
rdmav_unimport_pd = _v.PD.unimport
rdmav_dereg_mr = _v.MR.close
rdmav_rereg_mr = _v.MR.rereg
rdmav_unimport_mr = _v.MR.unimport
rdmav_dealloc_mw = _v.MW.close
rdmav_free_dm = _v.DM.close
rdmav_unimport_dm = _v.DM.unimport
rdmav_memcpy_to_dm = _v.DM.copy_to_dm
rdmav_memcpy_from_dm = _v.DM.copy_from_dm


def rdmav_alloc_pd(context: _v.Context) -> _v.PD:
    """Returns a new PD. rdmav_dealloc_pd() also closes what was made in it, where C would refuse."""
    return _v.PD(context)


def rdmav_import_pd(context: _v.Context, pd_handle: int) -> _v.PD:
    """Returns the PD with that `handle`, in a context from rdmav_import_device(). The original stays its owner's."""
    return _v.PD(context, handle=pd_handle)


def rdmav_alloc_parent_domain(context: _v.Context, attr: _v.ParentDomainInitAttr) -> _v.PD:
    """Returns a ParentDomain, which stands for `attr.pd` and takes its queues' memory from your allocator."""
    return _v.ParentDomain(context, attr)


def rdmav_reg_mr(pd: _v.PD, addr: "_Buffer | int", length: int, access: int) -> _v.MR:
    """Registers the first `length` bytes of a buffer, or those at an address, which nothing can check."""
    if isinstance(addr, int):
        return _v.MR(pd, length, access, addr)
    view = _view_of(addr).cast("B")
    return _checked(pd, _v.PD, "pd").register(view[: _number(length, "length", len(view))], access=access)


def rdmav_advise_mr(
    pd: _v.PD, /, advise: int, flags: int, sg_list: list[_v.SGE] | _v.SGE, num_sge: int | None = None
) -> None:
    """Asks the device to prefetch the first `num_sge` ranges, or all."""
    ranges = [sg_list] if isinstance(sg_list, _v.SGE) else sg_list
    _v.PD.advise_mr(
        pd, advise, flags, ranges if num_sge is None else ranges[: _number(num_sge, "num_sge", len(ranges))]
    )


def rdmav_import_mr(pd: _v.PD, mr_handle: int) -> _v.MR:
    """Returns the MR with that `handle`, in an imported PD. rdmav_unimport_mr() leaves the original alone."""
    return _v.MR(pd, handle=mr_handle)


def rdmav_reg_dmabuf_mr(pd: _v.PD, offset: int, length: int, iova: int, fd: int, access: int) -> _v.MR:
    """Registers `length` bytes of the dma-buf `fd`. An `iova` other than `offset` raises UnsupportedError."""
    if iova != offset:
        raise _v.UnsupportedError("requests name a dma-buf's bytes by their offset; pass the offset as iova too")
    return _v.DmaBufMR(pd, length, access, fd, offset)


def rdmav_alloc_mw(pd: _v.PD, mw_type: int) -> _v.MW:
    """Returns a window of RDMAV_MW_TYPE_1 or RDMAV_MW_TYPE_2, which opens nothing until it is bound."""
    return _v.MW(pd, mw_type)


def rdmav_alloc_dm(context: _v.Context, attr: _v.AllocDmAttr) -> _v.DM:
    """Returns `attr.length` bytes of the adapter's own memory, which rdmav_memcpy_to_dm() fills."""
    return _v.DM(context, attr)


def rdmav_import_dm(context: _v.Context, dm_handle: int) -> _v.DM:
    """Returns the DM with that `handle`, in a context from rdmav_import_device(). The original stays its owner's."""
    return _v.DM(context, handle=dm_handle)


def rdmav_reg_dm_mr(pd: _v.PD, dm: _v.DM, dm_offset: int, length: int, access: int) -> _v.MR:
    """Registers a range of a DM. `access` needs RDMAV_ACCESS_ZERO_BASED: requests name its bytes from 0."""
    return _v.DMMR(pd, length, access, dm, dm_offset)
