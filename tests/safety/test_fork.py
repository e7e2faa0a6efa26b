"""A forked child must neither use nor destroy what it inherited."""

import os

import pytest

PROGRAM = """
    import gc, os, sys, threading, time
    from tests.safety.world import World

    world = World(DEVICE)
    idle = pyverbs.CQ(world.ctx, 1)
    world.qp.recv(world.pd.register(bytearray(8)), wr_id=9)
    # It holds the CQ's lock most of the time, and the child inherits that.
    threading.Thread(target=idle.wait, args=[pyverbs.Completions(1)], kwargs={"spin": 1000}, daemon=True).start()
    time.sleep(0.05)

    def refused(call):
        try:
            call()
        except pyverbs.ClosedError as error:
            return "open the device again in the child" in str(error)

    for action in ACTIONS:
        if not os.fork():
            exec(action)
            sys.exit()
        assert os.wait()[1] == 0, action
        assert world.round_trip() == b"8 bytes!", action
    world.peer.send(world.local, signaled=False)
    world.cq.wait(world.out, 30)
    print(world.out[0].wr_id, int(world.out[0].status), flush=True)
"""

ACTIONS = [
    "pass",
    "del world, idle; gc.collect()",
    "idle.close(); [thing.close() for thing in reversed(world.handles())]",
    "world.ctx.close()",
    "assert all(map(refused, [world.round_trip, idle.poll, world.ctx.query_device, lambda: world.mr.read(1)]))",
    "assert refused(lambda: pyverbs.PD(world.ctx)) and world.qp.closed",
    "assert World(DEVICE).round_trip(b'my child') == b'my child'",
]


def test_whatever_the_child_does_the_parent_goes_on(run_program):
    program = (
        f"    import warnings; warnings.simplefilter('ignore', DeprecationWarning); ACTIONS = {ACTIONS!r}{PROGRAM}"
    )
    assert run_program(program) == "9 0\n"


@pytest.mark.isolated
def test_registered_memory_stays_the_parents_while_a_child_lives(world):
    """Copy on write must not part the parent from the pages that the device uses."""
    reader, writer = os.pipe()
    if not os.fork():
        os.close(writer)
        os.read(reader, 1)
        os._exit(0)
    assert world.round_trip(b"after it") == b"after it"
    os.close(writer)
    os.wait()
