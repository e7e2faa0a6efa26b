"""A topology in each format of `pyverbs mad discover`."""

import time
from collections.abc import Iterator

from pyverbs.cli.common.output import printable
from pyverbs.mad import Node, NodeInfo, NodeType, Port, PortInfo, Topology
from pyverbs.mad.fabric.topology import show_path

COLUMNS = ("node", "LID", "port", "rate", "peer", "peer LID", "peer port")
# In ibnetdiscover's order: the keyword, the letter before a GUID, and the name of the GUID's line.
_KINDS: dict[int, tuple[str, str, str]] = {
    NodeType.SWITCH: ("Switch", "S", "switchguid"),
    NodeType.CA: ("Ca", "H", "caguid"),
    NodeType.ROUTER: ("Rt", "R", "rtguid"),
}


def _guid(value: int) -> str:
    return f"{value:#018x}"


def _name(node: Node) -> str:
    return node.description or _guid(node.guid)


def as_rows(topology: Topology) -> list[list[object]]:
    """One a link. A node with no link, which only the local one can be, gets one too."""
    rows: list[list[object]] = [
        [_name(port.node), port.lid, port.number, port.rate or "?", _name(peer.node), peer.lid, peer.number]
        for port, peer in topology.links()
    ]
    origin = topology.origin
    return rows or [[_name(origin.node), origin.lid, origin.number, "-", "-", "-", "-"]]


def _end(port: Port) -> dict[str, object]:
    return {"guid": _guid(port.node.guid), "port": port.number}


def _port_json(port: Port) -> dict[str, object]:
    info, rate = port.info, port.rate if port.peer else None
    return {
        "port": port.number,
        "guid": _guid(port.guid),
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
            "guid": _guid(node.guid),
            "type": NodeInfo.node_type.plain(node.info.node_type),
            "description": node.description,
            "system_image_guid": _guid(node.info.system_image_guid),
            "vendor_id": node.info.vendor_id,
            "device_id": node.info.device_id,
            "num_ports": node.info.num_ports,
            "path": show_path(node.paths[0]),
            "ports": [_port_json(port) for _, port in sorted(node.ports.items())],
        }
        for node in topology.nodes.values()
    ]
    problems = [
        {"kind": problem.kind, "guid": _guid(problem.node.guid), "port": problem.port, "detail": problem.detail}
        for problem in topology.problems
    ]
    return {"origin": _end(topology.origin), "complete": topology.complete, "nodes": nodes, "problems": problems}


def _kind(node: Node) -> tuple[str, str, str]:
    return _KINDS.get(node.info.node_type, _KINDS[NodeType.CA])


def _comment(node: Node) -> str:
    # Readers of this format know no escapes, and end a string at the next quote.
    return '"' + printable(node.description or "").replace('"', r"\x22") + '"'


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


def as_dot(topology: Topology) -> Iterator[str]:
    """Switches are boxes. A node with a problem is red, and so is a dead link."""
    troubled = {problem.node for problem in topology.problems if problem.kind != "dead_link"}
    dead = {(problem.node, problem.port) for problem in topology.problems if problem.kind == "dead_link"}
    yield "graph fabric {\n  rankdir=LR\n  node [fontname=sans]\n  edge [fontname=sans, fontsize=9]"
    for node in topology.nodes.values():
        lids = ", ".join(map(str, sorted({port.lid for port in node.ports.values()})))
        style = (", shape=box" if node.is_switch else "") + (", color=red" if node in troubled else "")
        yield f'  "{_guid(node.guid)}" [label="{_dot_text(_name(node))}\\nLID {lids}"{style}]'
    for port, peer in topology.links():
        style = ", color=red" if dead & {(port.node, port.number), (peer.node, peer.number)} else ""
        labels = f'label="{port.rate or "?"}", taillabel={port.number}, headlabel={peer.number}'
        yield f'  "{_guid(port.node.guid)}" -- "{_guid(peer.node.guid)}" [{labels}{style}]'
    yield "}"
