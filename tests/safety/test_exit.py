"""The interpreter ends while objects are open, and daemon threads use them."""

import pytest

START = """
    import atexit, contextlib, os, sys, threading, time
    from tests.safety.world import World

    world = World(DEVICE)
    world.qp.recv(world.pd.register(bytearray(8)))
    world.qp.write(world.local, world.remote, signaled=False)
    world.itself, view = world, memoryview(world.mr)

    def post(out=pyverbs.Completions(8)):
        with contextlib.suppress(pyverbs.QueueFullError):
            world.qp.write(world.local, world.remote)
        world.cq.poll_into(out)

    def repeat(step):
        with contextlib.suppress(pyverbs.PyverbsError):
            while True:
                step()

    idle = pyverbs.CQ(world.ctx, 1, channel=world.channel)
    for step in (
        post,
        lambda: idle.wait(pyverbs.Completions(1)),
        lambda: world.channel.get_cq_event(idle),
        lambda: world.pd.create_qp(idle).recv(pyverbs.MR(world.pd, 4096, 1)),
    ):
        threading.Thread(target=repeat, args=[step], daemon=True).start()
    time.sleep(0.1)
"""
LATE_CLOSE = """
    class Late:
        def __del__(self, context=world.ctx, write=os.write):
            context.close()
            write(1, b"closed")

    sys.late = Late()
"""


@pytest.mark.parametrize(
    ("program", "output"),
    [
        pytest.param("", "", id="nothing closed"),
        pytest.param("    atexit.register(world.ctx.close)\n", "", id="closed at exit"),
        pytest.param(LATE_CLOSE, "closed", id="closed after the threads are frozen"),
    ],
)
@pytest.mark.need("channels")
def test_exit_is_quiet(run_program, program, output):
    assert run_program(START + program + "    print('end', flush=True)") == "end\n" + output
