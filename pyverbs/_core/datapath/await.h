/* Posting one request and waiting for it. Needs no GIL. Other completions go to the CQ's backlog, in order. */
#ifndef PV_AWAIT_H
#define PV_AWAIT_H

#include "datapath/post.h"
#include "datapath/wait.h"

/* Retires one that was reaped, and puts it in the backlog, which has room, if it shows. Holds the lock. */
static pv_noinline void pv_keep_completion(struct pv_cq *cq, struct ibv_wc *wc)
{
	const size_t held = pv_backlog_size(&cq->backlog);

	if (pv_retire_any(cq, pv_table_find(&cq->table, pv_token_index(wc->wr_id)), wc))
		pv_backlog_insert(&cq->backlog, held, wc, 1, &(struct pv_extras){ 0 });
}

/* For the success of a send that is waited for. Returns false if that needs pv_keep_completion(). */
static pv_inline bool pv_retire_awaited(struct pv_queue *queue, uint32_t sequence)
{
	if (pv_unlikely(queue->any_order))
		return pv_pool_free_lone(queue, sequence);
	__atomic_store_n(&queue->active, true, __ATOMIC_RELAXED);
	pv_move_tail(queue, sequence + 1);
	return true;
}

/* pv_poll_for(), with the likeliest case spelled out: the next completion is ours, and a success. */
static pv_inline int pv_poll_awaited(struct pv_queue *queue, struct pv_waiter *waiter)
{
	struct pv_cq *cq = queue->cq;
	struct ibv_wc wc;
	int count;

	if (pv_unlikely(cq->ex || queue->unordered || pv_open_cq(cq)))
		return pv_poll_for(cq, waiter);
	pv_clear_wcs(&wc, 1);
	count = pv_backlog_reserve(&cq->backlog, 1) ? ibv_poll_cq(cq->cq, 1, &wc) : 0;
	cq->streak += count > 0;
	if (count > 0 && wc.wr_id == (queue->token | waiter->sequence) && !wc.status && !waiter->result &&
	    pv_retire_awaited(queue, waiter->sequence)) {
		pv_spin_unlock(&cq->lock);
		waiter->wc.status = IBV_WC_SUCCESS;
		return waiter->result = 1;
	}
	if (count > 0)
		pv_keep_completion(cq, &wc);
	pv_spin_unlock(&cq->lock);
	return count ? pv_load(waiter->result) ?: pv_poll_for(cq, waiter) : 0;
}

/* Posts and polls once. Returns as pv_poll_for(); after a refusal, `report->posted` says whether it is in flight. */
static pv_inline int pv_post_awaited(struct pv_queue *queue, struct pv_request *request, enum pv_key_check key_check,
				     struct pv_waiter *waiter, struct pv_post_status *report)
{
	int outcome;

	waiter->result = 0;
	request->wr_id = (uintptr_t)waiter;
	request->visibility = PV_AWAITED;
	outcome = pv_post_one_send(queue, request, key_check, report);
	waiter->sequence = report->last;
	return pv_unlikely(outcome) ? outcome : pv_poll_awaited(queue, waiter);
}

/* Call before the GIL is taken back with the request in flight: at exit, Python ends a thread there and its stack goes.
 * Returns the waiter's new place on the heap, or NULL if it stays. */
static inline struct pv_waiter *pv_move_waiter(struct pv_queue *queue, const struct pv_waiter *waiter)
{
	struct pv_waiter *moved = NULL;

	pv_spin_lock(&queue->cq->lock);
	if (!waiter->result && pv_pending(queue, waiter->sequence) && (moved = malloc(sizeof(*moved)))) {
		*moved = *waiter;
		pv_slot(queue, waiter->sequence)->wr_id = (uintptr_t)moved;
	}
	pv_spin_unlock(&queue->cq->lock);
	return moved;
}

/* The waiter is about to go, so from now on only a failure shows, in the CQ. Returns whether it was in flight. */
static inline bool pv_stop_awaiting(struct pv_queue *queue, struct pv_waiter *waiter)
{
	bool pending;

	if (pv_inherited(queue->handle))
		return false;
	pv_spin_lock(&queue->cq->lock);
	pending = !waiter->result && pv_pending(queue, waiter->sequence);
	if (pending) {
		pv_slot(queue, waiter->sequence)->wr_id = waiter->wr_id;
		pv_slot(queue, waiter->sequence)->visibility = PV_SHOWN_IF_FAILED;
	}
	pv_spin_unlock(&queue->cq->lock);
	return pending;
}

/* The same when an exception ends the wait: a failure that has just come must not go with the waiter. */
static inline void pv_abandon_waiter(struct pv_queue *queue, struct pv_waiter *waiter)
{
	struct pv_backlog *backlog = &queue->cq->backlog;

	if (pv_stop_awaiting(queue, waiter) || pv_inherited(queue->handle) || waiter->result != 1 || !waiter->wc.status)
		return;
	pv_spin_lock(&queue->cq->lock);
	if (pv_backlog_reserve(backlog, 1))
		backlog->entries[backlog->end++] = (struct pv_completion){ .wc = waiter->wc };
	pv_spin_unlock(&queue->cq->lock);
}

#endif
