/* The device, its contexts and its port. */
#include <endian.h>
#include <sys/stat.h>

#include "ethernet/ethernet.h"
#include "memory/memory.h"
#include "transport/transport.h"
#include "verbs/verbs.h"

#define GUID UINT64_C(0x0273686d30000001)	/* locally administered; spells "shm0" */
#define ODP_UD (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_UC (ODP_UD | IBV_ODP_SUPPORT_WRITE)
#define ODP_RC (ODP_UC | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)

/* Vendor libraries look past the end of a device to see whether it is theirs. */
static struct { struct ibv_device ibv; void *provider[32]; } device = {
	.ibv = { .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "shm0", .dev_name = "shm0" },
};

static LIST_HEAD(, context) contexts;
static unsigned closing;	/* no context opens while the last one's thread is being stopped */
CLEAR_ON_FORK(contexts)
CLEAR_ON_FORK(closing)

uint32_t next_handle;

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = calloc(2, sizeof(*list));

	if (list)
		list[0] = &device.ibv;
	if (count)
		*count = list != NULL;
	return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *ibv) { return ibv->name; }
__be64 ibv_get_device_guid(struct ibv_device *ibv) { return htobe64(GUID); }
int ibv_get_device_index(struct ibv_device *ibv) { return -1; /* the kernel gave it none */ }
int ibv_fork_init(void) { return 0; }
enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.fw_ver = "1.0.0", .node_guid = htobe64(GUID), .sys_image_guid = htobe64(GUID),
		.max_mr_size = SIZE_MAX, .page_size_cap = 0xfffff000, .vendor_id = VENDOR_ID,
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
				    IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW |
				    IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_XRC |
				    IBV_DEVICE_MANAGED_FLOW_STEERING,
		.max_qp = MAX_QPS, .max_qp_wr = MAX_WR, .max_sge = MAX_SGE, .max_sge_rd = MAX_SGE,
		.max_cq = MAX_KEYS, .max_cqe = MAX_CQE, .max_mr = MAX_KEYS, .max_mw = MAX_KEYS, .max_pd = MAX_KEYS,
		.max_qp_rd_atom = MAX_RD_ATOMIC, .max_qp_init_rd_atom = MAX_RD_ATOMIC,
		.max_res_rd_atom = MAX_RD_ATOMIC * MAX_QPS, .atomic_cap = IBV_ATOMIC_GLOB,
		.max_mcast_grp = MAX_GROUPS, .max_mcast_qp_attach = MAX_GROUP_QPS,
		.max_total_mcast_qp_attach = MAX_GROUPS * MAX_GROUP_QPS,
		.max_ah = MAX_KEYS, .max_srq = MAX_KEYS, .max_srq_wr = MAX_WR, .max_srq_sge = MAX_SGE,
		.max_pkeys = 1, .local_ca_ack_delay = 15, .phys_port_cnt = 1,
	};
	return 0;
}

/* The caller's headers may be older or newer than ours. */
static int copy_sized(void *to, size_t room, const void *from, size_t size)
{
	memset(to, 0, room);
	memcpy(to, from, MIN(room, size));
	return 0;
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *out, size_t size)
{
	struct ibv_device_attr_ex attr = {
		.completion_timestamp_mask = UINT64_MAX, .hca_core_clock = 1000000 /* kHz */, .phys_port_cnt_ex = 1,
		.odp_caps = { IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT, { ODP_RC, ODP_UC, ODP_UD } },
		.xrc_odp_caps = ODP_RC & ~IBV_ODP_SUPPORT_RECV, .max_dm_size = MAX_DM, .max_wq_type_rq = MAX_QPS,
		.rss_caps = { 1 << IBV_QPT_RAW_PACKET, MAX_KEYS, 1 << MAX_LOG_TABLE, HASH_FIELDS, IBV_RX_HASH_FUNC_TOEPLITZ },
	};

	if (input && input->comp_mask)
		return fail(EINVAL);
	ibv_query_device(context, &attr.orig_attr);
	attr.device_cap_flags_ex = attr.orig_attr.device_cap_flags;
	return copy_sized(out, size, &attr, sizeof(attr));
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *out, size_t size)
{
	static const struct ibv_port_attr attr = {
		.state = IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_4096,
		.gid_tbl_len = GID_SLOTS, .port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = MAX_MESSAGE, .pkey_tbl_len = 1, .max_vl_num = 1,
		.active_width = 2 /* 4X */, .active_speed = 32 /* EDR */, .phys_state = 5 /* link up */,
		.link_layer = IBV_LINK_LAYER_ETHERNET, .flags = IBV_QPF_GRH_REQUIRED,
	};

	return port == 1 ? copy_sized(out, size, &attr, sizeof(attr)) : fail(EINVAL);
}

