/* Moving lists of pages, in chunks that any thread may post and reap. Needs no GIL.
 *
 * The requests are hidden, as a transfer's are. A chunk is over once the queue's tail has passed it, so nothing depends
 * on who polls, nor on the order in which the device completes requests. */
#ifndef PV_PAGES_H
#define PV_PAGES_H

#include "datapath/transfer.h"

/* These bound what is in flight, and so how long a cancellation takes and how long other work waits behind it. */
#define PV_CHUNKS 8
#define PV_CHUNK_BYTES (2u << 20)

#define PV_DRAINED 1
#define PV_FAILED 2

struct pv_run {
	uint64_t local, remote, count;	/* in pages */
};

struct pv_paged_array {
	uint64_t local, remote, page_size;
	uint32_t lkey, rkey;
	const struct pv_handle *mr;
};

struct pv_page_transfer {
	struct pv_lock lock;
	struct pv_queue *queue;
	const struct pv_paged_array *array;	/* with `run` and `within`: where the next request starts */
	const struct pv_run *runs, *run, *end;
	uint64_t within;
	uint64_t posted, completed, stop;	/* positions in the bytes of all the pages, array after array */
	uint64_t requests;
	struct { uint64_t position; uint32_t last; } chunks[PV_CHUNKS];
	uint32_t oldest, newest;
	uint32_t opcode, resets, waiters;
	bool reads_behind, cancelled;
	int result;		/* 0 while it runs; PV_DRAINED, PV_FAILED or an outcome */
	struct pv_post_status report;
	struct pv_request refused;
	struct ibv_sge refused_sge;
};

/* Returns the number of runs; or -1 - i, if pair i is out of range. */
static inline int64_t pv_merge_pages(const uint64_t *local, const uint64_t *remote, size_t count, uint64_t local_count,
				     uint64_t remote_count, struct pv_run *runs)
{
	uint64_t next_local = UINT64_MAX, next_remote = UINT64_MAX;
	int64_t used = 0;

	for (size_t i = 0; i < count; i++) {
		if (local[i] >= local_count || remote[i] >= remote_count)
			return -1 - (int64_t)i;
		if (local[i] == next_local && remote[i] == next_remote)
			runs[used - 1].count++;
		else
			runs[used++] = (struct pv_run){ local[i], remote[i], 1 };
		next_local = local[i] + 1;
		next_remote = remote[i] + 1;
	}
	return used;
}

/* From the first page of the first array to `posted`, which is before the end. The runs have `pages` in all. */
static inline void pv_seek_page(struct pv_page_transfer *t, uint64_t pages)
{
	for (t->within = t->posted; t->within >= pages * t->array->page_size; t->array++)
		t->within -= pages * t->array->page_size;
	for (t->run = t->runs; t->within >= t->run->count * t->array->page_size; t->run++)
		t->within -= t->run->count * t->array->page_size;
}

/* Writes up to `most` requests, for up to `bytes`, and moves past them. Returns their number, or 0 for a closed MR. */
static inline uint32_t pv_build_chunk(struct pv_page_transfer *t, struct pv_request *restrict requests,
				      struct ibv_sge *restrict sges, uint32_t most, uint64_t bytes)
{
	const struct pv_run *run = t->run;
	uint64_t within = t->within, left = bytes;
	uint32_t n = 0;

	while (n < most && left) {
		if (run == t->end) {
			run = t->runs;
			while (!(++t->array)->page_size)
				continue;
		}

		const struct pv_paged_array array = *t->array;

		if (pv_state(array.mr))	/* its key may have gone to another */
			return 0;
		do {
			uint64_t length = run->count * array.page_size - within;

			sges[n].addr = array.local + run->local * array.page_size + within;
			sges[n].lkey = array.lkey;
			pv_request_init(&requests[n], (uintptr_t)t, &sges[n]);
			requests[n].opcode = t->opcode;
			requests[n].visibility = PV_HIDDEN;
			requests[n].num_sge = 1;
			requests[n].remote_addr = array.remote + run->remote * array.page_size + within;
			requests[n].rkey = array.rkey;
			if (pv_unlikely(length > left)) {
				within += length = left;
			} else {
				within = 0;
				run++;
			}
			sges[n].length = length;
			left -= length;
		} while (++n < most && left && run != t->end);
	}
	t->run = run;
	t->within = within;
	t->posted += bytes - left;
	t->requests += n;
	return n;
}

