"""The timed loops, a module for each API. They run in the contender's own interpreter.

A module's `workloads()` sets a QP up on the null device and gives its loops by name. Each loop
posts and reaps `count` 8-byte RDMA writes, a multiple of BATCH, or polls an empty CQ that often.
"""

from collections.abc import Callable

Loop = Callable[[int], None]

BATCH = 64
DEPTH = 256
REMOTE_ADDRESS = 4096
REMOTE_KEY = 1
