"""The GIL is free inside the library. The null device notes, in each call, whether it was held."""

import ctypes
import json
import sys
import threading
import time

import pytest

import pyverbs
from tests.support.pairs import join

SETUP = """
    import json, threading, time
    from pyverbs import *
    from pyverbs import enums as e
    from pyverbs.addr import AH, AHAttr
    from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr

    ctx = open_device("null0")
    pd, channel = PD(ctx), CompChannel(ctx)
    cq = CQ(ctx, 64, channel=channel, **cq_options)
    qp = pd.create_qp(cq, **qp_options)
    qp.connect(qp.endpoint())
    mr = pd.register(bytearray(64), remote_write=True, remote_read=True, atomic=True)
    local, remote, out = mr[:8], mr.remote()[:8], Completions(8)
    sge = SGE(mr.buf, 8, mr.lkey)
    sends, receives = SendBatch(1), RecvBatch(1)
    sends.write(local, remote)
    receives.recv(local)
    init = QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap())

    piecewise = QPEx(ctx, QPInitAttrEx(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(), pd=pd, comp_mask=1), **qp_options)
    piecewise.to_rts(QPAttr())
    cq_ex = CQEX(ctx, CqInitAttrEx(), **cq_options)

    def write_once_asleep():
        def write():
            while "req_notify_cq" not in null.calls():
                time.sleep(0.001)
            time.sleep(0.05)
            qp.write(local, remote)
        threading.Thread(target=write, daemon=True).start()

    def time_out(wait, *arguments):
        try:
            wait(*arguments, timeout=0.01)
        except TimeoutError:
            return
        raise AssertionError("the wait did not time out")
"""

POSTS = {
    "qp.send(local)": "post_send",
    "qp.write(local, remote)": "post_send",
    "qp.read(local, remote)": "post_send",
    "qp.fetch_add(local, remote, 1)": "post_send",
    "qp.compare_swap(local, remote, 1, 2)": "post_send",
    "qp.post_send(sends)": "post_send",
    "qp.post_send(SendWR(num_sge=1, sg=[sge]))": "post_send",
    "qp.post_send(SendWR(num_sge=2, sg=[sge, sge], next_wr=SendWR()))": "post_send",
    "piecewise.wr_start(); piecewise.wr_send(); piecewise.wr_set_sge(sge); piecewise.wr_complete()": "post_send",
    "qp.recv(local)": "post_recv",
    "qp.post_recv(receives)": "post_recv",
    "qp.post_recv(RecvWR(num_sge=1, sg=[sge]))": "post_recv",
}
POLLS = {"cq.poll(1)": "poll_cq", "cq.poll_into(out)": "poll_cq", "cq_ex.start_poll(PollCqAttr())": "poll_cq"}
WAITS = {
    "qp.write(local, remote); cq.wait(out, timeout=30)": "poll_cq",
    "qp.transfer(sends, timeout=30)": "post_send poll_cq",
    "time_out(cq.wait, out)": "poll_cq req_notify_cq",
    "write_once_asleep(); cq.wait(out, timeout=30)": "poll_cq",
    "cq.req_notify(); write_once_asleep(); channel.get_cq_event(cq, timeout=30)": (
        "ibv_get_cq_event ibv_ack_cq_events"
    ),
}
CONTROL = {
    "get_device_list()": "ibv_get_device_list",
    "open_device('null0').close()": "ibv_open_device ibv_close_device",
    "ctx.query_device()": "ibv_query_device",
    "ctx.query_device_ex()": "ibv_query_device",
    "ctx.query_port(1)": "ibv_query_port",
    "ctx.query_gid(1, 0)": "ibv_query_gid",
    "ctx.query_gid_ex(1, 0)": "_ibv_query_gid_ex",
    "ctx.query_gid_type(1, 0)": "_ibv_query_gid_ex",
    "ctx.query_gid_table(16)": "_ibv_query_gid_table",
    "ctx.query_pkey(1, 0)": "ibv_query_pkey",
    "ctx.get_pkey_index(1, 0xFFFF)": "ibv_get_pkey_index",
    "PD(ctx).close()": "ibv_alloc_pd ibv_dealloc_pd",
    "MR(pd, 64, e.IBV_ACCESS_LOCAL_WRITE).close()": "ibv_dereg_mr",
    "pd.register(bytearray(8)).close()": "ibv_dereg_mr",
    "CompChannel(ctx).close()": "ibv_create_comp_channel ibv_destroy_comp_channel",
    "CQ(ctx, 8).close()": "ibv_create_cq ibv_destroy_cq",
    "cq.resize(128)": "ibv_resize_cq",
    "cq.req_notify()": "req_notify_cq",
    "AH(pd, attr=AHAttr(dlid=1)).close()": "ibv_create_ah ibv_destroy_ah",
    "QP(pd, init).close()": "ibv_create_qp ibv_destroy_qp",
    "QP(pd, init).to_rts(QPAttr())": "ibv_modify_qp",
    "other = pd.create_qp(cq); other.connect(other.endpoint())": "ibv_create_qp ibv_modify_qp",
    "qp.query(e.IBV_QP_STATE)": "ibv_query_qp",
    "qp.modify(QPAttr(qp_state=e.IBV_QPS_ERR), e.IBV_QP_STATE)": "ibv_modify_qp",
    # Dropped, and closed by a parent: other ways into the same verbs.
    "pd2 = PD(ctx); MR(pd2, 8, 0); CQ(ctx, 8); del pd2": "ibv_dereg_mr ibv_destroy_cq ibv_dealloc_pd",
    "ctx.close()": "ibv_destroy_qp ibv_dereg_mr ibv_destroy_cq ibv_dealloc_pd ibv_close_device",
}
# These only read or free the library's memory.
NEVER_IN_THE_KERNEL = {"ibv_free_device_list", "ibv_get_device_name", "ibv_get_device_index"}


