"""What is assigned in C's way reaches the device."""

import copy
import threading

import pytest

import pyverbs
from pyverbs import enums as e
from pyverbs import rdmav as r
from tests.support.pairs import PATIENCE, Side, connect


def test_a_member_is_its_holders_until_it_is_copied():
    attr = r.rdmav_qp_attr()
    path, route = attr.ah_attr, attr.ah_attr.grh
    route.dgid, attr.ah_attr.grh.sgid_index = "fe80::7", 3  # before is_global, as C programs may
    attr.ah_attr.is_global = path.sl = 1
    other = copy.copy(attr.ah_attr)
    other.grh.sgid_index = 4
    attr.alt_ah_attr = other
    seen = [pyverbs.QPAttr.ah_attr.__get__(attr), pyverbs.QPAttr.alt_ah_attr.__get__(attr)]
    assert [(each.sl, each.sgid_index, each.dgid[-4:]) for each in seen] == [(1, 3, "0007"), (1, 4, "0007")]
    assert (path.is_global, route.sgid_index) == (1, 3)
    with pytest.raises(pyverbs.RangeError, match="sgid_index"):
        route.sgid_index = 256
    with pytest.raises(AttributeError):
        attr.ah_attr.grh.sgid_idx = 1


def test_the_cores_classes_still_return_copies_and_count_as_the_structures():
    attr = pyverbs.QPAttr()
    attr.ah_attr.dlid = 7
    assert attr.ah_attr.dlid == 0
    assert isinstance(attr, r.rdmav_qp_attr)
    assert not isinstance(attr, r.rdmav_qp_cap)


@pytest.mark.parametrize(
    "name", ["ah_attr", "ops_wr", "qp_attr", "qp_init_attr", "qp_init_attr_ex", "send_wr", "wq_init_attr"]
)
def test_the_constructor_has_the_cores_defaults(name):
    kind = getattr(r, f"rdmav_{name}")
    core = kind.__bases__[-1]
    fields = [member for each in core.__mro__ for member in vars(each).values() if hasattr(member, "__set__")]
    fields = [field for field in fields if getattr(field, "__name__", "") not in ("logger", "__class__")]
    assert len(fields) > 5
    assert [repr(field.__get__(kind(), core)) for field in fields] == [
        repr(field.__get__(core(), core)) for field in fields
    ]


def test_a_structure_prints():
    attr = r.rdmav_qp_attr(qkey=77)
    attr.ah_attr.dlid = 78
    assert "qkey=77" in repr(attr)
    assert "dlid=78" in repr(attr.ah_attr)
    assert "wr_id=79" in repr(r.rdmav_send_wr(79))


def test_zeroed_has_no_defaults():
    assert (r.rdmav_qp_init_attr().sq_sig_all, r.rdmav_qp_init_attr.zeroed().sq_sig_all) == (1, 0)
    assert (r.rdmav_send_wr().send_flags, r.rdmav_send_wr.zeroed(wr_id=1).send_flags) == (e.IBV_SEND_SIGNALED, 0)
    with pytest.raises(TypeError, match="no field 'send_qc'"):
        r.rdmav_qp_init_attr(send_qc=None)


@pytest.mark.need("rc")
def test_a_qp_is_made_and_queried(ctx, pd):
    cq = r.rdmav_create_cq(ctx, 128)
    init = r.rdmav_qp_init_attr(send_cq=cq, recv_cq=cq, qp_type=r.RDMAV_QPT_RC, qp_context="mine")
    init.cap.max_send_wr = 77
    init.cap.max_recv_wr = init.cap.max_send_sge = init.cap.max_recv_sge = 1
    qp = r.rdmav_create_qp(pd, init)
    attr, found = r.rdmav_query_qp(qp, r.RDMAV_QP_CAP)
    assert min(init.cap.max_send_wr, attr.cap.max_send_wr) >= 77
    assert (qp.qp_context, qp.state, found.qp_context, found.send_cq) == ("mine", r.RDMAV_QPS_RESET, "mine", cq)
    attr.ah_attr.dlid = 7
    assert attr.ah_attr.dlid == 7
    assert r.rdmav_get_device_name(qp.context.device) == ctx.name


