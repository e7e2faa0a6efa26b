"""EFA's own verbs. The direct path needs none of them: there, pd.create_qp() gives an SRD QP."""

from collections.abc import Mapping

from pyverbs._core.verbs import (
    SRDQP,
    EfaAH,
    EfaContext,
    EfaCQ,
    EfaDVAHAttr,
    EfaDVCQInitAttr,
    EfaDVDeviceAttr,
    EfaDVMRAttr,
    EfaDVRQDepthAttr,
    EfaDVSQDepthAttr,
    EfaMR,
    EfaQPInitAttr,
    SRDQPEx,
)
from pyverbs.providers.efa import efa_enums as e

__all__ = [
    "SRDQP",
    "EfaAH",
    "EfaCQ",
    "EfaContext",
    "EfaDVAHAttr",
    "EfaDVCQInitAttr",
    "EfaDVDeviceAttr",
    "EfaDVMRAttr",
    "EfaDVRQDepthAttr",
    "EfaDVSQDepthAttr",
    "EfaMR",
    "EfaQPInitAttr",
    "SRDQPEx",
    "bitmask_to_str",
    "dev_cap_to_str",
]

_CAPS = {
    e.EFADV_DEVICE_ATTR_CAPS_RDMA_READ: "RDMA Read",
    e.EFADV_DEVICE_ATTR_CAPS_RNR_RETRY: "RNR Retry",
    e.EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID: "CQ entries with source GID",
    e.EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE: "RDMA Write",
    e.EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV: "Unsolicited RDMA Write receive",
    e.EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF: "CQ in a dma-buf",
    e.EFADV_DEVICE_ATTR_CAPS_COMP_CNTR: "Completion counters",
}


def bitmask_to_str(bits: int, values: Mapping[int, str]) -> str:
    """The labels that `values` has for the bits that are set, then any other bits, then the number in hex."""
    labels = [label for bit, label in values.items() if bits & bit]
    if unknown := bits & ~sum(values):
        labels.append(f"??({unknown:x})")
    return f"{', '.join(labels) or None} ({bits:x})"


def dev_cap_to_str(flags: int) -> str:
    """EFADV_DEVICE_ATTR_CAPS_* bits in words."""
    return bitmask_to_str(flags, _CAPS)
