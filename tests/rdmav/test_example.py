"""docs/examples/rdmav_pingpong.py, against itself and against rdma-core's ibv_rc_pingpong."""

import os
import subprocess
import sys

import pytest

import pyverbs
from pyverbs import shm
from tests.support.interpreters import ROOT
from tests.support.pairs import PATIENCE

EXAMPLE = [sys.executable, ROOT / "docs/examples/rdmav_pingpong.py"]


@pytest.mark.need("endpoints", "rc")
@pytest.mark.parametrize(
    ("client", "outcome"), [(EXAMPLE, "20 round trips of 4096"), (["ibv_rc_pingpong"], "20 iters")], ids=["ours", "C"]
)
def test_the_ping_pong(ctx, pd, client, outcome):
    ours, options = pd.create_qp(pyverbs.CQ(ctx, 1)).endpoint(), ["-d", ctx.name, "-i", ctx.port_num, "-n", 20]
    if not ours.lid:
        rows = [row for row in ctx.query_gid_table() if (row.gid, row.port_num) == (ours.gid, ctx.port_num)]
        options += ["-g", max(rows, key=lambda row: row.gid_type).gid_index]
    env = {**os.environ, "LD_LIBRARY_PATH": shm.FOLDER} if ctx.name == shm.DEVICE and client is not EXAMPLE else None
    command = [*EXAMPLE, *map(str, options), "-b", "127.0.0.1", "-p", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            command = [*client, *map(str, options), "-p", server.stdout.readline().split()[-1], "127.0.0.1"]
            assert outcome in subprocess.check_output(command, env=env, text=True, timeout=2 * PATIENCE)
            assert server.communicate(timeout=PATIENCE)[0] == "20 round trips of 4096 bytes\n"
        finally:
            server.kill()
