"""What a sweep finds: nodes, their ports, the links between those, and what went wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pyverbs.mad.formats.rates import LinkRate, link_rate
from pyverbs.mad.formats.subnet import NodeInfo, NodeType, PortInfo, SwitchInfo

Path = tuple[int, ...]


def show_guid(guid: int) -> str:
    return f"{guid:#018x}"


def show_path(path: Path) -> str:
    """As the InfiniBand tools write it, with 0 for the local node."""
    return ",".join(map(str, (0, *path)))


class Node:
    """`paths` are directed routes to it. `description` and `switch_info` are None if it would not give them.

    `alias` is what a node name map calls it.
    """

    __slots__ = ("alias", "description", "guid", "info", "is_switch", "paths", "ports", "switch_info")

    def __init__(self, info: NodeInfo, path: Path) -> None:
        self.info, self.paths = info, [path]
        self.guid, self.is_switch = info.node_guid, info.node_type == NodeType.SWITCH
        self.alias: str | None = None
        self.description: str | None = None
        self.switch_info: SwitchInfo | None = None
        self.ports: dict[int, Port] = {}

    @property
    def name(self) -> str:
        """Its alias, or else its description, or else its GUID."""
        return getattr(self, "alias", None) or self.description or show_guid(self.guid)  # old pickles have no alias

    def __str__(self) -> str:
        return f"{show_guid(self.guid)} {self.name!r}"

    def __repr__(self) -> str:
        return f"<Node {self}>"


class Port:
    """`peer` is the other end of its link, if that was found. `info` is None if the node would not give it."""

    __slots__ = ("fdr10", "guid", "info", "node", "number", "peer")

    def __init__(self, node: Node, number: int, guid: int) -> None:
        self.node, self.number, self.guid = node, number, guid
        self.info: PortInfo | None = None
        self.peer: Port | None = None
        self.fdr10 = False

    @property
    def end_port(self) -> PortInfo | None:
        """The PortInfo that has its LID and capabilities: on a switch, that of port 0."""
        return self.node.ports[0].info if self.node.is_switch else self.info

    @property
    def lid(self) -> int:
        """For a switch, that of port 0. It is 0 if there is none, or it is not known."""
        info = self.end_port
        return info.lid if info else 0

    @property
    def lmc(self) -> int:
        """It has 2 ** lmc LIDs."""
        info = self.end_port
        return info.lmc if info else 0

    @property
    def rate(self) -> LinkRate | None:
        """The active width and speed, which mean nothing if the link is down."""
        end = self.end_port
        return (
            link_rate(self.info, end.capability_mask, self.fdr10, end.capability_mask2) if self.info and end else None
        )

    @property
    def path(self) -> Path:
        """A directed route to it. Each port of an adapter has its own."""
        if self.node.is_switch or not self.peer or (self.number == self.node.info.local_port):
            return self.node.paths[0]
        return (*self.peer.node.paths[0], self.peer.number)

    def __repr__(self) -> str:
        return f"<Port {self.number} of {self.node!r}>"


@dataclass(frozen=True)
class Problem:
    """`kind` is "silent", "unanswered", "too_far" or "conflict", which leave the picture incomplete, or "dead_link".

    In a conflict, the cable at `port` leads to a node that claims to be `claimed`: that GUID and port number.
    """

    kind: str
    node: Node
    port: int | None
    detail: str
    claimed: tuple[int, int] | None = None

    def __str__(self) -> str:
        port = "" if self.port is None else f", port {self.port}"
        return f"{self.node}{port}: {self.detail}"


@dataclass(repr=False)
class Topology:
    """`nodes` are by GUID, nearest first. `origin` is the local port."""

    origin: Port
    nodes: dict[int, Node]
    problems: list[Problem] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        """Whether every node answered."""
        return all(problem.kind == "dead_link" for problem in self.problems)

    def ports(self) -> Iterator[Port]:
        """Every port that can take a cable; of an adapter, those that were reached."""
        return (port for node in self.nodes.values() for number, port in node.ports.items() if number)

    def end_ports(self) -> Iterator[Port]:
        """The ports that have LIDs: those of adapters and routers, and port 0 of each switch."""
        for node in self.nodes.values():
            yield from [node.ports[0]] if node.is_switch else node.ports.values()

    def links(self) -> Iterator[tuple[Port, Port]]:
        """Each link once, with a switch first if it has one."""
        for node in self.nodes.values():
            for number in sorted(node.ports):
                port = node.ports[number]
                if (peer := port.peer) and _rank(port) <= _rank(peer):
                    yield port, peer

    def __repr__(self) -> str:
        return f"<Topology of {len(self.nodes)} nodes, with {len(self.problems)} problems>"


def _rank(port: Port) -> tuple[bool, int, int]:
    return not port.node.is_switch, port.node.guid, port.number
