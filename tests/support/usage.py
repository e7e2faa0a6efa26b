"""What a repeated step leaves behind."""

import ctypes
import gc
import math
import os
import sys
from typing import NamedTuple

_SAMPLES = 5


class MallocInfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_int * 4), ("mapped", ctypes.c_int), ("between", ctypes.c_int * 2)]
    _fields_ += [("allocated", ctypes.c_int), ("after", ctypes.c_int * 2)]


class Usage(NamedTuple):
    blocks: float  # Python's
    size: float  # malloc's bytes
    descriptors: float
    mappings: float


_mallinfo = ctypes.CDLL(None).mallinfo
_mallinfo.restype = MallocInfo


def usage():
    gc.collect()
    info = _mallinfo()
    with open("/proc/self/maps", "rb") as maps:
        mappings = sum(1 for _ in maps)
    return Usage(sys.getallocatedblocks(), info.allocated + info.mapped, len(os.listdir("/proc/self/fd")), mappings)


def _floor(step):
    """What another thread has yet to free comes and goes; a leak raises the least of a few samples."""
    least = Usage(*[math.inf] * 4)
    for _ in range(_SAMPLES):
        step()
        least = Usage(*map(min, least, usage()))
    return least


def growth(step, times):
    """The Usage gained for each step. Any leak is at least one block, 32 bytes, a descriptor or a mapping."""
    gc.collect()
    gc.freeze()  # so that later collections take no time
    try:
        for _ in range(max(times // 10, 20)):  # malloc keeps the first few freed blocks of each size
            step()
        before = _floor(step)
        for _ in range(times - _SAMPLES):
            step()
        return Usage(*((now - then) / times for now, then in zip(_floor(step), before, strict=True)))
    finally:
        gc.unfreeze()


def assert_no_leak(step, times):
    blocks, size, descriptors, mappings = gained = growth(step, times)
    assert blocks < 0.5 and size < 16 and descriptors < 0.5 and mappings < 0.5, gained
