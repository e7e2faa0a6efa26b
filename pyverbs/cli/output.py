"""Printing. Text from a device, a peer or the command line passes through here, so it cannot drive the terminal."""

import json
import sys
from collections.abc import Sequence


class CommandError(Exception):
    """A failure whose message is all that the user needs."""


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if type(error).__module__ in ("builtins", "socket") and isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) or type(error).__name__


def note(message: str) -> None:
    """One line on standard error."""
    print(f"pyverbs: {printable(message)}", file=sys.stderr, flush=True)


def print_line(text: str = "") -> None:
    print(printable(text).rstrip())


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[str]], *, numeric: bool = False) -> None:
    """Aligned columns; with `numeric`, all but the first are aligned right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    align = str.rjust if numeric else str.ljust
    for first, *rest in cells:
        print_line("  ".join([first.ljust(widths[0]), *map(align, rest, widths[1:])]))
