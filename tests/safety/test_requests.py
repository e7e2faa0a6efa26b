"""Malformed work requests and chains of them."""

import gc

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.support.pairs import Side, connect

pytestmark = pytest.mark.isolated


def test_num_sge_cannot_pass_the_list():
    sge = v.SGE(1, 2, 3)
    for kind in (v.SendWR, v.RecvWR):
        for count, sg in ((1, None), (1, []), (2, [sge]), (2**32 - 1, [sge] * 3)):
            with pytest.raises(v.BoundsError, match="num_sge"):
                kind(num_sge=count, sg=sg)
        request = kind(num_sge=3, sg=[sge] * 3)
        with pytest.raises(v.BoundsError, match="num_sge"):
            request.num_sge = 4
        request.sg_list = [sge]
        assert (request.num_sge, len(request.sg_list)) == (1, 1)


def test_only_sges_go_in_an_sge_list(world):
    class Impostor:
        __class__ = v.SGE

    request = v.RecvWR(num_sge=1, sg=[world.sge])
    for wrong in (None, 7, b"x" * 16, world.mr, world.local, Impostor(), [world.sge]):
        with pytest.raises(v.ArgumentTypeError, match="must be SGE"):
            v.SendWR(num_sge=2, sg=[world.sge, wrong])
        with pytest.raises(v.ArgumentTypeError, match="must be SGE"):
            request.sg_list = [world.sge, wrong]
    assert [sge.addr for sge in request.sg_list] == [world.mr.buf]


def test_sends_and_receives_do_not_mix(world):
    for call in (
        lambda: v.SendWR(next_wr=v.RecvWR()),
        lambda: v.RecvWR(next_wr=v.SendWR()),
        lambda: world.qp.post_send(v.RecvWR()),
        lambda: world.qp.post_send(v.RecvBatch()),
        lambda: world.qp.post_recv(v.SendWR()),
        lambda: world.qp.post_recv(v.SendBatch()),
        lambda: world.qp.post_send(v.SendWR(), v.RecvWR()),
    ):
        with pytest.raises(v.ArgumentTypeError, match=r"must be (Send|Recv)WR"):
            call()


def test_temporaries_in_a_chain_are_the_ones_posted(pair):
    a, b = pair
    a.data[:2] = b"ab"
    head = v.SendWR(1, num_sge=1, sg=[v.SGE(a.mr.buf, 1, a.mr.lkey)])
    head.next_wr = v.SendWR(2, num_sge=1, sg=[v.SGE(a.mr.buf + 1, 1, a.mr.lkey)])
    gc.collect()
    decoys = [v.SendWR(666, num_sge=1, sg=[v.SGE(0, 1, 0)]) for _ in range(100)]
    b.qp.recv(b.mr[:1])
    b.qp.recv(b.mr[1:2])
    a.qp.post_send(head)
    del decoys
    assert a.numbers(a.reap(2)) == [1, 2]
    b.reap(2)
    assert b.data[:2] in ([b"ab"] if a.qp.ordered else [b"ab", b"ba"])


def test_a_loop_is_refused_whole(world):
    for kind, post in ((v.SendWR, world.qp.post_send), (v.RecvWR, world.qp.post_recv)):
        for length, back_to in ((1, 0), (2, 0), (2, 1), (7, 3), (64, 63), (1000, 1)):
            chain = [kind(i) for i in range(length)]
            for request, following in zip(chain, [*chain[1:], chain[back_to]], strict=True):
                request.next_wr = following
            with pytest.raises(v.ArgumentError, match="loops"):
                post(chain[0])
            assert "next_wr" in repr(chain[0])
    assert world.round_trip() == b"8 bytes!"
    assert len(world.out) == 1


def test_a_very_long_chain_stops_at_a_full_queue(world):
    class Derived(v.RecvWR):
        pass

    head = None
    for i in range(100_000):
        head = (Derived if i < 50_000 else v.RecvWR)(next_wr=head)
    with pytest.raises(v.QueueFullError, match="128 of 100000"):
        world.qp.post_recv(head)
    del head


@pytest.mark.parametrize("style", ["objects", "batch", "direct"])
def test_an_overflow_says_how_many_were_posted(pd, style):
    a, b = connect(Side(pd, max_send_wr=70), Side(pd))
    a.data[0] = 1
    head, bad, batch = None, v.SendWR(), v.SendBatch(100)
    for i in range(100):
        batch.write(a.mr[:1], b.remote[i:], wr_id=i)
        head = v.SendWR(99 - i, e.IBV_WR_RDMA_WRITE, 1, sg=[v.SGE(a.mr.buf, 1, a.mr.lkey)], next_wr=head)
        head.set_wr_rdma(b.mr.rkey, b.mr.buf + 99 - i)
    with pytest.raises(v.QueueFullError, match=r"send queue is full.*max_send_wr") as caught:
        if style == "direct":
            for i in range(100):
                a.qp.write(a.mr[:1], b.remote[i:], wr_id=i)
        else:
            a.qp.post_send(batch if style == "batch" else head, bad)
    assert caught.value.posted == (0 if style == "direct" else 70)
    assert a.numbers(a.reap(70)) == list(range(70))
    assert b.data[:100] == b"\1" * 70 + bytes(30)
    if style == "objects":
        a.qp.post_send(bad)
        assert a.numbers(a.reap(30)) == list(range(70, 100))


def test_a_bad_request_in_a_chain_stops_it_there(pair):
    a, b = pair
    b.qp.recv(b.mr)
    for opcode in (31, 32, 2**32 - 1, e.IBV_WR_BIND_MW, e.IBV_WR_TSO):
        bad = v.SendWR()
        head = v.SendWR(1, e.IBV_WR_RDMA_WRITE, next_wr=v.SendWR(2, opcode, next_wr=v.SendWR(3)))
        head.set_wr_rdma(b.mr.rkey, b.mr.buf)  # EFA checks the key of an empty write too
        with pytest.raises(
            v.PyverbsRDMAError, match=r"1 of 3 requests were posted.*(cannot post|a bind|EFA has no)"
        ) as caught:
            a.qp.post_send(head, bad)
        assert (caught.value.posted, bad.wr_id, a.reap()[0].wr_id) == (1, 2, 1)
    assert b.cq.poll() == (0, [])


@pytest.mark.need("ud")
def test_a_datagram_needs_an_ah_of_its_own_pd(world):
    side = Side(v.PD(world.ctx), qp_type=e.IBV_QPT_UD)
    own = side.qp.endpoint()
    foreign, confused = v.SendWR(), v.SendWR()
    foreign.set_wr_ud(world.ah, own.qp_num, own.qkey)
    confused.set_wr_rdma(8, 8)  # in C, these share their bytes with the pointer to the AH
    for request in (v.SendWR(), foreign, confused):
        with pytest.raises(v.PyverbsRDMAError, match="set_wr_ud"):
            side.qp.post_send(request)


@pytest.mark.need("rc")
def test_an_atomic_needs_room_for_its_result(world):
    request = v.SendWR(opcode=e.IBV_WR_ATOMIC_FETCH_AND_ADD, num_sge=1, sg=[v.SGE(world.mr.buf, 4, world.mr.lkey)])
    request.set_wr_atomic(world.remote.rkey, world.remote.addr, 1)
    with pytest.raises(v.PyverbsRDMAError, match="returns 8 bytes"):
        world.qp.post_send(request)
