"""Rules for the state, width and speed of links."""

from collections.abc import Iterator, Mapping

from pyverbs.mad.fabric.health.findings import Finding, Severity, counted, ends_of
from pyverbs.mad.fabric.topology import Port, Topology
from pyverbs.mad.formats.rates import LANE_GBPS, LinkRate, Modes, modes, rate_of
from pyverbs.mad.formats.subnet import PhysicalState, PortInfo, PortState

_USUAL_LANES = 4  # wider links take several connectors, so a port that supports them is seldom cabled for them
_Rates = tuple[LinkRate, LinkRate, LinkRate]


def is_active(port: Port) -> bool:
    """Whether both ends of its link are, as far as they said."""
    return all(end.info.state == PortState.ACTIVE for end in (port, port.peer) if end and end.info)


def inactive_ports(topology: Topology) -> list[Port]:
    """One end of each link that has a cable, is not disabled, and is not active."""
    silent = {(problem.node, problem.port) for problem in topology.problems if problem.kind in ("silent", "conflict")}
    ports = [
        problem.node.ports[problem.port]
        for problem in topology.problems
        if problem.kind == "dead_link" and problem.port and (problem.node, problem.port) not in silent
    ]
    return [port for port in ports if port.info and port.info.physical_state != PhysicalState.DISABLED]


def is_waiting(port: Port) -> bool:
    return port.info is not None and port.info.physical_state == PhysicalState.LINK_UP


def inactive_link(port: Port, has_master: bool) -> Finding:
    assert port.info is not None
    states = {name: text for name, text in port.info.to_text().items() if name in ("state", "physical_state")}
    if not is_waiting(port):
        evidence = f"the link does not come up: its physical state is {states['physical_state']}"
        advice = "Reseat the cable at both ends, then replace it."
    else:
        evidence = f"the link is up, but its state is {states['state']}, so it carries no traffic"
        advice = "See the subnet manager's log for why it leaves this port out, or have it sweep again."
        advice = advice if has_master else "Start a subnet manager."
    return Finding(Severity.ERROR, "inactive_link", *ends_of(port), evidence, advice, states)


def _rates(port: Port, peer: Port) -> _Rates | None:
    """The active rate, and the best that both ends have enabled, and support."""
    supported = enabled = Modes(-1, -1)
    for end in port, peer:
        if not (end.info and end.end_port):
            return None
        supported &= modes(end.info, "supported", end.end_port)
        enabled &= modes(end.info, "enabled", end.end_port)
    active = port.rate
    return (active, (enabled & supported).best(), supported.best()) if active and active.gbps else None


_RATE_FIELDS = [field for name, field in PortInfo.FIELDS.items() if name.startswith(("link_width", "link_speed"))]
_RATE_BITS = sum((1 << field.bits) - 1 << PortInfo.SIZE * 8 - field.offset - field.bits for field in _RATE_FIELDS)


def _signature(port: Port) -> object:
    """All that its rates depend on."""
    if not (port.info and (end := port.end_port)):
        return None
    return int.from_bytes(bytes(port.info), "big") & _RATE_BITS, end.capability_mask, end.capability_mask2, port.fdr10


def link_rates(topology: Topology) -> dict[Port, _Rates]:
    """By one end of each link. Most links are alike, so each kind is worked out once."""
    kinds: dict[object, _Rates | None] = {}
    found = {}
    for port, peer in topology.links():
        if (kind := (_signature(port), _signature(peer))) not in kinds:
            kinds[kind] = _rates(port, peer)
        if rates := kinds[kind]:
            found[port] = rates
    return found


def _lane(rate: LinkRate) -> float:
    return LANE_GBPS.get(rate.speed, 0.0)


def _shortfall(rate: LinkRate, other: LinkRate) -> str:
    return " and ".join(["narrower"] * (rate.lanes < other.lanes) + ["slower"] * (_lane(rate) < _lane(other)))


def _degraded(port: Port, active: LinkRate, better: LinkRate, cause: str, evidence: str, advice: str) -> Finding:
    return Finding(
        Severity.WARNING if cause == "settings" else Severity.ERROR,
        "degraded_link",
        *ends_of(port),
        f"it runs at {active} ({active.gbps:g} Gb/s), {_shortfall(active, better)} than the {better} "
        f"({better.gbps:g} Gb/s) that {evidence}",
        advice,
        {"rate": str(active), "expected": str(better), "cause": cause},
        better.gbps / active.gbps,
    )


def check_rates(rates: Mapping[Port, _Rates], before: Mapping[Port, LinkRate], notes: list[str]) -> Iterator[Finding]:
    """A speed that the ports' settings impose is a finding only where other links are faster: else it is a policy."""
    fastest = max((active for active, _, _ in rates.values()), key=_lane, default=rate_of(0, "?"))
    limited = 0
    for port, (active, enabled, supported) in rates.items():
        expected = rate_of(
            max(active.lanes, min(supported.lanes, _USUAL_LANES)), min(supported, fastest, key=_lane).speed
        )
        if _shortfall(active, enabled):
            advice = f"Reseat the cable. If that does not help, replace it with one that is rated for {enabled}."
            yield _degraded(port, active, enabled, "training", "both ends support", advice)
        elif port in before and active.gbps < before[port].gbps:
            advice = "Reseat the cable, then replace it; unless the ports' settings were changed on purpose."
            yield _degraded(port, active, before[port], "changed", "it had before", advice)
        elif _shortfall(active, expected):
            advice = "A port's settings hold it back. Enable the rest with `ibportstate`, or on the switch."
            yield _degraded(port, active, expected, "settings", "both ends support", advice)
        else:
            limited += _lane(active) < _lane(supported)
    if limited:
        notes.append(
            f"Port settings keep every link to {fastest.speed} or less; {counted(limited, 'link')} could do more."
        )
