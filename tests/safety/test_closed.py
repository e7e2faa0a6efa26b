"""Using an object that is closed, was never initialised, or is initialised twice."""

import contextlib
import copy
import functools
import pickle

import pytest

import pyverbs as v
from tests.safety.catalog import CLASSES, HANDLES, arguments, call_well, instance, offered, offered_methods, properties
from tests.safety.world import World

pytestmark = pytest.mark.isolated

# What the object was made from or with, which needs no device.
REMEMBERED = {"closed", "context", "pd", "send_cq", "recv_cq", "comp_channel", "cq_context", "hold_gil"}
REMEMBERED |= {"srq", "ind_table", "cq", "dm", "dmabuf", "qp_context", "srq_context", "wq_context"}
# These only note their arguments; the verb that takes them refuses.
KEEP_FOR_LATER = {v.MWBindInfo, v.ParentDomainContext, v.ParentDomainInitAttr}


def assert_refuses_everything(world, thing, reason):
    kind = type(thing)
    for name in set(offered_methods(world, kind)) - {"close", "unimport"}:
        with pytest.raises(v.ClosedError, match=reason):
            call_well(world, thing, name)
            pytest.fail(f"{kind.__name__}.{name}() did not raise")
    for name in properties(kind):
        try:
            value = getattr(thing, name)
        except v.ClosedError as error:
            assert reason in str(error)
        else:
            assert name in REMEMBERED and (name == "dmabuf" or type(value) is not int), (
                f"{kind.__name__}.{name} gave {value!r}"
            )
    assert thing.closed
    assert repr(thing) == f"<{kind.__name__} closed>"
    thing.close()


@pytest.mark.parametrize("closed", ["itself", "its context"])
def test_every_member_refuses_after_close(world, device, closed):
    for kind in offered(world, HANDLES):
        home = World(device)
        thing = instance(home, kind)
        (thing if closed == "itself" else home.ctx).close()
        assert_refuses_everything(world, thing, "is closed")
        home.ctx.close()


def test_every_member_refuses_after_new_alone(world):
    for kind in HANDLES:
        assert_refuses_everything(world, kind.__new__(kind), "never initialised")


def test_a_value_from_new_alone_works_or_refuses(world):
    tried = 0
    for kind in set(CLASSES) - set(HANDLES):
        try:
            thing = kind.__new__(kind)
        except TypeError:  # immutable, so __new__ takes the arguments
            continue
        for name in properties(kind):
            with contextlib.suppress(v.PyverbsError):
                getattr(thing, name)
        for name in offered_methods(world, kind):
            with contextlib.suppress(v.PyverbsError):
                call_well(world, thing, name)
        assert kind.__name__ in repr(thing)
        tried += 1
    assert tried > 20


@pytest.mark.parametrize("how", ["closed", "never initialised"])
def test_a_dead_argument_is_refused(world, device, how):
    other = World(device)
    other.ctx.close()
    dead = {type(x): x if how == "closed" else type(x).__new__(type(x)) for x in other.handles()}
    dead[v.MRSlice] = other.local if how == "closed" else v.MRSlice.__new__(v.MRSlice)
    calls = [
        lambda: v.CQ(world.ctx, 1, channel=dead[v.CompChannel]),
        lambda: v.QP(world.pd, v.QPInitAttr(scq=world.cq, rcq=dead[v.CQ], cap=v.QPCap())),
        lambda: world.qp.send([world.local, dead[v.MR]]),
        lambda: memoryview(dead[v.MR]),
        lambda: memoryview(dead[v.MRSlice]),
        lambda: dead[v.MR][:1],
        lambda: dead[v.MRSlice][:0],
        lambda: len(dead[v.MR]),
    ]
    for kind in set(offered(world)) - KEEP_FOR_LATER:
        for name in ["__init__", *(name for name in offered_methods(world, kind) if not name.startswith("wr_"))]:
            target = kind if name == "__init__" else getattr(instance(world, kind), name)
            good = arguments(world, kind, name)
            calls += [
                functools.partial(target, **good | {key: dead[type(value)]})
                for key, value in good.items()
                if type(value) in dead
            ]
    assert len(calls) > 25
    for call in calls:
        with pytest.raises(v.ClosedError, match=how):
            call()
            pytest.fail(f"{call} did not raise")
    assert world.round_trip() == b"8 bytes!"


def test_a_batch_refuses_once_its_mr_is_closed(world):
    mr, batch = world.pd.register(bytearray(8)), v.SendBatch(1)
    batch.write(mr, world.remote)
    mr.close()
    with pytest.raises(v.ClosedError, match="MR is closed"):
        world.qp.post_send(batch)


def test_a_second_init_changes_no_handle(world):
    for thing in world.handles():
        before = repr(thing)
        with pytest.raises(v.ArgumentError, match="already initialised"):
            call_well(world, thing, "__init__")
        assert repr(thing) == before
    assert world.round_trip() == b"8 bytes!"


def test_a_second_init_moves_no_array(world):
    batch, remote = v.SendBatch(1), world.remote.to_bytes()
    batch.write(world.local, world.remote, wr_id=7)
    batch.__init__(1000)
    world.remote.__init__(0, 1, 2)
    world.qp.post_send(batch)
    world.cq.wait(world.out, 30)
    view = memoryview(world.out)
    before = view.tobytes()
    world.out.__init__(1000)
    assert (world.out[0].wr_id, view.tobytes(), world.remote.to_bytes()) == (7, before, remote)


def test_a_second_init_refills_a_request(world):
    request = v.SendWR(num_sge=3, sg=[world.sge] * 3)
    for count in (1, 0, 40, 2):
        request.__init__(num_sge=count, sg=[v.SGE(i, 1, 1) for i in range(count)])
        assert [sge.addr for sge in request.sg_list] == list(range(count))


def test_a_handle_cannot_be_duplicated(world):
    for thing in [*world.handles(), world.local]:
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="pickle"):
                duplicate(thing)


def test_every_object_is_a_context_manager_with_a_repr(world):
    for kind in offered(world):
        thing = instance(World(world.device) if kind in HANDLES else world, kind)
        with pytest.raises(KeyError), thing as entered:
            assert entered is thing
            assert kind.__name__ in repr(thing)
            assert "object at 0x" not in repr(thing) + str(thing)
            assert "closed" not in repr(thing)
            raise KeyError
        assert kind not in HANDLES or thing.closed


def test_no_class_is_left_out_on_the_software_device():
    """The tests of this folder pass over a class that the device refuses to make."""
    with World("shm0") as world:
        assert {kind.__name__ for kind in set(CLASSES) - set(offered(world))} == {"DMAHandle"}  # it has no PCIe
