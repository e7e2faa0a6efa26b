"""Tensors as data, and as offsets and lengths."""

import numpy as np
import pytest

import pyverbs
from tests.support.tensors import Tensor


def test_a_tensor_is_copied_in_memory_order(pd):
    mr = pd.register(bytearray(6))
    mr.write(Tensor(np.arange(6, dtype=np.uint8).reshape(2, 3).T))
    mr.write(Tensor(np.zeros((0, 3))))
    assert mr.read(6) == bytes(range(6))


@pytest.mark.need("inline_write")
def test_a_tensor_goes_inline(pair):
    a, _ = pair
    target = bytearray(4)
    a.qp.write(
        Tensor(np.full(2, 257, np.int16)), (mr := a.pd.register(target, remote_write=True)).remote(), inline=True
    )
    a.reap()
    assert mr.read(4) == b"\1\1\1\1"


@pytest.mark.parametrize("kind", [np.int8, np.uint16, np.int32, np.int64])
def test_offsets_and_lengths_may_be_tensors(pair, kind):
    a, _ = pair
    target, batch = bytearray(6), pyverbs.SendBatch(3)
    remote = a.pd.register(target, remote_write=True).remote()
    offsets = np.array([[0, 9], [2, 9], [4, 9]], kind)[:, 0]
    batch.fill_writes(
        a.pd.register(b"aabbcc"), remote, Tensor(offsets), Tensor(offsets[::-1]), Tensor(np.array(2, kind))
    )
    a.qp.transfer(batch)
    assert target == b"ccbbaa"


@pytest.mark.parametrize(
    ("values", "problem"),
    [(np.zeros(2), "flat tensor of integers"), (np.zeros((2, 2), int), "flat tensor"), (np.array([0, -1]), "negative")],
)
def test_other_tensors_are_no_offsets(pd, values, problem):
    with pytest.raises(pyverbs.PyverbsUserError, match=problem):
        pyverbs.RecvBatch(4).fill_recvs(pd.register(bytearray(8)), Tensor(values), 1)
