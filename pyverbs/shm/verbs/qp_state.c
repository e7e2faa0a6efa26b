/* The QP state machine. */
#include "memory/memory.h"
#include "transport/transport.h"
#include "verbs/verbs.h"

#define ACCESS IBV_QP_ACCESS_FLAGS
#define PORT (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define PEER (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RETRIES (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define MIGRATION (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define TO_RTS { IBV_QP_CUR_STATE | ACCESS | MIGRATION | IBV_QP_MIN_RNR_TIMER, IBV_QP_CUR_STATE | ACCESS | MIGRATION, \
		 IBV_QP_CUR_STATE | IBV_QP_QKEY }

/* Masks are for RC, UC, UD and raw packets. Any state can also go to RESET, and any but RESET to ERR. */
static const struct transition {
	enum ibv_qp_state from, to;
	int required[4], optional[4];
} transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, { PORT | ACCESS, PORT | ACCESS, PORT | IBV_QP_QKEY, IBV_QP_PORT }, { 0 } },
	{ IBV_QPS_INIT, IBV_QPS_INIT, { 0 }, { PORT | ACCESS, PORT | ACCESS, PORT | IBV_QP_QKEY } },
	{ IBV_QPS_INIT, IBV_QPS_RTR, { PEER | RESPONDER, PEER, 0 },
	  { IBV_QP_ALT_PATH | ACCESS | IBV_QP_PKEY_INDEX, IBV_QP_ALT_PATH | ACCESS | IBV_QP_PKEY_INDEX,
	    IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_RTR, IBV_QPS_RTS, { IBV_QP_SQ_PSN | RETRIES, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN }, TO_RTS },
	{ IBV_QPS_RTS, IBV_QPS_RTS, { 0 }, TO_RTS },
	{ IBV_QPS_RTS, IBV_QPS_SQD, { 0 },
	  { IBV_QP_EN_SQD_ASYNC_NOTIFY, IBV_QP_EN_SQD_ASYNC_NOTIFY, IBV_QP_EN_SQD_ASYNC_NOTIFY } },
	{ IBV_QPS_SQD, IBV_QPS_RTS, { 0 }, TO_RTS },
	{ IBV_QPS_SQD, IBV_QPS_SQD, { 0 },
	  { PORT | IBV_QP_AV | RETRIES | RESPONDER | ACCESS | MIGRATION,
	    IBV_QP_PKEY_INDEX | IBV_QP_AV | ACCESS | MIGRATION, IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_SQE, IBV_QPS_RTS, { 0 }, { 0, IBV_QP_CUR_STATE | ACCESS, IBV_QP_CUR_STATE | IBV_QP_QKEY } },
};

/* Each end of XRC is half an RC QP. As in the kernel, the other half's attributes are ignored. */
static int ignored(const struct qp *qp)
{
	return qp->ibv.qp_type == IBV_QPT_XRC_SEND ? RESPONDER : qp->xrcd ? RETRIES & ~IBV_QP_TIMEOUT : 0;
}

static bool allowed(struct qp *qp, enum ibv_qp_state to, int mask)
{
	int type = ignored(qp) ? 0 : MIN(qp->ibv.qp_type - IBV_QPT_RC, 3);

	mask &= ~IBV_QP_STATE;
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return !mask && (to == IBV_QPS_RESET || qp->attr.qp_state != IBV_QPS_RESET);
	for (const struct transition *t = transitions; t < transitions + ARRAY_SIZE(transitions); t++)
		if (t->from == qp->attr.qp_state && t->to == to)
			return !(t->required[type] & ~(mask | ignored(qp))) && !(mask & ~(t->required[type] | t->optional[type]));
	return false;
}

static int check_values(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
#define ABOVE(flag, field, limit) (mask & IBV_QP_##flag && (unsigned)attr->field > (limit))
	if ((mask & IBV_QP_CUR_STATE && attr->cur_qp_state != qp->attr.qp_state) ||
	    (mask & IBV_QP_PORT && attr->port_num != 1) || (mask & IBV_QP_PATH_MTU && !attr->path_mtu) ||
	    ABOVE(PATH_MTU, path_mtu, IBV_MTU_4096) || ABOVE(PKEY_INDEX, pkey_index, 0) ||
	    ABOVE(TIMEOUT, timeout, 31) || ABOVE(RETRY_CNT, retry_cnt, 7) || ABOVE(RNR_RETRY, rnr_retry, 7) ||
	    ABOVE(MIN_RNR_TIMER, min_rnr_timer, 31) || ABOVE(MAX_QP_RD_ATOMIC, max_rd_atomic, MAX_RD_ATOMIC) ||
	    ABOVE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, MAX_RD_ATOMIC) || ABOVE(DEST_QPN, dest_qp_num, MASK24))
		return EINVAL;
	if (mask & IBV_QP_ALT_PATH || ABOVE(PATH_MIG_STATE, path_mig_state, IBV_MIG_MIGRATED))
		return EOPNOTSUPP;
	return mask & IBV_QP_AV ? check_address(&attr->ah_attr) : 0;
}

