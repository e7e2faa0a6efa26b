"""Tag matching: the operations on an SRQ's list."""

import struct
import weakref

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.support.pairs import PATIENCE, Side

pytestmark = [pytest.mark.isolated, pytest.mark.need("tag_matching")]

EAGER = 3  # the operation in a tag matching header


class Buffer(bytearray):
    """Can be weakly referenced."""


def tag_srq(pd, cq):
    attr = v.SrqInitAttrEx(16)
    attr.pd, attr.cq, attr.max_num_tags, attr.max_ops = pd, cq, 8, 8
    attr.srq_type, attr.comp_mask = e.IBV_SRQT_TM, e.IBV_SRQ_INIT_ATTR_TYPE | e.IBV_SRQ_INIT_ATTR_TM
    return v.SRQ(pd.context, attr)


@pytest.fixture
def srq(ctx, pd):
    return tag_srq(pd, v.CQEX(ctx, v.CqInitAttrEx(64, wc_flags=e.IBV_WC_EX_WITH_TM_INFO)))


def add(wr_id, *regions, **options):
    sg_list = [v.SGE(mr.buf, len(mr), mr.lkey) for mr in regions]
    return v.OpsWr(wr_id, tag=wr_id, mask=2**64 - 1, sg_list=sg_list, **options)


def delete(handle, **options):
    operation = v.OpsWr(99, e.IBV_WR_TAG_DEL, **options)
    operation.handle = handle
    return operation


def completed(cq):
    cq.wait(out := v.Completions(1), PATIENCE)
    out.check()
    return out[0]


def test_operations_and_matches_show_in_a_plain_wait(pd, srq):
    target = Buffer(8)
    alive = weakref.ref(target)
    mr = pd.register(target)
    srq.post_srq_ops(add(11, mr, recv_wr_id=12))
    del target, mr
    assert ((wc := completed(srq.cq)).wr_id, wc.opcode) == (11, e.IBV_WC_TM_ADD)
    sender, receiver = Side(pd), pd.create_qp(srq.cq, srq=srq)
    ours, theirs = sender.qp.endpoint(), receiver.endpoint()
    sender.qp.connect(theirs)
    receiver.connect(ours)
    sender.qp.send(struct.pack(">B3xIQ", EAGER, 0, 11) + b"8 bytes!", inline=True, wait=True)
    assert ((wc := completed(srq.cq)).wr_id, wc.opcode) == (12, e.IBV_WC_TM_RECV)
    assert alive() == b"8 bytes!"
    srq.close()
    assert alive() is None


def test_only_a_tag_that_was_added_is_deleted_and_only_once(pd, srq):
    mr = pd.register(bytearray(8))
    srq.post_srq_ops(added := add(1, mr, flags=0))
    for handle in (added.handle + 1, 8, 0x7FFFFFFF, 2**32 - 1):
        with pytest.raises(v.PyverbsRDMAError, match=f"none with the handle {handle}"):
            srq.post_srq_ops(delete(handle, flags=0))
    with pytest.raises(v.PyverbsRDMAError, match="none with the handle"):
        srq.post_srq_ops(delete(added.handle, next_wr=delete(added.handle)))
    srq.post_srq_ops(delete(added.handle))
    assert completed(srq.cq).opcode == e.IBV_WC_TM_DEL
    with pytest.raises(v.PyverbsRDMAError, match="none with the handle"):
        srq.post_srq_ops(delete(added.handle))


def test_buffers_that_the_device_would_ignore_are_refused(ctx, pd, srq):
    regions = [pd.register(bytearray(8)) for _ in range(ctx.query_device_ex().tm_caps.max_sge + 1)]
    with pytest.raises(v.PyverbsRDMAError, match=f"it has {len(regions)} SGEs"):
        srq.post_srq_ops(add(1, *regions))


def test_a_cq_that_cannot_report_tags_is_refused(ctx, pd):
    with pytest.raises(v.PyverbsRDMAError, match="IBV_WC_EX_WITH_TM_INFO"):
        tag_srq(pd, v.CQ(ctx, 16))
