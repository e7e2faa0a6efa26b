"""Connections on shm0 beside multiprocessing.connection on TCP loopback, each with an echo in another process."""

import contextlib
import multiprocessing.connection
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pyverbs
from benchmarks.echo import ECHO_LIMIT, HOST

KINDS = ("pyverbs", "multiprocessing")
# The message's size (None: connect, one echo and close), the receiver, operations a round, and the ratio to reach.
CASES = {
    "64 B round trip": (64, "fresh", 500, 2),
    "16 KiB round trip": (16 << 10, "fresh", 100, None),
    "1 MiB round trip": (1 << 20, "fresh", 5, None),
    "64 MiB, recv": (64 << 20, "fresh", 1, 2),
    "64 MiB, recv_into": (64 << 20, "reuse", 1, 2),
    "connect, echo, close": (None, "fresh", 10, None),
}
ROUNDS = 21


def dial(kind, port):
    """Returns the connection, its send and its recv."""
    if kind == "pyverbs":
        conn = pyverbs.connect(HOST, port, timeout=60)
        return conn, conn.send, conn.recv
    conn = multiprocessing.connection.Client((HOST, port))
    return conn, conn.send_bytes, conn.recv_bytes


@contextlib.contextmanager
def contender(kind, size, receiver):
    """Gives run(count), which returns the seconds of one operation."""
    command = [sys.executable, "-m", "benchmarks.echo", kind, receiver]
    root = Path(__file__).parents[1]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        port = int(server.stdout.readline())
        message = bytes(range(64)) * ((size or 64) // 64)
        expected = message if len(message) <= ECHO_LIMIT else message[-1:]

        def echoes(count):
            start = time.perf_counter()
            for _ in range(count):
                send(message)
                answer = recv()
            elapsed = time.perf_counter() - start
            assert answer == expected
            return elapsed / count

        def connections(count):
            start = time.perf_counter()
            for _ in range(count):
                conn, send, recv = dial(kind, port)
                with conn:
                    send(message)
                    assert recv() == expected
            return (time.perf_counter() - start) / count

        if size is None:
            yield connections
        else:
            conn, send, recv = dial(kind, port)
            with conn:
                yield echoes


@pytest.mark.parametrize("case", CASES)
def test_connection(benchmark, monkeypatch, ratios, case):
    """The contenders take turns, so that a drift in the machine's speed hits both."""
    size, receiver, count, target = CASES[case]
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    times = {kind: [] for kind in KINDS}
    with contextlib.ExitStack() as stack:
        runs = {kind: stack.enter_context(contender(kind, size, receiver)) for kind in KINDS}

        def take_turn(kind):
            times[kind].append(runs[kind](count))

        benchmark.pedantic(take_turn, ["pyverbs"], setup=lambda: take_turn("multiprocessing"), rounds=ROUNDS)
    ours, theirs = (statistics.median(times[kind]) * 1e6 for kind in KINDS)
    benchmark.extra_info.update(pyverbs_us=ours, multiprocessing_us=theirs)
    ratios.add(case, ours, "multiprocessing", theirs, "us", target)
