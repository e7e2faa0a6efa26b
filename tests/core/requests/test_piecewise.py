"""The wr_* calls and extended CQs."""

import errno
import itertools

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.support.pairs import Side, connect

OPS = (
    e.IBV_QP_EX_WITH_SEND
    | e.IBV_QP_EX_WITH_SEND_WITH_IMM
    | e.IBV_QP_EX_WITH_RDMA_WRITE
    | e.IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
    | e.IBV_QP_EX_WITH_RDMA_READ
)
ATOMIC_OPS = e.IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | e.IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD


@pytest.fixture
def sides(pd, need, lacks):
    need("qp_ex")
    a, b = connect(Side(pd, send_ops=OPS | ATOMIC_OPS * ("atomics" not in lacks), max_send_wr=8), Side(pd))
    a.qp.wr_flags = e.IBV_SEND_SIGNALED
    return a, b


def sge(side, start, length):
    return v.SGE(side.mr.buf + start, length, side.mr.lkey)


@pytest.mark.need("atomics")
def test_one_batch_of_every_operation(sides):
    a, b = sides
    a.data[:8], b.data[16:24] = b"abcdefgh", b"from far"
    b.qp.recv(b.mr[100:108])
    b.qp.recv(b.mr[:0])
    key, base, qp = b.mr.rkey, b.mr.buf, a.qp
    steps = [
        (lambda: qp.wr_send_imm(7), lambda: qp.wr_set_sge_list(2, [sge(a, 4, 4), sge(a, 0, 4)])),
        (lambda: qp.wr_rdma_write(key, base), lambda: qp.wr_set_inline_data(b"inline!!", 8)),
        (lambda: qp.wr_rdma_write_imm(key, base + 8, 9), lambda: qp.wr_set_sge(sge(a, 0, 8))),
        (lambda: qp.wr_rdma_read(key, base + 16), lambda: qp.wr_set_sge(sge(a, 8, 8))),
        (lambda: qp.wr_atomic_fetch_add(key, base + 24, 5), lambda: qp.wr_set_sge(sge(a, 16, 8))),
        (lambda: qp.wr_atomic_cmp_swp(key, base + 24, 5, 6), lambda: qp.wr_set_sge(sge(a, 24, 8))),
    ]
    qp.wr_start()
    for qp.wr_id, (operation, setter) in enumerate(steps):
        operation()
        setter()
    qp.wr_complete()
    assert [wc.wr_id for wc in a.reap(6)] == list(range(6))
    assert [wc.imm for wc in b.reap(2)] == [7, 9]
    assert (b.data[100:108], b.data[:16], a.data[8:16]) == (b"efghabcd", b"inline!!abcdefgh", b"from far")
    assert (memoryview(a.data).cast("Q")[2:4].tolist(), memoryview(b.data).cast("Q")[3]) == ([0, 5], 6)


def stage_writes(a, b, lengths):
    a.qp.wr_start()
    for length in lengths:
        a.qp.wr_rdma_write(b.mr.rkey, b.mr.buf)
        a.qp.wr_set_sge(sge(a, 0, length))


@pytest.mark.parametrize(("lengths", "words"), [([8, 5000], "outside the MR"), ([8] * 9, "full")])
def test_a_batch_with_a_fault_posts_nothing(sides, lengths, words):
    a, b = sides
    a.data[:8] = b"too soon"
    stage_writes(a, b, lengths)
    with pytest.raises(v.PyverbsRDMAError, match=words):
        a.qp.wr_complete()
    stage_writes(a, b, [8])
    a.qp.wr_abort()
    a.qp.read(a.mr[8:16], b.remote, wr_id=99)
    assert (a.reap()[0].wr_id, a.data[8:16]) == (99, bytes(8))


def test_calls_out_of_order(sides):
    qp = sides[0].qp
    with pytest.raises(v.ArgumentError, match="wr_start"):
        qp.wr_send()
    qp.wr_start()
    with pytest.raises(v.ArgumentError, match="already"):
        qp.wr_start()
    with pytest.raises(v.ArgumentError, match="follows an operation"):
        qp.wr_set_sge(v.SGE(0, 0, 0))


