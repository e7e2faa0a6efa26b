"""What a repeated step leaves behind."""

import ctypes
import gc
import os
import sys


class MallocInfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_int * 4), ("mapped", ctypes.c_int), ("between", ctypes.c_int * 2)]
    _fields_ += [("allocated", ctypes.c_int), ("after", ctypes.c_int * 2)]


def usage():
    """Python's blocks, malloc's bytes, descriptors and mappings."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = MallocInfo
    info = mallinfo()
    with open("/proc/self/maps", "rb") as maps:
        mappings = sum(1 for _ in maps)
    return sys.getallocatedblocks(), info.allocated + info.mapped, len(os.listdir("/proc/self/fd")), mappings


def growth(step, times):
    """Each of those, gained for each step. Any leak is at least one block, 32 bytes, a descriptor or a mapping."""
    for _ in range(max(times // 10, 20)):  # malloc keeps the first few freed blocks of each size
        step()
    usage()
    before = usage()
    for _ in range(times):
        step()
    return [(now - then) / times for now, then in zip(usage(), before, strict=True)]


def assert_no_leak(step, times):
    blocks, size, descriptors, _ = gained = growth(step, times)
    assert blocks < 0.5 and size < 16 and descriptors < 0.5, gained