def test_an_srq_is_made(ctx, pd):
    if not ctx.query_device().max_srq:
        pytest.skip(f"{ctx.name} has no SRQs")
    init = r.rdmav_srq_init_attr.zeroed(srq_context="mine")
    init.attr.max_wr, init.attr.max_sge = 77, 1
    srq = r.rdmav_create_srq(pd, init)
    assert r.rdmav_query_srq(srq).max_wr >= 77
    assert (srq.srq_context, srq.context) == ("mine", ctx)


def test_a_request_points_to_its_sges(pair):
    a, b = pair
    a.data[:12] = b"one two six "
    sge, wr = r.rdmav_sge(), r.rdmav_send_wr.zeroed(opcode=r.RDMAV_WR_RDMA_WRITE, num_sge=1)
    wr.sg_list = sge
    sge.addr, sge.length, sge.lkey = a.mr.addr, 4, a.mr.lkey
    wr.wr.rdma.remote_addr, wr.wr.rdma.rkey = b.mr.addr, b.mr.rkey
    for step in range(3):
        r.rdmav_post_send(a.qp, wr)
        wr.wr.rdma.remote_addr += 4
        if step:
            wr.sg_list[0] = r.rdmav_sge(a.mr.addr, 4, a.mr.lkey)
            wr.sg_list[0].addr += 8
        else:
            sge.addr += 4
    a.qp.read(a.mr[16:28], b.remote)
    a.reap()
    assert b.data[:12] == b"one two six "


def written(pair, wr):
    """What `wr` writes to the peer, as an RDMA write."""
    a, b = pair
    b.data[:16] = bytes(16)
    wr.opcode, wr.send_flags = r.RDMAV_WR_RDMA_WRITE, r.RDMAV_SEND_SIGNALED
    wr.set_wr_rdma(b.mr.rkey, b.mr.addr)
    r.rdmav_post_send(a.qp, wr)
    a.reap()
    return bytes(b.data[:16]).rstrip(b"\0")


@pytest.fixture
def two_sges(pair):
    a, _ = pair
    a.data[:8] = b"AAAABBBB"
    return [r.rdmav_sge(a.mr.addr + offset, 4, a.mr.lkey) for offset in (0, 4)]


either_way = pytest.mark.parametrize("make", [r.rdmav_send_wr, r.rdmav_send_wr.zeroed], ids=["constructor", "zeroed"])


@either_way
@pytest.mark.parametrize("listed", [True, False])
def test_only_a_list_on_a_constructed_request_is_copied(pair, two_sges, make, listed):
    sge, requests = two_sges[0], [make(), make()]
    for wr, addr in zip(requests, [each.addr for each in two_sges], strict=True):
        sge.addr = addr
        wr.sg_list = [sge] if listed else sge
    requests[0].sg_list[0].length = 2
    copied = listed and make is r.rdmav_send_wr
    assert [written(pair, wr) for wr in requests] == ([b"AAAA", b"BBBB"] if copied else [b"BB", b"BB"])


@either_way
def test_a_count_that_came_first_is_kept_each_time(pair, two_sges, make):
    wr = make()
    for _ in range(2):
        wr.num_sge = 1
        wr.sg_list = two_sges
        assert written(pair, wr) == b"AAAA"
    wr.sg_list = two_sges[::-1]
    assert written(pair, wr) == b"BBBB"


@either_way
@pytest.mark.parametrize("order", [("num_sge", "sg_list"), ("sg_list", "num_sge")])
@pytest.mark.need("gather")
def test_a_request_grows_and_shrinks_in_either_order(pair, two_sges, make, order):
    wr = make(sg_list=two_sges[:1])
    for count in 2, 1, 2:
        for name in order:
            setattr(wr, name, count if name == "num_sge" else two_sges[:count])
        assert written(pair, wr) == b"AAAABBBB"[: 4 * count]


@either_way
@pytest.mark.need("gather")
def test_a_count_ahead_of_its_sges_loses_none_and_fails_if_posted(pair, two_sges, make):
    wr = make(sg_list=two_sges[:1])
    wr.num_sge = 2
    wr.num_sge = 1
    assert written(pair, wr) == b"AAAA"
    wr.num_sge = 2
    with pytest.raises(pyverbs.PyverbsError, match="lkey"):
        written(pair, wr)
    assert not any(pair[1].data[:16])


