/* write() on the node: finds a command's handler, and splits its data between the core and the driver. */
#include <stdio.h>
#include "handlers.h"

struct entry {
	command_handler *handler;
	const char *name;
	size_t in_size, out_size;	/* of the core's parts; an extended command states them itself */
};

#define SIZE(type) sizeof(struct ib_uverbs_##type)
#define ANSWERED(number, name, response) [IB_USER_VERBS_CMD_##number] = { name, #name, SIZE(name), SIZE(response##_resp) }
#define PLAIN(number, name) [IB_USER_VERBS_CMD_##number] = { name, #name, SIZE(name), 0 }
#define EXTENDED(number, name) [IB_USER_VERBS_EX_CMD_##number] = { name, #name, 0, 0 }

static const struct entry plain_commands[IB_USER_VERBS_CMD_COMMAND_MASK + 1] = {
	ANSWERED(GET_CONTEXT, get_context, get_context),
	ANSWERED(QUERY_DEVICE, query_device, query_device),
	ANSWERED(QUERY_PORT, query_port, query_port),
	ANSWERED(ALLOC_PD, alloc_pd, alloc_pd),
	PLAIN(DEALLOC_PD, dealloc_pd),
	ANSWERED(OPEN_XRCD, open_xrcd, open_xrcd),
	PLAIN(CLOSE_XRCD, close_xrcd),
	ANSWERED(CREATE_AH, create_ah, create_ah),
	PLAIN(DESTROY_AH, destroy_ah),
	ANSWERED(REG_MR, reg_mr, reg_mr),
	ANSWERED(REREG_MR, rereg_mr, rereg_mr),
	PLAIN(DEREG_MR, dereg_mr),
	ANSWERED(ALLOC_MW, alloc_mw, alloc_mw),
	PLAIN(DEALLOC_MW, dealloc_mw),
	ANSWERED(CREATE_COMP_CHANNEL, create_comp_channel, create_comp_channel),
	ANSWERED(CREATE_CQ, create_cq, create_cq),
	ANSWERED(RESIZE_CQ, resize_cq, resize_cq),
	ANSWERED(DESTROY_CQ, destroy_cq, destroy_cq),
	ANSWERED(CREATE_SRQ, create_srq, create_srq),
	ANSWERED(CREATE_XSRQ, create_xsrq, create_srq),
	PLAIN(MODIFY_SRQ, modify_srq),
	ANSWERED(QUERY_SRQ, query_srq, query_srq),
	ANSWERED(DESTROY_SRQ, destroy_srq, destroy_srq),
	ANSWERED(CREATE_QP, create_qp, create_qp),
	ANSWERED(OPEN_QP, open_qp, create_qp),
	PLAIN(MODIFY_QP, modify_qp),
	ANSWERED(QUERY_QP, query_qp, query_qp),
	ANSWERED(DESTROY_QP, destroy_qp, destroy_qp),
	PLAIN(ATTACH_MCAST, attach_mcast),
	PLAIN(DETACH_MCAST, detach_mcast),
};

static const struct entry extended_commands[IB_USER_VERBS_CMD_COMMAND_MASK + 1] = {
	EXTENDED(QUERY_DEVICE, query_device_ex),
	EXTENDED(CREATE_CQ, create_cq_ex),
	EXTENDED(MODIFY_CQ, modify_cq),
	EXTENDED(CREATE_QP, create_qp_ex),
	EXTENDED(MODIFY_QP, modify_qp_ex),
	EXTENDED(CREATE_WQ, create_wq),
	EXTENDED(MODIFY_WQ, modify_wq),
	EXTENDED(DESTROY_WQ, destroy_wq),
	EXTENDED(CREATE_RWQ_IND_TBL, create_table),
	EXTENDED(DESTROY_RWQ_IND_TBL, destroy_table),
	EXTENDED(CREATE_FLOW, create_flow),
	EXTENDED(DESTROY_FLOW, destroy_flow),
};

enum { PADDING = 512, LARGEST_RESPONSE = 1024 };

struct parts {
	size_t header, in, out, driver_out;
};

static int run(const struct entry *entry, struct command *command, const char *request, struct parts sizes)
{
	uint64_t out[LARGEST_RESPONSE / 8] = { 0 }, driver_out[LARGEST_RESPONSE / 8] = { 0 };
	struct process *process = command->call->process;

	REQUIRE(sizes.header + sizes.in <= command->call->request.size);
	REQUIRE(sizes.out <= LARGEST_RESPONSE && sizes.driver_out <= LARGEST_RESPONSE);
	void *in = memcpy(allocate(sizes.in + PADDING), request + sizes.header, sizes.in);
	command->in = in;
	command->in_size = sizes.in;
	command->driver_in = request + sizes.header + sizes.in;
	command->out = out;
	command->driver_out = driver_out;
	int error = entry->handler(command);
	free(in);
	if (!error && sizes.out && !copy_to_user(process, command->response, out, sizes.out))
		return EFAULT;
	if (!error && sizes.driver_out && !copy_to_user(process, command->response + sizes.out, driver_out, sizes.driver_out))
		return EFAULT;
	return error;
}

static int dispatch(struct context *context, struct call *call, const char *request)
{
	const struct ib_uverbs_cmd_hdr *header = (const void *)request;
	const struct ib_uverbs_ex_cmd_hdr *extension = (const void *)(header + 1);
	bool extended = header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED;
	const struct entry *entry =
		&(extended ? extended_commands : plain_commands)[header->command & IB_USER_VERBS_CMD_COMMAND_MASK];
	/* A plain command that has a response also begins with its address. */
	struct command command = { .call = call, .context = context, .response = extension->response };
	struct parts sizes = { sizeof(*header), entry->in_size, entry->out_size, 0 };

	if (!entry->handler)
		return EOPNOTSUPP;
	REQUIRE(!context->async_events == (entry->handler == get_context));
	if (extended)
		sizes = (struct parts){ sizeof(*header) + sizeof(*extension), header->in_words * 8, header->out_words * 8,
					extension->provider_out_words * 8 };
	else if (header->out_words * 4u < entry->out_size)
		return ENOSPC;
	else if (entry->out_size)
		sizes.driver_out = header->out_words * 4 - entry->out_size;

	driver.run(call->process);	/* firmware is slower than any request that was posted before the command */
	int error = run(entry, &command, request, sizes);
	if (tracing && error != RESTART)
		fprintf(stderr, "kernel: process %d: %s: %s\n", call->process->pid, entry->name, strerror(error));
	return error;
}

int uverbs_write(struct file *file, struct call *call)
{
	size_t size = call->request.size;

	REQUIRE(size >= sizeof(struct ib_uverbs_cmd_hdr) && size <= 8 * UINT16_MAX);
	char *request = allocate(size + PADDING);
	int error = copy_from_user(call->process, request, call->request.address, size) ?
		    dispatch((struct context *)file, call, request) : EFAULT;
	free(request);
	return error;
}
