import multiprocessing

import pytest

from pyverbs import dat
from tests.dat.sides import Side, join
from tests.support import features
from tests.support.pairs import PATIENCE


@pytest.fixture(scope="session")
def device(device):
    if reason := features.why_not(device, ["cm"]):
        pytest.skip(reason)
    return device


@pytest.fixture
def ia(device):
    with dat.IA(device) as adapter:
        yield adapter


@pytest.fixture
def make_side(device):
    sides = []

    def make(**options):
        sides.append(Side(device, **options))
        return sides[-1]

    yield make
    for side in sides:
        side.ia.close()


@pytest.fixture
def client(make_side):
    return make_side()


@pytest.fixture
def server(make_side):
    return make_side()


@pytest.fixture
def pair(client, server, device_address):
    join(client, server, device_address)
    return client, server


@pytest.fixture
def fork():
    """fork(function, *args) starts a process, which is killed at the end if it still runs."""
    processes = []

    def start(function, *args):
        processes.append(multiprocessing.get_context("fork").Process(target=function, args=args))
        processes[-1].start()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.join(PATIENCE)


@pytest.fixture
def register():
    """register(table) registers an extension for this test alone."""
    names = []

    def add(table):
        dat.register_extension(table)
        names.append(table.name)

    yield add
    for name in names:
        dat.unregister_extension(name)


@pytest.fixture
def needs_atomics(ia):
    if "atomics" not in ia.provider.versions:
        pytest.skip(f"{ia.name} has no atomics")
