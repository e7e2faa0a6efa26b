"""Agents and their handlers, on UD QPs of any device."""

import asyncio
import contextlib
import os
import queue
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyverbs
from pyverbs import enums, mad
from tests.mad.protocol.network import VENDOR
from tests.mad.simulator import ROOT
from tests.mad.transport.datagrams import redirected, to

RMPP = {VENDOR: [mad.Method.SET, mad.Method.GET_RESP]}


@pytest.fixture
def agent(pd):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(redirected(pd, **options))


def shout(agent, asked):
    agent.reply(asked, asked.data.upper())


def test_handlers_hear_the_response_and_then_the_end_of_the_send(agent):
    heard = queue.Queue()
    client = agent(
        send_handler=lambda agent, sent: heard.put((agent.context, "sent", sent.context, sent.status)),
        recv_handler=lambda agent, got: heard.put((agent.context, "got", got.send_context, got.data[:2])),
        context="mine",
    )
    client.post_send(to(agent(recv_handler=shout), b"hi", context=7))
    assert [heard.get(timeout=30) for _ in range(2)] == [("mine", "got", 7, b"HI"), ("mine", "sent", 7, 0)]


def test_each_send_ends_once_done_timed_out_or_cancelled(agent):
    ended = queue.Queue()
    client, deaf = agent(send_handler=lambda _, sent: ended.put((sent.context, sent.status.name))), agent()
    cancelled = to(deaf, context="cancelled")
    client.post_send(
        [
            to(deaf, method=mad.Method.SEND, context="one way"),
            to(deaf, context="ignored", timeout_ms=20, retries=1),
            cancelled,
            to(deaf, context="closed"),
        ]
    )
    assert {ended.get(timeout=30) for _ in range(2)} == {("one way", "DONE"), ("ignored", "TIMED_OUT")}
    client.cancel(cancelled)
    client.close()
    client.close()
    assert list(ended.queue) == [("cancelled", "CANCELLED"), ("closed", "CANCELLED")]
    with pytest.raises(pyverbs.ClosedError):
        client.post_send(to(deaf))


def test_request_many_keeps_to_its_window_and_its_order(agent):
    held, in_flight = [], []

    def in_fours(server, asked):
        held.append(asked)
        if len(held) == 4:
            in_flight.append(client.stats.sent - client.stats.received)
            while held:
                each = held.pop()
                server.reply(each, each.data, status=mad.STATUS_BUSY * (each.data[0] == 5))

    client, server = agent(), agent(recv_handler=in_fours)
    results = client.request_many([to(server, bytes([n])) for n in range(20)], window=4)
    assert "busy" in str(results.pop(5))
    assert [each.data[0] for each in results] == [n for n in range(20) if n != 5] and max(in_flight) <= 4


def test_awaited_requests_and_their_cancellation(agent):
    client, server, deaf = agent(), agent(recv_handler=shout), agent()
    unanswered = to(deaf)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(client.request_async(unanswered), 0.05)
        return await asyncio.gather(*(client.request_async(to(server, word)) for word in (b"a", b"b")))

    assert [each.data[:1] for each in asyncio.run(main())] == [b"A", b"B"]
    assert unanswered.status is mad.Status.CANCELLED


def test_a_handler_that_raises_does_not_stop_the_agent(agent, caplog):
    def serve(server, asked):
        if asked.data.startswith(b"wait"):
            server.request(to(server))
        shout(server, asked)

    client, server = agent(), agent(recv_handler=serve)
    client.post_send(to(server, b"wait", timeout_ms=0))
    assert client.request(to(server, b"next")).data.startswith(b"NEXT")
    assert server.stats.handler_errors == 1 and "a handler cannot wait for a response" in caplog.text


def test_a_handler_may_close_its_agent(agent):
    client = agent(recv_handler=lambda client, _: client.close())
    server = agent(recv_handler=lambda server, _: server.post_send(to(client, timeout_ms=0)))
    with pytest.raises(mad.MadCancelledError):
        client.request(to(server))
    assert client.closed


@pytest.mark.parametrize(("depth", "size"), [(4, 2000), (32, 8000)])
def test_rmpp_both_ways_whatever_the_queues_hold(agent, depth, size):
    data = random.Random(0).randbytes(size)
    client, server = agent(rmpp=RMPP, depth=depth), agent(rmpp=RMPP, depth=depth, recv_handler=shout)
    assert client.request(to(server, data)).data == data.upper()


@pytest.mark.parametrize(
    "form",
    [
        lambda worker: worker,
        lambda worker: mad.Address.from_bytes(worker.address.to_bytes()),
        lambda worker: worker.address.class_port_info(1),
    ],
    ids=["agent", "address", "ClassPortInfo"],
)
def test_a_redirect_between_qps(agent, form):
    worker = agent(recv_handler=shout)
    client, front = agent(), agent(recv_handler=lambda front, asked: front.reply_redirect(asked, form(worker)))
    response = client.request(to(front, b"x"))
    assert (response.data[:1], response.remote_qp) == (b"X", worker.qp.qp_num)


