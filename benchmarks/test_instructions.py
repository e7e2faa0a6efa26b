"""Instructions per 8-byte write, posted and reaped, through the real provider; the emulated adapter's are left out."""

import functools
import os
import re
import shutil
import subprocess
import sys

import pytest

from benchmarks.contenders import HERE
from tests.emulators import EFA, MLX5
from tests.support import null_device

ROWS = [  # the work, our style, C's, and the most that ours may cost of C's
    ("write(wait=True)", "wait", "one", 3.3),
    ("write and poll_into", "poll", "one", 4.0),
    ("a batch of 64", "batch", "chain", 1.1),
    ("a batch of 64", "batch", "builder", None),
]
PEERS = {"one": "C, one at a time", "chain": "C, a chain", "builder": "C, ibv_wr_*"}
SRD_ROWS = [  # the work, the style, and the most that it may cost of the same on RC
    ("write(wait=True) on SRD, less libefa", "wait", 1.15),
    ("write and poll_into on SRD, less libefa", "poll", 1.15),
    ("a batch of 64 on SRD, less libefa", "batch", None),
]
SCRIPT = HERE / "workloads/counted.py"
CALLGRIND = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"]
WITHOUT_ADAPTER = ["--toggle-collect=mock_step", "--collect-atstart=yes"]


@functools.cache
def instructions_each(command, emulator, count=6400):
    """The difference of two runs, which leaves out the start and the end."""

    def total(writes):
        run = [emulator, *CALLGRIND, *WITHOUT_ADAPTER, *command, str(writes)]
        env = os.environ | {"MOCK_LINK": "ib", "MOCK_EAGER": "1", "MOCK_NO_THREAD": "1", "PYTHONHASHSEED": "0"}
        env["MOCK_RDMA_CORE"] = "65"  # for a libefa that writes
        report = subprocess.run(run, env=env, text=True, capture_output=True, check=True).stderr
        return int(re.search(r"Collected : (\d+)", report)[1])

    return (total(2 * count) - total(count)) / count


def compiled(name, folder, *libraries):
    if not shutil.which("valgrind"):
        pytest.skip("valgrind is missing: apt-get install valgrind")
    source = SCRIPT.with_name(f"{name}.c")
    subprocess.run([*null_device.COMPILER, "-O2", source, "-o", folder / name, "-libverbs", *libraries], check=True)
    return folder / name


@pytest.mark.timeout(600)
def test_instructions(benchmark, ratios, library, tmp_path):
    program = compiled("counted", tmp_path)
    rows = ROWS[:1] if benchmark.disabled else ROWS
    commands = {ours: (sys.executable, "-B", SCRIPT, ours) for _, ours, _, _ in rows}
    commands |= {theirs: (program, theirs) for _, _, theirs, _ in rows}
    counts = benchmark.pedantic(lambda: {key: instructions_each(run, MLX5) for key, run in commands.items()}, rounds=1)
    for work, ours, theirs, most in rows:
        ratios.add(work, counts[ours], PEERS[theirs], counts[theirs], "instr", most and 1 / most)


@pytest.mark.timeout(900)
def test_srd_beside_rc(benchmark, ratios, library, tmp_path):
    """The binding's own instructions: all of them, less those of a C program that makes the same calls."""
    program = compiled("counted_calls", tmp_path, "-lefa")
    found = subprocess.run([HERE.parent / "tools/conda.sh", "rdma-core=65"], capture_output=True, text=True)
    if found.returncode == 69:
        pytest.skip(found.stderr.strip())
    rows = SRD_ROWS[:1] if benchmark.disabled else SRD_ROWS

    def own(style, emulator):
        everything = instructions_each((sys.executable, "-B", SCRIPT, style), emulator)
        return everything - instructions_each((program, style), emulator)

    counts = benchmark.pedantic(lambda: [(own(style, EFA), own(style, MLX5)) for _, style, _ in rows], rounds=1)
    for (work, _, most), (on_srd, on_rc) in zip(rows, counts, strict=True):
        ratios.add(work, on_srd, "on RC, less libmlx5", on_rc, "instr", most and 1 / most)
