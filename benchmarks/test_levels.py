"""Connections on shm0 beside the direct path, and beside themselves with fewer clients or tasks."""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import time

import pytest

import pyverbs.aio
from benchmarks.levels_peer import HOST, LONGEST, Direct, allow_many_descriptors
from tests.support.interpreters import ROOT

ROUNDS = 7


class Peer:
    """Each of its measurements gives microseconds."""

    def __init__(self, conn, trips):
        self.conn, self.direct, self.trips = conn, Direct(conn), trips

    def order(self, *words):
        self.conn.send(json.dumps(words).encode())

    def median(self, step):
        times = []
        for _ in range(self.trips):
            start = time.perf_counter_ns()
            step()
            times.append(time.perf_counter_ns() - start)
        return statistics.median(times) / 1000

    def direct_trip(self, size):
        direct, local = self.direct, self.direct.outbox[:size]
        self.order("direct", size, self.trips)
        return self.median(lambda: (direct.send(local), direct.recv()))

    def trip(self, size):
        conn, message = self.conn, bytes(size)
        self.order("echo", self.trips)
        return self.median(lambda: (conn.send(message), conn.recv()))

    def direct_write(self):
        qp, local, remote = self.direct.qp, self.direct.outbox[:8], self.direct.remote
        cq, out = self.direct.sent, self.direct.out
        return self.median(lambda: (qp.write(local, remote), cq.wait(out, spin=1.0)))

    def write(self):
        conn, local, remote = self.conn, self.direct.outbox[:8], self.direct.remote
        return self.median(lambda: conn.write(local, remote))

    async def awaited_trip(self):
        times, message = [], bytes(64)
        async with await pyverbs.aio.listen(HOST, 0) as listener:
            self.order("dial", listener.address[1])
            async with await listener.accept(60) as conn:
                for _ in range(self.trips):
                    start = time.perf_counter_ns()
                    await conn.send(message)
                    await conn.recv()
                    times.append(time.perf_counter_ns() - start)
        return statistics.median(times) / 1000

    @contextlib.contextmanager
    def served(self, clients):
        """Gives the measurement of a request to a thread that holds so many clients."""
        self.order("serve", clients)
        address, message = json.loads(self.conn.recv(60)), bytes(64)
        with contextlib.ExitStack() as stack:
            *_, conn = [stack.enter_context(pyverbs.connect(*address, 60)) for _ in range(clients)]
            yield lambda: self.median(lambda: (conn.send(message), conn.recv()))


@pytest.fixture
def start_peer(monkeypatch, benchmark):
    def start():
        command = [sys.executable, "-m", "benchmarks.levels_peer", str(listener.address[1])]
        process = stack.enter_context(subprocess.Popen(command, cwd=ROOT))
        stack.callback(process.kill)
        return Peer(stack.enter_context(listener.accept(60)), 50 if benchmark.disabled else 2000)

    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    with pyverbs.listen(HOST, 0) as listener, contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def compare(benchmark, ratios):
    """The two take turns, so that a drift in the machine's speed hits both. `most` is the ratio of times allowed."""

    def run(work, ours, peer, theirs, most):
        our_times, their_times = [], []
        benchmark.pedantic(lambda: our_times.append(ours()), setup=lambda: their_times.append(theirs()), rounds=ROUNDS)
        ratios.add(work, statistics.median(our_times), peer, statistics.median(their_times), "us", 1 / most)

    return run


@pytest.mark.parametrize(("name", "size", "most"), [("64 B", 64, 1.3), ("16 KiB", LONGEST, 1.6)])
def test_round_trip(start_peer, compare, name, size, most):
    peer = start_peer()
    compare(f"{name} round trip", lambda: peer.trip(size), "direct path", lambda: peer.direct_trip(size), most)


def test_write(start_peer, compare):
    peer = start_peer()
    compare("conn.write of 8 B", peer.write, "direct path", peer.direct_write, 1.3)


def test_round_trip_in_asyncio(start_peer, compare):
    peer, work = start_peer(), "64 B round trip in asyncio"
    compare(work, lambda: asyncio.run(peer.awaited_trip()), "direct path", lambda: peer.direct_trip(64), 5)


def test_idle_clients(start_peer, compare, benchmark):
    allow_many_descriptors()
    idle = 100 if benchmark.disabled else 1000
    with start_peer().served(idle + 1) as crowded, start_peer().served(1) as alone:
        compare(f"a request to a thread with {idle:,} idle clients", crowded, "one client", alone, 2)


def test_sending_tasks(compare, monkeypatch):
    async def cost(tasks):
        async def sink():
            for _ in range(tasks):
                await server.recv()

        async with await pyverbs.aio.listen(HOST, 0) as listener:
            client, server = await asyncio.gather(pyverbs.aio.connect(*listener.address), listener.accept())
        async with client, server:
            start = time.process_time()
            await asyncio.gather(sink(), *(client.send(b"x") for _ in range(tasks)))
            return (time.process_time() - start) / tasks * 1e6

    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    work = "CPU for a message, with 4,000 tasks sending"
    compare(work, lambda: asyncio.run(cost(4000)), "200 tasks", lambda: asyncio.run(cost(200)), 1.5)
