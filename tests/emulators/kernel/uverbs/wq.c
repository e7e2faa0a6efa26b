/* Work queues, and the indirection tables that spread packets over them. */
#include "handlers.h"

int create_wq(struct command *command)
{
	IN(ex_create_wq);
	OUT(ex_create_wq);
	struct object *pd = FIND(in->pd_handle, PD);
	struct cq *cq = FIND(in->cq_handle, CQ);

	REQUIRE(pd && cq && !in->comp_mask && in->wq_type == IBV_WQT_RQ);
	struct wq *wq = NEW(WQ);
	wq->object.user_handle = in->user_handle;
	wq->pd = object_hold(&wq->object, pd);
	wq->cq = object_hold(&wq->object, cq);
	*out = (struct ib_uverbs_ex_create_wq_resp){
		.response_length = command->response_length, .wq_handle = wq->object.handle, .wqn = wq->object.handle,
		.max_wr = in->max_wr, .max_sge = in->max_sge,
	};
	return object_commit(&wq->object, driver.create_wq(command, wq, in));
}

int modify_wq(struct command *command)
{
	struct ib_uverbs_ex_modify_wq in = *(const struct ib_uverbs_ex_modify_wq *)command->in;
	struct wq *wq = FIND(in.wq_handle, WQ);

	REQUIRE(wq && in.attr_mask && in.attr_mask < IBV_WQ_ATTR_RESERVED);
	if (!(in.attr_mask & IBV_WQ_ATTR_CURR_STATE))
		in.curr_wq_state = wq->state;
	if (!(in.attr_mask & IBV_WQ_ATTR_STATE))
		in.wq_state = in.curr_wq_state;
	REQUIRE(in.curr_wq_state <= IBV_WQS_ERR && in.wq_state <= IBV_WQS_ERR);
	int error = driver.modify_wq(wq, &in);
	if (error)
		return error;
	wq->state = in.wq_state;
	driver.run(wq->object.process);
	return 0;
}

int destroy_wq(struct command *command)
{
	IN(ex_destroy_wq);
	OUT(ex_destroy_wq);

	out->response_length = command->response_length;
	return object_destroy(command->context, in->wq_handle, WQ, &out->events_reported);
}

int create_table(struct command *command)
{
	IN(ex_create_rwq_ind_table);
	OUT(ex_create_rwq_ind_table);

	REQUIRE(!in->comp_mask && in->log_ind_tbl_size <= IB_USER_VERBS_MAX_LOG_IND_TBL_SIZE);
	size_t count = 1u << in->log_ind_tbl_size;
	REQUIRE(command->in_size >= sizeof(*in) + count * sizeof(*in->wq_handles));
	struct table *table = NEW(TABLE);
	for (size_t i = 0; i < count; i++)
		if (!object_hold(&table->object, FIND(in->wq_handles[i], WQ)))
			return object_commit(&table->object, EINVAL);
	out->response_length = command->response_length;
	out->ind_tbl_handle = out->ind_tbl_num = table->object.handle;
	return object_commit(&table->object, driver.create_table(table));
}

int destroy_table(struct command *command)
{
	IN(ex_destroy_rwq_ind_table);

	return object_destroy(command->context, in->ind_tbl_handle, TABLE, NULL);
}
