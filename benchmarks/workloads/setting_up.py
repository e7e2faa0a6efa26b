"""What the `setup_*` modules share. Their loops make and close an object `count` times, on a real device."""

import ctypes
import mmap
import os
from collections.abc import Callable
from itertools import repeat
from typing import Protocol

from . import Loop

SIZES = {"small": 4 << 10, "large": 4 << 20}
QUEUE = 128


class Closable(Protocol):
    def close(self) -> object: ...


def device() -> str:
    return os.environ["BENCHMARK_DEVICE"]


def loops(register: Callable[[mmap.mmap, int], Closable], create_qp: Callable[[], Closable]) -> dict[str, Loop]:
    """`register` gets the memory and its address."""

    def cycle(make: Callable[..., Closable], *arguments: object) -> Loop:
        def loop(count: int) -> None:
            for _ in repeat(None, count):
                make(*arguments).close()

        return loop

    found = {"qp": cycle(create_qp)}
    for name, size in SIZES.items():
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        memory.write(bytes(size))  # so that no round pays for page faults
        found[name] = cycle(register, memory, ctypes.addressof(ctypes.c_char.from_buffer(memory)))
    return found
