"""Constants as text, where rdma-core's pyverbs has them."""

from pyverbs._core.base.names import (
    access_flags_to_str,
    gid_str,
    gid_str_to_array,
    mig_state_to_str,
    mtu_to_str,
    qp_state_to_str,
    qp_type_to_str,
    rereg_error_to_str,
)

__all__ = [
    "access_flags_to_str",
    "gid_str",
    "gid_str_to_array",
    "mig_state_to_str",
    "mtu_to_str",
    "qp_state_to_str",
    "qp_type_to_str",
    "rereg_error_to_str",
]
