"""Buffers, MRs and AHs that go while a request needs them.

A send waits for as long as the peer has no receive, which keeps it in flight on any device but iWARP.
"""

import array
import gc
import mmap
import weakref

import numpy as np
import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.support.pairs import Side, connect

pytestmark = pytest.mark.isolated

SIZE = 2048
MESSAGE = bytes(range(256)) * (SIZE // 256)


class Buffer(bytearray):
    """Can be weakly referenced."""


def bystanders():
    """New objects, which take the place of any buffer that was just freed."""
    gc.collect()
    return [bytearray(b"\xee" * SIZE) for _ in range(50)]


def untouched(others):
    return all(other == b"\xee" * SIZE for other in others)


def post(qp, verb, mr, style, signaled=True):
    options = {} if verb == "recv" else {"signaled": signaled}
    if style == "direct":
        getattr(qp, verb)(mr[:], **options)
        return
    if style == "batch":
        request = v.RecvBatch(1) if verb == "recv" else v.SendBatch(1)
        getattr(request, verb)(mr, **options)
    else:
        flags = {} if verb == "recv" else {"send_flags": e.IBV_SEND_SIGNALED * signaled}
        request = (v.RecvWR if verb == "recv" else v.SendWR)(num_sge=1, sg=[v.SGE(mr.buf, len(mr), mr.lkey)], **flags)
    getattr(qp, f"post_{verb}")(request)


def post_and_drop(side, verb, content, style="direct", signaled=True):
    buffer = Buffer(content)
    post(side.qp, verb, side.pd.register(buffer), style, signaled)
    return weakref.ref(buffer)


@pytest.mark.parametrize("signaled", [True, False])
@pytest.mark.parametrize("style", ["direct", "batch", "objects"])
@pytest.mark.need("rnr")
def test_a_dropped_send_buffer_arrives_and_is_then_released(pair, style, signaled):
    a, b = pair
    buffer = post_and_drop(a, "send", MESSAGE, style, signaled)
    others = bystanders()
    assert buffer() is not None
    b.qp.recv(b.mr)
    assert b.reap()[0].byte_len == SIZE
    assert b.data[:SIZE] == MESSAGE
    if not signaled:
        a.qp.write(a.mr[:0], b.remote)
    a.reap()
    assert buffer() is None
    assert untouched(others)


@pytest.mark.parametrize("style", ["direct", "batch", "objects"])
def test_a_dropped_receive_buffer_is_filled_and_then_released(pair, style):
    a, b = pair
    arrived = []

    class Witness(bytearray):
        def __del__(self):
            arrived.append(bytes(self))

    post(b.qp, "recv", b.pd.register(Witness(SIZE)), style)
    others = bystanders()
    a.data[:SIZE] = MESSAGE
    a.qp.send(a.mr[:SIZE])
    b.reap()
    assert arrived == [MESSAGE]
    assert untouched(others)


@pytest.mark.need("rnr", "atomics")
def test_a_dropped_target_of_a_read_or_an_atomic_is_filled(pair):
    a, b = pair
    b.data[:8] = b"original"
    targets = [bytearray(8) for _ in range(3)]
    a.qp.send(a.mr[:1], signaled=False)  # holds up what follows
    a.qp.read(a.pd.register(targets[0]), b.remote, signaled=False)
    a.qp.compare_swap(a.pd.register(targets[1]), b.remote, 0, 1, signaled=False)
    a.qp.fetch_add(a.pd.register(targets[2]), b.remote, 0)
    b.qp.recv(b.mr[8:])
    a.reap()
    for target in targets:
        target += b"!"
    assert targets == [b"original!"] * 3


def test_a_buffer_is_held_until_the_last_queue_is_done(pd, pair):
    a, b = pair
    c, d = connect(Side(pd), Side(pd))
    buffer = Buffer(SIZE)
    mr, buffer = pd.register(buffer), weakref.ref(buffer)
    for side in (b, d, b):
        side.qp.recv(mr)
    del mr
    for sender, receiver in ((a, b), (c, d), (a, b)):
        assert buffer() is not None
        sender.qp.send(sender.mr[:8])
        receiver.reap()
    assert buffer() is None


@pytest.mark.parametrize("end", ["qp", "cq", "pd", "reset", "flush"])
@pytest.mark.need("rnr")
def test_a_request_that_never_succeeds_releases_its_buffer(pair, end):
    a, _ = pair
    buffers = [post_and_drop(a, "recv", SIZE), post_and_drop(a, "send", SIZE, signaled=False)]
    assert all(buffer() is not None for buffer in buffers)
    if end in ("reset", "flush"):
        a.qp.modify(v.QPAttr(qp_state=e.IBV_QPS_RESET if end == "reset" else e.IBV_QPS_ERR), e.IBV_QP_STATE)
        if end == "flush":
            assert {wc.status for wc in a.reap(2, check=False)} == {e.IBV_WC_WR_FLUSH_ERR}
    else:
        getattr(a, end).close()
    assert [buffer() for buffer in buffers] == [None, None]


def test_an_mr_closed_in_flight_keeps_its_memory_until_the_completion(pair):
    a, b = pair
    buffer = bytearray(SIZE)
    with b.pd.register(buffer) as mr:
        b.qp.recv(mr, wr_id=3)
    with pytest.raises(BufferError):
        buffer.clear()
    others = bystanders()
    a.data[:SIZE] = MESSAGE
    a.qp.send(a.mr[:SIZE])
    error = b.failure()
    assert error.wr_id == 3
    assert buffer == bytes(SIZE)
    assert untouched(others)
    buffer.clear()


def over(base):
    return base, np.ndarray(SIZE, np.uint8, buffer=base)


def itself(base):
    return base, base


def through(view):
    base = np.zeros(SIZE, np.uint8)
    return base, view(base)


def grow(base):
    base.resize(1 << 20, refcheck=False)


RESIZABLE = {
    "bytearray": (lambda: itself(bytearray(SIZE)), bytearray.clear),
    "array": (lambda: itself(array.array("B", bytes(SIZE))), lambda base: base.extend(bytes(1 << 16))),
    "mmap": (lambda: itself(mmap.mmap(-1, SIZE)), mmap.mmap.close),
    "ndarray": (lambda: itself(np.zeros(SIZE, np.uint8)), grow),
    "view of ndarray": (lambda: through(lambda base: base[:]), grow),
    "memoryview of ndarray": (lambda: through(memoryview), grow),
    "ndarray over bytearray": (lambda: over(bytearray(SIZE)), bytearray.clear),
    "ndarray over mmap": (lambda: over(mmap.mmap(-1, SIZE)), mmap.mmap.close),
}


@pytest.mark.parametrize("kind", RESIZABLE)
def test_a_buffer_cannot_be_resized_until_its_request_is_over(pair, kind):
    a, b = pair
    make, resize = RESIZABLE[kind]
    base, buffer = make()
    b.qp.recv(b.pd.register(buffer))
    del buffer
    with pytest.raises((BufferError, ValueError)):
        resize(base)
    a.data[:SIZE] = MESSAGE
    a.qp.send(a.mr[:SIZE])
    b.reap()
    assert bytes(base) == MESSAGE
    resize(base)


def test_views_outlive_their_mr(pd):
    for view in (
        memoryview,
        np.asarray,
        lambda mr: np.ndarray(SIZE, np.uint8, buffer=mr),
        lambda mr: memoryview(mr[:]),
    ):
        with v.MR(pd, SIZE, e.IBV_ACCESS_LOCAL_WRITE) as mr:
            mr.write(MESSAGE)
            seen = view(mr)
        del mr
        gc.collect()
        assert bytes(seen) == MESSAGE


@pytest.mark.need("rnr")
def test_inline_data_is_copied_before_the_post_returns(pair):
    a, b = pair
    if a.qp.max_inline_data < 8:
        pytest.skip("the device lacks inline sends")
    buffer = bytearray(b"original")
    a.qp.send(buffer, inline=True)
    buffer[:] = b"changed, and moved" * 100
    b.qp.recv(b.mr)
    b.reap()
    assert b.data[:8] == b"original"


@pytest.mark.parametrize("how", ["dropped", "closed"])
def test_a_datagram_arrives_when_its_ah_goes(world, how):
    side = Side(world.pd, qp_type=e.IBV_QPT_UD)
    own = side.qp.endpoint()
    side.data[:8] = b"datagram"
    side.qp.recv(side.mr[100:200])
    request = v.SendWR(num_sge=1, sg=[v.SGE(side.mr.buf, 8, side.mr.lkey)])
    ah = v.AH(world.pd, attr=world.path)
    request.set_wr_ud(ah, own.qp_num, own.qkey)
    side.qp.post_send(request)
    if how == "closed":
        ah.close()
        with pytest.raises(v.PyverbsError, match="open AH"):
            side.qp.post_send(request)
    del ah, request
    side.reap(2)
    assert side.data[140:148] == b"datagram"


def test_a_remote_buffer_keeps_its_mr(pair):
    a, b = pair
    target = bytearray(8)
    remote = b.pd.register(target, remote_write=True).remote()
    a.data[:8] = b"survivor"
    a.qp.write(a.mr[:8], remote)
    a.reap()
    assert target == b"survivor"
    del remote
    target.clear()


@pytest.mark.need("remote_errors")
def test_a_peer_cannot_write_into_a_closed_mr(pair):
    a, b = pair
    target = bytearray(8)
    with b.pd.register(target, remote_write=True) as mr:
        remote = mr.remote()
    a.data[:8] = b"too late"
    a.qp.write(a.mr[:8], remote)
    assert "keep a reference to the open MR" in str(a.failure())
    assert target == bytes(8)
