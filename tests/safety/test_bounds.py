"""Reaching outside a buffer, or writing into one that is read-only."""

import mmap

import numpy as np
import pytest

import pyverbs as v
from pyverbs import enums as e

pytestmark = pytest.mark.isolated

EDGES = [-(2**64), -17, -16, -1, 0, 1, 15, 16, 17, 2**31, 2**32, 2**32 + 1, 2**63, 2**64 - 1, 2**64, 2**64 + 1]
PAIRS = [(first, second) for first in EDGES for second in EDGES]


@pytest.fixture
def fenced(pd):
    """48 bytes, and an MR of the middle 16."""
    whole = bytearray(range(48))
    return whole, pd.register(memoryview(whole)[16:32])


def test_a_slice_lies_inside_or_raises(fenced, world):
    mr = fenced[1]
    for thing, base in ((mr, mr.buf), (world.mr[8:24], world.mr.buf + 8), (mr.remote(), mr.buf)):
        for start, stop in PAIRS:
            first, last = (edge + 16 if edge < 0 else edge for edge in (start, stop))
            if 0 <= first <= last <= 16:
                assert (thing[start:stop].addr, len(thing[start:stop])) == (base + first, last - first)
            else:
                with pytest.raises(v.BoundsError, match="16 bytes"):
                    thing[start:stop]
        for key in (0, None, "1", (0, 1), slice(0, 8, 2), slice(8, 0, -1), slice(0.5, 2), slice("a")):
            with pytest.raises(v.PyverbsUserError):
                thing[key]


def test_read_and_write_lie_inside_or_raise(fenced):
    whole, mr = fenced
    sge = v.SGE(mr.buf, 16, mr.lkey)
    for length, offset in PAIRS:
        expected = bytearray(range(48))
        whole[:] = expected
        if length >= 0 and offset >= 0 and length + offset <= 16:
            assert mr.read(length, offset) == sge.read(length, offset) == expected[16 + offset :][:length]
            mr.write(b"\xff" * 64, length, offset)
            expected[16 + offset : 16 + offset + length] = b"\xff" * length
        else:
            for call in (mr.read, sge.read, lambda *where: mr.write(b"\xff" * 64, *where)):
                with pytest.raises((v.BoundsError, v.RangeError)):
                    call(length, offset)
        assert whole == expected
    with pytest.raises(v.BoundsError, match="17 bytes"):
        mr.write(b"ab", 17)
    mr.write(memoryview(b"ab"), 14, 1)
    assert whole[15:33] == bytes([15, 16]) + b"ab" + bytes(12) + bytes([31, 32])
    mr.close()
    with pytest.raises(v.BoundsError, match="no open MR"):
        sge.read(1)


def test_an_sge_outside_its_mr_is_not_posted(world):
    base, key = world.mr.buf, world.mr.lkey
    for address, length in ((base - 1, 8), (base + 4089, 8), (base, 2**32 - 1), (0, 8), (2**64 - 4, 8)):
        sg = [v.SGE(address, length, key)]
        for post, request in (
            (world.qp.post_recv, v.RecvWR(num_sge=1, sg=sg)),
            (world.qp.post_send, v.SendWR(num_sge=1, sg=sg)),
            (world.qp.post_send, v.SendWR(num_sge=1, sg=sg, send_flags=e.IBV_SEND_INLINE)),
        ):
            with pytest.raises(v.PyverbsError, match="outside the MR"):
                post(request)
    assert world.round_trip() == b"8 bytes!"


def test_inline_data_is_never_read_from_a_wild_address(world):
    with v.MR(world.pd, 8) as mr:
        stale = v.SGE(mr.buf, 8, mr.lkey)
        world.peer.recv(world.local)
        world.qp.post_send(v.SendWR(num_sge=1, sg=[stale]))  # so that the queue remembers the key
        for cq in (world.cq, world.peer.recv_cq):
            cq.wait(v.Completions(1), 30)
    for sge in (stale, v.SGE(8, 8, 0)):
        with pytest.raises(v.PyverbsError, match="outside the MR"):
            world.qp.post_send(v.SendWR(num_sge=1, sg=[sge], send_flags=e.IBV_SEND_INLINE))


