"""Reading the output of ibnetdiscover: its topology file, grouped or not, and its list of ports."""

import re

from pyverbs.mad.fabric.files import FilePath, bad_line, numbered_lines
from pyverbs.mad.fabric.health.cabling import Cabling, PortId
from pyverbs.mad.fabric.topology import show_guid
from pyverbs.mad.formats.errors import FormatError

_MAX_LINE = 2000
_ID = r'"[shr]-([0-9a-f]{1,16})"'
_NUMBER = r"\[([0-9]{1,3})\](?:\[ext\s+[0-9]+\])?(?:\s*\([0-9a-f]+\))?"
_NODE = re.compile(rf"(switch|ca|hca|rt)\s+[0-9]+\s+{_ID}\s*(#.*)?", re.IGNORECASE)
_LINK = re.compile(rf"{_NUMBER}\s*{_ID}{_NUMBER}\s*(#.*)?", re.IGNORECASE)
_RATE = re.compile(r"\b[0-9]{1,2}x[a-z]dr(?:10)?\b", re.IGNORECASE)
_PORT = r"(sw|ca|rt)\s+[0-9]+\s+([0-9]{1,3})\s+0x([0-9a-f]{1,16})"
_PORTS_LINE = re.compile(
    rf"{_PORT}\s+(\S+)\s+(\S+)\s+(?:-\s+{_PORT}\s+\(\s*'(.*?)'\s+-\s+'(.*)'\s*\)|'(.*)')(?:\s*#.*)?", re.IGNORECASE
)
# Its settings, headings and progress, and the warnings of a run whose standard error was kept too.
_IGNORED = re.compile(
    r"(vendid|devid|sysimgguid|switchguid|caguid|rtguid)\s*=|non-chassis nodes|chassis\s+[0-9]|hostname:|dr path"
    r"|ibwarn:|\S+\.c:[0-9]+;",
    re.IGNORECASE,
)


def _name(comment: str | None) -> str:
    """A description may have quotes of its own."""
    return (comment or "").partition('"')[2].rpartition('"')[0]


def _add_ports_line(cabling: Cabling, match: re.Match[str]) -> None:
    kind, number, guid, width, speed, far_kind, far_number, far_guid, name, far_name, lone_name = match.groups()
    cabling.by_port_guid = True
    for each_kind, each, called in (kind, guid, name or lone_name), (far_kind, far_guid, far_name):
        if each and int(each, 16) not in cabling.names:
            cabling.add_node(int(each, 16), called, each_kind.lower() == "sw")
    if far_guid:
        cabling.add_link((int(guid, 16), int(number)), (int(far_guid, 16), int(far_number)), width + speed)


def read_ibnetdiscover(path: FilePath, text: str) -> Cabling:
    cabling = Cabling()
    lines: dict[PortId, int] = {}
    node = None
    for number, line in numbered_lines(text):
        try:
            if len(line) > _MAX_LINE:
                raise FormatError(f"it is longer than {_MAX_LINE} characters")
            if (match := _LINK.fullmatch(line)) and node is not None:
                far = int(match[2], 16), int(match[3])
                rate = _RATE.search((match[4] or "").rpartition('"')[2])
                cabling.add_link((node, int(match[1])), far, rate[0] if rate else "")
                lines.setdefault(far, number)
            elif match:
                raise FormatError("this cable comes before any node; is the start of the file missing?")
            elif match := _NODE.fullmatch(line):
                node = int(match[2], 16)
                cabling.add_node(node, _name(match[3]), match[1].lower() == "switch")
            elif match := _PORTS_LINE.fullmatch(line):
                _add_ports_line(cabling, match)
            elif not _IGNORED.match(line):
                raise FormatError(f"{line[:60]!r} is not a line of a snapshot, of `ibnetdiscover` or of its -p")
        except FormatError as error:
            raise bad_line(path, number, str(error)) from None
    if stray := cabling.undescribed():
        cause = f"this cable leads to {show_guid(stray[0])}, which the file does not describe; was it cut short?"
        raise bad_line(path, lines[stray], cause)
    if not cabling.names:
        raise FormatError(f"{path} describes no node; make it with `ibnetdiscover` or `pyverbs mad check --save`")
    return cabling
