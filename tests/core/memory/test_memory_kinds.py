"""Windows, re-registration, on-demand paging, dma-bufs, device memory, parent domains and imports, with traffic."""

import ctypes
import os

import pytest

import pyverbs as v
from pyverbs import enums as e
from pyverbs import mem_alloc
from pyverbs.extensions.probes import memory_file
from tests.support.pairs import Side, connect

OPEN = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ


def write(side, remote, data=b"8 bytes!"):
    side.qp.write(data, remote, inline=True)
    return side.reap(check=False)[0].status


def bind(side, window, mr):
    info = v.MWBindInfo(mr, mr.buf + 8, 8, e.IBV_ACCESS_REMOTE_WRITE)
    if window.type == e.IBV_MW_TYPE_1:
        side.qp.bind_mw(window, v.MWBind(info, e.IBV_SEND_SIGNALED, wr_id=3))
    else:
        request = v.SendWR(3, e.IBV_WR_BIND_MW)
        request.set_bind_wr(window, info)
        side.qp.post_send(request)
    assert side.reap()[0].wr_id == 3


@pytest.mark.parametrize("kind", [1, 2])
def test_a_window_opens_its_range_and_no_more(pd, pair, need, device, kind):
    need(f"mw_type_{kind}")
    a, b = pair
    mr, window = v.MR(pd, 24, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_MW_BIND), v.MW(pd, kind)
    bind(b, window, mr)
    assert write(a, v.RemoteBuffer(mr.buf + 8, 8, window.rkey)) == e.IBV_WC_SUCCESS
    beyond = 24 if device.startswith("rxe") else 16  # soft-RoCE checks only the bounds of the window's region
    assert write(a, v.RemoteBuffer(mr.buf + beyond, 8, window.rkey)) == e.IBV_WC_REM_ACCESS_ERR
    assert mr.read(24) == bytes(8) + b"8 bytes!" + bytes(8)
    mr.close()
    assert window.closed


def test_a_type_2_window_closes_with_the_qp_that_bound_it(pd, pair, need):
    need("mw_type_2")
    mr, window = v.MR(pd, 24, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_MW_BIND), v.MW(pd, 2)
    bind(pair[1], window, mr)
    pair[0].qp.close()
    assert not window.closed
    pair[1].qp.close()
    assert window.closed and not mr.closed


def test_a_window_is_unbound_without_an_mr(pd, pair, need):
    need("mw_type_1")
    a, b = pair
    mr, window = v.MR(pd, 24, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_MW_BIND), v.MW(pd, 1)
    bind(b, window, mr)
    key = window.rkey
    b.qp.bind_mw(window, v.MWBind(v.MWBindInfo(None, 0, 0, 0), e.IBV_SEND_SIGNALED))
    b.reap()
    assert write(a, v.RemoteBuffer(mr.buf + 8, 8, key)) == e.IBV_WC_REM_ACCESS_ERR


def test_a_window_of_another_pd_or_a_closed_one_is_refused(ctx, pd, pair, need):
    need("mw_type_1")
    mr = v.MR(pd, 24, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_MW_BIND)
    window = v.MW(v.PD(ctx), 1)
    with pytest.raises(v.PyverbsRDMAError, match="QP's own PD"):
        bind(pair[0], window, mr)
    window.close()
    with pytest.raises(v.ClosedError):
        bind(pair[0], window, mr)


def test_re_registration_changes_the_access_the_range_and_the_pd(ctx, pd, pair, need):
    need("rereg_mr")
    mr, other = v.MR(pd, 8, e.IBV_ACCESS_LOCAL_WRITE), (ctypes.c_char * 16)()
    mr.rereg(e.IBV_REREG_MR_CHANGE_ACCESS, access=OPEN)
    assert (write(pair[0], mr.remote()), mr.read(8)) == (0, b"8 bytes!")
    mr.rereg(e.IBV_REREG_MR_CHANGE_TRANSLATION, addr=ctypes.addressof(other), length=16)
    assert (write(pair[0], mr.remote()[8:]), other.raw[8:]) == (0, b"8 bytes!")
    mr.rereg(e.IBV_REREG_MR_CHANGE_PD, v.PD(ctx))
    assert write(pair[0], mr.remote()) == e.IBV_WC_REM_ACCESS_ERR
    pd.close()
    assert not mr.closed


