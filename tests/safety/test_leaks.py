"""Repeated work leaves nothing behind, in Python's heap or in C's."""

import contextlib
import ctypes
import mmap
import os

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.safety.world import World
from tests.support.usage import assert_no_leak, growth

pytestmark = pytest.mark.isolated


def test_the_measure_sees_every_kind_of_leak():
    kept, malloc = [], ctypes.CDLL(None).malloc
    assert growth(lambda: kept.append(object()), 1000)[0] >= 0.9
    assert growth(lambda: malloc(16), 1000)[1] >= 16
    assert growth(lambda: os.dup(0), 20)[2] == 1
    assert growth(lambda: kept.append(mmap.mmap(-1, 1)), 20)[3] >= 0.9


def test_building_100_000_requests():
    def build():
        sg = [v.SGE(1, 2, 3), v.SGE(4, 5, 6)]
        v.SendWR(num_sge=2, sg=sg, next_wr=v.SendWR(num_sge=1, sg=sg)).sg_list = sg
        v.RecvWR(num_sge=2, sg=sg, next_wr=v.RecvWR())

    assert_no_leak(build, 25_000)


def test_posting_and_reaping(world, lacks):
    head, batch = None, v.SendBatch(1)
    batch.write(world.local, world.remote, signaled=False)
    sg = [v.SGE(world.mr.buf, 1, world.mr.lkey)] * (1 if "gather" in lacks else 4)
    for _ in range(33):  # more SGEs than are copied on the stack
        head = v.SendWR(opcode=e.IBV_WR_RDMA_WRITE, num_sge=len(sg), sg=sg, send_flags=0, next_wr=head)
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
    # Enough cycles that what malloc's caches keep, about a kilobyte, stays below the bound.
    assert_no_leak(lambda: World(device).round_trip(), 160)
