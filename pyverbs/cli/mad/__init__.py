"""`pyverbs mad`: its arguments. A subcommand's module is imported only to run it, so other commands start quickly."""

import argparse
import importlib

from pyverbs.cli.common.options import integer, seconds
from pyverbs.cli.mad.values import ATTRIBUTES, NO_TARGET, RECORDS, assignment, node, number, target, threshold

_NODE = "a LID, a GUID or a name"
SUMMARY = "check and query an InfiniBand fabric with management datagrams"


def _add_fabric_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reaching the fabric").add_argument
    add("-d", "--device", metavar="NAME", help="the local device (default: one with an active port)")
    add("-i", "--port", type=integer(1, 255), metavar="N", help="the local port")
    add("--timeout", type=seconds(0.001, 3600), default=0.5, metavar="SECONDS", help="for each try (default: 0.5)")
    add("--retries", type=integer(0, 1000), default=3, metavar="N", help="tries after the first (default: 3)")
    add("--window", type=integer(1, 4096), default=4, metavar="N", help="requests in flight (default: 4)")
    add("--m-key", type=number(0, (1 << 64) - 1), default=0, metavar="KEY", help="the subnet's management key")
    add("--node-name-map", metavar="FILE", help='names for nodes, in lines like: 0x0008f10400411a08 "rack 3"')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="subcommand", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added: argparse.ArgumentParser
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        # With a default, this would undo a --json given before the subcommand.
        added.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON instead of text")
        if name != "decode":
            _add_fabric_options(added)
        if name in ("query", "sa"):
            added.add_argument("--show-keys", action="store_true", help="print secret keys too")
        return added

    add = command("check", "say what is wrong with the fabric, worst first").add_argument
    add("--interval", type=seconds(0.001, 86400), metavar="SECONDS", help="also find rising errors and congestion")
    add("--save", metavar="FILE", help="write a snapshot of the nodes, cables and counters")
    add("--against", metavar="FILE", help="compare with a snapshot, or with the output of ibnetdiscover")
    add(
        "--threshold",
        type=threshold,
        action="append",
        default=[],
        metavar="[COUNTER=]N",
        help="the count that passes, for one error counter or for all; may be repeated",
    )
    add("--ignore", action="append", default=[], metavar="KIND", help="leave out a kind of finding; may be repeated")
    add("--all", action="store_true", help="show more than ten findings of a kind")
    add("--format", choices=("text", "json", "prometheus", "dot"), help="(default: text)")
    add("--output", metavar="FILE", help="replace this file, whole, instead of printing")

    add = command("query", "read one attribute of a node").add_argument
    add("attribute", type=str.lower, choices=ATTRIBUTES)
    add(
        "target",
        type=target,
        nargs="?",
        default=NO_TARGET,
        help=f"{_NODE}, or a directed route such as 0,1,4 (default: here; for sminfo, the master)",
    )
    add("modifier", type=number(0, 0xFFFFFFFF), nargs="?", default=0, help="the port, or the block of a table")

    add = command("counters", "read the counters of one port, or of every port").add_argument
    add("lid", type=node, nargs="?", metavar="node", help=f"{_NODE} (default: the whole fabric)")
    add("number", type=number(0, 255), nargs="?", metavar="port", help="its port (default: all of them)")
    add("--errors", action="store_true", help="show only error counters that are not zero")
    add("--reset", action="store_true", help="set the counters to zero after reading them")

    add = command("sa", "list the subnet administrator's records").add_argument
    add("record", type=str.lower, choices=RECORDS)
    add("fields", type=assignment, nargs="*", default=[], metavar="FIELD=VALUE", help="what the records must match")
    add("--sm-key", type=number(0, (1 << 64) - 1), default=0, metavar="KEY", help="makes this a trusted request")

    add = command("route", "follow the forwarding tables from one node to another").add_argument
    add("source", type=node, help=_NODE)
    add("destination", type=node, help=_NODE)

    add = command("decode", "show the fields of a MAD given in hexadecimal").add_argument
    add("hex", nargs="*", default=[], help="digits in any spacing, or a hex dump (default: standard input)")
    add("--attribute", type=str.lower, choices=ATTRIBUTES, help="the bytes are just this, as smpdump prints it")

    add = command("discover", "find every node and link").add_argument
    add("--format", choices=("table", "json", "topology", "dot"), help="(default: table)")


def run(args: argparse.Namespace) -> None:
    importlib.import_module(f"{__name__}.{args.subcommand}").run(args)
