"""Latency, bandwidth and message rate against size, drawn by matplotlib."""

import io
import os
from pathlib import Path

from pyverbs.cli.bench.client import ATOMICS, OPERATIONS
from pyverbs.cli.bench.report import Report
from pyverbs.cli.common.output import CommandError, describe, printable, size_text

_FORMATS = (".png", ".svg", ".pdf")
_MARKERS = dict(zip(OPERATIONS, "os^Dx", strict=True))  # so that colour is not the only difference
_MOST_TICKS = 6


def check(path: Path) -> None:
    """Refuses now what would otherwise fail after the whole run."""
    if path.suffix.lower() not in _FORMATS:
        raise CommandError(f"cannot plot to {str(path)!r}: its name must end in {', '.join(_FORMATS)}")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise CommandError(
            f"cannot plot to {str(path)!r}: it is not a file that you may write, in a folder that exists"
        )
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise CommandError("--plot needs matplotlib; run `pip install matplotlib`") from None


def draw(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure  # not pyplot, which looks for a display

    figure = Figure(figsize=(14, 4.6), layout="constrained")
    figure.suptitle(printable(report.title), parse_math=False)
    panels = latency, bandwidth, rate = [figure.add_subplot(1, 3, number) for number in (1, 2, 3)]
    for number, operation in enumerate(OPERATIONS):
        results = [result for result in report.results if result.operation == operation]
        if not results:
            continue
        sizes, color = [result.size for result in results], f"C{number}"
        medians = [result.latency.p50_us for result in results]
        tails = [result.latency.p99_us or float("nan") for result in results]
        megabytes = [result.throughput.bytes_per_second / 1e6 for result in results]
        messages = [result.throughput.messages_per_second for result in results]
        for panel, values in zip(panels, (medians, megabytes, messages), strict=True):
            line = "none" if operation in ATOMICS else "solid"
            panel.plot(sizes, values, color=color, marker=_MARKERS[operation], markersize=4, ls=line, label=operation)
        latency.plot(sizes, tails, color=color, marker="_", ls="dotted", linewidth=1)

    latency.set(title="Round trip: median, and p99 dotted", ylabel="µs")
    bandwidth.set(title="Bandwidth", ylabel="MB/s")
    rate.set(title="Message rate", ylabel="messages/s")
    sizes = sorted({result.size for result in report.results})
    ticks = sizes[:: -(-len(sizes) // _MOST_TICKS)]
    for panel in panels:
        panel.set(xlabel="message size", yscale="log")
        panel.set_xscale("log", base=2)
        panel.set_xticks(ticks, [size_text(size) for size in ticks])
        panel.grid(alpha=0.3)
    bandwidth.legend()

    picture = io.BytesIO()  # so that a failure to draw leaves an earlier file alone
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=110)
    try:
        path.write_bytes(picture.getvalue())
    except OSError as error:
        raise CommandError(f"cannot plot to {str(path)!r}: {describe(error)}") from None
