"""`pyverbs mad sa`"""

import argparse
import warnings

from pyverbs import mad
from pyverbs.cli.common.output import CommandError, note, print_json, print_line
from pyverbs.cli.mad.shared import fields_of, open_fabric, show_fields, show_table
from pyverbs.cli.mad.targets import Targets
from pyverbs.cli.mad.values import RECORDS, guid_or_name, parse_number

_MAX_COLUMNS = 6
_LIDS = ("lid", "slid", "dlid", "from_lid", "to_lid")


def _number(name: str, text: str) -> int:
    value = parse_number(text)
    if value is None:
        raise CommandError(f"{name} takes a number, in decimal or after 0x, not {text[:80]!r}")
    return value


def _value(field: mad.Field[object], text: str) -> object:
    if isinstance(field, mad.Choice) and parse_number(text) is None:
        return text
    if isinstance(field, mad.UInt):
        return _number(field.name, text)
    if isinstance(field, mad.Array):
        return [_number(field.name, item) for item in text.split(",")]
    if isinstance(field, mad.Bytes):
        try:
            return bytes.fromhex(text.lower().removeprefix("0x"))
        except ValueError:
            raise CommandError(f"{field.name} takes pairs of hexadecimal digits") from None
    return text


def run(args: argparse.Namespace) -> None:
    layout: type[mad.Layout] = getattr(mad, RECORDS[args.record])
    nodes = {name: found for name, text in args.fields if name in _LIDS and (found := guid_or_name(text))}
    wanted = {name: _value(layout.field(name), "0" if name in nodes else text) for name, text in args.fields}
    if len(wanted) < len(args.fields):
        raise CommandError("a field is given twice; the SA matches one value of each")
    layout(**wanted)  # a bad value is reported even where there is no fabric
    with open_fabric(args) as fabric, warnings.catch_warnings(record=True) as caught:
        targets = Targets(fabric, args)
        wanted |= {name: targets.lid(node) for name, node in nodes.items()}
        warnings.simplefilter("always", mad.TruncatedTableWarning)
        records = [fields_of(record, args) for record in fabric.records(layout, args.sm_key, **wanted)]
    if args.json:
        print_json(records)
    elif not records:
        note("no record matches")
    elif len(layout.FIELDS) <= _MAX_COLUMNS:
        show_table(list(layout.FIELDS), [list(record.values()) for record in records])
    else:
        for index, record in enumerate(records):
            if index:
                print_line()
            show_fields(record)
    for warning in caught:
        note(str(warning.message))
