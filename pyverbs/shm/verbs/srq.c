/* Creating, changing and destroying shared receive queues, plain or XRC. */
#include "memory/memory.h"
#include "verbs/verbs.h"

#define XRC_MASK (IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ)

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct srq *srq;
	ENTER(pd->context, fail_null(EIO));

	if (!init->attr.max_wr || init->attr.max_wr > MAX_WR || init->attr.max_sge > MAX_SGE)
		return fail_null(EINVAL);
	init->attr.max_sge = MAX(init->attr.max_sge, 1);
	srq = calloc(1, sizeof(*srq));
	if (!srq || recv_queue_open(&srq->queue, pd, SRQ_BUFFER, init->attr.max_wr, init->attr.max_sge)) {
		free(srq);
		return fail_null(ENOMEM);
	}
	srq->ibv = (struct ibv_srq){ .context = pd->context, .srq_context = init->srq_context, .pd = pd,
				     .handle = next_handle++ };
	pd_use(pd, 1);
	return &srq->ibv;
}

struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	enum ibv_srq_type type = init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC;
	struct srq *srq;
	ENTER(context, fail_null(EIO));

	if (init->comp_mask & ~XRC_MASK || type > IBV_SRQT_XRC)
		return fail_null(EOPNOTSUPP);
	if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !OWNS(context, init->pd) ||
	    (type == IBV_SRQT_XRC && (init->comp_mask != XRC_MASK || !OWNS(context, init->xrcd) || !OWNS(context, init->cq))))
		return fail_null(EINVAL);
	srq = (struct srq *)ibv_create_srq(init->pd, (struct ibv_srq_init_attr *)init);
	if (srq && type == IBV_SRQT_XRC) {
		srq->xrcd = (struct xrcd *)init->xrcd;
		srq->cq = init->cq;
		xrc_add(srq);
	}
	return (struct ibv_srq *)srq;
}

static int resize(struct srq *srq, uint32_t size)
{
	struct recv_queue resized, spare;
	int error = recv_queue_open(&resized, srq->ibv.pd, SRQ_BUFFER, size, srq->queue.max_sge) ?:
		    size < srq->queue.count ? EINVAL : 0;

	spare = error ? resized : srq->queue;
	if (!error) {
		recv_queue_copy(&resized, &srq->queue);
		srq->queue = resized;
	}
	buffer_free(srq->ibv.pd, spare.slots);
	return error;
}

int ibv_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct srq *srq = (struct srq *)ibv;
	ENTER(ibv->context, fail(EIO));
	uint32_t size = mask & IBV_SRQ_MAX_WR ? attr->max_wr : srq->queue.size;
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->limit;

	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) || !size || size > MAX_WR || limit > size)
		return fail(EINVAL);
	if (size != srq->queue.size && fail(resize(srq, size)))
		return errno;
	if (mask & IBV_SRQ_LIMIT)
		srq->limit = limit;
	return 0;
}

int ibv_query_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr)
{
	struct srq *srq = (struct srq *)ibv;
	ENTER(ibv->context, fail(EIO));

	*attr = (struct ibv_srq_attr){ srq->queue.size, srq->queue.max_sge, srq->limit };
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *ibv)
{
	struct srq *srq = (struct srq *)ibv;
	ENTER(ibv->context, 0);

	if (srq->users)
		return fail(EBUSY);
	if (srq->xrcd)
		xrc_remove(srq);
	events_drop(&context_of(ibv->context)->events, srq);
	await_acks(&srq->unacked);
	buffer_free(ibv->pd, srq->queue.slots);
	pd_use(ibv->pd, -1);
	free(srq);
	return 0;
}
