"""The structures that objects are made and changed with, where the core's class is not yet of C's shape."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pyverbs as v
from pyverbs import libibverbs_enums as e
from pyverbs.rdmav._shape import Member, Nested, Structure, alias, argument, group

__all__ = [
    "rdmav_ah_attr",
    "rdmav_alloc_dm_attr",
    "rdmav_cq_init_attr_ex",
    "rdmav_global_route",
    "rdmav_moderate_cq",
    "rdmav_modify_cq_attr",
    "rdmav_qp_attr",
    "rdmav_qp_cap",
    "rdmav_qp_init_attr",
    "rdmav_qp_init_attr_ex",
    "rdmav_query_device_ex_input",
    "rdmav_rwq_ind_table_init_attr",
    "rdmav_srq_attr",
    "rdmav_srq_init_attr",
    "rdmav_srq_init_attr_ex",
    "rdmav_wq_init_attr",
    "rdmav_xrcd_init_attr",
]

_ROUTE = ("dgid", "flow_label", "sgid_index", "hop_limit", "traffic_class")
_SRQ = ("max_wr", "max_sge", "srq_limit")


class rdmav_global_route(Nested, v.GlobalRoute):
    """struct ibv_global_route."""

    _fields = _ROUTE


def _route_of(path: v.AHAttr) -> v.GlobalRoute:
    """The core hides the route unless is_global is set, which C programs often do last."""
    holder = v.QPAttr()
    holder.ah_attr = path
    copy = holder.ah_attr
    copy.is_global = 1
    return v.GlobalRoute(*(getattr(copy, name) for name in _ROUTE))


def _set_route(path: v.AHAttr, route: v.GlobalRoute) -> None:
    for name in _ROUTE:
        getattr(v.AHAttr, name).__set__(path, getattr(route, name))


class rdmav_ah_attr(Nested, v.AHAttr):
    """struct ibv_ah_attr."""

    _fields = ("dlid", "sl", "src_path_bits", "static_rate", "is_global", "port_num")
    grh = Member(rdmav_global_route, lambda path: _route_of(path.__copy__()), _set_route)

    def __init__(
        self,
        dlid: int = 0,
        sl: int = 0,
        src_path_bits: int = 0,
        static_rate: int = 0,
        is_global: int = 0,
        port_num: int = 1,
        gr: v.GlobalRoute | None = None,
        *,
        grh: v.GlobalRoute | None = None,
    ) -> None:
        route = grh or gr or v.GlobalRoute(hop_limit=0)
        v.AHAttr.__init__(self, dlid, sl, src_path_bits, static_rate, is_global, port_num, route)

    def _assign(self, source: Any) -> None:
        super()._assign(source)
        _set_route(self, _route_of(source))


class rdmav_qp_cap(Nested, v.QPCap):
    """struct ibv_qp_cap."""

    _fields = ("max_send_wr", "max_recv_wr", "max_send_sge", "max_recv_sge", "max_inline_data")


class rdmav_qp_attr(Structure, v.QPAttr):
    """struct ibv_qp_attr."""

    cap: Any = Member(rdmav_qp_cap)
    ah_attr: Any = Member(rdmav_ah_attr)
    alt_ah_attr: Any = Member(rdmav_ah_attr)

    def __init__(
        self,
        qp_state: int = e.IBV_QPS_INIT,
        cur_qp_state: int = e.IBV_QPS_RESET,
        port_num: int = 1,
        path_mtu: int = e.IBV_MTU_1024,
        **fields: Any,
    ) -> None:
        v.QPAttr.__init__(self, qp_state, cur_qp_state, port_num, path_mtu)
        self._fill(fields)


class rdmav_qp_init_attr(Structure, v.QPInitAttr):
    """struct ibv_qp_init_attr."""

    cap: Any = Member(rdmav_qp_cap)

    def __init__(
        self,
        qp_type: int = e.IBV_QPT_UD,
        qp_context: object = None,
        scq: v.CQ | None = None,
        rcq: v.CQ | None = None,
        srq: v.SRQ | None = None,
        cap: v.QPCap | None = None,
        sq_sig_all: int = 1,
        **fields: Any,
    ) -> None:
        v.QPInitAttr.__init__(self, qp_type, qp_context, scq, rcq, srq, cap, sq_sig_all)
        self._fill(fields)


class rdmav_qp_init_attr_ex(Structure, v.QPInitAttrEx):
    """struct ibv_qp_init_attr_ex.

    Attributes:
        rwq_ind_tbl: C's name for `ind_table`.
    """

    cap: Any = Member(rdmav_qp_cap)
    rwq_ind_tbl = alias("ind_table")

    def __init__(
        self,
        qp_type: int = e.IBV_QPT_UD,
        qp_context: object = None,
        scq: v.CQ | None = None,
        rcq: v.CQ | None = None,
        srq: v.SRQ | None = None,
        cap: v.QPCap | None = None,
        sq_sig_all: int = 0,
        comp_mask: int = 0,
        pd: v.PD | None = None,
        xrcd: v.XRCD | None = None,
        create_flags: int = 0,
        max_tso_header: int = 0,
        source_qpn: int = 0,
        hash_conf: v.RxHashConf | None = None,
        ind_table: v.RwqIndTable | None = None,
        send_ops_flags: int = 0,
        **fields: Any,
    ) -> None:
        v.QPInitAttrEx.__init__(self, qp_type, qp_context, scq, rcq, srq, cap, sq_sig_all, comp_mask, pd, xrcd)
        self.create_flags, self.max_tso_header, self.source_qpn = create_flags, max_tso_header, source_qpn
        self.hash_conf, self.ind_table, self.send_ops_flags = hash_conf, ind_table, send_ops_flags
        self._fill(fields)

    @property
    def rx_hash_conf(self) -> v.RxHashConf:
        """C's name for `hash_conf`. Reading it makes an empty one if there is none, so that it can be filled in."""
        if self.hash_conf is None:
            self.hash_conf = v.RxHashConf()
        return self.hash_conf

    @rx_hash_conf.setter
    def rx_hash_conf(self, value: v.RxHashConf) -> None:
        self.hash_conf = value


