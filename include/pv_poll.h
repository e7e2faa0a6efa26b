/* Polling a CQ: from tokens back to wr_ids, and noticing an overrun. Needs no GIL. */
#ifndef PV_POLL_H
#define PV_POLL_H

#include "pv_events.h"
#include "pv_queue.h"

#define PV_DRAIN_STEP 64

struct pv_cq {
	struct pv_handle *handle;
	struct pv_device *device;
	struct ibv_cq *cq;
	struct pv_notices notices;

	pthread_mutex_t lock;		/* held over a poll; guards what follows */
	struct pv_queue **queues;	/* by the index in a token */
	uint32_t num_queues, first_free;
	uint64_t streak;		/* completions reaped since the CQ was last seen empty */
	struct ibv_wc *backlog;		/* completions that we reaped and the caller has not seen */
	size_t backlog_start, backlog_end;
};

static inline bool pv_attach(struct pv_cq *cq, struct pv_queue *queue)
{
	uint32_t index;
	bool attached;

	pthread_mutex_lock(&cq->lock);
	for (index = cq->first_free; index < cq->num_queues && cq->queues[index];)
		index++;
	if (index == cq->num_queues && index < PV_MAX_QUEUES) {
		uint32_t size = index ? 2 * index : 4;
		struct pv_queue **larger = realloc(cq->queues, size * sizeof(*larger));

		if (larger) {
			memset(larger + index, 0, (size - index) * sizeof(*larger));
			cq->queues = larger;
			cq->num_queues = size;
		}
	}
	attached = index < cq->num_queues;
	if (attached) {
		cq->queues[index] = queue;
		cq->first_free = index + 1;
		queue->token = PV_TOKEN_TAG | (uint64_t)index << 32;
	}
	pthread_mutex_unlock(&cq->lock);
	return attached;
}

static inline uint32_t pv_token_index(uint64_t token) { return (token ^ PV_TOKEN_TAG) >> 32; }

/* Reaps up to `max` completions and returns how many are the caller's, or -1. Holds the lock. */
static inline int pv_reap(struct pv_cq *cq, struct ibv_wc *wcs, int max, bool *emptied)
{
	int count = ibv_poll_cq(cq->cq, max, wcs), kept = 0;

	*emptied = count < max;
	if (pv_unlikely(count < 0))
		return -1;
	for (int i = 0; i < count; i++) {
		uint32_t index = pv_token_index(wcs[i].wr_id);

		/* A wr_id that is no token was posted by C code, through qp.qp. */
		if (index < cq->num_queues && cq->queues[index] && !pv_retire(cq->queues[index], &wcs[i]))
			continue;
		if (pv_unlikely(kept != i))
			wcs[kept] = wcs[i];
		kept++;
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
static inline int pv_poll(struct pv_cq *cq, struct ibv_wc *wcs, int max)
{
	bool emptied = false;
	int count = 0, more = 0;

	if (pv_inherited(cq->handle))
		return PV_FORKED;
	pthread_mutex_lock(&cq->lock);
	if (pv_closing(cq->handle)) {
		pthread_mutex_unlock(&cq->lock);
		return PV_CLOSED;
	}
	if (pv_unlikely(cq->backlog_end))
		count = pv_take_backlog(cq, wcs, max);
	while (count < max && !emptied && (more = pv_reap(cq, wcs + count, max - count, &emptied)) >= 0)
		count += more;
	if (pv_unlikely(more < 0))
		pv_read_async_events(cq->device);
	if (!count && max) {
		if (pv_unlikely(pv_load(cq->device->gone)))
			count = PV_DEVICE_GONE;
		else if (pv_unlikely(pv_load(cq->notices.fault)))
			count = PV_OVERRUN;
		else if (pv_unlikely(more < 0))
			count = PV_PROVIDER;
	}
	pthread_mutex_unlock(&cq->lock);
	return count;
}

/* Moves completions to the backlog until the CQ holds none of `queue`'s. Holds the lock. */
static inline void pv_stash_locked(struct pv_cq *cq, struct pv_queue *queue)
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
		count = pv_reap(cq, larger + held, PV_DRAIN_STEP, &emptied);
		if (count > 0)
			cq->backlog_end += count;
	}
}

/* Brings `queue` up to date without taking completions from the caller. */
static inline void pv_stash(struct pv_cq *cq, struct pv_queue *queue)
{
	pthread_mutex_lock(&cq->lock);
	if (!pv_closing(cq->handle))
		pv_stash_locked(cq, queue);
	pthread_mutex_unlock(&cq->lock);
}

/* After the QP was reset or destroyed: saves the completions that it left and forgets the rest. */
static inline void pv_abandon(struct pv_cq *cq, struct pv_queue *queue, bool detach)
{
	uint32_t index = pv_token_index(queue->token);

	if (!queue->token)
		return;
	pthread_mutex_lock(&queue->lock);
	pthread_mutex_lock(&cq->lock);
	pv_stash_locked(cq, queue);
	pv_store(queue->tail, queue->head);
	pv_store(queue->first_error, 0);
	pv_store(queue->heard, false);
	if (detach) {
		cq->queues[index] = NULL;
		if (index < cq->first_free)
			cq->first_free = index;
	}
	pthread_mutex_unlock(&cq->lock);
	pthread_mutex_unlock(&queue->lock);
}

#endif
