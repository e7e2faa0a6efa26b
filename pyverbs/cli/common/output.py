"""Printing. Text from a device, a peer or the command line passes through here, so it cannot drive the terminal.

Only a terminal gets rich's tables, colours and progress. It is imported when one does, as that takes 50 ms.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console

_MAX_RICH_ROWS = 500  # it takes about a millisecond a row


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


def size_text(count: int) -> str:
    """Exact: in the largest unit that divides it."""
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count and not count % (1 << shift):
            return f"{count >> shift} {unit}"
    return f"{count} B"


def note(message: str) -> None:
    """One line on standard error."""
    print(f"pyverbs: {printable(message)}", file=sys.stderr, flush=True)


def print_line(text: str = "") -> None:
    print(printable(text).rstrip())


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def _terminal(stream: TextIO | None) -> "Console | None":
    if stream is None or not stream.isatty() or os.environ.get("TERM") == "dumb":
        return None
    try:
        from rich.console import Console
    except ImportError:  # a broken installation is no reason to withhold the results
        return None
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def print_tagged(tag: str, style: str, text: str) -> None:
    """A line that begins with `tag`, which a terminal shows in one of rich's styles."""
    if console := _terminal(sys.stdout):
        console.print(printable(tag), style=style, end="", soft_wrap=True)
        tag = ""
    print_line(tag + text)


def print_table(rows: Sequence[Sequence[str]], *, numeric: bool = False, header: bool = True) -> None:
    """Aligned columns; with `numeric`, all but the first are aligned right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    if header and len(cells) <= _MAX_RICH_ROWS and (console := _terminal(sys.stdout)):
        from rich import box
        from rich.table import Table

        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for position, title in enumerate(cells[0]):
            table.add_column(title, overflow="fold", justify="right" if numeric and position else "left")
        for row in cells[1:]:
            table.add_row(*row)
        console.print(table)
        return
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    align = str.rjust if numeric else str.ljust
    for first, *rest in cells:
        print_line("  ".join([first.ljust(widths[0]), *map(align, rest, widths[1:])]))


@contextmanager
def progress(steps: int | None = None) -> Iterator[Callable[[str], None]]:
    """Gives a function that says on standard error what is going on. With `steps`, each call begins one of a bar's.

    A bar is drawn only by those calls: a thread that redrew it would disturb a measurement.
    """
    console = _terminal(sys.stderr)
    if console is None:
        yield lambda text: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

    lead = [SpinnerColumn()] if steps is None else [BarColumn(), MofNCompleteColumn()]
    label = TextColumn("{task.description}", markup=False)
    with Progress(
        *lead, label, console=console, transient=True, auto_refresh=steps is None, redirect_stdout=False
    ) as display:
        task = display.add_task("", total=steps, completed=-1 if steps else 0, visible=False)
        yield lambda text: display.update(
            task, description=printable(text), advance=1, visible=True, refresh=steps is not None
        )
