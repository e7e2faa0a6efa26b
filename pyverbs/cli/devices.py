"""`pyverbs devices`"""

import argparse
from typing import TypedDict

import pyverbs
from pyverbs.cli.common import attributes
from pyverbs.cli.common.options import integer
from pyverbs.cli.common.output import describe, note, print_json, print_table
from pyverbs.cli.common.selection import choose_devices, name_of

SUMMARY = "list the RDMA devices and the state of their ports"


class _Port(TypedDict):
    port: int
    state: str
    link_layer: str


class _Device(TypedDict):
    name: str
    node_guid: str
    transport: str
    ports: list[_Port] | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-d", "--device", metavar="NAME", help="list this device only")
    parser.add_argument("-i", "--port", type=integer(1, 255), metavar="N", help="list this port only")


def _ports(name: str, only: int | None) -> list[_Port] | None:
    try:
        with pyverbs.Context(name=name) as ctx:
            ports = {number: ctx.query_port(number) for number in attributes.port_numbers(ctx)}
    except pyverbs.PyverbsError as error:  # a device that we may not open is still worth listing
        note(describe(error))
        return None
    return [
        _Port(port=number, state=attributes.port_state(port).name, link_layer=attributes.link_layer(port).name)
        for number, port in ports.items()
        if only in (None, number)
    ]


def run(args: argparse.Namespace) -> None:
    try:
        chosen = choose_devices(args.device)
    except pyverbs.NoDeviceError as error:
        if args.device is not None:
            raise
        note(describe(error))
        chosen = []
    listed = [
        _Device(
            name=name_of(device),
            node_guid=attributes.guid_text(device.guid, "big"),
            transport=attributes.transport(device).name,
            ports=_ports(name_of(device), args.port),
        )
        for device in chosen
    ]
    if args.json:
        print_json(listed)
    elif listed:
        rows = [["device", "node GUID", "transport", "ports"]]
        for entry in listed:
            ports = ", ".join(f"{p['port']}: {p['state']} ({p['link_layer']})" for p in entry["ports"] or [])
            rows.append([entry["name"], entry["node_guid"], entry["transport"], ports or "-"])
        print_table(rows)
