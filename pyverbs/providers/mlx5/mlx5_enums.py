"""The constants of <infiniband/mlx5dv.h> for the parts that are bound, whatever release this was built against.

Each is a member of its enum, and also a name of this module.
"""

from enum import IntEnum
from typing import Any


def _bits(prefix: str, names: str) -> dict[str, int]:
    return {prefix + name: 1 << bit for bit, name in enumerate(names.split())}


_ENUMS = {
    "mlx5dv_context_attr_flags": _bits("MLX5DV_CONTEXT_FLAGS_", "DEVX"),
    "mlx5dv_context_attr_comp_mask": _bits("MLX5DV_CONTEXT_ATTR_MASK_", "FD_ARRAY"),
    "mlx5dv_context_comp_mask": _bits(
        "MLX5DV_CONTEXT_MASK_",
        "CQE_COMPRESION SWP STRIDING_RQ TUNNEL_OFFLOADS DYN_BFREGS CLOCK_INFO_UPDATE FLOW_ACTION_FLAGS DC_ODP_CAPS "
        "HCA_CORE_CLOCK NUM_LAG_PORTS SIGNATURE_OFFLOAD DCI_STREAMS WR_MEMCPY_LENGTH CRYPTO_OFFLOAD MAX_DC_RD_ATOM "
        "REG_C0 OOO_RECV_WRS",
    ),
    "mlx5dv_context_flags": _bits(
        "MLX5DV_CONTEXT_FLAGS_",
        "CQE_V1 OBSOLETE MPW_ALLOWED ENHANCED_MPW CQE_128B_COMP CQE_128B_PAD PACKET_BASED_CREDIT_MODE REAL_TIME_TS "
        "BLUEFLAME",
    ),
    "mlx5dv_sw_parsing_offloads": _bits("MLX5DV_SW_", "PARSING PARSING_CSUM PARSING_LSO"),
    "mlx5dv_tunnel_offloads": _bits(
        "MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_", "VXLAN GRE GENEVE CW_MPLS_OVER_GRE CW_MPLS_OVER_UDP"
    ),
    "mlx5dv_flow_action_cap_flags": _bits(
        "MLX5DV_FLOW_ACTION_FLAGS_ESP_AES_", "GCM GCM_REQ_METADATA GCM_SPI_STEERING GCM_FULL_OFFLOAD GCM_TX_IV_IS_ESN"
    ),
    "mlx5dv_crypto_engines_caps": _bits("MLX5DV_CRYPTO_ENGINES_CAP_AES_", "XTS XTS_SINGLE_BLOCK XTS_MULTI_BLOCK"),
    "mlx5dv_crypto_wrapped_import_method_caps": _bits("MLX5DV_CRYPTO_WRAPPED_IMPORT_METHOD_CAP_", "AES_XTS"),
    "mlx5dv_crypto_caps_flags": _bits(
        "MLX5DV_CRYPTO_CAPS_", "CRYPTO WRAPPED_CRYPTO_OPERATIONAL WRAPPED_CRYPTO_GOING_TO_COMMISSIONING"
    ),
    "mlx5dv_cq_init_attr_mask": _bits("MLX5DV_CQ_INIT_ATTR_MASK_", "COMPRESSED_CQE FLAGS CQE_SIZE"),
    "mlx5dv_cq_init_attr_flags": _bits("MLX5DV_CQ_INIT_ATTR_FLAGS_", "CQE_PAD RESERVED"),
    "mlx5dv_cqe_comp_res_format": _bits("MLX5DV_CQE_RES_FORMAT_", "HASH CSUM CSUM_STRIDX"),
    "mlx5dv_qp_init_attr_mask": _bits("MLX5DV_QP_INIT_ATTR_MASK_", "QP_CREATE_FLAGS DC SEND_OPS_FLAGS DCI_STREAMS"),
    "mlx5dv_qp_create_flags": _bits(
        "MLX5DV_QP_CREATE_",
        "TUNNEL_OFFLOADS TIR_ALLOW_SELF_LOOPBACK_UC TIR_ALLOW_SELF_LOOPBACK_MC DISABLE_SCATTER_TO_CQE "
        "ALLOW_SCATTER_TO_CQE PACKET_BASED_CREDIT_MODE SIG_PIPELINING OOO_DP",
    ),
    "mlx5dv_qp_create_send_ops_flags": _bits(
        "MLX5DV_QP_EX_WITH_", "MR_INTERLEAVED MR_LIST MKEY_CONFIGURE RAW_WQE MEMCPY"
    ),
    "mlx5dv_dc_type": {"MLX5DV_DCTYPE_DCT": 1, "MLX5DV_DCTYPE_DCI": 2},
}
_PORT_FLAGS = _bits(
    "MLX5DV_QUERY_PORT_",
    "VPORT VPORT_VHCA_ID VPORT_STEERING_ICM_RX VPORT_STEERING_ICM_TX VPORT_REG_C0 ESW_OWNER_VHCA_ID",
)

for _tag, _members in _ENUMS.items():
    globals()[_tag] = IntEnum(_tag, _members, module=__name__)
    globals().update(globals()[_tag].__members__)
# rdma-core's pyverbs spells these with an underscore at the end.
globals().update(_PORT_FLAGS, **{f"{name}_": bit for name, bit in _PORT_FLAGS.items()})


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"{__name__} has no {name}: it has none of the constants of DevX, raw WQEs, software steering, crypto, mkeys "
        "and VFIO, which pyverbs-ng leaves out"
    )
