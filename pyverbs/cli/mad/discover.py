"""`pyverbs mad discover`"""

import argparse

from pyverbs.cli.common.output import CommandError, print_json
from pyverbs.cli.mad import export
from pyverbs.cli.mad.shared import note_problems, open_fabric, show_table, sweep


def run(args: argparse.Namespace) -> None:
    if args.json and args.format not in (None, "json"):
        raise CommandError(f"--json and --format {args.format} contradict each other; give one")
    with open_fabric(args) as fabric:
        topology = sweep(fabric)
    if args.json or args.format == "json":
        print_json(export.as_json(topology))
    elif args.format == "topology":
        print("\n".join(export.as_topology(topology)))
    elif args.format == "dot":
        print("\n".join(export.as_dot(topology)))
    else:
        show_table(export.COLUMNS, export.as_rows(topology))
    note_problems(sorted(topology.problems, key=lambda problem: problem.kind == "dead_link"))
    if not topology.complete:
        raise CommandError("the picture is incomplete: part of the fabric could not be read")
