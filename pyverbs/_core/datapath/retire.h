/* From a completion back to its request: its wr_id returns, and its slot is free. A ring's holds the CQ's lock. */
#ifndef PV_RETIRE_H
#define PV_RETIRE_H

#include "datapath/pool.h"

static pv_noinline void pv_release_slots(struct pv_queue *queue, uint32_t end)
{
	for (uint32_t sequence = queue->tail; sequence != end && queue->num_held; sequence++)
		pv_release_all(&queue->held[sequence & queue->mask]);
}

static pv_inline void pv_move_tail(struct pv_queue *queue, uint32_t tail)
{
	if (pv_unlikely(queue->num_held))
		pv_release_slots(queue, tail);
	pv_store(queue->tail, tail);
}

/* A completion speaks for the unsignaled requests just before it, and for no other. After a success pv_fence() has
 * made that true of reads too; after a failure those may still be under way, and each will be flushed. */
static pv_noinline void pv_retire_unordered(struct pv_queue *queue, uint32_t sequence, bool failed)
{
	uint32_t retired = queue->retired + 1, tail = queue->tail, head = pv_load(queue->head);

	pv_slot(queue, sequence)->done = true;
	while (sequence != tail) {
		struct pv_slot *slot = pv_slot(queue, --sequence);

		if (slot->done || slot->signaled || queue->signals_all)
			break;
		slot->done = !failed || slot->wc_opcode != IBV_WC_RDMA_READ;
		retired += slot->done;
	}
	while (tail != head && pv_slot(queue, tail)->done)
		tail++;
	pv_move_tail(queue, tail);
	pv_store(queue->retired, retired);
}

static pv_noinline void pv_note_failure(struct pv_queue *queue, const struct pv_slot *slot, struct ibv_wc *wc)
{
	/* The other fields are undefined. */
	*wc = (struct ibv_wc){ .wr_id = wc->wr_id, .status = wc->status, .opcode = (enum ibv_wc_opcode)slot->wc_opcode,
			       .vendor_err = wc->vendor_err, .qp_num = wc->qp_num };
	if ((!queue->any_order || wc->status <= IBV_WC_WR_FLUSH_ERR) &&	/* there, only a local fault breaks the QP */
	    (!queue->first_error || queue->first_error == IBV_WC_WR_FLUSH_ERR))
		pv_store(queue->first_error, wc->status);
	if (queue->any_order ? slot->visibility == PV_HIDDEN : slot->visibility != PV_SHOWN && !queue->hidden_failure.status) {
		queue->hidden_failure = *wc;
		pv_store(queue->hidden_failures, queue->hidden_failures + 1);
	}
	if (queue->partner) {
		pv_store(queue->least_state, PV_BROKEN);
		pv_store(queue->partner->least_state, PV_BROKEN);
	}
}

/* Retires a completion's slot with the unsignaled ones before it. Returns whether the completion shows in the CQ. */
static pv_inline bool pv_retire(struct pv_queue *queue, struct ibv_wc *wc)
{
	uint32_t sequence = (uint32_t)wc->wr_id;
	const struct pv_slot *slot = pv_slot(queue, sequence);
	struct pv_waiter *waiter = NULL;
	bool failed = wc->status != IBV_WC_SUCCESS, shown;

	if (pv_unlikely(sequence - queue->tail >= pv_load(queue->head) - queue->tail || slot->done))
		return false;	/* a request from before a reset, or reported twice */
	shown = slot->visibility == PV_SHOWN || (failed && slot->visibility == PV_SHOWN_IF_FAILED);
	if (slot->visibility == PV_AWAITED)
		waiter = (struct pv_waiter *)(uintptr_t)slot->wr_id;
	wc->wr_id = waiter ? waiter->wr_id : slot->wr_id;
	if (pv_unlikely(queue->raw_qp_num))
		wc->qp_num = queue->raw_qp_num;
	if (pv_unlikely(failed))
		pv_note_failure(queue, slot, wc);
	else
		__atomic_store_n(&queue->active, true, __ATOMIC_RELAXED);
	if (pv_unlikely(queue->unordered))
		pv_retire_unordered(queue, sequence, failed);
	else
		pv_move_tail(queue, sequence + 1);
	if (waiter) {
		waiter->wc = *wc;
		pv_store(waiter->result, 1);
	}
	return shown;
}

