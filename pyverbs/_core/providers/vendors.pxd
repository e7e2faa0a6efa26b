# vendors.h, and the values in it that the core acts on. pyverbs.providers has the public constants.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libibverbs cimport *
from mlx5dv cimport mlx5dv_clock_info

cdef enum:
    EFA_HAS_READ = 1
    EFA_HAS_RNR_RETRY = 2
    EFA_HAS_WRITE = 8
    EFA_QP_FLAGS = 3
    EFA_QP_INLINE_WRITE = 2
    EFA_WR_HINTS = 1
    MLX5_QP_FLAGS_GIVEN = 1
    MLX5_QP_DC = 2
    MLX5_QP_SEND_OPS_GIVEN = 4
    MLX5_QP_STREAMS = 8
    MLX5_QP_NO_SCATTER = 8
    MLX5_QP_SCATTER = 16
    MLX5_DCT = 1
    MLX5_DCI = 2

cdef extern from "providers/vendors.h" nogil:
    enum:
        PV_EFA_WC_SGID, PV_EFA_WC_UNSOLICITED

    struct pv_efadv_device_attr:
        uint64_t comp_mask
        uint32_t max_sq_wr, max_rq_wr, device_caps, max_rdma_size
        uint16_t max_sq_sge, max_rq_sge, inline_buf_size, inline_buf_size_ex

    struct pv_efadv_ah_attr:
        uint64_t comp_mask
        uint16_t ahn

    struct pv_efadv_mr_attr:
        uint64_t comp_mask
        uint16_t ic_id_validity, recv_ic_id, rdma_read_ic_id, rdma_recv_ic_id

    struct pv_efadv_sq_depth_attr:
        uint64_t comp_mask
        uint32_t flags, max_send_sge, max_rdma_sge, max_inline_data

    struct pv_efadv_rq_depth_attr:
        uint64_t comp_mask
        uint32_t max_recv_sge

    struct pv_efadv_qp_init_attr:
        uint64_t comp_mask, wr_flags
        uint32_t driver_qp_type
        uint16_t flags
        uint8_t sl

    struct pv_efadv_cq_init_attr:
        uint64_t comp_mask, wc_flags

    struct pv_efadv_qp
    struct pv_efadv_cq
    struct pv_mlx5dv_qp_ex

    struct pv_mlx5dv_caps:  # the members of all its groups, which have no names in C
        uint32_t max_num, supported_format, sw_parsing_offloads, supported_qpts, flags, value, mask
        uint32_t min_single_stride_log_num_of_bytes, max_single_stride_log_num_of_bytes
        uint32_t min_single_wqe_log_num_of_strides, max_single_wqe_log_num_of_strides
        uint32_t max_log_num_concurent, max_log_num_errored, max_rc, max_xrc, max_dct, max_ud, max_uc
        uint32_t failed_selftests, crypto_engines, wrapped_import_method, log_max_num_deks

    struct pv_mlx5dv_context:
        uint8_t version, num_lag_ports
        uint32_t tunnel_offloads_caps, max_dynamic_bfregs, flow_action_flags, dc_odp_caps
        uint64_t flags, comp_mask, max_clock_info_update_nsec, max_wr_memcpy_length, max_dc_rd_atom, max_dc_init_rd_atom
        pv_mlx5dv_caps cqe_comp_caps, sw_parsing_caps, striding_rq_caps, dci_streams_caps, crypto_caps
        pv_mlx5dv_caps ooo_recv_wrs_caps

    struct pv_mlx5dv_context_attr:
        uint32_t flags
        uint64_t comp_mask

    struct pv_mlx5dv_port:
        uint64_t flags, vport_steering_icm_rx, vport_steering_icm_tx
        uint16_t vport, vport_vhca_id, esw_owner_vhca_id
        pv_mlx5dv_caps reg_c0

    struct pv_mlx5dv_cq_init_attr:
        uint64_t comp_mask
        uint8_t cqe_comp_res_format
        uint32_t flags
        uint16_t cqe_size

    struct pv_mlx5dv_dci_streams:
        uint8_t log_num_concurent, log_num_errored

    struct pv_mlx5dv_dc_init_attr:
        uint32_t dc_type
        uint64_t dct_access_key
        pv_mlx5dv_dci_streams dci_streams

    struct pv_mlx5dv_qp_init_attr:
        uint64_t comp_mask, send_ops_flags
        uint32_t create_flags
        pv_mlx5dv_dc_init_attr dc_init_attr

    struct pv_vendor:
        int (*efadv_query_device)(ibv_context *, pv_efadv_device_attr *, uint32_t) nogil
        int (*efadv_query_ah)(ibv_ah *, pv_efadv_ah_attr *, uint32_t) nogil
        int (*efadv_query_mr)(ibv_mr *, pv_efadv_mr_attr *, uint32_t) nogil
        int (*efadv_get_max_sq_depth)(ibv_context *, pv_efadv_sq_depth_attr *, uint32_t) nogil
        int (*efadv_get_max_rq_depth)(ibv_context *, pv_efadv_rq_depth_attr *, uint32_t) nogil
        ibv_qp *(*efadv_create_qp_ex)(ibv_context *, ibv_qp_init_attr_ex *, pv_efadv_qp_init_attr *, uint32_t) nogil
        ibv_cq_ex *(*efadv_create_cq)(ibv_context *, ibv_cq_init_attr_ex *, pv_efadv_cq_init_attr *, uint32_t) nogil
        pv_efadv_qp *(*efadv_qp_from_ibv_qp_ex)(ibv_qp_ex *) nogil
        pv_efadv_cq *(*efadv_cq_from_ibv_cq_ex)(ibv_cq_ex *) nogil
        ibv_context *(*mlx5dv_open_device)(ibv_device *, pv_mlx5dv_context_attr *) nogil
        int (*mlx5dv_query_device)(ibv_context *, pv_mlx5dv_context *) nogil
        int (*_mlx5dv_query_port)(ibv_context *, uint32_t, pv_mlx5dv_port *, size_t) nogil
        int (*mlx5dv_get_clock_info)(ibv_context *, mlx5dv_clock_info *) nogil
        int (*mlx5dv_get_data_direct_sysfs_path)(ibv_context *, char *, size_t) nogil
        int (*mlx5dv_reserved_qpn_alloc)(ibv_context *, uint32_t *) nogil
        int (*mlx5dv_reserved_qpn_dealloc)(ibv_context *, uint32_t) nogil
        ibv_cq_ex *(*mlx5dv_create_cq)(ibv_context *, ibv_cq_init_attr_ex *, pv_mlx5dv_cq_init_attr *) nogil
        ibv_qp *(*mlx5dv_create_qp)(ibv_context *, ibv_qp_init_attr_ex *, pv_mlx5dv_qp_init_attr *) nogil
        pv_mlx5dv_qp_ex *(*mlx5dv_qp_ex_from_ibv_qp_ex)(ibv_qp_ex *) nogil
        int (*mlx5dv_query_qp_lag_port)(ibv_qp *, uint8_t *, uint8_t *) nogil
        int (*mlx5dv_modify_qp_lag_port)(ibv_qp *, uint8_t) nogil
        int (*mlx5dv_modify_qp_udp_sport)(ibv_qp *, uint16_t) nogil
        int (*mlx5dv_dci_stream_id_reset)(ibv_qp *, uint16_t) nogil
        int (*mlx5dv_map_ah_to_qp)(ibv_ah *, uint32_t) nogil

    void pv_bind_vendor(pv_vendor *table, const ibv_context *context)
