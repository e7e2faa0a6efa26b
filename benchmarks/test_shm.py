"""The software device between two processes, beside TCP loopback, memcpy and perftest on the same device."""

import contextlib
import os
import pickle
import shutil
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.shm_peer import BURST, DEPTH, MESSAGE, End, tell
from tests.shm.programs import ON_SHM, run, serving

ROUNDS = 9
MIB = 1 << 20


@contextlib.contextmanager
def peer(kind):
    command = [sys.executable, "-m", "benchmarks.shm_peer", kind]
    root = Path(__file__).parents[1]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(process, question):
    tell(process.stdin, question)
    return pickle.load(process.stdout)


# Each contender gives measure(), which returns one round's figure: microseconds one way, or MiB/s.
@contextlib.contextmanager
def ping_on_shm(count):
    def measure():
        outbox, inbox, qp, cq, out = end.outbox, end.inbox, end.qp, end.cq, end.out
        end.memory[:MESSAGE] = message = os.urandom(MESSAGE)
        ask(echo, count)
        start = time.perf_counter()
        for _ in range(count // BURST):
            for index in range(BURST):
                qp.send(outbox, signaled=not index, inline=True)
                qp.recv(inbox)
                cq.wait(out, 60)
            end.send_cq.wait(out, 60)
        elapsed = time.perf_counter() - start
        out.check()
        assert end.memory[MESSAGE : 2 * MESSAGE] == message
        return elapsed / count / 2 * 1e6

    with peer("shm") as echo:
        end = End(echo.stdout, echo.stdin)
        with end.context:
            end.qp.recv(end.inbox)
            yield measure


@contextlib.contextmanager
def ping_on_tcp(count):
    def measure():
        message = os.urandom(MESSAGE)
        ask(echo, count)
        start = time.perf_counter()
        for _ in range(count):
            stream.send(message)
            answer = stream.recv(MESSAGE)
        elapsed = time.perf_counter() - start
        assert answer == message
        return elapsed / count / 2 * 1e6

    with peer("tcp") as echo, socket.create_connection(pickle.load(echo.stdout)) as stream:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield measure


@contextlib.contextmanager
def writes(size, count):
    def measure():
        local, remote, qp, cq, out = end.mr[:size], end.remote, end.qp, end.send_cq, end.out
        end.memory[:size] = data = os.urandom(size)
        posted = done = 0
        start = time.perf_counter()
        while done < count:
            while posted < count and posted - done < DEPTH:
                qp.write(local, remote)
                posted += 1
            done += cq.wait(out, 60)
            out.check()
        elapsed = time.perf_counter() - start
        assert ask(target, size) == data
        return count * size / MIB / elapsed

    with peer("target") as target:
        end = End(target.stdout, target.stdin)
        with end.context:
            yield measure


@contextlib.contextmanager
def memcpy(size, count):
    source, destination = memoryview(os.urandom(size)), memoryview(bytearray(os.urandom(size)))

    def measure():
        start = time.perf_counter()
        for _ in range(count):
            destination[:] = source
        return count * size / MIB / (time.perf_counter() - start)

    yield measure


@contextlib.contextmanager
def perftest(program, size, count, column, *options):
    """`column` is the figure's place in the row of results."""

    def measure():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [program, "-F", f"--port={port}", f"--size={size}", f"--iters={count}", *options]
        with serving(*command):
            rows = [line.split() for line in run(*ON_SHM, *command, "127.0.0.1").splitlines()]
        return next(float(row[column]) for row in rows if row[:2] == [str(size), str(count)])

    yield measure if shutil.which(program) else None


@pytest.fixture
def scale(pytestconfig):
    return 1 if pytestconfig.getoption("benchmark_disable") else 50


@pytest.fixture
def race(benchmark, ratios):
    """Has the contenders take turns, so that a drift in the machine's speed hits them all, and reports medians."""

    def race(work, unit, ours, peers):
        with contextlib.ExitStack() as stack:
            own = stack.enter_context(ours)
            measures = {name: stack.enter_context(contender) for name, (contender, _) in peers.items()}
            figures = {name: [] for name in ("ours", *peers)}

            def their_turns():
                for name, measure in measures.items():
                    if measure:
                        figures[name].append(measure())

            benchmark.pedantic(lambda: figures["ours"].append(own()), setup=their_turns, rounds=ROUNDS)
        medians = {name: statistics.median(values) for name, values in figures.items() if values}
        benchmark.extra_info.update(medians, unit=unit)
        for name, (_, target) in peers.items():
            ratios.add(work, medians["ours"], name, medians.get(name), unit, target)
        if None in measures.values():
            ratios.note("For ib_send_lat and ib_write_bw: apt-get install perftest")

    return race


def test_ping_pong(race, scale):
    count = 200 * scale
    peers = {
        "TCP loopback": (ping_on_tcp(count), 4),
        "ib_send_lat": (perftest("ib_send_lat", MESSAGE, count, 5, f"--inline_size={MESSAGE}"), 1 / 2.5),
    }
    race("8 B ping-pong, one way", "us", ping_on_shm(count), peers)


def test_large_writes(race, scale):
    count = 20 * scale
    race("1 MiB writes", "MiB/s", writes(MIB, count), {"memcpy": (memcpy(MIB, count), None)})


def test_medium_writes(race, scale):
    size, count = 64 << 10, 400 * scale
    theirs = perftest("ib_write_bw", size, count, 3, f"--tx-depth={DEPTH}", "--noPeak")
    race("64 KiB writes", "MiB/s", writes(size, count), {"ib_write_bw": (theirs, 0.95)})
