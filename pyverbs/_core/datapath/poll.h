/* Polling a CQ: from tokens back to wr_ids, and noticing an overrun. Needs no GIL. */
#ifndef PV_POLL_H
#define PV_POLL_H

#include "datapath/events.h"
#include "datapath/poll_ex.h"
#include "datapath/srq.h"

#define PV_DRAIN_STEP 64

struct pv_cq {
	struct pv_handle *handle;
	struct pv_device *device;
	struct ibv_cq *cq;
	struct ibv_cq_ex *ex;		/* the same CQ, if it was created as an extended one */
	uint64_t wc_flags;
	struct pv_event_state event_state;

	struct pv_lock lock;		/* held over a poll; guards what follows */
	struct pv_table table;
	uint64_t streak;		/* completions reaped since the CQ was last seen empty */
	struct ibv_wc *backlog;		/* completions that we reaped and the caller has not seen */
	size_t backlog_start, backlog_end;
};

static inline bool pv_enter_table(struct pv_table *table, struct pv_queue *queue, uint64_t tag)
{
	uint32_t index;
	bool added = pv_table_add(table, queue, &index);

	if (added)
		queue->token = tag | (uint64_t)index << 32;
	return added;
}

static inline bool pv_attach(struct pv_cq *cq, struct pv_queue *queue)
{
	bool added;

	pv_spin_lock(&cq->lock);
	added = pv_enter_table(&cq->table, queue, PV_TOKEN_TAG);
	pv_spin_unlock(&cq->lock);
	return added;
}

static inline bool pv_attach_srq(struct pv_device *device, struct pv_queue *queue)
{
	bool added = pv_srq_allocate(queue);

	pthread_mutex_lock(&device->srqs_lock);
	added = added && pv_enter_table(&device->srqs, queue, PV_SRQ_TAG);
	pthread_mutex_unlock(&device->srqs_lock);
	return added;
}

static inline void pv_detach_srq(struct pv_device *device, struct pv_queue *queue)
{
	pthread_mutex_lock(&device->srqs_lock);
	if (queue->token)
		pv_table_remove(&device->srqs, (queue->token ^ PV_SRQ_TAG) >> 32);
	pthread_mutex_unlock(&device->srqs_lock);
}

/* For a completion of none of the CQ's own queues. Returns whether it is the caller's. */
static inline bool pv_retire_other(struct pv_device *device, struct ibv_wc *wc)
{
	struct pv_queue *queue;
	bool wanted;

	/* A wr_id that is no token is a tag operation's, or was posted by C code. */
	if (wc->wr_id >> 56 != PV_SRQ_TAG >> 56)
		return true;
	pthread_mutex_lock(&device->srqs_lock);
	queue = pv_table_find(&device->srqs, (wc->wr_id ^ PV_SRQ_TAG) >> 32);
	wanted = queue && pv_srq_retire(queue, wc);
	pthread_mutex_unlock(&device->srqs_lock);
	return wanted;
}

static inline uint32_t pv_token_index(uint64_t token) { return (token ^ PV_TOKEN_TAG) >> 32; }

/* Retires completions one by one, and closes the gaps that those not the caller's leave. Returns how many are left. */
static pv_noinline int pv_retire_each(struct pv_cq *cq, struct ibv_wc *wcs, int count)
{
	int kept = 0;

	for (int i = 0; i < count; i++) {
		struct pv_queue *queue = pv_table_find(&cq->table, pv_token_index(wcs[i].wr_id));

		if (queue ? !pv_retire(queue, &wcs[i]) : !pv_retire_other(cq->device, &wcs[i]))
			continue;
		if (kept != i)
			wcs[kept] = wcs[i];
		kept++;
	}
	return kept;
}

/* Reaps up to `max` completions and returns how many are the caller's, or -1. Holds the lock.
 * With `extras`, max is 1. */
static pv_inline int pv_reap(struct pv_cq *cq, struct ibv_wc *wcs, int max, bool *emptied, struct pv_extras *extras)
{
	int count = extras && cq->ex ? pv_read_extended(cq->ex, cq->wc_flags, wcs, extras) : ibv_poll_cq(cq->cq, max, wcs);
	int kept = 0;

	*emptied = count < max;
	if (pv_unlikely(count < 0))
		return -1;
	if (count) {
		struct pv_queue *queue = pv_table_find(&cq->table, pv_token_index(wcs->wr_id));

		kept = queue ? pv_retire_run(queue, wcs, count) : 0;
		if (kept < count)
			kept += pv_retire_each(cq, wcs + kept, count - kept);
	}
	/* Only a CQ that was full can have overrun, so the kernel is seldom asked. */
	cq->streak += count;
	if (*emptied) {
		if (pv_unlikely(cq->streak >= (uint64_t)cq->cq->cqe))
			pv_read_async_events(cq->device);
		cq->streak = 0;
	}
	return kept;
}

