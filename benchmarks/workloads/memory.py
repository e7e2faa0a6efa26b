"""python -m workloads.memory MODULE COUNT: prints the allocations of one loop, and the bytes by which it grew."""

import ctypes
import importlib
import mmap
import sys
from pathlib import Path


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def allocations(count: int) -> int:
    before = counter.value
    loop(count)
    return counter.value - before


counter = ctypes.c_long.in_dll(ctypes.CDLL(None), "allocations")
loop = importlib.import_module(f"{__package__}.{sys.argv[1]}").workloads()["fresh"]
allocations(10_000)
of_measuring, start = allocations(0), resident()
print(allocations(int(sys.argv[2])) - of_measuring, resident() - start)
