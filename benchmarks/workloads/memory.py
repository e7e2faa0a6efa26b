"""python -m workloads.memory MODULE COUNT: prints the allocations of one loop, and the bytes by which it grew."""

import ctypes
import importlib
import mmap
import sys
from pathlib import Path


def usage() -> tuple[int, int]:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return ctypes.c_long.in_dll(ctypes.CDLL(None), "allocations").value, pages * mmap.PAGESIZE


def cost(count: int) -> list[int]:
    before = usage()
    loop(count)
    return [now - then for now, then in zip(usage(), before, strict=True)]


loop = importlib.import_module(f"{__package__}.{sys.argv[1]}").workloads()["fresh"]
cost(10_000)
of_measuring = cost(0)[0]
allocations, grown = cost(int(sys.argv[2]))
print(allocations - of_measuring, grown)
