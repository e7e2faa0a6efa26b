"""Text for constants and identifiers, spelled as rdma-core's pyverbs spells it, since programs compare these."""

import sys
from collections.abc import Mapping
from enum import IntEnum

from pyverbs import libibverbs_enums as e
from pyverbs._support.errors import PyverbsUserError


def _numbered(labels: str, start: int = 0) -> dict[int, str]:
    return dict(enumerate(labels.split(", "), start))


def _bits(labels: str) -> dict[int, str]:
    return {1 << bit: label for bit, label in _numbered(labels).items()}


def _names(constants: type[IntEnum]) -> dict[int, str]:
    return {member.value: member.name for member in constants}


_QP_TYPES = {
    **_numbered("RC, UC, UD", e.IBV_QPT_RC),
    **_numbered("Raw Packet, XRCD_SEND, XRCD_RECV", e.IBV_QPT_RAW_PACKET),
    e.IBV_QPT_DRIVER: "Driver QP",
}
_QP_STATES = _numbered("Reset, Init, RTR, RTS, SQD, SQE, Error, Unknown")
_MIGRATION_STATES = _numbered("Migrated, Re-arm, Armed")
_MTUS = {int(mtu): 128 << mtu for mtu in e.ibv_mtu}
_ACCESS_FLAGS = _bits("Local write, Remote write, Remote read, Remote atomic, MW bind, Zero based, On demand")
_STATUSES = _numbered(
    "success, local length error, local QP op error, local EEC op error, local protection error, WR flush error, "
    "memory window bind error, bad response error, local access error, remote invalidate request error, "
    "remote access error, remote op error, retry exceeded error, RNR retry exceeded, local RDD violation error, "
    "remote invalidate RD request error, remote abort error, invalidate EECN error, invalidate EEC state error, "
    "WC fatal error, response timeout error, general error"
)
_OPCODES = _numbered(
    "Send, RDMA write, RDMA read, Compare and swap, Fetch and add, Bind Memory window, Local invalidate, TSO"
) | _numbered(
    "Receive, Receive RDMA with immediate, Tag matching - add, Tag matching - delete, Tag matching - sync, "
    "Tag matching - receive, Tag matching - no tag, Driver WR",
    e.IBV_WC_RECV,
)
_WC_FLAGS = _bits("GRH, With immediate, IP csum OK, With invalidate, TM sync request, TM match, TM data valid")
_GID_TYPES = _numbered("IB, RoCEv1, RoCEv2")
_TRANSPORTS = _numbered("IB, IWARP, USNIC, USNIC UDP")
_NODE_TYPES = _numbered("CA, Switch, Router, RNIC, USNIC, USNIC UDP", e.IBV_NODE_CA)
_PORT_STATES = _numbered("NOP, Down, Init, Armed, Active, Defer")
_LINK_LAYERS = _numbered("Unspecified, InfiniBand, Ethernet")
_PHYSICAL_STATES = _numbered(
    "Sleep, Polling, Disabled, Port configuration training, Link up, Link error recovery, Phy test", 1
)
_WIDTHS = _bits("1X, 4X, 8X, 12X, 2X")
_LANE_GBPS = {0: "0.0"} | _bits("2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0, 200.0")


def _check_unsigned(value: int, bits: int, what: str) -> None:
    if not isinstance(value, int):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    if not 0 <= value < 1 << bits:
        raise OverflowError(f"{what} must fit in {bits} unsigned bits, and {value} does not")


def _with_number(labels: Mapping[int, object], value: int, otherwise: str) -> str:
    return f"{labels[value]} ({value:d})" if value in labels else otherwise


def flags_to_str(flags: int, dictionary: Mapping[int, str]) -> str:
    """The labels of the flags that are set, each followed by a space."""
    return "".join(f"{label} " for flag, label in dictionary.items() if flags & flag)


def str_from_flags(flags: int, dictionary: Mapping[int, str]) -> str:
    """The labels of the flags that are set, each on an indented line."""
    return "\n  " + "".join(f"{label}\n  " for flag, label in dictionary.items() if flags & flag)


def guid_format(num: int) -> str:
    """A GUID, given as the raw big-endian field, as `0002:c903:0001:0203`."""
    _check_unsigned(num, 64, "a GUID")
    return num.to_bytes(8, sys.byteorder).hex(":", 2)


def guid_to_hex(node_guid: int) -> str:
    """A number as hexadecimal digits, with no `0x` and no padding. Its bytes are not swapped."""
    return hex(node_guid).replace("0x", "")


def gid_str(subnet_prefix: int, interface_id: int) -> str:
    """A GID, given as its two raw big-endian halves, as eight groups of four digits."""
    return f"{guid_format(subnet_prefix)}:{guid_format(interface_id)}"


def gid_str_to_array(val: str) -> list[str]:
    """The sixteen bytes of a GID written in full, each as two digits."""
    groups = val.split(":")
    if len(groups) != 8 or any(len(group) != 4 or group.strip("0123456789abcdefABCDEF") for group in groups):
        raise _invalid_gid(val)
    return [half for group in groups for half in (group[:2], group[2:])]


def _invalid_gid(text: str) -> Exception:
    return PyverbsUserError(f"Invalid GID value ({text!r}): expected eight groups of four hexadecimal digits")


def inc_rkey(rkey: int) -> int:
    """The next key for a memory window: only the low byte counts up, and it wraps."""
    _check_unsigned(rkey, 32, "rkey")
    return rkey & ~0xFF | (rkey + 1) & 0xFF


