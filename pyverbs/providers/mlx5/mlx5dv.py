"""mlx5's own verbs: queries, the clock, CQs, and QPs with DC. The manual lists what is left out."""

from collections.abc import Mapping

from pyverbs import libibverbs_enums as e
from pyverbs._core.providers import left_out
from pyverbs._core.verbs import (
    Mlx5Context,
    Mlx5CQ,
    Mlx5DCIStreamInitAttr,
    Mlx5DVContext,
    Mlx5DVContextAttr,
    Mlx5DVCQInitAttr,
    Mlx5DVDCInitAttr,
    Mlx5DVPortAttr,
    Mlx5DVQPInitAttr,
    Mlx5QP,
    create_dci,
    create_dct,
)

__all__ = [
    "Mlx5CQ",
    "Mlx5Context",
    "Mlx5DCIStreamInitAttr",
    "Mlx5DVCQInitAttr",
    "Mlx5DVContext",
    "Mlx5DVContextAttr",
    "Mlx5DVDCInitAttr",
    "Mlx5DVPortAttr",
    "Mlx5DVQPInitAttr",
    "Mlx5QP",
    "bitmask_to_str",
    "context_comp_mask_to_str",
    "context_flags_to_str",
    "cqe_comp_to_str",
    "create_dci",
    "create_dct",
    "dc_type_to_str",
    "qp_comp_mask_to_str",
    "qp_create_flags_to_str",
    "qpts_to_str",
    "send_ops_flags_to_str",
    "swp_to_str",
    "tunnel_offloads_to_str",
]

_LEFT_OUT = {
    left_out.DEVX: "Mlx5DevxObj Mlx5DevxCmdComp Mlx5DevxEq Mlx5DevxMsiVector Mlx5UMEM Mlx5UAR Mlx5VAR Mlx5PP "
    "Mlx5DmOpAddr",
    left_out.RAW_WQES: "Wqe WqeSeg WqeCtrlSeg WqeDataSeg Mlx5Cqe64",
}
globals().update({name: left_out.kind(name, part) for part, names in _LEFT_OUT.items() for name in names.split()})


def bitmask_to_str(bits: int, values: Mapping[int, str]) -> str:
    """The labels that `values` has for the bits that are set, then the number."""
    return f"{', '.join(label for bit, label in values.items() if bits & bit)} ({int(bits)})"


def _by_bit(bits: int, labels: str) -> str:
    """`labels` are those of bit 0 and up, with commas between; an empty one is passed over."""
    return bitmask_to_str(bits, {1 << bit: label for bit, label in enumerate(labels.split(",")) if label})


def qpts_to_str(qp_types: int) -> str:
    """A mask with a bit for each IBV_QPT_*, in words."""
    kinds = e.IBV_QPT_RC, e.IBV_QPT_UC, e.IBV_QPT_UD, e.IBV_QPT_RAW_PACKET, e.IBV_QPT_XRC_SEND, e.IBV_QPT_XRC_RECV
    labels = "RC", "UC", "UD", "Raw Packet", "XRC Send", "XRC Recv"
    return bitmask_to_str(qp_types, {1 << kind: label for kind, label in zip(kinds, labels, strict=True)})


def context_comp_mask_to_str(mask: int) -> str:
    """MLX5DV_CONTEXT_MASK_* bits in words."""
    return _by_bit(
        mask,
        "CQE compression,SW parsing,Striding RQ,Tunnel offloads,Dynamic BF regs,Clock info update,Flow action flags",
    )


def context_flags_to_str(flags: int) -> str:
    """MLX5DV_CONTEXT_FLAGS_* bits in words."""
    return _by_bit(
        flags,
        "CQE v1,,Multi packet WQE allowed,Enhanced multi packet WQE,Support CQE 128B compression,"
        "Support CQE 128B padding,Support packet based credit mode (in RC QP)",
    )


def swp_to_str(swps: int) -> str:
    """MLX5DV_SW_PARSING* bits in words."""
    return _by_bit(swps, "SW Parsing,SW Parsing CSUM,SW Parsing LSO")


def cqe_comp_to_str(cqe: int) -> str:
    """MLX5DV_CQE_RES_FORMAT_* bits in words."""
    return _by_bit(cqe, "with hash,with RX checksum CSUM,with stride index")


def tunnel_offloads_to_str(tun: int) -> str:
    """MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_* bits in words."""
    return _by_bit(tun, "VXLAN,GRE,Geneve,Ctrl word + MPLS over GRE,Ctrl word + MPLS over UDP")


def dc_type_to_str(dctype: int) -> str:
    """An MLX5DV_DCTYPE_* as a word."""
    return {1: "DCT", 2: "DCI"}.get(dctype, f"Unknown DC type ({dctype})")


def qp_comp_mask_to_str(flags: int) -> str:
    """MLX5DV_QP_INIT_ATTR_MASK_* bits in words."""
    return _by_bit(flags, "Create flags,DC,Send ops flags,DCI Stream")


def qp_create_flags_to_str(flags: int) -> str:
    """MLX5DV_QP_CREATE_* bits in words."""
    return _by_bit(
        flags,
        "Tunnel offloads,Allow UC self loopback,Allow MC self loopback,Disable scatter to CQE,Allow scatter to CQE,"
        "Packet based credit mode,Support signature pipeline support",
    )


def send_ops_flags_to_str(flags: int) -> str:
    """MLX5DV_QP_EX_WITH_* bits in words."""
    return _by_bit(flags, "With MR interleaved,With MR list,With Mkey configure")
