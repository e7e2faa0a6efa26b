/* Posting requests. Needs no GIL and allocates nothing. */
#ifndef PV_POST_H
#define PV_POST_H

#include "datapath/check.h"
#include "datapath/srq.h"

/* Requests handed to the provider in one call; a longer list takes several. */
#define PV_WINDOW 64

static inline struct ibv_mw_bind_info pv_bind_info(const struct pv_wr_extra *extra)
{
	return (struct ibv_mw_bind_info){ extra->mr->object, extra->address, extra->length, extra->access };
}

static inline void pv_build_extra(const struct pv_request *request, struct ibv_send_wr *wr)
{
	if (request->opcode == IBV_WR_TSO) {
		wr->tso.hdr = request->extra->header;
		wr->tso.hdr_sz = request->extra->header_size;
		wr->tso.mss = request->extra->mss;
	} else {
		wr->bind_mw.mw = request->extra->mw->object;
		wr->bind_mw.rkey = request->rkey;
		wr->bind_mw.bind_info = pv_bind_info(request->extra);
	}
}

static pv_inline void pv_build_send(const struct pv_queue *queue, const struct pv_request *request,
				 uint32_t sequence, struct ibv_send_wr *wr)
{
	wr->wr_id = queue->token | sequence;
	wr->next = wr + 1;
	wr->sg_list = request->sges;
	wr->num_sge = request->num_sge;
	wr->opcode = (enum ibv_wr_opcode)request->opcode;
	wr->send_flags = request->flags;
	wr->imm_data = request->imm;
	if (pv_unlikely(queue->xrc))
		wr->qp_type.xrc.remote_srqn = request->remote_srqn ? request->remote_srqn : pv_load(queue->srqn);
	if (pv_unlikely(PV_NEED_EXTRA >> request->opcode & 1))
		pv_build_extra(request, wr);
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

/* pv_check_request() and pv_build_send() for the commonest request: a send, write or read of one buffer, whose key was
 * used lately. Returns false for any other, and for one at fault. */
static pv_inline bool pv_build_plain(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence,
				    struct ibv_send_wr *wr)
{
	const uint32_t opcode = request->opcode, flags = request->flags;

	if (pv_unlikely(request->num_sge != 1 || opcode >= 32 || !(queue->plain_opcodes >> opcode & 1) ||
			flags & IBV_SEND_INLINE))
		return false;

	const struct ibv_sge sge = *request->sges;
	const struct pv_span *span = &queue->cache[pv_hash(sge.lkey) % PV_CACHED_KEYS];

	if (pv_unlikely(span->key != sge.lkey || !pv_covers(span, sge.addr, sge.length) ||
			sge.length > queue->max_message ||
			(opcode == IBV_WR_RDMA_READ && (!span->writable || span->foreign))))
		return false;
	*pv_slot_keys(queue, sequence) = sge.lkey;
	queue->slots[sequence & queue->mask] = (struct pv_slot){
		.wr_id = request->wr_id, .num_keys = 1, .wc_opcode = pv_wc_opcodes[opcode], .hidden = request->hidden,
		.signaled = flags & IBV_SEND_SIGNALED,
	};
	wr->wr_id = queue->token | sequence;
	wr->next = wr + 1;
	wr->sg_list = request->sges;
	wr->num_sge = 1;
	wr->opcode = (enum ibv_wr_opcode)opcode;
	wr->send_flags = flags;
	wr->imm_data = request->imm;
	wr->wr.rdma.remote_addr = request->remote_addr;
	wr->wr.rdma.rkey = request->rkey;
	return true;
}

/* What newer libraries add to ibv_qp_ex, so that a build against older headers reaches it too. */
struct pv_newer_qp_ex {
	char older[offsetof(struct ibv_qp_ex, wr_abort)];
	void (*wr_abort)(struct ibv_qp_ex *qp);
	void (*wr_atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *value);
};

/* Posts one of PV_UNCHAINED, as built in `wr`. Returns an errno. */
static inline int pv_post_unchained(struct pv_queue *queue, const struct pv_request *request, struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = queue->qp_ex;

	if (request->opcode == PV_WR_BIND_TYPE_1)
		return ibv_bind_mw(queue->qp, wr->bind_mw.mw,
				   &(struct ibv_mw_bind){ wr->wr_id, wr->send_flags, wr->bind_mw.bind_info });
	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags;
	((struct pv_newer_qp_ex *)qp)->wr_atomic_write(qp, request->rkey, request->remote_addr, &request->compare_add);
	if (queue->xrc)
		ibv_wr_set_xrc_srqn(qp, wr->qp_type.xrc.remote_srqn);
	return ibv_wr_complete(qp);
}

static inline int pv_post_receives(struct pv_queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (queue->qp)
		return ibv_post_recv(queue->qp, wr, bad);
	return queue->srq ? ibv_post_srq_recv(queue->srq, wr, bad) : ibv_post_wq_recv(queue->wq, wr, bad);
}

/* The caller's share of the queue: a probe in flight has a slot of its own. */
static inline uint32_t pv_room(const struct pv_queue *queue)
{
	uint32_t tail = pv_load(queue->tail), used = queue->head - tail;

	if (pv_unlikely(queue->srq))
		return queue->num_spare;
	if (pv_unlikely(queue->probed) && queue->probe - tail < used)
		used--;
	return used < queue->depth ? queue->depth - used : 0;
}

/* After the provider refused a request: the queue ends at `head`.
 * Without a bad_wr only the doorbell failed, and all the requests are in the queue. */
static inline int pv_roll_back(struct pv_queue *queue, uint32_t head, struct pv_post_status *report)
{
	if (report->error == -1)
		report->error = errno;
	pv_store(queue->head, head);
	return PV_PROVIDER;
}

/* Posts up to PV_WINDOW requests, stopping at the first that is at fault. */
static pv_inline int
pv_post_window(struct pv_queue *queue, const struct pv_request *requests, uint32_t count, enum pv_key_check key_check,
	       bool receive, struct pv_post_status *report)
{
	struct ibv_send_wr sends[PV_WINDOW], *bad_send = NULL;
	struct ibv_recv_wr recvs[PV_WINDOW], *bad_recv = NULL;
	uint32_t head = queue->head, room = pv_room(queue), n;
	bool shared = receive && queue->srq, unchained = false;
	int outcome = PV_OK;

	for (n = 0; n < count && !unchained; n++) {
		const struct pv_request *request = &requests[n];
		uint32_t sequence;

		if (pv_unlikely(n == room)) {
			outcome = PV_FULL;
			break;
		}
		sequence = shared ? pv_srq_peek(queue, n) : head + n;
		if (!receive && pv_build_plain(queue, request, sequence, &sends[n]))
			continue;
		outcome = pv_check_request(queue, request, sequence, key_check, receive, report);
		if (pv_unlikely(outcome))
			break;
		if (receive) {
			recvs[n] = (struct ibv_recv_wr){ queue->token | sequence, &recvs[n + 1], request->sges,
							 request->num_sge };
			continue;
		}
		if (pv_unlikely(PV_UNCHAINED >> request->opcode & 1)) {
			if (n)
				break;
			unchained = true;
		}
		pv_build_send(queue, request, sequence, &sends[n]);
	}
	if (pv_unlikely(!n))
		return outcome;

	/* Published first: another thread may reap the completion before the provider returns. */
	pv_store(queue->head, head + n);
	if (receive) {
		recvs[n - 1].next = NULL;
		report->error = pv_post_receives(queue, recvs, &bad_recv);
	} else if (pv_unlikely(unchained)) {
		bad_send = sends;
		report->error = pv_post_unchained(queue, requests, sends);
	} else {
		sends[n - 1].next = NULL;
		report->error = ibv_post_send(queue->qp, sends, &bad_send);
	}
	if (pv_unlikely(report->error)) {
		if (bad_recv || bad_send)
			n = receive ? bad_recv - recvs : bad_send - sends;
		outcome = pv_roll_back(queue, head + n, report);
	}
	if (shared)
		pv_srq_take(queue, n);
	report->posted += n;
	return outcome;
}

/* Takes the queue's lock, and keeps it only if requests may be posted. */
static pv_inline int pv_open_queue(struct pv_queue *queue, struct pv_post_status *report)
{
	int outcome = PV_OK;

	report->posted = 0;
	if (pv_inherited(queue->handle))
		return PV_FORKED;
	pv_spin_lock(&queue->lock);
	if (pv_closing(queue->handle))
		outcome = PV_CLOSED;
	else if (queue->qp && pv_unlikely(pv_load(queue->qp->state) < (queue->receives ? IBV_QPS_INIT : IBV_QPS_RTS)))
		outcome = PV_NOT_READY;
	if (outcome)
		pv_spin_unlock(&queue->lock);
	return outcome;
}

/* Whether posting those that fit would fill the queue for good. */
static inline bool pv_would_fill_unsignaled(const struct pv_queue *queue, const struct pv_request *requests, uint32_t room)
{
	for (uint32_t i = 0; i < room; i++)
		if (requests[i].flags & IBV_SEND_SIGNALED)
			return false;
	return queue->depth && !queue->signals_all && !pv_will_drain(queue) && pv_room(queue) == room;
}

static pv_inline int
pv_post_as(struct pv_queue *queue, const struct pv_request *requests, uint32_t count, enum pv_key_check key_check,
	   bool receive, struct pv_post_status *report)
{
	int outcome = pv_open_queue(queue, report);

	if (outcome)
		return outcome;
	if (!receive) {
		uint32_t room = pv_room(queue);

		if (pv_unlikely(count > room) && pv_would_fill_unsignaled(queue, requests, room))
			outcome = PV_FULL_UNSIGNALED;
	}
	while (!outcome && report->posted < count) {
		uint32_t left = count - report->posted;

		outcome = pv_post_window(queue, requests + report->posted, left < PV_WINDOW ? left : PV_WINDOW,
					 key_check, receive, report);
	}
	pv_spin_unlock(&queue->lock);
	return outcome;
}

/* Posts all the sends, or none if we find one at fault, whose index is then in `fault`. */
static inline int pv_post_whole(struct pv_queue *queue, const struct pv_request *requests, uint32_t count,
				enum pv_key_check key_check, struct pv_post_status *report, uint32_t *fault)
{
	int outcome = pv_open_queue(queue, report);
	uint32_t n;

	*fault = 0;
	if (outcome)
		return outcome;
	if (count > pv_room(queue))
		outcome = PV_FULL;
	for (n = 0; n < count && !outcome; *fault = n++)
		outcome = pv_check_request(queue, &requests[n], queue->head + n, key_check, false, report);
	while (!outcome && report->posted < count) {
		n = count - report->posted;
		outcome = pv_post_window(queue, requests + report->posted, n < PV_WINDOW ? n : PV_WINDOW,
					 key_check, false, report);
		*fault = report->posted;
	}
	report->last = queue->head - 1;
	pv_spin_unlock(&queue->lock);
	return outcome;
}

/* One send, compiled without the loops. Holds the lock. */
static pv_noinline int
pv_post_other_send(struct pv_queue *queue, const struct pv_request *request, enum pv_key_check key_check,
		   struct pv_post_status *report)
{
	if (!pv_room(queue) && pv_would_fill_unsignaled(queue, request, 0))
		return PV_FULL_UNSIGNALED;
	return pv_post_window(queue, request, 1, key_check, false, report);
}

static pv_noinline int
pv_post_one_send(struct pv_queue *queue, const struct pv_request *request, enum pv_key_check key_check,
		 struct pv_post_status *report)
{
	struct ibv_send_wr wr, *bad = NULL;
	int outcome = pv_open_queue(queue, report);

	if (outcome)
		return outcome;

	const uint32_t head = queue->head;

	if (head - pv_load(queue->tail) < queue->depth && pv_build_plain(queue, request, head, &wr)) {
		wr.next = NULL;
		pv_store(queue->head, head + 1);
		report->error = ibv_post_send(queue->qp, &wr, &bad);
		report->posted = !(report->error && bad);
		if (pv_unlikely(report->error))
			outcome = pv_roll_back(queue, head + report->posted, report);
	} else {
		outcome = pv_post_other_send(queue, request, key_check, report);
	}
	pv_spin_unlock(&queue->lock);
	return outcome;
}

static pv_noinline int
pv_post_many(struct pv_queue *queue, const struct pv_request *requests, uint32_t count, enum pv_key_check key_check,
	     struct pv_post_status *report)
{
	if (queue->receives)
		return pv_post_as(queue, requests, count, key_check, true, report);
	return pv_post_as(queue, requests, count, key_check, false, report);
}

static pv_inline int pv_post(struct pv_queue *queue, const struct pv_request *requests, uint32_t count,
			     enum pv_key_check key_check, struct pv_post_status *report)
{
	if (count == 1 && !queue->receives)
		return pv_post_one_send(queue, requests, key_check, report);
	return pv_post_many(queue, requests, count, key_check, report);
}

/* Asks whether an RC peer lives, with a write of no bytes, which needs no key and which it never sees.
 * The queue must have been created one deeper than `depth`. Returns whether the probe went out. */
static inline bool pv_post_probe(struct pv_queue *queue)
{
	struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };
	bool posted = false;
	uint32_t head;

	pv_spin_lock(&queue->lock);
	head = queue->head;
	if (!pv_closing(queue->handle) && pv_load(queue->qp->state) == IBV_QPS_RTS &&
	    !pv_probing(queue) && pv_in_flight(queue) <= queue->depth) {
		queue->slots[head & queue->mask] = (struct pv_slot){ .hidden = PV_HIDDEN, .signaled = true };
		wr.wr_id = queue->token | head;
		pv_store(queue->head, head + 1);
		posted = !ibv_post_send(queue->qp, &wr, &bad);
		pv_store(queue->head, head + posted);
		queue->probe = head;
		queue->probed = posted;
	}
	pv_spin_unlock(&queue->lock);
	return posted;
}

#endif