def qp_type_to_str(qp_type: int) -> str:
    """An `ibv_qp_type` as a word, such as "RC" or "Raw Packet"."""
    return _QP_TYPES.get(qp_type, f"Unknown ({qp_type})")


def qp_state_to_str(qp_state: int) -> str:
    """An `ibv_qp_state` as a word, such as "RTS" or "Error"."""
    return _QP_STATES.get(qp_state, f"Unknown ({qp_state})")


def mtu_to_str(mtu: int) -> int:
    """The size in bytes of an `ibv_mtu`, or 0: a number, despite the name."""
    return _MTUS.get(mtu, 0)


def access_flags_to_str(flags: int) -> str:
    """The IBV_ACCESS_* bits that are set, as in "Local write Remote read "."""
    return flags_to_str(flags, _ACCESS_FLAGS)


def mig_state_to_str(mig: int) -> str:
    """An `ibv_mig_state` as "Migrated", "Re-arm" or "Armed"."""
    return _MIGRATION_STATES.get(mig, f"Unknown ({mig})")


def rereg_error_to_str(error: int) -> str:
    """The C name of what a failed ibv_rereg_mr() returns, such as "IBV_REREG_MR_ERR_CMD"."""
    return _names(e.ibv_rereg_mr_err_code).get(error, f"Unknown error ({error})")


def cqe_status_to_str(status: int) -> str:
    """A completion's status in a few words. Completions.check() also gives its likely cause."""
    return _STATUSES.get(status, "Unknown CQE status")


def cqe_opcode_to_str(opcode: int) -> str:
    """A completion's opcode in words, such as "RDMA write"."""
    return _OPCODES.get(opcode, f"Unknown CQE opcode {opcode}")


def cqe_flags_to_str(flags: int) -> str:
    """The bits of a completion's `wc_flags` that are set, as in "GRH With immediate "."""
    return flags_to_str(flags, _WC_FLAGS)


def create_wc_flags_to_str(flags: int) -> str:
    """The C names of the IBV_WC_EX_WITH_* bits that are set, each followed by a space."""
    return flags_to_str(flags, _names(e.ibv_create_cq_wc_flags))


def send_flags_to_str(flags: int) -> str:
    """The C names of the IBV_SEND_* bits that are set, each followed by a space."""
    return flags_to_str(flags, _names(e.ibv_send_flags))


def translate_gid_type(gid_type: int) -> str:
    """An `ibv_gid_type` as "IB", "RoCEv1" or "RoCEv2"."""
    return _GID_TYPES.get(gid_type, f"Unknown gid_type ({gid_type})")


def translate_transport_type(transport_type: int) -> str:
    """A Device's `transport_type` as a word. RoCE counts as "IB"."""
    return _TRANSPORTS.get(transport_type, "Unknown")


def translate_node_type(node_type: int) -> str:
    """A Device's `node_type` as a word: "CA" for an InfiniBand or RoCE adapter, and "RNIC" for iWARP."""
    return _NODE_TYPES.get(node_type, "Unknown")


def port_state_to_str(port_state: int) -> str:
    """A port's `state` with its number, as in "Active (4)"."""
    return _with_number(_PORT_STATES, port_state, f"Invalid state ({port_state})")


def translate_mtu(mtu: int) -> str:
    """An `ibv_mtu` as its size in bytes and its number, as in "1024 (3)"."""
    return _with_number(_MTUS, mtu, f"Invalid MTU ({mtu})")


def translate_link_layer(ll: int) -> str:
    """A port's `link_layer` as "InfiniBand", "Ethernet" or "Unspecified"."""
    return _LINK_LAYERS.get(ll, f"Invalid link layer ({ll})")


def translate_port_cap_flags(flags: int) -> str:
    """The C names of the bits of a port's `port_cap_flags`, each on an indented line."""
    return str_from_flags(flags, _names(e.ibv_port_cap_flags))


def translate_port_cap_flags2(flags: int) -> str:
    """The C names of the bits of a port's `port_cap_flags2`, each on an indented line."""
    return str_from_flags(flags, _names(e.ibv_port_cap_flags2))


def translate_device_caps(flags: int) -> str:
    """The C names of the bits of `device_cap_flags`, each on an indented line."""
    return str_from_flags(flags, _names(e.ibv_device_cap_flags))


def phys_state_to_str(phys: int) -> str:
    """A port's `phys_state` with its number, as in "Link up (5)"."""
    return _with_number(_PHYSICAL_STATES, phys, "Invalid physical state")


def width_to_str(width: int) -> str:
    """A port's `active_width` as its count of lanes and its number, as in "4X (2)"."""
    return _with_number(_WIDTHS, width, "Invalid width")


def speed_to_str(active_speed: int | None = None, active_speed_ex: int = 0, *, speed: int | None = None) -> str:
    """The rate of one lane. A non-zero `active_speed_ex` wins; `speed` is the older name of `active_speed`."""
    given = speed if active_speed is None else active_speed
    if given is None:
        raise TypeError("speed_to_str() needs active_speed")
    code = active_speed_ex or given
    return f"{_LANE_GBPS[code]} Gbps ({code:d})" if code in _LANE_GBPS else "Invalid speed"


def translate_event_type(event_type: int) -> str:
    """The C name of an AsyncEvent's `event_type`, such as "IBV_EVENT_PORT_ERR"."""
    return _names(e.ibv_event_type).get(event_type, f"Unknown event_type ({event_type})")
