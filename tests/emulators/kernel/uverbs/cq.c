/* Completion queues and their channels. */
#include "handlers.h"

int create_comp_channel(struct command *command)
{
	file_open(command->call, sizeof(struct file), NULL);
	command->call->reply.address = command->response + offsetof(struct ib_uverbs_create_comp_channel_resp, fd);
	return 0;
}

static int make_cq(struct command *command, const struct ib_uverbs_ex_create_cq *in)
{
	OUT(ex_create_cq);
	struct file *channel =
		in->comp_channel < 0 ? NULL : file_of_descriptor(command->call->process, in->comp_channel);

	if (in->comp_channel >= 0 && (!channel || channel->operations))
		return EBADF;
	REQUIRE(in->comp_vector < driver.comp_vectors && !in->comp_mask);
	struct cq *cq = NEW(CQ);
	cq->object.user_handle = in->user_handle;
	cq->channel = channel ? file_hold(channel) : NULL;
	cq->entries = in->cqe;
	int error = driver.create_cq(command, cq, in->flags);
	out->base.cq_handle = cq->object.handle;
	out->base.cqe = cq->entries;
	out->response_length = command->response_length;
	return object_commit(&cq->object, error);
}

int create_cq(struct command *command)
{
	IN(create_cq);

	return make_cq(command, &(struct ib_uverbs_ex_create_cq){
					.user_handle = in->user_handle,
					.cqe = in->cqe,
					.comp_vector = in->comp_vector,
					.comp_channel = in->comp_channel,
				});
}

int create_cq_ex(struct command *command)
{
	return make_cq(command, command->in);
}

int modify_cq(struct command *command)
{
	IN(ex_modify_cq);
	struct cq *cq = FIND(in->cq_handle, CQ);

	REQUIRE(cq && in->attr_mask);
	return in->attr_mask == IBV_CQ_ATTR_MODERATE ? driver.modify_cq(cq, in->attr) : EOPNOTSUPP;
}

int resize_cq(struct command *command)
{
	IN(resize_cq);
	OUT(resize_cq);
	struct cq *cq = FIND(in->cq_handle, CQ);

	REQUIRE(cq);
	int error = driver.resize_cq(command, cq, in->cqe);
	out->cqe = cq->entries;
	return error;
}

int destroy_cq(struct command *command)
{
	IN(destroy_cq);
	OUT(destroy_cq);
	struct cq *cq = FIND(in->cq_handle, CQ);

	if (cq && !cq->object.users)
		out->comp_events_reported = withdraw_completion_events(cq);
	return object_destroy(command->context, in->cq_handle, CQ, &out->async_events_reported);
}
