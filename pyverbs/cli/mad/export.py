"""A topology in each format that the commands write."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyverbs.cli.common.output import printable
from pyverbs.mad import Finding, Node, NodeInfo, NodeType, Port, PortInfo, Severity, Topology
from pyverbs.mad.fabric.topology import show_guid, show_path

COLUMNS = ("node", "LID", "port", "rate", "peer", "peer LID", "peer port")
# In ibnetdiscover's order: the keyword, the letter before a GUID, and the name of the GUID's line.
_KINDS: dict[int, tuple[str, str, str]] = {
    NodeType.SWITCH: ("Switch", "S", "switchguid"),
    NodeType.CA: ("Ca", "H", "caguid"),
    NodeType.ROUTER: ("Rt", "R", "rtguid"),
}


def as_rows(topology: Topology) -> list[list[object]]:
    """One a link. A node with no link, which only the local one can be, gets one too."""
    rows: list[list[object]] = [
        [port.node.name, port.lid, port.number, port.rate or "?", peer.node.name, peer.lid, peer.number]
        for port, peer in topology.links()
    ]
    origin = topology.origin
    return rows or [[origin.node.name, origin.lid, origin.number, "-", "-", "-", "-"]]


def _end(port: Port) -> dict[str, object]:
    return {"guid": show_guid(port.node.guid), "port": port.number}


def _port_json(port: Port) -> dict[str, object]:
    info, rate = port.info, port.rate if port.peer else None
    return {
        "port": port.number,
        "guid": show_guid(port.guid),
        "lid": port.lid,
        "lmc": port.lmc,
        "state": PortInfo.state.plain(info.state) if info else None,
        "physical_state": PortInfo.physical_state.plain(info.physical_state) if info else None,
        "rate": str(rate) if rate else None,
        "gbps": rate.gbps if rate else None,
        "peer": _end(port.peer) if port.peer else None,
    }


def as_json(topology: Topology) -> dict[str, object]:
    nodes = [
        {
            "guid": show_guid(node.guid),
            "type": NodeInfo.node_type.plain(node.info.node_type),
            "description": node.description,
            "name": node.name,
            "system_image_guid": show_guid(node.info.system_image_guid),
            "vendor_id": node.info.vendor_id,
            "device_id": node.info.device_id,
            "num_ports": node.info.num_ports,
            "path": show_path(node.paths[0]),
            "ports": [_port_json(port) for _, port in sorted(node.ports.items())],
        }
        for node in topology.nodes.values()
    ]
    problems = [
        {"kind": problem.kind, "guid": show_guid(problem.node.guid), "port": problem.port, "detail": problem.detail}
        for problem in topology.problems
    ]
    return {"origin": _end(topology.origin), "complete": topology.complete, "nodes": nodes, "problems": problems}


def _kind(node: Node) -> tuple[str, str, str]:
    return _KINDS.get(node.info.node_type, _KINDS[NodeType.CA])


def _comment(node: Node) -> str:
    # Readers of this format know no escapes, and end a string at the next quote.
    return '"' + printable(node.alias or node.description or "").replace('"', r"\x22") + '"'


def _block(node: Node, labels: dict[Node, tuple[str, str]]) -> Iterator[str]:
    info, (keyword, _, guid_name), (label, comment) = node.info, _kind(node), labels[node]
    yield f"\nvendid={info.vendor_id:#x}\ndevid={info.device_id:#x}"
    if system := info.system_image_guid:
        yield f"sysimgguid={system:#x}"
    title = f"{keyword}\t{info.num_ports} {label}\t\t# {comment}"
    if node.is_switch:
        own, kind = node.ports[0], "enhanced" if node.switch_info and node.switch_info.enhanced_port0 else "base"
        yield f"{guid_name}={node.guid:#x}({own.guid:x})\n{title} {kind} port 0 lid {own.lid} lmc {own.lmc}"
    else:
        yield f"{guid_name}={node.guid:#x}\n{title}"
    for number, port in sorted(node.ports.items()):
        if not (peer := port.peer):
            continue
        label, comment = labels[peer.node]
        near, lid = ("", "") if node.is_switch else (f"({port.guid:x}) ", f"lid {port.lid} lmc {port.lmc} ")
        far = "" if peer.node.is_switch else f"{'' if node.is_switch else ' '}({peer.guid:x}) "
        rate = port.rate or peer.rate or "?x?"
        yield f"[{number}]{near}\t{label}[{peer.number}]{far}\t\t# {lid}{comment} lid {peer.lid} {rate}"


def as_topology(topology: Topology) -> Iterator[str]:
    """As ibnetdiscover writes it, and ibsim reads it."""
    origin = topology.origin
    yield f"#\n# Topology file: generated on {time.ctime()}\n#"
    yield f"# Initiated from node {origin.node.guid:016x} port {origin.guid:016x}"
    groups: dict[tuple[str, str, str], list[Node]] = {kind: [] for kind in _KINDS.values()}
    labels = {}
    for node in reversed(topology.nodes.values()):
        kind = _kind(node)
        groups[kind].append(node)
        labels[node] = f'"{kind[1]}-{node.guid:016x}"', _comment(node)
    for group in groups.values():
        for node in group:
            yield from _block(node, labels)


def _dot_text(text: str) -> str:
    # Graphviz expands backslash sequences and HTML entities, even in a quoted label.
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


class _Mark(NamedTuple):
    color: str
    kinds: str = ""

    def style(self, label: str) -> str:
        lines = "\\n".join(filter(None, [label, self.kinds]))
        return f'label="{lines}"' + (f", color={self.color}" if self.color else "") + ", penwidth=3" * bool(self.kinds)


_Marks = dict[tuple[int, int | None], _Mark]
_PLAIN = _Mark("")


def _marks(topology: Topology, findings: Sequence[Finding] | None) -> _Marks:
    """Each port that has something wrong, and each such node, under the port None."""
    if findings is None:
        return {(p.node.guid, p.port if p.kind == "dead_link" else None): _Mark("red") for p in topology.problems}
    found: dict[tuple[int, int | None], list[Finding]] = {}
    for finding in findings:
        # The near end of a duplicate has another node's GUID.
        if end := finding.far if finding.kind == "duplicate_guid" else finding.near:
            found.setdefault((end.guid, end.port or None), []).append(finding)
    return {
        place: _Mark("orange" if each[0].severity == Severity.WARNING else "red", "\\n".join(f.kind for f in each))
        for place, each in found.items()
    }


def _unseen_links(topology: Topology, findings: Sequence[Finding], marks: _Marks) -> Iterator[str]:
    """The links of findings that are not in the topology, dashed, and the nodes that they would lead to."""
    drawn = set()
    for finding in findings:
        near, far = (finding.far, finding.near) if finding.kind == "duplicate_guid" else (finding.near, finding.far)
        if not (near and near.port) or near in drawn:
            continue
        node = topology.nodes.get(near.guid)
        peer = node.ports[near.port].peer if node and near.port in node.ports else None
        if peer and far and (peer.node.guid, peer.number) == (far.guid, far.port):
            continue
        drawn.add(near)
        ids = []
        for end in near, far:
            known = end and not (end is far and finding.kind == "duplicate_guid")
            ids.append(show_guid(end.guid) if end and known else f"behind {show_guid(near.guid)} {near.port}")
            if not (end and known and end.guid in topology.nodes):
                yield f'  "{ids[-1]}" [label="{_dot_text(end.name) if end else "?"}", style=dashed]'
        ports = f"taillabel={near.port}" + (f", headlabel={far.port}" if far else "")
        yield f'  "{ids[0]}" -- "{ids[1]}" [{ports}, style=dashed, {marks[near.guid, near.port].style("")}]'


def as_dot(topology: Topology, findings: Sequence[Finding] | None = None) -> Iterator[str]:
    """Switches are boxes. What has a finding, or without those a problem, is red; or orange, for a warning."""
    marks = _marks(topology, findings)
    yield "graph fabric {\n  rankdir=LR\n  node [fontname=sans]\n  edge [fontname=sans, fontsize=9]"
    for node in topology.nodes.values():
        lids = ", ".join(map(str, sorted({port.lid for port in node.ports.values()})))
        style = marks.get((node.guid, None), _PLAIN).style(f"{_dot_text(node.name)}\\nLID {lids}")
        yield f'  "{show_guid(node.guid)}" [{style}{", shape=box" * node.is_switch}]'
    for port, peer in topology.links():
        mark = max(marks.get((end.node.guid, end.number), _PLAIN) for end in (port, peer))  # red sorts last
        labels = f"{mark.style(str(port.rate or '?'))}, taillabel={port.number}, headlabel={peer.number}"
        yield f'  "{show_guid(port.node.guid)}" -- "{show_guid(peer.node.guid)}" [{labels}]'
    yield from _unseen_links(topology, findings or (), marks)
    yield "}"
