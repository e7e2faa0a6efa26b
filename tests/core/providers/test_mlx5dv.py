"""mlx5's own verbs, beyond DC and what rdma-core's suite tries."""

import importlib
import re
import time

import pytest

import pyverbs as v
from pyverbs import enums as e
from pyverbs._core.providers import left_out
from pyverbs.providers import mlx5 as package
from pyverbs.providers.mlx5 import mlx5_enums as dve
from pyverbs.providers.mlx5 import mlx5dv
from tests.support.interpreters import ROOT
from tests.support.pairs import Side, connect


def own_qp(side, **options):
    attr = v.QPInitAttrEx(e.IBV_QPT_RC, None, side.cq, side.cq, None, v.QPCap(8, 8), 0, e.IBV_QP_INIT_ATTR_PD, side.pd)
    return mlx5dv.Mlx5QP(side.pd.context, attr, mlx5dv.Mlx5DVQPInitAttr(**options))


def test_the_query_fills_what_is_asked_for(mlx5):
    with mlx5dv.Mlx5Context(mlx5dv.Mlx5DVContextAttr(), mlx5.name) as ctx:
        attr, mask = ctx.query_mlx5_device(), dve.MLX5DV_CONTEXT_MASK_DYN_BFREGS
        assert attr.flags & dve.MLX5DV_CONTEXT_FLAGS_CQE_V1 and attr.comp_mask & mask and attr.max_dynamic_bfregs
        assert set(attr.dci_streams_caps) == {"max_log_num_concurent", "max_log_num_errored"}
        assert (ctx.query_mlx5_device(mask).comp_mask, ctx.query_mlx5_device(0).max_dynamic_bfregs) == (mask, 0)


def test_a_timestamp_becomes_the_time_of_day(mlx5, pd):
    cq = v.CQEX(mlx5, v.CqInitAttrEx(wc_flags=e.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP))
    side, qp = Side(pd), pd.create_qp(cq)
    qp.connect(qp.endpoint())
    qp.write(side.mr[:8], side.remote[8:])
    qp.write(side.mr[:8], side.remote[8:], wait=True)
    assert not cq.start_poll()
    assert abs(mlx5dv.Mlx5Context.device_timestamp_to_ns(mlx5, cq.read_timestamp()) - time.time_ns()) < 600 * 10**9


@pytest.mark.parametrize("size", [64, 128])
def test_a_cq_and_a_qp_with_its_attributes_carry_data(mlx5, pd, size):
    a, b = Side(pd), Side(pd)
    own = mlx5dv.Mlx5DVCQInitAttr(dve.MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, cqe_size=size)
    b.cq = mlx5dv.Mlx5CQ(mlx5, v.CqInitAttrEx(), own)
    flags = dve.MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE
    b.qp = own_qp(b, comp_mask=dve.MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, create_flags=flags)
    connect(a, b)
    b.qp.recv(b.mr)
    a.qp.send(b"hello", inline=True)
    assert b.data[: b.reap()[0].byte_len] == b"hello"
    own.cqe_size += 1
    with pytest.raises(v.PyverbsRDMAError, match="does not take the vendor's attributes"):
        mlx5dv.Mlx5CQ(mlx5, v.CqInitAttrEx(), own)


def test_another_device_is_named():
    with pytest.raises(v.ArgumentError, match="shm0 is not an mlx5 device"):
        mlx5dv.Mlx5Context(mlx5dv.Mlx5DVContextAttr(), "shm0")
    with v.open_device("shm0") as ctx:
        side = Side(v.PD(ctx))
        for call in (
            lambda: mlx5dv.create_dci(side.pd, side.cq),
            lambda: mlx5dv.create_dct(side.pd, side.cq, side.pd.create_srq()),
            lambda: mlx5dv.Mlx5CQ(ctx, v.CqInitAttrEx(), None),
            lambda: mlx5dv.Mlx5Context.query_mlx5_port(ctx, 1),
            lambda: mlx5dv.Mlx5Context.device_timestamp_to_ns(ctx, 1),
            lambda: mlx5dv.Mlx5QP.query_lag_port(side.qp),
            lambda: mlx5dv.Mlx5QP.modify_udp_sport(side.qp, 50000),
        ):
            with pytest.raises(v.UnsupportedError, match="is for mlx5 devices, and shm0 is not one"):
                call()


def test_what_is_left_out_says_so():
    def imported(module, name):
        return getattr(importlib.import_module(f"{package.__name__}.{module}"), name)

    with v.open_device("shm0") as ctx:
        side = Side(v.PD(ctx))
        for call, part in [
            (mlx5dv.Mlx5DevxObj, "DevX"),
            (lambda: mlx5dv.Mlx5DVContextAttr(fds=[1]), "DevX"),
            (mlx5dv.Wqe, "raw WQEs"),
            (imported("dr_domain", "DrDomain"), "software steering"),
            (mlx5dv.Mlx5Context.crypto_login, "crypto"),
            (imported("mlx5dv_mkey", "Mlx5Mkey"), "mkeys"),
            (lambda: own_qp(side, comp_mask=4, send_ops_flags=dve.MLX5DV_QP_EX_WITH_MR_LIST), "mkeys"),
            (imported("mlx5_vfio", "Mlx5VfioContext"), "VFIO"),
            (lambda: own_qp(side, comp_mask=1, create_flags=dve.MLX5DV_QP_CREATE_OOO_DP), "out-of-order"),
        ]:
            with pytest.raises(v.UnsupportedError, match=f"mlx5's {part}.* leaves out"):
                call()
    with pytest.raises(AttributeError, match="leaves out"):
        _ = dve.MLX5DV_DR_DOMAIN_TYPE_NIC_RX


def test_the_manual_has_a_row_for_each_part_that_is_left_out():
    table = (ROOT / "docs/guide/mlx5.md").read_text().partition("## What is left out")[2]
    parts = [part for name, part in vars(left_out).items() if name.isupper()]
    assert re.findall(r"^\| (.+?) \|", table, re.MULTILINE)[1:] == parts


def test_flags_in_words():
    assert mlx5dv.qpts_to_str(1 << e.IBV_QPT_RC | 1 << e.IBV_QPT_UD) == "RC, UD (20)"
    assert mlx5dv.context_flags_to_str(5) == "CQE v1, Multi packet WQE allowed (5)"
    assert mlx5dv.dc_type_to_str(dve.MLX5DV_DCTYPE_DCI) == "DCI"
