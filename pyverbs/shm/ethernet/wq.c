/* Work queues. Each is the receiving half of a raw packet QP that the program never sees. */
#include "ethernet/ethernet.h"
#include "transport/transport.h"

static const enum ibv_qp_state qp_states[] = {
	[IBV_WQS_RESET] = IBV_QPS_INIT,	/* takes receives, but no frames */
	[IBV_WQS_RDY] = IBV_QPS_RTR,
	[IBV_WQS_ERR] = IBV_QPS_ERR,
};

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_recv(&((struct wq *)wq)->qp->ibv, wr, bad);
}

struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *init)
{
	struct wq *wq;
	struct qp *qp;
	ENTER(context, fail_null(EIO));

	if (init->comp_mask & ~IBV_WQ_INIT_ATTR_FLAGS || (init->comp_mask && init->create_flags))
		return fail_null(EOPNOTSUPP);
	if (init->wq_type != IBV_WQT_RQ || !init->max_wr)
		return fail_null(EINVAL);
	qp = (struct qp *)create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.send_cq = init->cq, .recv_cq = init->cq, .cap = { .max_recv_wr = init->max_wr, .max_recv_sge = init->max_sge },
		.qp_type = IBV_QPT_RAW_PACKET, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = init->pd });
	if (!qp)
		return NULL;
	if (!(qp->wq = wq = calloc(1, sizeof(*wq)))) {
		qp_destroy(qp);
		return fail_null(ENOMEM);
	}
	qp->attr.qp_state = qp_states[IBV_WQS_RESET];
	wq->qp = qp;
	wq->ibv = (struct ibv_wq){ .context = context, .pd = init->pd, .cq = init->cq, .wq_num = qp->ibv.qp_num,
				   .handle = qp->ibv.handle, .post_recv = post_wq_recv };
	return &wq->ibv;
}

int modify_wq(struct ibv_wq *ibv, struct ibv_wq_attr *attr)
{
	ENTER(ibv->context, fail(EIO));
	struct qp *qp = ((struct wq *)ibv)->qp;
	enum ibv_wq_state from, to;

	if (attr->attr_mask >= IBV_WQ_ATTR_RESERVED || (attr->attr_mask & IBV_WQ_ATTR_FLAGS && attr->flags & attr->flags_mask))
		return fail(EOPNOTSUPP);
	progress();
	for (from = IBV_WQS_RESET; qp_states[from] != qp->attr.qp_state;)
		from++;
	to = attr->attr_mask & IBV_WQ_ATTR_STATE ? attr->wq_state : from;
	if (!attr->attr_mask || (attr->attr_mask & IBV_WQ_ATTR_CURR_STATE && attr->curr_wq_state != from) ||
	    to > IBV_WQS_ERR || (from == IBV_WQS_ERR && to == IBV_WQS_RDY))
		return fail(EINVAL);
	if (to == IBV_WQS_ERR)
		qp_fail(qp);
	else if (to == IBV_WQS_RESET && from != to)
		qp_discard(qp);
	qp->attr.qp_state = qp_states[to];
	ibv->state = to;
	return 0;
}

int destroy_wq(struct ibv_wq *wq)
{
	ENTER(wq->context, 0);

	if (((struct wq *)wq)->users)
		return fail(EBUSY);
	qp_destroy(((struct wq *)wq)->qp);
	return 0;
}
