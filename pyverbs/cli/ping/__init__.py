"""`pyverbs ping`: its options and its report."""

import argparse
import dataclasses

from pyverbs.cli.common import rendezvous
from pyverbs.cli.common.options import integer
from pyverbs.cli.common.output import print_json, print_line, print_table
from pyverbs.cli.ping.client import Report, measure
from pyverbs.cli.ping.control import MAX_COUNT, MAX_SIZE, Control, Hello
from pyverbs.cli.ping.server import serve

SUMMARY = "check an RDMA path, and measure its latency and bandwidth"
DEFAULT_PORT = 18516


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rendezvous.add_arguments(parser, DEFAULT_PORT)
    add = parser.add_argument
    add("-c", "--count", type=integer(1, MAX_COUNT), default=1000, metavar="N", help="operations of each kind (1000)")
    add("-s", "--size", type=integer(1, MAX_SIZE), default=4096, metavar="BYTES", help="bytes a message (4096)")


def _print_report(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(dataclasses.asdict(report))
        return
    print_line(
        f"{report.device} port {report.ib_port} to {report.peer_device} at {report.peer}: "
        f"{report.count} operations of each kind, {report.size} bytes a message"
    )
    print_line()
    rows = [["latency (us)", *next(iter(report.latency_us.values())), "MB/s", "peak MB/s"]]
    for operation, percentiles in report.latency_us.items():
        rates = report.bytes_per_second.get(operation), report.peak_bytes_per_second.get(operation)
        label = "send + echo" if operation == "send" else operation
        megabytes = ("-" if rate is None else f"{rate / 1e6:.2f}" for rate in rates)
        rows.append([label, *(f"{us:.1f}" for us in percentiles.values()), *megabytes])
    print_table(rows, numeric=True)
    print_line()
    if report.level == "connection":
        print_line(
            "These are round trips of a connection, from listen() and connect(); `pyverbs bench` has the direct path."
        )
    else:
        print_line("These are round trips of the direct path. The two sides met over TCP, which carried no data.")
    for operation, reason in report.left_out.items():
        print_line(f"{operation.capitalize()}s were left out: {reason}.")
    if "fetch_add" not in report.latency_us:
        print_line("Atomics were left out: one of the devices has none.")
    print_line("All data arrived intact.")


def _print_served(control: Control, hello: Hello, as_json: bool) -> None:
    if as_json:
        place = {"device": control.device, "ib_port": control.ib_port, "peer": control.address}
        print_json({**place, "count": hello.count, "size": hello.size})
    else:
        print_line(f"{control.device} port {control.ib_port} served {control.address}. All data arrived intact.")


def run(args: argparse.Namespace) -> None:
    with rendezvous.open_control(Control, args) as control:
        outcome = serve(control) if rendezvous.is_server(args) else measure(control, args.count, args.size)
    if isinstance(outcome, Report):
        _print_report(outcome, args.json)
    elif not args.call_back:
        _print_served(control, outcome, args.json)
