/* Contexts, and what they can ask about the device. */
#include <net/if.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include "handlers.h"

static int map(struct file *file, struct call *call)
{
	return driver.mmap((struct context *)file, call);
}

static void release(struct file *file)
{
	struct context *context = (struct context *)file;

	objects_destroy_all(context);
	file_release(context->async_events);
}

void uverbs_open(struct call *call)
{
	static const struct file_operations operations = { uverbs_write, uverbs_ioctl, map, release };
	struct context *context = file_open(call, sizeof(*context), &operations);

	list_init(&context->objects);
}

int get_context(struct command *command)
{
	OUT(get_context);
	int error = driver.alloc_context(command);

	if (error)
		return error;
	out->num_comp_vectors = driver.comp_vectors;
	command->context->async_events = file_hold(file_open(command->call, sizeof(struct file), NULL));
	command->call->reply.address = command->response + offsetof(typeof(*out), async_fd);
	return 0;
}

int query_device_ex(struct command *command)
{
	IN(ex_query_device);

	REQUIRE(!in->comp_mask && !in->reserved);
	return query_device(command);
}

/* The plain command copies out only the first part of this. */
int query_device(struct command *command)
{
	OUT(ex_query_device);

	driver.query_device(command, out);
	out->response_length = command->response_length;
	out->base.node_guid = out->base.sys_image_guid = htobe64(driver.guid);
	out->base.max_pkeys = port.pkey_table_length;
	out->base.phys_port_cnt = 1;
	return 0;
}

int query_port(struct command *command)
{
	IN(query_port);
	OUT(query_port);

	REQUIRE(in->port_num == PORT);
	driver.query_port(out);
	out->state = IBV_PORT_ACTIVE;
	out->phys_state = 5;	/* LinkUp */
	if (!driver.own_fabric)
		out->link_layer = port.ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
	out->lid = port.lid;
	out->active_mtu = port.mtu;
	out->gid_tbl_len = port.gid_table_length;
	out->pkey_tbl_len = port.pkey_table_length;
	return 0;
}

static struct ib_uverbs_gid_entry gid_entry(unsigned index)
{
	struct ib_uverbs_gid_entry entry = {
		.gid_index = index, .port_num = PORT, .gid_type = port.gids[index].type,
		.netdev_ifindex = port.ethernet ? if_nametoindex("lo") : 0,
	};

	memcpy(entry.gid, &port.gids[index].gid, sizeof(entry.gid));
	return entry;
}

int query_gid_entry(struct method *method)
{
	uint64_t index = method_value(method, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);

	REQUIRE(method_value(method, UVERBS_ATTR_QUERY_GID_ENTRY_PORT) == PORT && index < port.gid_table_length);
	REQUIRE(!method_value(method, UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS));
	if (index >= port.gid_count)
		return ENODATA;
	struct ib_uverbs_gid_entry entry = gid_entry(index);
	return method_output(method, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, &entry, sizeof(entry));
}

int query_gid_table(struct method *method)
{
	struct ib_uverbs_gid_entry entries[COUNT(port.gids)];
	uint64_t count = port.gid_count;

	REQUIRE(method_value(method, UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE) == sizeof(*entries));
	REQUIRE(!method_value(method, UVERBS_ATTR_QUERY_GID_TABLE_FLAGS));
	REQUIRE(method_attribute(method, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES)->len >= count * sizeof(*entries));
	for (unsigned i = 0; i < count; i++)
		entries[i] = gid_entry(i);
	return method_output(method, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, entries, count * sizeof(*entries)) ?:
	       method_output(method, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, &count, sizeof(count));
}