@pytest.mark.need("inline_write")
def test_inline_data_is_copied_at_once_and_a_wild_address_is_refused(sides):
    a, b = sides
    a.data[:8] = b"12345678"
    a.qp.wr_start()
    a.qp.wr_rdma_write(b.mr.rkey, b.mr.buf)
    with pytest.raises(v.BoundsError, match="not memory of this process"):
        a.qp.wr_set_inline_data(16, 8)
    a.qp.wr_set_inline_data_list(2, [v.DataBuffer(a.mr.buf + 4, 4), v.DataBuffer(a.mr.buf, 4)])
    a.data[:8] = bytes(8)
    a.qp.wr_complete()
    a.reap()
    assert b.data[:8] == b"56781234"


def test_an_atomic_write(pd, need):
    need("atomic_write")
    a, b = connect(Side(pd, send_ops=e.IBV_QP_EX_WITH_ATOMIC_WRITE), Side(pd))
    a.qp.wr_flags = e.IBV_SEND_SIGNALED
    a.qp.wr_start()
    a.qp.wr_atomic_write(b.mr.rkey, b.mr.buf, b"at once!")
    a.qp.wr_complete()
    a.reap()
    assert b.data[:8] == b"at once!"


@pytest.mark.parametrize("level", e.ibv_selectivity_level)
def test_a_flush_needs_the_access_of_its_kind(pd, need, level):
    need("flush")
    a, b = connect(Side(pd, send_ops=e.IBV_QP_EX_WITH_FLUSH), Side(pd))
    attr = v.QPAttr()
    attr.qp_access_flags = e.IBV_ACCESS_FLUSH_GLOBAL
    b.qp.modify(attr, e.IBV_QP_ACCESS_FLAGS)
    mr = v.MR(pd, 64, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_FLUSH_GLOBAL)
    a.qp.wr_flags = e.IBV_SEND_SIGNALED
    for a.qp.wr_id in e.IBV_FLUSH_GLOBAL, e.IBV_FLUSH_PERSISTENT:
        a.qp.wr_start()
        a.qp.wr_flush(mr.rkey, mr.buf, 64, a.qp.wr_id, level)
        a.qp.wr_complete()
        (wc,) = a.reap(check=False)
        assert (wc.wr_id, wc.opcode) == (a.qp.wr_id, e.IBV_WC_FLUSH)
        assert (wc.status == e.IBV_WC_SUCCESS) == (wc.wr_id == e.IBV_FLUSH_GLOBAL)


def test_a_flush_is_refused_where_it_was_not_asked_for(pd, need):
    need("qp_ex")
    a, b = connect(Side(pd, send_ops=e.IBV_QP_EX_WITH_SEND), Side(pd))
    a.qp.wr_start()
    a.qp.wr_flush(b.mr.rkey, b.mr.buf, 8, e.IBV_FLUSH_GLOBAL, e.IBV_FLUSH_RANGE)
    with pytest.raises(v.PyverbsError, match="FLUSH"):
        a.qp.wr_complete()


def receive_on(pd, wc_flags, count):
    """Yields an extended CQ at each of `count` completions."""
    cq = v.CQEX(pd.context, v.CqInitAttrEx(wc_flags=wc_flags))
    a, b = Side(pd), Side(pd)
    b.qp = pd.create_qp(cq)
    connect(a, b)
    assert cq.start_poll() == errno.ENOENT
    for i in range(count):
        b.qp.recv(b.mr, wr_id=i)
        a.qp.send(a.mr[: i + 1])
        a.reap()
        while cq.start_poll():
            pass
        yield cq
        assert cq.poll_next() == errno.ENOENT
        cq.end_poll()


def test_an_extended_cq_gives_what_was_asked_for(pd):
    for i, cq in enumerate(receive_on(pd, e.IBV_WC_EX_WITH_BYTE_LEN, 3)):
        assert (cq.wr_id, cq.status, cq.read_opcode(), cq.read_byte_len()) == (i, 0, e.IBV_WC_RECV, i + 1)
        with pytest.raises(v.ArgumentError, match="IBV_WC_EX_WITH_COMPLETION_TIMESTAMP"):
            cq.read_timestamp()


def test_timestamps_grow(pd, need):
    need("completion_timestamp")
    times = [cq.read_timestamp() for cq in receive_on(pd, e.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 3)]
    assert all(earlier < later for earlier, later in itertools.pairwise(times))
