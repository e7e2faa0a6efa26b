"""What the arguments of `pyverbs mad` may hold."""

import argparse
import re
from collections.abc import Callable

MAX_LID = 0xBFFF


class _Omitted(tuple[int, ...]):
    """The empty route, as an object apart from the one that "0" gives."""


NO_TARGET = _Omitted()
# The formats are named, not imported: building the parser must not load pyverbs.mad.
ATTRIBUTES = {
    "nodeinfo": "NodeInfo",
    "nodedesc": "NodeDescription",
    "portinfo": "PortInfo",
    "switchinfo": "SwitchInfo",
    "sminfo": "SMInfo",
    "pkeys": "PKeyTable",
    "lft": "LinearForwardingTable",
    "mft": "MulticastForwardingTable",
}
RECORDS = {
    "node": "NodeRecord",
    "portinfo": "PortInfoRecord",
    "link": "LinkRecord",
    "path": "PathRecord",
    "service": "ServiceRecord",
    "mcmember": "MCMemberRecord",
}


def parse_number(text: str) -> int | None:
    """Decimal, or hexadecimal after 0x. A leading zero does not make it octal."""
    found = re.fullmatch(r"\s*(?:0[xX]([0-9a-fA-F]{1,32})|([0-9]{1,40}))\s*", text)
    return None if found is None else int(found[1], 16) if found[1] else int(found[2])


def number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        value = parse_number(text)
        if value is None or not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a number from {low} to {high}")
        return value

    return parse


class Guid(int):
    """A target that is a GUID; a plain int is a LID."""


def guid_or_name(text: str) -> Guid | str | None:
    """None for any other number. A GUID has 16 digits, as the tools print it, or is too large for a LID."""
    digits = text.strip()
    if re.fullmatch(r"(?i)(0x)?[0-9a-f]{16}|[0-9a-f]{4}(:[0-9a-f]{4}){3}|0x0{0,11}[1-9a-f][0-9a-f]{4,15}", digits):
        return Guid(digits.replace(":", ""), 16)
    return text if digits and parse_number(text) is None else None


def node(text: str) -> int | str:
    """A LID, a GUID or a name."""
    found = guid_or_name(text)
    return number(1, MAX_LID)(text) if found is None else found


def target(text: str) -> int | str | tuple[int, ...]:
    """A node, or a directed route as the InfiniBand tools write it. No LID is 0, so "0" is the local node."""
    first, *hops = text.split(",")
    if parse_number(first) == 0:
        return tuple(map(number(0, 255), hops))
    if hops and parse_number(first) is not None:
        raise argparse.ArgumentTypeError(f"a directed route starts with 0, for the local node; {text[:80]!r} does not")
    return node(text)


def threshold(text: str) -> tuple[str | None, int]:
    name, value = assignment(text) if "=" in text else (None, text)
    return name, number(0, 1 << 64)(value)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not FIELD=VALUE")
    return name.lower().replace("-", "_"), value
