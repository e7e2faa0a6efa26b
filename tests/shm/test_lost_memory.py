"""Registered memory that vanishes fails a request, and does not end the interpreter. See cases/faults.c too."""

import os
import signal

import pytest

PRELUDE = """
import ctypes, faulthandler, mmap, tempfile
import pyverbs

ctx = pyverbs.open_device("shm0")
pd, cq, out = pyverbs.PD(ctx), pyverbs.CQ(ctx, 4), pyverbs.Completions(1)

def write(local, remote):
    a, b = pd.create_qp(cq), pd.create_qp(cq)
    a.connect(b.endpoint())
    b.connect(a.endpoint())
    a.write(local[-8192:], remote.remote()[-8192:], inline=False)
    cq.wait(out, 60)
    print(out[0].status.name)
"""

FILE_CUT_SHORT = """
file = tempfile.TemporaryFile()
file.truncate(8192)
lost = pd.register(memory := mmap.mmap(file.fileno(), 8192), remote_write=True)
file.truncate(0)
"""

UNMAPPED = """
lost = pd.register(memory := mmap.mmap(-1, 8192), remote_write=True)
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(lost.buf), 8192, 0) == 0
"""

WRITES = """
sound = pd.register(bytearray(8192), remote_write=True)
write(sound, lost)
write(lost, sound)
write(sound, sound)
"""
STATUSES = ["IBV_WC_REM_ACCESS_ERR", "IBV_WC_LOC_PROT_ERR", "IBV_WC_SUCCESS"]


@pytest.fixture
def run(run_python):
    env = {name: value for name, value in os.environ.items() if name != "PYVERBS_SHM_CATCH_FAULTS"}
    return lambda *parts: run_python("".join(parts), env)


@pytest.mark.parametrize("loss", [FILE_CUT_SHORT, UNMAPPED], ids=["file cut short", "unmapped"])
def test_the_request_fails(run, loss):
    result = run(PRELUDE, loss, WRITES)
    assert (result.returncode, result.stdout.split(), result.stderr) == (0, STATUSES, "")


def test_a_fault_handler_that_is_enabled_later_only_adds_its_report(run):
    result = run(PRELUDE, "faulthandler.disable()", FILE_CUT_SHORT, "faulthandler.enable()", WRITES)
    assert (result.returncode, result.stdout.split()) == (0, STATUSES)


def test_the_programs_own_fault_is_still_reported(run):
    result = run(PRELUDE, FILE_CUT_SHORT, "memory[0]")
    assert result.returncode == -signal.SIGBUS
    assert result.stderr.startswith("Fatal Python error: Bus error")
