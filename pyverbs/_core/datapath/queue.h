/* A send or receive queue: the ring of its requests in flight.
 *
 * The device never sees the caller's wr_id. It gets a token that names the queue and the slot, so
 * every completion finds its request, even a failed one, whose opcode is undefined.
 * An SRQ completes out of order and on many CQs, so its slots are a pool instead: see datapath/srq.h. */
#ifndef PV_QUEUE_H
#define PV_QUEUE_H

#include <infiniband/verbs.h>
#include "datapath/keys.h"
#include "datapath/lock.h"

/* A token: 8 bits of tag, 24 of the queue's index in its CQ or (an SRQ's) device, 32 of sequence number. */
#define PV_TOKEN_TAG (UINT64_C(0xa7) << 56)
#define PV_SRQ_TAG (UINT64_C(0xa8) << 56)
#define PV_CACHED_KEYS 8

/* Whose a completion is. Probes and the requests of a transfer are ours. */
enum pv_visibility { PV_SHOWN, PV_HIDDEN, PV_SHOWN_IF_FAILED };

struct pv_slot {
	uint64_t wr_id;
	const struct pv_handle *ah;
	uint32_t num_keys;
	uint32_t sequence;	/* this and `live` are for an SRQ */
	bool live;
	uint8_t wc_opcode;
	uint8_t hidden;		/* a pv_visibility */
	bool signaled;
};

struct pv_queue {
	const struct pv_handle *handle;	/* of the one below that is set */
	struct ibv_qp *qp;
	struct ibv_srq *srq;
	struct ibv_wq *wq;
	struct ibv_qp_ex *qp_ex;	/* set beside qp, if that was created with send operations */
	struct pv_keys *keys;
	struct pv_slot *slots;
	uint32_t *slot_keys;		/* max_sge for each slot */
	uint64_t token;
	uint32_t mask, depth, max_sge, max_inline, max_message;
	uint32_t opcodes;		/* a bit for each ibv_wr_opcode that the QP's type allows */
	uint32_t plain_opcodes;		/* those of them that pv_build_plain() knows */
	uint32_t srqn;			/* for XRC requests that name none */
	bool receives, datagram, xrc, signals_all;
	bool scatters;			/* the provider may copy a small message with the CPU, as it polls */

	struct pv_lock lock;		/* held over a post; guards this paragraph */
	uint32_t head;
	uint32_t probe;			/* the sequence number of the last probe, if `probed` */
	bool probed;
	uint32_t *spare, num_spare;	/* an SRQ's stack of sequence numbers, one for each free slot */
	struct pv_span cache[PV_CACHED_KEYS];

	uint32_t tail;			/* this paragraph is written under the CQ's lock */
	uint8_t first_error;		/* the status that broke the QP */
	bool active;			/* a request has succeeded since the flag was cleared */
	uint32_t resets;
	struct ibv_wc hidden_failure;	/* the first hidden request to fail */
};

/* Call once depth and max_sge are set. */
static inline bool pv_queue_allocate(struct pv_queue *queue)
{
	size_t size = 1;

	while (size <= queue->depth)	/* one slot more, for a probe */
		size *= 2;
	queue->mask = size - 1;
	queue->slots = calloc(size, sizeof(*queue->slots));
	queue->slot_keys = calloc(size * queue->max_sge + 1, sizeof(*queue->slot_keys));
	return queue->slots && queue->slot_keys;
}

static inline uint32_t *pv_slot_keys(const struct pv_queue *queue, uint32_t sequence)
{
	return queue->slot_keys + (size_t)(sequence & queue->mask) * queue->max_sge;
}

static inline uint32_t pv_in_flight(const struct pv_queue *queue)
{
	uint32_t tail = pv_load(queue->tail);

	return pv_load(queue->head) - tail;
}

static inline bool pv_pending(const struct pv_queue *queue, uint32_t sequence)
{
	const struct pv_slot *slot = &queue->slots[sequence & queue->mask];
	uint32_t tail = pv_load(queue->tail);

	if (pv_unlikely(queue->srq))
		return pv_load(slot->live) && pv_load(slot->sequence) == sequence;
	return sequence - tail < pv_load(queue->head) - tail;
}

