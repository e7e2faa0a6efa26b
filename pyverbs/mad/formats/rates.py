"""A link's width and speed, from the several PortInfo fields that share the job."""

from typing import NamedTuple

from pyverbs.mad.formats.subnet import MellanoxPortInfo, NodeInfo, PortInfo

_LANES = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
_SPEEDS = {1: ("SDR", 2.5), 2: ("DDR", 5.0), 4: ("QDR", 10.0)}
_EXTENDED_SPEEDS = {1: ("FDR", 14.0), 2: ("EDR", 25.0), 4: ("HDR", 50.0), 8: ("NDR", 100.0)}
_HAS_EXTENDED_SPEEDS = 1 << 14
_MELLANOX = 0x0002C9


class LinkRate(NamedTuple):
    """`gbps` is the nominal rate of all the lanes. What has no name is 0 lanes, or the speed "?"."""

    lanes: int
    speed: str
    gbps: float

    def __str__(self) -> str:
        return f"{self.lanes or '?'}x{self.speed}"


def link_rate(port: PortInfo, capability_mask: int | None = None, fdr10: bool = False) -> LinkRate:
    """The active rate. For a switch's outer port, pass the capability mask of port 0: no other has one."""
    mask = port.capability_mask if capability_mask is None else capability_mask
    extended = port.link_speed_ext_active if mask & _HAS_EXTENDED_SPEEDS else 0
    known = _EXTENDED_SPEEDS.get(extended) if extended else _SPEEDS.get(port.link_speed_active)
    speed, each = known or ("?", 0.0)
    lanes = _LANES.get(port.link_width_active, 0)
    return LinkRate(lanes, "FDR10" if fdr10 and speed == "QDR" else speed, lanes * each)


def may_have_fdr10(node: NodeInfo) -> bool:
    """Whether its ports that claim QDR are worth asking for MellanoxPortInfo."""
    return node.vendor_id == _MELLANOX


def is_fdr10(answer: object) -> bool:
    """Older devices lack the attribute, so an error in its place only means no."""
    return isinstance(answer, MellanoxPortInfo) and bool(answer.link_speed_active & 1)
