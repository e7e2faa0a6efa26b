"""The `pyverbs` command: finds the subcommand, and turns whatever goes wrong into one line and a status."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import pyverbs
from pyverbs.cli import devices, devinfo, ping, run
from pyverbs.cli.output import CommandError, describe, note

__all__ = ["main"]

_COMMANDS = {"devices": devices, "devinfo": devinfo, "ping": ping, "run": run}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"{message} (see `{self.prog} --help`)")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    # Abbreviated options would stop working whenever a new option shared their prefix.
    parser = _Parser(prog="pyverbs", description="Inspect and test RDMA devices.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"pyverbs {pyverbs.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False)
        module.add_arguments(command)
        if module is not run:  # whose output is the program's
            command.add_argument("--json", action="store_true", help="print JSON instead of text")
        command.set_defaults(run=module.run)
    return parser


def _flush() -> None:
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        # Otherwise the interpreter tries again as it exits, and complains.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            args = _parser().parse_args(argv)
            args.run(args)
        finally:
            _flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (CommandError, pyverbs.PyverbsError, OSError, MemoryError) as error:
        note(describe(error))
        return 1
    return 0
