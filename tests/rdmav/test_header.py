"""Every structure and function of verbs.h, against its rdmav_ namesake. docs/guide/rdmav.md lists what is left out."""

import functools
import re

import pytest

from pyverbs import rdmav
from tests.compat.signatures import signature
from tests.rdmav import header

UNBOUND = "counter|flow_action|^td|_td$|null_mr|open_qp|qp_open|reg_mr_iova|init_ah_from_wc|resolve_eth|context_ops"
NEWER = "flush|dmah|_mr_ex|port_speed|export_dmabuf|comp_cntr|alloc_buf|free_buf|^buf$|buf_mr|mult_to"
OF_ANOTHER_SHAPE = "^flow_|^async_event$|^values_ex$|^parent_domain_init_attr$"
HELD_ONLY = {"tm_cap"}  # its members are checked where it lies
THE_LIBRARYS_OWN = re.compile(
    r"(qp_base\.)?(mutex|cond|refcnt|abi_compat|\w*events_completed|handle|comp_mask|ind_tbl_\w+|_?ops\b.*)"
)
LEFT_OUT = {
    "send_wr": {"tso.hdr", "tso.hdr_sz", "tso.mss"},
    "context": {"async_fd"},
    "device": {"dev_name", "dev_path", "ibdev_path"},
    "wq": {"wq_type"},
    "rwq_ind_table": {"context"},
    "flow": {"context"},
}
# What a program fills in. The rest it only reads.
FILLED = re.compile(r"_wr$|^sge$|init_attr|^(ah|qp|srq|wq|alloc_dm|modify_cq|poll_cq|qp_rate_limit)_attr$|_input$")
FILLED_TOO = {"global_route", "qp_cap", "mw_bind", "mw_bind_info", "data_buf", "ece", "rx_hash_conf", "moderate_cq"}

BOUND = [
    name
    for name in header.STRUCTURES
    if not re.search(f"{UNBOUND}|{NEWER}|{OF_ANOTHER_SHAPE}", name) and name not in HELD_ONLY
]
HANDLES = [name for name in BOUND if hasattr(getattr(rdmav, f"rdmav_{name}", None), "closed")]


def paths(name):
    return {path: kind for path, kind in header.members(name).items() if path not in LEFT_OUT.get(name, ())}


def follow(thing, path):
    return functools.reduce(getattr, filter(None, path.replace("global.", "global_.").split(".")), thing)


def is_number(kind):
    return bool(re.fullmatch(r"u?int\d*(_t)?|__be\d+|size_t|unsigned( int)?|enum \w+", kind))


def test_the_header_was_understood():
    assert len(BOUND) > 55
    assert len(header.FUNCTIONS) > 150
    assert header.members("send_wr")["bind_mw.bind_info.mw_access_flags"] == "unsigned int"
    assert header.FUNCTIONS["wr_set_sge"] == ["qp", "lkey", "addr", "length"]


@pytest.mark.parametrize("name", [name for name in BOUND if FILLED.search(name) or name in FILLED_TOO])
def test_each_member_that_a_program_fills_in_keeps_its_own_value(name):
    structure, members = getattr(rdmav, f"rdmav_{name}")(), paths(name)
    unions = ("wr.atomic.remote_addr", "wr.atomic.rkey", "bind_mw.rkey", "invalidate_rkey")
    numbers = [
        path for path, kind in members.items() if is_number(kind) and ".dgid." not in path and path[:5] != "dgid."
    ]
    for batch in ([path for path in numbers if path not in unions], [path for path in numbers if path in unions[:2]]):
        values = {path: 1 + index % 19 for index, path in enumerate(batch)}
        for path, value in values.items():
            holder, _, member = path.rpartition(".")
            setattr(follow(structure, holder), member, value)
        assert {path: follow(structure, path) for path in values} == values
    if "sg_list" in dir(structure):
        structure.sg_list = [rdmav.rdmav_sge()] * 20
    for path in members:
        holder, _, member = path.partition(".raw")[0].partition(".global.")[0].rpartition(".")
        setattr(follow(structure, holder), member, getattr(follow(structure, holder), member))
    with pytest.raises(AttributeError):
        structure.misspelt = 1


@pytest.mark.parametrize("name", [name for name in BOUND if not FILLED.search(name) and name not in FILLED_TOO])
def test_each_member_that_a_program_reads_is_there(name):
    kind = getattr(rdmav, f"rdmav_{name}")
    if name in HANDLES:
        wanted = {path.partition(".")[0] for path in paths(name) if not THE_LIBRARYS_OWN.fullmatch(path)}
        assert [member for member in wanted if not hasattr(kind, member)] == []
        return
    structure = kind.__new__(kind)
    for path in paths(name):
        if not THE_LIBRARYS_OWN.fullmatch(path) and not re.match(r"[sd]gid\.", path):  # which are text
            assert isinstance(follow(structure, path), int | str | bytes | None), path


# What C returns through a pointer.
RETURNED = {
    "get_device_list": "num_devices",
    "get_async_event": "event",
    "get_cq_event": "cq cq_context",
    "get_srq_num": "srq_num",
    "memcpy_from_dm": "host_addr",
    "poll_cq": "wc",
    "query_device": "device_attr",
    "query_device_ex": "attr",
    "query_ece": "ece",
    "query_gid": "gid",
    "query_gid_ex": "entry",
    "query_gid_table": "entries",
    "query_pkey": "pkey",
    "query_port": "port_attr",
    "query_qp": "attr init_attr",
    "query_rt_values_ex": "values",
    "query_srq": "srq_attr",
    "wc_read_tm_info": "tm_info",
}
# Our name for an argument, where it is not C's.
CALLED = {
    "advice": "advise",
    "attr": "qp_attr cq_count",
    "attr_mask": "comp_mask",
    "bad_op": "bad_wr",
    "bad_recv_wr": "bad_wr",
    "host_addr": "data",
    "imm_data": "data",
    "input": "ex_input",
    "lkey": "sge",
    "nevents": "num_events",
    "op": "wr",
    "recv_wr": "wr",
    "remote_qkey": "remote_rkey",
    "srq_attr": "attr",
    "srq_attr_mask": "comp_mask",
    "type": "mw_type",
}


@pytest.mark.parametrize("name", [name for name in header.FUNCTIONS if not re.search(f"{UNBOUND}|{NEWER}", name)])
def test_each_function_takes_the_arguments_of_c_in_their_order(name):
    theirs = [argument for argument in header.FUNCTIONS[name] if argument not in RETURNED.get(name, "").split()]
    ours = list(signature(getattr(rdmav, f"rdmav_{name}")).bind(*theirs).arguments.items())
    assert [(our, their) for our, their in ours[1:] if our not in (their, *CALLED.get(their, "").split())] == []
