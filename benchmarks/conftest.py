import pytest

from benchmarks.report import Results
from tests.support import null_device

RESULTS = pytest.StashKey[Results]()


@pytest.fixture(scope="session")
def results(pytestconfig):
    return pytestconfig.stash.setdefault(RESULTS, Results())


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return null_device.build(tmp_path_factory.mktemp("null_device"), hooks=False)


@pytest.hookimpl(wrapper=True)
def pytest_benchmark_group_stats(config):
    """Our table takes the place of pytest-benchmark's, unless it is comparing saved runs."""
    groups = yield
    return groups if config.getoption("benchmark_compare") else []


def pytest_terminal_summary(terminalreporter, config):
    if RESULTS not in config.stash:
        return
    terminalreporter.section("nanoseconds per 8-byte write, posted and reaped, on the null device")
    if config.getoption("benchmark_disable"):
        terminalreporter.line("One short round, to show that they run: too noisy to quote.")
    for line in config.stash[RESULTS].lines():
        terminalreporter.line(line)
