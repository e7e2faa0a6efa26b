"""Nodes by the names and GUIDs that people know them by."""

import re

from pyverbs import ArgumentError
from pyverbs._support.checks import integer
from pyverbs.mad.fabric.files import FilePath, bad_line, numbered_lines, read_text
from pyverbs.mad.fabric.topology import Node, Port, Topology, show_guid

_MAP_LINE = re.compile(
    r"""(?P<guid> 0x[0-9a-f]{1,16} | [0-9a-f]{16} | [0-9a-f]{4}(?::[0-9a-f]{4}){3} ) \s+
    (?: "(?P<quoted>[^"]*)"\s* | (?P<bare>\w[^"#]*) ) (?:\#.*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_MAX_LISTED = 5


def read_node_names(path: FilePath) -> dict[int, str]:
    """Reads a node name map of infiniband-diags, whose lines are like `0x0008f10400411a08 "rack 3"`."""
    found: dict[int, tuple[str, int]] = {}
    for number, line in numbered_lines(read_text(path)):
        if not (match := _MAP_LINE.fullmatch(line)):
            raise bad_line(path, number, 'is not a GUID and a name, such as 0x0008f10400411a08 "rack 3"', line)
        guid, name = int(match["guid"].replace(":", ""), 16), (match["bare"] or match["quoted"]).strip()
        earlier, where = found.setdefault(guid, (name, number))
        if earlier != name:
            raise bad_line(path, number, f"{show_guid(guid)} has another name on line {where}; keep one")
    return {guid: name for guid, (name, _) in found.items()}


def _end_ports(node: Node) -> list[Port]:
    return [node.ports[0]] if node.is_switch else [port for _, port in sorted(node.ports.items())]


def _named(topology: Topology, name: str) -> list[Node]:
    """Exactly, or else in any letter case, or else by the first word, which is a host's name."""
    labelled = [(label, n) for n in topology.nodes.values() for label in (n.name, n.description) if label]
    folded = name.casefold().split()
    found = (
        [node for label, node in labelled if label == name]
        or [node for label, node in labelled if label.casefold().split() == folded]
        or [node for label, node in labelled if label.casefold().split()[:1] == folded]
    )
    return list(dict.fromkeys(found))


def find_ports(topology: Topology, target: int | str) -> list[Port]:
    """The ports with LIDs that a node's name, a node's GUID or a port's GUID stands for. A switch has only port 0."""
    doubt = "" if topology.complete else "; part of the fabric does not answer"
    if not isinstance(target, str):
        guid = integer(target, "a GUID", (1 << 64) - 1)
        if guid in topology.nodes:
            return _end_ports(topology.nodes[guid])
        if ports := [port for port in topology.end_ports() if port.guid == guid]:
            return ports
        raise ArgumentError(f"no node or port has the GUID {show_guid(guid)}{doubt}")
    nodes = _named(topology, target)
    if len(nodes) > 1:
        listed = ", ".join(map(str, nodes[:_MAX_LISTED])) + (", ..." if len(nodes) > _MAX_LISTED else "")
        raise ArgumentError(f"{len(nodes)} nodes are called {target[:80]!r}; give the GUID of one: {listed}")
    if not nodes:
        import difflib

        near = difflib.get_close_matches(target[:80], {node.name for node in topology.nodes.values()})
        hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
        raise ArgumentError(f"no node is called {target[:80]!r}{doubt}{hint}")
    return _end_ports(nodes[0])
