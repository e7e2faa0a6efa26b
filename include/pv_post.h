/* Checking and posting requests. Needs no GIL and allocates nothing. */
#ifndef PV_POST_H
#define PV_POST_H

#include "pv_queue.h"

/* Requests handed to the provider in one call; a longer list takes several. */
#define PV_WINDOW 64

/* How far an SGE is believed. */
enum pv_trust {
	PV_ANY_KEY,	/* a key that we don't know is left for the device to refuse */
	PV_KNOWN_KEY,	/* it came from an MR, which must be open and in the QP's PD */
	PV_HELD_BUFFER,	/* inline data in a buffer that the caller holds */
};

/* One shape for sends and receives, without the unions that let ibv_send_wr be misread. */
struct pv_request {
	uint64_t wr_id, remote_addr, compare_add, swap;
	struct ibv_sge *sges;
	const struct pv_handle *ah;
	uint32_t num_sge, opcode, flags, imm, rkey, remote_qpn, remote_qkey;
};

struct pv_report {
	uint32_t posted;	/* also the index of the request at fault */
	uint32_t sge;		/* the index of the SGE at fault */
	int error;		/* for PV_PROVIDER */
};

#define PV_BIT(opcode) (1u << IBV_WR_##opcode)
#define PV_SENDS (PV_BIT(SEND) | PV_BIT(SEND_WITH_IMM))
#define PV_WRITES (PV_BIT(RDMA_WRITE) | PV_BIT(RDMA_WRITE_WITH_IMM))
#define PV_ATOMICS (PV_BIT(ATOMIC_CMP_AND_SWP) | PV_BIT(ATOMIC_FETCH_AND_ADD))
#define PV_FETCHES (PV_BIT(RDMA_READ) | PV_ATOMICS)
#define PV_INVALIDATIONS (PV_BIT(LOCAL_INV) | PV_BIT(SEND_WITH_INV))

static inline uint32_t pv_opcodes(enum ibv_qp_type type)
{
	if (type == IBV_QPT_RC)
		return PV_SENDS | PV_WRITES | PV_INVALIDATIONS | PV_FETCHES;
	return type == IBV_QPT_UC ? PV_SENDS | PV_WRITES | PV_INVALIDATIONS : PV_SENDS;
}

static const uint8_t pv_wc_opcodes[32] = {
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
};

/* Providers copy inline data, and mlx5 small receives, with the CPU and without looking at keys. */
static inline int pv_check_sge(struct pv_queue *queue, const struct ibv_sge *sge, enum pv_trust trust,
			       bool written, bool copied)
{
	struct pv_span *span = &queue->cache[pv_hash(sge->lkey) % PV_CACHED_KEYS], other;

	if (pv_unlikely(span->key != sge->lkey || !span->length) && !pv_keys_find(queue->keys, sge->lkey, span)) {
		if (trust == PV_KNOWN_KEY)
			return PV_UNKNOWN_KEY;
		if (!copied)
			return PV_OK;
	} else if (pv_covers(span, sge->addr, sge->length) && (!copied || span->mapped)) {
		return written && !span->writable ? PV_READ_ONLY : PV_OK;
	}
	return copied && pv_keys_search(queue->keys, sge->addr, sge->length, &other) ? PV_OK : PV_OUT_OF_BOUNDS;
}

/* Checks a request and fills the slot at `sequence`. */
static inline __attribute__((always_inline)) int
pv_admit(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence, enum pv_trust trust,
	 bool receive, struct pv_report *report)
{
	uint32_t *keys = pv_slot_keys(queue, sequence);
	bool written = true, copied = false;
	const struct pv_handle *ah = NULL;
	uint64_t total = 0;

	if (!receive) {
		if (pv_unlikely(request->opcode >= 32 || !(queue->opcodes >> request->opcode & 1)))
			return PV_BAD_OPCODE;
		written = PV_FETCHES >> request->opcode & 1;
		copied = request->flags & IBV_SEND_INLINE;
		if (queue->datagram) {
			ah = request->ah;
			if (!ah || pv_state(ah) || ((struct ibv_ah *)ah->object)->pd != queue->qp->pd)
				return PV_BAD_ADDRESS;
		}
	}
	if (pv_unlikely(request->num_sge > queue->max_sge))
		return PV_TOO_MANY_SGES;
	for (uint32_t i = 0; i < request->num_sge; i++) {
		const struct ibv_sge *sge = &request->sges[i];
		int outcome = PV_OK;

		if (sge->length && trust != PV_HELD_BUFFER)
			outcome = pv_check_sge(queue, sge, trust, written, copied);
		if (pv_unlikely(outcome)) {
			report->sge = i;
			return outcome;
		}
		keys[i] = sge->lkey;
		total += sge->length;
	}
	if (pv_unlikely(copied && (written || total > queue->max_inline)))
		return PV_BAD_INLINE;
	if (pv_unlikely(!receive && total > queue->max_message))
		return PV_TOO_LONG;
	queue->slots[sequence & queue->mask] = (struct pv_slot){
		.wr_id = request->wr_id,
		.ah = ah,
		.num_keys = copied ? 0 : request->num_sge,
		.wc_opcode = receive ? IBV_WC_RECV : pv_wc_opcodes[request->opcode],
	};
	return PV_OK;
}

