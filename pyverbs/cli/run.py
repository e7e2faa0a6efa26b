"""`pyverbs run`"""

import argparse
import os
import signal
import sys
from typing import Any

from pyverbs import shm
from pyverbs.cli.common.output import CommandError, describe, note

SUMMARY = "run any verbs program on the software device, shm0"


class _Command(argparse.Action):
    """Everything after the first `--` or the first word; a later `--` is the program's."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, words: Any, option: str | None = None
    ) -> None:
        args.command = words[1:] if words[:1] == ["--"] else words
        if not args.command or not args.command[0]:
            parser.error("name the PROGRAM to run")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--] PROGRAM [ARGUMENT ...]"
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, action=_Command, metavar="PROGRAM", help="found on PATH, as by a shell"
    )


def _environment() -> dict[str, str]:
    if not os.path.exists(shm.LIBRARY):
        raise CommandError(f"{shm.LIBRARY} is missing; install pyverbs-ng again")
    if any(mark in shm.FOLDER for mark in ":;"):
        raise CommandError(f"LD_LIBRARY_PATH cannot hold {shm.FOLDER}; install pyverbs-ng in a path with no : or ;")
    # An empty entry would mean the current directory.
    path = filter(None, [shm.FOLDER, os.environ.get("LD_LIBRARY_PATH")])
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(path), "PYVERBS_BACKEND": "shm"}


def run(args: argparse.Namespace) -> None:
    """Becomes the program, which so keeps our process id, signals and exit status."""
    program = args.command[0]
    environment = _environment()
    # Python ignores these, and a program would inherit that.
    ignored = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        os.execvpe(program, args.command, environment)
    except OSError as error:
        for number, handler in ignored.items():
            signal.signal(number, handler)
        note(f"cannot run {program!r}: {describe(error)}")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
