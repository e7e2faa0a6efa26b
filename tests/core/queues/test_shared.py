"""Shared receive queues, XRC and asynchronous events."""

import gc
import os
import weakref

import numpy as np
import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.support.pairs import PATIENCE, Side, connect


@pytest.fixture
def srq(pd, need):
    need("srq")
    return pd.create_srq(max_wr=8)


def test_two_qps_draw_on_one_queue(pd, srq):
    pairs = [connect(Side(pd), Side(pd, srq=srq)) for _ in range(2)]
    data = bytearray(4)
    mr = pd.register(data)
    for turn in range(10):  # more than its depth, so slots are reused
        for i in range(4):
            srq.recv(mr[i : i + 1], wr_id=turn * 4 + i)
        for i in range(4):
            a, b = pairs[i % 2]
            a.qp.send(bytes([turn + i]), inline=True)
            (wc,) = b.reap()
            a.reap()
            assert (wc.wr_id, wc.qp_num) == (turn * 4 + i, b.qp.qp_num)
        assert list(data) == [turn + i for i in range(4)]


def test_the_qp_itself_takes_no_receives(pd, srq):
    side, _ = connect(Side(pd, srq=srq), Side(pd))
    with pytest.raises(v.PyverbsRDMAError, match="post to its SRQ"):
        side.qp.recv(side.mr)


def test_a_full_queue_says_how_many_went_in(pd, srq):
    mr, batch = v.MR(pd, 8, e.IBV_ACCESS_LOCAL_WRITE), v.RecvBatch(256)
    for _ in range(256):
        batch.recv(mr)
    with pytest.raises(v.QueueFullError) as caught:
        srq.post_recv(batch)
    assert 8 <= caught.value.posted < 256


def test_a_dropped_buffer_lives_until_its_receive_completes(pd, srq):
    a, b = connect(Side(pd), Side(pd, srq=srq))
    array = np.zeros(8, np.uint8)
    alive = weakref.ref(array)
    srq.recv(pd.register(array))
    del array
    gc.collect()
    assert alive() is not None
    a.qp.send(a.mr[:8])
    b.reap()
    assert alive() is None


def test_closing_the_queue_closes_its_qps(pd, srq):
    side = Side(pd, srq=srq)
    srq.close()
    assert side.qp.closed and not side.cq.closed


def test_the_limit_gives_an_event(ctx, pd, srq):
    a, b = connect(Side(pd), Side(pd, srq=srq))
    for _ in range(3):
        srq.recv(b.mr)
    srq.modify(v.SrqAttr(srq_limit=3), e.IBV_SRQ_LIMIT)
    assert srq.query().srq_limit == 3
    with pytest.raises(TimeoutError):
        ctx.get_async_event(0)
    a.qp.send(a.mr[:1])
    event = ctx.get_async_event(PATIENCE)
    assert (event.event_type, event.element) == (e.IBV_EVENT_SRQ_LIMIT_REACHED, srq.srq)
    srq.close()  # in C, this would wait for an acknowledgement


def test_xrc_delivers_to_the_queue_that_the_sender_names(ctx, pd, need):
    need("xrc")
    xrcd = v.XRCD(ctx, v.XRCDInitAttr(e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS, os.O_CREAT, -1))
    sender, target = Side(pd, qp_type=e.IBV_QPT_XRC_SEND), pd.create_qp(None, xrcd=xrcd)
    ours, theirs = sender.qp.endpoint(), target.endpoint()
    sender.qp.connect(theirs)
    target.connect(ours)
    for message in (b"one", b"two"):
        side, attr = Side(pd), v.SrqInitAttrEx(4)
        attr.comp_mask, attr.srq_type = e.IBV_SRQ_INIT_ATTR_TYPE, e.IBV_SRQT_XRC
        attr.pd, attr.xrcd, attr.cq = pd, xrcd, side.cq
        queue = v.SRQ(ctx, attr)
        queue.recv(side.mr, wr_id=5)
        sender.qp.remote_srqn = queue.get_srq_num()
        sender.qp.send(message, inline=True)
        sender.reap()
        assert (side.reap()[0].wr_id, side.data[:3]) == (5, message)
    xrcd.close()
    assert target.closed and queue.closed
