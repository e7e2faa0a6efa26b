/* Polling a CQ: from tokens back to wr_ids, and noticing an overrun. Needs no GIL. */
#ifndef PV_POLL_H
#define PV_POLL_H

#include "device/events.h"
#include "datapath/poll_ex.h"
#include "datapath/retire.h"

#define PV_DRAIN_STEP 16
#define PV_FLUSH_NS 10000000
#define PV_KEPT_BACKLOG 256	/* entries; an empty backlog that is larger gives its memory back */

struct pv_completion {
	struct ibv_wc wc;
	struct pv_extras extras;
};

/* Completions that we reaped and the caller has not seen. */
struct pv_backlog {
	struct pv_completion *entries;
	size_t start, end, size;
};

/* The failures of the QP with this number, among the first `before` entries of the backlog, are not reported. */
struct pv_reset {
	struct pv_entry entry;
	uint64_t before;
};

struct pv_cq {
	struct pv_handle *handle;
	struct pv_device *device;
	struct ibv_cq *cq;
	struct ibv_cq_ex *ex;		/* the same CQ, if it was created as an extended one */
	uint64_t wc_flags;
	bool has_tags;			/* mlx5 reports tag operations only to the extended calls */
	bool has_strays;		/* a poll fails, once, on a completion that a destroyed QP has left */
	struct pv_efadv_cq *efa_cq;	/* if it records more, which `efa_flags` say */
	uint64_t efa_flags;
	int32_t room;			/* spare entries that no request has taken: see pv_take_cq_room() */
	bool probes_waiting;		/* so a wait comes back sooner, to post them */
	struct pv_event_state event_state;

	struct pv_lock lock;		/* held over a poll; guards what follows */
	struct pv_table table;
	uint64_t streak;		/* completions reaped since the CQ was last seen empty */
	struct pv_backlog backlog;
	uint64_t backlog_taken;		/* entries that have ever left it */
	struct pv_hash resets;		/* a pv_reset for each QP that was reset while it had entries */
	int64_t others_in_flight;	/* this and the next are pv_transfer_window()'s */
	uint64_t until_recount;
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
	bool added;

	pthread_mutex_lock(&device->srqs_lock);
	added = pv_enter_table(&device->srqs, queue, PV_SRQ_TAG);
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
	wanted = queue && pv_retire_srq(queue, wc);
	pthread_mutex_unlock(&device->srqs_lock);
	return wanted;
}

static inline uint32_t pv_token_index(uint64_t token) { return (token ^ PV_TOKEN_TAG) >> 32; }

/* Providers leave a completion's unused fields alone, so those are cleared before each poll. The first three are
 * always set. The barrier keeps the compiler from making one memset of it all, which starts slowly. */
static pv_inline void pv_clear_wcs(struct ibv_wc *wcs, int count)
{
#pragma GCC unroll 4
	for (struct ibv_wc *wc = wcs, *end = wcs + count; wc != end; wc++) {
		memset((char *)wc + offsetof(struct ibv_wc, vendor_err), 0, sizeof(*wc) - offsetof(struct ibv_wc, vendor_err));
		__asm__("" ::: "memory");
	}
}

static pv_noinline bool pv_backlog_grow(struct pv_backlog *backlog, size_t count)
{
	size_t held = backlog->end - backlog->start, size = 2 * (held + count);
	struct pv_completion *entries = malloc(size * sizeof(*entries));

	if (!entries)
		return false;
	if (held)
		memcpy(entries, backlog->entries + backlog->start, held * sizeof(*entries));
	free(backlog->entries);
	*backlog = (struct pv_backlog){ entries, 0, held, size };
	return true;
}

static pv_inline bool pv_backlog_reserve(struct pv_backlog *backlog, size_t count)
{
	return backlog->size - backlog->end >= count || pv_backlog_grow(backlog, count);
}

static inline size_t pv_backlog_size(const struct pv_backlog *backlog) { return backlog->end - backlog->start; }

/* Adds completions, for which there is room, behind the first `held`: ahead of any that pv_postpone() has just added. */
static pv_inline void pv_backlog_insert(struct pv_backlog *backlog, size_t held, const struct ibv_wc *wcs, int count,
					const struct pv_extras *extras)
{
	struct pv_completion *place = backlog->entries + backlog->start + held;

	if (pv_unlikely(pv_backlog_size(backlog) > held))
		memmove(place + count, place, (pv_backlog_size(backlog) - held) * sizeof(*place));
	for (int i = 0; i < count; i++)
		place[i] = (struct pv_completion){ wcs[i], *extras };
	backlog->end += count;
}

