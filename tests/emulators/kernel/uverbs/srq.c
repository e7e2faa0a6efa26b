/* Shared receive queues. */
#include "handlers.h"

static int make_srq(struct command *command, const struct ib_uverbs_create_xsrq *in)
{
	OUT(create_srq);
	struct object *pd = FIND(in->pd_handle, PD);
	struct cq *cq = in->srq_type == IBV_SRQT_BASIC ? NULL : FIND(in->cq_handle, CQ);
	struct xrcd *xrcd = in->srq_type == IBV_SRQT_XRC ? FIND(in->xrcd_handle, XRCD) : NULL;

	REQUIRE(pd && (cq || in->srq_type == IBV_SRQT_BASIC) && (xrcd || in->srq_type != IBV_SRQT_XRC));
	struct srq *srq = NEW(SRQ);
	srq->object.user_handle = in->user_handle;
	srq->type = in->srq_type;
	srq->pd = object_hold(&srq->object, pd);
	srq->cq = object_hold(&srq->object, cq);
	srq->xrc_domain = object_hold(&srq->object, xrcd) ? xrcd->domain : 0;
	out->srq_handle = out->srqn = srq->object.handle;
	out->max_wr = in->max_wr;
	out->max_sge = in->max_sge;
	return object_commit(&srq->object, driver.create_srq(command, srq, in));
}

int create_srq(struct command *command)
{
	IN(create_srq);

	return make_srq(command, &(struct ib_uverbs_create_xsrq){
		.user_handle = in->user_handle, .srq_type = IBV_SRQT_BASIC, .pd_handle = in->pd_handle,
		.max_wr = in->max_wr, .max_sge = in->max_sge, .srq_limit = in->srq_limit,
	});
}

int create_xsrq(struct command *command)
{
	return make_srq(command, command->in);
}

int modify_srq(struct command *command)
{
	IN(modify_srq);
	struct srq *srq = FIND(in->srq_handle, SRQ);

	return srq ? driver.modify_srq(srq, in) : EINVAL;
}

int query_srq(struct command *command)
{
	IN(query_srq);
	struct srq *srq = FIND(in->srq_handle, SRQ);

	REQUIRE(srq);
	driver.query_srq(srq, command->out);
	return 0;
}

int destroy_srq(struct command *command)
{
	IN(destroy_srq);
	OUT(destroy_srq);

	return object_destroy(command->context, in->srq_handle, SRQ, &out->events_reported);
}