/* Returns 1 if it posted a chunk, 0 if the queue has no room for a whole one, or an outcome. */
static pv_noinline int pv_post_chunk(struct pv_page_transfer *t)
{
	struct pv_queue *queue = t->queue;
	const uint32_t most = pv_min(PV_WINDOW, queue->depth);
	struct pv_request requests[PV_WINDOW];
	struct ibv_sge sges[PV_WINDOW];
	int outcome = pv_open_queue(queue, &t->report);
	uint32_t n;

	if (outcome)
		return outcome;
	if (pv_room(queue) < most) {
		outcome = pv_will_drain(queue) || pv_room(queue) >= most ? 0 : PV_FULL_UNSIGNALED;
		pv_spin_unlock(&queue->lock);
		return outcome;
	}
	n = pv_build_chunk(t, requests, sges, most - t->reads_behind,
			   pv_min(t->stop - t->posted, pv_min(PV_CHUNK_BYTES, queue->max_message)));
	if (!n) {
		pv_spin_unlock(&queue->lock);
		return PV_UNKNOWN_KEY;
	}
	if (t->reads_behind)	/* quirk: completes_when_sent */
		requests[n++] = (struct pv_request){ .wr_id = (uintptr_t)t, .opcode = IBV_WR_RDMA_READ,
						     .visibility = PV_HIDDEN, .rkey = pv_no_data.lkey };
	requests[n - 1].flags = IBV_SEND_SIGNALED;
	outcome = pv_post_window(queue, requests, n, PV_KNOWN_KEY, false, &t->report);
	pv_spin_unlock(&queue->lock);
	if (outcome) {
		t->refused = requests[pv_min(t->report.posted, n - 1)];
		if (t->refused.num_sge)
			t->refused_sge = t->refused.sges[0];
		return outcome;
	}
	t->chunks[t->newest % PV_CHUNKS].position = t->posted;
	t->chunks[t->newest++ % PV_CHUNKS].last = t->report.last;
	return 1;
}

/* Holds the transfer's lock. Returns its result. */
static inline int pv_step_pages_locked(struct pv_page_transfer *t)
{
	struct pv_queue *queue = t->queue;
	uint32_t oldest = t->oldest;
	int outcome;

	if (pv_in_flight(queue))
		pv_drain(queue->cq, queue);
	while (oldest != t->newest && !pv_pending(queue, t->chunks[oldest % PV_CHUNKS].last))
		oldest++;
	/* After reading the tail: a failure and a reset move it too, and are noted before they do. */
	if ((outcome = pv_state(queue->handle) ?: pv_cq_fault(queue->cq)))
		return outcome;
	if (pv_load(queue->resets) != t->resets)
		return PV_NOT_READY;
	if (pv_load(queue->hidden_failure.status))
		return PV_FAILED;
	if (oldest != t->oldest)
		t->completed = t->chunks[(oldest - 1) % PV_CHUNKS].position;
	t->oldest = oldest;
	while (t->posted < t->stop && !t->cancelled && t->newest - oldest < PV_CHUNKS)
		if ((outcome = pv_post_chunk(t)) <= 0)
			return outcome;
	return oldest == t->newest ? PV_DRAINED : 0;
}

/* Reaps what has completed and posts what fits. Returns the transfer's result. */
static pv_noinline int pv_step_pages(struct pv_page_transfer *t)
{
	if (pv_inherited(t->queue->handle))
		return t->result = t->result ?: PV_FORKED;
	pv_spin_lock(&t->lock);
	if (!t->result)
		pv_store(t->result, pv_step_pages_locked(t));
	pv_spin_unlock(&t->lock);
	return pv_load(t->result);
}

/* Nothing is posted once this returns. */
static inline void pv_cancel_pages(struct pv_page_transfer *t)
{
	if (pv_inherited(t->queue->handle))
		return;
	pv_spin_lock(&t->lock);
	t->cancelled = true;
	if (!t->result && t->oldest == t->newest)
		pv_store(t->result, PV_DRAINED);
	pv_spin_unlock(&t->lock);
}

/* Steps them until one has ended. With `leave`, it passes over those that have a waiter, and also ends once all have,
 * or that byte is set. Returns 1, PV_TIMED_OUT, or 0 to be called again. */
static inline int pv_run_pages(struct pv_page_transfer **all, size_t count, struct pv_wait *wait, const char *leave)
{
	int64_t now = pv_now(), moved = now, end = pv_slice_end(wait, now);
	uint32_t before = 0;

	do {
		bool ended = false, stepped = false;
		uint32_t tails = 0;

		for (size_t i = 0; i < count; i++) {
			if (leave && pv_load(all[i]->waiters))
				continue;
			stepped = true;
			ended |= pv_step_pages(all[i]) != 0;
			tails += pv_load(all[i]->queue->tail);
		}
		if (ended || !stepped || (leave && pv_load(*leave)))
			return 1;
		now = pv_now();
		if (tails != before)
			moved = now;
		pv_pause(now - moved);
		before = tails;
	} while (now < end);
	return pv_slice_over(wait);
}

#endif
