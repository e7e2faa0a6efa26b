"""What the subcommands have in common."""

import argparse
import contextlib
from collections.abc import Iterator, Mapping, Sequence

from pyverbs import mad
from pyverbs.cli.common.output import CommandError, note, print_table, progress

_SECRETS = ("m_key", "sm_key", "key")
_MAX_NOTES = 20


def open_fabric(args: argparse.Namespace) -> mad.Fabric:
    timeout_ms = round(args.timeout * 1000)
    return mad.Fabric(
        args.device, args.port, timeout_ms=timeout_ms, retries=args.retries, window=args.window, m_key=args.m_key
    )


def fields_of(value: mad.Layout, args: argparse.Namespace) -> dict[str, object]:
    """For JSON or for text, as the arguments say, and without secrets unless they ask."""
    fields = value.to_dict() if args.json else value.to_text()
    hidden = None if args.json else "(see --show-keys)"
    return {name: hidden if name in _SECRETS and not args.show_keys else each for name, each in fields.items()}


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print_table([header, *([str(cell) for cell in row] for row in rows)])


def show_fields(fields: Mapping[str, object]) -> None:
    print_table([[name, str(value)] for name, value in fields.items()], header=False)


def chosen_format(args: argparse.Namespace) -> str | None:
    if args.json and args.format not in (None, "json"):
        raise CommandError(f"--json and --format {args.format} contradict each other; give one")
    return "json" if args.json else args.format


@contextlib.contextmanager
def using_file(verb: str, path: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"cannot {verb} {path}: {error.strerror}") from None


def node_names(args: argparse.Namespace) -> dict[int, str]:
    with using_file("read", args.node_name_map):
        return {} if args.node_name_map is None else mad.read_node_names(args.node_name_map)


def sweep(fabric: mad.Fabric, names: Mapping[int, str]) -> mad.Topology:
    with progress() as say:
        return mad.discover(
            fabric, names=names, progress=lambda nodes, asked: say(f"{nodes:,} nodes found, {asked:,} requests")
        )


def note_problems(problems: Sequence[object]) -> None:
    for problem in problems[:_MAX_NOTES]:
        note(str(problem))
    if len(problems) > _MAX_NOTES:
        note(f"and {len(problems) - _MAX_NOTES} more problems; --json lists them all")
