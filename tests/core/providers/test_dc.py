"""DC on the direct path."""

import contextlib
import gc
import pickle
import random
import weakref

import pytest

import pyverbs as v
from pyverbs import enums as e
from pyverbs.pages import Pages, PageTransfer
from pyverbs.providers.mlx5 import mlx5dv
from tests.support.interpreters import ROOT
from tests.support.pairs import PATIENCE, Side

pytestmark = [pytest.mark.isolated, pytest.mark.usefixtures("mlx5")]


class Buffer(bytearray):
    """Can be weakly referenced."""


def initiator(pd, size=4096, **options):
    side = Side(pd, size)
    side.qp = mlx5dv.create_dci(pd, side.cq, **options)
    return side


def target(pd, size=4096, **options):
    side = Side(pd, size)
    side.srq = pd.create_srq()
    side.qp = mlx5dv.create_dct(pd, side.cq, side.srq, **options)
    side.endpoint = v.Endpoint.from_bytes(side.qp.endpoint().to_bytes())
    return side


def test_the_manuals_example(device):
    source = (ROOT / "docs/guide/mlx5.md").read_text().partition("```python")[2].partition("```")[0]
    exec(source.replace("open_device()", f"open_device({device!r})"), names := {})
    assert names["data"][0] == 1


def test_one_initiator_reaches_each_target(ctx, pd):
    a, targets = initiator(pd), [target(v.PD(ctx)) for _ in range(3)]
    assert (a.qp.transport, targets[0].qp.transport, a.qp.ordered) == ("DCI", "DCT", True)
    for i, b in enumerate(targets):
        to, a.data[:8] = b.endpoint, i.to_bytes(8, "little")
        b.srq.recv(b.mr[64:], wr_id=i)
        a.qp.send(b"hello", inline=True, imm=i, to=to, wait=True)
        wc = b.reap()[0]
        assert (wc.wr_id, wc.imm, wc.byte_len, b.data[64:69]) == (i, i, 5, b"hello")
        a.qp.write(a.mr[:8], b.remote, to=to, wait=True)
        assert a.qp.fetch_add(a.mr[8:16], b.remote, 10, to=to, wait=True) == i
        assert a.qp.compare_swap(a.mr[8:16], b.remote, i + 10, i + 20, to=to, wait=True) == i + 10
        a.qp.read(a.mr[16:24], b.remote, to=to, wait=True)
        assert a.data[16] == i + 20
    assert [b.data[0] for b in targets] == [20, 21, 22]


def test_connect_sets_where_requests_go_by_default(ctx, pd):
    a, b, c = initiator(pd), target(v.PD(ctx)), target(v.PD(ctx))
    with pytest.raises(v.PyverbsError, match=r"qp\.connect\(\)"):
        a.qp.write(a.mr[:1], b.remote)
    a.data[:3] = b"bcd"
    a.qp.connect(b.endpoint)
    a.qp.write(a.mr[:1], b.remote, signaled=False)
    a.qp.write(a.mr[1:2], c.remote, to=c.endpoint, signaled=False)
    a.qp.connect(pickle.loads(pickle.dumps(c.endpoint)))
    a.qp.write(a.mr[2:3], c.remote[1:], wait=True)
    assert (b.data[:2], c.data[:2]) == (b"b\0", b"cd")


def test_a_batch_names_a_target_for_each_request(ctx, pd):
    a, targets, batch = initiator(pd), [target(v.PD(ctx)) for _ in range(3)], v.SendBatch(3)
    a.data[:3] = b"abc"
    for i, b in enumerate(targets):
        batch.write(a.mr[i : i + 1], b.remote, to=b.endpoint, wr_id=i)
    a.qp.post_send(batch)
    assert [wc.wr_id for wc in a.reap(3)] == [0, 1, 2] and bytes(b.data[0] for b in targets) == b"abc"


def test_transfer_and_pages(pd):
    count = 500
    a, b = initiator(pd, 8 * count, max_send_wr=32), target(pd, 8 * count)
    a.qp.connect(b.endpoint)
    a.data[:] = content = random.Random(0).randbytes(8 * count)
    batch, offsets = v.SendBatch(count), list(range(0, 8 * count, 8))
    batch.fill_writes(a.mr, b.remote, offsets, offsets, 8)
    a.qp.transfer(batch, PATIENCE)
    assert b.data == content
    job = PageTransfer(a.qp, Pages((8,), range(count), range(count)[::-1], count, count), (a.mr,), (b.remote,), True)
    assert job.wait(PATIENCE)
    job.check()
    assert a.data == b"".join(content[at : at + 8] for at in offsets[::-1])