def test_a_request_that_does_not_fit_is_not_posted(world):
    qp, mr, remote = world.qp, world.mr, world.remote
    for call, cure in (
        (lambda: qp.write(mr[:9], remote[:8]), "slice the local side"),
        (lambda: qp.read([mr[:8], mr[:1]], remote[:8]), "slice the local side"),
        (lambda: qp.fetch_add(mr[:4], remote), "8 bytes"),
        (lambda: qp.fetch_add(mr[:8], remote[:4]), "only 4"),
        (lambda: qp.compare_swap(mr[:8], remote[1:], 0, 0), "multiple of 8"),
        (lambda: qp.send(bytes(1 << 20), inline=True), "max_inline_data"),
        (lambda: qp.send([mr[:1]] * 60), "max_send_sge|EFA takes 2"),
        (lambda: qp.recv([mr[:1]] * 1000), "at most"),
        (lambda: qp.post_recv(v.RecvWR(num_sge=1000, sg=[world.sge] * 1000)), "max_recv_sge|EFA takes"),
        (lambda: v.SendBatch(1).send([mr[:1]] * 2), "max_sge=2"),
        (lambda: qp.send(v.MR(v.PD(world.ctx), 8)), "another PD"),
    ):
        with pytest.raises(v.PyverbsError, match=cure):
            call()
    assert world.round_trip() == b"8 bytes!"


def test_a_batch_and_a_completions_end_where_they_say(world):
    batch = v.RecvBatch(1)
    batch.recv(world.local)
    with pytest.raises(v.BoundsError, match="full"):
        batch.recv(world.local)
    world.round_trip()
    for index in set(EDGES) - {0, -1}:
        with pytest.raises(IndexError):
            world.out[index]


def test_read_only_memory_is_never_a_target(world):
    frozen = np.zeros(8, np.uint8)
    frozen.flags.writeable = False
    world.data[:] = b"\xff" * len(world.data)
    mapped = mmap.mmap(-1, 8, mmap.MAP_PRIVATE, mmap.PROT_READ)  # Linux 6.1 cannot pin a shared one
    for buffer in (bytes(8), frozen, memoryview(bytearray(8)).toreadonly(), mapped):
        assert_never_written(world, buffer)
    assert world.round_trip() == b"8 bytes!"


def assert_never_written(world, buffer):
    mr, qp, batch = world.pd.register(buffer), world.qp, v.RecvBatch(1)
    sg = [v.SGE(mr.buf, 8, mr.lkey)]
    batch.recv(mr)
    atomics = lambda: qp.fetch_add(mr, world.remote), lambda: qp.compare_swap(mr[:], world.remote, 0, 1)
    for call in (
        lambda: world.pd.register(buffer, remote_write=True),
        lambda: world.pd.register(mr, atomic=True),
        lambda: mr.write(b"x"),
        lambda: qp.recv(mr),
        lambda: qp.post_recv(batch),
        lambda: qp.post_recv(v.RecvWR(num_sge=1, sg=sg)),
        lambda: qp.post_send(v.SendWR(opcode=e.IBV_WR_RDMA_READ, num_sge=1, sg=sg)),
        lambda: qp.read(mr, world.remote),
        *atomics * (qp.transport == "RC"),
    ):
        with pytest.raises(v.PyverbsError, match="read-only"):
            call()
    assert memoryview(mr).readonly and memoryview(mr[:4]).readonly
    assert bytes(buffer) == bytes(8)


def test_memory_that_is_not_plain_bytes_is_not_registered(pd):
    for buffer, cause in (
        (np.zeros(8)[::2], "not contiguous"),
        (np.zeros(8)[::-1], "not contiguous"),
        (np.broadcast_to(np.zeros(1), 8), "not contiguous"),
        (np.array([None]), "Python objects"),
        (np.zeros(1, [("a", "i4"), ("b", "O")]), "Python objects"),
        (bytearray(), "empty"),
    ):
        with pytest.raises(v.ArgumentError, match=cause):
            pd.register(buffer)
