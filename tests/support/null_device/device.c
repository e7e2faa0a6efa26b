/* The null device's list, queries, protection domains, memory regions and address handles. */
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include "null_device.h"

#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr

#define FIRST_GUID UINT64_C(0x0200000000000100)
#define DEFAULT_PKEY 0xffff

struct null_device null_devices[NULL_DEVICES];
int null_num_devices = 1;
enum ibv_atomic_cap null_atomics = IBV_ATOMIC_HCA;
uint32_t null_vendor;

void null_absent(const char *name)
{
	fprintf(stderr, "the null device does not implement %s\n", name);
	abort();
}

static int index_of(struct ibv_device *device) { return (struct null_device *)device - null_devices; }
static __be64 guid_of(int device, int port) { return htobe64(FIRST_GUID + device * 0x100 + port); }

__attribute__((constructor)) static void power_on(void)
{
	for (int i = 0; i < NULL_DEVICES; i++) {
		struct null_device *null = &null_devices[i];

		null->num_ports = 1;
		null->device.node_type = IBV_NODE_CA;
		null->device.transport_type = IBV_TRANSPORT_IB;
		snprintf(null->device.name, sizeof(null->device.name), "null%d", i);
		for (int p = 0; p < NULL_PORTS; p++) {
			null->ports[p].attr = (struct ibv_port_attr){
				.state = IBV_PORT_ACTIVE, .phys_state = 5, .link_layer = IBV_LINK_LAYER_INFINIBAND,
				.lid = 1 + i * NULL_PORTS + p, .sm_lid = 1, .max_msg_sz = 1u << 30,
				.max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_4096,
				.gid_tbl_len = NULL_GIDS, .pkey_tbl_len = 1,
				.active_width = 2, .active_speed = 32, .max_vl_num = 1,
			};
			null->ports[p].gids[0].gid.global.subnet_prefix = htobe64(UINT64_C(0xfe80) << 48);
			null->ports[p].gids[0].gid.global.interface_id = guid_of(i, p + 1);
		}
	}
}

static struct null_port *find_port(struct ibv_context *context, uint32_t number)
{
	struct null_device *null = (struct null_device *)context->device;

	if (number >= 1 && number <= (uint32_t)null->num_ports)
		return &null->ports[number - 1];
	errno = EINVAL;
	return NULL;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list;

	VERB(NULL);
	list = null_new((NULL_DEVICES + 1) * sizeof(*list));
	for (int i = 0; i < null_num_devices; i++)
		list[i] = &null_devices[i].device;
	if (count)
		*count = null_num_devices;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	INFALLIBLE_VERB();
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	INFALLIBLE_VERB();
	return device->name;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	VERB(0);
	return guid_of(index_of(device), 0);
}

int ibv_get_device_index(struct ibv_device *device)
{
	VERB(-1);
	return index_of(device);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context;
	int fd;

	VERB(NULL);
	if ((fd = eventfd(0, EFD_CLOEXEC)) < 0)
		return NULL;
	context = null_new(sizeof(*context));
	*context = (struct ibv_context){
		.device = device, .ops = null_ops, .cmd_fd = -1, .async_fd = fd, .num_comp_vectors = 1,
	};
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	VERB(-1);
	close(context->async_fd);
	free(context);
	return 0;
}

/* Nothing ever happens to this device. */
int ibv_get_async_event(struct ibv_context *context UNUSED, struct ibv_async_event *event UNUSED)
{
	VERB(-1);
	errno = EAGAIN;
	return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event UNUSED) { INFALLIBLE_VERB(); }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	__be64 guid = guid_of(index_of(context->device), 0);

	VERB(error);
	*attr = (struct ibv_device_attr){
		.fw_ver = "0.0.0", .node_guid = guid, .sys_image_guid = guid, .vendor_id = null_vendor,
		.max_mr_size = UINT64_MAX, .page_size_cap = 4096, .atomic_cap = null_atomics,
		.max_qp = 1 << 16, .max_cq = 1 << 16, .max_mr = 1 << 16, .max_pd = 1 << 16, .max_ah = 1 << 16,
		.max_qp_wr = NULL_DEPTH, .max_cqe = NULL_DEPTH, .max_sge = NULL_SGES, .max_sge_rd = NULL_SGES,
		.max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .max_pkeys = 1,
		.phys_port_cnt = ((struct null_device *)context->device)->num_ports,
	};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *attr)
{
	struct null_port *port;

	VERB(error);
	if (!(port = find_port(context, number)))
		return EINVAL;
	/* The exported call fills the structure as it was before it grew. */
	memcpy(attr, &port->attr, offsetof(struct ibv_port_attr, port_cap_flags2));
	return 0;
}