int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	*speed = 1000;	/* 4X EDR, in units of 100 Mb/s */
	return port == 1 ? 0 : fail(EINVAL);
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, port, (struct ibv_port_attr *)attr, offsetof(struct ibv_port_attr, port_cap_flags2));
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	if (port != 1 || index)
		return fail_minus(EINVAL);
	*pkey = 0xffff;
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	return fail_minus(port != 1 ? EINVAL : pkey != 0xffff ? ENOENT : 0);
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK)
		return fail(EINVAL);
	values->raw_clock = (struct timespec){ .tv_nsec = now_ns() };	/* cycles, as in timestamps */
	return 0;
}

void device_await_close(void)
{
	await_acks(&closing);
}

static struct ibv_context *context_new(int cmd_fd, ino_t family)
{
	struct context *context = calloc(1, sizeof(*context));
	int error = context ? events_open(&context->events) : ENOMEM;

	if (error) {
		free(context);
		return fail_null(error);
	}
	context->verbs = (struct verbs_context){
		.query_port = query_port, .query_device_ex = query_device_ex, .query_rt_values = query_rt_values,
		.create_cq_ex = create_cq_ex, .create_qp_ex = create_qp_ex, .sz = sizeof(context->verbs),
		.alloc_td = alloc_td, .dealloc_td = dealloc_td, .alloc_parent_domain = alloc_parent_domain,
		.advise_mr = advise_mr, .alloc_dm = alloc_dm, .free_dm = free_dm, .reg_dm_mr = reg_dm_mr,
		.open_xrcd = open_xrcd, .close_xrcd = close_xrcd, .create_srq_ex = create_srq_ex, .get_srq_num = get_srq_num,
		.create_wq = create_wq, .modify_wq = modify_wq, .destroy_wq = destroy_wq,
		.create_rwq_ind_table = create_rwq_ind_table, .destroy_rwq_ind_table = destroy_rwq_ind_table,
		.ibv_create_flow = create_flow, .ibv_destroy_flow = destroy_flow,
		.context = {
			.device = &device.ibv, .cmd_fd = cmd_fd, .async_fd = context->events.fd, .num_comp_vectors = 1,
			.mutex = PTHREAD_MUTEX_INITIALIZER, .abi_compat = __VERBS_ABI_IS_EXTENDED,
			.ops = { ._compat_query_device = ibv_query_device, ._compat_query_port = ibv_query_port,
				 .alloc_mw = alloc_mw, .bind_mw = bind_mw, .dealloc_mw = dealloc_mw,
				 .poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send,
				 .post_recv = post_recv, .post_srq_recv = post_srq_recv },
		},
	};
	LOCKED;
	device_await_close();
	context->family = family;
	LIST_INSERT_HEAD(&contexts, context, entry);
	return &context->verbs.context;
}

/* There is no kernel to command. cmd_fd is an unconnected socket: it has an identity, and refuses writes. */
struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	int fd = ibv == &device.ibv ? socket_new() : fail_minus(ENODEV), error;
	struct ibv_context *context;
	struct stat status;

	if (fd < 0)
		return NULL;
	if (!fstat(fd, &status) && (context = context_new(fd, status.st_ino)))
		return context;
	error = errno;
	close(fd);
	return fail_null(error);
}

/* Another process's objects cannot be imported: they live in its memory. */
struct ibv_context *ibv_import_device(int cmd_fd)
{
	struct context *context;
	struct stat status;
	LOCKED;

	if (fstat(cmd_fd, &status))
		return NULL;
	if (!S_ISSOCK(status.st_mode))
		return fail_null(EINVAL);
	LIST_FOREACH(context, &contexts, entry)
		if (context->family == status.st_ino)
			return context_new(cmd_fd, status.st_ino);
	return fail_null(EOPNOTSUPP);
}

int ibv_close_device(struct ibv_context *ibv)
{
	bool last;

	{
		ENTER(ibv, 0);
		/* As in the kernel, what the program left behind stops working and stops answering. */
		for (int i = 0; i < MAX_QPS; i++)
			if (qp_table[i] && qp_table[i]->ibv.context == ibv)
				qp_destroy(qp_table[i]);
		events_close(&context_of(ibv)->events);
		close(ibv->cmd_fd);
		LIST_REMOVE(context_of(ibv), entry);
		free(context_of(ibv));
		closing = last = LIST_EMPTY(&contexts);
	}
	if (last) {
		engine_stop();
		LOCKED;
		acknowledge(&closing, 1);
	}
	return 0;
}