def test_a_redirect_to_bytes_says_how_to_read_them(agent):
    front = agent()
    with pytest.raises(TypeError, match=r"not bytes; read bytes with mad\.Address\.from_bytes"):
        front.reply_redirect(to(front), front.address.to_bytes())


def test_the_example_with_a_worker_in_another_process(device, need):
    need("ud", "grh")
    output = subprocess.check_output([sys.executable, ROOT / "docs/examples/mad_redirect.py", device], text=True)
    front, answering, worker = re.findall(r"\d+", output)
    assert front != answering == worker


def test_an_agent_shows_what_it_was_made_with(pd, device):
    with redirected(pd, send_handler=print, recv_handler=shout, context=7) as made:
        assert (made.device, made.send_handler, made.recv_handler, made.context) == (device, print, shout, 7)
        assert made.qp.qp_num == made.address.qp


@pytest.mark.parametrize("end", ["closed", "with completions left", "broken"])
def test_a_qp_gets_a_new_agent_at_the_same_address(agent, ctx, pd, end):
    client, found = agent(), pyverbs.Completions(16)
    with (
        pyverbs.CQ(ctx, 64) as cq,
        pd.create_qp(cq, qp_type=enums.IBV_QPT_UD, max_send_wr=4, max_recv_wr=4) as qp,
    ):
        with mad.redirect(qp) as first:
            address = first.address
            with pytest.raises(ValueError, match="has an agent already"):
                mad.redirect(qp)
            if end == "with completions left":
                first.post_send(to(client, timeout_ms=0))
                cq.wait(found, 30)
            if end == "broken":
                qp.modify(pyverbs.QPAttr(qp_state=enums.IBV_QPS_ERR), enums.IBV_QP_STATE)
        for _ in range(2):
            with mad.redirect(qp, recv_handler=shout) as later, ThreadPoolExecutor() as pool:
                assert later.address == address and all(map(later.process_wc, found))
                answers = pool.submit(client.request_many, [to(later, b"x") for _ in range(9)], 2)
                while not answers.done():
                    with contextlib.suppress(TimeoutError):
                        cq.wait(found, 0.02)
                        assert all(map(later.process_wc, found))
                assert [each.data[:1] for each in answers.result()] == [b"X"] * 9


def test_a_bad_message_among_several_sends_none(agent):
    client = agent()
    with pytest.raises(ValueError, match="does not fit"):
        client.post_send([to(client), to(client, bytes(300))])
    assert client.stats.sent == 0


def test_a_qp_that_breaks_fails_what_is_pending(agent):
    ended = queue.Queue()
    client = agent(send_handler=lambda _, sent: ended.put(sent))
    client.post_send(to(agent()))
    client.qp.modify(pyverbs.QPAttr(qp_state=enums.IBV_QPS_ERR), enums.IBV_QP_STATE)
    with pytest.raises(mad.MadError, match="the QP no longer works"):
        ended.get(timeout=30).check()


@pytest.mark.isolated
def test_without_privilege_agents_need_a_q_key_of_their_own(device, need):
    need("ud", "grh")
    if os.getuid() == 0:
        os.setuid(65534)
    pd = pyverbs.PD(pyverbs.open_device(device))
    cq = pyverbs.CQ(pd.context, 512)
    refused, ours, theirs = (pd.create_qp(cq, qp_type=enums.IBV_QPT_UD) for _ in range(3))
    with contextlib.suppress(pyverbs.DevicePermissionError), mad.redirect(refused):  # older kernels allow it
        assert refused.query(enums.IBV_QP_QKEY)[0].qkey == mad.GSI_Q_KEY
    ours.endpoint(), theirs.endpoint()
    heard, found = [], pyverbs.Completions(8)
    with (
        mad.redirect(ours, recv_handler=lambda _, got: heard.append(got.data[:1])) as client,
        mad.redirect(theirs, recv_handler=shout) as server,
    ):
        client.post_send(to(server, b"x"))
        while not heard:
            cq.wait(found, 30)
            assert all(client.process_wc(wc) or server.process_wc(wc) for wc in found)
    assert heard == [b"X"]


def test_what_is_not_an_agents_is_refused(agent, ctx, pd):
    assert not agent().process_wc(pyverbs.WC(wr_id=1))
    with pyverbs.CQ(ctx, 4) as cq, pd.create_qp(cq) as qp, pytest.raises(ValueError, match="IBV_QPT_UD"):
        mad.redirect(qp)
