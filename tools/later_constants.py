"""Constants that rdma-core gained up to release 65, for a build against headers that lack them.

Programs written for a later pyverbs import them at the top, even if they never use the verb. The ABI fixes the values.
"""

ENUMS = {
    "libibverbs_enums": {
        "ibv_access_flags": {"IBV_ACCESS_FLUSH_GLOBAL": 1 << 8, "IBV_ACCESS_FLUSH_PERSISTENT": 1 << 9},
        "ibv_dmah_init_attr_mask": {
            "IBV_DMAH_INIT_ATTR_MASK_CPU_ID": 1,
            "IBV_DMAH_INIT_ATTR_MASK_PH": 2,
            "IBV_DMAH_INIT_ATTR_MASK_TPH_MEM_TYPE": 4,
        },
        "ibv_event_type": {"IBV_EVENT_DEVICE_SPEED_CHANGE": 20},
        "ibv_mr_init_attr_mask": {
            f"IBV_REG_MR_MASK_{name}": 1 << bit
            for bit, name in enumerate(["IOVA", "ADDR", "FD", "FD_OFFSET", "DMAH", "BUF"])
        },
        "ibv_odp_transport_cap_bits": {"IBV_ODP_SUPPORT_FLUSH": 1 << 6, "IBV_ODP_SUPPORT_ATOMIC_WRITE": 1 << 7},
        "ibv_parent_domain_init_attr_mask": {"IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC": 4},
        "ibv_placement_type": {"IBV_FLUSH_GLOBAL": 1, "IBV_FLUSH_PERSISTENT": 2},
        "ibv_port_cap_flags2": {"IBV_PORT_LINK_SPEED_XDR_SUP": 1 << 12},
        "ibv_qp_create_send_ops_flags": {"IBV_QP_EX_WITH_FLUSH": 1 << 11, "IBV_QP_EX_WITH_ATOMIC_WRITE": 1 << 12},
        "ibv_query_qp_data_in_order_caps": {
            "IBV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG": 1,
            "IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES": 2,
        },
        "ibv_query_qp_data_in_order_flags": {
            "IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS": 1,
            "IBV_QUERY_QP_DATA_IN_ORDER_DEVICE_ONLY": 2,
        },
        "ibv_selectivity_level": {"IBV_FLUSH_RANGE": 0, "IBV_FLUSH_MR": 1},
        "ibv_tph_mem_type": {"IBV_TPH_MEM_TYPE_VM": 0, "IBV_TPH_MEM_TYPE_PM": 1},
        "ibv_wc_opcode": {"IBV_WC_FLUSH": 8, "IBV_WC_ATOMIC_WRITE": 9},
        "ibv_wr_opcode": {"IBV_WR_FLUSH": 14, "IBV_WR_ATOMIC_WRITE": 15},
    },
    "librdmacm_enums": {
        "rdma_cm_event_type": {
            f"RDMA_CM_EVENT_{name}": number
            for number, name in enumerate(["ADDRINFO_RESOLVED", "ADDRINFO_ERROR", "USER", "INTERNAL"], 16)
        },
    },
}
MACROS = {
    "libibverbs_enums": {"IBV_DEVICE_CC_DMA_BOUNCE": 1 << 41},
    "librdmacm_enums": {"RAI_SA": 0x10, "RAI_DNS": 0x20},
}
