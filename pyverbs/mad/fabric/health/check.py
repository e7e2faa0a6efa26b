"""One sweep of a fabric, and every rule applied to it."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from pyverbs import ArgumentError, ArgumentTypeError, RangeError
from pyverbs._support.checks import instance, seconds, type_name
from pyverbs.mad.fabric.counters import Counters, read_counters
from pyverbs.mad.fabric.discovery import discover
from pyverbs.mad.fabric.health import changes, errors, links, subnet
from pyverbs.mad.fabric.health.cabling import Cabling, PortId
from pyverbs.mad.fabric.health.findings import Finding, counted, worst_first
from pyverbs.mad.fabric.health.snapshot import Snapshot
from pyverbs.mad.fabric.managers import masters, subnet_managers
from pyverbs.mad.fabric.queries import Fabric
from pyverbs.mad.fabric.topology import Port, Problem, Topology
from pyverbs.mad.formats.subnet import NodeDescription, PhysicalState, SMInfo
from pyverbs.mad.protocol.errors import MadError

MAX_INTERVAL = 86400


@dataclass(repr=False)
class Report:
    """What check() saw. `findings` are worst first; `notes` are remarks that call for nothing to be done.

    `counters` and `managers` are by Port. `time` is when the sweep began, in seconds since 1970, and `seconds` how
    long it took.
    """

    topology: Topology
    counters: dict[Port, Counters]
    managers: dict[Port, SMInfo | MadError]
    findings: list[Finding]
    notes: list[str]
    time: float
    seconds: float
    errors_only: bool = False

    @property
    def healthy(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    def snapshot(self) -> Snapshot:
        """For a later check to be compared with."""
        if self.errors_only:
            raise ArgumentError("a snapshot needs the traffic counters, to tell a reset; check without errors_only")
        counters = {_id(port): reading.values() for port, reading in self.counters.items()}
        return Snapshot(
            Cabling.of(self.topology), counters, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.time))
        )

    def __repr__(self) -> str:
        return f"<Report of {len(self.topology.nodes)} nodes, with {len(self.findings)} findings>"


def _id(port: Port) -> PortId:
    return port.node.guid, port.number


def _readable(topology: Topology, ambiguous: set[Port]) -> list[Port]:
    """The ports whose counters can be asked for: by a LID of their own, over active links."""
    origin = topology.origin
    found, queue = [], [origin]
    seen = {origin.node if origin.node.is_switch else origin}
    for entry in queue:
        node = entry.node
        ports = [port for port in node.ports.values() if port.number] if node.is_switch else [entry]
        if entry.lid and (node.ports[0] if node.is_switch else entry) not in ambiguous:
            found += ports
        for port in ports:
            if not (peer := port.peer):
                continue
            if (key := peer.node if peer.node.is_switch else peer) not in seen and links.is_active(port):
                seen.add(key)
                queue.append(peer)
    return found if origin.node.is_switch or links.is_active(origin) else []


def _twins(fabric: Fabric, topology: Topology) -> dict[Problem, str | None]:
    conflicts = [problem for problem in topology.problems if problem.kind == "conflict"]
    texts = fabric.get_many(NodeDescription, [((*each.node.paths[0], each.port or 0), 0) for each in conflicts])
    return {
        problem: None if isinstance(text, MadError) else text.description
        for problem, text in zip(conflicts, texts, strict=True)
    }


def _earlier_cabling(against: Snapshot, topology: Topology, names: Mapping[int, str] | None) -> Cabling:
    before = against.cabling.by_node_guid(topology)
    if before.names.keys().isdisjoint(topology.nodes):
        raise ArgumentError("the snapshot has no node of this fabric; is it of another, or is this the wrong port?")
    current = {guid: node.name for guid, node in topology.nodes.items()} | dict(names or {})
    return dataclasses.replace(before, names={guid: current.get(guid, name) for guid, name in before.names.items()})


def _compare(before: Cabling, topology: Topology) -> Iterator[Finding]:
    states = {_id(port): port.info.physical_state if port.info else None for port in topology.ports() if not port.peer}
    disabled = {port for port, state in states.items() if state == PhysicalState.DISABLED}
    unseen = {port for port, state in states.items() if state not in (PhysicalState.SLEEP, PhysicalState.POLLING)}
    # Which of two nodes with one GUID the sweep came to first is chance.
    for guid in {problem.claimed[0] for problem in topology.problems if problem.claimed}:
        unseen |= {_id(end) for port in topology.nodes[guid].ports.values() for end in (port, port.peer) if end}
    return changes.check_changes(before, Cabling.of(topology), unseen - disabled, disabled)


def _with_far_ends(findings: Iterable[Finding], before: Cabling) -> Iterator[Finding]:
    """Where the sweep could not see across a link, the snapshot knows what was there."""
    for finding in findings:
        near = finding.near
        peer = before.peers.get((near.guid, near.port)) if near and not finding.far else None
        yield dataclasses.replace(finding, far=changes.end_in(before, peer)) if peer else finding


def check(
    fabric: Fabric,
    *,
    interval: float | None = None,
    against: Snapshot | None = None,
    thresholds: Mapping[str, int] | None = None,
    names: Mapping[int, str] | None = None,
    errors_only: bool = False,
    progress: Callable[[str], object] | None = None,
) -> Report:
    """Sweeps the fabric, and says what is wrong with it. It only reads, and raises if it cannot sweep at all.

    With `interval`, the counters are read again after that many seconds, to find rising errors and congestion.
    `against` is an earlier Snapshot. `thresholds` are the counts that pass, by counter. `names` are aliases, by node
    GUID. `errors_only` is quicker and finds the same, but leaves the report's traffic counters unfit for a snapshot or
    for metrics. `progress` is called with a few words on what is going on.
    """
    instance(fabric, Fabric, "fabric")
    if interval is not None and not 0 < seconds(interval, "interval") <= MAX_INTERVAL:
        raise RangeError(f"interval must be more than 0 and at most {MAX_INTERVAL} seconds, or None")
    if not isinstance(against, Snapshot | None):
        raise ArgumentTypeError(f"against must be a Snapshot, as from Snapshot.load(), not {type_name(against)}")
    limits, say = errors.checked_thresholds(thresholds), progress or (lambda text: None)
    began, started = time.time(), time.monotonic()

    topology = discover(fabric, names=names, progress=lambda nodes, _: say(f"{nodes:,} nodes found"))
    origin = topology.origin
    if origin.number and origin.info and origin.info.physical_state != PhysicalState.LINK_UP:
        raise MadError(f"{fabric.port} is down, so nothing of the fabric can be seen; check its cable, or use another")
    before = _earlier_cabling(against, topology, names) if against else Cabling()
    managers, twins, lids = subnet_managers(fabric, topology), _twins(fabric, topology), subnet.shared_lids(topology)
    ports = _readable(topology, {port for _, sharing in lids for port in sharing})
    addresses = [(port.lid, port.number) for port in ports]

    quick = errors_only and interval is None and not (against and against.counters)  # a rise is judged by traffic too

    def sample() -> tuple[float, dict[Port, Counters]]:
        at = time.monotonic()
        read = read_counters(
            fabric, addresses, errors_only=quick, progress=lambda asked: say(f"{asked:,} requests for counters")
        )
        return at, dict(zip(ports, read, strict=True))

    first, readings = sample()
    last, sampled = first, {}
    if interval is not None:
        sampled = {port: reading.values() for port, reading in readings.items() if not reading.error}
        say(f"waiting {interval:g} s to read the counters again")
        time.sleep(interval)
        last, readings = sample()
    failed = {port: reading.error for port, reading in readings.items() if reading.error}
    readings = {port: reading for port, reading in readings.items() if port not in failed}

    notes = []
    if unread := sum(1 for _ in topology.ports()) - len(ports):
        notes.append(f"The counters of {counted(unread, 'port')} were not read, for want of a LID or an active link.")
    if blind := sum("xmit_wait" in readings[port].saturated() for port in sampled.keys() & readings.keys()):
        notes.append(f"Congestion cannot be seen on {counted(blind, 'port')}, where xmit_wait is saturated.")
    if against and not against.counters:
        notes.append("The snapshot has no counters, so their totals were judged.")
    has_master, inactive = bool(masters(managers)), links.inactive_ports(topology)
    # Where no manager has ever run, one finding says so for every link.
    waiting = set() if has_master or ports else set(filter(links.is_waiting, inactive))
    rates = links.link_rates(topology)
    old_rates = {
        port: rate
        for port in (rates if against else ())
        if port.peer and before.peers.get(_id(port)) == _id(port.peer) and (rate := before.rate(_id(port)))
    }
    saved = {port: against.counters.get(_id(port), {}) for port in readings} if against else {}
    findings = [
        *subnet.check_managers(topology, managers, len(waiting)),
        *subnet.check_addresses(topology, lids),
        *subnet.check_answers(topology, twins, failed),
        *(links.inactive_link(port, has_master) for port in inactive if port not in waiting),
        *links.check_rates(rates, old_rates, notes),
        *errors.check_errors(readings, limits, saved, sampled, last - first),
        *errors.check_congestion(readings, limits, sampled, last - first),
        *(_compare(before, topology) if against else ()),
    ]
    findings = sorted(_with_far_ends(findings, before), key=worst_first)
    return Report(topology, readings, managers, findings, notes, began, time.monotonic() - started, errors_only)
