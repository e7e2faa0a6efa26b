"""The clients of test_crowd.py: `python -m tests.connection.crowd PORT`."""

import asyncio
import itertools
import os
import signal
import sys

import pyverbs.aio
from pyverbs._support import buffers
from pyverbs.connection.datapath import native
from tests.connection.peers import pattern

CLIENTS, VICTIMS, PROCESSES = 200, 20, 6
SIZE = 300_000


async def client(port, number):
    async with await pyverbs.aio.connect("127.0.0.1", port, 120) as conn:
        assert await conn.recv() == b"all here"
        for message in (pattern(SIZE, number), pattern(number, number)):
            await conn.send(message)
            assert await conn.recv() == message


def doom(direction):
    """Has the process killed in its first large transfer that way, at the third piece: by then the first has moved."""
    view_of, pieces = buffers.view_of, itertools.count(1)

    def register(source):
        view = view_of(source)
        if view.nbytes == native.MOST_PIECE and view.readonly == (direction == "send") and next(pieces) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return view

    native.LEAST_PIECE = native.MOST_PIECE = SIZE // 5
    buffers.view_of = register


def start(port, numbers, doomed_at=None):
    async def main():
        await asyncio.gather(*(client(port, number) for number in numbers))

    if pid := os.fork():
        return pid
    signal.alarm(150)
    if doomed_at:
        doom(doomed_at)
    asyncio.run(main())
    os._exit(0)


if __name__ == "__main__":
    port = int(sys.argv[1])
    pids = [start(port, [number], ("send", "receive")[number % 2]) for number in range(VICTIMS)]
    pids += [start(port, range(VICTIMS + first, CLIENTS, PROCESSES)) for first in range(PROCESSES)]
    statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
    assert statuses == [-signal.SIGKILL] * VICTIMS + [0] * PROCESSES, statuses
