/* Creating, querying and destroying queue pairs. */
#include "ethernet/ethernet.h"
#include "memory/memory.h"
#include "transport/transport.h"
#include "verbs/verbs.h"

#define UD_OPS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define UC_OPS (UD_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | \
		IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV)
#define RC_OPS (UC_OPS | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | \
		IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD)
#define RSS_MASK (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)
#define COMMON_MASK (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

static const struct qp_type {
	uint32_t mask, create_flags;
	uint64_t ops;	/* each is 1 << opcode */
	bool receives;	/* on a queue of its own, or its SRQ */
} qp_types[] = {
	[IBV_QPT_RC] = { COMMON_MASK, 0, RC_OPS, true },
	[IBV_QPT_UC] = { COMMON_MASK, 0, UC_OPS, true },
	[IBV_QPT_UD] = { COMMON_MASK, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, UD_OPS, true },
	[IBV_QPT_RAW_PACKET] = { COMMON_MASK | RSS_MASK, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, IBV_QP_EX_WITH_SEND, true },
	[IBV_QPT_XRC_SEND] = { COMMON_MASK | IBV_QP_INIT_ATTR_XRCD, 0, RC_OPS, false },
	[IBV_QPT_XRC_RECV] = { COMMON_MASK | IBV_QP_INIT_ATTR_XRCD, 0, 0, false },
};

struct qp *qp_table[MAX_QPS];
CLEAR_ON_FORK(qp_table)

struct qp *qp_find(uint32_t qpn)
{
	return qpn >> QP_BITS == self.number ? qp_table[qpn % MAX_QPS] : NULL;
}

/* Checks the request, and gives `qp` the parts of it that its type uses. */
static int take_init(struct qp *qp, struct ibv_context *context, const struct ibv_qp_init_attr_ex *init)
{
	const struct qp_type *type = &qp_types[init->qp_type < ARRAY_SIZE(qp_types) ? init->qp_type : 0];
	uint32_t mask = init->comp_mask;
	bool sends = type->ops && !(mask & RSS_MASK), receives = type->receives && !(mask & RSS_MASK);
	struct ibv_qp_cap *cap = &qp->attr.cap;
	struct ibv_qp *ibv = &qp->ibv;

	qp->create_flags = mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? init->create_flags : 0;
	if (!type->mask || mask & ~type->mask || qp->create_flags & ~type->create_flags ||
	    (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && init->send_ops_flags & ~type->ops))
		return EOPNOTSUPP;
	*ibv = (struct ibv_qp){
		.context = context, .qp_context = init->qp_context, .handle = next_handle++, .qp_type = init->qp_type,
		.send_cq = sends ? init->send_cq : NULL, .recv_cq = receives ? init->recv_cq : NULL,
		.srq = receives ? init->srq : NULL,
	};
	if (init->qp_type == IBV_QPT_XRC_RECV && mask & IBV_QP_INIT_ATTR_XRCD && OWNS(context, init->xrcd))
		qp->xrcd = (struct xrcd *)init->xrcd;
	else if (init->qp_type != IBV_QPT_XRC_RECV && mask & IBV_QP_INIT_ATTR_PD && OWNS(context, init->pd))
		ibv->pd = init->pd;
	else
		return EINVAL;
	if ((sends && !OWNS(context, ibv->send_cq)) || (receives && !OWNS(context, ibv->recv_cq)) ||
	    (ibv->srq && (ibv->srq->context != context || ((struct srq *)ibv->srq)->xrcd)) ||
	    (mask & RSS_MASK && (mask & RSS_MASK) != RSS_MASK))
		return EINVAL;
	if (sends)
		*cap = init->cap;
	if (!receives || ibv->srq)
		cap->max_recv_wr = cap->max_recv_sge = 0;
	if (MAX(cap->max_send_wr, cap->max_recv_wr) > MAX_WR || MAX(cap->max_send_sge, cap->max_recv_sge) > MAX_SGE ||
	    cap->max_inline_data > MAX_INLINE)
		return EINVAL;
	qp->signal_all = init->sq_sig_all;
	qp->send_ops = type->ops;
	qp->ece_options = ECE_OPTIONS;
	qp->rx.pd = ibv->pd;
	qp->rx.cq = ibv->recv_cq;
	qp->rx.srq = (struct srq *)ibv->srq;
	return mask & RSS_MASK ? rss_open(qp, init->rwq_ind_tbl, &init->rx_hash_conf) : 0;
}

