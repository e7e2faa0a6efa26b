"""The other side of a transfer: in this process, or in a child."""

import ast
import subprocess
import sys
import time

import numpy as np

from pyverbs import transfer

PATIENCE = 60

_CHILD = """
import mmap, os, sys
from pyverbs import transfer

host, devices, pages, size, forks = {!r}
engine = transfer.Engine(host, devices=devices)
memory = memoryview(mmap.mmap(-1, pages * size)).cast("B", (pages, size))
region = engine.register(memory, remote_write=True, remote_read=True)
print((engine.address, region.remote().to_bytes()), flush=True)
if forks:
    engine.notification()
    if os.fork():
        print("forked", flush=True)
sys.stdin.read()
"""


def noise(*shape, seed=0):
    """No byte is 0, so each that has not come shows."""
    return np.frombuffer(np.random.default_rng(seed).bytes(int(np.prod(shape))), np.uint8).reshape(shape) | 1


def offer(engine, arrays, **access):
    """The region, and what a peer makes of its bytes."""
    region = engine.register(arrays, **(access or {"remote_write": True, "remote_read": True}))
    return region, transfer.RemoteRegion.from_bytes(region.remote().to_bytes())


def until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.002)


class Pair:
    def __init__(self, near, far):
        self.near, self.far, self.peer = near, far, near.connect(far.address, timeout=PATIENCE)

    def regions(self, local, remote):
        return self.near.register(local), offer(self.far, remote)[1]


class Child:
    def __init__(self, host, devices, pages, size, forks=False, prefix=()):
        command = [*prefix, sys.executable, "-c", _CHILD.format((host, devices, pages, size, forks))]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.address, offered = ast.literal_eval(self.process.stdout.readline())
        self.region = transfer.RemoteRegion.from_bytes(offered)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.kill()
