"""`pyverbs mad counters`"""

import argparse
from collections.abc import Iterable
from typing import NamedTuple

from pyverbs import PyverbsError, mad
from pyverbs.cli.common.output import CommandError, note, print_json, progress
from pyverbs.cli.mad.shared import note_problems, open_fabric, show_fields, show_table
from pyverbs.cli.mad.targets import Targets
from pyverbs.cli.mad.values import Guid
from pyverbs.mad.fabric.counters import TRAFFIC_COUNTERS
from pyverbs.mad.fabric.health.findings import ends_of
from pyverbs.mad.fabric.topology import show_guid


class _Link(NamedTuple):
    description: str | None = None
    near: mad.End | None = None
    far: mad.End | None = None


_Ports = dict[tuple[int, int], _Link]  # by LID and port


def _swept(ports: Iterable[mad.Port]) -> tuple[_Ports, list[str]]:
    """A port that is down is read too: its counters may say why."""
    found, problems = {}, {}
    for port in ports:
        if port.lid:
            found[port.lid, port.number] = _Link(port.node.description, *ends_of(port))
        else:
            problems[port.node] = (
                f"{port.node} has a port with no LID to ask for counters; is a subnet manager running?"
            )
    return dict(sorted(found.items())), list(problems.values())


def _far_end(targets: Targets, hop: mad.Hop | None, number: int) -> mad.End | None:
    if hop is None:
        return None
    fabric, is_switch = targets.fabric, hop.info.node_type == mad.NodeType.SWITCH
    if not (number and (is_switch or number == hop.info.local_port)):
        return None
    back = bool(hop.path) and not is_switch  # an adapter passes nothing on, but we came through its neighbour
    path = hop.path[:-1] if back else (*hop.path, number)
    try:
        if fabric.get(mad.PortInfo, hop.path, number).physical_state != mad.PhysicalState.LINK_UP:
            return None
        info, text = fabric.get(mad.NodeInfo, path), fabric.get(mad.NodeDescription, path).description
    except mad.MadError:
        return None
    name = targets.names.get(info.node_guid) or text or show_guid(info.node_guid)
    return mad.End(name, info.node_guid, hop.path[-1] if back else info.local_port)


def _at_lid(targets: Targets, lid: int, number: int | None) -> _Ports:
    """Following the route to it gives a directed one, which can go on to the far ends. That spares a sweep."""
    fabric, hop = targets.fabric, None
    try:
        hop = mad.trace_route(fabric, fabric.port.lid, lid)[-1]
        info, description = hop.info, hop.description
    except PyverbsError:
        if number is not None:
            return {(lid, number): _Link()}  # one port's counters can be read without QP0
        info, description = fabric.get(mad.NodeInfo, lid), fabric.get(mad.NodeDescription, lid).description
    numbers = range(1, info.num_ports + 1) if info.node_type == mad.NodeType.SWITCH else [info.local_port]
    name = targets.names.get(info.node_guid) or description or show_guid(info.node_guid)
    return {
        (lid, each): _Link(description, mad.End(name, info.node_guid, each), _far_end(targets, hop, each))
        for each in (numbers if number is None else [number])
    }


def _choose(targets: Targets, target: int | str | None, number: int | None) -> tuple[_Ports, list[str]]:
    if target is None:
        ports, problems = _swept(targets.topology.ports())
        return ports, [str(each) for each in targets.topology.problems if each.kind != "dead_link"] + problems
    if not isinstance(target, Guid | str):
        return _at_lid(targets, target, number), []
    named = mad.find_ports(targets.topology, target)
    node = named[0].node
    if number is not None and number not in node.ports:
        raise CommandError(f"{node} has no port {number} on this fabric")
    if number is not None:
        return _swept([node.ports[number]])
    return _swept([port for port in node.ports.values() if port.number] if node.is_switch else named)


def _counts(reading: mad.Counters, values: dict[str, int]) -> dict[str, str]:
    stuck = reading.saturated() if values else []
    return {name: f"{value} (saturated)" if name in stuck else str(value) for name, value in values.items()}


def _where(link: _Link) -> dict[str, str]:
    near, far = link.near, link.far
    return {
        "node": near.name if near else "-",
        "GUID": show_guid(near.guid) if near else "-",
        "peer": far.name if far else "-",
        "peer port": str(far.port) if far else "-",
    }


def _show_all(readings: list[mad.Counters], ports: _Ports, errors_only: bool) -> None:
    traffic = () if errors_only else TRAFFIC_COUNTERS
    rows = []
    for reading in readings:
        counts = _counts(reading, reading.values())
        errors = " ".join(f"{name}={counts[name]}" for name in reading.errors()) if reading.has_errors() else "-"
        where = _where(ports[reading.lid, reading.port]).values()
        rows.append([reading.lid, reading.port, *where, *(counts[name] for name in traffic), errors])
    show_table(["LID", "port", *_where(_Link()), *traffic, "errors"], rows)


def _as_json(reading: mad.Counters, link: _Link, values: dict[str, int]) -> dict[str, object]:
    return {
        "lid": reading.lid,
        "port": reading.port,
        "description": link.description,
        "name": link.near.name if link.near else None,
        "guid": show_guid(link.near.guid) if link.near else None,
        "peer": link.far.to_dict() if link.far else None,
        "counters": values,
        "saturated": [name for name in reading.saturated() if name in values],
    }


def run(args: argparse.Namespace) -> None:
    with open_fabric(args) as fabric:
        ports, problems = _choose(Targets(fabric, args), args.lid, args.number)
        with progress() as say:
            readings = mad.read_counters(
                fabric, ports, reset=args.reset, progress=lambda asked: say(f"{len(ports):,} ports, {asked:,} requests")
            )
    if args.number is not None and readings and readings[0].error and not readings[0].basic:
        raise readings[0].error
    problems += [f"LID {each.lid}, port {each.port}: {each.error}" for each in readings if each.error]
    select = mad.Counters.errors if args.errors else mad.Counters.values
    shown = [reading for reading in readings if (reading.has_errors() if args.errors else reading.basic)]
    if args.json:
        print_json({"ports": [_as_json(r, ports[r.lid, r.port], select(r)) for r in shown], "problems": problems})
    elif not shown:
        if read := sum(reading.basic is not None for reading in readings):
            note(f"no errors; ports read: {read}")
    elif args.number is not None:
        (link,) = ports.values()
        show_fields(_where(link) | _counts(shown[0], select(shown[0])))
    else:
        _show_all(shown, ports, args.errors)
    note_problems(problems)
    if problems:
        raise CommandError(f"some counters were not {'read or not reset' if args.reset else 'read'}")