/* The same for as many as are this queue's next requests, successful and shown. Returns their number.
 * It stops at the end of the ring, which is also where the sequence number wraps. */
static pv_inline int pv_retire_run(struct pv_queue *queue, struct ibv_wc *wcs, uint32_t count)
{
	const uint32_t first = queue->tail, to_end = queue->mask + 1 - (first & queue->mask);
	const struct pv_slot *slot = pv_slot(queue, first);
	uint64_t token = queue->token | first;

	if (pv_unlikely(count > pv_load(queue->head) - first || !queue->in_runs))
		return 0;
	for (struct ibv_wc *wc = wcs, *end = wcs + (count < to_end ? count : to_end); wc != end; wc++, slot++, token++) {
		if (pv_unlikely(wc->wr_id != token || wc->status | slot->visibility))
			break;
		wc->wr_id = slot->wr_id;
	}
	if ((count = (uint32_t)token - first)) {
		__atomic_store_n(&queue->active, true, __ATOMIC_RELAXED);
		pv_move_tail(queue, token);
	}
	return count;
}

/* pv_retire_run() for a pool. */
static pv_inline int pv_retire_lone_run(struct pv_queue *queue, struct ibv_wc *wcs, int count)
{
	struct ibv_wc *wc = wcs;

	for (; wc != wcs + count; wc++) {
		const uint32_t sequence = (uint32_t)wc->wr_id;
		const struct pv_slot *slot = pv_slot(queue, sequence);
		const uint64_t wr_id = slot->wr_id;	/* first: once it is free, a post may take it */
		const enum ibv_wc_opcode opcode = queue->receives ? wc->opcode : (enum ibv_wc_opcode)slot->wc_opcode;

		if (pv_unlikely(wc->wr_id != (queue->token | slot->sequence) || wc->status | slot->visibility || !slot->live) ||
		    !pv_pool_free_lone(queue, sequence))
			break;
		wc->wr_id = wr_id;
		wc->opcode = opcode;
	}
	return wc - wcs;
}

/* Makes `wc` the completion of a request in a pool. Returns whether it shows in the CQ. */
static pv_inline bool pv_report_pooled(struct pv_queue *queue, const struct pv_slot *slot, struct ibv_wc *wc)
{
	wc->wr_id = slot->visibility == PV_AWAITED ? ((struct pv_waiter *)(uintptr_t)slot->wr_id)->wr_id : slot->wr_id;
	if (pv_unlikely(wc->status)) {
		pv_note_failure(queue, slot, wc);
		return (slot->visibility == PV_SHOWN || slot->visibility == PV_SHOWN_IF_FAILED) &&
		       !(queue->discards && wc->status == IBV_WC_WR_FLUSH_ERR);
	}
	if (!queue->receives)	/* libefa calls a read a send */
		wc->opcode = (enum ibv_wc_opcode)slot->wc_opcode;
	return slot->visibility == PV_SHOWN;
}

/* The same for a signaled one, whose slot is then free. */
static pv_inline bool pv_report_leader(struct pv_queue *queue, struct pv_slot *slot, struct ibv_wc *wc)
{
	struct pv_waiter *waiter = slot->visibility == PV_AWAITED ? (struct pv_waiter *)(uintptr_t)slot->wr_id : NULL;
	const bool shown = pv_report_pooled(queue, slot, wc);

	pv_pool_free(queue, slot);
	if (waiter) {
		waiter->wc = *wc;
		pv_store(waiter->result, queue->discards && wc->status == IBV_WC_WR_FLUSH_ERR ? PV_NOT_READY : 1);
	}
	return shown;
}

