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

/* From here on `pooled` is the queue's any_order, as a constant: true on EFA, and false on a DC initiator. */
static pv_inline uint32_t pv_sequence_at(const struct pv_queue *queue, uint32_t position, bool pooled)
{
	return pooled ? pv_pool_sequence(queue, position) : position;
}

/* Checks the commonest request, and gives it its slot. Returns false for any other, and for one at fault. */
static pv_inline bool pv_note_plain(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence, bool pooled)
{
	struct pv_use *use = pv_plain_use(queue, request, queue->peer_opcodes);

	if (pv_unlikely(!use || request->ah || request->hints || request->flags & ~IBV_SEND_SIGNALED ||
			request->sges->length > (PV_SENDS >> request->opcode & 1 ? queue->max_send : queue->max_message)))
		return false;

	const struct pv_slot slot = pv_slot_of(request, false);

	if (pooled) {
		pv_pool_take(queue, sequence, &slot, pv_signaled(queue, request), use);
	} else {
		use->last = sequence;
		*pv_slot(queue, sequence) = slot;
	}
	return true;
}

static pv_noinline int pv_note_other(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence,
				     enum pv_key_check key_check, struct pv_post_status *report)
{
	const int outcome = pv_check_request(queue, request, sequence, key_check, queue->receives, true, report);

	if (!outcome && queue->any_order)
		pv_pool_take_noted(queue, sequence, queue->receives || pv_signaled(queue, request));
	return outcome;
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

static pv_inline void pv_wr_start_request(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr, bool pooled)
{
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags | (pooled ? IBV_SEND_SIGNALED : 0);
	pv_wr_operation(qp, wr, wr->opcode);
}

static pv_inline void pv_wr_peer(const struct pv_queue *queue, const struct pv_peer *peer, bool pooled)
{
	if (pooled)
		ibv_wr_set_ud_addr(queue->qp_ex, peer->ah, peer->qpn, peer->key);
	else
		queue->dci->wr_set_dc_addr(queue->dci, peer->ah, peer->qpn, peer->key);
}

/* Writes one that pv_note_plain() took into the provider's queue. */
static pv_inline void pv_wr_to_peer(const struct pv_queue *queue, const struct pv_request *request, uint32_t sequence,
				    bool pooled)
{
	struct ibv_qp_ex *qp = queue->qp_ex;
	struct ibv_send_wr wr;

	pv_build_common(request, queue->token | sequence, &wr);
	pv_wr_start_request(qp, &wr, pooled);
	ibv_wr_set_sge(qp, request->sges->lkey, request->sges->addr, request->sges->length);
	pv_wr_peer(queue, &queue->peer, pooled);
}

/* The same for any. */
static pv_noinline void pv_wr_addressed(const struct pv_queue *queue, const struct pv_request *request, uint32_t sequence)
{
	struct pv_peer peer = queue->peer;
	struct ibv_send_wr wr = { 0 };

	pv_build_common(request, queue->token | sequence, &wr);
	if (PV_ATOMICS >> request->opcode & 1)
		pv_build_atomic(request, &wr);
	if (!request->num_sge)
		wr.sg_list = (struct ibv_sge *)&queue->no_data;
	pv_wr_start_request(queue->qp_ex, &wr, queue->any_order);
	pv_wr_data(queue->qp_ex, &wr);
	if (request->hints && queue->efa_qp)
		queue->efa_qp->wr_set_processing_hints(queue->efa_qp, request->hints);
	if (request->ah)
		peer = (struct pv_peer){ request->ah->object, queue->dci ? request->dc_key : request->remote_qkey,
					 request->remote_qpn };
	if (request->stream && queue->dci)
		queue->dci->wr_set_dc_addr_stream(queue->dci, peer.ah, peer.qpn, peer.key, request->stream);
	else
		pv_wr_peer(queue, &peer, queue->any_order);
}

/* As pv_post_window(). The provider takes all that pass our checks, or none. */
static pv_inline int pv_post_addressed_as(struct pv_queue *queue, const struct pv_request *requests, uint32_t count,
					  enum pv_key_check key_check, bool pooled, struct pv_post_status *report)
{
	const uint32_t head = queue->head, room = queue->depth - (head - pv_load(queue->tail));
	uint32_t n, last = 0, unsignaled = 0;
	int outcome = PV_OK;
	bool plain = true;

	pv_limit_uses(queue);
	for (n = 0; n < count; n++) {
		const uint32_t sequence = pv_sequence_at(queue, head + n, pooled);

		if (pv_unlikely(n == room)) {
			outcome = PV_FULL;
			break;
		}
		if (pv_unlikely(!pv_note_plain(queue, &requests[n], sequence, pooled))) {
			if ((outcome = pv_note_other(queue, &requests[n], sequence, key_check, report)))
				break;
			plain = false;
		}
		unsignaled += pooled && !pv_signaled(queue, &requests[n]);
		last = sequence;
	}
	if (pv_unlikely(!n))
		return outcome;
	if (pv_unlikely(unsignaled) && !pv_take_cq_room(queue, unsignaled)) {
		pv_pool_untake(queue, head, head + n);
		return PV_CQ_FULL;
	}
	pv_store(queue->head, head + n);
	ibv_wr_start(queue->qp_ex);
	for (uint32_t i = 0; i < n; i++) {
		const uint32_t sequence = count == 1 ? last : pv_sequence_at(queue, head + i, pooled);

		if (pv_unlikely(!plain))
			pv_wr_addressed(queue, &requests[i], sequence);
		else
			pv_wr_to_peer(queue, &requests[i], sequence, pooled);
	}
	if (pv_unlikely(report->error = ibv_wr_complete(queue->qp_ex))) {
		if (pooled) {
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
	return queue->any_order ? pv_post_addressed_as(queue, requests, count, key_check, true, report) :
				  pv_post_addressed_as(queue, requests, count, key_check, false, report);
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
		const uint32_t sequence = pv_pool_sequence(queue, head + n);

		if ((outcome = n == room ? PV_FULL : pv_note_other(queue, request, sequence, key_check, report)))
			break;
		wrs[n] = (struct ibv_recv_wr){ queue->token | sequence, &wrs[n + 1], request->num_sge ? sge : &queue->no_data,
					       request->num_sge ?: 1 };
		for (uint32_t i = 0; i < request->num_sge; i++, sge++) {
			*sge = request->sges[i];
			if (sge->length > PV_LONGEST_EFA_RECEIVE)
				sge->length = PV_LONGEST_EFA_RECEIVE;
		}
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
