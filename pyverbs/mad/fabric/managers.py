"""Finding the subnet managers."""

from collections.abc import Mapping

from pyverbs.mad.fabric.queries import Fabric
from pyverbs.mad.fabric.topology import Port, Topology
from pyverbs.mad.formats.subnet import SMInfo, SmState
from pyverbs.mad.protocol.errors import MadError

_IS_SM = 1 << 1


def subnet_managers(fabric: Fabric, topology: Topology) -> dict[Port, SMInfo | MadError]:
    """Asks each port that says that it has a subnet manager."""
    ports = [port for port in topology.end_ports() if port.info and port.info.capability_mask & _IS_SM]
    return dict(zip(ports, fabric.get_many(SMInfo, [(port.path, 0) for port in ports]), strict=True))


def masters(managers: Mapping[Port, SMInfo | MadError]) -> dict[Port, SMInfo]:
    return {port: info for port, info in managers.items() if isinstance(info, SMInfo) and info.state == SmState.MASTER}
