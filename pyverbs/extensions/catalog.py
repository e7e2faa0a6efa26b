"""Every extension, and how to tell whether it is there."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import pyverbs
from pyverbs import enums
from pyverbs.extensions import probes
from pyverbs.extensions.channel import Command

_RC, _UD, _RAW = enums.IBV_QPT_RC, enums.IBV_QPT_UD, enums.IBV_QPT_RAW_PACKET
_Probe = Callable[[probes.Scratch], None]


@dataclass(frozen=True)
class Capability:
    """Bits of a device query: where DeviceAttrEx has them and, if the kernel's core reports them, where it does."""

    attribute: str
    kernel_field: str = ""
    bits: int = -1

    def is_in(self, attr: pyverbs.DeviceAttrEx) -> bool:
        return bool(attrgetter(self.attribute)(attr) & self.bits)


@dataclass(frozen=True)
class Extension:
    """The device must report the capability, and pass the probe. The rest tells who is at fault."""

    probe: _Probe | None = None
    capability: Capability | None = None
    command: Command | None = None
    needs: str = ""
    in_library: bool = False  # the kernel and the device have no say


def _create_flag(flag: int, *qp_types: int, needs: str = "") -> Extension:
    return Extension(lambda s: probes.qp(s, *qp_types, create_flags=flag), command=Command.EX_CREATE_QP, needs=needs)


def _send_op(flag: int, capability_bits: int) -> Extension:
    capability = Capability("device_cap_flags_ex", "device_cap_flags_ex", capability_bits)
    return Extension(lambda s: probes.qp(s, _RC, send_ops_flags=flag), capability, needs="qp_ex")


def _basic(field: str, bits: int = -1) -> Capability:
    return Capability(f"orig_attr.{field}", field, bits)


def _odp(bits: int) -> Capability:
    return Capability("odp_caps.general_caps", "odp_general_caps", bits)


_WINDOWS_OF_TYPE_2 = enums.IBV_DEVICE_MEM_WINDOW_TYPE_2A | enums.IBV_DEVICE_MEM_WINDOW_TYPE_2B

# One that another needs comes first.
CATALOG: dict[str, Extension] = {
    "qp_ex": Extension(lambda s: probes.qp(s, _RC, _UD, send_ops_flags=enums.IBV_QP_EX_WITH_SEND), in_library=True),
    "atomic_write": _send_op(enums.IBV_QP_EX_WITH_ATOMIC_WRITE, 1 << 40),
    "flush": _send_op(enums.IBV_QP_EX_WITH_FLUSH, 3 << 38),
    "raw_packet": Extension(lambda s: probes.qp(s, _RAW)),
    "block_self_mcast_lb": _create_flag(enums.IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, _UD, _RAW),
    "scatter_fcs": _create_flag(enums.IBV_QP_CREATE_SCATTER_FCS, _RAW, needs="raw_packet"),
    "cvlan_stripping": _create_flag(enums.IBV_QP_CREATE_CVLAN_STRIPPING, _RAW, needs="raw_packet"),
    "pci_write_end_padding": _create_flag(enums.IBV_QP_CREATE_PCI_WRITE_END_PADDING, _RC, _UD),
    "source_qpn": Extension(probes.source_qpn, command=Command.EX_CREATE_QP),
    "tso": Extension(probes.tso, Capability("tso_caps.max_tso")),
    "packet_pacing": Extension(probes.pacing, Capability("packet_pacing_caps.qp_rate_limit_max")),
    "ece": Extension(probes.ece),
    "multicast": Extension(probes.multicast, _basic("max_mcast_grp")),
    "flow_steering": Extension(probes.flow, command=Command.EX_CREATE_FLOW, needs="raw_packet"),
    "wq": Extension(probes.wq, Capability("max_wq_type_rq", "max_wq_type_rq"), Command.EX_CREATE_WQ),
    "rss": Extension(
        capability=Capability("rss_caps.max_rwq_indirection_tables", "max_rwq_indirection_tables"),
        command=Command.EX_CREATE_RWQ_IND_TBL,
        needs="wq",
    ),
    "srq": Extension(probes.srq, _basic("max_srq")),
    "tag_matching": Extension(probes.tag_matching, Capability("tm_caps.max_num_tags", "max_num_tags")),
    "xrc": Extension(probes.xrc, _basic("device_cap_flags", enums.IBV_DEVICE_XRC)),
    "completion_timestamp": Extension(
        lambda s: probes.cq(s, enums.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP),
        Capability("completion_timestamp_mask", "completion_timestamp_mask"),
        Command.EX_CREATE_CQ,
    ),
    "cq_moderation": Extension(
        probes.moderation, Capability("cq_mod_caps.max_cq_count", "max_cq_moderation_count"), Command.EX_MODIFY_CQ
    ),
    "mw_type_1": Extension(
        lambda s: probes.window(s, enums.IBV_MW_TYPE_1), _basic("device_cap_flags", enums.IBV_DEVICE_MEM_WINDOW)
    ),
    "mw_type_2": Extension(
        lambda s: probes.window(s, enums.IBV_MW_TYPE_2), _basic("device_cap_flags", _WINDOWS_OF_TYPE_2)
    ),
    "rereg_mr": Extension(probes.rereg, command=Command.REREG_MR),
    "odp": Extension(probes.on_demand, _odp(enums.IBV_ODP_SUPPORT)),
    "implicit_odp": Extension(
        lambda s: probes.on_demand(s, implicit=True), _odp(enums.IBV_ODP_SUPPORT_IMPLICIT), needs="odp"
    ),
    "advise_mr": Extension(probes.advise, needs="odp"),
    "dmabuf_mr": Extension(probes.dmabuf),
    "device_memory": Extension(probes.device_memory, Capability("max_dm_size", "max_dm_size")),
    "parent_domain": Extension(probes.parent_domain, in_library=True),
    "import_objects": Extension(probes.import_pd, in_library=True),
}
