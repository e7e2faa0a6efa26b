/* Creating, querying and destroying queue pairs. */
#include "shm.h"

#define UD_OPS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define UC_OPS (UD_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | \
		IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV)
#define RC_OPS (UC_OPS | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | \
		IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)

/* These flags are 1 << opcode. */
static uint64_t ops_of(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC ? RC_OPS : type == IBV_QPT_UC ? UC_OPS : type == IBV_QPT_UD ? UD_OPS : 0;
}

struct qp *qp_find(uint32_t qpn)
{
	return qpn >> QP_BITS == self.node ? self.qps[qpn % MAX_QPS] : NULL;
}

static int check_init(struct ibv_context *context, const struct ibv_qp_init_attr_ex *init)
{
	const struct ibv_qp_cap *cap = &init->cap;
	uint32_t mask = init->comp_mask, flags = init->qp_type == IBV_QPT_UD ? IBV_QP_CREATE_BLOCK_SELF_MCAST_LB : 0;

	if (!ops_of(init->qp_type) ||
	    mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
	    (mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && init->create_flags & ~flags) ||
	    (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && init->send_ops_flags & ~ops_of(init->qp_type)))
		return EOPNOTSUPP;
	if (!(mask & IBV_QP_INIT_ATTR_PD) || !init->pd || init->pd->context != context || !init->send_cq ||
	    init->send_cq->context != context || !init->recv_cq || init->recv_cq->context != context ||
	    (init->srq && init->srq->context != context))
		return EINVAL;
	if (cap->max_send_wr > MAX_WR || cap->max_send_sge > MAX_SGE || cap->max_inline_data > MAX_INLINE ||
	    (!init->srq && (cap->max_recv_wr > MAX_WR || cap->max_recv_sge > MAX_SGE)))
		return EINVAL;
	return 0;
}

static int open_queues(struct qp *qp)
{
	struct ibv_qp_cap *cap = &qp->attr.cap;
	uint32_t recv_sge = qp->ibv.srq ? ((struct srq *)qp->ibv.srq)->queue.max_sge : cap->max_recv_sge;

	if (qp->ibv.srq)
		cap->max_recv_wr = cap->max_recv_sge = 0;
	cap->max_inline_data = MAX(roundup(cap->max_inline_data, 16), cap->max_send_sge * sizeof(struct ibv_sge));
	qp->sq.stride = sizeof(struct send) + cap->max_inline_data;
	while (qp->sq.mask + 1 < cap->max_send_wr)
		qp->sq.mask = 2 * qp->sq.mask + 1;
	qp->sq.slots = calloc(qp->sq.mask + 1, qp->sq.stride);
	qp->rx.recv = malloc(sizeof(struct recv) + recv_sge * sizeof(struct ibv_sge));
	return qp->sq.slots && qp->rx.recv ? recv_queue_open(&qp->rq, cap->max_recv_wr, cap->max_recv_sge) : ENOMEM;
}

static int assign_number(struct qp *qp)
{
	for (int i = 0; i < MAX_QPS; i++) {
		unsigned index = ++self.qp_cursor % MAX_QPS;

		if (!self.qps[index]) {
			self.qps[index] = qp;
			qp->ibv.qp_num = self.node << QP_BITS | index;
			return 0;
		}
	}
	return ENOMEM;
}

static void count_uses(struct ibv_qp *qp, int change)
{
	((struct pd *)qp->pd)->users += change;
	((struct cq *)qp->send_cq)->users += change;
	((struct cq *)qp->recv_cq)->users += change;
	if (qp->srq)
		((struct srq *)qp->srq)->users += change;
}

static void qp_free(struct qp *qp)
{
	free(qp->sq.slots);
	free(qp->rq.slots);
	free(qp->rx.recv);
	free(qp->staged.slots);
	free(qp);
}

struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	ENTER(context, fail_null(EIO));
	int error = check_init(context, init) ?: engine_start();
	struct qp *qp;

	if (error || !(qp = calloc(1, sizeof(*qp))))
		return fail_null(error ?: ENOMEM);
	qp->ibv = (struct ibv_qp){
		.context = context, .qp_context = init->qp_context, .pd = init->pd, .send_cq = init->send_cq,
		.recv_cq = init->recv_cq, .srq = init->srq, .handle = self.handles++, .qp_type = init->qp_type,
	};
	qp->attr.cap = init->cap;
	qp->signal_all = init->sq_sig_all;
	qp->send_ops = ops_of(init->qp_type);
	qp->create_flags = init->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? init->create_flags : 0;
	error = open_queues(qp);
	if (!error && init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		error = builders_open(qp);
	if (error || (error = assign_number(qp))) {
		qp_free(qp);
		return fail_null(error);
	}
	count_uses(&qp->ibv, 1);
	init->cap = qp->attr.cap;
	return &qp->ibv;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex ex = {
		init->qp_context, init->send_cq, init->recv_cq, init->srq, init->cap, init->qp_type, init->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd,
	};
	struct ibv_qp *qp = create_qp_ex(pd->context, &ex);

	init->cap = ex.cap;
	return qp;
}

int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	struct qp *qp = (struct qp *)ibv;
	ENTER(ibv->context, fail(EIO));

	*attr = qp->attr;
	attr->cur_qp_state = attr->qp_state;
	*init = (struct ibv_qp_init_attr){ ibv->qp_context, ibv->send_cq, ibv->recv_cq, ibv->srq, attr->cap,
					   ibv->qp_type, qp->signal_all };
	if (mask & IBV_QP_STATE && ibv->state != attr->qp_state)
		ibv->state = attr->qp_state;
	return 0;
}

/* Only the last byte of a message is ordered after the rest. */
int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	return 0;
}

void qp_destroy(struct qp *qp)
{
	groups_release(qp);
	qp_reset(qp);
	self.qps[qp->ibv.qp_num % MAX_QPS] = NULL;
	events_drop(&context_of(qp->ibv.context)->events, qp);
	await_acks(&qp->unacked);
	count_uses(&qp->ibv, -1);
	qp_free(qp);
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
	ENTER(ibv->context, 0);

	if (((struct qp *)ibv)->groups)
		return fail(EBUSY);
	qp_destroy((struct qp *)ibv);
	return 0;
}
