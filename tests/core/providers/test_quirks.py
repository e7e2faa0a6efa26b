"""Each row of the table of providers, on a null device that behaves as the row says."""

import subprocess
import sys
import textwrap

import pytest

import pyverbs
from pyverbs._core.providers.quirks import TABLE, VENDORS, of_device
from tests.core.providers import test_srd
from tests.support.interpreters import ROOT

VENDOR_IDS = {name: number for number, name in VENDORS.items()}
SETUP = """
    import errno
    from pyverbs import *
    from pyverbs import enums as e

    ctx = open_device()
    pd, cq, out = PD(ctx), CQ(ctx, 64), Completions(8)
    mr = pd.register(bytearray(64))
    remote = RemoteBuffer(4096, 64, 7)

    def connected(**options):
        qp = pd.create_qp(cq, **options)
        if "cm_only" in ctx.quirks:  # the steps of RDMA CM
            qp.to_init(QPAttr())
            qp.modify(QPAttr(e.IBV_QPS_RTS), 0)
        else:
            qp.connect(Endpoint(33, lid=7, flags=1), keepalive=0, grace=0)
        return qp

    def refusal(call, *arguments, **keywords):
        try:
            call(*arguments, **keywords)
        except PyverbsError as error:
            return error
        raise AssertionError(f"{call} did not raise")
"""


@pytest.fixture
def run(request, run_on_null):
    """run(source, behave=the row) asserts on the first provider of the row that the test is named for."""
    row = request.node.originalname.removeprefix("test_")
    provider = TABLE[row].providers.split()[0]
    vendor = VENDOR_IDS["cxgb4" if provider == "iwarp" else provider]

    def run(source, behave=(row,), before=""):
        iwarp = provider in ("iwarp", "siw", "cxgb4")
        start = f"null.set_provider({vendor}, iwarp={iwarp}); null.behave(*{behave!r})\n{before}"
        return run_on_null(start, SETUP, f"assert {row!r} in ctx.quirks", source)

    return run


def test_every_row_has_its_test_and_known_providers():
    """The null device has no ibv_wr_*(), so libefa judges EFA's own rows, and soft-RoCE one: see test_accounting.py."""
    assert {f"test_{row}" for row in TABLE} - {*globals(), *vars(test_srd)} == {"test_wr_lists_broken"}
    assert {name for row in TABLE.values() for name in row.providers.split()} <= {*VENDOR_IDS, "iwarp"}


def test_a_device_gets_the_rows_of_its_vendor_and_its_transport():
    intel = VENDOR_IDS["irdma"]
    assert "cm_only" not in of_device(intel, False, "rocep1s0") and "cm_only" in of_device(intel, True, "iwp1s0")
    assert "read_needs_remote_write" not in of_device(VENDOR_IDS["siw"], True, "siw0")
    assert of_device(0, False, "mana_0") == of_device(VENDOR_IDS["mana"], False, "roceP1") != {}
    assert of_device(0, False, "null0") == {}


def test_trusts_sizes(run):
    run("""
        for huge in (2**20 + 1, 2**31, 2**32 - 1):
            for name in ("max_send_wr", "max_recv_wr", "max_send_sge", "max_recv_sge", "max_inline_data"):
                assert f"{name} is {huge}" in str(refusal(pd.create_qp, cq, **{name: huge}))
                attr = QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(**{name: huge}))
                assert f"{name} is {huge}" in str(refusal(QP, pd, attr))
            assert f"max_wr is {huge}" in str(refusal(pd.create_srq, max_wr=huge))
        assert "cqe is 2097152" in str(refusal(CQ, ctx, 2**21)) and "cqe is 2097152" in str(refusal(cq.resize, 2**21))
        assert "comp_vector is 1" in str(refusal(CQ, ctx, 1, comp_vector=1))
        for port in (0, 255):
            qp, attr = pd.create_qp(cq), QPAttr()
            assert f"port_num is {port}" in str(refusal(qp.to_init, QPAttr(port_num=port)))
            assert f"no port {port}" in str(refusal(AH, pd, attr=AHAttr(dlid=1, port_num=port)))
            assert "no address of this port" in str(refusal(AH, pd, wc=WC(), port_num=port))
            attr.ah_attr = attr.alt_ah_attr = AHAttr(dlid=1, port_num=port)
            assert f"no port {port}" in str(refusal(qp.to_rtr, attr))
            assert f"no port {port}" in str(refusal(connected().modify, attr, e.IBV_QP_ALT_PATH))
    """)