static inline int pv_cq_fault(const struct pv_cq *cq)
{
	if (pv_unlikely(pv_load(cq->device->gone)))
		return PV_DEVICE_GONE;
	return pv_unlikely(pv_load(cq->event_state.fault)) ? PV_OVERRUN : PV_OK;
}

static inline int pv_take_backlog(struct pv_cq *cq, struct ibv_wc *wcs, int max)
{
	size_t count = cq->backlog_end - cq->backlog_start;

	if (count > (size_t)max)
		count = max;
	memcpy(wcs, cq->backlog + cq->backlog_start, count * sizeof(*wcs));
	cq->backlog_start += count;
	if (cq->backlog_start == cq->backlog_end) {
		free(cq->backlog);
		cq->backlog = NULL;
		cq->backlog_start = cq->backlog_end = 0;
	}
	return count;
}

/* Returns the number of completions, or an outcome. A broken CQ first gives what it still holds. */
static pv_inline int pv_poll_with(struct pv_cq *cq, struct ibv_wc *wcs, int max, struct pv_extras *extras)
{
	bool emptied = false;
	int count = 0, more = 0;

	if (pv_inherited(cq->handle))
		return PV_FORKED;
	pv_spin_lock(&cq->lock);
	if (pv_closing(cq->handle)) {
		pv_spin_unlock(&cq->lock);
		return PV_CLOSED;
	}
	if (pv_unlikely(cq->backlog_end))
		count = pv_take_backlog(cq, wcs, max);
	while (count < max && !emptied && (more = pv_reap(cq, wcs + count, max - count, &emptied, extras)) >= 0)
		count += more;
	if (pv_unlikely(more < 0))
		pv_read_async_events(cq->device);
	if (!count && max && !(count = pv_cq_fault(cq)) && pv_unlikely(more < 0))
		count = PV_PROVIDER;
	pv_spin_unlock(&cq->lock);
	return count;
}

static inline int pv_poll(struct pv_cq *cq, struct ibv_wc *wcs, int max) { return pv_poll_with(cq, wcs, max, NULL); }

/* Moves completions to the backlog until the CQ holds none of `queue`'s. Holds the lock. */
static inline void pv_drain_locked(struct pv_cq *cq, struct pv_queue *queue)
{
	/* The bound keeps other queues' traffic from holding us here. */
	int64_t left = (int64_t)cq->cq->cqe + queue->depth + 1;
	bool emptied = false;

	for (; left > 0 && !emptied && pv_in_flight(queue); left -= PV_DRAIN_STEP) {
		size_t held = cq->backlog_end - cq->backlog_start;
		struct ibv_wc *larger;
		int count;

		if (cq->backlog_start) {
			memmove(cq->backlog, cq->backlog + cq->backlog_start, held * sizeof(*larger));
			cq->backlog_start = 0;
			cq->backlog_end = held;
		}
		larger = realloc(cq->backlog, (held + PV_DRAIN_STEP) * sizeof(*larger));
		if (!larger)
			return;
		cq->backlog = larger;
		count = pv_reap(cq, larger + held, PV_DRAIN_STEP, &emptied, NULL);
		if (count > 0)
			cq->backlog_end += count;
	}
}

/* Brings `queue` up to date without taking completions from the caller. */
static inline void pv_drain(struct pv_cq *cq, struct pv_queue *queue)
{
	pv_spin_lock(&cq->lock);
	if (!pv_closing(cq->handle))
		pv_drain_locked(cq, queue);
	pv_spin_unlock(&cq->lock);
}

/* The same for an SRQ, around the destruction of one of the CQ's children, when the CQ may be closing too. */
static inline void pv_drain_closing(struct pv_cq *cq, struct pv_queue *queue)
{
	pv_spin_lock(&cq->lock);
	pv_drain_locked(cq, queue);
	pv_spin_unlock(&cq->lock);
}

/* After the QP was reset or destroyed: saves the completions that it left and forgets the rest. */
static inline void pv_reset_queue(struct pv_cq *cq, struct pv_queue *queue, bool detach)
{
	if (!queue->token)
		return;
	pv_spin_lock(&queue->lock);
	pv_spin_lock(&cq->lock);
	pv_drain_locked(cq, queue);
	pv_store(queue->resets, queue->resets + 1);
	pv_store(queue->tail, queue->head);
	pv_store(queue->hidden_failure.status, IBV_WC_SUCCESS);
	pv_store(queue->first_error, 0);
	pv_store(queue->active, false);
	if (detach)
		pv_table_remove(&cq->table, pv_token_index(queue->token));
	pv_spin_unlock(&cq->lock);
	pv_spin_unlock(&queue->lock);
}

#endif
