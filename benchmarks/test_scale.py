"""The direct path among many objects and in two threads, on a device that does nothing."""

import subprocess
import sysconfig
from contextlib import ExitStack

import pytest

from benchmarks import contenders
from benchmarks.contenders import DIRECT, IBVERBS, UPSTREAM, Contender
from tests.support import null_device

FEW, MANY = Contender("few", "few", "crowd"), Contender("many", "many", "crowd_large")
FLAT = {
    "write": "write and poll",
    "each_mr": "write(wait=True), from each MR in turn",
    "drop_mr": "register, write and drop an MR",
    "drop_ah": "make and drop an AH",
    "drop_qp": "make and drop a QP",
    "empty": "empty poll, while receives hold dropped MRs",
    "empty_srq": "the same, on an SRQ",
    "by_address": "a post whose MR is found by address",
    "transfer": "transfer() of one write",
}
THREADS = Contender("threads", "threads", "threads")


def best_times(benchmark, library, cases, count, rounds):
    """Nanoseconds per operation of each (contender, workload). They take turns."""
    count, taken = 640 if benchmark.disabled else count, []
    with ExitStack() as stack:
        workers = {who: stack.enter_context(contenders.start(who, library)) for who in {who for who, _ in cases}}
        benchmark.pedantic(
            lambda: taken.append([workers[who].time(work, count) / count for who, work in cases]), rounds=rounds
        )
    return [min(times) for times in zip(*taken, strict=True)]


def test_many_objects(benchmark, library, ratios):
    times = iter(best_times(benchmark, library, [(who, work) for work in FLAT for who in (MANY, FEW)], 8000, 15))
    for title in FLAT.values():
        ratios.add(f"{title}; 8,000 QPs and 100,000 MRs", next(times), "ten of each", next(times), "ns", 1 / 2)


def test_two_threads(benchmark, library, ratios):
    two, one = best_times(benchmark, library, [(THREADS, "two"), (THREADS, "one")], 1_000_000, 15)
    free = sysconfig.get_config_var("Py_GIL_DISABLED")
    ratios.add(f"two threads, {'no' if free else 'with a'} GIL", two, "one thread", one, "ns", 1.7 if free else None)


@pytest.mark.parametrize("who", [DIRECT, UPSTREAM, IBVERBS], ids=lambda who: who.key)
def test_memory(benchmark, library, ratios, tmp_path, who):
    if who.is_missing():
        pytest.skip(f"{who.title} is missing: {who.needs[1]}")
    if sysconfig.get_config_var("Py_GIL_DISABLED") and who is not UPSTREAM:
        pytest.skip("free-threaded Python cannot be made to use malloc, where allocations are counted")
    counter, source = tmp_path / "count.so", contenders.HERE / "workloads/count_allocations.c"
    subprocess.run([*null_device.COMPILER, "-O2", "-shared", "-fPIC", source, "-o", counter], check=True)
    count = 1000 if benchmark.disabled else 10_000_000 if who is DIRECT else 1_000_000
    command = [who.python, "-B", "-s", "-m", "workloads.memory", who.module, str(count)]
    env = null_device.environment(library) | {"LD_PRELOAD": str(counter), "PYTHONMALLOC": "malloc", "PYTHONPATH": ""}
    output = benchmark.pedantic(subprocess.check_output, [command], {"cwd": contenders.HERE, "env": env}, rounds=1)
    allocations, grown = map(int, output.split())
    assert (allocations == 0) == (who is DIRECT)
    ratios.note(f"{who.title}: {count:,} writes made {allocations:,} allocations, and memory grew by {grown:,} bytes.")
