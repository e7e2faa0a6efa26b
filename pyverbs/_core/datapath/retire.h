/* From a completion back to its request: its wr_id returns, and its slot is free. A ring's holds the CQ's lock. */
#ifndef PV_RETIRE_H
#define PV_RETIRE_H

#include "datapath/uses.h"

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
	if (!queue->first_error || queue->first_error == IBV_WC_WR_FLUSH_ERR)
		pv_store(queue->first_error, wc->status);
	if (slot->visibility != PV_SHOWN && !queue->hidden_failure.status)
		queue->hidden_failure = *wc;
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

	if (pv_unlikely(count > pv_load(queue->head) - first || queue->unordered || queue->raw_qp_num))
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

/* As pv_retire(), for one slot of an SRQ. */
static inline bool pv_retire_srq(struct pv_queue *srq, struct ibv_wc *wc)
{
	uint32_t sequence = (uint32_t)wc->wr_id;
	struct pv_slot *slot = pv_slot(srq, sequence);
	struct pv_use **uses = pv_slot_uses(srq, sequence);
	bool pending;

	pv_spin_lock(&srq->lock);
	pending = slot->live && slot->sequence == sequence;
	if (pending) {
		wc->wr_id = slot->wr_id;
		if (wc->status != IBV_WC_SUCCESS)
			pv_note_failure(srq, slot, wc);
		for (uint32_t i = 0; i < srq->max_sge; i++)
			if (uses[i] && !--uses[i]->count && uses[i]->keep)
				pv_release(uses[i]);
		slot->live = false;
		pv_store(srq->tail, srq->tail + 1);
		srq->spare[srq->num_spare++] = sequence + srq->mask + 1;
	}
	pv_spin_unlock(&srq->lock);
	return pending;
}

/* After a reset or a destruction, under both locks: what is left in the ring will never complete. */
static inline void pv_retire_all(struct pv_queue *queue)
{
	for (uint32_t sequence = queue->tail; sequence != queue->head; sequence++) {
		const struct pv_slot *slot = pv_slot(queue, sequence);

		if (slot->visibility == PV_AWAITED && !slot->done)
			pv_store(((struct pv_waiter *)(uintptr_t)slot->wr_id)->result, PV_NOT_READY);
	}
	pv_store(queue->resets, queue->resets + 1);
	pv_move_tail(queue, queue->head);
	pv_store(queue->retired, queue->head);
	pv_store(queue->hidden_failure.status, IBV_WC_SUCCESS);
	pv_store(queue->first_error, 0);
	pv_store(queue->active, false);
	pv_allow_posts(queue);
}

#endif
