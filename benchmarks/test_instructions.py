"""Instructions per 8-byte write, posted and reaped, through the real libmlx5; the emulated adapter's are left out."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from benchmarks.contenders import HERE
from tests.support import null_device

ROWS = [  # the work, our style, C's, and the most that ours may cost of C's
    ("write(wait=True)", "wait", "one", 3.3),
    ("write and poll_into", "poll", "one", 4.0),
    ("a batch of 64", "batch", "chain", 1.1),
    ("a batch of 64", "batch", "builder", None),
]
PEERS = {"one": "C, one at a time", "chain": "C, a chain", "builder": "C, ibv_wr_*"}
CALLGRIND = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"]
WITHOUT_ADAPTER = ["--toggle-collect=mock_step", "--collect-atstart=yes"]


def instructions_each(command, count):
    """The difference of two runs, which leaves out the start and the end."""

    def total(writes):
        run = [HERE.parent / "tests/emulators/mlx5/run", *CALLGRIND, *WITHOUT_ADAPTER, *command, str(writes)]
        env = os.environ | {"MOCK_LINK": "ib", "MOCK_EAGER": "1", "MOCK_NO_THREAD": "1", "PYTHONHASHSEED": "0"}
        report = subprocess.run(run, env=env, text=True, capture_output=True, check=True).stderr
        return int(re.search(r"Collected : (\d+)", report)[1])

    return (total(2 * count) - total(count)) / count


@pytest.mark.timeout(600)
def test_instructions(benchmark, ratios, library, tmp_path):
    if not shutil.which("valgrind"):
        pytest.skip("valgrind is missing: apt-get install valgrind")
    program, script = tmp_path / "counted", HERE / "workloads/counted.py"
    subprocess.run([*null_device.COMPILER, "-O2", script.with_suffix(".c"), "-o", program, "-libverbs"], check=True)
    rows = ROWS[:1] if benchmark.disabled else ROWS
    commands = {ours: [sys.executable, "-B", script, ours] for _, ours, _, _ in rows}
    commands |= {theirs: [program, theirs] for _, _, theirs, _ in rows}
    counts = benchmark.pedantic(lambda: {key: instructions_each(run, 6400) for key, run in commands.items()}, rounds=1)
    for work, ours, theirs, most in rows:
        ratios.add(work, counts[ours], PEERS[theirs], counts[theirs], "instr", most and 1 / most)
