/* The slots of a shared receive queue. All but pv_srq_allocate() hold or take the queue's lock.
 *
 * There are more slots than the SRQ is deep, and the provider says when it is full: some providers
 * drop the completions of a destroyed QP, and the slots of those never come back. */
#ifndef PV_SRQ_H
#define PV_SRQ_H

#include "datapath/queue.h"

/* After pv_queue_allocate(). */
static inline bool pv_srq_allocate(struct pv_queue *queue)
{
	queue->spare = calloc((size_t)queue->mask + 1, sizeof(*queue->spare));
	while (queue->spare && queue->num_spare <= queue->mask) {
		queue->spare[queue->num_spare] = queue->num_spare;
		queue->num_spare++;
	}
	return queue->spare;
}

static inline uint32_t pv_srq_peek(const struct pv_queue *queue, uint32_t n)
{
	return queue->spare[queue->num_spare - 1 - n];
}

static inline void pv_srq_take(struct pv_queue *queue, uint32_t count)
{
	while (count--) {
		uint32_t sequence = queue->spare[--queue->num_spare];
		struct pv_slot *slot = &queue->slots[sequence & queue->mask];

		pv_store(slot->sequence, sequence);
		pv_store(slot->live, true);
	}
}

/* As pv_retire(), for one slot alone. */
static inline bool pv_srq_retire(struct pv_queue *queue, struct ibv_wc *wc)
{
	uint32_t sequence = (uint32_t)wc->wr_id;
	struct pv_slot *slot = &queue->slots[sequence & queue->mask];
	bool pending;

	pv_spin_lock(&queue->lock);
	pending = pv_pending(queue, sequence);
	if (pending) {
		wc->wr_id = slot->wr_id;
		if (wc->status != IBV_WC_SUCCESS)
			wc->opcode = IBV_WC_RECV;
		pv_store(slot->live, false);
		pv_store(queue->tail, queue->tail + 1);
		queue->spare[queue->num_spare++] = sequence + queue->mask + 1;
	}
	pv_spin_unlock(&queue->lock);
	return pending;
}

/* As pv_last_use(), but finds every use: `sequences` has room for all slots. Returns their number. */
static inline uint32_t pv_srq_uses(struct pv_queue *queue, uint32_t key, uint32_t *sequences)
{
	uint32_t count = 0;

	pv_spin_lock(&queue->lock);
	queue->cache[pv_hash(key) % PV_CACHED_KEYS].length = 0;
	for (uint32_t i = 0; i <= queue->mask; i++)
		if (queue->slots[i].live && pv_slot_refers(queue, i, key, NULL))
			sequences[count++] = queue->slots[i].sequence;
	pv_spin_unlock(&queue->lock);
	return count;
}

#endif
