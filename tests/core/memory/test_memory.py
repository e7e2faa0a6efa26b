"""What can be registered, and how an MR is read, written and sliced."""

import array
import ctypes
import mmap
import weakref

import numpy as np
import pytest

import pyverbs
from pyverbs import enums as e
from tests.support.tensors import OldTensor, Tensor


def read_only(values):
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(24),
        lambda: mmap.mmap(-1, 24),
        lambda: array.array("d", [0, 0, 0]),
        lambda: (ctypes.c_uint32 * 6)(),
        lambda: memoryview(bytearray(30))[3:27],
        lambda: np.zeros((2, 3), np.float32),
        lambda: np.zeros((2, 3), np.float32, order="F"),
        lambda: np.zeros(2, [("Offset", "u8"), ("O", "u4")]),
    ],
)
def test_a_buffer_is_registered_in_place(pair, make):
    a, _ = pair
    buffer = make()
    mr = a.pd.register(buffer, remote_write=True)
    a.qp.write(a.pd.register(bytes(range(24))), mr.remote())
    a.reap()
    assert (len(mr), memoryview(buffer).tobytes("A")) == (24, bytes(range(24)))


@pytest.mark.parametrize("kind", [Tensor, OldTensor])
def test_a_tensor_is_registered_in_place_and_held(pd, kind):
    values = np.arange(12, dtype=np.int16).reshape(3, 4)
    alive, address = weakref.ref(values.base), values.ctypes.data
    mr = pd.register(kind(values[1:].T))
    del values
    assert (mr.buf, mr.read(16)) == (address + 8, np.arange(4, 12, dtype=np.int16).tobytes())
    assert alive() is not None
    mr.close()
    assert alive() is None


@pytest.mark.parametrize("make", [bytes, lambda data: Tensor(read_only(np.frombuffer(bytearray(data), np.uint8)))])
def test_read_only_memory_is_a_source_only(pair, make):
    a, b = pair
    mr = b.pd.register(make(b"constant"), remote_read=True)
    a.qp.read(a.mr[:8], mr.remote())
    a.reap()
    assert a.data[:8] == b"constant"
    assert memoryview(mr).readonly
    with pytest.raises(ValueError, match="read-only"):
        b.pd.register(make(b"constant"), remote_write=True)


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (np.zeros(8)[::2], "not contiguous"),
        (Tensor(np.zeros((4, 4))[:, :2]), "not contiguous"),
        (Tensor(np.zeros(4)[::-1]), "not contiguous"),
        (np.array([None]), "pointers to Python objects"),
        (np.zeros(2, [("a", "u8"), ("b", "O")]), "pointers to Python objects"),
        (np.zeros(2, "datetime64[s]"), "does not give out its memory"),
        (bytearray(), "empty"),
        ("text", "a buffer is needed"),
    ],
)
def test_unfit_buffers_are_refused(pd, buffer, message):
    with pytest.raises(pyverbs.PyverbsUserError, match=message):
        pd.register(buffer)


def test_peers_get_only_the_access_that_is_asked_for(pd):
    assert pd.register(bytearray(8)).access == e.IBV_ACCESS_LOCAL_WRITE
    assert pd.register(b"8 bytes.", remote_read=True).access == e.IBV_ACCESS_REMOTE_READ


def test_slices_count_bytes(pd):
    values = np.arange(4, dtype=np.uint64)
    mr = pd.register(values)
    part = mr[8:][:-8]
    assert (part.addr, len(part), part.lkey, part.mr) == (mr.buf + 8, 16, mr.lkey, mr)
    assert part.remote() == mr.remote()[8:24] == pyverbs.RemoteBuffer(mr.buf + 8, 16, mr.rkey)
    np.frombuffer(part, np.uint64)[:] = 9
    assert values.tolist() == [0, 9, 9, 3]


def test_an_mr_of_its_own_memory(pd):
    mr = pyverbs.MR(pd, 12, e.IBV_ACCESS_LOCAL_WRITE)
    mr.write("né", 3)
    mr.write(b"abcdef", 4, 8)
    assert mr.read(12, 0) == bytes(mr) == "né".encode() + bytes(5) + b"abcd"
    assert pyverbs.SGE(mr.buf + 8, 4, mr.lkey).read(2, 1) == b"bc"


def test_an_mr_at_an_address(pd):
    memory = ctypes.create_string_buffer(b"outside")
    with pyverbs.MR(pd, 7, e.IBV_ACCESS_LOCAL_WRITE, address=ctypes.addressof(memory)) as mr:
        mr.write("in", 2, 1)
    assert memory.value == b"oinside"
