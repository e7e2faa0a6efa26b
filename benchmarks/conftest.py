import pytest

from benchmarks.report import Results
from tests.support import null_device

RESULTS = pytest.StashKey[Results]()
CONNECTIONS = pytest.StashKey[list[str]]()


@pytest.fixture(scope="session")
def results(pytestconfig):
    return pytestconfig.stash.setdefault(RESULTS, Results())


@pytest.fixture(scope="session")
def connection_report(pytestconfig):
    return pytestconfig.stash.setdefault(CONNECTIONS, [f"{'':22}{'pyverbs':>12}{'multiprocessing':>17}{'ratio':>9}"])


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return null_device.build(tmp_path_factory.mktemp("null_device"), hooks=False)


@pytest.hookimpl(wrapper=True)
def pytest_benchmark_group_stats(config):
    """Our table takes the place of pytest-benchmark's, unless it is comparing saved runs."""
    groups = yield
    return groups if config.getoption("benchmark_compare") else []


def print_section(terminalreporter, title, lines):
    terminalreporter.section(title)
    if terminalreporter.config.getoption("benchmark_disable"):
        terminalreporter.line("One short round, to show that they run: too noisy to quote.")
    for line in lines:
        terminalreporter.line(line)


def pytest_terminal_summary(terminalreporter, config):
    if RESULTS in config.stash:
        title = "nanoseconds per 8-byte write, posted and reaped, on the null device"
        print_section(terminalreporter, title, config.stash[RESULTS].lines())
    if CONNECTIONS in config.stash:
        title = "median microseconds: connections on shm0, multiprocessing.connection on TCP loopback"
        print_section(terminalreporter, title, config.stash[CONNECTIONS])
