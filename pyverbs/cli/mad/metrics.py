"""A check's report as Prometheus metrics."""

import collections
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pyverbs import mad
from pyverbs.cli.common.output import printable
from pyverbs.mad.fabric.counters import CAST_COUNTERS
from pyverbs.mad.fabric.health.findings import KINDS, ends_of
from pyverbs.mad.fabric.health.links import is_active
from pyverbs.mad.fabric.managers import masters
from pyverbs.mad.fabric.topology import show_guid

_ENDS = ("node", "guid", "port", "peer_node", "peer_guid", "peer_port")
# Each counter's metric, and what one count is worth in that metric's unit.
_COUNTERS = {
    "xmit_data": ("xmit_bytes", 4),
    "rcv_data": ("rcv_bytes", 4),
    "xmit_wait": ("xmit_wait_ticks", 1),
    **{name: (name, 1) for name in ("xmit_packets", "rcv_packets", *CAST_COUNTERS, *mad.ERROR_COUNTERS)},
}


def _labels(*ends: mad.End | None) -> tuple[str, ...]:
    parts = [(printable(end.name), show_guid(end.guid), str(end.port)) if end else ("", "", "") for end in ends]
    return parts[0] + parts[1]


def _port_metrics(report: mad.Report) -> Iterator[Metric]:
    active = GaugeMetricFamily("infiniband_link_active", "1 if the link carries traffic.", labels=_ENDS)
    rate = GaugeMetricFamily("infiniband_link_rate_bytes_per_second", "The link's nominal rate.", labels=_ENDS)
    for port, _ in report.topology.links():
        labels, speed = _labels(*ends_of(port)), port.rate
        active.add_metric(labels, is_active(port))
        if speed and speed.gbps:
            rate.add_metric(labels, speed.gbps * 1e9 / 8)
    families = {
        name: CounterMetricFamily(
            f"infiniband_port_{metric}", f"The port's counter {name}{', in bytes' * (unit > 1)}.", labels=_ENDS
        )
        for name, (metric, unit) in _COUNTERS.items()
    }
    for port, reading in report.counters.items():
        labels = _labels(*ends_of(port))
        for name, value in reading.values().items():
            families[name].add_metric(labels, value * _COUNTERS[name][1])
    return (family for family in (active, rate, *families.values()) if family.samples)


def _finding_metrics(findings: list[mad.Finding]) -> Iterator[Metric]:
    totals = GaugeMetricFamily("infiniband_findings", "Findings of each kind.", labels=["kind"])
    for kind in KINDS:
        totals.add_metric([kind], sum(finding.kind == kind for finding in findings))
    yield totals
    each = GaugeMetricFamily("infiniband_finding", "Findings on a link.", labels=["kind", "severity", *_ENDS])
    places = ((f.kind, f.severity.name.lower(), *_labels(f.near, f.far)) for f in findings)
    for labels, count in collections.Counter(places).items():
        each.add_metric(labels, count)
    yield each


class _Sweep(Collector):
    def __init__(self, report: mad.Report | None) -> None:
        self.report = report

    def collect(self) -> Iterator[Metric]:
        report = self.report
        yield GaugeMetricFamily("infiniband_sweep_success", "1 if the fabric could be swept.", report is not None)
        if report:
            yield GaugeMetricFamily("infiniband_sweep_timestamp_seconds", "When the sweep began.", report.time)
            yield GaugeMetricFamily("infiniband_sweep_duration_seconds", "How long the sweep took.", report.seconds)
            yield GaugeMetricFamily("infiniband_nodes", "Nodes that answered.", len(report.topology.nodes))
            yield GaugeMetricFamily("infiniband_master_sms", "Master subnet managers.", len(masters(report.managers)))
            yield from _finding_metrics(report.findings)
            yield from _port_metrics(report)


def as_metrics(report: mad.Report | None) -> str:
    """None is a sweep that failed."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Sweep(report))
    return generate_latest(registry).decode()
