"""`pyverbs mad check`"""

import argparse
import collections
import contextlib
import dataclasses
from collections.abc import Iterator

from pyverbs import PyverbsError, mad
from pyverbs.cli.common.output import CommandError, describe, print_json, print_line, print_tagged, progress
from pyverbs.cli.mad import export
from pyverbs.cli.mad.shared import chosen_format, node_names, open_fabric, using_file
from pyverbs.mad.fabric.files import replacing
from pyverbs.mad.fabric.health.findings import KINDS, counted, end_of
from pyverbs.mad.fabric.managers import masters

_SHOWN_OF_A_KIND = 10
_STYLES = {mad.Severity.CRITICAL: "bold white on red", mad.Severity.ERROR: "bold red", mad.Severity.WARNING: "yellow"}


def _thresholds(given: list[tuple[str | None, int]]) -> dict[str, int]:
    """A bare number is for every error counter that is not named."""
    every = {counter: value for name, value in given if name is None for counter in mad.ERROR_COUNTERS}
    return every | {name: value for name, value in given if name is not None}


def _sweep(args: argparse.Namespace) -> mad.Report:
    for kind in set(args.ignore) - set(KINDS):
        raise CommandError(f"there is no kind of finding {kind[:80]!r}; there are {', '.join(KINDS)}")
    with using_file("read", args.against):
        against = None if args.against is None else mad.Snapshot.load(args.against)
    options = {"interval": args.interval, "thresholds": _thresholds(args.threshold), "names": node_names(args)}
    with open_fabric(args) as fabric, progress() as say:
        errors_only = args.save is None and args.format != "prometheus"
        report = mad.check(fabric, against=against, errors_only=errors_only, progress=say, **options)
    notes = report.notes + ([f"The snapshot is of {against.time}."] if against and against.time else [])
    if ignored := sum(finding.kind in args.ignore for finding in report.findings):
        notes.append(f"--ignore hides {counted(ignored, 'finding')}.")
    return dataclasses.replace(report, findings=[f for f in report.findings if f.kind not in args.ignore], notes=notes)


def _show(report: mad.Report, everything: bool) -> None:
    kinds: collections.Counter[str] = collections.Counter()
    for finding in report.findings:
        kinds[finding.kind] += 1
        if everything or kinds[finding.kind] <= _SHOWN_OF_A_KIND:
            print_tagged(finding.severity.name.lower(), _STYLES[finding.severity], f": {finding.kind}")
            for label, text in ("at", finding.near), ("to", finding.far), ("seen", finding.evidence):
                if text:
                    print_line(f"  {label:4}  {text}")
            print_line(f"  do    {finding.advice}")
            print_line()
    for kind, count in kinds.items():
        if count > _SHOWN_OF_A_KIND and not everything:
            print_line(f"And {count - _SHOWN_OF_A_KIND:,} more of {kind}; --all shows them.")
    for text in report.notes:
        print_line(text)
    sizes = [counted(count, noun.removesuffix("s")) for noun, count in _sizes(report).items()]
    verdict = ": nothing is wrong" if report.healthy else ""
    print_line(f"Checked {sizes[0]}, {sizes[1]} and the counters of {sizes[2]}{verdict}.")


def _sizes(report: mad.Report) -> dict[str, int]:
    topology = report.topology
    return {"nodes": len(topology.nodes), "links": sum(1 for _ in topology.links()), "ports": len(report.counters)}


def _as_json(report: mad.Report, error: str | None) -> dict[str, object]:
    return {
        "status": "healthy" if report.healthy else "findings",
        "error": error,
        "findings": [finding.to_dict() for finding in report.findings],
        "notes": report.notes,
        "complete": report.topology.complete,
        **_sizes(report),
        "masters": [end_of(port).to_dict() for port in masters(report.managers)],
    }


def _print_metrics(report: mad.Report | None) -> None:
    from pyverbs.cli.mad.metrics import as_metrics  # slow to import

    print(as_metrics(report), end="")


@contextlib.contextmanager
def _output(path: str | None) -> Iterator[None]:
    if path is None:
        yield
        return
    with using_file("write", path), replacing(path) as file, contextlib.redirect_stdout(file):
        yield


def run(args: argparse.Namespace) -> None:
    form = chosen_format(args)
    try:
        report = _sweep(args)
    except (CommandError, PyverbsError) as error:
        # A monitor must not go on reading the last good result.
        if form in ("json", "prometheus"):
            with _output(args.output):
                if form == "json":
                    print_json({"status": "failed", "error": describe(error), "findings": [], "notes": []})
                else:
                    _print_metrics(None)
        raise
    unsaved = None
    try:
        if args.save is not None:
            with using_file("write", args.save):
                report.snapshot().save(args.save)
    except (CommandError, PyverbsError) as error:
        unsaved = describe(error)
        raise
    finally:
        with _output(args.output):
            if form == "json":
                print_json(_as_json(report, unsaved))
            elif form == "prometheus":
                _print_metrics(report)
            elif form == "dot":
                print("\n".join(export.as_dot(report.topology, report.findings)))
            else:
                _show(report, args.all)
    if report.findings:
        levels = collections.Counter(finding.severity for finding in report.findings)
        parts = [f"{count:,} {level.name.lower()}" for level, count in levels.items()]
        raise CommandError(f"{counted(len(report.findings), 'finding')} ({', '.join(parts)})")
