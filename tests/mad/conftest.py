import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.mad.simulator import LINKS, NODES, Simulator, netlist


@pytest.fixture(scope="session")
def subnet(tmp_path_factory):
    """The small fabric, with opensm running. Tests leave its links as they are."""
    with Simulator(tmp_path_factory.mktemp("subnet"), netlist(NODES, LINKS), subnet_manager=True) as simulator:
        yield simulator


@pytest.fixture
def simulate(tmp_path_factory):
    """simulate(net=None, routed=True) starts a fabric of the test's own, which opensm configures and then leaves."""
    started = []

    def start(net=None, routed=True):
        started.append(Simulator(tmp_path_factory.mktemp("fabric"), net or netlist(NODES, LINKS), routed))
        if routed:
            started[-1].stop_subnet_manager()
        return started[-1]

    yield start
    for simulator in started:
        simulator.close()
