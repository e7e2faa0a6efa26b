"""Which nodes there are, and what is cabled to what: the part of a topology that files keep."""

import re
from dataclasses import dataclass, field

from pyverbs.mad.fabric.topology import Topology, show_guid
from pyverbs.mad.formats.errors import FormatError
from pyverbs.mad.formats.rates import LinkRate, rate_of

PortId = tuple[int, int]


@dataclass
class Cabling:
    """`peers` and `rates` have both ends of each link. With `by_port_guid`, nodes go by the GUIDs of their ports."""

    names: dict[int, str] = field(default_factory=dict)
    switches: set[int] = field(default_factory=set)
    peers: dict[PortId, PortId] = field(default_factory=dict)
    rates: dict[PortId, str] = field(default_factory=dict)
    by_port_guid: bool = False

    @classmethod
    def of(cls, topology: Topology) -> "Cabling":
        cabling = cls()
        for node in topology.nodes.values():
            cabling.add_node(node.guid, node.name, node.is_switch)
        for port, peer in topology.links():
            cabling.add_link((port.node.guid, port.number), (peer.node.guid, peer.number), str(port.rate or ""))
        return cabling

    def add_node(self, guid: int, name: str, is_switch: bool) -> None:
        if guid in self.names:
            raise FormatError(f"{show_guid(guid)} is described twice; does the file hold two sweeps?")
        self.names[guid] = name or show_guid(guid)
        if is_switch:
            self.switches.add(guid)

    def add_link(self, one: PortId, other: PortId, rate: str) -> None:
        for near, far in (one, other), (other, one):
            if self.peers.setdefault(near, far) != far:
                raise FormatError(f"port {near[1]} of {show_guid(near[0])} has another cable already")
            if rate:
                self.rates.setdefault(near, rate)

    def undescribed(self) -> PortId | None:
        """The end of a cable whose node is not listed, if there is one."""
        return next((port for port in self.peers if port[0] not in self.names), None)

    def rate(self, port: PortId) -> LinkRate | None:
        found = re.fullmatch(r"([0-9]{1,2})X(\w+)", self.rates.get(port, "").upper())
        return rate_of(int(found[1]), found[2]) if found else None

    def by_node_guid(self, topology: Topology) -> "Cabling":
        """With the GUIDs of nodes for those of ports, where the topology has them."""
        if not self.by_port_guid:
            return self
        nodes = {port.guid: port.node.guid for port in topology.end_ports()}

        def moved(port: PortId) -> PortId:
            return nodes.get(port[0], port[0]), port[1]

        return Cabling(
            {nodes.get(guid, guid): name for guid, name in self.names.items()},
            {nodes.get(guid, guid) for guid in self.switches},
            {moved(near): moved(far) for near, far in self.peers.items()},
            {moved(port): rate for port, rate in self.rates.items()},
        )
