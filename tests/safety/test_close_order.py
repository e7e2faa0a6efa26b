"""Closing and dropping objects in any order."""

import gc
import os
import random
import sys
import threading
import weakref

import pytest

import pyverbs as v
from tests.safety.world import World

pytestmark = pytest.mark.isolated

TAKES_WITH_IT = {
    "ctx": {"pd", "channel", "cq", "qp", "mr", "ah"},
    "pd": {"qp", "mr", "ah"},
    "channel": {"cq", "qp"},
    "cq": {"qp"},
    "qp": set(),
    "mr": set(),
    "ah": set(),
}


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture
def assert_all_freed(device):
    World(device).ctx.close()  # whatever a library opens once
    before = descriptors()

    def check(data):
        data.append(0)  # BufferError while an MR holds it
        assert descriptors() == before

    return check


def busy_world(device):
    world = World(device)
    world.qp.recv(world.local)
    world.qp.write(world.local, world.remote)
    world.qp.write(world.local, world.remote, signaled=False)
    return world


@pytest.mark.need("channels")
def test_closing_in_any_order(device, assert_all_freed):
    shuffler = random.Random(1)
    for first in list(TAKES_WITH_IT) * 2:
        world, closed = busy_world(device), set()
        present = {name for name in TAKES_WITH_IT if getattr(world, name) is not None}
        for name in filter(present.__contains__, [first, *shuffler.sample(list(TAKES_WITH_IT), len(TAKES_WITH_IT))]):
            getattr(world, name).close()
            closed |= {name} | TAKES_WITH_IT[name]
            assert {name for name in present if getattr(world, name).closed} == closed & present
        assert_all_freed(world.data)


def test_dropping_in_any_order(device, assert_all_freed):
    shuffler = random.Random(2)
    for _ in range(12):
        things = vars(busy_world(device))
        data = things["data"]
        for name in shuffler.sample(list(things), len(things)):
            del things[name]
            assert not any(things[name].closed for name in TAKES_WITH_IT if things.get(name) is not None)
        assert_all_freed(data)


def test_a_cycle_is_collected(device, assert_all_freed):
    shuffler = random.Random(3)
    for _ in range(6):
        world = busy_world(device)
        cycle = shuffler.sample(list(vars(world).values()), len(vars(world)))
        cycle += [cycle, v.CQ(world.ctx, 1, cq_context=cycle)]
        data = world.data
        del world, cycle
        gc.collect()
        assert_all_freed(data)


def test_a_finalizer_in_a_cycle_may_use_and_close_everything(device, assert_all_freed):
    arrived = []

    class Finalized(World):
        def __del__(self):
            arrived.append(self.round_trip())
            self.pd.close()

    world = Finalized(device)
    world.itself, data = world, world.data
    del world
    gc.collect()
    assert arrived == [b"8 bytes!"]
    assert_all_freed(data)


@pytest.mark.parametrize("victim", ["ctx", "cq", "qp"])
def test_a_buffer_may_close_things_as_it_is_released(world, victim):
    class Vengeful(bytearray):
        def __del__(self):
            getattr(world, victim).close()

    world.qp.write(world.pd.register(Vengeful(8)), world.remote, wr_id=5)
    assert not world.qp.closed
    world.cq.wait(world.out, 30)
    assert world.out[0].wr_id == 5
    assert world.qp.closed


def test_children_keep_their_parents_open(device):
    world = World(device)
    qp, local, remote, data = world.qp, world.local, world.remote, world.data
    gone = weakref.ref(world)
    del world
    gc.collect()
    assert gone() is None
    data[:8] = b"orphaned"
    qp.write(local, remote)
    qp.send_cq.wait(v.Completions(1), 30)
    assert data[8:16] == b"orphaned"


def test_completions_outlive_their_qp_and_are_not_given_to_the_next(world):
    world.data[:8] = b"finished"
    world.qp.write(world.local, world.remote, wr_id=11)
    world.qp.read(world.local, world.remote, wr_id=12)
    world.qp.close()
    world.new_qp()
    world.qp.write(world.local, world.remote, wr_id=13)
    seen = []
    while 13 not in seen:
        world.cq.wait(world.out, 30)
        seen += [wc.wr_id for wc in world.out]
    assert seen in ([13], [11, 13], [11, 12, 13])  # how far the first QP got is the device's affair


@pytest.mark.parametrize("link", ["next_wr", "qp_context", "buffer"])
def test_a_long_chain_is_freed_without_recursion(world, link):
    """On a small stack, so that a chain of ordinary length would overflow it."""
    head = first = world.pd.register(bytearray(8)) if link == "buffer" else v.SendWR()
    first = weakref.ref(first)
    for _ in range(1000 if link == "buffer" else 20_000):
        if link == "buffer":
            head = world.pd.register(head)
        else:
            head = v.SendWR(next_wr=head) if link == "next_wr" else v.QPInitAttr(qp_context=head)
    holder = [head]
    del head
    # From 3.13 on, Python's own limit on nested freeing needs more stack.
    threading.stack_size(32 << 10 if sys.version_info < (3, 13) else 1 << 20)
    thread = threading.Thread(target=holder.clear)
    thread.start()
    thread.join()
    assert first() is None
