"""Rules for the subnet as a whole: its managers, its addresses, and nodes that do not answer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from pyverbs.mad.fabric.health.findings import End, Finding, Severity, counted, end_of, ends_of, way_into
from pyverbs.mad.fabric.managers import masters
from pyverbs.mad.fabric.topology import Node, Port, Problem, Topology, show_guid, show_path
from pyverbs.mad.formats.subnet import PortState, SMInfo
from pyverbs.mad.protocol.errors import MadError

Managers = Mapping[Port, SMInfo | MadError]
_NEW_GUID = "Give one of them a GUID of its own, in its firmware or its virtual function's settings, or unplug it."


def _link_of(port: Port) -> tuple[End, End | None]:
    return ends_of(port if port.number else way_into(port.node))


def check_managers(topology: Topology, managers: Managers, waiting: int) -> Iterator[Finding]:
    """`waiting` links are up, and are not reported by themselves."""
    found = masters(managers)
    if len(found) > 1:
        listed = ", ".join(f"{end_of(port)} with priority {info.priority}" for port, info in found.items())
        yield Finding(
            Severity.CRITICAL,
            "several_master_sms",
            *_link_of(min(found, key=lambda port: (found[port].priority, -port.guid))),
            f"{len(found)} subnet managers are master: {listed}",
            "Stop all but one. Managers that should defer to each other need the same sm_key.",
            {"masters": [end_of(port).to_dict() for port in found]},
        )
    if not found:
        facts = [
            f"that of {end_of(port)} " + ("does not answer" if isinstance(info, MadError) else f"is {_state(info)}")
            for port, info in managers.items()
        ]
        sm_lid = topology.origin.end_port.sm_lid if topology.origin.end_port else 0
        last = next((port for port in topology.end_ports() if sm_lid and port.lid == sm_lid), None)
        if last and last not in managers:
            facts.append(f"the last ran on {end_of(last)}")
        near, far = _link_of(last) if last else (None, None)
        if waiting:
            facts.append(f"{counted(waiting, 'link')} cannot become active without one")
        yield Finding(
            Severity.CRITICAL,
            "no_master_sm",
            near,
            far,
            "; ".join(["no subnet manager is master", *facts]),
            "Start one, on a switch or with `systemctl start opensm`. Until then, no link or route can change.",
            {"waiting_links": waiting},
        )
        return
    for port, info in managers.items():
        if isinstance(info, MadError):
            advice = "Restart it: it could not take over from the master."
            yield Finding(Severity.WARNING, "unanswered", *_link_of(port), "its subnet manager does not answer", advice)


def _state(info: SMInfo) -> str:
    return SMInfo.state.show(info.state).lower().replace("_", " ")


def shared_lids(topology: Topology) -> list[tuple[int, list[Port]]]:
    """Each set of ports that answer to one LID, with the lowest such LID."""
    owners: defaultdict[int, list[Port]] = defaultdict(list)
    for port in topology.end_ports():
        # An adapter that has just been plugged in still has the LID of its last subnet.
        if (info := port.info) and (base := info.lid) and (not port.number or info.state > PortState.INIT):
            for lid in range(base, base + (1 << info.lmc)):
                owners[lid].append(port)
    shared = {
        tuple(ports): lid
        for lid, ports in sorted(owners.items(), reverse=True)
        if len(ports) > 1 and len({(port.node, port.guid) for port in ports}) > 1  # the planes of a port share theirs
    }
    return [(lid, list(ports)) for ports, lid in shared.items()]


def check_addresses(topology: Topology, lids: list[tuple[int, list[Port]]]) -> Iterator[Finding]:
    for lid, ports in lids:
        yield Finding(
            Severity.CRITICAL,
            "duplicate_lid",
            *_link_of(ports[-1]),
            f"LID {lid} belongs to " + " and to ".join(str(end_of(port)) for port in ports),
            "Have the subnet manager give out LIDs again, as `opensm --reassign_lids` does, and look for a second one.",
            {"lid": lid, "ports": [end_of(port).to_dict() for port in ports]},
        )
    owners: dict[int, Port] = {}
    for port in topology.end_ports():
        if (first := owners.setdefault(port.guid, port)).node is not port.node:
            evidence = f"its port GUID, {show_guid(port.guid)}, is also that of {end_of(first)}"
            details = {"guid": show_guid(port.guid), "also": end_of(first).to_dict()}
            yield Finding(Severity.CRITICAL, "duplicate_guid", *_link_of(port), evidence, _NEW_GUID, details)


def _duplicate(topology: Topology, problem: Problem, description: str | None) -> Finding:
    assert problem.claimed and problem.port
    guid, number = problem.claimed
    first, cable = ends_of(way_into(topology.nodes[guid]))
    return Finding(
        Severity.CRITICAL,
        "duplicate_guid",
        End(description or show_guid(guid), guid, number),
        end_of(problem.node.ports[problem.port]),
        f'its GUID is also that of "{first.name}"' + (f", which is cabled to {cable}" if cable else ""),
        _NEW_GUID,
        {"guid": show_guid(guid), "also": first.to_dict()},
    )


def check_answers(
    topology: Topology, twins: Mapping[Problem, str | None], no_counters: Mapping[Port, MadError]
) -> Iterator[Finding]:
    """`twins` are the descriptions of the nodes behind conflicts."""
    withheld: defaultdict[Node, list[str]] = defaultdict(list)
    for problem in topology.problems:
        port = problem.node.ports[problem.port] if problem.port else way_into(problem.node)
        if problem.kind == "conflict":
            yield _duplicate(topology, problem, twins.get(problem))
        elif problem.kind == "silent":
            path = show_path((*problem.node.paths[0], port.number))
            yield Finding(
                Severity.ERROR,
                "silent_node",
                *ends_of(port),
                f"the link is up, but the node behind it, at route {path}, does not answer",
                "See that the node runs and has its driver loaded, and that the M_Key is right. Then reseat the cable.",
                {"path": path},
            )
        elif problem.kind == "too_far":
            advice = "Nothing behind it was checked. Run the check from a host nearer to it."
            yield Finding(Severity.WARNING, "too_far", *ends_of(port), problem.detail, advice)
        elif problem.kind == "unanswered":
            withheld[problem.node].append(problem.detail)
    for port, error in no_counters.items():
        withheld[port.node].append(f"no counters: {error}")
    for node, failures in withheld.items():
        yield Finding(
            Severity.WARNING,
            "unanswered",
            *ends_of(next((port for port in node.ports.values() if port in no_counters), way_into(node))),
            failures[0] + (f" (and {len(failures) - 1} more like it)" if len(failures) > 1 else ""),
            "Try a longer timeout. If it stays, look at the route to the node, then at its driver and firmware.",
            {"requests": len(failures)},
        )
