"""`pyverbs ping`: its options, its three modes and its report."""

import argparse
import dataclasses
import socket
import subprocess
import sys

from pyverbs.cli.options import integer, seconds
from pyverbs.cli.output import note, print_json, print_line, print_table
from pyverbs.cli.ping import tcp
from pyverbs.cli.ping.client import Report, measure
from pyverbs.cli.ping.control import MAX_COUNT, MAX_SIZE, Control
from pyverbs.cli.ping.server import serve
from pyverbs.cli.selection import open_chosen

SUMMARY = "check an RDMA path, and measure its latency and bandwidth"
DEFAULT_PORT = 18516
_STARTUP = 120  # seconds for a second interpreter to start, which is slow on a network disk or in an emulator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With neither ADDRESS nor --listen, runs both sides on this host, as two processes."
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("address", nargs="?", metavar="ADDRESS", help="be a client of the server at this address")
    mode.add_argument(
        "--listen", nargs="?", const="", metavar="ADDRESS", help="serve one client, on this address or all"
    )
    add = parser.add_argument
    add("-p", "--port", type=integer(0, 65535), metavar="N", help=f"the server's TCP port (default: {DEFAULT_PORT})")
    add("-c", "--count", type=integer(1, MAX_COUNT), default=1000, metavar="N", help="operations of each kind (1000)")
    add("-s", "--size", type=integer(1, MAX_SIZE), default=4096, metavar="BYTES", help="bytes a message (4096)")
    add("-d", "--device", metavar="NAME", help="the device (default: the first with an active port)")
    add("-i", "--ib-port", type=integer(1, 255), metavar="N", help="its port (default: the first that is active)")
    add("-g", "--gid-index", type=integer(0, 255), metavar="N", help="the local GID (default: a routable one)")
    add("--timeout", type=seconds(0.5, 86400), default=10.0, metavar="SECONDS", help="give up on a silent peer (10)")
    add("--serve-fd", type=integer(0, 2**31 - 1), help=argparse.SUPPRESS)  # how the second process is started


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


def _run_server(args: argparse.Namespace) -> None:
    with open_chosen(args.device, args.ib_port) as ctx:
        with tcp.listen(args.listen, DEFAULT_PORT if args.port is None else args.port) as listener:
            note(
                f"{ctx.name} port {ctx.port_num} is waiting for a client on {tcp.address_text(listener.getsockname())}"
            )
            connection, address = listener.accept()
        peer = tcp.address_text(address)
        with Control(connection, f"the client at {peer}", args.timeout) as control:
            hello = serve(ctx, control, args.gid_index)
        if args.json:
            print_json(
                {"device": ctx.name, "ib_port": ctx.port_num, "peer": peer, "count": hello.count, "size": hello.size}
            )
        else:
            print_line(f"{ctx.name} port {ctx.port_num} served {peer}. All data arrived intact.")


def _run_client(args: argparse.Namespace) -> Report:
    port = DEFAULT_PORT if args.port is None else args.port
    peer = tcp.address_text((args.address, port))
    with (
        open_chosen(args.device, args.ib_port) as ctx,
        Control(tcp.connect(args.address, port, args.timeout), f"the server at {peer}", args.timeout) as control,
    ):
        return measure(ctx, control, args.gid_index, args.count, args.size, peer)


def _run_second_process(args: argparse.Namespace) -> None:
    with (
        Control(socket.socket(fileno=args.serve_fd), "the client", args.timeout) as control,
        open_chosen(args.device, args.ib_port) as ctx,
    ):
        serve(ctx, control, args.gid_index)


def _start_second_process(connection: socket.socket, options: dict[str, object]) -> subprocess.Popen[bytes]:
    # Our own module path, so that it runs this very package whatever the current directory holds.
    program = f"import sys; sys.path[:] = {sys.path!r}; from pyverbs.cli import main; sys.exit(main())"
    arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
    # It reports its failures to us over the connection.
    return subprocess.Popen(
        [sys.executable, "-c", program, "ping", f"--serve-fd={connection.fileno()}", *arguments],
        pass_fds=[connection.fileno()],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _run_both(args: argparse.Namespace) -> Report:
    with open_chosen(args.device, args.ib_port) as ctx:
        ours, theirs = tcp.loopback_pair(args.port or 0, args.timeout)
        options = {"device": ctx.name, "ib-port": ctx.port_num, "gid-index": args.gid_index, "timeout": args.timeout}
        with Control(ours, "the server process", args.timeout, startup=_STARTUP) as control:
            with theirs:
                server = _start_second_process(theirs, options)
            try:
                return measure(
                    ctx, control, args.gid_index, args.count, args.size, tcp.address_text(ours.getpeername())
                )
            finally:
                server.kill()  # it has given its verdict, or we no longer want it
                server.wait()


def run(args: argparse.Namespace) -> None:
    if args.serve_fd is not None:
        _run_second_process(args)
    elif args.listen is not None:
        _run_server(args)
    else:
        _print_report(_run_both(args) if args.address is None else _run_client(args), args.json)
