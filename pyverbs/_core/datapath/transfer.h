/* Running more requests than the send queue holds: posting and reaping by turns. Needs no GIL.
 *
 * The requests are hidden, so whichever thread reaps them drops them. Others' completions go to the CQ's backlog. */
#ifndef PV_TRANSFER_H
#define PV_TRANSFER_H

#include <sched.h>
#include "datapath/post.h"
#include "datapath/wait.h"

#define PV_CHUNKS 8			/* in flight, where each must be looked at */
#define PV_TRANSFER_SPIN_NS 1000000	/* without a completion, before it naps between polls */

/* Between polls, `idle` nanoseconds after the last completion. */
static inline void pv_pause(int64_t idle)
{
	if (idle > PV_TRANSFER_SPIN_NS)
		nanosleep(&(struct timespec){ .tv_nsec = pv_min(idle / 20, PV_TRANSFER_SPIN_NS) }, NULL);
}

struct pv_transfer {
	const struct pv_request *requests;
	uint32_t count, posted;
	uint32_t fault;		/* the index of the request that was refused */
	uint32_t resets, failures;	/* the queue's, at the start */
	uint32_t lasts[PV_CHUNKS];	/* the sequence number of each chunk's last request; in a ring, of the newest only */
	uint32_t oldest, newest;
	bool has_turn;
};

/* Where a failure leaves the QP working, transfers take turns, so that each failure has one owner. */
static inline bool pv_take_turn(struct pv_queue *queue, struct pv_transfer *transfer)
{
	if (!queue->any_order || transfer->has_turn)
		return true;
	transfer->has_turn = !__atomic_exchange_n(&queue->transferring, true, __ATOMIC_ACQUIRE);
	transfer->failures = pv_load(queue->hidden_failures);
	return transfer->has_turn;
}

static inline void pv_end_turn(struct pv_queue *queue, const struct pv_transfer *transfer)
{
	if (transfer->has_turn)
		__atomic_store_n(&queue->transferring, false, __ATOMIC_RELEASE);
}

static inline bool pv_transfer_pending(const struct pv_queue *queue, struct pv_transfer *transfer)
{
	while (transfer->oldest != transfer->newest && !pv_pending(queue, transfer->lasts[transfer->oldest % PV_CHUNKS]))
		transfer->oldest++;
	return transfer->oldest != transfer->newest;
}

/* Posts the next requests, of which only the last is signaled, if there is room. Returns an outcome. */
static inline int pv_transfer_post(struct pv_queue *queue, struct pv_transfer *transfer, uint32_t window,
				   struct pv_post_status *report)
{
	struct pv_request chunk[PV_WINDOW];
	uint32_t count = pv_min(transfer->count - transfer->posted, pv_min(PV_WINDOW, (window + 3) / 4));
	uint32_t used = pv_in_flight(queue);
	bool ours = pv_transfer_pending(queue, transfer);
	int outcome;

	if (ours && (used + count > window || transfer->newest - transfer->oldest == PV_CHUNKS))
		return PV_OK;
	if (used + count > queue->depth)	/* the caller's own requests, which may never be signaled */
		count = 1;
	for (uint32_t i = 0; i < count; i++) {
		chunk[i] = transfer->requests[transfer->posted + i];
		chunk[i].flags = (chunk[i].flags & ~IBV_SEND_SIGNALED) | (i + 1 == count ? IBV_SEND_SIGNALED : 0);
		chunk[i].visibility = PV_HIDDEN;
	}
	outcome = pv_post_whole(queue, chunk, count, PV_KNOWN_KEY, report, &transfer->fault);
	transfer->fault += transfer->posted;
	transfer->posted += report->posted;
	if (report->posted) {
		if (!queue->any_order)
			transfer->oldest = transfer->newest;
		transfer->lasts[transfer->newest++ % PV_CHUNKS] = report->last;
	}
	if (outcome == PV_CQ_FULL)
		return PV_OK;
	if (outcome != PV_FULL || !queue->depth)
		return outcome;
	return pv_will_drain(queue) || pv_in_flight(queue) < queue->depth ? PV_OK : PV_FULL_UNSIGNALED;
}

