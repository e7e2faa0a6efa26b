/* Receive queues, a QP's own or shared. */
#include "memory/memory.h"
#include "verbs/verbs.h"

static size_t recv_size(uint32_t num_sge)
{
	return sizeof(struct recv_wqe) + num_sge * sizeof(struct ibv_sge);
}

static struct recv_wqe *recv_at(const struct recv_queue *queue, uint32_t index)
{
	return (void *)(queue->slots + (queue->first + index) % queue->size * recv_size(queue->max_sge));
}

int recv_queue_open(struct recv_queue *queue, struct ibv_pd *pd, enum buffer_type type, uint32_t size, uint32_t max_sge)
{
	*queue = (struct recv_queue){ .slots = buffer_new(pd, MAX(size, 1), recv_size(max_sge), type), .size = size,
				      .max_sge = max_sge };
	return queue->slots ? 0 : ENOMEM;
}

void recv_queue_copy(struct recv_queue *to, const struct recv_queue *from)
{
	for (; to->count < from->count; to->count++)
		memcpy(recv_at(to, to->count), recv_at(from, to->count), recv_size(from->max_sge));
}

static int enqueue(struct recv_queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		int error = (uint32_t)wr->num_sge > queue->max_sge ? EINVAL : queue->count == queue->size ? ENOMEM : 0;
		struct recv_wqe *recv;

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

	if (ibv->srq || !ibv->recv_cq || qp->attr.qp_state == IBV_QPS_RESET) {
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
	struct srq *srq = qp->rx.srq;
	struct recv_queue *queue = srq ? &srq->queue : &qp->rq;
	struct recv_wqe *recv;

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
	cq_complete(qp, qp->rx.cq, &(struct cqe){ .wc = wc, .flow_tag = qp->rx.tag }, solicited);
}

void recv_flush(struct qp *qp)
{
	while (qp->rx.held || (!qp->rx.srq && recv_take(qp)))
		recv_complete(qp, (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR }, false);
}
