"""Rules for the error counters, and for congestion."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pyverbs import ArgumentError, ArgumentTypeError
from pyverbs._support.checks import integer, type_name
from pyverbs.mad.fabric.counters import ERROR_COUNTERS, Counters
from pyverbs.mad.fabric.health.findings import Finding, Severity, end_of, ends_of
from pyverbs.mad.fabric.topology import Port, show_guid

Values = Mapping[str, int]

_CABLE = "Reseat the cable at both ends, and clean it if it is optical. If errors go on, replace it."
_FLAPS = "Unless a node was restarted that often, reseat the cable, then replace it."
_PARTITIONS = "Compare the P_Keys that programs use with the subnet manager's partitions."
_MANAGEMENT = "Management packets came faster than the node takes them; run fewer tools and monitors at once."
# Worst first: each counter's threshold for a total of unknown age, whether it blames the link, and the cure.
_RULES = {
    "symbol_errors": (10, True, _CABLE),
    "link_error_recoveries": (10, True, _CABLE),
    "local_link_integrity_errors": (10, True, _CABLE),
    "rcv_errors": (10, True, _CABLE),
    "link_downed": (10, True, _FLAPS),
    "excessive_buffer_overruns": (
        10,
        True,
        "Flow control failed. Compare the ends' MTU and VLs, then update firmware.",
    ),
    "rcv_remote_physical_errors": (
        100,
        False,
        "These packets were damaged on an earlier hop; look for a bad cable there.",
    ),
    "xmit_discards": (100, False, "The port was down or stalled. Look at the far end, and for congestion behind it."),
    "rcv_switch_relay_errors": (100, False, "Packets had no route: to a node that left, or to a multicast group."),
    "xmit_constraint_errors": (100, False, _PARTITIONS),
    "rcv_constraint_errors": (100, False, _PARTITIONS),
    "vl15_dropped": (100, False, _MANAGEMENT),
    "qp1_dropped": (100, False, _MANAGEMENT),
}
_ORDER = list(_RULES)
_WAIT_TICKS_A_SECOND = 100_000
_WAIT_TICKS_A_WORD = 0.1


class _Count(NamedTuple):
    port: Port
    counter: str
    errors: int
    total: int
    was_reset: bool = False

    def __str__(self) -> str:
        rise = f"+{self.errors} (now {self.total})" if self.errors != self.total else str(self.errors)
        return f"{self.counter} {rise}" + (" after a reset" if self.was_reset else "")


def checked_thresholds(thresholds: Values | None) -> dict[str, int]:
    if not isinstance(thresholds, Mapping | None):
        raise ArgumentTypeError(f"thresholds must map counters' names to numbers, not {type_name(thresholds)}")
    known = [*_RULES, "xmit_wait"]
    for name in (thresholds or {}).keys() - known:
        raise ArgumentError(f"there is no threshold for {str(name)[:80]!r}; there are {', '.join(known)}")
    return {name: integer(value, f"the threshold of {name}", 1 << 64) for name, value in (thresholds or {}).items()}


def increase(before: Values, now: Values) -> tuple[dict[str, int], bool]:
    """How much each counter rose, and whether the port was reset meanwhile.

    One counter that fell shows a reset, and then the others count from zero too. But a reset can be of some counters
    alone, which is likelier for one that has not changed than its coming back to the very same value.
    """
    both = [(name, before[name], value) for name, value in now.items() if name in before]
    reset = any(value < old for _, old, value in both)
    return {name: value if reset and value != old else value - old for name, old, value in both}, reset


def _risen(port: Port, before: Values, now: Values, thresholds: Values) -> list[_Count]:
    rises, reset = increase(before, now)
    return [
        _Count(port, name, rise, now[name], reset)
        for name, rise in rises.items()
        if name in _RULES and rise > thresholds.get(name, 0)
    ]


def _finding(kind: str, counts: list[_Count], when: str) -> Finding:
    counts.sort(key=lambda count: (_ORDER.index(count.counter), -count.errors))
    worst = counts[0]
    by_port: defaultdict[Port, list[str]] = defaultdict(list)
    for count in counts:
        by_port[count.port].append(str(count))
    evidence = "; ".join(f'{", ".join(texts)} at "{port.node.name}"' for port, texts in by_port.items())
    physical = [count.errors / _RULES[count.counter][0] for count in counts if _RULES[count.counter][1]]
    weight = max(physical or [count.errors / _RULES[count.counter][0] for count in counts])
    advice = _RULES[worst.counter][2]
    if kind == "saturated_counters":
        where = f"{show_guid(worst.port.node.guid)} {worst.port.number}"
        advice += f" Then `pyverbs mad counters {where} --reset` lets it count again."
    listed = [
        {"end": end_of(each.port).to_dict(), "counter": each.counter, "count": each.errors, "total": each.total}
        | {"reset": each.was_reset}
        for each in counts
    ]
    severity = Severity.ERROR if physical and (weight > 1 or kind != "new_errors") else Severity.WARNING
    return Finding(severity, kind, *ends_of(worst.port), f"{when}: {evidence}", advice, {"counters": listed}, weight)


def check_errors(
    readings: Mapping[Port, Counters],
    thresholds: Values,
    saved: Mapping[Port, Values],
    sampled: Mapping[Port, Values],
    seconds: float,
) -> Iterator[Finding]:
    """`saved` are the counters of a snapshot, and `sampled` those of `seconds` ago. Each counter is reported once."""
    links: defaultdict[tuple[str, frozenset[Port | None]], list[_Count]] = defaultdict(list)
    for port, reading in readings.items():
        if not reading.has_errors():
            continue
        now = reading.values()
        totals = [_Count(port, name, now[name], now[name]) for name in ERROR_COUNTERS if now.get(name)]
        before, stuck = saved.get(port, {}), reading.saturated()
        found = {
            "saturated_counters": [count for count in totals if count.counter in stuck],
            "rising_errors": _risen(port, sampled.get(port, {}), now, thresholds),
            "new_errors": _risen(port, before, now, thresholds),
            "errors": [
                count
                for count in totals
                if count.counter not in before and count.total > thresholds.get(count.counter, _RULES[count.counter][0])
            ],
        }
        reported = set()
        for kind, counts in found.items():
            for count in counts:
                if count.counter not in reported:
                    reported.add(count.counter)
                    links[kind, frozenset((port, port.peer))].append(count)
    when = {
        "saturated_counters": "saturated, so the true count is higher",
        "rising_errors": f"rising, in {seconds:.1f} s",
        "new_errors": "since the snapshot",
        "errors": "over the threshold",
    }
    for (kind, _), counts in links.items():
        yield _finding(kind, counts, when[kind])


def check_congestion(
    readings: Mapping[Port, Counters], thresholds: Values, sampled: Mapping[Port, Values], seconds: float
) -> Iterator[Finding]:
    """A tick's length depends on the device, so waiting is also weighed against what the port sent."""
    for port in readings.keys() & sampled.keys():
        rises, _ = increase(sampled[port], readings[port].values())
        ticks, words = rises.get("xmit_wait", 0), rises.get("xmit_data", 0)
        if ticks > thresholds.get("xmit_wait", _WAIT_TICKS_A_SECOND) * seconds and ticks > words * _WAIT_TICKS_A_WORD:
            host = port.peer and not port.peer.node.is_switch
            yield Finding(
                Severity.WARNING,
                "congestion",
                *ends_of(port),
                f'"{port.node.name}" waited {ticks / seconds:,.0f} ticks a second to send, and sent '
                f"{words * 4 / seconds / 1e6:,.1f} MB/s",
                "The host takes data more slowly than it comes. Look at its PCIe link, and at how many send to it."
                if host
                else "Follow the congestion from the far end to where it stops; look there for a slow link or host.",
                {"xmit_wait": ticks, "xmit_bytes": words * 4, "seconds": seconds},
                ticks,
            )