static int open_queues(struct qp *qp)
{
	struct ibv_qp_cap *cap = &qp->attr.cap;
	uint32_t recv_sge = qp->xrcd ? MAX_SGE : qp->rx.srq ? qp->rx.srq->queue.max_sge : cap->max_recv_sge;

	cap->max_inline_data = MAX(roundup(cap->max_inline_data, 16), cap->max_send_sge * sizeof(struct ibv_sge));
	qp->sq.stride = sizeof(struct send_wqe) + cap->max_inline_data;
	while (qp->sq.mask + 1 < cap->max_send_wr)
		qp->sq.mask = 2 * qp->sq.mask + 1;
	qp->sq.slots = buffer_new(qp->ibv.pd, qp->sq.mask + 1, qp->sq.stride, SEND_BUFFER);
	qp->rx.recv = malloc(sizeof(struct recv_wqe) + recv_sge * sizeof(struct ibv_sge));
	if (!qp->sq.slots || !qp->rx.recv)
		return ENOMEM;
	return recv_queue_open(&qp->rq, qp->ibv.pd, RECV_BUFFER, cap->max_recv_wr, cap->max_recv_sge);
}

static int assign_number(struct qp *qp)
{
	static unsigned cursor;

	for (int i = 0; i < MAX_QPS; i++) {
		unsigned index = ++cursor % MAX_QPS;

		if (!qp_table[index]) {
			qp_table[index] = qp;
			qp->ibv.qp_num = self.number << QP_BITS | index;
			return 0;
		}
	}
	return ENOMEM;
}

static void count_uses(struct qp *qp, int change)
{
	if (qp->ibv.pd)
		pd_use(qp->ibv.pd, change);
	if (qp->xrcd)
		qp->xrcd->users += change;
	if (qp->ibv.send_cq)
		((struct cq *)qp->ibv.send_cq)->users += change;
	if (qp->ibv.recv_cq)
		((struct cq *)qp->ibv.recv_cq)->users += change;
	if (qp->ibv.srq)
		((struct srq *)qp->ibv.srq)->users += change;
}

static void qp_free(struct qp *qp)
{
	buffer_free(qp->ibv.pd, qp->sq.slots);
	buffer_free(qp->ibv.pd, qp->rq.slots);
	count_uses(qp, -1);
	rss_close(qp->rss);
	free(qp->rx.recv);
	free(qp->staged.slots);
	free(qp->wq);
	free(qp);
}

struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	ENTER(context, fail_null(EIO));
	struct qp *qp = calloc(1, sizeof(*qp));
	int error = qp ? take_init(qp, context, init) : ENOMEM;

	if (error) {
		free(qp);
		return fail_null(error);
	}
	count_uses(qp, 1);
	error = engine_start() ?: open_queues(qp);
	if (!error && init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		error = builders_open(qp);
	if (error || (error = assign_number(qp))) {
		qp_free(qp);
		return fail_null(error);
	}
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

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	ENTER(qp->context, fail(EIO));

	*ece = (struct ibv_ece){ VENDOR_ID, ((struct qp *)qp)->ece_options, 0 };
	return 0;
}

/* Leaves in `ece` the options that were accepted. */
int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	ENTER(qp->context, fail(EIO));

	if (ece->comp_mask || ece->vendor_id != VENDOR_ID)
		return fail(EINVAL);
	((struct qp *)qp)->ece_options = ece->options &= ECE_OPTIONS;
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
	flows_release(qp);
	qp_reset(qp);
	qp_table[qp->ibv.qp_num % MAX_QPS] = NULL;
	events_drop(&context_of(qp->ibv.context)->events, qp);
	await_acks(&qp->unacked);
	qp_free(qp);
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
	ENTER(ibv->context, 0);

	if (((struct qp *)ibv)->groups || ((struct qp *)ibv)->flows)
		return fail(EBUSY);
	qp_destroy((struct qp *)ibv);
	return 0;
}