def test_silent_refusals(run):
    run("""
        import ctypes
        stale = ctypes.CDLL(None).close
        for call in (lambda: CQ(ctx, 5000), lambda: pd.create_qp(cq, max_send_wr=5000)):
            stale(-1)
            assert refusal(call).error_code == errno.EINVAL
        stale(-1)
        assert CQ(ctx, 4096).cqe == 4096  # without the spare entries
    """)


def test_shared_slot(run):
    run("""
        error = refusal(pd.create_qp, cq, max_send_sge=ctx.query_device().max_sge)
        assert "max_send_sge is 16, and this QP has room for 11" in str(error), error
        error = refusal(pd.create_qp, cq, max_inline_data=49)
        assert "max_inline_data is 49, and this QP has room for 48" in str(error), error
        assert pd.create_qp(cq, max_send_sge=11).max_inline_data == 0
    """)


def test_rounds_depth_up(run):
    run("""
        cq = CQ(ctx, 2048)
        qp = connected(max_send_wr=1024)
        qp.recv(mr)
        refusal(cq.wait, out, 0)
        assert null.calls()["post_send"].total == 1  # the probe
        cq.poll()
        for _ in range(1024):
            qp.write(mr, remote)
        assert qp.max_inline_data == 64
        assert "max_send_wr is 1025, and this QP has room for 1024" in str(refusal(connected, max_send_wr=1025))
    """)


def test_no_empty_queues(run):
    run("""
        qp = connected(max_recv_wr=0)
        qp.write(mr, remote)
        assert isinstance(refusal(qp.recv, mr), QueueFullError)
        assert QP(pd, QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(0, 0))).qp_num
    """)


@pytest.mark.parametrize("code", ["EOPNOTSUPP", "ENOSYS"])
@pytest.mark.parametrize("sign", ["+", "-"])
def test_no_resize_cq(run, sign, code):
    source = f"""
        null.fail("ibv_resize_cq", {sign}errno.{code})
        assert isinstance(refusal(cq.resize, 128), UnsupportedError) and cq.cqe == 64
    """
    run(source, behave=())


def test_no_completion_channel(run):
    run("""
        import threading
        threading.Timer(0.05, connected().write, (mr, remote)).start()
        assert cq.wait(out, 30) == 1
        assert isinstance(refusal(CQ, ctx, 4, channel=CompChannel(ctx)), UnsupportedError)
    """)


def test_no_query_qp(run):
    source = """
        qp = connected(max_send_wr=5)
        qp.write(mr, remote)
        attr, init = qp.query(e.IBV_QP_STATE)
        assert (attr.qp_state, attr.dest_qp_num, attr.ah_attr.dlid, attr.timeout) == (e.IBV_QPS_RTS, 33, 7, 16)
        assert (init.cap.max_send_wr, init.qp_type, attr.sq_psn) == (5, e.IBV_QPT_RC, qp.endpoint().psn)
        assert "state RESET" in str(refusal(pd.create_qp(cq).write, mr, remote))
    """
    run(source, behave=(), before="import errno; null.fail('ibv_query_qp', errno.EOPNOTSUPP)")


def test_no_query_srq(run):
    source = """
        srq = pd.create_srq(max_wr=9, max_sge=2)
        srq.modify(SrqAttr(srq_limit=3), e.IBV_SRQ_LIMIT)
        assert (srq.query().max_wr, srq.query().max_sge, srq.query().srq_limit) == (9, 2, 3)
    """
    run(source, behave=())


def test_query_omits_state(run):
    run("""
        qp = connected()
        assert qp.query(e.IBV_QP_STATE)[0].qp_state == qp.qp_state == e.IBV_QPS_RTS
        qp.write(mr, remote)
        null.behave("broken")
        qp.write(mr, remote)
        assert [wc.status for wc in cq.poll(2)[1]] == [e.IBV_WC_SUCCESS, e.IBV_WC_WR_FLUSH_ERR]
        assert qp.query(e.IBV_QP_STATE)[0].qp_state == e.IBV_QPS_ERR
    """)