/* Leaves a completion for the next poll, and as much room as a drain in progress has counted on. */
static pv_noinline void pv_postpone(struct pv_cq *cq, const struct ibv_wc *wc)
{
	if (pv_backlog_reserve(&cq->backlog, 1 + PV_DRAIN_STEP))
		cq->backlog.entries[cq->backlog.end++] = (struct pv_completion){ .wc = *wc };
	else
		pv_store(cq->event_state.fault, IBV_EVENT_CQ_ERR + 1);
}

static pv_inline bool pv_retire_any(struct pv_cq *cq, struct pv_queue *queue, struct ibv_wc *wc)
{
	struct ibv_wc second;
	int shown;

	if (!queue)
		return pv_retire_other(cq->device, wc);
	if (!queue->any_order)
		return pv_retire(queue, wc);
	if (pv_unlikely((shown = pv_retire_pooled(queue, wc, &second)) > 1))
		pv_postpone(cq, &second);
	return shown;
}

/* Retires completions of any kind, and closes the gaps that those not the caller's leave. Returns how many are left. */
static pv_noinline int pv_retire_each(struct pv_cq *cq, struct ibv_wc *wcs, int count)
{
	int kept = 0;

	for (int i = 0; i < count; i++) {
		struct pv_queue *queue = pv_table_find(&cq->table, pv_token_index(wcs[i].wr_id));
		int run = !queue || kept != i ? 0 : queue->any_order ? pv_retire_lone_run(queue, wcs + i, count - i) :
			  count - i > 1 ? pv_retire_run(queue, wcs + i, count - i) : 0;

		if (run) {
			kept += run;
			i += run - 1;
			continue;
		}
		if (!pv_retire_any(cq, queue, &wcs[i]))
			continue;
		if (kept != i)
			wcs[kept] = wcs[i];
		kept++;
	}
	pv_clear_wcs(wcs + kept, count - kept);
	return kept;
}

/* Only a CQ that was full can have overrun, so the kernel is seldom asked. */
static pv_inline void pv_count_streak(struct pv_cq *cq, int count, bool emptied)
{
	cq->streak += count;
	if (emptied) {
		if (pv_unlikely(cq->streak >= (uint64_t)cq->cq->cqe))
			pv_read_async_events(cq->device);
		cq->streak = 0;
	}
}

/* Reaps up to `max` completions and returns how many are the caller's, or -1. Holds the lock.
 * With `extras` an extended CQ gives one at most. */
static pv_inline int pv_reap(struct pv_cq *cq, struct ibv_wc *wcs, int max, bool *emptied, struct pv_extras *extras)
{
	const bool extended = extras && cq->ex;
	int count = extended ? pv_read_extended(cq->ex, cq->wc_flags, cq->efa_cq, cq->efa_flags, wcs, extras) :
			       ibv_poll_cq(cq->cq, max, wcs);
	int kept = 0;

	*emptied = count < (extended ? 1 : max);
	if (pv_unlikely(count < 0)) {
		*emptied = !cq->has_strays || count != -EINVAL;
		return -*emptied;
	}
	if (count) {
		struct pv_queue *queue = pv_table_find(&cq->table, pv_token_index(wcs->wr_id));

		kept = queue ? pv_retire_run(queue, wcs, count) : 0;
		if (kept < count)
			kept += pv_retire_each(cq, wcs + kept, count - kept);
	}
	pv_count_streak(cq, count, *emptied);
	return kept;
}

static inline int pv_cq_fault(const struct pv_cq *cq)
{
	if (pv_unlikely(pv_load(cq->device->gone)))
		return PV_DEVICE_GONE;
	return pv_unlikely(pv_load(cq->event_state.fault)) ? PV_OVERRUN : PV_OK;
}

static inline void pv_clear_resets(struct pv_cq *cq)
{
	for (uint32_t i = 0; cq->resets.buckets && i <= cq->resets.mask; i++)
		for (struct pv_link *link = cq->resets.buckets[i], *next; link; link = next) {
			next = link->next;
			free(link);
		}
	free(cq->resets.buckets);
	cq->resets = (struct pv_hash){ 0 };
}

