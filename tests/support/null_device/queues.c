/* The null device's completion channels, CQs and QPs, and its data path. */
#include <sys/eventfd.h>
#include <unistd.h>
#include "null_device.h"

struct null_cq {
	struct ibv_cq cq;
	struct null_cq *next;	/* on the same channel */
	bool armed;
	uint32_t events, reaped, completed;
	struct ibv_wc ring[NULL_DEPTH];
};

struct null_channel {
	struct ibv_comp_channel channel;	/* its descriptor counts the unread events */
	struct null_cq *cqs;
};

struct null_qp {
	struct ibv_qp qp;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
};

static const uint8_t wc_opcodes[] = {
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
};

static enum ibv_wc_status status_of(const struct ibv_send_wr *wr)
{
	if (BEHAVES(BROKEN))
		return IBV_WC_WR_FLUSH_ERR;
	if (BEHAVES(IGNORES_INLINE) && wr->num_sge && !wr->sg_list[0].lkey)
		return IBV_WC_LOC_PROT_ERR;
	if (BEHAVES(READ_NEEDS_REMOTE_WRITE) && wr->opcode == IBV_WR_RDMA_READ &&
	    !(wr->sg_list[0].lkey & NULL_REMOTE_WRITE_KEY))
		return IBV_WC_LOC_PROT_ERR;
	if (BEHAVES(REFUSES_KEY_0) && wr->opcode == IBV_WR_RDMA_WRITE && !wr->wr.rdma.rkey)
		return IBV_WC_REM_ACCESS_ERR;
	return IBV_WC_SUCCESS;
}

static int complete(struct null_qp *qp, const struct ibv_send_wr *wr)
{
	struct null_cq *cq = (struct null_cq *)qp->qp.send_cq;

	if (wr->opcode >= sizeof(wc_opcodes))
		return EINVAL;
	if (BEHAVES(NO_IMMEDIATE) && (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM))
		return -EINVAL;
	if (BEHAVES(REFUSES_POSTS_WHEN_BROKEN) && BEHAVES(BROKEN))
		return -EINVAL;
	if (!(wr->send_flags & IBV_SEND_SIGNALED) && !qp->init.sq_sig_all)
		return 0;
	if (cq->completed - cq->reaped == NULL_DEPTH)
		return ENOMEM;
	cq->ring[cq->completed++ % NULL_DEPTH] = (struct ibv_wc){
		.wr_id = wr->wr_id, .opcode = wc_opcodes[wr->opcode], .qp_num = qp->qp.qp_num,
		.byte_len = wr->num_sge ? wr->sg_list[0].length : 0, .status = status_of(wr),
	};
	if (cq->armed) {
		cq->armed = false;
		cq->events++;
		eventfd_write(cq->cq.channel->fd, 1);
	}
	return 0;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int refusal = 0;

	VERB((*bad = wr, error));
	null_lock();
	while (wr && !(refusal = complete((struct null_qp *)qp, wr)))
		wr = wr->next;
	null_unlock();
	if (refusal)
		*bad = wr;
	return refusal;
}

static int post_recv(struct ibv_qp *qp UNUSED, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	VERB((*bad = wr, error));
	if (BEHAVES(REFUSES_POSTS_WHEN_BROKEN) && BEHAVES(BROKEN))
		return *bad = wr, -EINVAL;
	return 0;
}

static int poll_cq(struct ibv_cq *base, int room, struct ibv_wc *wcs)
{
	struct null_cq *cq = (struct null_cq *)base;
	int count = 0;

	VERB(-error);
	null_lock();
	for (; count < room && cq->reaped != cq->completed; count++)
		wcs[count] = cq->ring[cq->reaped++ % NULL_DEPTH];
	null_unlock();
	return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	VERB(error);
	null_lock();
	/* Only a receive can be solicited. */
	((struct null_cq *)cq)->armed |= cq->channel && !solicited_only;
	null_unlock();
	return 0;
}

const struct ibv_context_ops null_ops = {
	.post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq, .req_notify_cq = req_notify_cq,
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct null_channel *null;
	int fd;

	VERB(NULL);
	if ((fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE)) < 0)
		return NULL;
	null = null_new(sizeof(*null));
	null->channel = (struct ibv_comp_channel){ .context = context, .fd = fd };
	return &null->channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	VERB(error);
	if (((struct null_channel *)channel)->cqs)
		return EBUSY;
	close(channel->fd);
	free(channel);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **found, void **cq_context)
{
	struct null_cq *cq = NULL;
	eventfd_t one;

	VERB(-1);
	while (!cq) {	/* the event of a CQ that has been destroyed is dropped */
		if (eventfd_read(channel->fd, &one))
			return -1;
		null_lock();
		for (cq = ((struct null_channel *)channel)->cqs; cq && !cq->events;)
			cq = cq->next;
		if (cq) {
			cq->events--;
			*found = &cq->cq;
			*cq_context = cq->cq.cq_context;
		}
		null_unlock();
	}
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq UNUSED, unsigned int count UNUSED) { INFALLIBLE_VERB(); }

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	struct null_cq *null;

	VERB(NULL);
	null_trust(cqe, 1 << 20);
	null_trust(vector, 0);
	if (cqe < 1 || cqe > NULL_DEPTH || vector)
		return null_refuse(EINVAL);
	if (BEHAVES(NO_COMPLETION_CHANNEL) && channel)
		return null_refuse(EOPNOTSUPP);
	null = null_new(sizeof(*null));
	null->cq = (struct ibv_cq){
		.context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe,
		.handle = null_next_number(),
	};
	if (channel) {
		null_lock();
		null->next = ((struct null_channel *)channel)->cqs;
		((struct null_channel *)channel)->cqs = null;
		null_unlock();
	}
	return &null->cq;
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	VERB(error);
	null_trust(cqe, 1 << 20);
	if (cqe < 1 || cqe > NULL_DEPTH)
		return EINVAL;
	cq->cqe = cqe;
	return 0;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	VERB(error);
	if (cq->channel) {
		struct null_cq **link = &((struct null_channel *)cq->channel)->cqs;

		null_lock();
		while (&(*link)->cq != cq)
			link = &(*link)->next;
		*link = (*link)->next;
		null_unlock();
	}
	free(cq);
	return 0;
}

