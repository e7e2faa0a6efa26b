"""EFA's own verbs, beyond what rdma-core's suite tries."""

import pytest

import pyverbs as v
from pyverbs import enums as e
from pyverbs.providers.efa import efa_enums as dve
from pyverbs.providers.efa import efadv
from tests.support.pairs import PATIENCE, Side

pytestmark = pytest.mark.isolated


@pytest.fixture
def ctx(device):
    with efadv.EfaContext(name=device) as context:
        yield context


def own_cq(ctx, flags):
    return efadv.EfaCQ(ctx, v.CqInitAttrEx(wc_flags=e.IBV_WC_STANDARD_FLAGS), efadv.EfaDVCQInitAttr(flags))


def own_qp(pd, cq, **options):
    attr, own = v.QPInitAttrEx(e.IBV_QPT_DRIVER, None, cq, cq, None, v.QPCap(8, 8), pd=pd), efadv.EfaQPInitAttr()
    attr.comp_mask = e.IBV_QP_INIT_ATTR_PD
    for name, value in options.items():
        setattr(own, name, value)
    return efadv.SRDQPEx(pd.context, attr, own)


def need_cap(ctx, name):
    if not ctx.query_efa_device().device_caps & getattr(dve, f"EFADV_DEVICE_ATTR_CAPS_{name}"):
        pytest.skip(f"this EFA, or its libefa, lacks {name}")


def next_completion(cq):
    for _ in range(PATIENCE * 10**5):
        if not cq.start_poll():
            return cq
    raise AssertionError("nothing completed")


def test_the_device_agrees_with_its_qps(efa, pd):
    attr, qp = efa.query_efa_device(), Side(pd).qp
    qp.endpoint()
    assert qp.max_inline_data == min(attr.inline_buf_size, 64) and qp.max_rdma_size >= attr.max_rdma_size
    for name in ("RDMA_READ", "RDMA_WRITE"):
        has = attr.device_caps & getattr(dve, f"EFADV_DEVICE_ATTR_CAPS_{name}")
        assert bool(has) == bool(qp.send_ops & getattr(e, f"IBV_QP_EX_WITH_{name}"))


def test_the_deepest_queues_can_be_made(efa, pd):
    sends, receives = efadv.EfaDVSQDepthAttr(), efadv.EfaDVRQDepthAttr()
    sends.max_send_sge = receives.max_recv_sge = 1
    try:
        depths = {"max_send_wr": efa.get_max_sq_depth(sends), "max_recv_wr": efa.get_max_rq_depth(receives)}
    except v.UnsupportedError as error:
        assert "libefa lacks efadv_get_max_sq_depth" in str(error)
        pytest.skip(str(error))
    options = {"cq": v.CQ(efa, 1), "max_send_sge": 1, "max_recv_sge": 1}
    assert pd.create_qp(**options, **depths).query(e.IBV_QP_CAP)[0].cap.max_send_wr == depths["max_send_wr"]
    with pytest.raises(v.PyverbsRDMAError, match="max_send_wr"):
        pd.create_qp(**options, max_send_wr=depths["max_send_wr"] + 1)
    with pytest.raises(v.PyverbsRDMAError, match="no queue takes such requests"):
        efa.get_max_rq_depth(efadv.EfaDVRQDepthAttr())


def test_a_sender_is_named_by_its_gid_until_it_has_an_ah(efa, pd):
    need_cap(efa, "CQ_WITH_SGID")
    a, b, cq = Side(v.PD(efa)), Side(pd), own_cq(efa, dve.EFADV_WC_EX_WITH_SGID)
    qp, gid = own_qp(pd, cq), efa.query_gid(1, 0)

    def receive():
        qp.recv(b.mr)
        a.qp.send(a.mr[:1], to=qp.endpoint(), wait=True)
        return next_completion(cq)

    assert receive().read_sgid().gid == gid.gid
    ah = efadv.EfaAH(pd, attr=v.AHAttr(is_global=1, gr=v.GlobalRoute(gid)))
    assert receive().read_sgid() is None and cq.read_slid() == ah.query_efa_ah().ahn
    with pytest.raises(v.ArgumentError, match="EFADV_WC_EX_WITH_IS_UNSOLICITED"):
        cq.is_unsolicited()


def test_an_unsolicited_write_takes_no_receive(efa, pd):
    need_cap(efa, "UNSOLICITED_WRITE_RECV")
    side, cq = Side(pd), own_cq(efa, dve.EFADV_WC_EX_WITH_IS_UNSOLICITED)
    qp = own_qp(pd, cq, flags=dve.EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV)
    qp.connect(qp.endpoint())
    qp.recv(side.mr[64:], wr_id=5)
    qp.write(side.mr[:8], side.remote[8:], imm=1, wait=True)
    assert next_completion(cq).is_unsolicited() and (cq.wr_id, cq.read_byte_len()) == (0, 8)
    qp.send(side.mr[:1], wait=True)
    assert not next_completion(cq).is_unsolicited() and cq.wr_id == 5


def test_hints_need_a_qp_that_takes_them(efa, pd):
    qp = own_qp(pd, v.CQ(efa, 8))
    qp.wr_start()
    qp.wr_send()
    with pytest.raises(v.ArgumentError, match="EFADV_WR_EX_WITH_PROCESSING_HINTS"):
        qp.wr_set_processing_hints(dve.EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE)


def test_another_device_is_named(ctx, pd):
    if "srd_only" in ctx.quirks:
        ctx = efadv.EfaContext(name="shm0")
        pd = v.PD(ctx)
    for call in (
        ctx.query_efa_device,
        lambda: ctx.get_max_sq_depth(efadv.EfaDVSQDepthAttr()),
        lambda: own_cq(ctx, 0),
        lambda: own_qp(pd, v.CQ(ctx, 8)),
        lambda: efadv.SRDQP(pd, v.QPInitAttr(e.IBV_QPT_DRIVER)),
        efadv.EfaMR(pd, 8, e.IBV_ACCESS_LOCAL_WRITE).query,
    ):
        with pytest.raises(v.UnsupportedError, match=f"is for EFA devices, and {ctx.name} is not one"):
            call()


def test_capabilities_in_words():
    assert efadv.dev_cap_to_str(0x103) == "RDMA Read, RNR Retry, ??(100) (103)"
