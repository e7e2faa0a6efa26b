"""Setting up on the device under test: registration, QPs and connections."""

import contextlib
import dataclasses
import os
import socket
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyverbs
from benchmarks.contenders import DIRECT, HERE, IBVERBS, UPSTREAM, Worker
from benchmarks.device.programs import on_device
from benchmarks.workloads.setting_up import SIZES
from pyverbs.cli.common.output import size_text

OURS = dataclasses.replace(DIRECT, module="setup_direct")
PEERS = dataclasses.replace(UPSTREAM, module="setup_upstream"), dataclasses.replace(IBVERBS, module="setup_ibverbs")
WORKLOADS = {name: f"register {size_text(size)}, close" for name, size in SIZES.items()} | {"qp": "create a QP, close"}
ROUND_NS = 5_000_000
PATIENCE = 60


@pytest.fixture
def rounds(pytestconfig, ratios, device):
    ratios.heading = f"Setting up on {device}"
    return 1 if pytestconfig.getoption("benchmark_disable") else 31


def medians(contenders, rounds):
    """The microseconds of one operation, by each of these functions from a count to nanoseconds.

    They take turns, so that a drift in the machine's speed hits them all.
    """
    counts = [max(2 * ROUND_NS // min(run(2), run(2)), 1) for run in contenders]
    turns = [[run(count) / count for run, count in zip(contenders, counts, strict=True)] for _ in range(rounds)]
    return [statistics.median(times) / 1000 for times in zip(*turns, strict=True)]


def timed(operation):
    def run(count):
        start = time.perf_counter_ns()
        for _ in range(count):
            operation()
        return time.perf_counter_ns() - start

    return run


@contextlib.contextmanager
def worker(contender, device):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command, env = on_device(device, *contender.command(HERE)), os.environ | {"BENCHMARK_DEVICE": device}
    with subprocess.Popen(command, cwd=HERE, env=env, text=True, **pipes) as process:
        try:
            yield Worker(process), process
        finally:
            process.kill()


def test_objects(ratios, device, rounds):
    with contextlib.ExitStack() as stack:
        workers = {}
        for contender in (OURS, *PEERS):
            if contender.is_missing():
                ratios.note(f"{contender.title} is missing: {contender.needs[1]}")
                continue
            started, process = stack.enter_context(worker(contender, device))
            try:
                started.time("qp", 1)
            except (RuntimeError, BrokenPipeError):
                errors = process.stderr.read()
                assert contender is not OURS, errors
                ratios.note(f"{contender.title} does not run on {device}: {errors.strip().splitlines()[-1:]}")
            else:
                workers[contender] = started
        for name, title in WORKLOADS.items():
            runs = [lambda count, on=on, name=name: on.time(name, count) for on in workers.values()]
            figures = dict(zip(workers, medians(runs, rounds), strict=True))
            for peer in PEERS:
                ratios.add(title, figures[OURS], peer.title, figures.get(peer))


def test_a_pair_of_qps(ratios, pd, rounds):
    def cycle():
        with pd.create_qp(cq) as near, pd.create_qp(cq) as far:
            near.connect(far.endpoint())
            far.connect(near.endpoint())

    cq = pyverbs.CQ(pd.context, 16)
    ratios.add("create two QPs, connect, close", *medians([timed(cycle)], rounds))


def test_a_connection(ratios, host, rounds):
    """The listeners are in a thread of this process."""

    def cycle(accept, connect):
        accepted = pool.submit(lambda: accept().close())
        connect().close()
        accepted.result()

    def rdma():
        cycle(lambda: ours.accept(PATIENCE), lambda: pyverbs.connect(*ours.address, PATIENCE))

    def tcp():
        cycle(lambda: theirs.accept()[0], lambda: socket.create_connection(theirs.getsockname(), PATIENCE))

    with (
        pyverbs.listen(host, 0) as ours,
        socket.create_server(("127.0.0.1", 0)) as theirs,
        ThreadPoolExecutor() as pool,
    ):
        theirs.settimeout(PATIENCE)
        figures = medians([timed(rdma), timed(tcp)], rounds)
    ratios.add("connect, accept, close", figures[0], "TCP on loopback", figures[1])
