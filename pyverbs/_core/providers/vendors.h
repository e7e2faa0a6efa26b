/* The ABI of libefa and libmlx5, as far as it is bound, and their functions as tables.
 *
 * It is written out here so that a build against any release's headers reaches the newest library.
 * tests/core/providers/test_abi.py holds it to the headers. */
#ifndef PV_VENDORS_H
#define PV_VENDORS_H

#include <dlfcn.h>
#include <stdbool.h>
#include <infiniband/verbs.h>

struct pv_efadv_device_attr {
	uint64_t comp_mask;
	uint32_t max_sq_wr, max_rq_wr;
	uint16_t max_sq_sge, max_rq_sge, inline_buf_size, inline_buf_size_ex;
	uint32_t device_caps, max_rdma_size;
};

struct pv_efadv_ah_attr {
	uint64_t comp_mask;
	uint16_t ahn;
};

struct pv_efadv_mr_attr {
	uint64_t comp_mask;
	uint16_t ic_id_validity, recv_ic_id, rdma_read_ic_id, rdma_recv_ic_id;
};

struct pv_efadv_sq_depth_attr {
	uint64_t comp_mask;
	uint32_t flags, max_send_sge, max_rdma_sge, max_inline_data;
};

struct pv_efadv_rq_depth_attr {
	uint64_t comp_mask;
	uint32_t max_recv_sge;
};

struct pv_efadv_qp_init_attr {
	uint64_t comp_mask;
	uint32_t driver_qp_type;
	uint16_t flags;
	uint8_t sl;
	uint64_t wr_flags;
};

enum { PV_EFA_WC_SGID = 1, PV_EFA_WC_UNSOLICITED = 2 };

struct pv_efadv_cq_init_attr {
	uint64_t comp_mask, wc_flags;
};

struct pv_efadv_qp {
	uint64_t comp_mask;
	void (*wr_set_processing_hints)(struct pv_efadv_qp *qp, uint32_t hints);
};

struct pv_efadv_cq {
	uint64_t comp_mask;
	int (*wc_read_sgid)(struct pv_efadv_cq *cq, union ibv_gid *sgid);
	bool (*wc_is_unsolicited)(struct pv_efadv_cq *cq);
};

struct pv_mlx5dv_context {
	uint8_t version;
	uint64_t flags, comp_mask;
	struct { uint32_t max_num, supported_format; } cqe_comp_caps;
	struct { uint32_t sw_parsing_offloads, supported_qpts; } sw_parsing_caps;
	struct {
		uint32_t min_single_stride_log_num_of_bytes, max_single_stride_log_num_of_bytes;
		uint32_t min_single_wqe_log_num_of_strides, max_single_wqe_log_num_of_strides, supported_qpts;
	} striding_rq_caps;
	uint32_t tunnel_offloads_caps, max_dynamic_bfregs;
	uint64_t max_clock_info_update_nsec;
	uint32_t flow_action_flags, dc_odp_caps;
	void *hca_core_clock;
	uint8_t num_lag_ports;
	uint64_t sig_caps[2];
	struct { uint8_t max_log_num_concurent, max_log_num_errored; } dci_streams_caps;
	size_t max_wr_memcpy_length;
	struct {
		uint16_t failed_selftests;
		uint8_t crypto_engines, wrapped_import_method, log_max_num_deks;
		uint32_t flags;
	} crypto_caps;
	uint64_t max_dc_rd_atom, max_dc_init_rd_atom;
	uint32_t reg_c0[2];
	struct { uint32_t max_rc, max_xrc, max_dct, max_ud, max_uc; } ooo_recv_wrs_caps;
};

struct pv_mlx5dv_context_attr {
	uint32_t flags;
	uint64_t comp_mask;
	void *fds;
};

struct pv_mlx5dv_port {
	uint64_t flags;
	uint16_t vport, vport_vhca_id, esw_owner_vhca_id;
	uint64_t vport_steering_icm_rx, vport_steering_icm_tx;
	struct { uint32_t value, mask; } reg_c0;
};

struct pv_mlx5dv_cq_init_attr {
	uint64_t comp_mask;
	uint8_t cqe_comp_res_format;
	uint32_t flags;
	uint16_t cqe_size;
};

struct pv_mlx5dv_dci_streams {
	uint8_t log_num_concurent, log_num_errored;
};

struct pv_mlx5dv_dc_init_attr {
	uint32_t dc_type;
	union {
		uint64_t dct_access_key;
		struct pv_mlx5dv_dci_streams dci_streams;
	};
};

struct pv_mlx5dv_qp_init_attr {
	uint64_t comp_mask;
	uint32_t create_flags;
	struct pv_mlx5dv_dc_init_attr dc_init_attr;
	uint64_t send_ops_flags;
};

