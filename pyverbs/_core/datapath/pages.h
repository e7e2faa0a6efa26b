/* Moving lists of pages, in chunks that any thread may post and reap. Needs no GIL.
 *
 * The requests are hidden, as a transfer's are. A chunk is over once its last slot is free, so nothing depends
 * on who polls, nor on the order in which the device completes requests. */
#ifndef PV_PAGES_H
#define PV_PAGES_H

#include "datapath/chain.h"
#include "datapath/transfer.h"

/* With PV_CHUNKS this bounds what is in flight, and so how long a cancellation takes and other work waits behind it. */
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
	uint32_t resets, failures, waiters;
	bool reads_behind, cancelled;
	int result;		/* 0 while it runs; PV_DRAINED, PV_FAILED or an outcome */
	struct pv_post_status report;
	struct pv_request request;	/* stands in for them all */
	struct ibv_sge sge;
};

static inline void pv_init_pages(struct pv_page_transfer *t, struct pv_queue *queue, uint32_t opcode)
{
	t->queue = queue;
	t->resets = queue->resets;
	t->failures = queue->hidden_failures;
	t->request = (struct pv_request){ .wr_id = (uintptr_t)t, .opcode = opcode, .sges = &t->sge, .num_sge = 1,
					  .visibility = PV_HIDDEN };
}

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

/* Checks the MR for an array's requests, the last of which has `sequence`. Their bounds were checked at the start.
 * The stand-in has one byte, since it is short reads that a QP may refuse. */
static inline int pv_check_array(struct pv_page_transfer *t, uint32_t sequence)
{
	t->sge = (struct ibv_sge){ t->array->local, 1, t->array->lkey };
	if (pv_state(t->array->mr))	/* its key may have gone to another */
		return PV_UNKNOWN_KEY;
	return pv_check_request(t->queue, &t->request, sequence, PV_KNOWN_KEY, false, true, &t->report);
}

/* Writes up to `most` requests, of `bytes` at most, and moves past them. Returns their number, or an outcome.
 * Those for an `addressed` queue get their slots and checks later. */
static pv_inline int pv_build_chunk(struct pv_page_transfer *t, struct pv_chain_entry *restrict entries, uint32_t most,
				    uint64_t bytes, bool addressed)
{
	const struct pv_run *run = t->run, *end = t->end;
	const struct pv_slot slot = pv_slot_of(&t->request, false);
	struct pv_slot *restrict slots = t->queue->slots;
	const uint64_t token = t->queue->token;
	const uint32_t head = t->queue->head, mask = t->queue->mask, opcode = t->request.opcode;
	uint64_t within = t->within, left = bytes;
	uint32_t sequence = head;
	int outcome;

	while (sequence != head + most && left) {
		if (run == end) {
			run = t->runs;
			while (!(++t->array)->page_size)
				continue;
		}

		const struct pv_paged_array array = *t->array;

		do {
			struct pv_chain_entry *entry = entries++;
			uint64_t length = run->count * array.page_size - within;

			entry->sge.addr = array.local + run->local * array.page_size + within;
			entry->sge.lkey = array.lkey;
			entry->wr.wr_id = token | sequence;
			entry->wr.next = &entries->wr;
			entry->wr.sg_list = &entry->sge;
			entry->wr.num_sge = 1;
			entry->wr.opcode = (enum ibv_wr_opcode)opcode;
			entry->wr.send_flags = entry->wr.imm_data = 0;
			entry->wr.wr.rdma.remote_addr = array.remote + run->remote * array.page_size + within;
			entry->wr.wr.rdma.rkey = array.rkey;
			if (!addressed)
				slots[sequence & mask] = slot;
			if (pv_unlikely(length > left)) {
				within += length = left;
			} else {
				within = 0;
				run++;
			}
			entry->sge.length = length;
			left -= length;
		} while (++sequence != head + most && left && run != end);
		if ((outcome = !addressed ? pv_check_array(t, sequence - 1) : pv_state(array.mr) ? PV_UNKNOWN_KEY : PV_OK))
			return outcome;
	}
	t->run = run;
	t->within = within;
	t->posted += bytes - left;
	t->requests += sequence - head;
	return sequence - head;
}

static inline int pv_add_chunk(struct pv_page_transfer *t, uint32_t last)
{
	t->chunks[t->newest % PV_CHUNKS].position = t->posted;
	t->chunks[t->newest++ % PV_CHUNKS].last = last;
	return 1;
}

