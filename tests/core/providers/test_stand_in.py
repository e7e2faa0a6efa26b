"""The vendors' verbs that neither emulator has: their arguments reach the library, and its answers come back."""

import subprocess
from pathlib import Path

import pytest

from pyverbs.shm import LIBRARY
from tests.core.base.test_newer_verbs import renamed_device
from tests.support.null_device import COMPILER

PRELUDE = """
import contextlib, functools, pyverbs as v
from pyverbs import enums as e
from pyverbs.providers.efa.efadv import *
from pyverbs.providers.mlx5.mlx5dv import *
print = functools.partial(print, flush=True)
ctx = v.open_device()
pd, cq = v.PD(ctx), v.CQ(ctx, 8)
ah = v.AH(pd, attr=v.AHAttr(ctx.query_port(1).lid, is_global=1, gr=v.GlobalRoute(ctx.query_gid(1, 0))))
attr = v.QPInitAttrEx(e.IBV_QPT_DRIVER, None, cq, cq, None, v.QPCap(), 0, e.IBV_QP_INIT_ATTR_PD, pd)
"""
EFA = """
found = EfaMR(pd, 24, 1).query()
print(found.ic_id_validity, found.recv_ic_id, found.rdma_read_ic_id, found.rdma_recv_ic_id)
own = EfaQPInitAttr()
own.flags, own.sl, own.wr_flags = 2, 8, 1
qp = SRDQPEx(ctx, attr, own)
qp.to_rts(v.QPAttr())
qp.wr_start(), qp.wr_send(), qp.wr_set_ud_addr(ah, 1, 1), qp.wr_set_processing_hints(1), qp.wr_complete()
"""
MLX5 = """
qp = Mlx5QP(ctx, attr, Mlx5DVQPInitAttr(10, 0, Mlx5DVDCInitAttr(2, 0, Mlx5DCIStreamInitAttr(3, 1))))
qp.wr_start(), qp.wr_send(), qp.wr_set_dc_addr_stream(ah, 70000, 1 << 63 | 5, 300)
with contextlib.suppress(v.PyverbsRDMAError):  # from the software device, whose QP is not connected
    qp.wr_complete()
qp.modify_dci_stream_channel_id(qp, 300), qp.modify_udp_sport(qp, 60000), qp.modify_lag_port(qp, 2)
qp.map_ah_to_qp(ah, 70001)
Mlx5Context.reserved_qpn_dealloc(ctx, Mlx5Context.reserved_qpn_alloc(ctx))
port = Mlx5Context.query_mlx5_port(ctx, 1)
print(qp.query_lag_port(qp), port.flags, port.vport, port.vport_steering_icm_tx, port.reg_c0_value, port.reg_c0_mask)
print(Mlx5Context(None, ctx.name).get_data_direct_sysfs_path(40))
"""


@pytest.fixture
def printed(headers, run_python, tmp_path):
    def run(program, *options):
        (rest := tmp_path / Path(LIBRARY).name).write_bytes(renamed_device())
        command = [
            *COMPILER,
            *options,
            "-D_GNU_SOURCE",
            "-shared",
            "-fPIC",
            "-Wall",
            "-Wextra",
            "-Werror",
            f"-I{headers}",
        ]
        command += [Path(__file__).with_name("stand_in.c"), "-Wl,--no-as-needed", rest, f"-Wl,-rpath,{tmp_path}"]
        subprocess.run([*command, "-o", tmp_path / "libibverbs.so.1"], check=True)
        result = run_python(PRELUDE + program, {"LIBRDMAVERBS_DRIVER_PATH": str(tmp_path)})
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.splitlines()

    return run


def test_efa(printed):
    assert printed(EFA, "-DEFA") == [
        "query_mr length=24 whole=1",
        "7 11 12 13",
        "create flags=2 sl=8 wr_flags=1 whole=1",
        "hints 1",
    ]


def test_mlx5(printed):
    assert printed(MLX5) == [
        "create mask=10 type=2 streams=3,1",
        "stream ah=1 dctn=70000 key=0x8000000000000005 id=300",
        "reset qp=1 id=300",
        "sport qp=1 port=60000",
        "lag qp=1 port=2",
        "map ah=1 qpn=70001",
        "dealloc qpn=901",
        "(2, 1) 63 1 1 5 6",
        "/room/40",
    ]