static void store_values(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
#define STORE(flag, field) if (mask & IBV_QP_##flag) qp->attr.field = attr->field
	STORE(ACCESS_FLAGS, qp_access_flags);
	STORE(PORT, port_num);
	STORE(QKEY, qkey);
	STORE(AV, ah_attr);
	STORE(PATH_MTU, path_mtu);
	STORE(TIMEOUT, timeout);
	STORE(RETRY_CNT, retry_cnt);
	STORE(RNR_RETRY, rnr_retry);
	STORE(RQ_PSN, rq_psn) & MASK24;
	STORE(SQ_PSN, sq_psn) & MASK24;
	STORE(MAX_QP_RD_ATOMIC, max_rd_atomic);
	STORE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	STORE(MIN_RNR_TIMER, min_rnr_timer);
	STORE(DEST_QPN, dest_qp_num);
	STORE(EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify);
}

void qp_reset(struct qp *qp)
{
	requester_idle(qp);
	cq_forget_sender(qp);
	windows_release(qp);
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	qp->sq = (struct send_queue){ .slots = qp->sq.slots, .mask = qp->sq.mask, .stride = qp->sq.stride };
	qp->rq.count = qp->rx.offset = 0;
	qp->rx.held = qp->established = qp->overran = false;
	qp->link = NULL;
	qp->peer_died_at = 0;
}

/* A reset that the program asked for also takes back the QP's completions. */
void qp_discard(struct qp *qp)
{
	qp_reset(qp);
	cq_purge(qp->ibv.send_cq, qp);
	cq_purge(qp->ibv.recv_cq, qp);
}

void qp_fail(struct qp *qp)
{
	bool news = qp->attr.qp_state != IBV_QPS_ERR;

	qp->attr.qp_state = IBV_QPS_ERR;
	qp->attr.sq_draining = false;
	send_flush(qp);
	recv_flush(qp);
	if (news && qp->ibv.srq)
		async_event(qp->ibv.context, qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)ibv;
	enum ibv_qp_state from, to;
	int error;
	ENTER(ibv->context, fail(EIO));

	if (qp->rss)	/* it has no state: its work queues do */
		return fail(EOPNOTSUPP);
	mask &= ~ignored(qp);
	/* Packets that have arrived belong to the old state. */
	progress();
	from = qp->attr.qp_state;
	to = mask & IBV_QP_STATE ? attr->qp_state : from;
	error = allowed(qp, to, mask) ? check_values(qp, attr, mask) : EINVAL;
	if (!error && qp->attr.sq_draining && to != IBV_QPS_ERR && to != IBV_QPS_RESET)
		error = EINVAL;
	/* A QP number that nobody holds is no error yet: requests to it will go unanswered. */
	if (!error && mask & IBV_QP_DEST_QPN && !(qp->link = link_to(attr->dest_qp_num)) && errno != ECONNREFUSED)
		error = errno;
	if (error)
		return fail(error);
	if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) {
		qp->attr.sq_draining = true;
		qp->attr.en_sqd_async_notify = false;
	}
	store_values(qp, attr, mask);
	if (to == IBV_QPS_RESET) {
		qp_discard(qp);
	} else if (to == IBV_QPS_ERR) {
		qp_fail(qp);
	} else {
		qp->attr.qp_state = to;
		if (to >= IBV_QPS_RTS)
			requester_kick(qp);
	}
	if (mask & IBV_QP_STATE)
		ibv->state = to;
	return 0;
}
