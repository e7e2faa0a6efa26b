"""Memory by bare address, as rdma-core's pyverbs offers it.

These calls are unsafe: a wrong address can crash the process, and so can freeing memory that a device still uses.
Within a block that came from this module, bounds are checked. `pd.register(buffer)` needs none of this.
"""

import bisect
import ctypes
import errno
import mmap as _mmap
import os
import sys
import threading
from typing import Any

from pyverbs._support.checks import number
from pyverbs._support.errors import ArgumentError, ArgumentTypeError, BoundsError, PyverbsRDMAError

_POWER = os.uname().machine.startswith("ppc")

MAP_ANONYMOUS_ = _mmap.MAP_ANONYMOUS
MAP_PRIVATE_ = _mmap.MAP_PRIVATE
MAP_SHARED_ = _mmap.MAP_SHARED
MAP_POPULATE_ = _mmap.MAP_POPULATE
MAP_FIXED_ = 0x10
MAP_GROWSDOWN_ = 0x100
MAP_LOCKED_ = 0x80 if _POWER else 0x2000
MAP_NORESERVE_ = 0x40 if _POWER else 0x4000
MAP_STACK_ = 0x20000
MAP_HUGETLB_ = 0x40000
PROT_NONE_ = 0
PROT_READ_ = _mmap.PROT_READ
PROT_WRITE_ = _mmap.PROT_WRITE
PROT_EXEC_ = _mmap.PROT_EXEC
MADV_DONTNEED_ = _mmap.MADV_DONTNEED

_LAST_ADDRESS = 2 * sys.maxsize + 1
_INT_MAX = 2**31 - 1
_libc = ctypes.CDLL(None, use_errno=True)
_pointer, _size, _int = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments, use_errno=True)((name, _libc))


_c_mmap = _function("mmap", _size, _pointer, _size, _int, _int, _int, ctypes.c_long)
_c_munmap = _function("munmap", _int, _pointer, _size)
_c_madvise = _function("madvise", _int, _pointer, _size, _int)
_c_malloc = _function("malloc", _size, _size)
_c_posix_memalign = _function("posix_memalign", _int, ctypes.POINTER(_size), _size, _size)
_c_free = _function("free", None, _pointer)


class _Blocks:
    """The blocks that were given out and not yet taken back."""

    def __init__(self) -> None:
        self.sizes: dict[int, int] = {}
        self.starts: list[int] = []

    def add(self, start: int, size: int) -> None:
        self.cut(start, size)  # C may have freed what lay here
        self.sizes[start] = size
        bisect.insort(self.starts, start)

    def remove(self, start: int) -> int:
        del self.starts[bisect.bisect_left(self.starts, start)]
        return self.sizes.pop(start)

    def overlapping(self, start: int, size: int) -> list[int]:
        first = max(bisect.bisect_right(self.starts, start) - 1, 0)
        near = self.starts[first : bisect.bisect_left(self.starts, start + max(size, 1))]
        return [block for block in near if block + max(self.sizes[block], 1) > start]

    def cut(self, start: int, size: int) -> None:
        for block in self.overlapping(start, size):
            end = block + self.remove(block)
            for left, right in ((block, start), (start + size, end)):
                if left < right:
                    self.sizes[left] = right - left
                    bisect.insort(self.starts, left)


_heap, _maps = _Blocks(), _Blocks()
_lock = threading.RLock()  # a finalizer may free while its thread allocates
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _whole_pages(length: int) -> int:
    return length + -length % _mmap.PAGESIZE


def _no_memory(what: str) -> MemoryError:
    return MemoryError(f"Failed to {what}: {os.strerror(ctypes.get_errno())}")


def mmap(
    addr: int = 0,
    length: int = 100,
    prot: int = PROT_READ_ | PROT_WRITE_,
    flags: int = MAP_PRIVATE_ | MAP_ANONYMOUS_,
    fd: int = 0,
    offset: int = 0,
) -> int:
    """Maps memory, as mmap(2) does, and returns its address."""
    length = number(length, "length", sys.maxsize)
    start: int = _c_mmap(
        number(addr, "addr", _LAST_ADDRESS),
        length,
        number(prot, "prot", _INT_MAX),
        number(flags, "flags", 2**32 - 1),
        number(fd, "fd", _INT_MAX, least=-1),
        number(offset, "offset", sys.maxsize),
    )
    if start == _LAST_ADDRESS:
        raise _no_memory(f"map {length} bytes")
    with _lock:
        _maps.add(start, _whole_pages(length))
    return start


def munmap(addr: int, length: int) -> None:
    """Unmaps memory that `mmap` of this module mapped."""
    addr, length = number(addr, "addr", _LAST_ADDRESS), _whole_pages(number(length, "length", sys.maxsize))
    with _lock:
        blocks = _maps.overlapping(addr, length)
        if sum(min(block + _maps.sizes[block], addr + length) - max(block, addr) for block in blocks) < length:
            raise ArgumentError(f"the {length} bytes at {addr:#x} were not all mapped by mmap(), or are unmapped")
        if _c_munmap(addr, length):
            raise _no_memory(f"unmap {length} bytes at {addr:#x}")
        _maps.cut(addr, length)


