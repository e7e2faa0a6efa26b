# The part of <infiniband/verbs.h> that the binding uses. Exported functions are in _core/base/base.pxd.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

cdef extern from "<infiniband/verbs.h>" nogil:
    enum:
        IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_ATOMIC
        IBV_ACCESS_HUGETLB, IBV_ACCESS_OPTIONAL_RANGE
        IBV_GID_TYPE_IB, IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2
        IBV_LINK_LAYER_ETHERNET, IBV_LINK_LAYER_INFINIBAND, IBV_PORT_ACTIVE, IBV_QPF_GRH_REQUIRED, IBV_TRANSPORT_IWARP
        IBV_MTU_1024
        IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV, IBV_QPT_DRIVER
        IBV_QP_INIT_ATTR_PD, IBV_QP_INIT_ATTR_XRCD, IBV_QP_INIT_ATTR_CREATE_FLAGS, IBV_QP_INIT_ATTR_MAX_TSO_HEADER
        IBV_QP_INIT_ATTR_IND_TABLE, IBV_QP_INIT_ATTR_RX_HASH, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
        IBV_QP_CREATE_SOURCE_QPN, IBV_QP_EX_WITH_TSO
        IBV_WR_LOCAL_INV, IBV_WR_BIND_MW, IBV_WR_SEND_WITH_INV, IBV_WR_TSO, IBV_WR_TAG_ADD, IBV_OPS_SIGNALED
        IBV_REREG_MR_CHANGE_TRANSLATION, IBV_REREG_MR_CHANGE_PD, IBV_REREG_MR_CHANGE_ACCESS
        IBV_MW_TYPE_1, IBV_MW_TYPE_2, IBV_VALUES_MASK_RAW_CLOCK
        IBV_CQ_INIT_ATTR_MASK_FLAGS, IBV_CQ_INIT_ATTR_MASK_PD, IBV_WC_STANDARD_FLAGS
        IBV_WC_EX_WITH_BYTE_LEN, IBV_WC_EX_WITH_IMM, IBV_WC_EX_WITH_QP_NUM, IBV_WC_EX_WITH_SRC_QP, IBV_WC_EX_WITH_SLID
        IBV_WC_EX_WITH_SL, IBV_WC_EX_WITH_DLID_PATH_BITS, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, IBV_WC_EX_WITH_CVLAN
        IBV_WC_EX_WITH_FLOW_TAG, IBV_WC_EX_WITH_TM_INFO, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK
        IBV_SRQT_BASIC, IBV_SRQT_XRC, IBV_SRQT_TM, IBV_SRQ_MAX_WR
        IBV_SRQ_INIT_ATTR_TYPE, IBV_SRQ_INIT_ATTR_PD, IBV_SRQ_INIT_ATTR_XRCD, IBV_SRQ_INIT_ATTR_CQ, IBV_SRQ_INIT_ATTR_TM
        IBV_XRCD_INIT_ATTR_FD, IBV_XRCD_INIT_ATTR_OFLAGS
        IBV_WQT_RQ, IBV_WQS_RESET, IBV_WQ_ATTR_STATE, IBV_WQ_INIT_ATTR_FLAGS
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS, IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT
        IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR
        IBV_QP_STATE, IBV_QP_PORT, IBV_QP_SQ_PSN, IBV_QP_RQ_PSN, IBV_QP_ACCESS_FLAGS, IBV_QP_PKEY_INDEX, IBV_QP_QKEY
        IBV_QP_AV, IBV_QP_ALT_PATH, IBV_QP_PATH_MTU, IBV_QP_DEST_QPN, IBV_QP_TIMEOUT, IBV_QP_RETRY_CNT
        IBV_QP_RNR_RETRY, IBV_QP_MIN_RNR_TIMER, IBV_QP_MAX_QP_RD_ATOMIC, IBV_QP_MAX_DEST_RD_ATOMIC
        IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ
        IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP
        IBV_SEND_SIGNALED, IBV_SEND_INLINE, IBV_SEND_FENCE, IBV_SEND_SOLICITED
        IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR, IBV_WC_WITH_IMM, IBV_WC_RECV

    void *IBV_ALLOCATOR_USE_DEFAULT

    struct ibv_device:
        int node_type, transport_type
        char name[64]
        char dev_name[64]
        char ibdev_path[256]

    struct ibv_context:
        ibv_device *device
        int cmd_fd, async_fd, num_comp_vectors

    struct ibv_device_attr:
        char fw_ver[64]
        uint64_t node_guid, sys_image_guid, max_mr_size, page_size_cap
        uint32_t vendor_id, vendor_part_id, hw_ver, device_cap_flags
        int max_qp, max_qp_wr, max_sge, max_sge_rd, max_cq, max_cqe, max_mr, max_pd
        int max_qp_rd_atom, max_ee_rd_atom, max_res_rd_atom, max_qp_init_rd_atom, max_ee_init_rd_atom, atomic_cap
        int max_ee, max_rdd, max_mw, max_raw_ipv6_qp, max_raw_ethy_qp
        int max_mcast_grp, max_mcast_qp_attach, max_total_mcast_qp_attach
        int max_ah, max_fmr, max_map_per_fmr, max_srq, max_srq_wr, max_srq_sge
        uint16_t max_pkeys
        uint8_t local_ca_ack_delay, phys_port_cnt

    struct ibv_odp_transport_caps:  # unnamed in C
        uint32_t rc_odp_caps, uc_odp_caps, ud_odp_caps

    struct ibv_odp_caps:
        uint64_t general_caps
        ibv_odp_transport_caps per_transport_caps

    struct ibv_tso_caps:
        uint32_t max_tso, supported_qpts

    struct ibv_rss_caps:
        uint32_t supported_qpts, max_rwq_indirection_tables, max_rwq_indirection_table_size
        uint64_t rx_hash_fields_mask
        uint8_t rx_hash_function

    struct ibv_packet_pacing_caps:
        uint32_t qp_rate_limit_min, qp_rate_limit_max, supported_qpts

    struct ibv_tm_caps:
        uint32_t max_rndv_hdr_size, max_num_tags, flags, max_ops, max_sge

    struct ibv_cq_moderation_caps:
        uint16_t max_cq_count, max_cq_period

    struct ibv_pci_atomic_caps:
        uint16_t fetch_add, swap, compare_swap

    struct ibv_device_attr_ex:
        ibv_device_attr orig_attr
        uint32_t comp_mask, max_wq_type_rq, raw_packet_caps, xrc_odp_caps, phys_port_cnt_ex
        uint64_t completion_timestamp_mask, hca_core_clock, device_cap_flags_ex, max_dm_size
        ibv_odp_caps odp_caps
        ibv_tso_caps tso_caps
        ibv_rss_caps rss_caps
        ibv_packet_pacing_caps packet_pacing_caps
        ibv_tm_caps tm_caps
        ibv_cq_moderation_caps cq_mod_caps
        ibv_pci_atomic_caps pci_atomic_caps

    struct ibv_port_attr:
        int state, max_mtu, active_mtu, gid_tbl_len
        uint32_t port_cap_flags, max_msg_sz, bad_pkey_cntr, qkey_viol_cntr
        uint16_t pkey_tbl_len, lid, sm_lid, port_cap_flags2
        uint8_t lmc, max_vl_num, sm_sl, subnet_timeout, init_type_reply
        uint8_t active_width, active_speed, phys_state, link_layer, flags

    struct ibv_gid_halves:  # unnamed in C
        uint64_t subnet_prefix, interface_id

    union ibv_gid:
        uint8_t raw[16]
        ibv_gid_halves halves "global"

    struct ibv_gid_entry:
        ibv_gid gid
        uint32_t gid_index, port_num, gid_type, ndev_ifindex

    struct ibv_pd:
        uint32_t handle

    struct ibv_mr:
        size_t length
        uint32_t handle, lkey, rkey

    struct ibv_comp_channel:
        int fd

    struct ibv_cq:
        int cqe

    struct ibv_wc:
        uint64_t wr_id
        uint32_t status, opcode, vendor_err, byte_len, imm_data, qp_num, src_qp, wc_flags
        uint16_t pkey_index, slid
        uint8_t sl, dlid_path_bits

    struct ibv_grh:
        uint32_t version_tclass_flow
        uint16_t paylen
        uint8_t next_hdr, hop_limit
        ibv_gid sgid, dgid

    struct ibv_global_route:
        ibv_gid dgid
        uint32_t flow_label
        uint8_t sgid_index, hop_limit, traffic_class

    struct ibv_ah_attr:
        ibv_global_route grh
        uint16_t dlid
        uint8_t sl, src_path_bits, static_rate, is_global, port_num

    struct ibv_ah:
        pass

    struct ibv_sge:
        uint64_t addr
        uint32_t length, lkey

    struct ibv_qp_cap:
        uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data

    struct ibv_srq:
        pass

    struct ibv_xrcd:
        pass

    struct ibv_rwq_ind_table:
        pass

    struct ibv_qp_ex:
        pass

    struct ibv_cq_ex:
        pass

    struct ibv_flow:
        pass

    struct ibv_flow_attr:
        pass

    struct ibv_qp_init_attr:
        ibv_qp_cap cap

    struct ibv_rx_hash_conf:
        uint8_t rx_hash_function, rx_hash_key_len
        uint8_t *rx_hash_key
        uint64_t rx_hash_fields_mask

    struct ibv_qp_init_attr_ex:
        void *qp_context
        ibv_cq *send_cq
        ibv_cq *recv_cq
        ibv_srq *srq
        ibv_qp_cap cap
        int qp_type, sq_sig_all
        uint32_t comp_mask, create_flags, source_qpn
        ibv_pd *pd
        ibv_xrcd *xrcd
        uint16_t max_tso_header
        ibv_rwq_ind_table *rwq_ind_tbl
        ibv_rx_hash_conf rx_hash_conf
        uint64_t send_ops_flags

    struct ibv_qp_attr:
        int qp_state, cur_qp_state, path_mtu, path_mig_state
        uint32_t qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags, rate_limit
        ibv_qp_cap cap
        ibv_ah_attr ah_attr, alt_ah_attr
        uint16_t pkey_index, alt_pkey_index
        uint8_t en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer
        uint8_t port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout

    struct ibv_qp:
        uint32_t qp_num
        int state, qp_type

    struct ibv_ece:
        uint32_t vendor_id, options, comp_mask

    struct ibv_qp_rate_limit_attr:
        uint32_t rate_limit, max_burst_sz, comp_mask
        uint16_t typical_pkt_sz

    struct ibv_cq_init_attr_ex:
        uint32_t cqe, comp_vector, comp_mask, flags
        void *cq_context
        ibv_comp_channel *channel
        uint64_t wc_flags
        ibv_pd *parent_domain

    struct ibv_wc_tm_info:
        uint64_t tag
        uint32_t priv

    enum:
        IBV_CQ_ATTR_MODERATE

    struct ibv_moderate_cq:
        uint16_t cq_count, cq_period

    struct ibv_modify_cq_attr:
        uint32_t attr_mask
        ibv_moderate_cq moderate

    struct ibv_poll_cq_attr:
        uint32_t comp_mask

    struct ibv_srq_attr:
        uint32_t max_wr, max_sge, srq_limit

    struct ibv_srq_init_attr:
        pass

    struct ibv_tm_cap:
        uint32_t max_num_tags, max_ops

    struct ibv_srq_init_attr_ex:
        ibv_srq_attr attr
        uint32_t comp_mask
        int srq_type
        ibv_pd *pd
        ibv_xrcd *xrcd
        ibv_cq *cq
        ibv_tm_cap tm_cap

    struct ibv_ops_add:  # unnamed in C
        uint64_t recv_wr_id, tag, mask
        ibv_sge *sg_list
        int num_sge

    struct ibv_ops_tm:  # unnamed in C
        uint32_t unexpected_cnt, handle
        ibv_ops_add add

    struct ibv_ops_wr:
        uint64_t wr_id
        ibv_ops_wr *next
        int opcode, flags
        ibv_ops_tm tm

    struct ibv_xrcd_init_attr:
        uint32_t comp_mask
        int fd, oflags

    struct ibv_mw:
        uint32_t rkey, handle
        int type

    struct ibv_alloc_dm_attr:
        size_t length
        uint32_t log_align_req, comp_mask

    struct ibv_dm:
        uint32_t handle

    struct ibv_parent_domain_init_attr:
        ibv_pd *pd
        uint32_t comp_mask
        void *(*alloc)(ibv_pd *pd, void *pd_context, size_t size, size_t alignment, uint64_t kind) noexcept nogil
        void (*free)(ibv_pd *pd, void *pd_context, void *pointer, uint64_t kind) noexcept nogil
        void *pd_context

    struct ibv_wq:
        uint32_t wq_num, state

    struct ibv_wq_init_attr:
        int wq_type
        uint32_t max_wr, max_sge, comp_mask, create_flags
        ibv_pd *pd
        ibv_cq *cq

    struct ibv_wq_attr:
        uint32_t attr_mask, flags, flags_mask
        int wq_state, curr_wq_state

    struct ibv_rwq_ind_table_init_attr:
        uint32_t log_ind_tbl_size, comp_mask
        ibv_wq **ind_tbl

    struct ibv_clock "timespec":
        long tv_sec, tv_nsec

    struct ibv_values_ex:
        uint32_t comp_mask
        ibv_clock raw_clock

    # Inline functions, which reach the provider through the object.
    int ibv_req_notify_cq(ibv_cq *cq, int solicited_only)
    int ibv_query_rt_values_ex(ibv_context *context, ibv_values_ex *values)
    ibv_pd *ibv_alloc_parent_domain(ibv_context *context, ibv_parent_domain_init_attr *attr)
    int ibv_advise_mr(ibv_pd *pd, int advice, uint32_t flags, ibv_sge *sges, uint32_t count)
    ibv_mw *ibv_alloc_mw(ibv_pd *pd, int kind)
    int ibv_dealloc_mw(ibv_mw *mw)
    uint32_t ibv_inc_rkey(uint32_t rkey)
    ibv_dm *ibv_alloc_dm(ibv_context *context, ibv_alloc_dm_attr *attr)
    int ibv_free_dm(ibv_dm *dm)
    int ibv_memcpy_to_dm(ibv_dm *dm, uint64_t offset, const void *source, size_t length)
    int ibv_memcpy_from_dm(void *target, ibv_dm *dm, uint64_t offset, size_t length)
    ibv_mr *ibv_reg_dm_mr(ibv_pd *pd, ibv_dm *dm, uint64_t offset, size_t length, unsigned int access)
    ibv_cq_ex *ibv_create_cq_ex(ibv_context *context, ibv_cq_init_attr_ex *attr)
    int ibv_modify_cq(ibv_cq *cq, ibv_modify_cq_attr *attr)
    int ibv_get_srq_num(ibv_srq *srq, uint32_t *number)
    ibv_xrcd *ibv_open_xrcd(ibv_context *context, ibv_xrcd_init_attr *attr)
    int ibv_close_xrcd(ibv_xrcd *xrcd)
    int ibv_modify_qp_rate_limit(ibv_qp *qp, ibv_qp_rate_limit_attr *attr)
    ibv_wq *ibv_create_wq(ibv_context *context, ibv_wq_init_attr *attr)
    int ibv_modify_wq(ibv_wq *wq, ibv_wq_attr *attr)
    int ibv_destroy_wq(ibv_wq *wq)
    ibv_rwq_ind_table *ibv_create_rwq_ind_table(ibv_context *context, ibv_rwq_ind_table_init_attr *attr)
    int ibv_destroy_rwq_ind_table(ibv_rwq_ind_table *table)
    ibv_flow *ibv_create_flow(ibv_qp *qp, ibv_flow_attr *attr)
    int ibv_destroy_flow(ibv_flow *flow)