class rdmav_srq_attr(Nested, v.SrqAttr):
    """struct ibv_srq_attr."""

    _fields = _SRQ


def _set_sizes(init: v.SrqInitAttr, attr: v.SrqAttr) -> None:
    init.max_wr, init.max_sge, init.srq_limit = attr.max_wr, attr.max_sge, attr.srq_limit


class rdmav_srq_init_attr(Structure, v.SrqInitAttr):
    """struct ibv_srq_init_attr."""

    attr = Member(rdmav_srq_attr, lambda init: init, _set_sizes)

    def __init__(self, attr: v.SrqAttr | None = None, **fields: Any) -> None:
        v.SrqInitAttr.__init__(self, attr)
        self._fill(fields)


class rdmav_srq_init_attr_ex(Structure, v.SrqInitAttrEx):
    """struct ibv_srq_init_attr_ex.

    Attributes:
        tm_cap: `max_num_tags` and `max_ops`, nested as in C.
    """

    attr = Member(rdmav_srq_attr, lambda init: init, _set_sizes)
    tm_cap = group(max_num_tags="max_num_tags", max_ops="max_ops")

    def __init__(self, max_wr: int = 100, max_sge: int = 1, srq_limit: int = 0, **fields: Any) -> None:
        v.SrqInitAttrEx.__init__(self, max_wr, max_sge, srq_limit)
        self._fill(fields)


class rdmav_cq_init_attr_ex(Structure, v.CqInitAttrEx):
    """struct ibv_cq_init_attr_ex.

    Attributes:
        channel: C's name for `comp_channel`.
    """

    channel = alias("comp_channel")

    def __init__(
        self,
        cqe: int = 100,
        channel: v.CompChannel | None = None,
        comp_vector: int = 0,
        wc_flags: int = 0,
        comp_mask: int = 0,
        flags: int = 0,
        parent_domain: v.PD | None = None,
        **fields: Any,
    ) -> None:
        v.CqInitAttrEx.__init__(self, cqe, channel, comp_vector, wc_flags, comp_mask, flags, parent_domain)
        self._fill(fields)


@dataclass(slots=True)
class rdmav_moderate_cq:
    """struct ibv_moderate_cq."""

    cq_count: int = 0
    cq_period: int = 0


@dataclass(slots=True)
class rdmav_modify_cq_attr:
    """struct ibv_modify_cq_attr."""

    attr_mask: int = 0
    moderate: rdmav_moderate_cq = field(default_factory=rdmav_moderate_cq)


class rdmav_wq_init_attr(Structure, v.WQInitAttr):
    """struct ibv_wq_init_attr."""

    def __init__(
        self,
        wq_context: object = None,
        wq_pd: v.PD | None = None,
        wq_cq: v.CQ | None = None,
        wq_type: int = e.IBV_WQT_RQ,
        max_wr: int = 100,
        max_sge: int = 1,
        comp_mask: int = 0,
        create_flags: int = 0,
        **fields: Any,
    ) -> None:
        v.WQInitAttr.__init__(self, wq_context, wq_pd, wq_cq, wq_type, max_wr, max_sge, comp_mask, create_flags)
        self._fill(fields)


class rdmav_rwq_ind_table_init_attr(Structure, v.RwqIndTableInitAttr):
    """struct ibv_rwq_ind_table_init_attr.

    Attributes:
        ind_tbl: C's name for `wqs_list`.
    """

    log_ind_tbl_size, wqs_list, comp_mask = argument("log_ind_tbl_size", "wqs_list", "comp_mask")
    ind_tbl = alias("wqs_list")

    def __init__(
        self, log_ind_tbl_size: int = 5, wqs_list: list[v.WQ] | None = None, comp_mask: int = 0, **fields: Any
    ) -> None:
        v.RwqIndTableInitAttr.__init__(self, log_ind_tbl_size, wqs_list, comp_mask)
        self._fill(fields)


class rdmav_xrcd_init_attr(Structure, v.XRCDInitAttr):
    """struct ibv_xrcd_init_attr."""

    def __init__(self, comp_mask: int = 0, oflags: int = 0, fd: int = 0) -> None:
        v.XRCDInitAttr.__init__(self, comp_mask, oflags, fd)


class rdmav_alloc_dm_attr(Structure, v.AllocDmAttr):
    """struct ibv_alloc_dm_attr."""

    def __init__(self, length: int = 0, log_align_req: int = 0, comp_mask: int = 0) -> None:
        v.AllocDmAttr.__init__(self, length, log_align_req, comp_mask)


class rdmav_query_device_ex_input(Structure, v.QueryDeviceExInput):
    """struct ibv_query_device_ex_input."""

    (comp_mask,) = argument("comp_mask")

    def __init__(self, comp_mask: int = 0) -> None:
        v.QueryDeviceExInput.__init__(self, comp_mask)
