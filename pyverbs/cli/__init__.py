"""The `pyverbs` command: finds the subcommand, and turns whatever goes wrong into one line and a status."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import pyverbs
from pyverbs._support.errors import PyverbsError  # not from pyverbs, which rdma-core's files may have replaced
from pyverbs.cli.common.output import CommandError, describe, note
from pyverbs.cli.common.upstream import is_overwritten

__all__ = ["main"]

_COMMANDS = ("bench", "devices", "devinfo", "doctor", "mad", "ping", "run")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"{message} (see `{self.prog} --help`)")
        sys.exit(2)


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    """Imports only the command that is named, if one is."""
    names = [arguments[0]] if arguments and arguments[0] in _COMMANDS else [*_COMMANDS]
    if names != ["doctor"] and is_overwritten():
        raise CommandError("rdma-core's pyverbs is installed over this one; run `pyverbs doctor`")
    # Abbreviated options would stop working whenever a new option shared their prefix.
    parser = _Parser(prog="pyverbs", description="Inspect and test RDMA devices.", allow_abbrev=False)
    if len(names) > 1:
        parser.add_argument("--version", action="version", version=f"pyverbs {pyverbs.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False)
        module.add_arguments(command)
        if name not in ("bench", "run"):  # one has a choice of formats, and the other's output is the program's
            command.add_argument("--json", action="store_true", help="print JSON instead of text")
        command.set_defaults(run=module.run, refuse=command.error)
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
            arguments = sys.argv[1:] if argv is None else argv
            args = _parser(arguments).parse_args(arguments)
            args.run(args)
        finally:
            _flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (CommandError, PyverbsError, OSError, MemoryError) as error:
        note(describe(error))
        return 1
    return 0
