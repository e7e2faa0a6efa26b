"""rdma-core's own tests of its pyverbs pass on this one."""

import os
import re

import pytest

from tests.compat import upstream

# The suite skips whatever fails with EOPNOTSUPP. Only these may: they need a GPU, huge pages, or what shm0 lacks.
MAY_SKIP = r"test_mr\.DmaBuf|huge|atomic_write|test_tag_matching"


@pytest.mark.timeout(600)
def test_on_the_software_device():
    results = upstream.run("shm0", "127.0.0.1", env=os.environ | {"PYVERBS_BACKEND": "shm"})
    excused = {test for test, (outcome, _) in results.items() if outcome == "skip" and re.search(MAY_SKIP, test)}
    assert {test: why for test, (outcome, why) in results.items() if outcome != "pass" and test not in excused} == {}
    assert {test.partition(".")[0] for test in results} == set(upstream.files())
