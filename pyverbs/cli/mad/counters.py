"""`pyverbs mad counters`"""

import argparse

from pyverbs import mad
from pyverbs.cli.common.output import CommandError, note, print_json, progress
from pyverbs.cli.mad.shared import note_problems, open_fabric, show_fields, show_table, sweep
from pyverbs.mad.fabric.counters import TRAFFIC_COUNTERS

_Ports = dict[tuple[int, int], str | None]  # each node's description, by LID and port


def _every_port(fabric: mad.Fabric) -> tuple[_Ports, list[str]]:
    topology = sweep(fabric)
    problems = [str(problem) for problem in topology.problems if problem.kind != "dead_link"]
    ports: _Ports = {}
    for node in topology.nodes.values():
        # A port that is down is read too: its counters may say why.
        ports |= {(port.lid, number): node.description for number, port in node.ports.items() if number and port.lid}
        if not all(port.lid for port in node.ports.values()):
            problems.append(f"{node} has a port with no LID to ask for counters; is a subnet manager running?")
    return dict(sorted(ports.items())), problems


def _ports_of(fabric: mad.Fabric, lid: int, number: int | None) -> _Ports:
    if number is not None:
        return {(lid, number): None}  # which needs no QP0
    info = fabric.get(mad.NodeInfo, lid)
    numbers = range(1, info.num_ports + 1) if info.node_type == mad.NodeType.SWITCH else [info.local_port]
    return dict.fromkeys(((lid, each) for each in numbers), fabric.get(mad.NodeDescription, lid).description)


def _show_all(readings: list[mad.Counters], ports: _Ports, errors_only: bool) -> None:
    traffic = () if errors_only else TRAFFIC_COUNTERS
    rows = []
    for reading in readings:
        values, errors = reading.values(), " ".join(f"{name}={count}" for name, count in reading.errors().items())
        where = reading.lid, reading.port
        rows.append([*where, ports[where] or "-", *(values[name] for name in traffic), errors or "-"])
    show_table(["LID", "port", "node", *traffic, "errors"], rows)


def run(args: argparse.Namespace) -> None:
    with open_fabric(args) as fabric:
        ports, problems = _every_port(fabric) if args.lid is None else (_ports_of(fabric, args.lid, args.number), [])
        with progress() as say:
            readings = mad.read_counters(
                fabric, ports, reset=args.reset, progress=lambda asked: say(f"{len(ports):,} ports, {asked:,} requests")
            )
    if args.number is not None and readings[0].error and not readings[0].basic:
        raise readings[0].error
    problems += [f"LID {each.lid}, port {each.port}: {each.error}" for each in readings if each.error]
    select = mad.Counters.errors if args.errors else mad.Counters.values
    shown = [reading for reading in readings if select(reading)]
    if args.json:
        listed = [
            {"lid": r.lid, "port": r.port, "description": ports[r.lid, r.port], "counters": select(r)} for r in shown
        ]
        print_json({"ports": listed, "problems": problems})
    elif not shown:
        if read := sum(reading.basic is not None for reading in readings):
            note(f"no errors; ports read: {read}")
    elif args.number is not None:
        show_fields(select(shown[0]))
    else:
        _show_all(shown, ports, args.errors)
    note_problems(problems)
    if problems:
        raise CommandError(f"some counters were not {'read or not reset' if args.reset else 'read'}")
