"""The DAT layer: an 8-byte request, posted and dequeued, on the null device; and a round trip on a device."""

import contextlib
import statistics
import time

import pyverbs
from benchmarks import contenders
from benchmarks.contenders import DIRECT, UPSTREAM, Contender
from benchmarks.test_overhead import ROUND_NS, ROUNDS, WARM_UP
from benchmarks.workloads import BATCH
from tests.dat.sides import Side, join

DAT = Contender("dat", "pyverbs.dat", "dat", ("write", "write_immed", "fetch_and_add", "cmp_and_swap"))
CASES = [(UPSTREAM, "fresh"), (UPSTREAM, "reused"), (DIRECT, "fresh"), *((DAT, name) for name in DAT.workloads)]
# Each of our workloads, what it is measured against, and the least speed wanted.
ROWS = [
    ("write", (UPSTREAM, "fresh"), 1),
    ("write", (UPSTREAM, "reused"), None),
    ("write", (DIRECT, "fresh"), None),
    *((name, (DAT, "write"), 1 / 1.25) for name in DAT.workloads[1:]),
]
ECHOES = 200


def title(case):
    contender, workload = case
    return f"{contender.title}, {contenders.WORKLOADS.get(workload, workload)}"


def test_dat_overhead(benchmark, library, ratios):
    """The cases take turns, so that a drift in the machine's speed hits them all."""
    missing = UPSTREAM.is_missing()
    times = {case: [] for case in CASES if not (missing and case[0] is UPSTREAM)}
    with contextlib.ExitStack() as stack:
        workers = {who: stack.enter_context(contenders.start(who, library)) for who in {who for who, _ in times}}

        def time_each(case, count):
            return workers[case[0]].time(case[1], count) / count

        counts = {case: BATCH * max(1, int(ROUND_NS / time_each(case, WARM_UP) / BATCH)) for case in times}

        def one_round():
            for case, samples in times.items():
                samples.append(time_each(case, counts[case]))

        benchmark.pedantic(one_round, rounds=ROUNDS)

    best = {case: min(samples) for case, samples in times.items()}  # noise only ever adds time
    assert min(best.values()) > 0
    benchmark.extra_info.update({title(case): nanoseconds for case, nanoseconds in best.items()})
    if missing:
        ratios.note(f"{UPSTREAM.title} is missing: {UPSTREAM.needs[1]}")
    for name, peer, target in ROWS:
        ratios.add(name, best[DAT, name], title(peer), best.get(peer), "ns", target)


def test_dat_round_trip(benchmark, device, device_address, ratios):
    """One thread plays both ends, through DAT and through the core alone in turn."""
    client, server = Side(device), Side(device)
    times = {"pyverbs.dat": [], "the core alone": []}
    with client.ia, server.ia, pyverbs.open_device(device) as context:
        join(client, server, device_address)
        pd, cq, found = pyverbs.PD(context), pyverbs.CQ(context, 8), pyverbs.Completions(1)
        qps, mr = [pd.create_qp(cq), pd.create_qp(cq)], pd.register(bytearray(128))
        for qp, other in (qps, qps[::-1]):
            qp.connect(other.endpoint())
        outbox, inbox = mr[:64], mr[64:]
        legs = [(a, b, a.lmr[:64], b.lmr[64:128]) for a, b in ((client, server), (server, client))]

        def through_dat():
            for sender, receiver, source, sink in legs:
                receiver.ep.post_recv(sink)
                sender.ep.post_send(source)
                assert receiver.receives.wait(30).transferred_length == 64
                assert sender.requests.wait(30).status == 0

        def through_the_core():
            for sender, receiver in (qps, qps[::-1]):
                receiver.recv(inbox)
                sender.send(outbox)
                for _ in range(2):
                    cq.wait(found, 30)
                    assert found[0].status == 0

        def one_round():
            for samples, echo in zip(times.values(), (through_dat, through_the_core), strict=True):
                start = time.perf_counter()
                for _ in range(ECHOES):
                    echo()
                samples.append((time.perf_counter() - start) / ECHOES * 1e6)

        benchmark.pedantic(one_round, rounds=21)
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    benchmark.extra_info.update(medians)
    ours, core = medians.values()
    ratios.add(f"64 B round trip on {device}, one thread", ours, "the core alone", core)