static bool fits(const struct ibv_qp_cap *cap)
{
	uint32_t depth = 1;

	null_trust(cap->max_send_wr | cap->max_recv_wr | cap->max_send_sge | cap->max_recv_sge | cap->max_inline_data,
		   1 << 20);
	if (cap->max_send_wr > NULL_DEPTH || cap->max_recv_wr > NULL_DEPTH || cap->max_send_sge > NULL_SGES ||
	    cap->max_recv_sge > NULL_SGES)
		return false;
	while (depth < cap->max_send_wr)
		depth *= 2;
	return !(BEHAVES(ROUNDS_DEPTH_UP) && depth > NULL_DEPTH / 4) &&
	       !(BEHAVES(SHARED_SLOT) && (cap->max_send_sge > 11 || cap->max_inline_data > 48)) &&
	       !(BEHAVES(NO_EMPTY_QUEUES) && !(cap->max_send_wr && cap->max_recv_wr));
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	uint32_t number = null_next_number();
	struct null_qp *null;

	VERB(NULL);
	if (!init->send_cq || !init->recv_cq || !fits(&init->cap))
		return null_refuse(EINVAL);
	null = null_new(sizeof(*null));
	null->init = *init;
	null->qp = (struct ibv_qp){
		.context = pd->context, .pd = pd, .qp_context = init->qp_context,
		.send_cq = init->send_cq, .recv_cq = init->recv_cq, .srq = init->srq,
		.handle = number, .qp_num = number, .qp_type = init->qp_type, .state = IBV_QPS_RESET,
	};
	return &null->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr *kept = &((struct null_qp *)qp)->attr;

	null_modified(attr, mask);
	VERB(error);
	null_trust(mask & IBV_QP_PORT ? attr->port_num - 1u : 0, NULL_PORTS - 1);
	null_trust(mask & IBV_QP_AV ? attr->ah_attr.port_num - 1u : 0, NULL_PORTS - 1);
	null_trust(mask & IBV_QP_ALT_PATH ? attr->alt_ah_attr.port_num - 1u : 0, NULL_PORTS - 1);
#define KEEP(bit, field) if (mask & IBV_QP_##bit) kept->field = attr->field
	KEEP(ACCESS_FLAGS, qp_access_flags);
	KEEP(PKEY_INDEX, pkey_index);
	KEEP(PORT, port_num);
	KEEP(QKEY, qkey);
	KEEP(AV, ah_attr);
	KEEP(PATH_MTU, path_mtu);
	KEEP(TIMEOUT, timeout);
	KEEP(RETRY_CNT, retry_cnt);
	KEEP(RNR_RETRY, rnr_retry);
	KEEP(RQ_PSN, rq_psn);
	KEEP(SQ_PSN, sq_psn);
	KEEP(MAX_QP_RD_ATOMIC, max_rd_atomic);
	KEEP(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	KEEP(MIN_RNR_TIMER, min_rnr_timer);
	KEEP(DEST_QPN, dest_qp_num);
	if (mask & IBV_QP_STATE)
		qp->state = attr->qp_state;
	return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	VERB(error);
	*init = ((struct null_qp *)qp)->init;
	*attr = ((struct null_qp *)qp)->attr;
	attr->qp_state = BEHAVES(QUERY_OMITS_STATE) ? IBV_QPS_RESET : BEHAVES(BROKEN) ? IBV_QPS_ERR : qp->state;
	attr->cur_qp_state = attr->qp_state;
	if (mask & IBV_QP_STATE)	/* as libibverbs does */
		qp->state = attr->qp_state;
	if (BEHAVES(QUERY_GIVES_PKEY))
		attr->pkey_index = 0xffff;
	attr->cap = init->cap;
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	VERB(error);
	free(qp);
	return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct ibv_srq *srq;

	VERB(NULL);
	null_trust(init->attr.max_wr | init->attr.max_sge, 1 << 20);
	srq = null_new(sizeof(*srq));
	*srq = (struct ibv_srq){ .context = pd->context, .pd = pd, .srq_context = init->srq_context };
	return srq;
}

int ibv_modify_srq(struct ibv_srq *srq UNUSED, struct ibv_srq_attr *attr UNUSED, int mask UNUSED)
{
	VERB(error);
	return 0;
}

int ibv_query_srq(struct ibv_srq *srq UNUSED, struct ibv_srq_attr *attr UNUSED) { return EOPNOTSUPP; }

int ibv_destroy_srq(struct ibv_srq *srq)
{
	VERB(error);
	free(srq);
	return 0;
}
