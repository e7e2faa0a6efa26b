"""A link's width and speed, from the several PortInfo fields that share the job."""

from typing import NamedTuple

from pyverbs.mad.formats.subnet import MellanoxPortInfo, NodeInfo, PortInfo

_LANES = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
# The three speed fields side by side, so that a higher bit is a higher speed.
_SPEEDS = {1: "SDR", 2: "DDR", 4: "QDR", 1 << 4: "FDR", 2 << 4: "EDR", 4 << 4: "HDR", 8 << 4: "NDR", 1 << 8: "XDR"}
LANE_GBPS = dict(zip(_SPEEDS.values(), (2.5, 5.0, 10.0, 14.0, 25.0, 50.0, 100.0, 200.0), strict=True), FDR10=10.0)
_HAS_EXTENDED_SPEEDS, _HAS_MASK2 = 1 << 14, 1 << 15
_HAS_EXTENDED_SPEEDS2 = 1 << 11  # of the second mask
_MELLANOX = 0x0002C9


class LinkRate(NamedTuple):
    """`gbps` is the nominal rate of all the lanes. What has no name is 0 lanes, or the speed "?"."""

    lanes: int
    speed: str
    gbps: float

    def __str__(self) -> str:
        return f"{self.lanes or '?'}x{self.speed}"


class Modes(NamedTuple):
    """A port's widths and speeds, as bit masks."""

    widths: int
    speeds: int

    def __and__(self, other: "Modes") -> "Modes":
        return Modes(self.widths & other.widths, self.speeds & other.speeds)

    def best(self) -> LinkRate:
        lanes = max((count for bit, count in _LANES.items() if self.widths & bit), default=0)
        return rate_of(lanes, _SPEEDS.get(1 << self.speeds.bit_length() >> 1, "?"))


def rate_of(lanes: int, speed: str) -> LinkRate:
    return LinkRate(lanes, speed, lanes * LANE_GBPS.get(speed, 0.0))


def _speed_fields(port: PortInfo, which: str, mask: int, mask2: int) -> tuple[int, int, int]:
    """The active, enabled or supported speeds. A field means nothing without its capability."""
    return (
        getattr(port, f"link_speed_{which}"),
        getattr(port, f"link_speed_ext_{which}") << 4 & 0xF0 if mask & _HAS_EXTENDED_SPEEDS else 0,
        getattr(port, f"link_speed_ext2_{which}") << 8 & 0x300
        if mask & _HAS_MASK2 and mask2 & _HAS_EXTENDED_SPEEDS2
        else 0,
    )


def modes(port: PortInfo, which: str, end_port: PortInfo) -> Modes:
    """Those that are "enabled" or "supported". `end_port` has the capabilities: port 0, on a switch."""
    speeds = _speed_fields(port, which, end_port.capability_mask, end_port.capability_mask2)
    return Modes(getattr(port, f"link_width_{which}"), sum(speeds))


def link_rate(
    port: PortInfo, capability_mask: int | None = None, fdr10: bool = False, capability_mask2: int | None = None
) -> LinkRate:
    """The active rate. For a switch's outer port, pass the capability masks of port 0: no other has them."""
    mask = port.capability_mask if capability_mask is None else capability_mask
    if capability_mask2 is None:
        # Without port 0's second mask, trust the field: older ports keep those bits at zero.
        capability_mask2 = port.capability_mask2 if capability_mask is None else _HAS_EXTENDED_SPEEDS2
    speed = _SPEEDS.get(max(_speed_fields(port, "active", mask, capability_mask2)), "?")
    return rate_of(_LANES.get(port.link_width_active, 0), "FDR10" if fdr10 and speed == "QDR" else speed)


def may_have_fdr10(node: NodeInfo) -> bool:
    """Whether its ports that claim QDR are worth asking for MellanoxPortInfo."""
    return node.vendor_id == _MELLANOX


def is_fdr10(answer: object) -> bool:
    """Older devices lack the attribute, so an error in its place only means no."""
    return isinstance(answer, MellanoxPortInfo) and bool(answer.link_speed_active & 1)
