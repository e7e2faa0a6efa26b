"""Emulated adapters under the system's own libibverbs. docs/internals/emulators.md describes them."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MLX5 = str(HERE / "mlx5/run")
EFA = str(HERE / "efa/run")
LINKS = ["ib", "eth"]
GID_INDEX = {"ib": 0, "eth": 3}  # on RoCE, that of 127.0.0.1 in version 2


@contextlib.contextmanager
def emulator(run, stderr=None, **variables):
    """Starts one, and gives the environment in which any process has it. `variables` are the emulator's own."""
    command = [run, "sh", "-c", "env -0; exec cat >/dev/null"]
    with subprocess.Popen(
        command, env=os.environ | variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as holder:
        environment = dict(line.split("=", 1) for line in holder.stdout.read().split("\0")[:-1])
        assert environment, f"{run} did not start"
        yield environment


def rdma_core(release):
    """The variables that put the EFA emulator over that release from conda-forge. Skips if it cannot be had."""
    done = subprocess.run([HERE / "../../tools/conda.sh", f"rdma-core={release}"], capture_output=True, text=True)
    if done.returncode == 69 and not os.environ.get("CI"):
        pytest.skip(done.stderr)
    assert not done.returncode, done.stderr
    return {"MOCK_RDMA_CORE": release}
