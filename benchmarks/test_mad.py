"""Discovery beside ibnetdiscover, and a MAD's round trip beside libibmad, on ibsim."""

import sys
from functools import partial
from time import perf_counter

import pytest

from tests.mad.simulator import Simulator, fat_tree, netlist

ROUNDS = 7
TARGET = 3
# Leaves, hosts on each, spines and uplinks.
TREES = {1000: (30, 32, 10, 4), 6000: (180, 32, 60, 4)}
QUICK_TREE = 3, 4, 2, 2


def worker(fabric, job, count):
    return float(fabric.output(sys.executable, "-m", "benchmarks.mad_worker", job, count))


def command(fabric, *arguments):
    start = perf_counter()
    fabric.output(*arguments)
    return perf_counter() - start


def best(benchmark, contenders):
    """The least time of each. They take turns, because a shared machine's speed drifts."""
    rounds = []
    benchmark.pedantic(lambda: rounds.append([contender() for contender in contenders]), rounds=ROUNDS)
    return [min(times) for times in zip(*rounds, strict=True)]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("size", TREES)
def test_discovery(benchmark, mad_report, tmp_path, size):
    nodes, links = fat_tree(*QUICK_TREE if benchmark.disabled else TREES[size])
    with Simulator(tmp_path, netlist(nodes, links)) as fabric:
        theirs, *ours = best(
            benchmark,
            [
                partial(command, fabric, "ibnetdiscover"),
                partial(worker, fabric, "sweep", len(nodes)),
                partial(command, fabric, "pyverbs", "mad", "discover", "--format", "topology"),
            ],
        )
    mad_report.append(f"{len(nodes):,} nodes: ibnetdiscover {theirs:.3f} s, {theirs / len(nodes) * 1e6:.0f} us a node")
    for name, time in zip(("mad.discover()", "pyverbs mad discover, start to exit"), ours, strict=True):
        ratio = time / theirs
        verdict = f"{ratio:.2f} times as long; target {TARGET}, {'met' if ratio <= TARGET else 'MISSED'}"
        mad_report.append(f"  {name:<37}{time:.3f} s, {time / len(nodes) * 1e6:.0f} us a node, {verdict}")


def test_round_trip(benchmark, mad_report, tmp_path):
    jobs = {"libibmad": "libibmad's smp_query_via", "get": "Fabric.get", "request": "Agent.request"}
    with Simulator(tmp_path, netlist(*fat_tree(*QUICK_TREE))) as fabric:
        times = best(benchmark, [partial(worker, fabric, job, 20 if benchmark.disabled else 2000) for job in jobs])
    mad_report.append("One NodeInfo at a time:")
    mad_report.extend(f"  {name:<37}{time * 1e6:.0f} us" for name, time in zip(jobs.values(), times, strict=True))
