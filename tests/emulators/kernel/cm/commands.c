/* write() on /dev/infiniband/rdma_cm. The commands that librdmacm needs only on kernels without AF_IB are left out. */
#include <stdio.h>
#include "cm.h"

enum { NO_ID = -1, NO_RESPONSE = -1 };

struct entry {
	cm_handler *handler;
	const char *name;
	int id_at, response_at;		/* offsets in the request */
	bool needs_device;
};

#define AT(type, field) offsetof(struct rdma_ucm_##type, field)
#define COMMAND(number, name, ...) [RDMA_USER_CM_CMD_##number] = { name, #name, __VA_ARGS__ }

static const struct entry commands[] = {
	COMMAND(CREATE_ID, cm_create_id, NO_ID, AT(create_id, response), false),
	COMMAND(DESTROY_ID, cm_destroy_id, AT(destroy_id, id), AT(destroy_id, response), false),
	COMMAND(MIGRATE_ID, cm_migrate_id, NO_ID, AT(migrate_id, response), false),
	COMMAND(SET_OPTION, cm_set_option, AT(set_option, id), NO_RESPONSE, false),
	COMMAND(GET_EVENT, cm_get_event, NO_ID, AT(get_event, response), false),
	COMMAND(BIND, cm_bind, AT(bind, id), NO_RESPONSE, false),
	COMMAND(LISTEN, cm_listen, AT(listen, id), NO_RESPONSE, false),
	COMMAND(RESOLVE_ADDR, cm_resolve_addr, AT(resolve_addr, id), NO_RESPONSE, false),
	COMMAND(RESOLVE_ROUTE, cm_resolve_route, AT(resolve_route, id), NO_RESPONSE, true),
	COMMAND(QUERY, cm_query, AT(query, id), AT(query, response), false),
	COMMAND(INIT_QP_ATTR, cm_init_qp_attr, AT(init_qp_attr, id), AT(init_qp_attr, response), true),
	COMMAND(CONNECT, cm_connect, AT(connect, id), NO_RESPONSE, true),
	COMMAND(ACCEPT, cm_accept, AT(accept, id), NO_RESPONSE, true),
	COMMAND(REJECT, cm_reject, AT(reject, id), NO_RESPONSE, true),
	COMMAND(DISCONNECT, cm_disconnect, AT(disconnect, id), NO_RESPONSE, true),
	COMMAND(NOTIFY, cm_notify, AT(notify, id), NO_RESPONSE, false),
	COMMAND(JOIN_MCAST, cm_join, AT(join_mcast, id), AT(join_mcast, response), true),
	COMMAND(LEAVE_MCAST, cm_leave, NO_ID, AT(destroy_id, response), false),
};

static int run(const struct entry *entry, struct cm_command *command, size_t out_size)
{
	if (entry->id_at != NO_ID) {
		if (!(command->id = id_numbered(*(const uint32_t *)(command->in + entry->id_at))))
			return ENOENT;
		REQUIRE(command->id->channel == command->channel && (command->id->has_device || !entry->needs_device));
	}
	int error = entry->handler(command);
	if (error || entry->response_at == NO_RESPONSE)
		return error;
	uint64_t response = *(const uint64_t *)(command->in + entry->response_at);
	return copy_to_user(command->call->process, response, command->out, out_size) ? 0 : EFAULT;
}

static int write_command(struct file *file, struct call *call)
{
	struct {
		struct rdma_ucm_cmd_hdr header;
		uint64_t in[64];
	} request = { 0 };
	uint64_t out[64] = { 0 };

	REQUIRE(call->request.size >= sizeof(request.header) && call->request.size <= sizeof(request));
	if (!copy_from_user(call->process, &request, call->request.address, call->request.size))
		return EFAULT;
	REQUIRE(request.header.cmd < COUNT(commands) && request.header.out <= sizeof(out));
	const struct entry *entry = &commands[request.header.cmd];
	if (!entry->handler)
		return ENOSYS;
	struct cm_command command = { .call = call, .channel = (struct channel *)file, .in = request.in, .out = out };
	int error = run(entry, &command, request.header.out);
	if (tracing && error != RESTART)
		fprintf(stderr, "kernel: process %d: %s: %s\n", call->process->pid, entry->name, strerror(error));
	return error;
}

static void release(struct file *file)
{
	struct channel *channel = (struct channel *)file;

	while (!list_is_empty(&channel->ids))
		id_destroy(OWNER(channel->ids.next, struct id, link));
}

void cm_open(struct call *call)
{
	static const struct file_operations operations = { .write = write_command, .release = release };
	struct channel *channel = file_open(call, sizeof(*channel), &operations);

	list_init(&channel->ids);
	list_init(&channel->events);
}
