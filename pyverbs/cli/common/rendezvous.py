"""How the two sides of `ping` and `bench` meet: on two hosts, or as two processes of this one."""

import argparse
import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import TypeAlias, TypeVar

import pyverbs
from pyverbs.cli.common import tcp
from pyverbs.cli.common.address import any_address, own_address
from pyverbs.cli.common.affinity import apart_from
from pyverbs.cli.common.control import AnyConnection, ControlChannel
from pyverbs.cli.common.options import integer, seconds
from pyverbs.cli.common.output import CommandError, note
from pyverbs.cli.common.selection import is_iwarp, open_chosen
from pyverbs.cmid import ConnOptions, format_address, has_cm

_STARTUP = 120  # seconds for a second interpreter to start, which is slow on a network disk or in an emulator

C = TypeVar("C", bound=ControlChannel)
_Listener: TypeAlias = "pyverbs.Listener | tcp.TcpListener"
_Device: TypeAlias = pyverbs.Context | None  # the one to use if the sides meet over TCP; RDMA CM chooses its own


def add_arguments(parser: argparse.ArgumentParser, port: int) -> None:
    parser.epilog = "With neither HOST nor --listen, runs both sides on this host, as two processes."
    parser.set_defaults(default_port=port)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("address", nargs="?", metavar="HOST", help="be a client of the server at this address")
    mode.add_argument(
        "--listen", nargs="?", const="", metavar="ADDRESS", help="serve one client, on this address or all"
    )
    add = parser.add_argument
    add("-p", "--port", type=integer(0, 65535), metavar="N", help=f"the server's RDMA CM or TCP port (default: {port})")
    add("-d", "--device", metavar="NAME", help="the device (default: the one that the address leads to)")
    add("--timeout", type=seconds(0.5, 86400), default=10.0, metavar="SECONDS", help="give up on a silent peer (10)")
    add("--call-back", action="store_true", help=argparse.SUPPRESS)  # how the second process is started
    add = parser.add_argument_group("the fabric", "Give the same on both sides.").add_argument
    add("--traffic-class", type=integer(0, 255), metavar="N", help="DSCP * 4 + ECN; on InfiniBand, the QoS class")
    add("--ack-timeout", type=integer(0, 31), metavar="N", help="send again after 4.096 us * 2**N; 0 waits for ever")
    add("--retry-cnt", type=integer(0, 7), metavar="N", help="how often, before the peer counts as lost (6)")
    add("--tcp", action="store_true", help="meet over TCP, not RDMA CM (the default on a device without it: EFA)")
    add("--ece", action="store_true", help="negotiate the adapters' own options")


def _options(args: argparse.Namespace) -> ConnOptions:
    return ConnOptions(**{name: getattr(args, name) for name in vars(ConnOptions())})


def _flags(options: ConnOptions) -> Iterator[str]:
    for name, value in vars(options).items():
        if value is not None and value is not False:
            yield f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")


def _connect(
    kind: type[ControlChannel], address: str, port: int, timeout: float, options: ConnOptions, tcp_for: _Device
) -> AnyConnection:
    try:
        if tcp_for:
            return tcp.connect(address, port, timeout, tcp_for)
        return pyverbs.connect(address, port, timeout, max_message_size=kind.MAX_MESSAGE, **vars(options))
    except (ConnectionRefusedError, TimeoutError) as error:
        cause = "it refused" if isinstance(error, ConnectionError) else f"no answer within {timeout:g} s"
        hint = f"is `pyverbs {kind.COMMAND} --listen{' --tcp' * bool(tcp_for)}` running there?"
        raise CommandError(f"cannot connect to {format_address((address, port))}: {cause}; {hint}") from None


def _listen(
    kind: type[ControlChannel], address: str, port: int, options: ConnOptions, tcp_for: _Device
) -> contextlib.closing[_Listener]:
    if tcp_for:
        return contextlib.closing(tcp.TcpListener(address, port, tcp_for))
    return contextlib.closing(pyverbs.listen(address, port, max_message_size=kind.MAX_MESSAGE, **vars(options)))


def _await_second_process(listener: _Listener, process: subprocess.Popen[str]) -> AnyConnection:
    deadline = time.monotonic() + _STARTUP
    while process.poll() is None:
        with contextlib.suppress(TimeoutError):
            return listener.accept(0.2)
        if time.monotonic() > deadline:
            raise CommandError(f"the server process did not connect within {_STARTUP} s")
    reason = process.communicate()[1].strip().rpartition("\n")[2].removeprefix("pyverbs: ")
    raise CommandError(f"the server process failed: {reason or f'status {process.returncode}'}")


@contextlib.contextmanager
def second_process(
    kind: type[ControlChannel],
    address: str,
    port: int,
    timeout: float,
    options: ConnOptions | None = None,
    apart: bool = False,
    tcp_for: _Device = None,
) -> Iterator[AnyConnection]:
    """Starts a server on this host. It calls us back, so it cannot be left waiting if we die."""
    # Our own module path, so that it runs this very package whatever the current directory holds.
    program = f"import sys; sys.path[:] = {sys.path!r}; from pyverbs.cli import main; sys.exit(main())"
    options = options or ConnOptions()
    with _listen(kind, address, port, options, tcp_for) as listener:
        flags = ["--call-back", address, f"--port={listener.address[1]}", f"--timeout={timeout}", *_flags(options)]
        flags += ["--tcp", f"--device={tcp_for.name}"] if tcp_for else []
        command = [sys.executable, "-c", program, kind.COMMAND, *flags]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace") as server:
            try:
                with apart_from(server.pid) if apart else contextlib.nullcontext():
                    yield _await_second_process(listener, server)
            finally:
                server.kill()  # it has given its verdict, or we no longer want it


def is_server(args: argparse.Namespace) -> bool:
    return args.call_back or args.listen is not None


def _meets_over_tcp(args: argparse.Namespace, device: str) -> bool:
    if not args.tcp and has_cm(device):
        return False
    if is_iwarp(device):
        raise CommandError(f"{device} is an iWARP device, whose QPs only RDMA CM connects; leave out --tcp")
    if args.ece:
        raise CommandError("only RDMA CM negotiates ECE, and these sides meet over TCP; leave out --ece")
    return True


@contextlib.contextmanager
def open_control(kind: type[C], args: argparse.Namespace) -> Iterator[C]:
    """Gives the channel to the other side, in the way that the options of add_arguments() ask."""
    port = args.default_port if args.port is None else args.port
    options = _options(args)
    with open_chosen(args.device, None) as ctx, contextlib.ExitStack() as stack:
        tcp_for = ctx if _meets_over_tcp(args, ctx.name) else None
        if args.address is not None:
            conn = _connect(kind, args.address, port, args.timeout, options, tcp_for)
        elif args.listen is not None:
            with _listen(kind, args.listen or any_address(ctx), port, options, tcp_for) as listener:
                note(f"waiting for a client on {format_address(listener.address)}")
                conn = listener.accept()
        else:
            conn = stack.enter_context(
                second_process(
                    kind, own_address(ctx), args.port or 0, args.timeout, options, apart=True, tcp_for=tcp_for
                )
            )
        if args.device not in (None, used := conn.pd.context.name):
            conn.close()
            raise CommandError(f"that address leads through {used}, not {args.device}; use an address of {args.device}")
        with kind(conn, "client" if is_server(args) else "server", args.timeout, options) as channel:
            yield channel
