"""Creating QPs and CQs with extensions: none is dropped, and one that is not asked for costs no extended verb."""

import pytest

import pyverbs as v
from pyverbs import enums as e
from pyverbs.flow import FlowAttr

UNKNOWN = 1 << 30


@pytest.fixture
def cq(ctx):
    return v.CQ(ctx, 16)


def attributes(cq, **extended):
    return v.QPInitAttrEx(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=v.QPCap(), **extended)


def test_an_unknown_bit_is_refused_in_every_mask(ctx, pd, cq):
    srq = v.SrqInitAttrEx()
    srq.comp_mask = UNKNOWN
    poll = v.PollCqAttr()
    poll.comp_mask = UNKNOWN
    calls = [
        lambda: pd.create_qp(cq, create_flags=UNKNOWN),
        lambda: pd.create_qp(cq, send_ops=UNKNOWN),
        lambda: v.create_qp_expanded(pd, attributes(cq), ext_mask=UNKNOWN),
        lambda: v.QP(ctx, attributes(cq, pd=pd, comp_mask=e.IBV_QP_INIT_ATTR_PD | UNKNOWN)),
        lambda: v.CQEX(ctx, v.CqInitAttrEx(comp_mask=UNKNOWN)),
        lambda: v.CQEX(ctx, v.CqInitAttrEx(wc_flags=UNKNOWN)),
        lambda: v.CQEX(ctx, v.CqInitAttrEx(comp_mask=e.IBV_CQ_INIT_ATTR_MASK_FLAGS, flags=UNKNOWN)),
        lambda: v.CQEX(ctx, v.CqInitAttrEx()).start_poll(poll),
        lambda: v.SRQ(ctx, srq),
        lambda: v.WQ(ctx, v.WQInitAttr(wq_pd=pd, wq_cq=cq, comp_mask=UNKNOWN)),
        lambda: v.RwqIndTable(ctx, v.RwqIndTableInitAttr(comp_mask=UNKNOWN)),
        lambda: v.XRCD(ctx, v.XRCDInitAttr(UNKNOWN, 0, -1)),
        lambda: v.DM(ctx, v.AllocDmAttr(64, comp_mask=UNKNOWN)),
        lambda: v.ParentDomain(ctx, v.ParentDomainInitAttr(pd, comp_mask=UNKNOWN)),
        lambda: ctx.query_device_ex(v.QueryDeviceExInput(UNKNOWN)),
        lambda: ctx.query_rt_values_ex(UNKNOWN),
        lambda: v.Flow(pd.create_qp(cq), FlowAttr(comp_mask=UNKNOWN)),
        lambda: pd.create_qp(cq).set_ece(v.ECE(comp_mask=UNKNOWN)),
        lambda: pd.create_qp(cq).modify_rate_limit(v.QPRateLimitAttr(comp_mask=UNKNOWN)),
    ]
    for call in calls:
        with pytest.raises(v.UnsupportedError, match="0x40000000"):
            call()


@pytest.mark.need("rc")
def test_the_mask_decides_what_counts(pd, cq, need):
    need("qp_ex")
    attr = attributes(cq, send_ops_flags=e.IBV_QP_EX_WITH_SEND, create_flags=UNKNOWN)
    assert type(v.create_qp_expanded(pd, attr, ext_mask=0)) is v.QP
    assert type(v.create_qp_expanded(pd, attr, ext_mask=e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) is v.QPEx
    assert type(pd.create_qp(cq, send_ops=e.IBV_QP_EX_WITH_SEND)) is v.QPEx


def test_a_bit_without_its_member_is_explained(ctx, cq):
    with pytest.raises(v.PyverbsRDMAError, match="IBV_QP_INIT_ATTR_PD, but pd is None"):
        v.QP(ctx, attributes(cq, comp_mask=e.IBV_QP_INIT_ATTR_PD))


def tag_matching_srq(pd, cq):
    attr = v.SrqInitAttrEx()
    attr.comp_mask = e.IBV_SRQ_INIT_ATTR_TYPE | e.IBV_SRQ_INIT_ATTR_PD | e.IBV_SRQ_INIT_ATTR_CQ | e.IBV_SRQ_INIT_ATTR_TM
    attr.srq_type, attr.pd, attr.cq, attr.max_num_tags, attr.max_ops = e.IBV_SRQT_TM, pd, cq, 4, 4
    if "tag_matching" in pd.context.extensions:
        attr.cq = v.CQEX(pd.context, v.CqInitAttrEx(wc_flags=e.IBV_WC_EX_WITH_TM_INFO))
    return v.SRQ(pd.context, attr)


def segmenting_qp(pd, cq):
    kind = e.IBV_QPT_RAW_PACKET if "raw_packet" in pd.context.extensions else e.IBV_QPT_UD
    return pd.create_qp(cq, qp_type=kind, max_tso_header=64)


USES = {
    "tso": ("TSO", segmenting_qp),
    "source_qpn": ("SOURCE_QPN", lambda pd, cq: pd.create_qp(cq, source_qpn=pd.create_qp(cq).qp_num)),
    "pci_write_end_padding": (
        "PCI_WRITE_END_PADDING",
        lambda pd, cq: pd.create_qp(cq, create_flags=e.IBV_QP_CREATE_PCI_WRITE_END_PADDING),
    ),
    "raw_packet": ("Raw Packet", lambda pd, cq: pd.create_qp(cq, qp_type=e.IBV_QPT_RAW_PACKET)),
    "tag_matching": ("IBV_SRQT_TM", tag_matching_srq),
    "cq_moderation": ("CQ moderation", lambda pd, cq: cq.moderate(4, 4)),
    "ece": ("ECE", lambda pd, cq: (qp := pd.create_qp(cq)).set_ece(qp.query_ece())),
    "device_memory": ("device memory", lambda pd, cq: v.DM(pd.context, v.AllocDmAttr(64))),
    "odp": ("on-demand paging", lambda pd, cq: v.MR(pd, 64, e.IBV_ACCESS_ON_DEMAND)),
}


def test_what_negotiation_leaves_out_is_refused_by_name(ctx, pd, cq, lacks):
    offered = ctx.negotiate(USES)
    for name, (words, use) in USES.items():
        if name in offered:
            use(pd, cq)
        else:
            # Where the device lacks the type of QP too, that is the cause to name.
            with pytest.raises(v.UnsupportedError, match=words + "|lacks UD QPs" * ("ud" in lacks)):
                use(pd, cq)


def test_without_extensions_an_old_library_does(run_on_null):
    output = run_on_null("""
        import pyverbs as v
        from pyverbs import enums as e
        ctx = v.open_device()
        pd, cq = v.PD(ctx), v.CQEX(ctx, v.CqInitAttrEx(wc_flags=e.IBV_WC_STANDARD_FLAGS))
        attr = v.QPInitAttrEx(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=v.QPCap(), comp_mask=e.IBV_QP_INIT_ATTR_PD, pd=pd)
        made = [v.QP(ctx, attr), v.create_qp_expanded(pd, attr), pd.create_qp(cq)]
        print(null.calls()["ibv_create_qp"][0], ctx.query_device_ex().orig_attr.phys_port_cnt)
        try:
            pd.create_qp(cq, send_ops=e.IBV_QP_EX_WITH_SEND)
        except v.UnsupportedError as error:
            print(error)
    """)
    assert output.startswith("3 1\nFailed to create QP: this host's libibverbs lacks IBV_QP_EX_WITH_SEND")