struct pv_mlx5dv_qp_ex {
	uint64_t comp_mask;
	void (*wr_set_dc_addr)(struct pv_mlx5dv_qp_ex *qp, struct ibv_ah *ah, uint32_t dctn, uint64_t key);
	void *left_out[8];
	void (*wr_set_dc_addr_stream)(struct pv_mlx5dv_qp_ex *qp, struct ibv_ah *ah, uint32_t dctn, uint64_t key,
				      uint16_t stream);
};

struct mlx5dv_clock_info;

#define PV_VENDOR_VERBS(X) \
	X(int, efadv_query_device, struct ibv_context *, struct pv_efadv_device_attr *, uint32_t) \
	X(int, efadv_query_ah, struct ibv_ah *, struct pv_efadv_ah_attr *, uint32_t) \
	X(int, efadv_query_mr, struct ibv_mr *, struct pv_efadv_mr_attr *, uint32_t) \
	X(int, efadv_get_max_sq_depth, struct ibv_context *, struct pv_efadv_sq_depth_attr *, uint32_t) \
	X(int, efadv_get_max_rq_depth, struct ibv_context *, struct pv_efadv_rq_depth_attr *, uint32_t) \
	X(struct ibv_qp *, efadv_create_qp_ex, struct ibv_context *, struct ibv_qp_init_attr_ex *, \
	  struct pv_efadv_qp_init_attr *, uint32_t) \
	X(struct ibv_cq_ex *, efadv_create_cq, struct ibv_context *, struct ibv_cq_init_attr_ex *, \
	  struct pv_efadv_cq_init_attr *, uint32_t) \
	X(struct pv_efadv_qp *, efadv_qp_from_ibv_qp_ex, struct ibv_qp_ex *) \
	X(struct pv_efadv_cq *, efadv_cq_from_ibv_cq_ex, struct ibv_cq_ex *) \
	X(struct ibv_context *, mlx5dv_open_device, struct ibv_device *, struct pv_mlx5dv_context_attr *) \
	X(int, mlx5dv_query_device, struct ibv_context *, struct pv_mlx5dv_context *) \
	X(int, _mlx5dv_query_port, struct ibv_context *, uint32_t, struct pv_mlx5dv_port *, size_t) \
	X(int, mlx5dv_get_clock_info, struct ibv_context *, struct mlx5dv_clock_info *) \
	X(int, mlx5dv_get_data_direct_sysfs_path, struct ibv_context *, char *, size_t) \
	X(int, mlx5dv_reserved_qpn_alloc, struct ibv_context *, uint32_t *) \
	X(int, mlx5dv_reserved_qpn_dealloc, struct ibv_context *, uint32_t) \
	X(struct ibv_cq_ex *, mlx5dv_create_cq, struct ibv_context *, struct ibv_cq_init_attr_ex *, \
	  struct pv_mlx5dv_cq_init_attr *) \
	X(struct ibv_qp *, mlx5dv_create_qp, struct ibv_context *, struct ibv_qp_init_attr_ex *, \
	  struct pv_mlx5dv_qp_init_attr *) \
	X(struct pv_mlx5dv_qp_ex *, mlx5dv_qp_ex_from_ibv_qp_ex, struct ibv_qp_ex *) \
	X(int, mlx5dv_query_qp_lag_port, struct ibv_qp *, uint8_t *, uint8_t *) \
	X(int, mlx5dv_modify_qp_lag_port, struct ibv_qp *, uint8_t) \
	X(int, mlx5dv_modify_qp_udp_sport, struct ibv_qp *, uint16_t) \
	X(int, mlx5dv_dci_stream_id_reset, struct ibv_qp *, uint16_t) \
	X(int, mlx5dv_map_ah_to_qp, struct ibv_ah *, uint32_t)

#define PV_VENDOR_SLOT(result, name, ...) result (*name)(__VA_ARGS__);
struct pv_vendor { PV_VENDOR_VERBS(PV_VENDOR_SLOT) };

/* From the provider that drives this context, which libibverbs has loaded, and from no other copy of it.
 * Another vendor's functions stay NULL, as do those that the library is too old for. */
static inline void pv_bind_vendor(struct pv_vendor *table, const struct ibv_context *context)
{
	Dl_info provider;
	void *library = dladdr((void *)context->ops.poll_cq, &provider) ?
			dlopen(provider.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;

	if (!library)
		return;
#define PV_VENDOR_BIND(result, name, ...) table->name = (__typeof__(table->name))dlsym(library, #name);
	PV_VENDOR_VERBS(PV_VENDOR_BIND)
	dlclose(library);
}

#endif
