import subprocess

import pytest

from benchmarks.report import Ratios, Table
from tests.support import null_device

pytest_plugins = ["tests.support.addresses", "tests.support.devices"]

TABLE = pytest.StashKey[Table]()


@pytest.fixture
def ratios(request):
    """ratios.add(work, ours, peer, theirs, unit, target) adds a row, under the first line of the module's docstring."""
    heading = request.module.__doc__.partition("\n")[0]
    return Ratios(request.config.stash.setdefault(TABLE, Table()), heading)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    source = b"#include <infiniband/verbs.h>"
    try:
        subprocess.run([*null_device.COMPILER, "-E", "-xc", "-"], input=source, capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip("the null device's C compiler or headers are missing: apt-get install gcc libibverbs-dev")
    return null_device.build(tmp_path_factory.mktemp("null_device"), hooks=False)


@pytest.hookimpl(wrapper=True)
def pytest_benchmark_group_stats(config):
    """Our table takes the place of pytest-benchmark's, unless it is comparing saved runs."""
    groups = yield
    return groups if config.getoption("benchmark_compare") else []


def pytest_terminal_summary(terminalreporter, config):
    if TABLE not in config.stash:
        return
    terminalreporter.section("ratios and targets")
    if config.getoption("benchmark_disable"):
        terminalreporter.line("One short round, to show that they run: too noisy to quote.")
    for skipped in terminalreporter.stats.get("skipped", ()):
        config.stash[TABLE].notes.append(skipped.longrepr[2])
    for line in config.stash[TABLE].lines():
        terminalreporter.line(line)