static inline bool pv_probing(const struct pv_queue *queue)
{
	return pv_load(queue->probed) && pv_pending(queue, pv_load(queue->probe));
}

/* Whether a send in flight will give a completion, and so make room. */
static inline bool pv_will_drain(const struct pv_queue *queue)
{
	uint32_t sequence = pv_load(queue->tail), head = pv_load(queue->head);

	for (; sequence != head; sequence++)
		if (queue->signals_all || queue->slots[sequence & queue->mask].signaled)
			return true;
	return false;
}

static inline bool pv_slot_refers(const struct pv_queue *queue, uint32_t sequence, uint32_t key,
				  const struct pv_handle *ah)
{
	const struct pv_slot *slot = &queue->slots[sequence & queue->mask];
	const uint32_t *keys = pv_slot_keys(queue, sequence);

	if (ah)
		return slot->ah == ah;
	for (uint32_t i = 0; i < slot->num_keys; i++)
		if (keys[i] == key)
			return true;
	return false;
}

/* Finds the newest request in flight that uses `ah`, or without one `key`, and forgets the key.
 * Searching when an MR goes, which is rare, spares every post and poll a reference count. */
static inline bool pv_last_use(struct pv_queue *queue, uint32_t key, const struct pv_handle *ah,
			       uint32_t *sequence)
{
	bool found = false;
	uint32_t tail;

	pv_spin_lock(&queue->lock);
	queue->cache[pv_hash(key) % PV_CACHED_KEYS].length = 0;
	tail = pv_load(queue->tail);
	for (*sequence = queue->head; !found && *sequence != tail;)
		found = pv_slot_refers(queue, --*sequence, key, ah);
	pv_spin_unlock(&queue->lock);
	return found;
}

/* Whether a request has succeeded since the last call. */
static inline bool pv_take_activity(struct pv_queue *queue)
{
	return __atomic_exchange_n(&queue->active, false, __ATOMIC_RELAXED);
}

/* Gives a completion its wr_id back, and retires its slot with all earlier (unsignaled) ones.
 * Returns whether the completion is the caller's. */
static inline bool pv_retire(struct pv_queue *queue, struct ibv_wc *wc)
{
	uint32_t sequence = (uint32_t)wc->wr_id;
	const struct pv_slot *slot = &queue->slots[sequence & queue->mask];
	bool hidden;

	if (pv_unlikely(sequence - queue->tail >= pv_load(queue->head) - queue->tail))
		return false;	/* a request from before a reset, or reported twice */
	wc->wr_id = slot->wr_id;
	hidden = slot->hidden;
	if (pv_unlikely(wc->status != IBV_WC_SUCCESS)) {
		wc->opcode = (enum ibv_wc_opcode)slot->wc_opcode;
		if (!queue->first_error || queue->first_error == IBV_WC_WR_FLUSH_ERR)
			pv_store(queue->first_error, wc->status);
		if (hidden && !queue->hidden_failure.status)
			queue->hidden_failure = *wc;
		hidden = slot->hidden == PV_HIDDEN;
	} else {
		pv_store(queue->active, true);
	}
	pv_store(queue->tail, sequence + 1);
	return !hidden;
}

/* The same for as many as are this queue's, successful and the caller's. Returns their number. */
static inline int pv_retire_run(struct pv_queue *queue, struct ibv_wc *wcs, int count)
{
	const uint32_t head = pv_load(queue->head), mask = queue->mask;
	const struct pv_slot *slots = queue->slots;
	const uint64_t token = queue->token;
	uint32_t tail = queue->tail;
	int n;

	for (n = 0; n < count; n++) {
		uint32_t sequence = (uint32_t)wcs[n].wr_id;
		const struct pv_slot *slot = &slots[sequence & mask];

		if (pv_unlikely(wcs[n].wr_id != (token | sequence) || sequence - tail >= head - tail ||
				wcs[n].status != IBV_WC_SUCCESS || slot->hidden))
			break;
		wcs[n].wr_id = slot->wr_id;
		tail = sequence + 1;
	}
	if (n) {
		pv_store(queue->active, true);
		pv_store(queue->tail, tail);
	}
	return n;
}

#endif
