/* libibverbs and librdmacm as tables of functions, filled at run time.
 *
 * The extension imports no symbol of either. The few inline functions of verbs.h that call an
 * exported one are therefore written again here, over the table. */
#ifndef PV_LOADER_H
#define PV_LOADER_H

#include <dlfcn.h>
#include <stdbool.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include "base/newer.h"

#undef ibv_query_port
#undef ibv_reg_mr

#define PV_VERBS(X) \
	X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_get_device_guid) \
	X(ibv_open_device) X(ibv_close_device) X(ibv_get_async_event) X(ibv_ack_async_event) \
	X(ibv_query_device) X(ibv_query_port) X(ibv_query_gid) X(ibv_query_pkey) \
	X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr) X(ibv_dereg_mr) \
	X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) X(ibv_get_cq_event) X(ibv_ack_cq_events) \
	X(ibv_create_cq) X(ibv_resize_cq) X(ibv_destroy_cq) \
	X(ibv_create_qp) X(ibv_modify_qp) X(ibv_query_qp) X(ibv_destroy_qp) \
	X(ibv_create_ah) X(ibv_create_ah_from_wc) X(ibv_destroy_ah) \
	X(ibv_create_srq) X(ibv_modify_srq) X(ibv_query_srq) X(ibv_destroy_srq) \
	X(ibv_attach_mcast) X(ibv_detach_mcast) X(ibv_rereg_mr) X(ibv_fork_init)

/* Older libraries lack these. They stay NULL, and the call that needs one says so. */
#define PV_NEWER_VERBS(X) \
	X(ibv_get_device_index) X(ibv_get_pkey_index) X(ibv_reg_mr_iova2) \
	X(_ibv_query_gid_ex) X(_ibv_query_gid_table) X(ibv_is_fork_initialized) X(ibv_reg_dmabuf_mr) \
	X(ibv_qp_to_qp_ex) X(ibv_set_ece) X(ibv_query_ece) X(ibv_query_qp_data_in_order) \
	X(ibv_import_device) X(ibv_import_pd) X(ibv_import_mr) X(ibv_import_dm) \
	X(ibv_unimport_pd) X(ibv_unimport_mr) X(ibv_unimport_dm)

#define PV_CM(X) \
	X(rdma_get_devices) X(rdma_free_devices) X(rdma_create_event_channel) X(rdma_destroy_event_channel) \
	X(rdma_get_cm_event) X(rdma_ack_cm_event) X(rdma_create_id) X(rdma_destroy_id) X(rdma_migrate_id) \
	X(rdma_bind_addr) X(rdma_resolve_addr) X(rdma_resolve_route) X(rdma_set_option) X(rdma_init_qp_attr) \
	X(rdma_listen) X(rdma_connect) X(rdma_accept) X(rdma_reject) X(rdma_establish) X(rdma_notify) \
	X(rdma_disconnect) X(rdma_join_multicast_ex) X(rdma_leave_multicast) X(rdma_freeaddrinfo)

/* Older headers lack these two. */
int rdma_resolve_addrinfo(struct rdma_cm_id *, const char *, const char *, const struct rdma_addrinfo *);
int rdma_query_addrinfo(struct rdma_cm_id *, struct rdma_addrinfo **);
#define PV_NEWER_CM(X) X(rdma_set_local_ece) X(rdma_get_remote_ece) X(rdma_resolve_addrinfo) X(rdma_query_addrinfo)

#define PV_SLOT(name) __typeof__(name) *name;
#define PV_TYPED_SLOT(name, result, ...) result (*name)(__VA_ARGS__);
struct pv_verbs { PV_VERBS(PV_SLOT) PV_NEWER_VERBS(PV_SLOT) PV_UNDECLARED_VERBS(PV_TYPED_SLOT) };
struct pv_cm { PV_CM(PV_SLOT) PV_NEWER_CM(PV_SLOT) };

#define PV_BIND(name, ...) table->name = (__typeof__(table->name))dlsym(library, #name);
#define PV_REQUIRE(name) PV_BIND(name) if (!table->name) return #name;

/* Both return the first required symbol that the library lacks, or NULL. */
static inline const char *pv_bind_verbs(struct pv_verbs *table, void *library)
{
	PV_VERBS(PV_REQUIRE)
	PV_NEWER_VERBS(PV_BIND)
	PV_UNDECLARED_VERBS(PV_BIND)
	return NULL;
}

static inline const char *pv_bind_cm(struct pv_cm *table, void *library)
{
	PV_CM(PV_REQUIRE)
	PV_NEWER_CM(PV_BIND)
	return NULL;
}

static inline int pv_query_port(const struct pv_verbs *verbs, struct ibv_context *context, uint8_t port,
				struct ibv_port_attr *attr, size_t size)
{
	struct verbs_context *extended = verbs_get_ctx_op(context, query_port);

	memset(attr, 0, size);
	if (extended)
		return extended->query_port(context, port, attr, size);
	return verbs->ibv_query_port(context, port, (struct _compat_ibv_port_attr *)attr);
}

static inline int pv_query_device_ex(const struct pv_verbs *verbs, struct ibv_context *context,
				     struct ibv_device_attr_ex *attr)
{
	struct verbs_context *extended = verbs_get_ctx_op(context, query_device_ex);
	int error = extended ? extended->query_device_ex(context, NULL, attr, sizeof(*attr)) : EOPNOTSUPP;

	if (error != EOPNOTSUPP && error != ENOSYS)
		return error;
	memset(attr, 0, sizeof(*attr));
	return verbs->ibv_query_device(context, &attr->orig_attr);
}

static inline struct ibv_qp *pv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct verbs_context *extended = verbs_get_ctx_op(context, create_qp_ex);

	errno = EOPNOTSUPP;
	return extended ? extended->create_qp_ex(context, attr) : NULL;
}

static inline struct ibv_srq *pv_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	struct verbs_context *extended = verbs_get_ctx_op(context, create_srq_ex);

	errno = EOPNOTSUPP;
	return extended ? extended->create_srq_ex(context, attr) : NULL;
}

/* Whether the library has extended verbs at all. If not, it is what lacks a feature. */
static inline bool pv_has_extensions(struct ibv_context *context) { return verbs_get_ctx(context); }

#endif
