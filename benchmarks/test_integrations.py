"""Ray and Dask on the software device, beside their own transports."""

import json
import subprocess
import sys
from importlib.machinery import PathFinder

import pytest

from benchmarks.contenders import HERE

pytestmark = pytest.mark.timeout(600)

ISOLATED = HERE.parent / "tests/integrations/run"


def race(benchmark, workload, packages, rounds):
    """Returns the workload's figures. It runs where there is only loopback, since both engines look outside."""
    for package in packages:
        if not PathFinder.find_spec(package, [str(HERE.parent / "build/engines"), *sys.path]):
            pytest.skip(f"{package} is missing: `make bench` installs it in build/engines")
    if subprocess.call([ISOLATED, "true"]) == 69:
        pytest.skip("Ray and Dask are started only in a network namespace, and none can be made here")
    script = [sys.executable, HERE / "workloads" / workload, "1" if benchmark.disabled else str(rounds)]
    output = benchmark.pedantic(subprocess.check_output, ([ISOLATED, *script],), {"timeout": 550}, rounds=1)
    return next(json.loads(line) for line in output.splitlines() if line.startswith(b"{"))  # Ray logs there too


def test_ray(benchmark, ratios):
    times = race(benchmark, "ray_tensor.py", ["ray", "torch"], rounds=15)
    ours, theirs = (min(times[name]) / 1000 for name in ("pyverbs", "object store"))
    ratios.add("a 64 MiB tensor from one Ray actor to another", ours, "Ray's object store", theirs, "ms", 8)


def test_dask(benchmark, ratios):
    times = race(benchmark, "dask_comm.py", ["distributed"], rounds=15)
    ours, theirs = (min(times["large"][name]) / 1000 for name in ("rdma", "tcp"))
    ratios.add("a 64 MiB array over a Dask comm", ours, "tcp://", theirs, "ms", 1.3)
    ours, theirs = (min(times["small"][name]) for name in ("rdma", "tcp"))
    ratios.add("a small message's round trip over a Dask comm", ours, "tcp://", theirs, "us", 1)
