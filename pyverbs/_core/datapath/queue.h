/* A send or receive queue: the ring of its requests in flight.
 *
 * The device never sees the caller's wr_id. It gets a token that names the queue and the slot, so
 * every completion finds its request, even a failed one, whose opcode is undefined.
 * An SRQ completes out of order and on many CQs, so its slots are a pool instead. */
#ifndef PV_QUEUE_H
#define PV_QUEUE_H

#include <infiniband/verbs.h>
#include "base/lock.h"
#include "datapath/keys.h"

/* A token: 8 bits of tag, 24 of the queue's index in its CQ or (an SRQ's) device, 32 of sequence number. */
#define PV_TOKEN_TAG (UINT64_C(0xa7) << 56)
#define PV_SRQ_TAG (UINT64_C(0xa8) << 56)

#define PV_BROKEN UINT8_MAX

/* Whether a completion shows in the CQ. Probes and the requests of a transfer are hidden. */
enum pv_visibility { PV_SHOWN, PV_HIDDEN, PV_SHOWN_IF_FAILED, PV_AWAITED };

struct pv_slot {
	uint64_t wr_id;		/* for PV_AWAITED, the address of a pv_waiter */
	uint32_t sequence;	/* in an SRQ */
	uint8_t visibility;
	uint8_t wc_opcode;
	bool signaled;
	union {
		bool live;	/* in an SRQ: it holds a request */
		bool done;	/* in an unordered ring: it has completed ahead of the tail */
	};
};

/* Where the completion of an awaited request goes. Written under the CQ's lock. */
struct pv_waiter {
	uint64_t wr_id;
	uint32_t sequence;
	int result;		/* 0 while it is in flight; then 1, or PV_NOT_READY if its QP was reset or closed */
	struct ibv_wc wc;
};

struct pv_use;

struct pv_queue {
	const struct pv_handle *handle;	/* of the one below that is set */
	struct ibv_qp *qp;
	struct ibv_srq *srq;
	struct ibv_wq *wq;
	struct ibv_qp_ex *qp_ex;	/* set beside qp, if that was created with send operations */
	struct pv_cq *cq;		/* NULL for an SRQ */
	struct pv_keys *keys;
	struct pv_slot *slots;
	uint64_t token;
	uint32_t mask, depth, max_sge, max_read_sge, max_inline, max_message;
	uint32_t opcodes;		/* a bit for each ibv_wr_opcode that the QP's type allows */
	uint32_t plain_opcodes;		/* those of them that pv_build_plain() knows */
	uint32_t wr_opcodes;		/* those that are posted with ibv_wr_*() */
	uint32_t srqn;			/* for XRC requests that name none */
	bool receives, datagram, xrc, signals_all;
	bool probe_slot;		/* the provider's queue is one deeper than `depth` */

	/* How the provider differs; providers/quirks.py has the reasons. */
	bool scatters;			/* it may copy a small message with the CPU, as it polls */
	bool unordered;			/* a later request may complete ahead of a read */
	bool needs_sge;			/* a read or a receive must have one, even for no bytes */
	bool wr_lists_broken;		/* ibv_wr_*() is right for one buffer only */
	struct pv_queue *partner;	/* the QP's other queue, if a broken QP does not flush what is posted to it */
	uint32_t raw_qp_num;		/* for raw packets received, where libmlx5 reports the tag of the flow rule */

	struct pv_lock lock;		/* held over a post; guards this paragraph, and all of an SRQ */
	uint32_t head;
	uint32_t probe;			/* the sequence number of the last probe, if `probed` */
	bool probed;
	uint32_t unsignaled_read;	/* the sequence number of the last one, if `unordered` */
	uint32_t *spare, num_spare;	/* an SRQ's stack of sequence numbers, one for each free slot */
	struct pv_use **slot_uses;	/* an SRQ's: max_sge for each slot */
	struct pv_hash uses;
	uint32_t max_uses;		/* past this, the idle ones are forgotten */

	uint32_t tail;			/* this paragraph is written under the CQ's lock */
	uint32_t retired;		/* if `unordered`: the tail, plus the slots that are done ahead of it */
	struct pv_link **held;		/* for each slot, the uses that last until it retires; an SRQ has one list */
	uint32_t num_held;
	uint8_t first_error;		/* the status that broke the QP */
	uint8_t least_state;		/* of the QP, for a post; PV_BROKEN if none will do */
	bool active;			/* a request has succeeded since the flag was cleared */
	uint32_t resets;
	struct ibv_wc hidden_failure;	/* the first hidden request to fail */

	struct pv_link **released;	/* the device's list of uses that are over */
};

static inline void pv_allow_posts(struct pv_queue *queue)
{
	pv_store(queue->least_state, queue->receives ? IBV_QPS_INIT : IBV_QPS_RTS);
}

/* Call once depth, max_sge and the provider's flags are set. */
static inline bool pv_queue_allocate(struct pv_queue *queue)
{
	size_t size = 1;

	/* One slot more, for a probe. Behind a slow read, slots that are done stay in the ring: see pv_fence(). */
	while (size < ((size_t)queue->depth + 1) << queue->unordered)
		size *= 2;
	queue->mask = size - 1;
	pv_allow_posts(queue);
	queue->unsignaled_read = UINT32_MAX;
	queue->slots = calloc(size, sizeof(*queue->slots));
	queue->held = calloc(queue->srq ? 1 : size, sizeof(*queue->held));
	if (queue->srq) {
		/* The provider says when it is full, so a slot whose completion it dropped costs the caller no room. */
		queue->slot_uses = calloc(size * queue->max_sge + 1, sizeof(*queue->slot_uses));
		queue->spare = calloc(size, sizeof(*queue->spare));
		if (!queue->slot_uses || !queue->spare)
			return false;
		for (; queue->num_spare < size; queue->num_spare++)
			queue->spare[queue->num_spare] = queue->num_spare;
	}
	return queue->slots && queue->held && pv_hash_init(&queue->uses, 8);
}

static inline void pv_queue_free(struct pv_queue *queue)
{
	free(queue->slots);
	free(queue->held);
	free(queue->slot_uses);
	free(queue->spare);
	free(queue->uses.buckets);
}

static inline struct pv_slot *pv_slot(const struct pv_queue *queue, uint32_t sequence)
{
	return &queue->slots[sequence & queue->mask];
}

static inline struct pv_use **pv_slot_uses(const struct pv_queue *srq, uint32_t sequence)
{
	return srq->slot_uses + (size_t)(sequence & srq->mask) * srq->max_sge;
}

static inline uint32_t pv_in_flight(const struct pv_queue *queue)
{
	uint32_t tail = pv_load(queue->tail);

	return pv_load(queue->head) - tail;
}

/* Whether this request of a ring, or one before it, has yet to complete. */
static inline bool pv_pending(const struct pv_queue *queue, uint32_t sequence)
{
	uint32_t tail = pv_load(queue->tail);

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
		if (queue->signals_all || pv_slot(queue, sequence)->signaled)
			return true;
	return false;
}

/* Whether a request has succeeded since the last call. */
static inline bool pv_take_activity(struct pv_queue *queue)
{
	return __atomic_exchange_n(&queue->active, false, __ATOMIC_RELAXED);
}

#endif