static inline void pv_build_send(const struct pv_queue *queue, const struct pv_request *request,
				 uint32_t sequence, struct ibv_send_wr *wr)
{
	wr->wr_id = queue->token | sequence;
	wr->next = wr + 1;
	wr->sg_list = request->sges;
	wr->num_sge = request->num_sge;
	wr->opcode = (enum ibv_wr_opcode)request->opcode;
	wr->send_flags = request->flags;
	wr->imm_data = request->imm;
	if (queue->datagram) {
		wr->wr.ud.ah = request->ah->object;
		wr->wr.ud.remote_qpn = request->remote_qpn;
		wr->wr.ud.remote_qkey = request->remote_qkey;
	} else if (PV_ATOMICS >> request->opcode & 1) {
		wr->wr.atomic.remote_addr = request->remote_addr;
		wr->wr.atomic.compare_add = request->compare_add;
		wr->wr.atomic.swap = request->swap;
		wr->wr.atomic.rkey = request->rkey;
	} else {
		wr->wr.rdma.remote_addr = request->remote_addr;
		wr->wr.rdma.rkey = request->rkey;
	}
}

/* The caller's share of the queue: a probe in flight has a slot of its own. */
static inline uint32_t pv_room(const struct pv_queue *queue)
{
	uint32_t tail = pv_load(queue->tail), used = queue->head - tail;

	if (pv_unlikely(queue->probed) && queue->probe - tail < used)
		used--;
	return used < queue->depth ? queue->depth - used : 0;
}

/* Posts up to PV_WINDOW requests, stopping at the first that is at fault. */
static inline __attribute__((always_inline)) int
pv_post_window(struct pv_queue *queue, const struct pv_request *requests, uint32_t count, enum pv_trust trust,
	       bool receive, struct pv_report *report)
{
	struct ibv_send_wr sends[PV_WINDOW], *bad_send = NULL;
	struct ibv_recv_wr recvs[PV_WINDOW], *bad_recv = NULL;
	uint32_t head = queue->head, room = pv_room(queue), n;
	int outcome = PV_OK;

	for (n = 0; n < count; n++) {
		const struct pv_request *request = &requests[n];

		outcome = n == room ? PV_FULL : pv_admit(queue, request, head + n, trust, receive, report);
		if (pv_unlikely(outcome))
			break;
		if (receive)
			recvs[n] = (struct ibv_recv_wr){ queue->token | (uint32_t)(head + n), &recvs[n + 1],
							 request->sges, request->num_sge };
		else
			pv_build_send(queue, request, head + n, &sends[n]);
	}
	if (pv_unlikely(!n))
		return outcome;

	/* Published first: another thread may reap the completion before the provider returns. */
	pv_store(queue->head, head + n);
	if (receive) {
		recvs[n - 1].next = NULL;
		report->error = ibv_post_recv(queue->qp, recvs, &bad_recv);
	} else {
		sends[n - 1].next = NULL;
		report->error = ibv_post_send(queue->qp, sends, &bad_send);
	}
	if (pv_unlikely(report->error)) {
		if (report->error == -1)
			report->error = errno;
		/* Without a bad_wr only the doorbell failed, and the requests are in the queue. */
		if (bad_recv || bad_send)
			n = receive ? bad_recv - recvs : bad_send - sends;
		pv_store(queue->head, head + n);
		outcome = PV_PROVIDER;
	}
	report->posted += n;
	return outcome;
}

static inline __attribute__((always_inline)) int
pv_post_as(struct pv_queue *queue, const struct pv_request *requests, uint32_t count, enum pv_trust trust,
	   bool receive, struct pv_report *report)
{
	int outcome = PV_OK;

	report->posted = 0;
	if (pv_inherited(queue->handle))
		return PV_FORKED;
	pthread_mutex_lock(&queue->lock);
	if (pv_closing(queue->handle))
		outcome = PV_CLOSED;
	else if (pv_unlikely(pv_load(queue->qp->state) < (receive ? IBV_QPS_INIT : IBV_QPS_RTS)))
		outcome = PV_NOT_READY;
	while (!outcome && report->posted < count) {
		uint32_t left = count - report->posted;

		outcome = pv_post_window(queue, requests + report->posted, left < PV_WINDOW ? left : PV_WINDOW,
					 trust, receive, report);
	}
	pthread_mutex_unlock(&queue->lock);
	return outcome;
}

static inline int pv_post(struct pv_queue *queue, const struct pv_request *requests, uint32_t count,
			  enum pv_trust trust, struct pv_report *report)
{
	if (queue->receives)
		return pv_post_as(queue, requests, count, trust, true, report);
	return pv_post_as(queue, requests, count, trust, false, report);
}

/* Asks whether an RC peer lives, with a write of no bytes, which needs no key and which it never sees.
 * The queue must have been created one deeper than `depth`. Returns whether the probe went out. */
static inline bool pv_post_probe(struct pv_queue *queue)
{
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };
	bool posted = false;
	uint32_t head;

	pthread_mutex_lock(&queue->lock);
	head = queue->head;
	if (!pv_closing(queue->handle) && pv_load(queue->qp->state) == IBV_QPS_RTS &&
	    !pv_probing(queue) && pv_in_flight(queue) <= queue->depth) {
		queue->slots[head & queue->mask] = (struct pv_slot){ .probe = true };
		wr.wr_id = queue->token | head;
		pv_store(queue->head, head + 1);
		posted = !ibv_post_send(queue->qp, &wr, &bad);
		pv_store(queue->head, head + posted);
		queue->probe = head;
		queue->probed = posted;
	}
	pthread_mutex_unlock(&queue->lock);
	return posted;
}

#endif
