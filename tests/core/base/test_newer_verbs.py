"""Verbs that came after rdma-core 44, whatever headers the package was built with."""

import os
import subprocess
from pathlib import Path

import pytest

import pyverbs
from pyverbs.device import FdArr
from pyverbs.shm import LIBRARY
from tests.support.interpreters import ROOT
from tests.support.null_device import COMPILER

PROGRAM = """
import functools, pyverbs as v
print = functools.partial(print, flush=True)
ctx = v.open_device()
pd, dmah = v.PD(ctx), v.DMAHandle(ctx, v.DmaHandleInitAttr(7, 70000, 3, 1))
buf = v.Buf(pd, 8192)
kept = v.BufMR(pd, buf, 10, 1, 20), v.MREx(pd, 30, 5, buf.addr + 40, 4136, dmah=dmah, buf=buf)
v.MREx(pd, 50, 1, fd=1, fd_offset=60)
dm = v.DM(ctx, v.AllocDmAttr(64))
print(buf.export_dmabuf_fd(), dm.export_dmabuf_fd() - dm.handle, hex(ctx.query_port_speed(1)))
dmah.close()
print([mr.closed for mr in kept])
buf.close()
"""


def renamed_device():
    """The software device under another name, since `shm0` is always opened from the package."""
    return Path(LIBRARY).read_bytes().replace(b"shm0" + bytes(8), b"new0" + bytes(8))  # not in its GIDs


def test_the_arguments_reach_the_library(run_python, tmp_path):
    found = subprocess.run([ROOT / "tools/conda.sh", "rdma-core=65"], capture_output=True, text=True, check=False)
    if found.returncode == 69 and not os.getenv("CI"):
        pytest.skip(found.stderr)
    assert found.returncode == 0, found.stderr
    (rest := tmp_path / Path(LIBRARY).name).write_bytes(renamed_device())
    options = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{found.stdout.strip()}/include"]
    sources = [Path(__file__).with_name("newer_verbs.c"), rest]  # which has every other verb
    subprocess.run(
        [*COMPILER, *options, *sources, f"-Wl,-rpath,{tmp_path}", "-o", tmp_path / "libibverbs.so.1"], check=True
    )
    result = run_python(PROGRAM, {"LIBRDMAVERBS_DRIVER_PATH": str(tmp_path)})
    assert result.stdout.splitlines() == [
        "dmah mask=7 cpu=70000 ph=3 type=1",
        "buf pd=1 size=8192",
        "buf_mr buf=1 at=20 length=10 access=1",
        "mr_ex mask=51 length=30 access=5 iova=4136 dmah=1 buf=1 at=40",
        "mr_ex mask=13 length=50 access=1 iova=60 dmah=0 fd=1 offset=60",
        "77 100 0x10000000001",
        "dealloc dmah=1",
        "[False, True]",
        "free buf=1",
    ], result.stderr


@pytest.mark.parametrize("call", ["v.MREx(pd, 1)", "v.Buf(pd, 1)", "v.DMAHandle(ctx, v.DmaHandleInitAttr())"])
def test_an_old_library_is_named(run_python, tmp_path, call):
    library = renamed_device()
    for name in b"ibv_reg_mr_ex\0", b"ibv_alloc_buf\0", b"ibv_alloc_dmah\0":
        library = library.replace(name, b"old" + name[3:])
    (tmp_path / "libibverbs.so.1").write_bytes(library)
    source = f"import pyverbs as v; ctx = v.open_device(); pd = v.PD(ctx); {call}"
    assert "upgrade rdma-core" in run_python(source, {"LIBRDMAVERBS_DRIVER_PATH": str(tmp_path)}).stderr


def test_the_speed_of_a_port():
    with pyverbs.open_device("shm0") as ctx:
        assert ctx.query_port_speed(1) == 1000
        with pytest.raises(pyverbs.PyverbsRDMAError, match="no port 2"):
            ctx.query_port_speed(2)


def test_an_array_of_descriptors():
    fds = FdArr([3, 4, 5], 2)
    assert (fds.arr, fds.count) == ([3, 4], 2)
    fds.close()
    assert (fds.arr, fds.count) == ([], 0)
    with pytest.raises(pyverbs.BoundsError):
        FdArr([3], 2)
