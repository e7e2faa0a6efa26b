"""Threads that share everything. `make test-free-threaded` runs this with no GIL."""

import contextlib
import random
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.safety.world import World
from tests.support.pairs import PATIENCE, Side, connect

pytestmark = pytest.mark.isolated

THREADS = 4


@pytest.fixture
def scale(pytestconfig):
    sys.setswitchinterval(1e-5)
    return 200 if pytestconfig.getoption("soak") else 1


def together(*jobs):
    start = threading.Barrier(len(jobs))
    with ThreadPoolExecutor(len(jobs)) as threads:
        return [thread.result() for thread in [threads.submit(lambda j=job: (start.wait(), j())[1]) for job in jobs]]


def test_importing_leaves_the_gil_as_it_was(run_python):
    result = run_python("""
        import sys, pyverbs, pyverbs.aio, pyverbs.cmid, pyverbs.dat, pyverbs.mad
        print(getattr(sys, "_is_gil_enabled", lambda: True)())
    """)
    assert (result.stdout, result.stderr) == (f"{not sysconfig.get_config_var('Py_GIL_DISABLED')}\n", "")


def test_threads_share_a_qp_and_its_cq_and_lose_nothing(scale):
    count = 2000 * scale
    with v.open_device("shm0") as ctx:
        pd = v.PD(ctx)
        a, b = connect(Side(pd), Side(pd))

        def work(first):
            out, seen = v.Completions(8), []
            for wr_id in range(first, first + count):
                while True:
                    seen += [out[i].wr_id for i in range(a.cq.poll_into(out))]
                    with contextlib.suppress(v.QueueFullError):
                        a.qp.fetch_add(a.mr[:8], b.remote, wr_id=wr_id)
                        break
            return seen

        seen = [wr_id for part in together(*(lambda n=n: work(n * count) for n in range(THREADS))) for wr_id in part]
        seen += [wc.wr_id for wc in a.reap(THREADS * count - len(seen))]
    assert sorted(seen) == list(range(THREADS * count))
    assert int.from_bytes(b.data[:8], sys.byteorder) == THREADS * count


def test_everything_is_changed_and_closed_under_threads_that_use_it(scale):
    def play(seed):
        world, shared = World("shm0"), {}
        request = v.SendWR(opcode=e.IBV_WR_RDMA_WRITE, num_sge=1, sg=[world.sge])
        request.set_wr_rdma(world.remote.rkey, world.remote.addr)
        batch, receives = v.SendBatch(4), v.RecvBatch(2)
        shared["mr"] = world.mr
        steps = [
            lambda: world.qp.write(shared["mr"][:8], world.remote),
            lambda: world.qp.read([shared["mr"][:8], world.local], world.remote, signaled=False),
            lambda: world.qp.send(b"inline", inline=True),
            lambda: world.qp.recv(shared["mr"]),
            lambda: world.qp.write(shared["mr"][:8], world.remote, wait=True, timeout=0.001),
            lambda: world.qp.fetch_add(shared["mr"][:8], world.remote, wait=True, timeout=0),
            lambda: world.qp.post_send(request),
            lambda: world.qp.post_send(batch),
            lambda: world.qp.post_recv(receives),
            lambda: world.qp.transfer(batch, 0.001),
            lambda: batch.fill_writes(shared["mr"], world.remote, [0, 8], [0, 8], 8),
            lambda: receives.recv(shared["mr"]),
            batch.clear,
            lambda: setattr(request, "sg_list", [world.sge] * 3),
            lambda: setattr(request, "next_wr", v.SendWR(opcode=e.IBV_WR_RDMA_WRITE)),
            lambda: shared.update(mr=world.pd.register(bytearray(64))),
            lambda: shared["mr"] is world.mr or shared["mr"].close(),
            lambda: shared["mr"].write(b"bytes"),
            lambda: world.cq.poll_into(world.out),
            lambda: world.cq.wait(world.out, 0.0001),
            lambda: world.cq.poll(16),
            lambda: (list(world.out), world.out[0], world.out.check()),
            lambda: world.pd.create_qp(world.cq, max_send_wr=2, max_recv_wr=2),
            lambda: repr(world.qp),
        ]

        def work(chance):
            done = 0
            for step in chance.choices(steps, k=300):
                with contextlib.suppress(v.PyverbsError):
                    step()
                    done += 1
            chance.choice(world.handles()).close()
            return done

        with world:
            return sum(together(*(lambda n=n: work(random.Random(seed * THREADS + n)) for n in range(THREADS))))

    assert sum(map(play, range(20 * scale))) > 2000 * scale


def test_waiters_share_a_cq_and_each_completion_wakes_one(scale):
    count = 300 * scale
    with World("shm0") as world:
        room = threading.Semaphore(64)

        def post():
            for wr_id in range(count * THREADS):
                assert room.acquire(timeout=PATIENCE)
                world.qp.write(world.local, world.remote, wr_id=wr_id)
            return []

        def wait():
            out, seen = v.Completions(1), []
            for _ in range(count):
                world.cq.wait(out, PATIENCE, spin=0)
                seen.append(out[0].wr_id)
                room.release()
            return seen

        assert sorted(n for part in together(post, *[wait] * THREADS) for n in part) == list(range(count * THREADS))
