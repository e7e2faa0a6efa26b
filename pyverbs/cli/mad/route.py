"""`pyverbs mad route`"""

import argparse

from pyverbs import mad
from pyverbs.cli.common.output import print_json
from pyverbs.cli.mad.shared import open_fabric, show_table
from pyverbs.cli.mad.targets import Targets


def _show(hops: list[mad.Hop], as_json: bool, names: dict[int, str]) -> None:
    rows = [
        {
            "type": hop.info.to_text()["node_type"],
            "guid": f"{hop.info.node_guid:#018x}",
            "port_guid": f"{hop.info.port_guid:#018x}",
            "lid": hop.lid,
            "in_port": hop.in_port,
            "out_port": hop.out_port,
            "description": hop.description,
            "name": names.get(hop.info.node_guid, hop.description),
        }
        for hop in hops
    ]
    if as_json:
        print_json(rows)
    elif rows:
        columns = {"type": "type", "guid": "GUID", "lid": "LID", "in_port": "in", "out_port": "out"}
        columns["name"] = "node"
        show_table(list(columns.values()), [["-" if row[c] is None else row[c] for c in columns] for row in rows])


def run(args: argparse.Namespace) -> None:
    with open_fabric(args) as fabric:
        targets = Targets(fabric, args)
        source, destination = targets.lid(args.source), targets.lid(args.destination)
        try:
            _show(mad.trace_route(fabric, source, destination), args.json, targets.names)
        except mad.RouteError as error:
            _show(error.hops, args.json, targets.names)
            raise