@pytest.mark.need("gather")
def test_a_list_resets_a_count_that_only_shortened_the_one_before(pair, two_sges):
    wr = r.rdmav_send_wr(num_sge=2, sg=two_sges)
    wr.num_sge = 1
    wr.sg_list = two_sges
    assert written(pair, wr) == b"AAAABBBB"


def test_sg_is_copied_and_num_sge_is_checked():
    sge = r.rdmav_sge(1, 2, 3)
    wr = r.rdmav_recv_wr(num_sge=1, sg=[sge])
    sge.addr = 9
    assert wr.sg_list[0].addr == 1
    wr.num_sge = 2
    with pytest.raises(pyverbs.BoundsError, match="num_sge is 2"):
        wr.sg_list = [sge]
    longer = r.rdmav_recv_wr(num_sge=1, sg=[sge, sge])
    longer.num_sge = 2
    assert len(longer.sg_list) == 2
    with pytest.raises(pyverbs.BoundsError, match="num_sge is 2"):
        r.rdmav_send_wr(sg_list=[sge], num_sge=2)
    with pytest.raises(pyverbs.ArgumentTypeError, match="sg_list"):
        wr.sg_list = [b"bytes"]


@pytest.mark.need("atomics")
def test_an_atomic(pair):
    a, b = pair
    wr = r.rdmav_send_wr(opcode=r.RDMAV_WR_ATOMIC_CMP_AND_SWP, sg_list=r.rdmav_sge(a.mr.addr, 8, a.mr.lkey))
    wr.wr.atomic.swap, wr.wr.atomic.rkey, wr.wr.atomic.compare_add = 2**64 - 1, b.mr.rkey, 0
    wr.wr.atomic.remote_addr = b.mr.addr + 8
    r.rdmav_post_send(a.qp, wr)
    a.reap()
    assert b.data[:17] == bytes(8) + b"\xff" * 8 + b"\0"


@pytest.mark.need("ud")
def test_a_datagram(pd):
    a, b = (Side(pd, qp_type=e.IBV_QPT_UD) for _ in range(2))
    a.qp.endpoint()
    theirs, a.data[:2] = b.qp.endpoint(), b"hi"
    b.qp.recv(b.mr)
    path = r.rdmav_qp_attr().ah_attr
    path.dlid, path.port_num = theirs.lid, pd.context.port_num
    if not theirs.lid:
        rows = [row for row in pd.context.query_gid_table() if row.gid == theirs.gid and row.port_num == path.port_num]
        path.grh.dgid, path.grh.sgid_index, path.grh.hop_limit, path.is_global = theirs.gid, rows[-1].gid_index, 1, 1
    wr = r.rdmav_send_wr(sg_list=r.rdmav_sge(a.mr.addr, 2, a.mr.lkey))
    wr.wr.ud.remote_qpn = theirs.qp_num
    wr.wr.ud.ah = r.rdmav_create_ah(pd, path)
    wr.wr.ud.remote_qkey = theirs.qkey
    r.rdmav_post_send(a.qp, wr)
    b.reap()
    assert b.data[40:42] == b"hi"


@pytest.mark.parametrize("kind", [r.RDMAV_MW_TYPE_1, r.RDMAV_MW_TYPE_2])
def test_a_bind(ctx, pd, pair, kind):
    if not ctx.query_device().max_mw:
        pytest.skip(f"{ctx.name} has no memory windows")
    a, b = pair
    memory, mw, a.data[:2] = bytearray(8), r.rdmav_alloc_mw(pd, kind), b"hi"
    mr = r.rdmav_reg_mr(pd, memory, 8, r.RDMAV_ACCESS_LOCAL_WRITE | r.RDMAV_ACCESS_MW_BIND)
    bind, wr = r.rdmav_mw_bind.zeroed(send_flags=r.RDMAV_SEND_SIGNALED), r.rdmav_send_wr(opcode=r.RDMAV_WR_BIND_MW)
    if kind == r.RDMAV_MW_TYPE_2:
        wr.bind_mw.rkey, wr.bind_mw.mw = r.rdmav_inc_rkey(r.rdmav_inc_rkey(mw.rkey)), mw
    for info in (bind.bind_info, wr.bind_mw.bind_info):
        info.length, info.addr, info.mr, info.mw_access_flags = 2, mr.addr + 4, mr, r.RDMAV_ACCESS_REMOTE_WRITE
    r.rdmav_bind_mw(b.qp, mw, bind) if kind == r.RDMAV_MW_TYPE_1 else r.rdmav_post_send(b.qp, wr)
    b.reap()
    a.qp.write(a.mr[:2], pyverbs.RemoteBuffer(mr.addr + 4, 2, wr.bind_mw.rkey or mw.rkey))
    a.reap()
    assert memory == b"\0\0\0\0hi\0\0"


