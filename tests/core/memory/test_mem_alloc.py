import ctypes
import mmap
import sys

import pytest

from pyverbs import ArgumentError, BoundsError, RangeError
from pyverbs import mem_alloc as mem

PAGE = mmap.PAGESIZE


def test_reading_and_writing():
    address = mem.posix_memalign(24, 256)
    assert address % 256 == 0
    mem.writebe32(address, 0x01020304, 1)
    mem.writebe64(address, 5, 1)
    mem.write(address, "abc", 2, 17)
    assert ctypes.string_at(address, 24) == bytes.fromhex("00000000 01020304 0000000000000005 0061620000000000")
    assert mem.read(address, 2, 17) == b"ab"
    assert mem.read32(address, 1) == int.from_bytes(b"\1\2\3\4", sys.byteorder)
    assert mem.read64(address, 1) == int.from_bytes((5).to_bytes(8, "big"), sys.byteorder)
    mem.free(address)


@pytest.mark.isolated
def test_mistakes_raise():
    address = mem.malloc(16)
    for call, error in [
        (lambda: mem.read(address, 17), BoundsError),
        (lambda: mem.read(address + 8, 1, 8), BoundsError),
        (lambda: mem.writebe64(address, 0, 2), BoundsError),
        (lambda: mem.write(address, b"ab", 3), BoundsError),
        (lambda: mem.writebe32(address, 1 << 32), RangeError),
        (lambda: mem.read32(0), ArgumentError),
        (lambda: mem.free(address + 1), ArgumentError),
        (lambda: mem.munmap(address - address % PAGE, PAGE), ArgumentError),
        (lambda: mem.posix_memalign(8, 3), ArgumentError),
        (lambda: mem.malloc(1 << 62), MemoryError),
        (lambda: mem.mmap(length=0), MemoryError),
    ]:
        with pytest.raises(error):
            call()
    mem.free(address)
    with pytest.raises(ArgumentError, match="is freed"):
        mem.free(address)


@pytest.mark.isolated
def test_a_mapping_can_be_given_back_in_parts():
    address = mem.mmap(length=3 * PAGE, flags=mem.MAP_ANONYMOUS_ | mem.MAP_PRIVATE_)
    mem.write(address, b"x", 1)
    mem.madvise(address, PAGE)
    assert mem.read(address, 1) == b"\0"
    mem.munmap(address + PAGE, PAGE)
    with pytest.raises(BoundsError):
        mem.read(address, PAGE + 1)
    with pytest.raises(ArgumentError):
        mem.munmap(address, 3 * PAGE)
    mem.munmap(address, 1)
    assert mem.read(address + 2 * PAGE, PAGE) == bytes(PAGE)
    mem.munmap(address + 2 * PAGE, PAGE)


def test_memory_from_elsewhere_is_taken_on_trust():
    with mmap.mmap(-1, PAGE) as memory:
        mem.write(ctypes.addressof(ctypes.c_char.from_buffer(memory)), b"hi", 2)
        assert memory[:2] == b"hi"
