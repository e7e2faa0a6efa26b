"""rdma-core's tests of the vendors' verbs: this package passes each that Debian's pyverbs does on the same emulator."""

import os

import pytest

from tests.compat import upstream
from tests.emulators import EFA, MLX5


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("run", "name", "files", "least"),
    [
        (EFA, "efa_0", ["test_efa_srd", "test_efadv"], 16),
        (MLX5, "mlx5_0", ["test_mlx5_dc", "test_mlx5_cq", "test_mlx5_timestamp"], 11),
    ],
    ids=["efa", "mlx5"],
)
def test_ours_passes_all_that_debians_does(run, name, files, least):
    options = {"gid": 0, "prefix": [run], "env": os.environ | {"MOCK_LINK": "ib", "MOCK_EAGER": "1"}}
    theirs = upstream.run(name, "127.0.0.1", files, python="/usr/bin/python3", **options)
    ours = upstream.run(name, "127.0.0.1", files, **options)
    passed = [test for test, (outcome, _) in theirs.items() if outcome == "pass"]
    assert {test: ours.get(test) for test in passed if ours.get(test) != ("pass", "")} == {}
    assert len(passed) >= least, theirs
