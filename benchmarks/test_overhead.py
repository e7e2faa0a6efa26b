"""The binding's own cost: an 8-byte write, posted and reaped, on a device that does nothing."""

from contextlib import ExitStack

import pytest

from benchmarks import contenders
from benchmarks.contenders import COMPATIBLE, DIRECT, HOLDING, IBVERBS, TITLES, UPSTREAM, C
from benchmarks.workloads import BATCH

ROUNDS = 200
ROUND_NS = 5_000_000
WARM_UP = 64 * BATCH
PEERS = (UPSTREAM, IBVERBS, C)
TARGETS = {
    (DIRECT, "wait", UPSTREAM): 28,
    (DIRECT, "wait", IBVERBS): 11,
    (DIRECT, "fresh", UPSTREAM): 20,
    (DIRECT, "fresh", IBVERBS): 8,
    (HOLDING, "fresh", UPSTREAM): 35,
    (DIRECT, "batch", C): 1 / 2.5,
    (COMPATIBLE, "fresh", UPSTREAM): 6,
    (COMPATIBLE, "reused", UPSTREAM): 6,
    (COMPATIBLE, "batch", UPSTREAM): 25,
    (HOLDING, "empty", UPSTREAM): 1,
}


@pytest.fixture(scope="module")
def samples(request, library):
    """Nanoseconds per operation, round by round, for each selected contender and workload.

    They take turns, because a shared machine's speed drifts by more than the ratios can bear.
    """
    selected = [item.callspec.params for item in request.session.items if item.name.startswith("test_overhead[")]
    wanted = {params["contender"] for params in selected}
    missing = {contender for contender in wanted if contender.is_missing()}
    cases = [(p["contender"], p["workload"]) for p in selected if p["contender"] not in missing]

    with ExitStack() as stack:
        workers = {who: stack.enter_context(contenders.start(who, library)) for who in wanted - missing}

        def time_each(contender, workload, count):
            return workers[contender].time(workload, count) / count

        counts = {case: BATCH * max(1, int(ROUND_NS / time_each(*case, WARM_UP) / BATCH)) for case in cases}
        taken = {case: [] for case in cases}
        for _ in range(1 if request.config.getoption("benchmark_disable") else ROUNDS):
            for case in cases:
                taken[case].append(time_each(*case, counts[case]))
    return taken


class Clock:
    """Moves by each sample in turn, so that pytest-benchmark records the workers' times."""

    seconds = 0.0

    @classmethod
    def read(cls):
        return cls.seconds

    @classmethod
    def advance(cls, nanoseconds):
        cls.seconds += next(nanoseconds) / 1e9


@pytest.mark.benchmark(timer=Clock.read)
@pytest.mark.parametrize(
    ("contender", "workload"),
    [
        pytest.param(contender, workload, id=f"{contender.key}-{workload}")
        for contender in contenders.CONTENDERS
        for workload in contender.workloads
    ],
)
def test_overhead(benchmark, ratios, samples, contender, workload):
    if (contender, workload) not in samples:
        ratios.note(reason := f"{contender.title} is missing: {contender.needs[1]}")
        pytest.skip(reason)
    rounds = samples[contender, workload]
    assert min(rounds) > 0
    benchmark.pedantic(Clock.advance, args=(iter(rounds),), rounds=len(rounds))
    if contender not in PEERS:
        work = f"{contender.title.removeprefix('pyverbs-ng, ')}, {TITLES[workload]}"
        for peer in PEERS:
            theirs = min(samples.get((peer, workload.replace("wait", "fresh")), ()), default=None)  # noise only adds
            ratios.add(work, min(rounds), peer.title, theirs, "ns", TARGETS.get((contender, workload, peer)))