def test_an_sge_is_set_in_either_shape(pd, need):
    need("qp_ex")
    a, b = connect(Side(pd, send_ops=e.IBV_QP_EX_WITH_RDMA_WRITE), Side(pd))
    a.data[:2] = b"hi"
    r.rdmav_wr_start(a.qp)
    for offset, arguments in enumerate([(a.mr.lkey, a.mr.addr, 1), (r.rdmav_sge(a.mr.addr + 1, 1, a.mr.lkey),)]):
        r.rdmav_wr_rdma_write(a.qp, b.mr.rkey, b.mr.addr + offset)
        r.rdmav_wr_set_sge(a.qp, *arguments)
    r.rdmav_wr_complete(a.qp)
    a.qp.read(a.mr[8:10], b.remote, wait=True)  # which completes after the writes, though on EFA it may overtake them
    assert b.data[:2] == b"hi"


def test_moderation_takes_its_structure(ctx, need):
    cq, attr = r.rdmav_create_cq(ctx, 8), r.rdmav_modify_cq_attr()
    with pytest.raises(pyverbs.ArgumentError, match="attr_mask"):
        r.rdmav_modify_cq(cq, attr)
    attr.attr_mask, attr.moderate.cq_period = r.RDMAV_CQ_ATTR_MODERATE, 1 << 16
    with pytest.raises(pyverbs.RangeError, match="cq_period"):
        r.rdmav_modify_cq(cq, attr)


@pytest.fixture
def shared_channel(ctx, pd):
    """A channel, and for each of its three CQs a call that gives it a completion."""
    channel, triggers = r.rdmav_create_comp_channel(ctx), {}
    for name in range(3):
        cq, other = r.rdmav_create_cq(ctx, 8, name, channel, 0), Side(pd)
        ours = Side(pd)
        ours.qp = pd.create_qp(cq)
        connect(ours, other)
        triggers[cq] = lambda a=ours, b=other: a.qp.write(a.mr[:1], b.remote)
    return channel, triggers


@pytest.mark.need("channels")
def test_the_event_names_the_cq_that_fired(shared_channel):
    channel, triggers = shared_channel
    for cq in triggers:
        r.rdmav_req_notify_cq(cq, 0)
    with pytest.raises(TimeoutError):
        r.rdmav_get_cq_event(channel, timeout=0.01)
    for cq, trigger in reversed(triggers.items()):
        trigger()
        assert r.rdmav_get_cq_event(channel, timeout=PATIENCE) is cq


@pytest.mark.need("channels")
def test_an_event_that_another_call_has_read_is_still_given_once(shared_channel):
    channel, triggers = shared_channel
    idle, busy, _ = triggers
    r.rdmav_req_notify_cq(busy, 0)
    triggers[busy]()
    with pytest.raises(pyverbs.PyverbsRDMAError, match="unexpected CQ"):
        r.rdmav_get_cq_event(channel, idle, PATIENCE)
    assert r.rdmav_get_cq_event(channel, timeout=0) is busy
    with pytest.raises(TimeoutError):
        r.rdmav_get_cq_event(channel, timeout=0)


def test_closing_the_channel_ends_the_wait(ctx):
    channel = r.rdmav_create_comp_channel(ctx)
    threading.Timer(0.02, channel.close).start()
    with pytest.raises(pyverbs.ClosedError):
        r.rdmav_get_cq_event(channel)