static int read_gid(struct ibv_context *context, uint32_t number, uint32_t index, struct ibv_gid_entry *entry)
{
	struct null_port *port = find_port(context, number);

	if (!port || index >= NULL_GIDS)
		return errno = EINVAL;
	null_lock();
	*entry = port->gids[index];
	null_unlock();
	entry->gid_index = index;
	entry->port_num = number;
	return entry->gid.global.subnet_prefix || entry->gid.global.interface_id ? 0 : ENODATA;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	VERB(-1);
	if (read_gid(context, port, index, &entry) == EINVAL)
		return -1;
	*gid = entry.gid;
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t entry_size UNUSED)
{
	VERB(error);
	return flags ? EINVAL : read_gid(context, port, index, entry);
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t room,
			     uint32_t flags, size_t entry_size UNUSED)
{
	struct ibv_gid_entry entry;
	size_t count = 0;

	VERB(-error);
	if (flags)
		return -EINVAL;
	for (uint32_t port = 1; port <= NULL_PORTS; port++)
		for (uint32_t index = 0; index < NULL_GIDS; index++) {
			if (read_gid(context, port, index, &entry))
				continue;
			if (count == room)
				return -EINVAL;
			entries[count++] = entry;
		}
	return count;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	VERB(-1);
	if (!find_port(context, port) || index) {
		errno = EINVAL;
		return -1;
	}
	*pkey = DEFAULT_PKEY;
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
	VERB(-1);
	if (find_port(context, port) && pkey == DEFAULT_PKEY)
		return 0;
	errno = ENOENT;
	return -1;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd;

	VERB(NULL);
	pd = null_new(sizeof(*pd));
	*pd = (struct ibv_pd){ .context = context, .handle = null_next_number() };
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	VERB(error);
	free(pd);
	return 0;
}

static struct ibv_mr *new_mr(struct ibv_pd *pd, void *addr, size_t length, unsigned int access)
{
	struct ibv_mr *mr = null_new(sizeof(*mr));
	uint32_t key = null_next_number() | (access & IBV_ACCESS_REMOTE_WRITE ? NULL_REMOTE_WRITE_KEY : 0);

	*mr = (struct ibv_mr){
		.context = pd->context, .pd = pd, .addr = addr, .length = length,
		.handle = key, .lkey = key, .rkey = key,
	};
	return mr;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	VERB(NULL);
	return new_mr(pd, addr, length, access);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova UNUSED,
				unsigned int access)
{
	VERB(NULL);
	return new_mr(pd, addr, length, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	VERB(error);
	free(mr);
	return 0;
}

static struct ibv_ah *new_ah(struct ibv_pd *pd, uint8_t port)
{
	struct ibv_ah *ah;

	null_trust(port - 1u, NULL_PORTS - 1);
	if (!find_port(pd->context, port))
		return NULL;
	ah = null_new(sizeof(*ah));
	*ah = (struct ibv_ah){ .context = pd->context, .pd = pd, .handle = null_next_number() };
	return ah;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	VERB(NULL);
	return new_ah(pd, attr->port_num);
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc UNUSED, struct ibv_grh *grh UNUSED,
				     uint8_t port)
{
	VERB(NULL);
	return new_ah(pd, port);
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	VERB(error);
	free(ah);
	return 0;
}

/* What a provider without these answers. */
int ibv_query_ece(struct ibv_qp *qp UNUSED, struct ibv_ece *ece UNUSED) { return EOPNOTSUPP; }

int ibv_rereg_mr(struct ibv_mr *mr UNUSED, int flags UNUSED, struct ibv_pd *pd UNUSED, void *address UNUSED,
		 size_t length UNUSED, int access UNUSED)
{
	errno = EOPNOTSUPP;
	return IBV_REREG_MR_ERR_CMD;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd UNUSED, uint64_t offset UNUSED, size_t length UNUSED,
				 uint64_t iova UNUSED, int fd UNUSED, int access UNUSED)
{
	errno = EOPNOTSUPP;
	return NULL;
}

struct ibv_pd *ibv_import_pd(struct ibv_context *context UNUSED, uint32_t handle UNUSED)
{
	errno = EOPNOTSUPP;
	return NULL;
}