def test_a_wrong_key_fails_and_a_reset_recovers(pd):
    a, b = initiator(pd), target(pd, key=2**64 - 2)
    good = b.endpoint
    assert (good.dc_key, good.transport, good.qp_type) == (2**64 - 2, "DC", e.IBV_QPT_DRIVER)
    a.qp.connect(v.Endpoint(good.qp_num, 0, good.lid, good.gid, good.mtu, transport="DC", dc_key=2**32 - 2), timeout=1)
    with pytest.raises(v.PeerLostError, match="DC key is wrong"):
        a.qp.write(a.mr[:8], b.remote, wait=True)
    a.qp.modify(v.QPAttr(e.IBV_QPS_RESET), e.IBV_QP_STATE)
    a.data[0] = 1
    a.qp.write(a.mr[:8], b.remote, to=good, wait=True)
    assert b.data[0] == 1 and target(pd).endpoint.dc_key != target(pd).endpoint.dc_key


def test_mistakes_are_named(pd):
    a, b, rc = initiator(pd), target(pd), Side(pd)
    for call, reason in [
        (a.qp.endpoint, "nothing can be sent to a DC initiator"),
        (lambda: b.qp.connect(b.endpoint), "DC target has no peer"),
        (lambda: a.qp.connect(rc.qp.endpoint()), "this QP is DCI and the peer's is RC"),
        (lambda: a.qp.write(a.mr, b.remote, to=rc.qp.endpoint()), "this QP is DCI and the peer's is RC"),
        (lambda: rc.qp.connect(b.endpoint), "this QP is RC and the peer's is DCT"),
        (lambda: rc.qp.write(rc.mr, b.remote, to=b.endpoint), "to= is for UD and SRD QPs and DC initiators"),
        (lambda: b.qp.write(b.mr, a.remote), "DC target only answers"),
        (lambda: b.qp.recv(b.mr), "SRQ"),
        (lambda: a.qp.recv(a.mr), "DC initiator receives nothing"),
        (lambda: mlx5dv.create_dct(pd, b.cq, None), "srq must be"),
        (lambda: mlx5dv.create_dct(pd, b.cq, b.srq, key=-1), "key"),
    ]:
        with pytest.raises(v.PyverbsError, match=reason):
            call()
    a.qp.write(a.mr, b.remote, to=b.endpoint, wait=True)


def test_a_request_holds_its_buffer_and_its_address(pd):
    a, b, buffer = initiator(pd), target(pd), Buffer(b"held")
    a.qp.send(pd.register(buffer), to=b.endpoint)  # in flight until there is a receive
    buffer = weakref.ref(buffer)
    a.qp.connect(target(pd).endpoint)  # which forgets the addresses of to=
    gc.collect()
    assert buffer() is not None
    b.srq.recv(b.mr)
    a.reap()
    assert buffer() is None and b.data[:4] == b"held"


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_closing_with_requests_in_flight(device, seed):
    ctx = v.open_device(device)
    pd = v.PD(ctx)
    a, b, buffer = initiator(pd), target(pd), Buffer(8)
    a.qp.connect(b.endpoint)
    a.qp.send(pd.register(buffer))
    a.qp.send(pd.register(buffer), to=b.endpoint)
    buffer, things = weakref.ref(buffer), [ctx, pd, a.cq, a.qp, a.mr, b.cq, b.qp, b.srq, b.mr]
    random.Random(seed).shuffle(things)
    for thing in things:
        thing.close()
        for call in (lambda: a.qp.write(a.mr[:8], b.remote), lambda: b.srq.recv(b.mr), a.cq.poll, b.cq.poll):
            with contextlib.suppress(v.PyverbsError):
                call()
    assert all(thing.closed for thing in things) and buffer() is None


def test_retries_that_come_too_late_are_refused(pd):
    a, b = initiator(pd), target(pd)
    a.qp.write(a.mr[:8], b.remote, to=b.endpoint, wait=True)
    with pytest.raises(v.ArgumentError, match="timeout is 16 for every peer"):
        a.qp.connect(b.endpoint, timeout=10)
