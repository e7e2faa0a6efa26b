"""Making, changing and destroying queues, and what addresses them."""

import pyverbs as _v
from pyverbs._support.checks import instance as _checked
from pyverbs.flow import FlowAttr as _FlowAttr
from pyverbs.libibverbs_enums import IBV_CQ_ATTR_MODERATE as _MODERATE
from pyverbs.rdmav import _attributes

rdmav_destroy_comp_channel = _v.CompChannel.close
rdmav_get_cq_event = _v.CompChannel.get_cq_event
rdmav_ack_cq_events = _v.CQ.ack_events
rdmav_resize_cq = _v.CQ.resize
rdmav_destroy_cq = _v.CQ.close
rdmav_create_qp_expanded = _v.create_qp_expanded
rdmav_modify_qp = _v.QP.modify
rdmav_modify_qp_rate_limit = _v.QP.modify_rate_limit
rdmav_query_qp_data_in_order = _v.QP.query_data_in_order
rdmav_query_ece = _v.QP.query_ece
rdmav_set_ece = _v.QP.set_ece
rdmav_attach_mcast = _v.QP.attach_mcast
rdmav_detach_mcast = _v.QP.detach_mcast
rdmav_destroy_qp = _v.QP.close
rdmav_modify_srq = _v.SRQ.modify
rdmav_query_srq = _v.SRQ.query
rdmav_get_srq_num = _v.SRQ.get_srq_num
rdmav_destroy_srq = _v.SRQ.close
rdmav_modify_wq = _v.WQ.modify
rdmav_destroy_wq = _v.WQ.close
rdmav_destroy_rwq_ind_table = _v.RwqIndTable.close
rdmav_close_xrcd = _v.XRCD.close
rdmav_destroy_ah = _v.AH.close
rdmav_destroy_flow = _v.Flow.close


def rdmav_create_comp_channel(context: _v.Context) -> _v.CompChannel:
    """Returns a channel for rdmav_create_cq(). Its `fd` is readable when one of its CQs has an event."""
    return _v.CompChannel(context)


def rdmav_create_cq(
    context: _v.Context,
    cqe: int,
    cq_context: object = None,
    channel: _v.CompChannel | None = None,
    comp_vector: int = 0,
) -> _v.CQ:
    """Returns a CQ with room for at least `cqe` completions. `cq_context` may be any object."""
    return _v.CQ(context, cqe, cq_context, channel, comp_vector)


def rdmav_create_cq_ex(context: _v.Context, cq_attr: _v.CqInitAttrEx) -> _v.CQEX:
    """Returns a CQ whose completions have the fields in `cq_attr.wc_flags`, for rdmav_start_poll()."""
    return _v.CQEX(context, cq_attr)


def rdmav_cq_ex_to_cq(cq: _v.CQEX) -> _v.CQ:
    """Returns `cq` itself: an extended CQ already does all that a plain one does."""
    return _checked(cq, _v.CQEX, "cq")


def rdmav_modify_cq(
    cq: _v.CQ, /, cq_count: _attributes.rdmav_modify_cq_attr | int, cq_period: int | None = None
) -> None:
    """Takes C's (cq, attr), or (cq, cq_count, cq_period)."""
    if not isinstance(attr := cq_count, _attributes.rdmav_modify_cq_attr):
        _v.CQ.moderate(cq, attr, cq_period)  # type: ignore[arg-type]
    elif attr.attr_mask != _MODERATE or cq_period is not None:
        raise _v.ArgumentError("attr_mask must be RDMAV_CQ_ATTR_MODERATE, and the period goes in attr.moderate")
    else:
        _v.CQ.moderate(cq, attr.moderate.cq_count, attr.moderate.cq_period)


def rdmav_query_qp(qp: _v.QP, /, attr_mask: int) -> tuple[_attributes.rdmav_qp_attr, _attributes.rdmav_qp_init_attr]:
    """Returns (attr, init_attr), with at least the attributes in `attr_mask`."""
    attr, init = _v.QP.query(qp, attr_mask)
    init.qp_context = qp.qp_context
    return _attributes.rdmav_qp_attr.zeroed(**_fields(attr)), _attributes.rdmav_qp_init_attr.zeroed(**_fields(init))


def _fields(structure: object) -> dict[str, object]:
    return {name: getattr(structure, name) for name, kind in vars(type(structure)).items() if hasattr(kind, "__set__")}


def rdmav_create_qp(pd: _v.PD, qp_init_attr: _v.QPInitAttr) -> _v.QP:
    """Returns a QP in the state RESET, and writes the sizes that the device gave to `qp_init_attr.cap`."""
    return _v.QP(pd, qp_init_attr)


def rdmav_create_qp_ex(context: _v.Context, qp_init_attr_ex: _v.QPInitAttrEx) -> _v.QPEx:
    """As rdmav_create_qp(), with the extensions that `comp_mask` names. The QP takes the rdmav_wr_*() calls."""
    return _v.QPEx(context, qp_init_attr_ex)


def rdmav_qp_to_qp_ex(qp: _v.QP) -> _v.QPEx:
    """Returns `qp` itself, if rdmav_create_qp_ex() made it. Any other raises ArgumentTypeError."""
    return _checked(qp, _v.QPEx, "qp, made by rdmav_create_qp_ex(),")


def rdmav_create_srq(pd: _v.PD, srq_init_attr: _v.SrqInitAttr) -> _v.SRQ:
    """Returns a receive queue for QPs to share, and writes the sizes that the device gave to `srq_init_attr`."""
    return _v.SRQ(pd, srq_init_attr)


def rdmav_create_srq_ex(context: _v.Context, srq_init_attr_ex: _v.SrqInitAttrEx) -> _v.SRQ:
    """As rdmav_create_srq(), and for XRC and tag matching too."""
    return _v.SRQ(context, srq_init_attr_ex)


def rdmav_create_wq(context: _v.Context, wq_init_attr: _v.WQInitAttr) -> _v.WQ:
    """Returns a receive queue for RSS, in the state RESET. rdmav_modify_wq() makes it ready."""
    return _v.WQ(context, wq_init_attr)


def rdmav_create_rwq_ind_table(context: _v.Context, init_attr: _v.RwqIndTableInitAttr) -> _v.RwqIndTable:
    """Returns the table of WQs that an RSS QP chooses from. It needs 2 ** log_ind_tbl_size of them."""
    return _v.RwqIndTable(context, init_attr)


def rdmav_open_xrcd(context: _v.Context, xrcd_init_attr: _v.XRCDInitAttr) -> _v.XRCD:
    """Returns the XRC domain of the file `xrcd_init_attr.fd`, which processes share, or for -1 a private one."""
    return _v.XRCD(context, xrcd_init_attr)


def rdmav_create_ah(pd: _v.PD, attr: _v.AHAttr) -> _v.AH:
    """Returns the handle by which UD QPs of `pd` send along a path. On RoCE, `attr` must be global."""
    return _v.AH(pd, attr=attr)


def rdmav_create_ah_from_wc(pd: _v.PD, wc: _v.WC, grh: _v.GRH | bytes | None, port_num: int) -> _v.AH:
    """Returns the handle that answers a datagram. `grh` is the first 40 bytes of its receive buffer."""
    return _v.AH(pd, wc=wc, grh=grh, port_num=port_num)


def rdmav_create_flow(qp: _v.QP, flow: _FlowAttr) -> _v.Flow:
    """Steers the packets that match `flow` to `qp`, until the result is destroyed or collected."""
    return _v.Flow(qp, flow)
