/* Finds a command's handler, and splits its data between the core and the driver. */
#include <stdio.h>
#include "handlers.h"

/* Of the core's request or response: what a caller must have, and what this kernel knows. */
struct extent {
	size_t least, known;
};

struct entry {
	command_handler *handler;
	const char *name;
	size_t verb;	/* the offset in `driver` of what the command needs */
	struct extent in, out;
};

#define WHOLE(type) { sizeof(struct ib_uverbs_##type), sizeof(struct ib_uverbs_##type) }
#define END_OF(type, field) (offsetof(struct ib_uverbs_##type, field) + sizeof(((struct ib_uverbs_##type *)0)->field))
#define UP_TO(type, field) { END_OF(type, field), sizeof(struct ib_uverbs_##type) }
#define WITH_LIST(type) { sizeof(struct ib_uverbs_##type), SIZE_MAX }
#define NOTHING { 0, 0 }

#define ENTRY(name, verb, ...) { name, #name, offsetof(struct driver, verb), __VA_ARGS__ }
#define ANSWERED(number, name, verb, response) \
	[IB_USER_VERBS_CMD_##number] = ENTRY(name, verb, WHOLE(name), WHOLE(response##_resp))
#define PLAIN(number, name, verb) [IB_USER_VERBS_CMD_##number] = ENTRY(name, verb, WHOLE(name), NOTHING)
#define EXTENDED(number, ...) [IB_USER_VERBS_EX_CMD_##number] = ENTRY(__VA_ARGS__)

static const struct entry plain_commands[IB_USER_VERBS_CMD_COMMAND_MASK + 1] = {
	ANSWERED(GET_CONTEXT, get_context, alloc_context, get_context),
	ANSWERED(QUERY_DEVICE, query_device, query_device, query_device),
	ANSWERED(QUERY_PORT, query_port, query_port, query_port),
	ANSWERED(ALLOC_PD, alloc_pd, alloc_pd, alloc_pd),
	PLAIN(DEALLOC_PD, dealloc_pd, alloc_pd),
	ANSWERED(OPEN_XRCD, open_xrcd, alloc_xrcd, open_xrcd),
	PLAIN(CLOSE_XRCD, close_xrcd, alloc_xrcd),
	ANSWERED(CREATE_AH, create_ah, create_ah, create_ah),
	PLAIN(DESTROY_AH, destroy_ah, create_ah),
	ANSWERED(REG_MR, reg_mr, alloc_pd, reg_mr),
	ANSWERED(REREG_MR, rereg_mr, alloc_pd, rereg_mr),
	PLAIN(DEREG_MR, dereg_mr, alloc_pd),
	ANSWERED(ALLOC_MW, alloc_mw, alloc_mw, alloc_mw),
	PLAIN(DEALLOC_MW, dealloc_mw, alloc_mw),
	ANSWERED(CREATE_COMP_CHANNEL, create_comp_channel, create_cq, create_comp_channel),
	ANSWERED(CREATE_CQ, create_cq, create_cq, create_cq),
	ANSWERED(RESIZE_CQ, resize_cq, resize_cq, resize_cq),
	ANSWERED(DESTROY_CQ, destroy_cq, create_cq, destroy_cq),
	ANSWERED(CREATE_SRQ, create_srq, create_srq, create_srq),
	ANSWERED(CREATE_XSRQ, create_xsrq, create_srq, create_srq),
	PLAIN(MODIFY_SRQ, modify_srq, modify_srq),
	ANSWERED(QUERY_SRQ, query_srq, query_srq, query_srq),
	ANSWERED(DESTROY_SRQ, destroy_srq, create_srq, destroy_srq),
	ANSWERED(CREATE_QP, create_qp, create_qp, create_qp),
	ANSWERED(OPEN_QP, open_qp, alloc_xrcd, create_qp),
	PLAIN(MODIFY_QP, modify_qp, modify_qp),
	ANSWERED(QUERY_QP, query_qp, query_qp, query_qp),
	ANSWERED(DESTROY_QP, destroy_qp, create_qp, destroy_qp),
	PLAIN(ATTACH_MCAST, attach_mcast, create_qp),
	PLAIN(DETACH_MCAST, detach_mcast, create_qp),
};

static const struct entry extended_commands[IB_USER_VERBS_CMD_COMMAND_MASK + 1] = {
	EXTENDED(QUERY_DEVICE, query_device_ex, query_device, WHOLE(ex_query_device),
		 UP_TO(ex_query_device_resp, response_length)),
	EXTENDED(CREATE_CQ, create_cq_ex, create_cq, WHOLE(ex_create_cq), WHOLE(ex_create_cq_resp)),
	EXTENDED(MODIFY_CQ, modify_cq, modify_cq, WHOLE(ex_modify_cq), NOTHING),
	EXTENDED(CREATE_QP, create_qp_ex, create_qp, UP_TO(ex_create_qp, comp_mask), WHOLE(ex_create_qp_resp)),
	EXTENDED(MODIFY_QP, modify_qp_ex, modify_qp, UP_TO(ex_modify_qp, base), WHOLE(ex_modify_qp_resp)),
	EXTENDED(CREATE_WQ, create_wq, create_wq, UP_TO(ex_create_wq, max_sge), WHOLE(ex_create_wq_resp)),
	EXTENDED(MODIFY_WQ, modify_wq, modify_wq, UP_TO(ex_modify_wq, curr_wq_state), NOTHING),
	EXTENDED(DESTROY_WQ, destroy_wq, create_wq, WHOLE(ex_destroy_wq), WHOLE(ex_destroy_wq_resp)),
	EXTENDED(CREATE_RWQ_IND_TBL, create_table, create_table, WITH_LIST(ex_create_rwq_ind_table),
		 WHOLE(ex_create_rwq_ind_table_resp)),
	EXTENDED(DESTROY_RWQ_IND_TBL, destroy_table, create_table, WHOLE(ex_destroy_rwq_ind_table), NOTHING),
	EXTENDED(CREATE_FLOW, create_flow, create_flow, WITH_LIST(create_flow), WHOLE(create_flow_resp)),
	EXTENDED(DESTROY_FLOW, destroy_flow, create_flow, WHOLE(destroy_flow), NOTHING),
};

static const struct entry *entry_for(uint32_t number)
{
	const struct entry *table = number & IB_USER_VERBS_CMD_FLAG_EXTENDED ? extended_commands : plain_commands;
	const struct entry *entry = &table[number & IB_USER_VERBS_CMD_COMMAND_MASK];

	return entry->handler && *(void *const *)((const char *)&driver + entry->verb) ? entry : NULL;
}

/* Where the four parts of a command lie in the caller's memory. */
enum { CORE_IN, DRIVER_IN, CORE_OUT, DRIVER_OUT, PARTS };
struct part {
	uint64_t address, size;
};

static int call_handler(const struct entry *entry, struct command *command, const struct part *parts,
			char *const *copies)
{
	struct process *process = command->call->process;

	for (int i = CORE_IN; i <= DRIVER_IN; i++)
		if (parts[i].size && !copy_from_user(process, copies[i], parts[i].address, parts[i].size))
			return EFAULT;
	for (size_t at = entry->in.known; at < parts[CORE_IN].size; at++)
		if (copies[CORE_IN][at])	/* a newer library asks for something */
			return EOPNOTSUPP;
	REQUIRE(!command->context->async_events == (entry->handler == get_context));
	int error = entry->handler(command);
	for (int i = CORE_OUT; !error && i <= DRIVER_OUT; i++)
		if (parts[i].size && !copy_to_user(process, parts[i].address, copies[i], parts[i].size))
			return EFAULT;
	return error;
}

static int run(const struct entry *entry, struct context *context, struct call *call, const struct part *parts)
{
	enum { PADDING = 512 };	/* more than any structure that a handler reads or fills */
	char *copies[PARTS];

	if (parts[CORE_IN].size < entry->in.least || parts[CORE_OUT].size < entry->out.least)
		return ENOSPC;
	for (int i = 0; i < PARTS; i++)
		copies[i] = allocate(parts[i].size + PADDING);
	struct command command = {
		.call = call,
		.context = context,
		.in = copies[CORE_IN],
		.in_size = parts[CORE_IN].size,
		.driver_in = copies[DRIVER_IN],
		.out = copies[CORE_OUT],
		.driver_out = copies[DRIVER_OUT],
		.response = parts[CORE_OUT].address,
		.response_length = MIN(parts[CORE_OUT].size, entry->out.known),
	};
	int error = call_handler(entry, &command, parts, copies);
	for (int i = 0; i < PARTS; i++)
		free(copies[i]);
	if (tracing && error != RESTART)
		fprintf(stderr, "kernel: process %d: %s: %s\n", call->process->pid, entry->name, strerror(error));
	return error;
}

static struct part part_in(struct method *method, uint16_t id)
{
	const struct ib_uverbs_attr *attribute = method_attribute(method, id);
	uint64_t inline_at = method->call->request.address + ((char *)&attribute->data - (char *)method->header);

	return (struct part){ attribute->len > sizeof(attribute->data) ? attribute->data : inline_at, attribute->len };
}

static struct part part_out(struct method *method, uint16_t id)
{
	const struct ib_uverbs_attr *attribute = method_attribute(method, id);

	return (struct part){ attribute->data, attribute->len };
}

int invoke_write(struct method *method)
{
	const struct entry *entry = entry_for(method_value(method, UVERBS_ATTR_WRITE_CMD));
	const struct part parts[PARTS] = {
		[CORE_IN] = part_in(method, UVERBS_ATTR_CORE_IN),
		[DRIVER_IN] = part_in(method, UVERBS_ATTR_UHW_IN),
		[CORE_OUT] = part_out(method, UVERBS_ATTR_CORE_OUT),
		[DRIVER_OUT] = part_out(method, UVERBS_ATTR_UHW_OUT),
	};

	return entry ? run(entry, method->context, method->call, parts) : EOPNOTSUPP;
}

int uverbs_write(struct file *file, struct call *call)
{
	struct {
		struct ib_uverbs_cmd_hdr plain;
		/* A plain command that has a response also begins with its address. */
		struct ib_uverbs_ex_cmd_hdr extended;
	} header = { 0 };
	uint64_t size = call->request.size, header_size = sizeof(header.plain), out_size;
	struct part parts[PARTS];

	REQUIRE(size >= header_size);
	if (!copy_from_user(call->process, &header, call->request.address, MIN(size, sizeof(header))))
		return EFAULT;
	const struct entry *entry = entry_for(header.plain.command);
	if (!entry)
		return EOPNOTSUPP;
	if (header.plain.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) {
		header_size = sizeof(header);
		out_size = 8 * (header.plain.out_words + header.extended.provider_out_words);
		parts[CORE_IN].size = 8 * header.plain.in_words;
		parts[CORE_OUT].size = 8 * header.plain.out_words;
		REQUIRE(size == header_size + parts[CORE_IN].size + 8 * header.extended.provider_in_words);
		REQUIRE(!header.extended.cmd_hdr_reserved && !header.extended.response == !out_size);
	} else {
		out_size = entry->out.known ? 4 * header.plain.out_words : 0;
		parts[CORE_IN].size = MIN(size - header_size, entry->in.known);
		parts[CORE_OUT].size = MIN(out_size, entry->out.known);
		REQUIRE(size == 4 * header.plain.in_words);
	}
	parts[CORE_IN].address = call->request.address + header_size;
	parts[CORE_OUT].address = header.extended.response;
	parts[DRIVER_IN] =
		(struct part){ parts[CORE_IN].address + parts[CORE_IN].size, size - header_size - parts[CORE_IN].size };
	parts[DRIVER_OUT] =
		(struct part){ parts[CORE_OUT].address + parts[CORE_OUT].size, out_size - parts[CORE_OUT].size };
	driver.run(call->process);
	return run(entry, (struct context *)file, call, parts);
}