static pv_noinline int pv_retire_grouped(struct pv_queue *queue, struct pv_member *member, struct ibv_wc *wc,
					 struct ibv_wc *second)
{
	const struct pv_slot *slot = pv_member_slot(queue, member);
	struct pv_member *leader = slot->signaled ? member : member->leader;
	const bool shown = !slot->signaled && pv_report_pooled(queue, slot, wc);

	member->status = wc->status;
	member->vendor_err = wc->vendor_err;
	if (!leader || !pv_pool_gather(queue, leader))
		return shown;
	second = shown ? second : wc;
	*second = (struct ibv_wc){ .status = (enum ibv_wc_status)leader->status, .vendor_err = leader->vendor_err,
				   .qp_num = wc->qp_num };
	return shown + pv_report_leader(queue, pv_member_slot(queue, leader), second);
}

/* As pv_retire(), where requests complete in any order. Returns how many completions show: the failure of an unsignaled
 * request may let its leader's go too, which is then `second`. */
static pv_inline int pv_retire_pooled(struct pv_queue *queue, struct ibv_wc *wc, struct ibv_wc *second)
{
	const uint32_t sequence = (uint32_t)wc->wr_id;
	struct pv_slot *slot = pv_slot(queue, sequence);
	struct pv_member *member = pv_member(queue, sequence);

	if (pv_unlikely(!pv_load(slot->live) || slot->sequence != sequence || member->done))
		return 0;
	pv_pool_finish(queue, slot);
	if (pv_unlikely(!slot->signaled || member->previous))
		return pv_retire_grouped(queue, member, wc, second);
	return pv_report_leader(queue, slot, wc);
}

/* As pv_retire(), for one slot of an SRQ. */
static inline bool pv_retire_srq(struct pv_queue *srq, struct ibv_wc *wc)
{
	uint32_t sequence = (uint32_t)wc->wr_id;
	struct pv_slot *slot = pv_slot(srq, sequence);
	bool pending;

	pv_spin_lock(&srq->lock);
	pending = slot->live && slot->sequence == sequence;
	if (pending) {
		wc->wr_id = slot->wr_id;
		if (wc->status != IBV_WC_SUCCESS)
			pv_note_failure(srq, slot, wc);
		pv_drop_uses(srq, sequence);
		slot->live = false;
		pv_store(srq->tail, srq->tail + 1);
		srq->spare[srq->num_spare++] = sequence + srq->mask + 1;
	}
	pv_spin_unlock(&srq->lock);
	return pending;
}

static inline void pv_empty_pool(struct pv_queue *queue)
{
	for (struct pv_slot *slot = queue->slots; slot <= queue->slots + queue->mask; slot++) {
		if (!slot->live)
			continue;
		if (slot->visibility == PV_AWAITED)
			pv_store(((struct pv_waiter *)(uintptr_t)slot->wr_id)->result, PV_NOT_READY);
		if (!pv_member(queue, slot->sequence)->done)
			pv_pool_finish(queue, slot);
		pv_pool_free(queue, slot);
	}
	queue->last_unsignaled = NULL;
	queue->num_unsignaled = 0;
	queue->discards = false;
}

/* After a reset or a destruction, under both locks: what is left in the queue will never complete. */
static inline void pv_retire_all(struct pv_queue *queue)
{
	pv_store(queue->resets, queue->resets + 1);
	if (queue->any_order)
		pv_empty_pool(queue);
	for (uint32_t sequence = queue->tail; sequence != queue->head; sequence++) {
		const struct pv_slot *slot = pv_slot(queue, sequence);

		if (slot->visibility == PV_AWAITED && !slot->done)
			pv_store(((struct pv_waiter *)(uintptr_t)slot->wr_id)->result, PV_NOT_READY);
	}
	pv_move_tail(queue, queue->head);
	pv_store(queue->retired, queue->head);
	pv_store(queue->hidden_failure.status, IBV_WC_SUCCESS);
	pv_store(queue->first_error, 0);
	pv_store(queue->active, false);
	pv_allow_posts(queue);
}

#endif