/* Signals the last of `count` requests, or a read behind them, and posts them. Holds the queue's lock. */
static pv_inline int pv_submit_chunk(struct pv_page_transfer *t, struct pv_chain_entry *entries, uint32_t count)
{
	struct pv_queue *queue = t->queue;
	const uint32_t head = queue->head;
	struct ibv_send_wr *bad = NULL;

	if (t->reads_behind) {	/* quirk: completes_when_sent */
		const struct pv_request read = { .wr_id = t->request.wr_id, .opcode = IBV_WR_RDMA_READ, .rkey = PV_ANY_RKEY,
						 .flags = IBV_SEND_SIGNALED, .visibility = PV_HIDDEN };

		*pv_slot(queue, head + count) = pv_slot_of(&read, false);
		pv_build_send(queue, &read, head + count, &entries[count].wr);
		count++;
	}
	entries[count - 1].wr.send_flags = IBV_SEND_SIGNALED;
	entries[count - 1].wr.next = NULL;
	pv_slot(queue, head + count - 1)->signaled = true;
	pv_store(queue->head, head + count);
	if (queue->wr_opcodes & PV_BIT(RDMA_WRITE) && t->request.opcode == IBV_WR_RDMA_WRITE && !t->reads_behind) {
		struct ibv_qp_ex *qp = queue->qp_ex;

		ibv_wr_start(qp);
		for (const struct pv_chain_entry *entry = entries; entry != entries + count; entry++)
			pv_wr_plain(qp, &entry->wr, IBV_WR_RDMA_WRITE, entry->wr.wr_id, &entry->sge);
		t->report.error = pv_wr_complete(qp, &entries->wr, &bad);
	} else {
		t->report.error = pv_submit_sends(queue, &entries->wr, &bad);
	}
	if (pv_unlikely(t->report.error))
		return pv_roll_back(queue, head + (bad ? pv_container(bad, pv_chain_entry, wr) - entries : count), &t->report);
	return pv_add_chunk(t, head + count - 1);
}

/* Both of those for an addressed queue. Returns as pv_post_chunk(). */
static pv_noinline int pv_post_addressed_chunk(struct pv_page_transfer *t, uint32_t most, uint64_t bytes)
{
	const struct pv_page_transfer before = { .array = t->array, .run = t->run, .within = t->within, .posted = t->posted,
						 .requests = t->requests };
	struct pv_chain_entry entries[PV_WINDOW];
	struct pv_request requests[PV_WINDOW];
	int count = pv_build_chunk(t, entries, most, bytes, true), outcome;

	if (count <= 0)
		return count;
	for (int i = 0; i < count; i++) {
		requests[i] = t->request;
		requests[i].sges = &entries[i].sge;
		requests[i].remote_addr = entries[i].wr.wr.rdma.remote_addr;
		requests[i].rkey = entries[i].wr.wr.rdma.rkey;
	}
	requests[count - 1].flags = IBV_SEND_SIGNALED;
	if (!(outcome = pv_post_addressed(t->queue, requests, count, PV_KNOWN_KEY, &t->report)))
		return pv_add_chunk(t, t->report.last);
	t->sge = entries[t->report.posted].sge;
	if (outcome != PV_CQ_FULL)
		return outcome;
	t->array = before.array;
	t->run = before.run;
	t->within = before.within;
	t->posted = before.posted;
	t->requests = before.requests;
	return 0;
}

/* Returns 1 if it posted a chunk, 0 if the queue has no room for a whole one, or an outcome. */
static pv_noinline int pv_post_chunk(struct pv_page_transfer *t)
{
	struct pv_queue *queue = t->queue;
	const uint32_t most = pv_min(PV_WINDOW, queue->depth);
	const uint64_t bytes = pv_min(t->stop - t->posted, pv_min(PV_CHUNK_BYTES, queue->max_message));
	struct pv_chain_entry entries[PV_WINDOW + 1];
	int result = pv_open_queue(queue, &t->report);

	if (result)
		return result;
	if (pv_room(queue) < most) {
		result = pv_will_drain(queue) || pv_room(queue) >= most ? 0 : PV_FULL_UNSIGNALED;
	} else if (queue->addressed) {
		result = pv_post_addressed_chunk(t, most, bytes);
	} else {
		pv_limit_uses(queue);
		if ((result = pv_build_chunk(t, entries, most - t->reads_behind, bytes, false)) > 0)
			result = pv_submit_chunk(t, entries, result);
	}
	pv_spin_unlock(&queue->lock);
	return result;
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
	if (pv_hidden_failed(queue, t->failures))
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
