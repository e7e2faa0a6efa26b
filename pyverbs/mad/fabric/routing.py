"""Following the switches' forwarding tables from one LID to another."""

from dataclasses import dataclass

from pyverbs._support.checks import integer
from pyverbs.mad.fabric.queries import Fabric
from pyverbs.mad.fabric.topology import Path
from pyverbs.mad.formats.constants import MAX_HOPS, MAX_UNICAST_LID
from pyverbs.mad.formats.subnet import (
    LinearForwardingTable,
    NodeDescription,
    NodeInfo,
    NodeType,
    PortInfo,
    PortState,
    SwitchInfo,
)
from pyverbs.mad.protocol.errors import MadError

_NO_ROUTE = 255


@dataclass
class Hop:
    """A node on a route. The first has no `in_port`, and the last no `out_port`. `path` is a directed route to it."""

    info: NodeInfo
    description: str
    lid: int
    lmc: int
    path: Path
    in_port: int | None = None
    out_port: int | None = None

    def __str__(self) -> str:
        return f"{self.description!r} (LID {self.lid})"


class RouteError(MadError):
    """The route breaks off; `hops` is as far as it goes."""

    hops: list[Hop]


def _visit(fabric: Fabric, path: Path) -> Hop:
    info = fabric.get(NodeInfo, path)
    port = fabric.get(PortInfo, path, 0 if info.node_type == NodeType.SWITCH else info.local_port)
    return Hop(info, fabric.get(NodeDescription, path).description, port.lid, port.lmc, path)


def _exit_port(fabric: Fabric, hop: Hop, lid: int) -> int:
    if hop.info.node_type != NodeType.SWITCH:
        if hop.in_port is not None:
            raise MadError(f"it ends at {hop}")
        return hop.info.local_port
    port = _NO_ROUTE
    if lid <= fabric.get(SwitchInfo, hop.path).linear_fdb_top:
        port = fabric.get(LinearForwardingTable, hop.path, lid // 64).ports[lid % 64]
    if not 0 < port <= hop.info.num_ports or port == _NO_ROUTE:
        raise MadError(f"switch {hop} has no route to it")
    if fabric.get(PortInfo, hop.path, port).state == PortState.DOWN:
        raise MadError(f"switch {hop} sends it to port {port}, which is down")
    return port


def _follow(fabric: Fabric, hops: list[Hop], lid: int) -> None:
    """Extends `hops` until the last has this LID."""
    while not (hop := hops[-1]).lid <= lid < hop.lid + (1 << hop.lmc):
        hop.out_port = _exit_port(fabric, hop, lid)
        if len(hop.path) >= MAX_HOPS:
            raise MadError(f"it is longer than the {MAX_HOPS} hops that a directed route can follow")
        if hop.info.node_type == NodeType.SWITCH or not hop.path:
            after = _visit(fabric, (*hop.path, hop.out_port))
            after.in_port = after.info.local_port
        else:  # an adapter passes nothing on, but its neighbour is the node that we reached it through
            after = _visit(fabric, hop.path[:-1])
            after.in_port = hop.path[-1]
        if after.info.node_type == NodeType.SWITCH and any(h.info.node_guid == after.info.node_guid for h in hops):
            raise MadError(f"it loops back to {after}")
        hops.append(after)


def trace_route(fabric: Fabric, source: int, destination: int) -> list[Hop]:
    """The nodes that a unicast packet passes, both ends included."""
    source = integer(source, "source", MAX_UNICAST_LID, least=1)
    destination = integer(destination, "destination", MAX_UNICAST_LID, least=1)
    approach = [_visit(fabric, ())]
    hops: list[Hop] = []
    try:
        _follow(fabric, approach, source)
        hops.append(approach[-1])
        hops[0].in_port = None
        _follow(fabric, hops, destination)
    except MadError as cause:
        leg = f"from LID {source} to LID {destination}" if hops else f"from here to LID {source}"
        error = RouteError(f"the route {leg} is broken: {cause}")
        error.hops = hops
        raise error from cause
    return hops
