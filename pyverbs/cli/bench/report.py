"""The results, as a table, JSON or CSV."""

import csv
import dataclasses
import sys
from dataclasses import dataclass

from pyverbs.cli.bench.client import Latency, Throughput
from pyverbs.cli.common.output import print_json, print_line, print_table, size_text


@dataclass(frozen=True)
class Result:
    operation: str
    size: int
    latency: Latency
    throughput: Throughput

    def flat(self) -> dict[str, object]:
        figures = dataclasses.asdict(self.latency) | dataclasses.asdict(self.throughput)
        return {"operation": self.operation, "size": self.size, **figures}


@dataclass(frozen=True)
class Report:
    device: str
    ib_port: int
    peer: str
    peer_device: str
    results: list[Result]

    @property
    def title(self) -> str:
        return f"{self.device} port {self.ib_port} to {self.peer_device} at {self.peer}"


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 1000 else f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def as_table(report: Report, pages: int | None = None) -> None:
    print_line(report.title)
    print_line()
    rows = [["operation", "size", "median us", "p99 us", "p99.9 us", "MB/s", "pages/s" if pages else "messages/s"]]
    for result in report.results:
        times, rates = result.latency, result.throughput
        figures = times.p50_us, times.p99_us, times.p999_us, rates.bytes_per_second / 1e6, rates.messages_per_second
        rows.append([result.operation, size_text(result.size), *map(_figure, figures)])
    print_table(rows, numeric=True)
    print_line()
    print_line(f"Latencies are whole jobs of {pages} pages." if pages else "Latencies are whole round trips.")
    if any(result.latency.p999_us is None for result in report.results):
        print_line("A dash is a percentile with too few samples; raise --duration, or give --count 1000.")


def as_json(report: Report) -> None:
    print_json(vars(report) | {"results": [result.flat() for result in report.results]})


def as_csv(report: Report) -> None:
    rows = [result.flat() for result in report.results]
    writer = csv.DictWriter(sys.stdout, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
