"""Everything that a device reports, as a tree whose keys are the field names of `ibv_devinfo -v`."""

import socket
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, TypeAlias

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.common.output import CommandError
from pyverbs.cli.common.sysfs import sysfs


class Hex(int):
    """A number that reads best in hexadecimal."""


@dataclass(frozen=True)
class Named:
    value: int
    name: str


@dataclass(frozen=True)
class Flags:
    value: int
    names: list[str]


@dataclass(frozen=True)
class Gid:
    index: int
    gid: str
    type: str


@dataclass(frozen=True)
class Support:
    supported: bool
    lacking: str | None = None
    reason: str | None = None


Value: TypeAlias = "int | str | Named | Flags | Support | Tree | list[Tree] | list[Gid] | None"
Tree: TypeAlias = dict[str, Value]

_TRANSPORTS = dict(enumerate(["InfiniBand", "iWARP", "usNIC", "usNIC UDP", "unspecified"]))
_LINK_LAYERS = dict(enumerate(["Unspecified", "InfiniBand", "Ethernet"]))
_GID_TYPES = dict(enumerate(["IB", "RoCE v1", "RoCE v2"]))
_MTUS = {int(mtu): str(128 << mtu) for mtu in e.ibv_mtu}
_VIRTUAL_LANES = dict(enumerate(["1", "2", "4", "8", "15"], 1))
_WIDTHS = {1: "1X", 2: "4X", 4: "8X", 8: "12X", 16: "2X"}
_SPEEDS = {1 << bit: f"{gbps:.1f} Gbps" for bit, gbps in enumerate([2.5, 5, 10, 10, 14, 25, 50, 100, 200])}
_PHYSICAL_STATES = dict(
    enumerate(
        ["SLEEP", "POLLING", "DISABLED", "PORT_CONFIGURATION_TRAINING", "LINK_UP", "LINK_ERROR_RECOVERY", "PHY_TEST"], 1
    )
)


def _labels(constants: Iterable[IntEnum], prefix: str) -> dict[int, str]:
    return {constant.value: constant.name.removeprefix(prefix) for constant in constants}


def _named(value: int, labels: Mapping[int, str]) -> Named:
    return Named(int(value), labels.get(value, "unknown"))


def _flags(value: int, labels: Mapping[int, str]) -> Flags:
    """Bits that the headers do not name come last, as one number."""
    names = [label for bit, label in labels.items() if value & bit]
    unknown = value & ~sum(labels)
    return Flags(int(value), [*names, hex(unknown)] if unknown else names)


def _plain(source: object, names: str) -> Tree:
    return {name: int(getattr(source, name)) for name in names.split()}


def guid_text(guid: int, byteorder: Literal["little", "big"] = sys.byteorder) -> str:
    return guid.to_bytes(8, byteorder).hex(":", 2)


def transport(device: pyverbs.Device) -> Named:
    return _named(device.transport_type, _TRANSPORTS)


def port_state(port: pyverbs.PortAttr) -> Named:
    return _named(port.state, _labels(e.ibv_port_state, "IBV_"))


def link_layer(port: pyverbs.PortAttr) -> Named:
    return _named(port.link_layer, _LINK_LAYERS)


def port_numbers(ctx: pyverbs.Context) -> range:
    return range(1, ctx.query_device().phys_port_cnt + 1)


def _board_id(name: str) -> str | None:
    try:
        return sysfs("class/infiniband", name, "board_id").read_text(errors="backslashreplace").removesuffix("\n")
    except OSError:
        return None


def _basic(attr: pyverbs.DeviceAttr, name: str) -> Tree:
    return {
        "fw_ver": attr.fw_version,
        "node_guid": guid_text(attr.node_guid),
        "sys_image_guid": guid_text(attr.sys_image_guid),
        "vendor_id": Hex(attr.vendor_id),
        "vendor_part_id": attr.vendor_part_id,
        "hw_ver": Hex(attr.hw_ver),
        "board_id": _board_id(name),
        "phys_port_cnt": attr.phys_port_cnt,
        "max_mr_size": Hex(attr.max_mr_size),
        "page_size_cap": Hex(attr.page_size_cap),
        **_plain(attr, "max_qp max_qp_wr"),
        "device_cap_flags": _flags(attr.device_cap_flags, _labels(e.ibv_device_cap_flags, "IBV_DEVICE_")),
        **_plain(attr, "max_sge max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom max_ee_rd_atom"),
        **_plain(attr, "max_res_rd_atom max_qp_init_rd_atom max_ee_init_rd_atom"),
        "atomic_cap": _named(attr.atomic_caps, _labels(e.ibv_atomic_cap, "IBV_")),
        **_plain(attr, "max_ee max_rdd max_mw"),
        "max_raw_ipv6_qp": attr.max_raw_ipv6_qps,
        **_plain(attr, "max_raw_ethy_qp max_mcast_grp max_mcast_qp_attach max_total_mcast_qp_attach max_ah max_fmr"),
        **_plain(attr, "max_map_per_fmr max_srq max_srq_wr max_srq_sge max_pkeys local_ca_ack_delay"),
    }


