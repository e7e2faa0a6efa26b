/* Receive queues, a QP's own or shared. */
#include "shm.h"

static size_t recv_size(uint32_t num_sge)
{
	return sizeof(struct recv) + num_sge * sizeof(struct ibv_sge);
}

static struct recv *recv_at(const struct recv_queue *queue, uint32_t index)
{
	return (void *)(queue->slots + (queue->first + index) % queue->size * recv_size(queue->max_sge));
}

int recv_queue_open(struct recv_queue *queue, uint32_t size, uint32_t max_sge)
{
	*queue = (struct recv_queue){ .slots = calloc(MAX(size, 1), recv_size(max_sge)), .size = size, .max_sge = max_sge };
	return queue->slots ? 0 : ENOMEM;
}

static int enqueue(struct recv_queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		int error = (uint32_t)wr->num_sge > queue->max_sge ? EINVAL : queue->count == queue->size ? ENOMEM : 0;
		struct recv *recv;

		if (error) {
			*bad = wr;
			return fail(error);
		}
		recv = recv_at(queue, queue->count++);
		recv->wr_id = wr->wr_id;
		recv->num_sge = wr->num_sge;
		for (int i = 0; i < wr->num_sge; i++)
			recv->sge[i] = wr->sg_list[i];
	}
	return 0;
}

int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	int error;
	ENTER(ibv->context, (*bad = wr, fail(EIO)));

	if (ibv->srq || qp->attr.qp_state == IBV_QPS_RESET) {
		*bad = wr;
		return fail(EINVAL);
	}
	error = enqueue(&qp->rq, wr, bad);
	if (qp->attr.qp_state == IBV_QPS_ERR)
		recv_flush(qp);
	return error;
}

int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	ENTER(srq->context, (*bad = wr, fail(EIO)));

	return enqueue(&((struct srq *)srq)->queue, wr, bad);
}

/* Moves the next request to qp->rx.recv, unless a message that broke off left one there. */
bool recv_take(struct qp *qp)
{
	struct srq *srq = (struct srq *)qp->ibv.srq;
	struct recv_queue *queue = srq ? &srq->queue : &qp->rq;
	struct recv *recv;

	if (qp->rx.held || !queue->count)
		return qp->rx.held;
	recv = recv_at(queue, 0);
	memcpy(qp->rx.recv, recv, recv_size(recv->num_sge));
	queue->first = (queue->first + 1) % queue->size;
	queue->count--;
	if (srq && queue->count < srq->limit) {
		srq->limit = 0;
		async_event(srq->ibv.context, srq, IBV_EVENT_SRQ_LIMIT_REACHED);
	}
	return qp->rx.held = true;
}

void recv_complete(struct qp *qp, struct ibv_wc wc, bool solicited)
{
	wc.wr_id = qp->rx.recv->wr_id;
	wc.opcode |= IBV_WC_RECV;
	qp->rx.held = false;
	complete(qp, qp->ibv.recv_cq, &(struct cqe){ .wc = wc }, solicited);
}

void recv_flush(struct qp *qp)
{
	while (qp->rx.held || (!qp->ibv.srq && recv_take(qp)))
		recv_complete(qp, (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR }, false);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct srq *srq;
	ENTER(pd->context, fail_null(EIO));

	if (!init->attr.max_wr || init->attr.max_wr > MAX_WR || init->attr.max_sge > MAX_SGE)
		return fail_null(EINVAL);
	init->attr.max_sge = MAX(init->attr.max_sge, 1);
	srq = calloc(1, sizeof(*srq));
	if (!srq || recv_queue_open(&srq->queue, init->attr.max_wr, init->attr.max_sge)) {
		free(srq);
		return fail_null(ENOMEM);
	}
	srq->ibv = (struct ibv_srq){ .context = pd->context, .srq_context = init->srq_context, .pd = pd,
				     .handle = self.handles++ };
	((struct pd *)pd)->users++;
	return &srq->ibv;
}

int ibv_modify_srq(struct ibv_srq *ibv, struct ibv_srq_attr *attr, int mask)
{
	struct srq *srq = (struct srq *)ibv;
	struct recv_queue *queue = &srq->queue, resized;
	ENTER(ibv->context, fail(EIO));
	uint32_t size = mask & IBV_SRQ_MAX_WR ? attr->max_wr : queue->size;
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->limit;

	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) || !size || size > MAX_WR || size < queue->count || limit > size)
		return fail(EINVAL);
	if (size != queue->size) {
		if (recv_queue_open(&resized, size, queue->max_sge))
			return fail(ENOMEM);
		for (; resized.count < queue->count; resized.count++)
			memcpy(recv_at(&resized, resized.count), recv_at(queue, resized.count), recv_size(queue->max_sge));
		free(queue->slots);
		*queue = resized;
	}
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
	events_drop(&context_of(ibv->context)->events, srq);
	await_acks(&srq->unacked);
	((struct pd *)ibv->pd)->users--;
	free(srq->queue.slots);
	free(srq);
	return 0;
}
