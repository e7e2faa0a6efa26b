"""`pyverbs mad decode`"""

import argparse
import sys

from pyverbs import mad
from pyverbs.cli.common.output import note, print_json, print_line
from pyverbs.cli.mad.hextext import MAX_TEXT, parse_hex
from pyverbs.cli.mad.shared import show_fields
from pyverbs.mad.protocol.errors import describe_status


def _read() -> str:
    if sys.stdin is None:
        return ""
    if sys.stdin.isatty():
        note("paste the MAD, then press Ctrl-D")
    raw = sys.stdin.buffer.read(MAX_TEXT + 1)
    if len(raw) > MAX_TEXT:
        raise mad.FormatError(f"the input is longer than {MAX_TEXT} bytes")
    return raw.decode("utf-8-sig", "replace")


def run(args: argparse.Namespace) -> None:
    raw = parse_hex(" ".join(args.hex) if args.hex else _read())
    header, attributes, rest = mad.decode(raw)
    code = mad.Message(raw).header.status
    status = describe_status(code, raw[1]) if code else None
    if len(raw) < mad.MAD_SIZE:
        note(f"a MAD has {mad.MAD_SIZE} bytes and this has {len(raw)}; the rest is taken to be zeros")
    if args.json:
        parts = [{"format": type(part).__name__, "fields": part.to_dict()} for part in (header, *attributes)]
        print_json({"header": parts[0], "attributes": parts[1:], "error": status, "data": rest.hex()})
        return
    for index, part in enumerate((header, *attributes)):
        if index:
            print_line()
        print_line(type(part).__name__)
        show_fields({f"  {name}": text for name, text in part.to_text().items()})
    if data := rest.rstrip(b"\0"):
        print(f"\nOther data, without trailing zeros\n  {data.hex()}")
    if status:
        print(f"\nThe MAD reports an error, {status}")