/* How many requests may be in flight. After a failure each takes an entry of the CQ, as do its other queues'.
 * Among many queues, those are counted only as often as keeps the cost of a request flat. Holds the CQ's lock. */
static inline uint32_t pv_transfer_window(const struct pv_queue *queue, struct pv_cq *cq, uint32_t count)
{
	int64_t room;

	if (cq->until_recount > count) {
		cq->until_recount -= count;
	} else {
		cq->until_recount = cq->table.size > PV_WINDOW ? cq->table.size / 2 : 0;
		cq->others_in_flight = 0;
		for (uint32_t i = 0; i < cq->table.size; i++)
			if (cq->table.queues[i] && cq->table.queues[i] != queue)
				cq->others_in_flight += pv_in_flight(cq->table.queues[i]);
	}
	room = cq->cq->cqe - cq->others_in_flight;
	return room > 0 ? pv_min(queue->depth, room) : 1;
}

static inline void pv_show_failure(struct pv_slot *slot)
{
	if (slot->visibility == PV_HIDDEN)
		slot->visibility = PV_SHOWN_IF_FAILED;
}

/* Nobody waits for the transfer any longer, so a failure must show in the CQ. */
static inline void pv_leave_transfer(struct pv_queue *queue, struct pv_cq *cq, struct pv_transfer *transfer)
{
	if (pv_state(queue->handle))
		return;
	pv_spin_lock(&cq->lock);
	for (; pv_transfer_pending(queue, transfer); transfer->oldest++) {
		const uint32_t last = transfer->lasts[transfer->oldest % PV_CHUNKS];

		if (queue->any_order)
			for (const struct pv_member *member = pv_member(queue, last); member; member = member->previous)
				pv_show_failure(pv_member_slot(queue, member));
		else
			for (uint32_t at = queue->tail; at != last + 1; at++)
				if (!pv_probing(queue) || at != queue->probe)
					pv_show_failure(pv_slot(queue, at));
	}
	if (transfer->has_turn && pv_hidden_failed(queue, transfer->failures) && pv_backlog_reserve(&cq->backlog, 1))
		cq->backlog.entries[cq->backlog.end++] = (struct pv_completion){ .wc = queue->hidden_failure };
	pv_spin_unlock(&cq->lock);
}

/* Returns 1 once none is left in flight and all have succeeded or one has failed; an outcome; or 0 to be called again. */
static inline int pv_run_transfer(struct pv_queue *queue, struct pv_cq *cq, struct pv_transfer *transfer,
				  struct pv_wait *wait, struct pv_post_status *report)
{
	int64_t now = pv_now(), moved = now, end = pv_slice_end(wait, now);
	int outcome = pv_enter(cq->handle);
	uint32_t window, tail = 0;

	if (outcome)
		return outcome;
	pv_spin_lock(&cq->lock);
	window = pv_transfer_window(queue, cq, transfer->count);
	pv_spin_unlock(&cq->lock);
	pv_leave(cq->handle);
	do {
		uint32_t posted = transfer->posted;
		bool pending;

		pv_drain(cq, queue);
		pending = pv_transfer_pending(queue, transfer);
		if ((outcome = pv_state(queue->handle)))
			return outcome;
		if (pv_load(queue->resets) != transfer->resets)
			return PV_NOT_READY;
		if (!pv_take_turn(queue, transfer))
			outcome = PV_OK;
		else if (posted < transfer->count && !pv_hidden_failed(queue, transfer->failures))
			outcome = pv_transfer_post(queue, transfer, window ? window : 1, report);
		else if (!pending)
			return 1;
		if (outcome || (outcome = pv_cq_fault(cq)))
			return outcome;
		now = pv_now();
		if (posted != transfer->posted || tail != pv_load(queue->tail))
			moved = now;
		pv_pause(now - moved);
		tail = pv_load(queue->tail);
	} while (now < end);
	return pv_slice_over(wait);
}

#endif