static inline int pv_backlog_take(struct pv_cq *cq, struct ibv_wc *wcs, int max, struct pv_extras *extras)
{
	struct pv_backlog *backlog = &cq->backlog;
	int count = 0;

	for (; count < max && backlog->start < backlog->end; backlog->start++, cq->backlog_taken++) {
		const struct pv_completion *next = &backlog->entries[backlog->start];
		const struct pv_entry *reset = next->wc.status && cq->resets.count ?
					       pv_hash_find(&cq->resets, next->wc.qp_num) : NULL;

		if (reset && cq->backlog_taken < ((const struct pv_reset *)reset)->before)
			continue;
		wcs[count++] = next->wc;
		*extras = next->extras;
	}
	if (backlog->start == backlog->end) {
		backlog->start = backlog->end = 0;
		pv_clear_resets(cq);
	}
	if (!backlog->end && backlog->size > PV_KEPT_BACKLOG) {
		free(backlog->entries);
		*backlog = (struct pv_backlog){ 0 };
	}
	return count;
}

/* Takes the CQ's lock, and keeps it only if the CQ may be polled. */
static pv_inline int pv_open_cq(struct pv_cq *cq)
{
	if (pv_inherited(cq->handle))
		return PV_FORKED;
	pv_spin_lock(&cq->lock);
	if (!pv_closing(cq->handle))
		return PV_OK;
	pv_spin_unlock(&cq->lock);
	return PV_CLOSED;
}

/* What a poll that found nothing returns. Holds the lock. */
static pv_inline int pv_poll_fault(struct pv_cq *cq, bool refused)
{
	if (pv_unlikely(refused))
		pv_read_async_events(cq->device);
	return pv_cq_fault(cq) ?: pv_unlikely(refused) ? PV_PROVIDER : PV_OK;
}

/* The whole of a poll, or the rest of one that has `count` completions. Holds the lock. */
static pv_noinline int pv_poll_on(struct pv_cq *cq, struct ibv_wc *wcs, int count, int max, struct pv_extras *extras)
{
	struct pv_extras ignored;
	bool emptied = false;
	int more = 0;

	if (cq->backlog.end)
		count += pv_backlog_take(cq, wcs + count, max - count, extras ? extras : &ignored);
	if (cq->has_tags && !extras)
		extras = &ignored;
	while (count < max && !emptied && (more = pv_reap(cq, wcs + count, max - count, &emptied, extras)) >= 0)
		count += more;
	return count || !max ? count : pv_poll_fault(cq, more < 0);
}

/* Returns the number of completions, or an outcome. A broken CQ first gives what it still holds.
 * `wcs` must have been through pv_clear_wcs(); past the result, it stays clear. */
static pv_inline int pv_poll(struct pv_cq *cq, struct ibv_wc *wcs, int max)
{
	int count = pv_open_cq(cq);
	bool emptied;

	if (pv_unlikely(count))
		return count;
	if (pv_unlikely(cq->backlog.end || cq->has_tags || !max))
		count = pv_poll_on(cq, wcs, 0, max, NULL);
	else if ((count = pv_reap(cq, wcs, max, &emptied, NULL)) <= 0 && emptied)
		count = pv_poll_fault(cq, count < 0);
	else if (pv_unlikely(!emptied && count < max))
		count = pv_poll_on(cq, wcs, count, max, NULL);
	pv_spin_unlock(&cq->lock);
	return count;
}

/* The same for one completion, with what only an extended CQ has. */
static inline int pv_poll_extended(struct pv_cq *cq, struct ibv_wc *wc, struct pv_extras *extras)
{
	int count = pv_open_cq(cq);

	if (!count) {
		*wc = (struct ibv_wc){ 0 };
		*extras = (struct pv_extras){ 0 };
		count = pv_poll_on(cq, wc, 0, 1, extras);
		pv_spin_unlock(&cq->lock);
	}
	return count;
}

/* pv_poll() into memory that holds anything. It is cleared in steps, so an empty poll is cheap whatever `max` is. */
static pv_noinline int pv_poll_uncleared(struct pv_cq *cq, struct ibv_wc *wcs, int max)
{
	int count = 0, step, more;

	do {
		step = count ? 4 * count : 2;
		step = step < max - count ? step : max - count;
		pv_clear_wcs(wcs + count, step);
		if ((more = pv_poll(cq, wcs + count, step)) < 0)
			return count ? count : more;
		count += more;
	} while (more == step && count < max);
	return count;
}

/* Moves up to `max` completions, PV_DRAIN_STEP at most, to the backlog. Holds the lock.
 * Returns 1 if there may be more, 0 if not, or an outcome. */
