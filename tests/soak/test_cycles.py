"""Creating and closing each kind of object leaves memory and descriptors flat: 100,000 times with --soak."""

import pytest

import pyverbs as v
from pyverbs import dat, enums, mad
from pyverbs.cmid import CMID, CMEventChannel
from tests.connection.peers import join
from tests.dat.sides import Side
from tests.safety.catalog import HANDLES, arguments
from tests.safety.world import World
from tests.support.usage import growth

pytestmark = pytest.mark.isolated


def assert_flat(cycle, cycles):
    """The same allowance for any number of cycles: caches, and what shm0's thread has yet to close."""
    blocks, size, descriptors, mappings = gained = [round(each * cycles) for each in growth(cycle, cycles)]
    print(f"{cycles} cycles left {blocks} blocks, {size} bytes, {descriptors} descriptors and {mappings} mappings")
    assert blocks < 250 and size < 128 << 10 and descriptors <= 8 and mappings <= 8, gained


@pytest.fixture
def cycles(pytestconfig, monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    return 100_000 if pytestconfig.getoption("soak") else 300


@pytest.mark.parametrize("kind", HANDLES, ids=lambda kind: kind.__name__)
def test_verbs_objects(cycles, kind):
    with World("shm0") as world:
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
