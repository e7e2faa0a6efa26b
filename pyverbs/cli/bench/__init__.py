"""`pyverbs bench`: its options, and the order of its measurements."""

import argparse
import re
from pathlib import Path

from pyverbs.cli.bench import paged, plot, report
from pyverbs.cli.bench.client import (
    ATOMIC_SIZE,
    ATOMICS,
    DEFAULT_BATCH,
    DEFAULT_SPIN_US,
    MAX_SAMPLES,
    OPERATIONS,
    Budget,
    Client,
)
from pyverbs.cli.bench.control import MAX_PAGES, MAX_SIZE, MAX_SPIN_US, Control, Kind
from pyverbs.cli.bench.datapath import DEPTH
from pyverbs.cli.bench.report import Report, Result
from pyverbs.cli.bench.server import serve
from pyverbs.cli.common import rendezvous
from pyverbs.cli.common.abilities import Abilities
from pyverbs.cli.common.options import integer, seconds
from pyverbs.cli.common.output import CommandError, note, print_json, print_line, progress, size_text

SUMMARY = "measure latency, bandwidth and message rate, by operation and size"
DEFAULT_PORT = 18517
DEFAULT_SIZES = [8 << shift for shift in range(0, 21, 2)]
_SHIFTS = {"": 0, "K": 10, "M": 20, "G": 30}


def _size(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,10})(?:([KMG])(?:iB)?)?", text, re.IGNORECASE | re.ASCII)
    if found and 1 <= (size := int(found[1]) << _SHIFTS[(found[2] or "").upper()]) <= MAX_SIZE:
        return size
    raise argparse.ArgumentTypeError(f"{text!r} is not a size from 1 to 1G, such as 512, 4K or 8M")


