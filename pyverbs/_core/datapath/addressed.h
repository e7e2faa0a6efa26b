/* Posting where each request names its peer and ibv_send_wr has no place for that: on EFA, and on a DC initiator.
 * All of it holds the queue's lock, and needs no GIL. */
#ifndef PV_ADDRESSED_H
#define PV_ADDRESSED_H

#include "datapath/builder.h"
#include "datapath/poll.h"

#define PV_LONGEST_EFA_RECEIVE UINT16_MAX

/* Sets where the requests go that name no peer. The caller keeps `ah` for as long as the QP may use it. */
static inline void pv_set_peer(struct pv_queue *queue, struct ibv_ah *ah, uint32_t qpn, uint64_t key)
{
	pv_spin_lock(&queue->lock);
	queue->peer = (struct pv_peer){ ah, key, qpn };
	queue->peer_opcodes = ah && queue->max_sge ? queue->opcodes & PV_PLAIN : 0;
	pv_spin_unlock(&queue->lock);
}

static pv_inline bool pv_signaled(const struct pv_queue *queue, const struct pv_request *request)
{
	return request->flags & IBV_SEND_SIGNALED || (queue->signals_all && request->visibility == PV_SHOWN);
}

/* pv_check_request() for the commonest request. Returns false for any other, and for one at fault. */
static pv_inline bool pv_note_plain(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence)
{
	struct pv_use *use = pv_plain_use(queue, request, queue->peer_opcodes);

	if (pv_unlikely(!use || request->ah || request->flags & ~IBV_SEND_SIGNALED ||
			request->sges->length > pv_longest(queue, request->opcode)))
		return false;
	if (queue->any_order) {
		struct pv_use **uses = pv_slot_uses(queue, sequence);

		uses[0] = use;
		uses[1] = NULL;
	} else {
		use->last = sequence;
	}
	*pv_slot(queue, sequence) = pv_slot_of(request, false);
	return true;
}

static pv_noinline int pv_note_other(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence,
				     enum pv_key_check key_check, struct pv_post_status *report)
{
	return pv_check_request(queue, request, sequence, key_check, queue->receives, true, report);
}

static inline bool pv_try_cq_room(struct pv_queue *queue, int32_t count)
{
	if (__atomic_sub_fetch(queue->cq_room, count, __ATOMIC_RELAXED) >= 0)
		return true;
	__atomic_fetch_add(queue->cq_room, count, __ATOMIC_RELAXED);
	return false;
}

/* Unsignaled requests complete too, and the caller has not sized the CQ for them: they take its spare entries. */
static pv_noinline bool pv_take_cq_room(struct pv_queue *queue, int32_t count)
{
	if (pv_try_cq_room(queue, count))
		return true;
	if (!pv_open_cq(queue->cq)) {
		for (int left = queue->cq->cq->cqe; left > 0 && pv_drain_some(queue->cq, PV_DRAIN_STEP) > 0;)
			left -= queue->cq->ex ? 1 : PV_DRAIN_STEP;
		pv_spin_unlock(&queue->cq->lock);
	}
	return pv_try_cq_room(queue, count);
}

static pv_noinline void pv_wr_other_data(const struct pv_queue *queue, const struct pv_request *request)
{
	struct ibv_send_wr wr;

	pv_build_common(request, 0, &wr);
	if (!request->num_sge)
		wr.sg_list = (struct ibv_sge *)&queue->no_data;
	pv_wr_data(queue->qp_ex, &wr);
}

static pv_inline void pv_wr_addressed(const struct pv_queue *queue, const struct pv_request *request, uint32_t sequence)
{
	struct ibv_qp_ex *qp = queue->qp_ex;
	struct pv_peer peer = queue->peer;
	struct ibv_send_wr wr;

	pv_build_common(request, 0, &wr);
	if (pv_unlikely(PV_ATOMICS >> request->opcode & 1))
		pv_build_atomic(request, &wr);
	qp->wr_id = queue->token | sequence;
	qp->wr_flags = request->flags | (queue->any_order ? IBV_SEND_SIGNALED : 0);
	pv_wr_operation(qp, &wr, wr.opcode);
	if (pv_unlikely(request->num_sge != 1 || request->flags & IBV_SEND_INLINE || PV_ATOMICS >> request->opcode & 1))
		pv_wr_other_data(queue, request);
	else
		ibv_wr_set_sge(qp, request->sges->lkey, request->sges->addr, request->sges->length);
	if (pv_unlikely(request->hints) && queue->efa_qp)
		queue->efa_qp->wr_set_processing_hints(queue->efa_qp, request->hints);
	if (request->ah)
		peer = (struct pv_peer){ request->ah->object, queue->dci ? request->dc_key : request->remote_qkey,
					 request->remote_qpn };
	if (!queue->dci)
		ibv_wr_set_ud_addr(qp, peer.ah, peer.qpn, peer.key);
	else if (request->stream)
		queue->dci->wr_set_dc_addr_stream(queue->dci, peer.ah, peer.qpn, peer.key, request->stream);
	else
		queue->dci->wr_set_dc_addr(queue->dci, peer.ah, peer.qpn, peer.key);
}