def test_on_demand_paging(pd, pair, need):
    need("advise_mr")
    data = bytearray(1 << 20)
    mr = pd.register(data, access=OPEN | e.IBV_ACCESS_ON_DEMAND)
    pd.advise_mr(e.IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, e.IBV_ADVISE_MR_FLAG_FLUSH, [v.SGE(mr.buf, 4096, mr.lkey)])
    assert (write(pair[0], mr.remote()[-8:]), data[-8:]) == (0, b"8 bytes!")
    with pytest.raises(v.PyverbsRDMAError, match="IBV_ACCESS_ON_DEMAND"):
        pd.advise_mr(e.IBV_ADVISE_MR_ADVICE_PREFETCH, e.IBV_ADVISE_MR_FLAG_FLUSH, [v.SGE(8, 8, mr.lkey)])


def test_an_implicit_mr_reaches_any_memory(pd, pair, need):
    need("implicit_odp")
    mr, data = v.MR(pd, access=OPEN | e.IBV_ACCESS_ON_DEMAND, implicit=True), (ctypes.c_char * 8)()
    assert (write(pair[0], v.RemoteBuffer(ctypes.addressof(data), 8, mr.rkey)), data.raw) == (0, b"8 bytes!")


def test_a_dma_buf_is_shared_with_its_file(pd, pair, device):
    if device != "shm0":
        pytest.skip(f"{device} takes only real dma-bufs, which need a GPU")
    with open(memory_file(0), "r+b", buffering=0) as file:
        file.truncate(8192)
        mr = v.DmaBufMR(pd, 4096, OPEN, file.fileno(), 4096)
        assert write(pair[0], mr.remote()[8:]) == 0
        assert os.pread(file.fileno(), 8, 4104) == mr.read(8, 8) == b"8 bytes!"
    mr.write(b"the back")
    pair[0].qp.write(mr[:8], pair[1].remote)
    pair[0].reap()
    assert pair[1].data[:8] == b"the back"
    with pytest.raises(v.BoundsError):
        mr.read(8, 4090)


def test_device_memory(ctx, pd, pair, need):
    need("device_memory")
    dm = v.DM(ctx, v.AllocDmAttr(128))
    mr = v.DMMR(pd, 64, OPEN | e.IBV_ACCESS_ZERO_BASED, dm, 64)
    assert (write(pair[0], mr.remote()[8:]), dm.copy_from_dm(72, 8)) == (0, b"8 bytes!")
    mr.write(b"the back")
    pair[0].qp.write(mr[:8], pair[1].remote)
    pair[0].reap()
    assert (pair[1].data[:8], mr.read(8)) == (b"the back",) * 2
    mr.write(b"pad", 8)
    assert mr.read(8) == b"pad" + bytes(5)
    with pytest.raises(v.BoundsError):
        mr.write(b"pad", 2**40)
    with pytest.raises(v.PyverbsRDMAError, match="do not lie within"):
        dm.copy_to_dm(124, bytes(8), 8)
    with pytest.raises(v.ArgumentError, match="no address"):
        memoryview(mr)
    dm.close()
    assert mr.closed


def test_a_parent_domain_allocates_queues_and_shares_mrs(ctx, pd, need):
    need("parent_domain", "allocators")
    held = set()

    def allocate(pd, context, size, alignment, kind):
        held.add(address := mem_alloc.posix_memalign(size, alignment))
        return address

    def free(pd, context, address, kind):
        held.remove(address)
        mem_alloc.free(address)

    domain = v.ParentDomain(ctx, v.ParentDomainInitAttr(pd, v.ParentDomainContext(pd, allocate, free)))
    a, b = connect(Side(domain), Side(pd))
    assert held
    b.data[:8] = b"the PD's"
    a.qp.write(b.mr[:8], b.remote[8:])
    a.reap()
    assert b.data[8:16] == b"the PD's"
    pd.close()
    assert domain.closed and not held


def test_imported_objects_are_the_same_and_outlive_the_import(ctx, pd, need):
    need("import_objects")
    owner = Side(pd)
    with v.Context(cmd_fd=os.dup(ctx.cmd_fd)) as shared:
        twin = v.PD(shared, handle=pd.handle)
        mr = v.MR(twin, handle=owner.mr.handle)
        assert (mr.rkey, mr.length) == (owner.mr.rkey, owner.mr.length)
        a, _ = connect(Side(twin), peer := Side(twin))
        assert (write(a, owner.remote), owner.data[:8]) == (0, b"8 bytes!")
        mr.unimport()
    assert peer.qp.closed
    a, _ = connect(Side(pd), owner)
    assert write(a, owner.remote) == 0


def test_a_context_is_not_imported_through_its_own_descriptor(ctx, need):
    need("import_objects")
    with pytest.raises(v.ArgumentError, match=r"os\.dup"):
        v.Context(cmd_fd=ctx.cmd_fd)