def test_query_gives_pkey(run):
    run("""
        qp, attr = pd.create_qp(cq), QPAttr()
        attr.pkey_index = 3
        qp.to_init(attr)
        qp.endpoint()
        assert null.last_qp_attr("init")["pkey_index"] == qp.query(e.IBV_QP_PKEY_INDEX)[0].pkey_index == 3
    """)


def test_cm_only(run):
    source = """
        qp = pd.create_qp(cq)
        assert "only through RDMA CM" in str(refusal(qp.endpoint))
        assert "a CMID does that" in str(refusal(qp.write, mr, remote))
        for accepted in (1, 2):
            other = pd.create_qp(cq)
            null.fail("ibv_modify_qp", errno.EINVAL, after=accepted, times=1)
            assert "only through RDMA CM" in str(refusal(other.to_rts, QPAttr()))
        assert "no datagrams" in str(refusal(AH, pd, attr=AHAttr(dlid=1)))
        connected().write(mr, remote)
        assert cq.poll()[0] == 1
    """
    run(source, behave=())


def test_negative_errno(run):
    source = """
        qp = connected()
        null.fail("post_recv", -errno.ENOMEM)
        error = refusal(qp.recv, mr)
        assert isinstance(error, QueueFullError) and error.error_code == errno.ENOMEM
    """
    run(source, behave=())


def test_ignores_inline(run):
    run("""
        qp = connected()
        assert qp.max_inline_data == 0 and "the QP takes 0" in str(refusal(qp.send, b"unregistered", inline=True))
        assert "sends nothing inline" in str(refusal(pd.create_qp, cq, max_inline_data=8))
        assert "post_send" not in null.calls()
    """)


def test_scatter_to_cqe():
    """On libmlx5 itself, where a small message into device memory would be copied to address 0."""
    source = """
        import os, pytest
        import pyverbs as v
        from pyverbs import enums as e
        from tests.support.pairs import Side, connect

        ctx = v.open_device("mlx5_0")
        pd = v.PD(ctx)
        early, peer = connect(Side(pd), Side(pd))
        mr = v.DMMR(pd, 256, e.IBV_ACCESS_ZERO_BASED | e.IBV_ACCESS_LOCAL_WRITE, v.DM(ctx, v.AllocDmAttr(256)), 0)
        early.qp.read(mr, peer.remote)
        early.reap()
        for post in (lambda: early.qp.recv(mr), lambda: early.qp.read(mr[:8], peer.remote)):
            with pytest.raises(v.PyverbsRDMAError, match="MLX5_SCATTER_TO_CQE=0"):
                post()
        srq = pd.create_srq()
        for options in ({}, {"srq": srq}):
            sender, late = connect(Side(pd), Side(pd, **options))
            (srq if options else late.qp).recv(mr)
            sender.qp.send(message := os.urandom(8), inline=True)
            assert (late.reap()[0].byte_len, mr.read(8)) == (8, message)
        assert "MLX5_SCATTER_TO_CQE" not in os.environ
    """
    command = [ROOT / "tests/emulators/mlx5/run", sys.executable, "-c", textwrap.dedent(source)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=170)
    assert result.returncode == 0, result.stderr


def test_no_immediate(run):
    run("""
        qp = connected()
        for error in (refusal(qp.send, mr, imm=1), refusal(qp.write, mr, remote, imm=1)):
            assert isinstance(error, UnsupportedError) and "no immediate data" in str(error)
        qp.send(mr, wr_id=3)
        assert [wc.wr_id for wc in cq.poll(4)[1]] == [3]
    """)


def test_read_needs_remote_write(run):
    run("""
        qp = connected()
        qp.read(pd.register(bytearray(8), remote_write=True), remote)
        cq.wait(out, 30), out.check()
        qp.read(mr, remote)
        cq.wait(out, 30)
        assert "register the buffer of a read with remote_write=True" in str(refusal(out.check))
        assert mr.access == e.IBV_ACCESS_LOCAL_WRITE
    """)


