"""The binding's own cost: the device does nothing, so all that is timed is the way to it."""

from contextlib import ExitStack

import pytest

from benchmarks import contenders
from benchmarks.workloads import BATCH

ROUNDS = 200
ROUND_NS = 5_000_000
WARM_UP = 64 * BATCH


@pytest.fixture(scope="module")
def samples(request, results, library):
    """Nanoseconds per operation, round by round, for each selected contender and workload.

    They take turns, because a shared machine's speed drifts by more than the ratios can bear.
    """
    selected = [item.callspec.params for item in request.session.items if item.name.startswith("test_overhead[")]
    wanted = {params["contender"] for params in selected}
    results.missing = {contender for contender in wanted if contender.is_missing()}
    cases = [(p["contender"], p["workload"]) for p in selected if p["contender"] not in results.missing]

    with ExitStack() as stack:
        workers = {who: stack.enter_context(contenders.start(who, library)) for who in wanted - results.missing}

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
def test_overhead(benchmark, results, samples, contender, workload):
    if contender in results.missing:
        pytest.skip(f"{contender.title} is missing: {contender.needs[1]}")
    rounds = samples[contender, workload]
    assert min(rounds) > 0
    benchmark.pedantic(Clock.advance, args=(iter(rounds),), rounds=len(rounds))
    results.nanoseconds[contender, workload] = min(rounds)  # noise only ever adds time