/* As pv_post_window(). The provider takes all that pass our checks, or none. */
static pv_inline int pv_post_addressed_as(struct pv_queue *queue, const struct pv_request *requests, uint32_t count,
					  enum pv_key_check key_check, struct pv_post_status *report)
{
	const uint32_t head = queue->head, room = queue->depth - (head - pv_load(queue->tail));
	uint32_t n, last = 0, unsignaled = 0;
	int outcome = PV_OK;

	pv_limit_uses(queue);
	for (n = 0; n < count; n++) {
		const uint32_t sequence = pv_sequence_at(queue, head + n);

		if (pv_unlikely(n == room))
			outcome = PV_FULL;
		else if (!pv_note_plain(queue, &requests[n], sequence))
			outcome = pv_note_other(queue, &requests[n], sequence, key_check, report);
		if (pv_unlikely(outcome))
			break;
		unsignaled += queue->any_order && !pv_signaled(queue, &requests[n]);
	}
	if (pv_unlikely(!n))
		return outcome;
	if (unsignaled && !pv_take_cq_room(queue, unsignaled))
		return PV_CQ_FULL;
	ibv_wr_start(queue->qp_ex);
	for (uint32_t i = 0; i < n; i++) {
		last = pv_sequence_at(queue, head + i);
		if (queue->any_order)
			pv_pool_take(queue, last, pv_signaled(queue, &requests[i]));
		pv_wr_addressed(queue, &requests[i], last);
	}
	pv_store(queue->head, head + n);
	if (pv_unlikely(report->error = ibv_wr_complete(queue->qp_ex))) {
		if (queue->any_order) {
			pv_pool_untake(queue, head, head + n);
			__atomic_fetch_add(queue->cq_room, unsignaled, __ATOMIC_RELAXED);
		}
		return pv_roll_back(queue, head, report);
	}
	report->posted += n;
	report->last = last;
	return outcome;
}

static pv_noinline int pv_post_addressed(struct pv_queue *queue, const struct pv_request *requests, uint32_t count,
					 enum pv_key_check key_check, struct pv_post_status *report)
{
	return pv_post_addressed_as(queue, requests, count, key_check, report);
}

/* The same for EFA's receives. No message is as long as a buffer that is cut here; libefa 44 would drop its high bits. */
static pv_noinline int pv_post_pooled_receives(struct pv_queue *queue, const struct pv_request *requests, uint32_t count,
					       enum pv_key_check key_check, struct pv_post_status *report)
{
	const uint32_t head = queue->head, room = queue->depth - (head - pv_load(queue->tail));
	struct ibv_sge sges[count * queue->max_sge + 1], *sge = sges;
	struct ibv_recv_wr wrs[PV_WINDOW], *bad = wrs;
	int outcome = PV_OK;
	uint32_t n;

	pv_limit_uses(queue);
	for (n = 0; n < count; n++) {
		const struct pv_request *request = &requests[n];
		const uint32_t sequence = pv_sequence_at(queue, head + n);

		if ((outcome = n == room ? PV_FULL : pv_note_other(queue, request, sequence, key_check, report)))
			break;
		wrs[n] = (struct ibv_recv_wr){ queue->token | sequence, &wrs[n + 1], request->num_sge ? sge : &queue->no_data,
					       request->num_sge ?: 1 };
		for (uint32_t i = 0; i < request->num_sge; i++, sge++) {
			*sge = request->sges[i];
			if (sge->length > PV_LONGEST_EFA_RECEIVE)
				sge->length = PV_LONGEST_EFA_RECEIVE;
		}
		pv_pool_take(queue, sequence, true);
	}
	if (!n)
		return outcome;
	wrs[n - 1].next = NULL;
	pv_store(queue->head, head + n);
	if (pv_unlikely(report->error = ibv_post_recv(queue->qp, wrs, &bad))) {
		pv_pool_untake(queue, head + (bad - wrs), head + n);
		n = bad - wrs;
		outcome = pv_roll_back(queue, head + n, report);
	}
	report->posted += n;
	return outcome;
}

#endif
