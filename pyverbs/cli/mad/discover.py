"""`pyverbs mad discover`"""

import argparse

from pyverbs.cli.common.output import CommandError, print_json
from pyverbs.cli.mad import export
from pyverbs.cli.mad.shared import chosen_format, node_names, note_problems, open_fabric, show_table, sweep


def run(args: argparse.Namespace) -> None:
    form = chosen_format(args)
    with open_fabric(args) as fabric:
        topology = sweep(fabric, node_names(args))
    if form == "json":
        print_json(export.as_json(topology))
    elif form == "topology":
        print("\n".join(export.as_topology(topology)))
    elif form == "dot":
        print("\n".join(export.as_dot(topology)))
    else:
        show_table(export.COLUMNS, export.as_rows(topology))
    note_problems(sorted(topology.problems, key=lambda problem: problem.kind == "dead_link"))
    if not topology.complete:
        raise CommandError("the picture is incomplete: part of the fabric could not be read")
