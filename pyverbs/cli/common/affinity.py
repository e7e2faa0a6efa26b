"""Keeping the two sides of a command on different CPUs."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_PROCESSOR = 36  # among the fields of a thread's stat that follow its name


@contextlib.contextmanager
def apart_from(pid: int) -> Iterator[None]:
    """This thread keeps its CPU, and the process gets the others that we may use.

    With no CPU idle, Linux puts a thread beside the one that woke it, and each round trip then measures two switches.
    """
    allowed = os.sched_getaffinity(0)
    with contextlib.suppress(OSError):  # a sandbox may refuse, and one CPU leaves the process none
        ours = {int(Path("/proc/thread-self/stat").read_bytes().rpartition(b")")[2].split()[_PROCESSOR])}
        os.sched_setaffinity(pid, allowed - ours)
        os.sched_setaffinity(0, ours)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, allowed)