def _sizes(text: str) -> list[int]:
    sizes = set()
    for item in text.split(","):
        first, dash, last = item.partition("-")
        low, high = _size(first), _size(last if dash else first)
        if low > high:
            raise argparse.ArgumentTypeError(f"the range {item!r} runs backwards")
        sizes |= {high, *(low << shift for shift in range((high // low).bit_length()))}
    return sorted(sizes)


def _operations(text: str) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    for name in names:
        if name not in OPERATIONS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(OPERATIONS)}")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rendezvous.add_arguments(parser, DEFAULT_PORT)
    add = parser.add_argument
    add("-o", "--operations", type=_operations, metavar="LIST", help=f"some of {','.join(OPERATIONS)} (all)")
    add("-s", "--sizes", type=_sizes, metavar="LIST", help="such as 8,4K,1M; 8-8M doubles (8 B to 8 MiB, by fours)")
    length = parser.add_mutually_exclusive_group().add_argument
    length("--duration", type=seconds(0.001, 3600), default=0.25, metavar="SECONDS", help="of each measurement (0.25)")
    length("-c", "--count", type=integer(1, MAX_SAMPLES), metavar="N", help="operations in each measurement")
    add("--batch", type=integer(1, DEPTH), default=DEFAULT_BATCH, metavar="N", help="requests a post (%(default)s)")
    add("--pages", type=integer(1, MAX_PAGES), metavar="N", help="measure transfer jobs of N scattered pages instead")
    spin = "microseconds to poll before sleeping (%(default)s)"
    add("--spin", type=integer(0, MAX_SPIN_US), default=DEFAULT_SPIN_US, metavar="US", help=spin)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON instead of text")
    form("--csv", action="store_true", help="print CSV instead of text")
    add("--plot", type=Path, metavar="FILE", help="also draw the results, in a .png, .svg or .pdf file")


def _possible(cases: list[tuple[str, int]], abilities: Abilities, args: argparse.Namespace) -> list[tuple[str, int]]:
    for operation in dict(cases):
        asked = [size for name, size in cases if name == operation]
        if beyond := [size for size in asked if abilities.why_not(operation, size)]:
            reason = abilities.why_not(operation, beyond[0])
            if args.operations and (args.sizes or beyond == asked):
                raise CommandError(reason)
            note(f"{operation}s{f' from {size_text(beyond[0])} up' * (beyond != asked)} are left out: {reason}")
            cases = [(name, size) for name, size in cases if name != operation or size not in beyond]
    return cases


def _measure(control: Control, args: argparse.Namespace) -> Report:
    """What was asked for by name must run; of the defaults, what cannot is left out with a note."""
    cases = [
        (operation, size)
        for operation in args.operations or OPERATIONS
        for size in ([ATOMIC_SIZE] if operation in ATOMICS else args.sizes or DEFAULT_SIZES)
    ]
    most = max(size for _, size in cases)
    client = Client(control, most if args.sizes else ATOMIC_SIZE, most, args.spin)
    cases = _possible(cases, client.abilities, args)
    if any(size > client.max_size for _, size in cases):
        limit = size_text(client.max_size)
        note(f"sizes over {limit} are left out: one side cannot register more; raise `ulimit -l` on both")
        cases = [(operation, size) for operation, size in cases if size <= client.max_size]
    if not client.has_atomics and any(operation in ATOMICS for operation, _ in cases):
        if args.operations:
            raise CommandError("one of the devices has no atomics")
        note("atomics are left out: one of the devices has none")
        cases = [(operation, size) for operation, size in cases if operation not in ATOMICS]
    if not cases:
        raise CommandError("nothing is left to measure; give smaller --sizes")

    budget, results = Budget(args.duration, args.count), []
    with progress(len(cases)) as announce:
        for operation, size in cases:
            announce(f"{operation}, {size_text(size)}")
            latency = client.latency(operation, size, budget)
            results.append(Result(operation, size, latency, client.throughput(operation, size, budget, args.batch)))
    client.finish()
    return Report(control.device, control.ib_port, control.address, client.peer_device, results)


def _measure_pages(control: Control, args: argparse.Namespace) -> Report:
    client, results = paged.Client(control, args.device is None, args.pages), []
    cases = [(name, size) for name in args.operations or paged.OPERATIONS for size in args.sizes or paged.DEFAULT_SIZES]
    if not (cases := _possible(cases, client.abilities, args)):
        raise CommandError("--pages needs RDMA write or read, and this device has neither")
    with progress(len(cases)) as announce:
        for operation, size in cases:
            announce(f"{operation}, {size_text(size)}")
            results.append(client.measure(operation, size, Budget(args.duration, args.count)))
    control.send_fields(Kind.DONE)
    return Report(client.device, control.ib_port, control.address, client.peer_device, results)


def _check_pages(args: argparse.Namespace) -> None:
    if set(args.operations or ()) - set(paged.OPERATIONS):
        args.refuse("--pages goes with the operations write and read")
    if args.pages * max(args.sizes or paged.DEFAULT_SIZES) > MAX_SIZE // paged.SPREAD:
        args.refuse(f"a job has {size_text(MAX_SIZE // paged.SPREAD)} at most; give fewer --pages or smaller --sizes")


def _run_server(args: argparse.Namespace) -> None:
    if args.csv or args.plot:
        args.refuse("--csv and --plot are for the client, which has the results")
    with rendezvous.open_control(Control, args) as control:
        serve(control, args.device is None)
    if args.json:
        print_json({"device": control.device, "ib_port": control.ib_port, "peer": control.address})
    elif not args.call_back:
        print_line(f"{control.device} port {control.ib_port} served {control.address}.")


def run(args: argparse.Namespace) -> None:
    if rendezvous.is_server(args):
        _run_server(args)
        return
    if args.pages:
        _check_pages(args)
    if args.plot:
        plot.check(args.plot)
    with rendezvous.open_control(Control, args) as control:
        measured = (_measure_pages if args.pages else _measure)(control, args)
    if args.json or args.csv:
        (report.as_json if args.json else report.as_csv)(measured)
    else:
        report.as_table(measured, args.pages)
    if args.plot:
        plot.draw(measured, args.plot)
