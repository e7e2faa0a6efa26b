/* A send or receive queue: the ring of its requests in flight.
 *
 * The device never sees the caller's wr_id. It gets a token that names the queue and the slot, so
 * every completion finds its request, even a failed one, whose opcode is undefined.
 * An SRQ completes out of order and on many CQs, so its slots are a pool instead. So are EFA's: see pool.h. */
#ifndef PV_QUEUE_H
#define PV_QUEUE_H

#include <infiniband/verbs.h>
#include "base/lock.h"
#include "datapath/keys.h"
#include "providers/vendors.h"

/* A token: 8 bits of tag, 24 of the queue's index in its CQ or (an SRQ's) device, 32 of sequence number. */
#define PV_TOKEN_TAG (UINT64_C(0xa7) << 56)
#define PV_SRQ_TAG (UINT64_C(0xa8) << 56)

#define PV_BROKEN UINT8_MAX
#define PV_ANY_RKEY 1	/* for a request of no bytes: some providers refuse key 0 even there */

/* Ours, for the kinds of IBV_QPT_DRIVER. queues/transitions.py has them too. */
enum { PV_QPT_SRD = 0x100, PV_QPT_DCI, PV_QPT_DCT };

/* Whether a completion shows in the CQ. Probes and the requests of a transfer are hidden. */
enum pv_visibility { PV_SHOWN, PV_HIDDEN, PV_SHOWN_IF_FAILED, PV_AWAITED };

struct pv_slot {
	uint64_t wr_id;		/* for PV_AWAITED, the address of a pv_waiter */
	uint32_t sequence;	/* in a pool */
	uint8_t visibility;
	uint8_t wc_opcode;
	bool signaled;
	union {
		bool live;	/* in a pool: it holds a request */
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

/* What else a slot has where requests complete in any order. */
struct pv_member {
	struct pv_use *only;		/* if it names just one object; its list of uses is then not read */
	struct pv_member *previous;	/* the request before it, if that is unsignaled and still has its slot */
	struct pv_member *leader;	/* the signaled request that has completed, and waits for this one */
	uint32_t vendor_err;		/* this and the next are of its completion */
	uint8_t status;
	bool done;
};

struct pv_peer {
	struct ibv_ah *ah;
	uint64_t key;		/* a Q_Key, or a DC target's */
	uint32_t qpn;
};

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
	uint32_t inline_opcodes;	/* those whose data may be inline */
	uint32_t srqn;			/* for XRC requests that name none */
	bool receives, datagram, xrc, signals_all;
	bool in_runs;			/* pv_retire_run() applies */
	bool probe_slot;		/* the provider's queue is one deeper than `depth` */

	/* How the provider differs; providers/quirks.py has the reasons. */
	bool scatters;			/* it may copy a small message with the CPU, as it polls */
	bool unordered;			/* a later request may complete ahead of a read */
	bool needs_sge;			/* a read or a receive must have one, even for no bytes */
	bool wr_lists_broken;		/* ibv_wr_*() is right for one buffer only */
	struct pv_queue *partner;	/* the QP's other queue, if a broken QP does not flush what is posted to it */
	uint32_t raw_qp_num;		/* for raw packets received, where libmlx5 reports the tag of the flow rule */
	bool any_order;			/* every request completes, in any order, and a failure need not break the QP */
	bool addressed;			/* addressed.h posts its sends */
	uint32_t max_send;		/* if `addressed`: a send's max_message */
	struct ibv_sge no_data;		/* what a request with no SGE is given, where one is read */
	struct pv_mlx5dv_qp_ex *dci;
	struct pv_efadv_qp *efa_qp;	/* if it takes processing hints */
	int32_t *cq_room;		/* the CQ's `room` */

