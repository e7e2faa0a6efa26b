"""Mistakes that C reports with a bare errno: the error names the cause and the cure."""

import mmap
import os
import resource

import pytest

import pyverbs as v
from pyverbs import enums as e

pytestmark = pytest.mark.isolated

NOBODY = 65534


@pytest.mark.need("endpoints")
def test_a_wrong_gid_index(world):
    qp, ctx = world.pd.create_qp(world.cq), world.ctx
    used = {entry.gid_index for entry in ctx.query_gid_table() if entry.port_num == world.port}
    unused = max(set(range(256)) - used)
    for call in (
        lambda: v.GlobalRoute(sgid_index=257),
        lambda: setattr(world.path, "sgid_index", 257),
        lambda: qp.endpoint(gid_index=257),
        lambda: qp.connect(world.endpoint, gid_index=257),
    ):
        with pytest.raises(v.RangeError, match=r"gid_index must be between 0 and 255, not 257"):
            call()
    route = v.GlobalRoute(ctx.query_gid(world.port, min(used)), sgid_index=unused)
    path = v.AHAttr(dlid=world.path.dlid, is_global=1, port_num=world.port, gr=route)
    attr = world.qp.query(e.IBV_QP_AV | e.IBV_QP_PATH_MTU)[0]
    attr.ah_attr, attr.port_num = path, world.port
    for call in (
        lambda: qp.endpoint(gid_index=unused),
        lambda: qp.connect(world.endpoint, gid_index=unused),
        lambda: ctx.query_gid_ex(world.port, unused),
        lambda: v.AH(world.pd, attr=path),
        *[lambda: qp.to_rtr(attr)] * (qp.transport == "RC"),  # SRD has no path of its own
    ):
        with pytest.raises(v.PyverbsRDMAError, match=rf"{unused}.*those in use: {min(used)} "):
            call()
    qp.connect(qp.endpoint())
    assert qp.qp_state == e.IBV_QPS_RTS


@pytest.fixture
def unprivileged(device):
    """Root has no limit on locked memory."""
    v.get_device_list()  # loads the libraries while their folders can be read
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    yield
    os.seteuid(user)


def test_a_low_limit_on_locked_memory(device, unprivileged):
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 << 10, 64 << 10))
    pd = v.PD(v.open_device(device))
    buffer = mmap.mmap(-1, 1 << 20)
    try:
        pd.register(buffer)
    except v.PyverbsRDMAError as error:
        assert "1 MiB: RLIMIT_MEMLOCK is 64 KiB" in str(error)
        assert "ulimit -l" in str(error)
    else:
        pytest.skip("the device pins no memory, so it has no memlock limit")
    buffer.close()
    assert len(pd.register(bytearray(8))) == 8


@pytest.mark.need("endpoints")
def test_a_post_before_the_qp_is_ready(world):
    qp = world.pd.create_qp(world.cq)
    for call, cure in (
        (lambda: qp.send(world.local), "to_rts"),
        (lambda: qp.post_send(v.SendWR()), "to_rts"),
        (lambda: qp.post_recv(v.RecvWR()), "to_init"),
    ):
        with pytest.raises(v.PyverbsRDMAError, match=rf"state RESET; call qp.connect\(\).*{cure}"):
            call()
    qp.endpoint()
    with pytest.raises(v.PyverbsRDMAError, match="state INIT" if qp.transport == "RC" else "state RTR"):
        qp.write(world.local, world.remote)


def test_bad_access_flags(pd):
    for access, cure in (
        (e.IBV_ACCESS_REMOTE_WRITE, "add IBV_ACCESS_LOCAL_WRITE"),
        (e.IBV_ACCESS_REMOTE_ATOMIC, "add IBV_ACCESS_LOCAL_WRITE"),
        (1 << 18, "bits that mean nothing"),
    ):
        with pytest.raises(v.PyverbsRDMAError, match=cure):
            v.MR(pd, 8, access)


def test_oversized_queues(world):
    limits = world.ctx.query_device()
    for side in ("send", "recv"):
        for name, most in ((f"max_{side}_wr", limits.max_qp_wr), (f"max_{side}_sge", limits.max_sge)):
            for asked in (16 * most, 2**32 - 1):  # EFA's receive queues are 8 times as deep as it says
                with pytest.raises(v.PyverbsRDMAError, match=f"{name} is {asked}; the device takes at most {most}"):
                    world.pd.create_qp(world.cq, **{name: asked})
    with pytest.raises(v.PyverbsRDMAError, match=r"max_inline_data.*ask for less"):
        world.pd.create_qp(world.cq, max_inline_data=1 << 20)
    with pytest.raises(v.PyverbsRDMAError, match=f"the device takes 1 to {limits.max_cqe}"):
        v.CQ(world.ctx, limits.max_cqe + 1)


@pytest.mark.need("endpoints")
def test_a_wrong_transition(world):
    qp = world.pd.create_qp(world.cq)
    with pytest.raises(v.PyverbsRDMAError, match=r"from RESET to INIT.*IBV_QP_PORT"):
        qp.modify(v.QPAttr(), e.IBV_QP_STATE)


def test_objects_of_two_contexts(world, ctx):
    with pytest.raises(v.PyverbsError, match="different Contexts"):
        world.pd.create_qp(v.CQ(ctx, 1))
    with pytest.raises(v.PyverbsError, match="different Contexts"):
        v.CQ(ctx, 1, channel=world.channel)


def test_an_implicit_mr_without_on_demand_paging(pd):
    with pytest.raises(v.PyverbsRDMAError, match=r"implicit MR.*IBV_ACCESS_ON_DEMAND"):
        v.MR(pd, implicit=True)
