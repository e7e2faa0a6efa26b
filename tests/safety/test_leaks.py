"""Repeated work leaves nothing behind, in Python's heap or in C's."""

import contextlib
import ctypes
import gc
import sys

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.safety.world import World

pytestmark = pytest.mark.isolated


class MallocInfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_int * 4), ("mapped", ctypes.c_int), ("between", ctypes.c_int * 2)]
    _fields_ += [("allocated", ctypes.c_int), ("after", ctypes.c_int * 2)]


def usage():
    """Python's blocks, and malloc's bytes."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = MallocInfo
    info = mallinfo()
    return sys.getallocatedblocks(), info.allocated + info.mapped


def growth(step, times):
    """Blocks and bytes gained for each step. Any leak is at least one block, or 32 bytes."""
    for _ in range(max(times // 10, 20)):  # malloc keeps the first few freed blocks of each size
        step()
    usage()
    before = usage()
    for _ in range(times):
        step()
    return [(now - then) / times for now, then in zip(usage(), before, strict=True)]


def assert_no_leak(step, times):
    blocks, size = growth(step, times)
    assert blocks < 0.5 and size < 16, (blocks, size)


def test_the_measure_sees_both_kinds_of_leak():
    kept, malloc = [], ctypes.CDLL(None).malloc
    assert growth(lambda: kept.append(object()), 1000)[0] >= 0.9
    assert growth(lambda: malloc(16), 1000)[1] >= 16


def test_building_100_000_requests():
    def build():
        sg = [v.SGE(1, 2, 3), v.SGE(4, 5, 6)]
        v.SendWR(num_sge=2, sg=sg, next_wr=v.SendWR(num_sge=1, sg=sg)).sg_list = sg
        v.RecvWR(num_sge=2, sg=sg, next_wr=v.RecvWR())

    assert_no_leak(build, 25_000)


def test_posting_and_reaping(world):
    head, batch = None, v.SendBatch(1)
    batch.write(world.local, world.remote, signaled=False)
    sg = [v.SGE(world.mr.buf, 1, world.mr.lkey)] * 4
    for _ in range(33):  # more SGEs than are copied on the stack
        head = v.SendWR(opcode=e.IBV_WR_RDMA_WRITE, num_sge=4, sg=sg, send_flags=0, next_wr=head)
        head.set_wr_rdma(world.remote.rkey, world.remote.addr)

    def transfer():
        world.qp.post_send(head)
        world.qp.post_send(batch)
        world.qp.write(world.pd.register(bytearray(8)), world.remote[:8])
        world.cq.wait(world.out, 30)
        world.out.check()
        memoryview(world.out).release()

    assert_no_leak(transfer, 100)


def test_failing(world):
    def fail():
        for call in (
            lambda: world.qp.post_recv(v.RecvWR(num_sge=200, sg=[world.sge] * 200)),
            lambda: world.pd.create_qp(world.cq, max_send_wr=2**30),
            lambda: v.MR(world.pd, 8, e.IBV_ACCESS_REMOTE_WRITE),
            lambda: v.CQ(world.ctx, 0),
        ):
            with contextlib.suppress(v.PyverbsError):
                call()
                pytest.fail("it did not fail")

    assert_no_leak(fail, 200)


def test_creating_and_dropping_everything(device):
    assert_no_leak(lambda: World(device).round_trip(), 40)
