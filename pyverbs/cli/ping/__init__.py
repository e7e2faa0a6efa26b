"""`pyverbs ping`: its options, its three modes and its report."""

import argparse
import contextlib
import dataclasses
import ipaddress
import socket
import subprocess
import sys
import time

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.options import integer, seconds
from pyverbs.cli.output import CommandError, note, print_json, print_line, print_table
from pyverbs.cli.ping.client import Report, measure
from pyverbs.cli.ping.control import MAX_COUNT, MAX_SIZE, Control
from pyverbs.cli.ping.server import serve
from pyverbs.cli.selection import open_chosen
from pyverbs.cmid import format_address

SUMMARY = "check an RDMA path, and measure its latency and bandwidth"
DEFAULT_PORT = 18516
_STARTUP = 120  # seconds for a second interpreter to start, which is slow on a network disk or in an emulator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With neither HOST nor --listen, runs both sides on this host, as two processes."
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("address", nargs="?", metavar="HOST", help="be a client of the server at this address")
    mode.add_argument(
        "--listen", nargs="?", const="", metavar="ADDRESS", help="serve one client, on this address or all"
    )
    add = parser.add_argument
    add(
        "-p", "--port", type=integer(0, 65535), metavar="N", help=f"the server's RDMA CM port (default: {DEFAULT_PORT})"
    )
    add("-c", "--count", type=integer(1, MAX_COUNT), default=1000, metavar="N", help="operations of each kind (1000)")
    add("-s", "--size", type=integer(1, MAX_SIZE), default=4096, metavar="BYTES", help="bytes a message (4096)")
    add("-d", "--device", metavar="NAME", help="the device (default: the one that the address leads to)")
    add("--timeout", type=seconds(0.5, 86400), default=10.0, metavar="SECONDS", help="give up on a silent peer (10)")
    add("--call-back", action="store_true", help=argparse.SUPPRESS)  # how the second process is started


def _print_report(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(dataclasses.asdict(report))
        return
    print_line(
        f"{report.device} port {report.ib_port} to {report.peer_device} at {report.peer}: "
        f"{report.count} operations of each kind, {report.size} bytes a message"
    )
    print_line()
    rows = [["latency (us)", *report.latency_us["send"], "MB/s"]]
    for operation, percentiles in report.latency_us.items():
        rate = report.bytes_per_second.get(operation)
        label = "send + echo" if operation == "send" else operation
        rows.append(
            [label, *(f"{us:.1f}" for us in percentiles.values()), "-" if rate is None else f"{rate / 1e6:.2f}"]
        )
    print_table(rows, numeric=True)
    print_line()
    if "fetch_add" not in report.latency_us:
        print_line("Atomics were left out: one of the devices has none.")
    print_line("All data arrived intact.")


def _own_address(ctx: pyverbs.Context) -> str:
    """On RoCE a GID is an IP address. On InfiniBand the kernel takes loopback to mean the first active port."""
    if ctx.query_port(ctx.port_num).link_layer != e.IBV_LINK_LAYER_ETHERNET:
        return "127.0.0.1"
    entries = [entry for entry in ctx.query_gid_table() if entry.port_num == ctx.port_num]
    gids = [ipaddress.IPv6Address(entry.gid_str()) for entry in entries]
    usable = [str(gid.ipv4_mapped or gid) for gid in gids if gid.ipv4_mapped or not gid.is_link_local]
    if not usable:
        raise CommandError(f"{ctx.name} has no IP address; give its interface one, or use --listen ADDRESS")
    return min(usable, key=lambda address: ":" in address)


def _control(conn: "pyverbs.Connection", role: str, args: argparse.Namespace) -> Control:
    if args.device not in (None, used := conn.pd.context.name):
        conn.close()
        raise CommandError(f"that address leads through {used}, not {args.device}; use an address of {args.device}")
    return Control(conn, role, args.timeout)


def _connect(args: argparse.Namespace, port: int) -> "pyverbs.Connection":
    try:
        return pyverbs.connect(args.address, port, args.timeout, max_message_size=MAX_SIZE)
    except (ConnectionRefusedError, TimeoutError) as error:
        cause = "it refused" if isinstance(error, ConnectionError) else f"no answer within {args.timeout:g} s"
        place = format_address((args.address, port))
        raise CommandError(f"cannot connect to {place}: {cause}; is `pyverbs ping --listen` running there?") from None


def _run_server(args: argparse.Namespace, address: str, port: int) -> None:
    with pyverbs.listen(address, port, max_message_size=MAX_SIZE) as listener:
        note(f"waiting for a client on {format_address(listener.address)}")
        conn = listener.accept()
    with _control(conn, "client", args) as control:
        hello = serve(control)
    if args.json:
        place = {"device": control.device, "ib_port": control.ib_port, "peer": control.address}
        print_json({**place, "count": hello.count, "size": hello.size})
    else:
        print_line(f"{control.device} port {control.ib_port} served {control.address}. All data arrived intact.")


def _await_second_process(listener: "pyverbs.Listener", process: subprocess.Popen[str]) -> "pyverbs.Connection":
    deadline = time.monotonic() + _STARTUP
    while process.poll() is None:
        with contextlib.suppress(TimeoutError):
            return listener.accept(0.2)
        if time.monotonic() > deadline:
            raise CommandError(f"the server process did not connect within {_STARTUP} s")
    reason = process.communicate()[1].strip().rpartition("\n")[2].removeprefix("pyverbs: ")
    raise CommandError(f"the server process failed: {reason or f'status {process.returncode}'}")


def _run_both(args: argparse.Namespace, address: str) -> Report:
    """The second process calls us back, so it cannot be left waiting if we die."""
    # Our own module path, so that it runs this very package whatever the current directory holds.
    program = f"import sys; sys.path[:] = {sys.path!r}; from pyverbs.cli import main; sys.exit(main())"
    with pyverbs.listen(address, args.port or 0, max_message_size=MAX_SIZE) as listener:
        options = ["--call-back", address, f"--port={listener.address[1]}", f"--timeout={args.timeout}"]
        command = [sys.executable, "-c", program, "ping", *options]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace") as server:
            try:
                with _control(_await_second_process(listener, server), "server", args) as control:
                    return measure(control, args.count, args.size)
            finally:
                server.kill()  # it has given its verdict, or we no longer want it


def run(args: argparse.Namespace) -> None:
    port = DEFAULT_PORT if args.port is None else args.port
    with open_chosen(args.device, None) as ctx:
        if args.address is not None:
            with _control(_connect(args, port), "client" if args.call_back else "server", args) as control:
                report = serve(control) if args.call_back else measure(control, args.count, args.size)
            if isinstance(report, Report):
                _print_report(report, args.json)
        elif args.listen is not None:
            _run_server(args, args.listen or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0"), port)
        else:
            _print_report(_run_both(args, _own_address(ctx)), args.json)
