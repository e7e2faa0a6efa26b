"""Discovery beside ibnetdiscover, a check beside ibqueryerrors, and a MAD's round trip beside libibmad, on ibsim."""

import contextlib
import shutil
import sys
from functools import partial
from time import perf_counter

import pytest

from tests.mad.simulator import SEARCH_PATH, Simulator, fat_tree, netlist

ROUNDS = 7
TARGET = 1 / 3
# Leaves, hosts on each, spines and uplinks.
TREES = {1000: (30, 32, 10, 4), 6000: (180, 32, 60, 4)}
ROUTED_TREES = TREES | {6000: (182, 32, 4, 4)}  # ibsim drops what is routed by LID over many hops
QUICK_TREES = {1000: (3, 4, 2, 2), 6000: (6, 4, 2, 2)}

MISSING = [name for name in ("ibsim", "opensm", "ibnetdiscover") if not shutil.which(name, path=SEARCH_PATH)]
pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"{', '.join(MISSING)} is missing: tools/packages.sh mad")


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
def test_discovery(benchmark, ratios, tmp_path, size):
    nodes, links = fat_tree(*QUICK_TREES[size] if benchmark.disabled else TREES[size])
    with Simulator(tmp_path, netlist(nodes, links)) as fabric:
        theirs, *ours = best(
            benchmark,
            [
                partial(command, fabric, "ibnetdiscover"),
                partial(worker, fabric, "sweep", len(nodes)),
                partial(command, fabric, "pyverbs", "mad", "discover", "--format", "topology"),
            ],
        )
    for name, time in zip(("mad.discover()", "pyverbs mad discover"), ours, strict=True):
        work, target = f"{len(nodes):,} nodes, {name}", None if benchmark.disabled else TARGET
        ratios.add(work, time / len(nodes) * 1e6, "ibnetdiscover", theirs / len(nodes) * 1e6, "us/node", target)
    ratios.note("Discovery grows linearly if its time per node is the same at each size. Commands count start to exit.")


@pytest.mark.timeout(900)
def test_check(benchmark, ratios, tmp_path_factory):
    commands = ["ibqueryerrors", "pyverbs mad check", "pyverbs mad check --save snapshot.json"]
    sizes, contenders, per_node = [], [], []
    with contextlib.ExitStack() as stack:
        for tree in (QUICK_TREES if benchmark.disabled else ROUTED_TREES).values():
            nodes, links = fat_tree(*tree)
            fabric = stack.enter_context(Simulator(tmp_path_factory.mktemp("fabric"), netlist(nodes, links)))
            fabric.start_subnet_manager("--sweep", "0", seconds=600)
            sizes.append(len(nodes))
            contenders += [partial(command, fabric, *each.split()) for each in commands]
        times = iter(best(benchmark, contenders))
    for size in sizes:
        theirs, check, saving = (next(times) / size * 1e6 for _ in commands)
        work, target = f"{size:,} nodes, pyverbs mad check", None if benchmark.disabled else TARGET
        ratios.add(work, check, "ibqueryerrors", theirs, "us/node", target)
        ratios.add(f"{work} --save", saving, "ibqueryerrors", theirs, "us/node")
        per_node.append(check)
    small, large = per_node
    ratios.add("check, on the larger fabric", large, "on the smaller", small, "us/node", target and 1)


def test_round_trip(benchmark, ratios, tmp_path):
    jobs = "libibmad", "get", "request"
    with Simulator(tmp_path, netlist(*fat_tree(*QUICK_TREES[1000]))) as fabric:
        count = 20 if benchmark.disabled else 2000
        theirs, *ours = best(benchmark, [partial(worker, fabric, job, count) for job in jobs])
    for name, time in zip(("Fabric.get", "Agent.request"), ours, strict=True):
        ratios.add(f"one NodeInfo, {name}", time * 1e6, "libibmad", theirs * 1e6)
