/* Verbs that came after rdma-core 44, under names of our own, so that a build against any headers reaches them. */
#ifndef PV_NEWER_H
#define PV_NEWER_H

#include <infiniband/verbs.h>

struct pv_dmah_init_attr {
	uint32_t comp_mask, cpu_id;
	uint8_t ph, tph_mem_type;
};

struct pv_mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah, *buf;
};

#define PV_UNDECLARED_VERBS(X) \
	X(ibv_alloc_dmah, void *, struct ibv_context *, struct pv_dmah_init_attr *) \
	X(ibv_dealloc_dmah, int, void *) \
	X(ibv_reg_mr_ex, struct ibv_mr *, struct ibv_pd *, struct pv_mr_init_attr *) \
	X(ibv_alloc_buf, void *, struct ibv_pd *, size_t, void **) \
	X(ibv_free_buf, void, void *) \
	X(ibv_reg_buf_mr, struct ibv_mr *, struct ibv_pd *, void *, void *, size_t, int) \
	X(ibv_export_buf_dmabuf_fd, int, void *) \
	X(ibv_dm_export_dmabuf_fd, int, struct ibv_dm *) \
	X(ibv_query_port_speed, int, struct ibv_context *, uint32_t, uint64_t *)

#endif
