"""Transfer jobs, with the building of their requests: on the software device, beside NIXL's same-host path."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from benchmarks.contenders import HERE
from benchmarks.test_instructions import instructions_each
from tests.emulators import MLX5

SCRIPT = [sys.executable, "-B", HERE / "workloads/pages.py"]
NIXL = os.environ.get("PYVERBS_BENCH_NIXL", HERE.parent / "build/nixl")
TARGETS = {"one page of 64 B": 3, "1,024 pages of 16 KiB": 2, "1,024 pages of 64 KiB": 1.5}
# NIXL's UCX would look at every network interface.
ONLY_LOOPBACK = [
    "unshare",
    "--net",
    *["--map-root-user"] * bool(os.geteuid()),
    "sh",
    "-c",
    'ip link set lo up && "$@"',
    "-",
]
MOST_INSTRUCTIONS = 350  # a page: one core can then feed 400 Gb/s with pages of 4 KiB
MOST_GROWTH = 1.05


def run(*arguments, prefix=()):
    env = os.environ | {"PYTHONPATH": f"{HERE.parent}:{NIXL}", "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([*prefix, *SCRIPT, *map(str, arguments)], env=env, timeout=500)
    return next(json.loads(line) for line in output.splitlines() if line.startswith(b"["))  # NIXL logs there too


def test_jobs(benchmark, ratios):
    rounds, figures = 1 if benchmark.disabled else 3, {"engine": [], "nixl": []}
    isolated = shutil.which("unshare") and not subprocess.run([*ONLY_LOOPBACK, "true"], capture_output=True).returncode
    contenders = ["engine", "nixl"] if isolated and os.path.isdir(f"{NIXL}/nixl_cu12") else ["engine"]

    def take_turns():
        for name in contenders:
            figures[name].append(
                run("race", name, 0 if benchmark.disabled else 1, prefix=ONLY_LOOPBACK if isolated else ())
            )

    benchmark.pedantic(take_turns, rounds=rounds)
    for at, (work, target) in enumerate(TARGETS.items()):
        ours, theirs = (min((row[at] for row in rows), default=None) for rows in figures.values())
        ratios.add(work, ours, "NIXL", theirs, "us", target)
    if "nixl" not in contenders:
        ratios.note("For NIXL: `make bench`, which installs it in build/nixl, where `unshare --net` is allowed")


@pytest.mark.timeout(600)
def test_memory(benchmark, ratios):
    jobs = 1000 if benchmark.disabled else 1_000_000
    early, late = benchmark.pedantic(run, ("memory", jobs), rounds=1)
    ratios.add(f"resident after {jobs:,} jobs", late, "after a tenth of them", early, "KiB", 1 / MOST_GROWTH)


@pytest.mark.timeout(600)
def test_instructions(benchmark, ratios, library):
    if not shutil.which("valgrind"):
        pytest.skip("valgrind is missing: apt-get install valgrind")
    if benchmark.disabled:
        pytest.skip("counting the instructions of a page takes a minute; `make bench` does it")
    command = sys.executable, "-B", HERE / "workloads/counted_pages.py", "1024"
    each = benchmark.pedantic(instructions_each, (command, MLX5, 200 * 1024), rounds=1)
    ratios.add("a page, through libmlx5", each, "400 Gb/s on one core", MOST_INSTRUCTIONS, "instr", 1)
