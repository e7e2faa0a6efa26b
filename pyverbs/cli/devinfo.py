"""`pyverbs devinfo`"""

import argparse
import dataclasses

import pyverbs
from pyverbs.cli.common.attributes import Flags, Gid, Hex, Named, Support, Tree, Value, collect
from pyverbs.cli.common.options import integer
from pyverbs.cli.common.output import print_json, print_line
from pyverbs.cli.common.selection import choose_devices, name_of

SUMMARY = "show every attribute of the RDMA devices and their ports"

_VALUE_COLUMN = 40
_UNITS = {
    "hca_core_clock": " kHz",
    "qp_rate_limit_min": " kbps",
    "qp_rate_limit_max": " kbps",
    "max_cq_period": " us",
    "max_dm_size": " bytes",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-d", "--device", metavar="NAME", help="show this device only")
    parser.add_argument("-i", "--port", type=integer(1, 255), metavar="N", help="show this port only")


def _print_field(depth: int, key: str, text: str) -> None:
    print_line(f"{'    ' * depth}{key}: ".ljust(_VALUE_COLUMN) + text)


def _print_value(depth: int, key: str, value: Value) -> None:
    if isinstance(value, dict):
        _print_field(depth, key, "")
        for inner_key, inner in value.items():
            _print_value(depth + 1, inner_key, inner)
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, Gid):
                _print_field(depth, f"GID[{item.index}]", f"{item.gid}, {item.type}")
            else:
                _print_block(depth, item)
    elif isinstance(value, Flags):
        _print_field(depth, key, hex(value.value))
        for name in value.names:
            print_line(" " * (_VALUE_COLUMN + 2) + name)
    elif isinstance(value, Named):
        _print_field(depth, key, f"{value.name} ({value.value})")
    elif isinstance(value, Support):
        _print_field(depth, key, "yes" if value.supported else f"no ({value.lacking}): {value.reason}")
    elif value is not None:
        _print_field(depth, key, hex(value) if isinstance(value, Hex) else f"{value}{_UNITS.get(key, '')}")


def _print_block(depth: int, tree: Tree) -> None:
    """A device or a port: its first field is the heading."""
    for position, (key, value) in enumerate(tree.items()):
        _print_value(depth + bool(position), key, value)


def _as_json(value: object) -> object:
    if isinstance(value, Named | Flags | Gid | Support):
        return dataclasses.asdict(value)
    if isinstance(value, dict):
        return {key: _as_json(inner) for key, inner in value.items()}
    return [_as_json(item) for item in value] if isinstance(value, list) else value


def run(args: argparse.Namespace) -> None:
    trees = []
    for device in choose_devices(args.device):
        with pyverbs.Context(name=name_of(device)) as ctx:
            trees.append(collect(device, ctx, args.port))
    if args.json:
        print_json(_as_json(trees))
        return
    for position, tree in enumerate(trees):
        if position:
            print_line()
        _print_block(0, tree)