	struct pv_lock lock;		/* held over a post; guards this paragraph, and all of an SRQ */
	uint32_t head;
	uint32_t probe;			/* the sequence number of the last probe, if `probed` */
	bool probed;
	uint32_t unsignaled_read;	/* the sequence number of the last one, if `unordered` */
	uint32_t *spare, num_spare;	/* a pool's sequence numbers, one for each free slot; an SRQ's are a stack */
	struct pv_use **slot_uses;	/* a pool's: for each slot, a list that ends in NULL */
	struct pv_member *members, *last_unsignaled;
	uint32_t num_unsignaled;	/* this and the last: those since the last signaled request, if `any_order` */
	struct pv_peer peer;		/* if `addressed`: where a request goes that names none */
	uint32_t peer_opcodes;		/* once that is set, what plain_opcodes would be */
	struct pv_hash uses;
	uint32_t max_uses;		/* past this, the idle ones are forgotten */

	uint32_t tail;			/* this paragraph is written under the CQ's lock */
	uint32_t retired;		/* if `unordered`: the tail, plus the slots that are done ahead of it */
	struct pv_link **held;		/* for each slot, the uses that last until it retires; a pool has one list */
	uint32_t num_held;
	uint8_t first_error;		/* the status that broke the QP */
	uint8_t least_state;		/* of the QP, for a post; PV_BROKEN if none will do */
	bool active;			/* a request has succeeded since the flag was cleared */
	uint32_t resets;
	struct ibv_wc hidden_failure;	/* the first hidden request to fail; if `any_order`, the latest */
	uint32_t hidden_failures;	/* their number, if `any_order` */
	bool transferring;		/* if `any_order`, a transfer has its turn */
	bool discards;			/* we are flushing it ourselves, before a reset or a destruction */

	struct pv_link **released;	/* the device's list of uses that are over */
};

static inline void pv_allow_posts(struct pv_queue *queue)
{
	pv_store(queue->least_state, queue->receives ? IBV_QPS_INIT : IBV_QPS_RTS);
}

static inline bool pv_pooled(const struct pv_queue *queue) { return queue->srq || queue->any_order; }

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
	queue->in_runs = !queue->unordered && !queue->any_order && !queue->raw_qp_num;
	queue->held = calloc(pv_pooled(queue) ? 1 : size, sizeof(*queue->held));
	if (queue->any_order && !(queue->members = calloc(size, sizeof(*queue->members))))
		return false;
	if (pv_pooled(queue)) {
		/* An SRQ's provider says when it is full, so a slot whose completion it dropped costs the caller no room. */
		queue->slot_uses = calloc(size * (queue->max_sge + 2), sizeof(*queue->slot_uses));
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
	free(queue->members);
	free(queue->uses.buckets);
}

static inline struct pv_slot *pv_slot(const struct pv_queue *queue, uint32_t sequence)
{
	return &queue->slots[sequence & queue->mask];
}

/* Room for each SGE's, an AH's and the NULL. */
static inline struct pv_use **pv_slot_uses(const struct pv_queue *pool, uint32_t sequence)
{
	return pool->slot_uses + (size_t)(sequence & pool->mask) * (pool->max_sge + 2);
}

static inline uint32_t pv_in_flight(const struct pv_queue *queue)
{
	uint32_t tail = pv_load(queue->tail);

	return pv_load(queue->head) - tail;
}

/* Whether this request, or one before it, has yet to complete. If `any_order`: or one that it speaks for. */
static inline bool pv_pending(const struct pv_queue *queue, uint32_t sequence)
{
	uint32_t tail = pv_load(queue->tail);

	if (pv_unlikely(queue->any_order))
		return pv_load(pv_slot(queue, sequence)->live) && pv_slot(queue, sequence)->sequence == sequence;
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

	if (queue->any_order)
		return head - sequence > pv_load(queue->num_unsignaled);
	for (; sequence != head; sequence++)
		if (queue->signals_all || pv_slot(queue, sequence)->signaled)
			return true;
	return false;
}

/* Whether a hidden request has failed, and so broken the QP; or if `any_order`, since there were `before` of those. */
static inline bool pv_hidden_failed(const struct pv_queue *queue, uint32_t before)
{
	return queue->any_order ? pv_load(queue->hidden_failures) != before : pv_load(queue->hidden_failure.status);
}

/* Whether a request has succeeded since the last call. */
static inline bool pv_take_activity(struct pv_queue *queue)
{
	return __atomic_exchange_n(&queue->active, false, __ATOMIC_RELAXED);
}

#endif