def _extended(attr: pyverbs.DeviceAttrEx) -> Tree:
    odp, tso, rss, pacing, tm = attr.odp_caps, attr.tso_caps, attr.rss_caps, attr.packet_pacing_caps, attr.tm_caps
    odp_operations = _labels(e.ibv_odp_transport_cap_bits, "IBV_ODP_")
    qp_types = {1 << qp_type: label for qp_type, label in _labels(e.ibv_qp_type, "IBV_QPT_").items()}
    atomic_sizes = _labels(e.ibv_pci_atomic_op_size, "IBV_PCI_ATOMIC_OPERATION_")
    capabilities = _labels(e.ibv_device_cap_flags, "IBV_DEVICE_") | {
        e.IBV_DEVICE_RAW_SCATTER_FCS: "RAW_SCATTER_FCS",
        e.IBV_DEVICE_PCI_WRITE_END_PADDING: "PCI_WRITE_END_PADDING",
    }
    return {
        "general_odp_caps": _flags(odp.general_caps, _labels(e.ibv_odp_general_caps, "IBV_")),
        "rc_odp_caps": _flags(odp.rc_odp_caps, odp_operations),
        "uc_odp_caps": _flags(odp.uc_odp_caps, odp_operations),
        "ud_odp_caps": _flags(odp.ud_odp_caps, odp_operations),
        "xrc_odp_caps": _flags(attr.xrc_odp_caps, odp_operations),
        "completion_timestamp_mask": Hex(attr.completion_timestamp_mask),
        "hca_core_clock": attr.hca_core_clock,
        "raw_packet_caps": _flags(attr.raw_packet_caps, _labels(e.ibv_raw_packet_caps, "IBV_RAW_PACKET_CAP_")),
        "device_cap_flags_ex": _flags(attr.device_cap_flags_ex, capabilities),
        "tso_caps": {"max_tso": tso.max_tso, "supported_qp": _flags(tso.supported_qpts, qp_types)},
        "rss_caps": {
            **_plain(rss, "max_rwq_indirection_tables max_rwq_indirection_table_size"),
            "rx_hash_function": Hex(rss.rx_hash_function),
            "rx_hash_fields_mask": Hex(rss.rx_hash_fields_mask),
            "supported_qp": _flags(rss.supported_qpts, qp_types),
        },
        "max_wq_type_rq": attr.max_wq_type_rq,
        "packet_pacing_caps": {
            **_plain(pacing, "qp_rate_limit_min qp_rate_limit_max"),
            "supported_qp": _flags(pacing.supported_qpts, qp_types),
        },
        "tm_caps": {
            **_plain(tm, "max_rndv_hdr_size max_num_tags max_ops max_sge"),
            "flags": _flags(tm.flags, _labels(e.ibv_tm_cap_flags, "")),
        },
        "cq_moderation_caps": _plain(attr.cq_mod_caps, "max_cq_count max_cq_period"),
        "max_dm_size": attr.max_dm_size,
        "pci_atomic_caps": {
            operation: _flags(getattr(attr.pci_atomic_caps, operation), atomic_sizes)
            for operation in ("fetch_add", "swap", "compare_swap")
        },
    }


def _gid(entry: pyverbs.GIDEntry) -> Gid:
    address = socket.inet_ntop(socket.AF_INET6, bytes.fromhex(entry.gid_str().replace(":", "")))
    return Gid(entry.gid_index, address, _named(entry.gid_type, _GID_TYPES).name)


def _port(number: int, port: pyverbs.PortAttr, gids: list[pyverbs.GIDEntry]) -> Tree:
    return {
        "port": number,
        "state": port_state(port),
        "max_mtu": _named(port.max_mtu, _MTUS),
        "active_mtu": _named(port.active_mtu, _MTUS),
        "sm_lid": port.sm_lid,
        "port_lid": port.lid,
        "port_lmc": port.lmc,
        "link_layer": link_layer(port),
        "max_msg_sz": Hex(port.max_msg_sz),
        "port_cap_flags": _flags(port.port_cap_flags, _labels(e.ibv_port_cap_flags, "IBV_PORT_")),
        "port_cap_flags2": _flags(port.port_cap_flags2, _labels(e.ibv_port_cap_flags2, "IBV_PORT_")),
        "max_vl_num": _named(port.max_vl_num, _VIRTUAL_LANES),
        **_plain(port, "bad_pkey_cntr qkey_viol_cntr sm_sl pkey_tbl_len gid_tbl_len subnet_timeout init_type_reply"),
        "active_width": _named(port.active_width, _WIDTHS),
        # Speeds from XDR up overflow the old field; only newer libraries have the wide one.
        "active_speed": _named(port.active_speed_ex or port.active_speed, _SPEEDS),
        "phys_state": _named(port.phys_state, _PHYSICAL_STATES),
        "gids": [_gid(entry) for entry in gids if entry.port_num == number],
    }


def _extensions(ctx: pyverbs.Context) -> Tree:
    found = ctx.extensions
    absent = {name: Support(False, missing.lacking, missing.reason) for name, missing in found.missing.items()}
    return {name: absent.get(name, Support(True)) for name in sorted([*found, *absent])}


def collect(device: pyverbs.Device, ctx: pyverbs.Context, only_port: int | None) -> Tree:
    """The attributes of an open device, with those of one port or of all."""
    ports = {number: ctx.query_port(number) for number in port_numbers(ctx)}
    if only_port is not None and only_port not in ports:
        raise CommandError(f"{ctx.name} has no port {only_port}: it has {len(ports)}, numbered from 1")
    gids = ctx.query_gid_table() if any(port.gid_tbl_len for port in ports.values()) else []
    return {
        "hca_id": ctx.name,
        "transport": transport(device),
        **_basic(ctx.query_device(), ctx.name),
        **_extended(ctx.query_device_ex()),
        "num_comp_vectors": ctx.num_comp_vectors,
        "extensions": _extensions(ctx),
        "ports": [_port(number, port, gids) for number, port in ports.items() if only_port in (None, number)],
    }
