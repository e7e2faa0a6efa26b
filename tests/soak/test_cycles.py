"""Creating and closing each kind of object leaves memory and descriptors flat: 100,000 times with --soak."""

import ctypes
import itertools
import mmap
import os

import pytest

import pyverbs as v
from pyverbs import dat, enums, mad
from pyverbs.cmid import CMID, CMEventChannel
from tests.connection.peers import join
from tests.dat.sides import Side
from tests.safety.catalog import HANDLES, arguments, offered
from tests.safety.world import World
from tests.support.usage import growth

pytestmark = pytest.mark.isolated


def assert_flat(cycle, cycles):
    """The same small allowance for any number of cycles. A cache that fills shows once, and a leak each time."""
    for _ in range(4):
        blocks, size, descriptors, mappings = gained = [round(each * cycles) for each in growth(cycle, cycles)]
        print(f"{cycles} cycles left {blocks} blocks, {size} bytes, {descriptors} descriptors and {mappings} mappings")
        if blocks < 25 and size < 4096 and descriptors <= 0 and mappings <= 1:
            return
    raise AssertionError(gained)


@pytest.fixture
def cycles(pytestconfig, monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    return 100_000 if pytestconfig.getoption("soak") else 300


@pytest.mark.parametrize(
    ("leak", "every"),
    [
        (object, 10),
        (lambda: ctypes.CDLL(None).malloc(1) * 0, 2),
        (lambda: os.dup(0), 300),
        (lambda: mmap.mmap(-1, 1), 100),
    ],
    ids=["an object", "a byte of malloc's", "a descriptor", "a mapping"],
)
def test_a_small_leak_is_seen(leak, every):
    kept, numbers = [None] * 2000, itertools.count()

    def cycle():
        v.PD(ctx).close()
        if not (number := next(numbers)) % every:
            kept[number] = leak()

    with v.open_device("shm0") as ctx, pytest.raises(AssertionError):
        assert_flat(cycle, 300)


@pytest.mark.parametrize("kind", HANDLES, ids=lambda kind: kind.__name__)
def test_verbs_objects(cycles, kind):
    with World("shm0") as world:
        if not offered(world, [kind]):
            pytest.skip(f"shm0 lacks {kind.__name__}")
        given = arguments(world, kind, "__init__")
        assert_flat(lambda: kind(**given).close(), cycles)


def test_cm_objects(cycles):
    def cycle():
        with CMEventChannel() as channel:
            CMID(channel).close()

    assert_flat(cycle, cycles)


def test_connections(cycles):
    with v.listen("127.0.0.1", 0) as listener:

        def cycle():
            v.listen("127.0.0.1", 0).close()
            for conn in join(listener):
                conn.close()

        assert_flat(cycle, cycles)


def test_dat_objects(cycles):
    def cycle():
        side = Side("shm0")
        side.listen()
        dat.RMR(side.pz)
        side.ia.close()

    assert_flat(cycle, cycles)


def test_mad_agents(cycles):
    def cycle():
        with world.pd.create_qp(world.cq, qp_type=enums.IBV_QPT_UD, max_send_wr=8, max_recv_wr=8) as qp:
            mad.redirect(qp).close()
        world.cq.poll(64)

    with World("shm0") as world:
        assert_flat(cycle, cycles)
