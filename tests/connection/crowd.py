"""The clients of test_crowd.py: `python -m tests.connection.crowd PORT`."""

import asyncio
import os
import signal
import sys

import pyverbs.aio
from pyverbs.connection.protocol import Protocol
from tests.connection.peers import pattern

CLIENTS, VICTIMS, PROCESSES = 200, 20, 6
SIZE = 300_000


async def client(port, number):
    async with await pyverbs.aio.connect("127.0.0.1", port, 120) as conn:
        assert await conn.recv() == b"all here"
        for message in (pattern(SIZE, number), pattern(number, number)):
            await conn.send(message)
            assert await conn.recv() == message


def doom(method):
    """Has the process killed in its first large transfer, as soon as a piece has moved."""
    original = getattr(Protocol, method)

    def die(protocol, *arguments):
        if method == "end_fetch" or arguments[0][0] == pyverbs.connection.wire.TAKEN:
            os.kill(os.getpid(), signal.SIGKILL)
        original(protocol, *arguments)

    setattr(Protocol, method, die)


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
    pids = [start(port, [number], ("receive", "end_fetch")[number % 2]) for number in range(VICTIMS)]
    pids += [start(port, range(VICTIMS + first, CLIENTS, PROCESSES)) for first in range(PROCESSES)]
    statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
    assert statuses == [-signal.SIGKILL] * VICTIMS + [0] * PROCESSES, statuses