def test_refuses_posts_when_broken(run):
    run("""
        qp = connected()
        qp.write(mr, remote, wr_id=5)
        null.behave("broken")
        for error in (refusal(qp.recv, mr), refusal(qp.send, mr)):
            assert isinstance(error, NotConnectedError) and isinstance(error, ConnectionError), error
        assert [(wc.wr_id, wc.status) for wc in cq.poll(4)[1]] == [(5, e.IBV_WC_SUCCESS)]
    """)
    like_siw = """
        qp = connected()
        null.behave("broken")
        qp.write(mr, remote)
        assert cq.poll(1)[1][0].status == e.IBV_WC_WR_FLUSH_ERR
        for error in (refusal(qp.recv, mr), refusal(qp.send, mr)):
            assert isinstance(error, NotConnectedError), error
    """
    run(like_siw, behave=())  # the provider itself takes them


def test_refuses_key_0(run):
    source = """
        qp = connected()
        qp.recv(mr)
        assert isinstance(refusal(cq.wait, out, 0.2), TimeoutError) and null.calls()["post_send"].total
        null.behave("broken")
        qp.write(mr, remote)
        cq.wait(out, 30)
        assert "an earlier request broke the QP" not in str(refusal(out.check))
    """
    run(source, before="null.set_provider(0x1425)")  # as RoCE: without the CM, only connect() starts the probes


def test_retries_for_ever(run):
    run("connected(); assert null.last_qp_attr('rts')['retry_cnt'] == 6", behave=())


def test_completes_when_sent(run):
    source = """
        qp = connected()
        null.behave("broken")
        qp.write(mr, remote)
        cq.wait(out, 30)
        error = refusal(out.check)
        assert isinstance(error, PeerLostError) and "found no receive" in str(error), error
    """
    run(source, behave=())
    paged = """
        from pyverbs.pages import Pages, PageTransfer
        from tests.support.null_device.scripted import ScriptedProvider
        qp = connected(max_send_wr=8)
        provider, pages = ScriptedProvider(qp), Pages((1,), [0, 2, 4, 6] * 3, [0] * 12, 8, 8)
        moving = PageTransfer(qp, pages, (mr,), (remote,))
        assert not moving.advance() and moving.position == 0
        *writes, read = provider.sends
        assert {(write.opcode, write.flags) for write in writes} == {(e.IBV_WR_RDMA_WRITE, 0)}
        assert (read.opcode, read.flags, read.first_sge[1]) == (e.IBV_WR_RDMA_READ, e.IBV_SEND_SIGNALED, 0)
        provider.complete(read)
        assert moving.advance() and moving.position == len(writes) and not moving.ended
        provider.complete(provider.sends[-1], e.IBV_WC_WR_FLUSH_ERR)
        assert moving.wait(30) and not moving.drained and moving.position == len(writes)
        assert isinstance(refusal(moving.check), PeerLostError)
    """
    run(paged, behave=())


SCRIPTED = "from tests.support.null_device.scripted import ScriptedProvider"


def test_overtakes_reads(run):
    source = """
        from tests.core.datapath import overtaking
        for seed in range(3):
            assert overtaking.run(connected(max_send_wr=overtaking.DEPTH), remote, seed) > 100
    """
    run(source, behave=())


def test_needs_sge(run):
    source = """
        qp = connected()
        provider = ScriptedProvider(qp)
        qp.read(mr[:8], remote)
        qp.read(mr[:0], remote)
        qp.post_send(SendWR(opcode=e.IBV_WR_RDMA_READ))
        qp.recv([])
        for request in (*provider.sends[1:], *provider.receives):
            assert (request.num_sge, request.first_sge) == (1, (0, 0, 1))
    """
    run(source, behave=(), before=SCRIPTED)


def test_prefers_builder(run):
    """The real libmlx5 judges the rest, in tests/core/datapath. Here the provider is too old to have ibv_wr_*()."""
    source = """
        connected().write(mr[:8], remote, wait=True)
        assert isinstance(refusal(pd.create_qp, cq, send_ops=e.IBV_QP_EX_WITH_SEND), UnsupportedError)
    """
    run(source, behave=())


def test_unusable_offset(ctx):
    """Soft-iWARP itself is the judge: each of these takes a page of the context's offsets."""
    queues = [pyverbs.CQ(ctx, 1) for _ in range(200)]
    assert len({queue.cq for queue in queues}) == 200
