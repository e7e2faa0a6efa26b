"""Sweeping a subnet with directed routes, one hop further each round. It needs no subnet manager."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from pyverbs import ArgumentTypeError
from pyverbs._support.checks import integer, type_name
from pyverbs.mad.fabric.queries import Fabric, required
from pyverbs.mad.fabric.topology import Node, Path, Port, Problem, Topology, show_path
from pyverbs.mad.formats.constants import MAX_HOPS
from pyverbs.mad.formats.layout import Layout
from pyverbs.mad.formats.rates import is_fdr10, may_have_fdr10
from pyverbs.mad.formats.subnet import (
    MellanoxPortInfo,
    NodeDescription,
    NodeInfo,
    PhysicalState,
    PortInfo,
    PortState,
    SwitchInfo,
)
from pyverbs.mad.protocol.errors import MadCancelledError, MadError, MadTimeoutError

L = TypeVar("L", bound=Layout)
Progress = Callable[[int, int], object]

_MAX_PATHS = 4
_CABLED = frozenset(PhysicalState) - {PhysicalState.NO_CHANGE, PhysicalState.SLEEP, PhysicalState.POLLING}


class _Sweep:
    def __init__(self, fabric: Fabric, patience: int, progress: Progress | None) -> None:
        self.fabric, self.patience, self.progress = fabric, patience, progress
        self.nodes: dict[int, Node] = {}
        self.problems: list[Problem] = []
        self.asked = 0
        self.new_nodes: list[Node] = []
        self.new_ports: list[tuple[Port, list[Path]]] = []

    def report(self, ended: int = 0) -> None:
        if self.progress:
            self.progress(len(self.nodes), self.asked + ended)

    def ask(self, layout: type[L], questions: Sequence[tuple[Sequence[Path], int]]) -> list[tuple[L | MadError, Path]]:
        """Asks each by its paths in turn, until `patience` rounds in a row have brought no answer at all."""
        answers: dict[int, tuple[L | MadError, Path]] = {}
        unanswered: Sequence[int] = range(len(questions))
        turn = fruitless = 0
        while unanswered and fruitless < self.patience:
            where = [(paths[turn % len(paths)], modifier) for paths, modifier in map(questions.__getitem__, unanswered)]
            results = self.fabric.get_many(layout, where, self.report if self.progress else None)
            again = []
            for index, result, (path, _) in zip(unanswered, results, where, strict=True):
                answers[index] = result, path
                if isinstance(result, MadTimeoutError):
                    again.append(index)
                elif isinstance(result, MadCancelledError):
                    raise result
            self.asked += len(where)
            self.report()
            turn, fruitless = turn + 1, fruitless + 1 if len(again) == len(unanswered) else 0
            unanswered = again
        return list(answers.values())

    def answered(self, result: L | MadError, what: str, node: Node, port: int | None = None) -> L | None:
        if isinstance(result, MadError):
            self.problems.append(Problem("unanswered", node, port, f"no {what}: {result}"))
            return None
        return result

    def enter(self, info: NodeInfo, path: Path) -> Port:
        """Notes that `path` leads into this node, and returns the port that it comes in by."""
        node, number = self.nodes.get(info.node_guid), info.local_port
        if node is None:
            node = Node(info, path)
            self.nodes[node.guid] = node
            self.new_nodes.append(node)
            if node.is_switch:
                node.ports = {each: Port(node, each, info.port_guid) for each in range(info.num_ports + 1)}
                self.new_ports += [(port, node.paths) for port in node.ports.values()]
        elif len(node.paths) < _MAX_PATHS and len(path) < MAX_HOPS:
            node.paths.append(path)
        if number not in node.ports:
            node.ports[number] = Port(node, number, info.port_guid)
            self.new_ports.append((node.ports[number], [path]))
        return node.ports[number]

    def describe(self) -> list[Port]:
        """Fills in the nodes and ports that are new, and returns those ports."""
        nodes, ports, self.new_nodes, self.new_ports = self.new_nodes, self.new_ports, [], []
        for node, (text, _) in zip(nodes, self.ask(NodeDescription, [(n.paths, 0) for n in nodes]), strict=True):
            if found := self.answered(text, "NodeDescription", node):
                node.description = found.description
        switches = [node for node in nodes if node.is_switch]
        for node, (switch, _) in zip(switches, self.ask(SwitchInfo, [(n.paths, 0) for n in switches]), strict=True):
            node.switch_info = self.answered(switch, "SwitchInfo", node)
        for (port, _), (info, _) in zip(
            ports, self.ask(PortInfo, [(ways, p.number) for p, ways in ports]), strict=True
        ):
            port.info = self.answered(info, "PortInfo", port.node, port.number)

        vendors = {node for node in {port.node for port, _ in ports} if may_have_fdr10(node.info)}
        maybe = [(p, ways) for p, ways in ports if p.node in vendors and p.number and _is_up(p) and _is_qdr(p)]
        extras = self.ask(MellanoxPortInfo, [(ways, port.number) for port, ways in maybe])
        for (port, _), (extra, _) in zip(maybe, extras, strict=True):
            port.fdr10 = is_fdr10(extra)
        return [port for port, _ in ports]

    def cross(self, exits: list[Port]) -> None:
        """Finds what is behind these ports."""
        near = []
        for port in exits:
            if len(port.node.paths[0]) < MAX_HOPS:
                near.append(port)
            else:
                self.problems.append(Problem("too_far", port.node, port.number, f"it leads past {MAX_HOPS} hops"))
        # Only a switch passes a packet on, so the local adapter is left by the empty path alone.
        ways = [port.node.paths if port.node.is_switch else [()] for port in near]
        questions = [([(*path, port.number) for path in paths], 0) for port, paths in zip(near, ways, strict=True)]
        for port, (info, path) in zip(near, self.ask(NodeInfo, questions), strict=True):
            if isinstance(info, MadError):
                if port.info:
                    detail = f"the link is up, but the node at {show_path(path)} does not answer: {info}"
                    self.problems.append(Problem("silent", port.node, port.number, detail))
                continue
            known = self.nodes.get(info.node_guid)
            taken = known.ports.get(info.local_port) if known else None
            if port.peer not in (None, taken):
                self.detach(port)
            if taken and taken.peer not in (None, port):
                self.conflict(port, taken)
            elif not port.peer:
                port.peer = self.enter(info, path)
                port.peer.peer = port

    def conflict(self, port: Port, claimed: Port) -> None:
        guid = claimed.node.guid
        detail = f"it leads to port {claimed.number} of {guid:#018x}, which is elsewhere too; is the GUID a duplicate?"
        self.problems.append(Problem("conflict", port.node, port.number, detail, (guid, claimed.number)))

    def detach(self, port: Port) -> None:
        """The cable that seemed to end here ends at another node with the same GUID."""
        peer, paths = port.peer, port.node.paths
        assert peer is not None
        paths[1:] = [path for path in paths[1:] if path[-1] != peer.number or path[:-1] not in peer.node.paths]
        port.peer = peer.peer = None
        self.conflict(peer, port)

    def run(self) -> Topology:
        origin = self.enter(required(self.ask(NodeInfo, [([()], 0)])[0][0]), ())
        while self.new_nodes or self.new_ports:
            ports = [port for port in self.describe() if port.number]
            # A second way into a switch is crossed back as well: it may have been the way into its twin.
            leaving = [p for p in ports if p is origin or (p.node.is_switch and p.number != p.node.info.local_port)]
            for port in leaving:
                if port.peer and port.info and not _is_up(port):
                    self.detach(port)
            self.cross([port for port in leaving if port.info is None or _is_up(port)])
        # A link that was silent from one end may have been crossed from the other.
        problems = [p for p in self.problems if not (p.kind == "silent" and p.node.ports[p.port or 0].peer)]
        dead: set[Port] = set()
        for node in self.nodes.values():
            for port in node.ports.values():
                if port.peer not in dead and (problem := _dead_link(port)):
                    dead.add(port)
                    problems.append(problem)
        return Topology(origin, self.nodes, problems)


def _is_up(port: Port) -> bool:
    return port.info is not None and port.info.physical_state == PhysicalState.LINK_UP


def _is_qdr(port: Port) -> bool:
    rate = port.rate
    return rate is not None and rate.speed == "QDR"


def _dead_link(port: Port) -> Problem | None:
    """A port that is only polling is not one: nothing tells it from a port with no cable."""
    info = port.info
    if not info or not port.number or (state := info.state) == PortState.ACTIVE:
        return None
    if (physical := info.physical_state) not in _CABLED:
        return None
    states = f"state {PortInfo.state.show(state)}, physical state {PortInfo.physical_state.show(physical)}"
    detail = f"the link carries no traffic: {states}"
    return Problem("dead_link", port.node, port.number, detail)


def discover(
    fabric: Fabric, *, patience: int = 5, progress: Progress | None = None, names: Mapping[int, str] | None = None
) -> Topology:
    """Finds every node that answers, and reports the rest in `problems`.

    What times out is asked again, by other routes where there are any, until `patience` rounds in a row bring nothing.
    `progress` is called with the numbers of nodes found and of requests made. `names` are aliases, by node GUID.
    """
    if not isinstance(names, Mapping | None):
        raise ArgumentTypeError(f"names must map GUIDs to names, as mad.read_node_names() does, not {type_name(names)}")
    topology = _Sweep(fabric, integer(patience, "patience", 1000, least=1), progress).run()
    for guid in topology.nodes.keys() & (names or {}).keys():
        topology.nodes[guid].alias = (names or {})[guid]
    return topology
