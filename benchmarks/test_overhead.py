"""The binding's own cost: the device does nothing, so all that is timed is the way to it."""

import pytest

from benchmarks import contenders
from benchmarks.workloads import BATCH

ROUNDS = 100
ROUND_NS = 10_000_000
WARM_UP = 64 * BATCH


class Clock:
    """Moves by a worker's time per operation, so that this is what pytest-benchmark records."""

    seconds = 0.0

    @classmethod
    def read(cls):
        return cls.seconds


@pytest.mark.benchmark(timer=Clock.read)
@pytest.mark.parametrize(
    ("contender", "workload"),
    [
        pytest.param(contender, workload, id=f"{contender.key}-{workload}")
        # A workload at a time, so that figures which are compared are taken close together.
        for workload in contenders.WORKLOADS
        for contender in contenders.CONTENDERS
        if workload in contender.workloads
    ],
)
def test_overhead(benchmark, results, library, contender, workload):
    if contender.is_missing():
        results.missing.add(contender)
        pytest.skip(f"{contender.title} is missing: {contender.needs[1]}")

    samples = []
    with contenders.start(contender, library) as worker:
        count = BATCH * max(1, ROUND_NS * WARM_UP // BATCH // worker.time(workload, WARM_UP))

        def one_round():
            samples.append(worker.time(workload, count) / count)
            Clock.seconds += samples[-1] / 1e9

        benchmark.pedantic(one_round, rounds=ROUNDS)
    # Noise only ever adds time.
    results.nanoseconds[contender, workload] = min(samples)
    assert min(samples) > 0
