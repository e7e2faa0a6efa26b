"""Tables and progress: drawn by rich on a terminal, and plain or absent elsewhere."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TextIO

from pyverbs.cli.output import print_table, printable

_MAX_RICH_ROWS = 500  # it takes about a millisecond a row


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    if not _is_terminal(sys.stdout) or len(rows) > _MAX_RICH_ROWS:
        print_table([header, *cells])
        return
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(title, overflow="fold") for title in header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in cells:
        table.add_row(*(Text(printable(cell)) for cell in row))  # as Text, it is never read as markup
    Console().print(table)


def show_fields(fields: Mapping[str, object]) -> None:
    print_table([[name, str(value)] for name, value in fields.items()])


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that replaces a line of status on standard error."""
    if not _is_terminal(sys.stderr):
        yield lambda text: None
        return
    from rich.console import Console

    with Console(stderr=True).status("asking the fabric") as status:
        yield status.update
