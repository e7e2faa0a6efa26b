"""The functions that need no device."""

from pyverbs import base as _base
from pyverbs import cq as _cq
from pyverbs import device as _device
from pyverbs import libibverbs_enums as _enums

rdmav_inc_rkey = _base.inc_rkey
rdmav_wc_status_str = _cq.cqe_status_to_str
rdmav_event_type_str = _device.translate_event_type
rdmav_node_type_str = _device.translate_node_type
rdmav_port_state_str = _device.port_state_to_str

# Rates are named in round Gbit/s, and from FDR on a lane signals a little faster than its name.
_LANES = {14: 14062.5, 25: 25781.25, 28: 28125, 50: 53125}
_LANE_OF = {
    **dict.fromkeys((14, 56, 112, 168), 14),
    **dict.fromkeys((25, 100, 200, 300), 25),
    **dict.fromkeys((50, 400, 600, 800, 1200), 50),
    28: 28,
}


def _gbps(rate: int) -> float | None:
    for known in _enums.ibv_rate:
        if known == rate and known.name.endswith("_GBPS"):
            return float(known.name.removeprefix("IBV_RATE_").removesuffix("_GBPS").replace("_", "."))
    return None


def rdmav_rate_to_mbps(rate: int) -> int:
    """Returns the signalling rate of an rdmav_rate in Mbit/s, or -1."""
    gbps = _gbps(rate)
    if gbps is None:
        return -1
    lane = _LANE_OF.get(int(gbps))
    return int(gbps * 1000 if lane is None else gbps / lane * _LANES[lane])


def rdmav_rate_to_mult(rate: int) -> int:
    """Returns an rdmav_rate as a multiple of 2.5 Gbit/s, or -1 for the FDR and EDR rates, which are none."""
    gbps = _gbps(rate)
    return -1 if gbps is None or _LANE_OF.get(int(gbps)) in (14, 25) else int(gbps / 2.5)


def rdmav_is_qpt_supported(caps: int, qpt: int) -> bool:
    """Whether a `supported_qpts` mask has a type of QP."""
    return bool(caps >> qpt & 1)


def rdmav_flow_label_to_udp_sport(flow_label: int) -> int:
    """Returns the UDP source port that RoCE v2 derives from a flow label."""
    return (flow_label ^ flow_label >> 14 & 0x3F) & 0x3FFF | 0xC000
