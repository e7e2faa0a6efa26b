"""The one table that a run ends with: our figures, the peers', the ratios and the targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field

_HEADER = ("", "ours", "", "peer", "theirs", "speed", "target", "")
_ALIGNMENTS = "<><<>>><"


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    peer: str
    theirs: float | None
    unit: str
    target: float | None

    @property
    def speed(self) -> float | None:
        """How many times as fast as the peer we are."""
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        return "not measured" if self.speed is None else "met" if self.speed >= self.target else "MISSED"

    def cells(self, above: "Row | None") -> tuple[str, ...]:
        repeated = above is not None and (above.work, above.ours) == (self.work, self.ours)
        return (
            *(("", "", "") if repeated else (f"  {self.work}", _figure(self.ours), self.unit)),
            self.peer,
            "missing" if self.peer and self.theirs is None else _figure(self.theirs),
            "" if self.speed is None else f"{self.speed:,.2f}x",
            "" if self.target is None else f"{self.target:.3g}x",
            self.verdict,
        )


@dataclass
class Table:
    sections: dict[str, list[Row]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        cells = {
            heading: [row.cells(above) for above, row in zip([None, *rows], rows, strict=False)]
            for heading, rows in self.sections.items()
        }
        everything = [_HEADER, *(row for rows in cells.values() for row in rows)]
        widths = [max(map(len, column)) for column in zip(*everything, strict=True)]

        def line(row: tuple[str, ...]) -> str:
            return "  ".join(map("{:{}{}}".format, row, _ALIGNMENTS, widths)).rstrip()

        yield line(_HEADER)
        for heading, rows in cells.items():
            yield heading
            yield from map(line, rows)
        yield ""
        yield "Speed is how many times as fast as the peer we are; a target is the least speed wanted."
        yield from dict.fromkeys(self.notes)
        verdicts = [row.verdict for rows in self.sections.values() for row in rows]
        met, missed, unknown = map(verdicts.count, ("met", "MISSED", "not measured"))
        yield f"Targets: {met} met, {missed} missed, {unknown} not measured."


@dataclass
class Ratios:
    """What the `ratios` fixture gives. Rows go under `heading`, which a test may change."""

    table: Table
    heading: str

    def add(
        self,
        work: str,
        ours: float,
        peer: str = "",
        theirs: float | None = None,
        unit: str = "us",
        target: float | None = None,
    ) -> None:
        """A unit that ends in "/s" is a rate, and any other a cost. `theirs` is None for a peer that is missing.

        `target` is the least speed wanted: 20 for "20 times as fast", 1 / 2.5 for "at most 2.5 times the time".
        """
        if not ours > 0 or not (theirs is None or theirs > 0):
            raise ValueError(f"{work}: {ours} and {theirs} cannot both be measurements")
        self.table.sections.setdefault(self.heading, []).append(Row(work, ours, peer, theirs, unit, target))

    def note(self, text: str) -> None:
        """A line under the table, such as how to install a missing peer."""
        self.table.notes.append(text)