@pytest.fixture
def trace(run_on_null):
    """Runs a statement; gives the verbs that it called with the GIL, and those without."""

    def trace(statement, *, hold_cq=False, hold_qp=False, prepare=""):
        # Left out unless asked for, so that the defaults are what is tested.
        options = [{"hold_gil": True} if hold else {} for hold in (hold_cq, hold_qp)]
        calls = json.loads(
            run_on_null(
                f"cq_options, qp_options = {options}",
                SETUP,
                prepare,
                "null.forget_calls()",
                statement,
                "print(json.dumps(null.calls()))",
            )
        )
        held = {verb for verb, (_, with_gil) in calls.items() if with_gil}
        free = {verb for verb, (total, with_gil) in calls.items() if total > with_gil}
        return held - NEVER_IN_THE_KERNEL, free

    return trace


@pytest.mark.parametrize(("statement", "verbs"), (POSTS | POLLS | WAITS | CONTROL).items())
def test_the_gil_is_free(trace, statement, verbs):
    held, free = trace(statement)
    assert not held
    assert free >= set(verbs.split())


@pytest.mark.parametrize(("statement", "verb"), (POSTS | POLLS).items())
def test_hold_gil_keeps_it_over_posts_and_polls(trace, statement, verb):
    assert trace(statement, hold_cq=True, hold_qp=True) == ({verb}, set())


def test_hold_gil_is_a_keyword_of_the_qp_class_too(trace):
    prepare = "other = QP(pd, init, hold_gil=True); other.to_rts(QPAttr())"
    assert trace("other.write(local, remote)", prepare=prepare) == ({"post_send"}, set())


def test_hold_gil_is_for_one_object(trace):
    both = "qp.write(local, remote); cq.poll_into(out)"
    assert trace(both, hold_qp=True) == ({"post_send"}, {"poll_cq"})
    assert trace(both, hold_cq=True) == ({"poll_cq"}, {"post_send"})


def test_hold_gil_does_not_keep_it_over_a_wait(run_on_null):
    options = "cq_options = qp_options = {'hold_gil': True}"
    report = "print(json.dumps(null.calls()))"
    calls = json.loads(run_on_null(options, SETUP, "time_out(cq.wait, out)", report))
    polls, polls_with_gil = calls["poll_cq"]
    assert polls_with_gil <= 1 < polls  # the first look does not block
    assert calls["req_notify_cq"][1] == 0


def test_hold_gil_does_not_keep_it_over_a_wait_for_an_event(trace):
    statement = "cq.req_notify(); write_once_asleep(); channel.get_cq_event(cq, timeout=30)"
    held, free = trace(statement, hold_cq=True, hold_qp=True)
    assert "ibv_get_cq_event" in free - held


def test_hold_gil_does_not_keep_it_over_control_verbs(trace):
    held, free = trace("cq.resize(128); qp.query(1); ctx.close()", hold_cq=True, hold_qp=True)
    assert not held
    assert free >= {"ibv_resize_cq", "ibv_query_qp", "ibv_destroy_qp", "ibv_destroy_cq"}


TURNS = 500


def turns_taken_during(block, then):
    """How often another thread got the GIL inside block(). After TURNS it calls then()."""
    turns, gate = [], threading.Lock()

    def take_turns():
        with gate:
            while len(turns) < TURNS:
                time.sleep(0.0001)
                turns.append(None)
        then()

    thread, interval = threading.Thread(target=take_turns), sys.getswitchinterval()
    sys.setswitchinterval(1000)  # from here on, the GIL changes hands only when it is given up
    try:
        with gate:
            thread.start()
        block()
        return len(turns)
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_no_thread_takes_turns_while_the_gil_is_held():
    holding, releasing = ctypes.PyDLL(None), threading.Event()
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    assert (turns_taken_during(lambda: holding.usleep(200_000), lambda: None) == 0) == has_gil
    assert turns_taken_during(releasing.wait, releasing.set) == TURNS


@pytest.mark.isolated
@pytest.mark.parametrize("hold_gil", [False, True])
@pytest.mark.parametrize("wait", ["wait", "wait without a channel", "get_cq_event"])
@pytest.mark.need("channels")
def test_another_thread_runs_during_a_wait_on_a_real_device(ctx, pd, wait, hold_gil):
    channel = None if wait == "wait without a channel" else pyverbs.CompChannel(ctx)
    cq, out = pyverbs.CQ(ctx, 8, channel=channel, hold_gil=hold_gil), pyverbs.Completions(8)
    qp, peer = (pd.create_qp(cq, hold_gil=hold_gil) for _ in range(2))
    _ids = join(qp, peer)
    mr = pd.register(bytearray(16), remote_write=True)

    def block():
        if wait == "get_cq_event":
            channel.get_cq_event(cq, timeout=30)
        assert cq.wait(out, timeout=30) == 1

    if wait == "get_cq_event":
        cq.req_notify()
    # Only the other thread's write can end the wait.
    assert turns_taken_during(block, lambda: qp.write(mr[:8], mr.remote()[8:], wr_id=7)) == TURNS
    out.check()
    assert out[0].wr_id == 7
