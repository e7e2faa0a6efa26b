"""`pyverbs doctor`: its options and its report."""

import argparse
from collections.abc import Iterator

from pyverbs.cli.common.output import CommandError, print_json, print_line, print_tagged
from pyverbs.cli.common.upstream import is_overwritten
from pyverbs.cli.doctor import installation
from pyverbs.cli.doctor.finding import Finding

SUMMARY = "explain why RDMA does not work on this host, and what to type"
_STYLES = {"ok": "green", "warning": "bold yellow", "error": "bold red"}
_INDENT = " " * 9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-d", "--device", metavar="NAME", help="examine this device only")


def _findings(device: str | None) -> Iterator[Finding]:
    yield installation.check()
    if not is_overwritten():
        from pyverbs.cli.doctor.examination import examine  # only now is it safe to import

        yield from examine(device)


def _print(finding: Finding) -> None:
    print_tagged(finding.level.ljust(len(_INDENT)), _STYLES[finding.level], finding.message)
    if finding.advice:
        print_line(_INDENT + finding.advice)
    for command in finding.commands:
        print_tagged(f"{_INDENT}  $ ", "dim", command)


def run(args: argparse.Namespace) -> None:
    findings = []
    for finding in _findings(args.device):
        findings.append(finding)
        if not args.json:
            _print(finding)  # as it comes, so that a driver that hangs shows where
    errors = sum(finding.level == "error" for finding in findings)
    if args.json:
        print_json({"ok": not errors, "findings": [finding._asdict() for finding in findings]})
    if errors:
        raise CommandError(f"found {errors} error{'s' * (errors > 1)}")
