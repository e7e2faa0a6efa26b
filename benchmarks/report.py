"""The table of figures, with ratios and targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmarks.contenders import COMPATIBLE, CONTENDERS, DIRECT, UPSTREAM, WORKLOADS, Contender

# How many times as fast as UPSTREAM, when the request is built each time.
TARGETS = {DIRECT: 15, COMPATIBLE: 4}


@dataclass
class Results:
    nanoseconds: dict[tuple[Contender, str], float] = field(default_factory=dict)
    missing: set[Contender] = field(default_factory=set)

    def speedup(self, contender: Contender, workload: str) -> float | None:
        ours, theirs = (self.nanoseconds.get((who, workload)) for who in (contender, UPSTREAM))
        return theirs / ours if ours and theirs else None

    def cell(self, contender: Contender, workload: str) -> str:
        time = self.nanoseconds.get((contender, workload))
        speedup = None if contender is UPSTREAM else self.speedup(contender, workload)
        figure = "-" if time is None else f"{time:,.1f}"
        ratio = f"({speedup:.1f}x)" if speedup else ""
        return f"{figure:>10} {ratio:<9}"

    def lines(self) -> Iterator[str]:
        yield f"In brackets: times as fast as {UPSTREAM.title}."
        yield " " * 29 + "".join(f"{title:^20}" for title in WORKLOADS.values()).rstrip()
        for contender in CONTENDERS:
            row = "".join(self.cell(contender, workload) for workload in WORKLOADS)
            if contender.needs and contender in self.missing:
                row = f"   missing: {contender.needs[1]}"
            yield f"{contender.title:<29}{row}".rstrip()
        yield ""
        for contender, least in TARGETS.items():
            verdict = "not measured"
            if speedup := self.speedup(contender, "fresh"):
                verdict = f"{speedup:.2f}x, {'met' if speedup >= least else 'MISSED'}"
            yield f"Target for {contender.title}, {WORKLOADS['fresh']}, is {least}x: {verdict}"
