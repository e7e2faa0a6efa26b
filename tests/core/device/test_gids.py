"""The GID table, which a library from before rdma-core 32 does not give whole."""

import errno
import os
import socket
from pathlib import Path

import pytest

import pyverbs
from pyverbs import enums
from tests.support import null_device
from tests.support.features import is_iwarp
from tests.support.interpreters import NULL_PRELUDE

PROGRAM = """
import ctypes, sys, pyverbs
null.set_port(link_layer="ethernet", lid=0)
null.set_gids({{0: ("fe80::1", "v1"), 1: ("fe80::1", "v2"), 9: ("::ffff:10.0.0.1", "v2")}})
ctx = pyverbs.open_device()
ctypes.memmove(ctypes.c_void_p.from_address(ctx.context).value + 408, {folder!r}, {size})  # ibv_device.ibdev_path
print([(row.gid_index, row.gid_type, row.ndev_ifindex) for row in ctx.query_gid_table()])
print(ctx.query_gid_ex(1, 9).gid_str(), [ctx.query_gid_type(1, index) for index in (0, 1, 2)])
print(pyverbs.PD(ctx).create_qp(pyverbs.CQ(ctx, 1)).endpoint().gid)
for call in (lambda: ctx.query_gid_ex(1, 2), lambda: ctx.query_gid_ex(1, 16), lambda: ctx.query_gid_ex(2, 0),
             lambda: ctx.query_gid_ex(1, 0, 1), lambda: ctx.query_gid_table(2), lambda: ctx.query_gid_table(flags=1)):
    try:
        call()
    except pyverbs.PyverbsRDMAError as error:
        print(abs(error.error_code))
"""


def test_an_old_library_is_completed_from_sysfs(run_python, null_library, tmp_path):
    old = tmp_path / null_library.name
    old.write_bytes(null_library.read_bytes().replace(b"_ibv_query_gid_", b"_not_query_gid_"))
    for name, text in {"types/0": "IB/RoCE v1", "types/1": "RoCE v2", "types/9": "RoCE v2", "ndevs/9": "lo"}.items():
        (path := tmp_path / "ports/1/gid_attrs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    folder = os.fsencode(tmp_path) + b"\0"
    result = run_python(NULL_PRELUDE + PROGRAM.format(folder=folder, size=len(folder)), null_device.environment(old))
    address = pyverbs.GID("10.0.0.1")
    assert result.stdout.splitlines() == [
        str([(0, 1, 0), (1, 2, 0), (9, 2, socket.if_nametoindex("lo"))]),
        f"{address} [0, 1, 0]",
        str(address),
        *map(str, [errno.ENODATA, *[errno.EINVAL] * 5]),
    ], result.stderr


def test_the_table_is_the_kernels(ctx):
    port = Path("/sys/class/infiniband", ctx.name, "ports", str(ctx.port_num))
    if not port.exists():
        pytest.skip(f"{ctx.name} has no kernel part")
    texts = {int(path.name): path.read_text().strip() for path in (port / "gids").iterdir()}
    rows = [row for row in ctx.query_gid_table() if row.port_num == ctx.port_num]
    assert {row.gid_index: row.gid_str() for row in rows} == {n: text for n, text in texts.items() if text.strip("0:")}
    roce = ctx.query_port(ctx.port_num).link_layer == enums.IBV_LINK_LAYER_ETHERNET and not is_iwarp(ctx)
    for row in rows if roce else ():
        kind, interface = ((port / "gid_attrs" / name / str(row.gid_index)).read_text() for name in ("types", "ndevs"))
        assert (row.gid_type == enums.IBV_GID_TYPE_ROCE_V2) == (kind == "RoCE v2\n")
        assert socket.if_indextoname(row.ndev_ifindex) == interface.strip()
