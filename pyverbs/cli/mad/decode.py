"""`pyverbs mad decode`"""

import argparse
import sys

from pyverbs import mad
from pyverbs.cli.common.output import note, print_json, print_line
from pyverbs.cli.mad.hextext import MAX_TEXT, parse_attribute, parse_mads
from pyverbs.cli.mad.shared import show_fields
from pyverbs.cli.mad.values import ATTRIBUTES
from pyverbs.mad.protocol.errors import describe_status

_SMP_DATA = 64


def _read() -> str:
    if sys.stdin is None:
        return ""
    if sys.stdin.isatty():
        note("paste the MAD, then press Ctrl-D")
    raw = sys.stdin.buffer.read(MAX_TEXT + 1)
    if len(raw) > MAX_TEXT:
        raise mad.FormatError(f"the input is longer than {MAX_TEXT} bytes")
    return raw.decode("utf-8-sig", "replace")


def _part(part: mad.Layout) -> dict[str, object]:
    return {"format": type(part).__name__, "fields": part.to_dict()}


def _show_parts(parts: list[mad.Layout]) -> None:
    for index, part in enumerate(parts):
        if index:
            print_line()
        print_line(type(part).__name__)
        show_fields({f"  {name}": text for name, text in part.to_text().items()})


def _decode(raw: bytes) -> tuple[list[mad.Layout], str | None, bytes]:
    header, attributes, rest = mad.decode(raw)
    if len(raw) < mad.MAD_SIZE:
        hint = ". If smpdump printed it, name it with --attribute" if len(raw) == _SMP_DATA else ""
        note(f"a MAD has {mad.MAD_SIZE} bytes and this has {len(raw)}; the rest is taken to be zeros{hint}")
    code = mad.Message(raw).header.status
    return [header, *attributes], describe_status(code, raw[1]) if code else None, rest


def run(args: argparse.Namespace) -> None:
    text = " ".join(args.hex) if args.hex else _read()
    if args.attribute:
        attribute = getattr(mad, ATTRIBUTES[args.attribute]).from_bytes(parse_attribute(text))
        if args.json:
            print_json({"header": None, "attributes": [_part(attribute)], "error": None, "data": ""})
        else:
            _show_parts([attribute])
        return
    decoded = [_decode(raw) for raw in parse_mads(text)]
    if args.json:
        each = [
            {"header": _part(parts[0]), "attributes": list(map(_part, parts[1:])), "error": status, "data": rest.hex()}
            for parts, status, rest in decoded
        ]
        print_json(each[0] if len(each) == 1 else {"mads": each})
        return
    for index, (parts, status, rest) in enumerate(decoded, 1):
        if len(decoded) > 1:
            print("\n" * (index > 1) + f"MAD {index} of {len(decoded)}\n")
        _show_parts(parts)
        if data := rest.rstrip(b"\0"):
            print(f"\nOther data, without trailing zeros\n  {data.hex()}")
        if status:
            print(f"\nThe MAD reports an error, {status}")
