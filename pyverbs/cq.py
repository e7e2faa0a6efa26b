"""Completion queues, where rdma-core's pyverbs has them."""

from pyverbs._core.base.names import (
    cqe_flags_to_str,
    cqe_opcode_to_str,
    cqe_status_to_str,
    create_wc_flags_to_str,
    flags_to_str,
)
from pyverbs._core.verbs import CQ, CQEX, WC, CompChannel, CqInitAttrEx, PollCqAttr, WcTmInfo

__all__ = [
    "CQ",
    "CQEX",
    "WC",
    "CompChannel",
    "CqInitAttrEx",
    "PollCqAttr",
    "WcTmInfo",
    "cqe_flags_to_str",
    "cqe_opcode_to_str",
    "cqe_status_to_str",
    "create_wc_flags_to_str",
    "flags_to_str",
]
