"""One server on shm0 holds 200 clients at once, and a tenth of them are killed in the middle of a transfer."""

import asyncio
import collections
import ctypes
import gc
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pyverbs
from tests.connection.crowd import CLIENTS, VICTIMS
from tests.connection.peers import connected, deliver, descriptors
from tests.support.interpreters import ROOT
from tests.support.pairs import PATIENCE


async def echo(conn):
    async with conn:
        try:
            await conn.send(b"all here")
            async for message in conn:
                await conn.send(message)
        except ConnectionResetError:
            return "reset"
    return "closed"


async def serve_a_crowd():
    async with await pyverbs.aio.listen("127.0.0.1", 0) as listener:
        command = [sys.executable, "-m", "tests.connection.crowd", str(listener.address[1])]
        with subprocess.Popen(command, cwd=ROOT) as crowd:
            everyone = [await listener.accept(PATIENCE) for _ in range(CLIENTS)]
            endings = await asyncio.gather(*map(echo, everyone))
    assert crowd.returncode == 0
    assert collections.Counter(endings) == {"reset": VICTIMS, "closed": CLIENTS - VICTIMS}


def holdings():
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return descriptors(), sys.getallocatedblocks(), resident


@pytest.mark.isolated
def test_200_clients_leave_nothing_behind(monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with connected("127.0.0.1") as ends:  # opens what stays open with the device
        deliver(*ends, bytes(100_000))
    idle = descriptors()
    after = []
    for _ in range(2):  # the first crowd warms up the allocators
        asyncio.run(serve_a_crowd())
        deadline = time.monotonic() + PATIENCE
        while descriptors() > idle and time.monotonic() < deadline:  # the device's thread sees the hang-ups
            time.sleep(0.01)
        after.append(holdings())
    (_, blocks, resident), (left, blocks_now, resident_now) = after
    print(f"descriptors {idle} -> {left}; blocks {blocks_now - blocks:+}; resident {resident_now - resident:+} bytes")
    assert left <= idle
    assert blocks_now - blocks < CLIENTS  # less than one object a client
    assert resident_now - resident < 2 << 20  # each victim alone held half a MiB
