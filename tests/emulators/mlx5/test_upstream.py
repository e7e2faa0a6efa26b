"""rdma-core's own tests judge the emulator through Debian's pyverbs, and then this one through the emulator."""

import os
import re

import pytest

from tests.compat import upstream
from tests.emulators import GID_INDEX, LINKS, MLX5

pytestmark = pytest.mark.timeout(900)

# What needs a GPU or huge pages, what a ConnectX-6 lacks, and importing a context, which the emulator lacks.
MAY_SKIP = r"DmaBuf|huge|atomic_write|odp_rc_atomic|test_import"
MAY_SKIP_ON = {"ib": r"roce|test_flow|raw_qp|test_rss", "eth": r"test_tag_matching"}
NEEDS_ROOT = r"test_flow|raw_qp|test_rss"  # the suite's own check


@pytest.fixture(scope="module", params=LINKS)
def link(request):
    return request.param


def run_suite(link, **options):
    environment = os.environ | {"MOCK_LINK": link, "MOCK_EAGER": "1"}
    options |= {"gid": GID_INDEX[link], "prefix": [MLX5], "env": environment}
    return upstream.run("mlx5_0", "127.0.0.1", **options)


@pytest.fixture(scope="module")
def with_debians(link):
    return run_suite(link, python="/usr/bin/python3")


def test_debians_pyverbs_passes(link, with_debians):
    excused = "|".join([MAY_SKIP, MAY_SKIP_ON[link], *[NEEDS_ROOT] * bool(os.geteuid())])
    expected = {test: "skip" for test in with_debians if re.search(excused, test)}
    assert {test: why for test, (got, why) in with_debians.items() if got not in ("pass", expected.get(test))} == {}
    assert {test.partition(".")[0] for test in with_debians} >= set(upstream.files())


def test_ours_passes_all_that_debians_does(link, with_debians):
    ours = run_suite(link)
    passed = [test for test, (outcome, _) in with_debians.items() if outcome == "pass"]
    assert {test: ours.get(test) for test in passed if ours.get(test) != ("pass", "")} == {}
