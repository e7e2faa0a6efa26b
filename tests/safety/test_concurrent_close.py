"""Closing an object while another thread, a signal handler or an argument's conversion is using it."""

import contextlib
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.safety.world import World
from tests.support.pairs import PATIENCE

pytestmark = pytest.mark.isolated


def write(world, out, inline=False):
    with contextlib.suppress(v.QueueFullError):
        world.qp.write(world.local, world.remote, inline=inline and world.qp.max_inline_data >= 8)
    world.cq.poll_into(out)


def create(world, out):
    world.pd.create_qp(v.CQ(world.ctx, 1), world.cq).recv(world.pd.register(bytearray(8)))


# What a thread does again and again, and the objects whose closing must stop it.
ACTIVITIES = {
    "poll": (lambda world, out: (world.cq.poll(), world.cq.poll_into(out)), ["cq", "channel", "ctx"]),
    "post": (write, ["qp", "mr", "cq", "pd", "ctx"]),
    "post inline": (lambda world, out: write(world, out, True), ["mr", "pd"]),
    "query": (lambda world, out: (world.qp.query(e.IBV_QP_STATE), world.ctx.query_device()), ["qp", "ctx"]),
    "copy": (lambda world, out: world.mr.write(world.mr.read(64)), ["mr", "pd"]),
    "create": (create, ["cq", "pd", "ctx"]),
}


@pytest.mark.parametrize("activity", ACTIVITIES)
def test_close_while_other_threads_work(device, need, activity):
    need(*{"post inline": ["inline_write"], "poll": ["channels"]}.get(activity, []))
    step, victims = ACTIVITIES[activity]
    sys.setswitchinterval(1e-4)

    def work(world, started):
        out = v.Completions(8)
        try:
            step(world, out)
        finally:
            started.wait(PATIENCE)
        with pytest.raises(v.PyverbsError, match="closed"):
            while True:
                step(world, out)

    with ThreadPoolExecutor(3) as pool:
        for victim in victims * 2:
            world, started = World(device), threading.Barrier(3)
            workers = [pool.submit(work, world, started) for _ in range(2)]
            started.wait(PATIENCE)
            time.sleep(0.002)
            workers.append(pool.submit(getattr(world, victim).close))
            getattr(world, victim).close()
            for worker in workers:
                worker.result(PATIENCE)
            world.ctx.close()
            world.data.append(0)


WAITS = {
    "sleeping": lambda world: world.cq.wait(v.Completions(1)),
    "spinning": lambda world: world.cq.wait(v.Completions(1), spin=1000),
    "for an event": lambda world: world.channel.get_cq_event(world.cq),
}


@pytest.mark.parametrize("wait", WAITS)
def test_close_ends_the_waits_of_other_threads(device, need, lacks, wait):
    if wait == "for an event":
        need("channels")
    with ThreadPoolExecutor(2) as pool:
        for victim in ("cq", "ctx") if "channels" in lacks else ("cq", "channel", "ctx"):
            world = World(device)
            if not world.iwarp:  # there the peer may close first, which flushes the receive
                world.qp.recv(world.local)
            waiters = [pool.submit(WAITS[wait], world) for _ in range(2)]
            time.sleep(0.05)
            assert not any(waiter.done() for waiter in waiters)
            getattr(world, victim).close()
            assert all(isinstance(waiter.exception(PATIENCE), v.ClosedError) for waiter in waiters)


@pytest.mark.parametrize("wait", WAITS)
def test_a_signal_handler_may_close_what_is_waited_on(world, need, wait):
    if wait == "for an event":
        need("channels")
    signal.signal(signal.SIGALRM, lambda *_: world.ctx.close())
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(v.ClosedError):
        WAITS[wait](world)


def test_a_signal_handler_may_close_what_is_posted_to(world):
    signal.signal(signal.SIGALRM, lambda *_: world.ctx.close())
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with pytest.raises(v.ClosedError):
        while True:
            write(world, world.out)


def test_an_argument_may_close_the_object_as_it_is_converted(device):
    class Closing:
        def __index__(self):
            world.ctx.close()
            return 1

    for call in (
        lambda world, one: world.mr.read(one),
        lambda world, one: world.mr.write(b"x", 1, one),
        lambda world, one: world.mr[:one],
        lambda world, one: world.qp.write(world.local, world.remote, imm=one),
        lambda world, one: world.qp.fetch_add(world.local, world.remote, one),
        lambda world, one: world.qp.query(one),
        lambda world, one: world.qp.modify(v.QPAttr(), one),
        lambda world, one: world.cq.poll(one),
        lambda world, one: world.cq.resize(one),
        lambda world, one: world.cq.wait(world.out, one),
        lambda world, one: world.ctx.query_gid_table(one),
        lambda world, one: world.pd.create_qp(world.cq, max_send_wr=one),
        lambda world, one: v.MR(world.pd, one),
        lambda world, one: v.CQ(world.ctx, one),
    ):
        world = World(device)
        with pytest.raises(v.ClosedError):
            call(world, Closing())


def test_two_threads_cannot_fill_one_completions(world):
    with ThreadPoolExecutor(1) as pool:
        world.round_trip()
        waiter = pool.submit(world.cq.wait, world.out, PATIENCE)
        while len(world.out):  # the wait empties it as it starts
            time.sleep(0.001)
        with pytest.raises(v.ArgumentError, match="give each thread its own"):
            world.cq.poll_into(world.out)
        world.qp.write(world.local, world.remote)
        assert waiter.result(PATIENCE) == 1


def test_threads_that_share_a_qp_and_a_cq_lose_nothing(world):
    def work(first):
        seen = []
        for wr_id in range(first, first + 200):
            while True:
                seen += world.cq.poll(4)[1]
                with contextlib.suppress(v.QueueFullError):
                    world.qp.write(world.local, world.remote, wr_id=wr_id)
                    break
        return seen

    with ThreadPoolExecutor(3) as pool:
        seen = [wc for part in pool.map(work, (0, 200, 400)) for wc in part]
    while len(seen) < 600:
        world.cq.wait(world.out, PATIENCE)
        seen += world.out
    assert sorted((wc.wr_id, wc.status) for wc in seen) == [(i, e.IBV_WC_SUCCESS) for i in range(600)]