static pv_noinline int pv_drain_some(struct pv_cq *cq, int max)
{
	struct pv_backlog *backlog = &cq->backlog;
	struct pv_extras extras = { 0 };
	const size_t held = pv_backlog_size(backlog);
	struct ibv_wc wcs[PV_DRAIN_STEP];
	bool emptied;
	int count;

	if (pv_unlikely(!pv_backlog_reserve(backlog, max)))
		return PV_NO_MEMORY;
	pv_clear_wcs(wcs, max);
	count = pv_reap(cq, wcs, max, &emptied, &extras);
	if (count > 0)
		pv_backlog_insert(backlog, held, wcs, count, &extras);
	return count < 0 ? PV_PROVIDER : !emptied;
}

/* Returns the waiter's result, which is 0 while its request is in flight, or an outcome. */
static pv_noinline int pv_poll_for(struct pv_cq *cq, struct pv_waiter *waiter)
{
	int more = pv_open_cq(cq);

	if (pv_unlikely(more))
		return pv_load(waiter->result) ?: more;
	/* The bound keeps other queues' traffic from holding us here. */
	more = 1;
	for (int left = cq->cq->cqe; !waiter->result && more > 0 && left > 0; left -= cq->ex ? 1 : PV_DRAIN_STEP)
		more = pv_drain_some(cq, PV_DRAIN_STEP);
	more = waiter->result ?: more == PV_NO_MEMORY ? more : pv_poll_fault(cq, more < 0);
	pv_spin_unlock(&cq->lock);
	return more;
}

/* Moves completions to the backlog until the CQ holds none of `queue`'s. Holds the lock. */
static pv_noinline void pv_drain_locked(struct pv_cq *cq, struct pv_queue *queue)
{
	int64_t left = (int64_t)cq->cq->cqe + queue->depth + 1;

	while (left > 0 && (pv_in_flight(queue) || cq->has_tags) && pv_drain_some(cq, PV_DRAIN_STEP) > 0)
		left -= cq->ex ? 1 : PV_DRAIN_STEP;
}

/* Brings `queue` up to date without taking completions from the caller. */
static inline void pv_drain(struct pv_cq *cq, struct pv_queue *queue)
{
	pv_spin_lock(&cq->lock);
	if (!pv_closing(cq->handle))
		pv_drain_locked(cq, queue);
	pv_spin_unlock(&cq->lock);
}

/* The same before a reset or a destruction, in which providers drop the queue's completions.
 * The CQ may be closing too, and then waits for this child. */
static inline void pv_drain_closing(struct pv_cq *cq, struct pv_queue *queue)
{
	pv_spin_lock(&cq->lock);
	pv_drain_locked(cq, queue);
	pv_spin_unlock(&cq->lock);
}

static inline void pv_discard_flushes(struct pv_queue *queue)
{
	pv_spin_lock(&queue->cq->lock);
	queue->discards = true;
	pv_spin_unlock(&queue->cq->lock);
}

/* Once the QP is in the error state: takes its flushed requests from the CQ, giving the device a moment. */
static inline void pv_await_flush(struct pv_queue *queue)
{
	const int64_t end = pv_now() + PV_FLUSH_NS;

	for (bool busy = true; busy && pv_now() < end;) {
		pv_spin_lock(&queue->cq->lock);
		pv_drain_locked(queue->cq, queue);
		busy = pv_pool_busy(queue);
		pv_spin_unlock(&queue->cq->lock);
		if (busy)
			nanosleep(&(struct timespec){ .tv_nsec = PV_FLUSH_NS / 100 }, NULL);
	}
}

/* After a reset. Programs that recover a QP that way expect to find none of its failures in the CQ, as on mlx5. */
static inline void pv_forget_failures(struct pv_cq *cq, uint32_t qp_num)
{
	pv_spin_lock(&cq->lock);
	if (cq->backlog.end && (cq->resets.buckets || pv_hash_init(&cq->resets, 8))) {
		struct pv_reset *reset = (struct pv_reset *)pv_hash_find(&cq->resets, qp_num);

		if (!reset && (reset = malloc(sizeof(*reset))))
			pv_hash_add(&cq->resets, &reset->entry, qp_num);
		if (reset)
			reset->before = cq->backlog_taken + (cq->backlog.end - cq->backlog.start);
	}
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
	pv_retire_all(queue);
	if (detach)
		pv_table_remove(&cq->table, pv_token_index(queue->token));
	pv_spin_unlock(&cq->lock);
	pv_spin_unlock(&queue->lock);
	pv_wake(cq->device, &cq->event_state);
}

#endif