def madvise(addr: int, length: int, flags: int = MADV_DONTNEED_) -> None:
    """Gives the kernel advice on a range, as madvise(2) does."""
    length = number(length, "length", sys.maxsize)
    if _c_madvise(_checked(addr, 0, length), length, number(flags, "flags", _INT_MAX)):
        raise PyverbsRDMAError("Failed to give the kernel advice on memory", ctypes.get_errno())


def malloc(size: int) -> int:
    """Returns the address of `size` bytes, which are not cleared."""
    size = number(size, "size", sys.maxsize)
    start: int = _c_malloc(size)
    if not start:
        raise _no_memory(f"allocate {size} bytes")
    with _lock:
        _heap.add(start, size)
    return start


def posix_memalign(size: int, alignment: int = 8) -> int:
    """Returns the address, a multiple of `alignment`, of `size` zero bytes."""
    size, start = number(size, "size", sys.maxsize), _size()
    code = _c_posix_memalign(start, number(alignment, "alignment", sys.maxsize), size)
    if code == errno.EINVAL:
        raise ArgumentError(f"alignment must be a power of two, {ctypes.sizeof(_pointer)} or more, not {alignment}")
    if code:
        raise MemoryError(f"Failed to allocate {size} bytes: {os.strerror(code)}")
    ctypes.memset(start.value, 0, size)
    with _lock:
        _heap.add(start.value, size)
    return start.value


def free(ptr: int) -> None:
    """Frees what `malloc` or `posix_memalign` of this module returned. 0 is ignored."""
    ptr = number(ptr, "ptr", _LAST_ADDRESS)
    if not ptr:
        return
    with _lock:
        if ptr not in _heap.sizes:
            raise ArgumentError(f"{ptr:#x} did not come from malloc() or posix_memalign(), or is freed")
        _heap.remove(ptr)
    _c_free(ptr)


def _checked(addr: int, offset: int, length: int, unit: int = 1) -> int:
    """Returns the address of `length` bytes that lie `offset` units after `addr`."""
    addr = number(addr, "addr", _LAST_ADDRESS)
    start = addr + number(offset, "offset", sys.maxsize) * unit
    if addr < _mmap.PAGESIZE or start + length > _LAST_ADDRESS:
        raise ArgumentError(f"{start:#x} is not the address of {length} bytes of memory")
    with _lock:
        for blocks in (_heap, _maps):
            for block in blocks.overlapping(addr, 1):
                end = block + blocks.sizes[block]
                while blocks is _maps and end in blocks.sizes:  # mappings that touch are one range
                    end += blocks.sizes[end]
                if start + length > end:
                    raise BoundsError(f"{length} bytes at {start:#x} reach past their block, which ends at {end:#x}")
    return start


def write(addr: int, data: str | bytes | bytearray | memoryview, length: int, offset: int = 0) -> None:
    """Copies the first `length` bytes of `data` to `offset` bytes after `addr`."""
    try:
        content = data.encode() if isinstance(data, str) else memoryview(data).tobytes()
    except TypeError:
        raise ArgumentTypeError(f"data must be text or bytes, not {type(data).__name__}") from None
    length = number(length, "length", sys.maxsize)
    if length > len(content):
        raise BoundsError(f"length is {length}, but data has {len(content)} bytes")
    ctypes.memmove(_checked(addr, offset, length), content, length)


def read(addr: int, length: int, offset: int = 0) -> bytes:
    """Returns the `length` bytes that lie `offset` bytes after `addr`."""
    length = number(length, "length", sys.maxsize)
    return (ctypes.c_char * length).from_address(_checked(addr, offset, length)).raw


def _write_word(kind: type[ctypes.c_uint32 | ctypes.c_uint64], addr: int, val: int, offset: int) -> None:
    size = ctypes.sizeof(kind)
    word = number(val, "val", 256**size - 1).to_bytes(size, "big")
    # One store, not a copy of bytes: the word may be a device's doorbell.
    kind.from_address(_checked(addr, offset, size, size)).value = int.from_bytes(word, sys.byteorder)


def writebe32(addr: int, val: int, offset: int = 0) -> None:
    """Writes a big-endian number. `offset` counts 4-byte words."""
    _write_word(ctypes.c_uint32, addr, val, offset)


def writebe64(addr: int, val: int, offset: int = 0) -> None:
    """Writes a big-endian number. `offset` counts 8-byte words."""
    _write_word(ctypes.c_uint64, addr, val, offset)


def read32(addr: int, offset: int = 0) -> int:
    """Reads a number in the host's byte order. `offset` counts 4-byte words."""
    return ctypes.c_uint32.from_address(_checked(addr, offset, 4, 4)).value


def read64(addr: int, offset: int = 0) -> int:
    """Reads a number in the host's byte order. `offset` counts 8-byte words."""
    return ctypes.c_uint64.from_address(_checked(addr, offset, 8, 8)).value
