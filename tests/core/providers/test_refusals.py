"""Sizes at and past a real provider's limits: what is made works, and a refusal names the size at fault."""

import re

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.support.pairs import Side, connect

pytestmark = pytest.mark.isolated

HUGE = [2**20 + 1, 2**24, 2**28, 2**31, 2**32 - 1]


@pytest.fixture
def cq(ctx):
    return v.CQ(ctx, 16)


@pytest.mark.parametrize("name", ["max_send_sge", "max_recv_sge", "max_inline_data", "max_send_wr", "max_recv_wr"])
def test_an_advertised_size_is_made_or_the_error_says_what_fits(ctx, pd, cq, name):
    limits = ctx.query_device()
    asked = {"sge": limits.max_sge, "wr": min(limits.max_qp_wr, 1 << 15), "data": 4096}[name.rpartition("_")[2]]
    try:
        qp = pd.create_qp(cq, **{name: asked})
    except v.PyverbsRDMAError as error:
        asked = int(re.search(rf"{name} is {asked}, and this QP has room for (\d+)", str(error))[1])
        qp = pd.create_qp(cq, **{name: asked})
        with pytest.raises(v.PyverbsRDMAError, match=name):
            pd.create_qp(cq, **{name: asked + 1})
    assert getattr(qp.query(e.IBV_QP_CAP)[1].cap, name) >= asked


@pytest.mark.need("rc")
def test_the_short_way_gets_every_depth_that_the_long_one_does(ctx, pd, cq):
    depth = min(ctx.query_device().max_qp_wr, 1 << 15)
    while True:
        try:
            v.QP(pd, v.QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=v.QPCap(depth, 128, 4, 4))).close()
            break
        except v.PyverbsRDMAError:
            depth //= 2
    a, b = connect(Side(pd, max_send_wr=depth), Side(pd))
    a.qp.write(a.mr[:8], b.remote, wr_id=3)
    assert (a.reap()[0].wr_id, a.qp.query(e.IBV_QP_CAP)[1].cap.max_send_wr) == (3, depth)


def test_a_qp_may_only_send(pd):
    a, b = connect(Side(pd, max_recv_wr=0), Side(pd))
    b.qp.recv(b.mr)
    a.qp.send(a.mr[:3])
    assert b.reap()[0].byte_len == 3


def test_no_queue_is_sized_by_a_huge_number(ctx, pd, cq):
    most = ctx.query_device()
    for value in [value for value in HUGE if value > max(most.max_srq_wr, most.max_qp_wr)]:
        for name in ("max_wr", "max_sge"):
            with pytest.raises(v.PyverbsRDMAError, match=f"{name} is {value}; the device takes at most"):
                pd.create_srq(**{name: value})
            with pytest.raises(v.PyverbsRDMAError, match=f"{name} is {value}; the device takes at most"):
                v.WQ(ctx, v.WQInitAttr(wq_pd=pd, wq_cq=cq, **{name: value}))


@pytest.mark.parametrize("name", ["max_num_tags", "max_ops"])
def test_nor_is_a_list_of_tags(ctx, pd, need, name):
    need("tag_matching")
    attr = v.SrqInitAttrEx()
    attr.comp_mask = e.IBV_SRQ_INIT_ATTR_TYPE | e.IBV_SRQ_INIT_ATTR_TM
    attr.srq_type, attr.pd, attr.max_num_tags, attr.max_ops = e.IBV_SRQT_TM, pd, 4, 4
    attr.cq = v.CQEX(ctx, v.CqInitAttrEx(wc_flags=e.IBV_WC_EX_WITH_TM_INFO))
    for value in (0, *HUGE):
        setattr(attr, name, value)
        with pytest.raises(v.PyverbsRDMAError, match=f"{name} is {value}; the device takes 1 to"):
            v.SRQ(ctx, attr)


def test_no_array_outgrows_what_libibverbs_has_room_for(ctx, pd, cq, lacks):
    with pytest.raises(v.PyverbsRDMAError, match="number of SGEs is 4096; the device takes at most 4095"):
        pd.advise_mr(e.IBV_ADVISE_MR_ADVICE_PREFETCH, 0, [v.SGE(8, 8, 8)] * 4096)
    if "wq" not in lacks:
        wq = v.WQ(ctx, v.WQInitAttr(wq_pd=pd, wq_cq=cq))
        with pytest.raises(v.PyverbsRDMAError, match="log_ind_tbl_size is 14; the device takes at most 13"):
            v.RwqIndTable(ctx, v.RwqIndTableInitAttr(14, [wq] * 2**14))


def test_memory_that_cannot_be_pinned_names_the_cures_for_a_gpu(run_on_null):
    output = run_on_null("""
        import errno, pyverbs
        null.fail("ibv_reg_mr", errno.EFAULT)
        try:
            pyverbs.MR(pyverbs.PD(pyverbs.open_device()), 1 << 20, 1, address=0x7E00_0000_0000)
        except pyverbs.PyverbsRDMAError as error:
            print(error)
    """)
    assert all(cure in output for cure in ("GPU memory", "DmaBufMR", "nvidia-peermem"))
