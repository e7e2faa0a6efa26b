/* Posting requests. Needs no GIL, and allocates only when a queue first meets an MR or an AH. */
#ifndef PV_POST_H
#define PV_POST_H

#include "datapath/addressed.h"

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

/* Where requests overtake reads, a fence keeps them behind in the two cases that need it: a completion must speak for
 * an unsignaled read before it, and the ring has room for only so many slots that are done. */
static pv_noinline uint32_t pv_fence(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence)
{
	const bool signaled = queue->signals_all || request->flags & IBV_SEND_SIGNALED;
	const uint32_t tail = pv_load(queue->tail);

	if (request->opcode == IBV_WR_RDMA_READ) {
		if (!signaled)
			queue->unsignaled_read = sequence;
		return request->flags & ~IBV_SEND_FENCE;	/* reads keep their order, and siw fails a fenced one */
	}
	if ((signaled && queue->unsignaled_read - tail <= sequence - tail) || sequence - tail > queue->depth)
		return request->flags | IBV_SEND_FENCE;
	return request->flags;
}

static pv_inline void pv_build_send(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence,
				    struct ibv_send_wr *wr)
{
	pv_build_common(request, queue->token | sequence, wr);
	if (!request->num_sge) {
		wr->sg_list = &queue->no_data;
		wr->num_sge = queue->needs_sge && request->opcode == IBV_WR_RDMA_READ;
	}
	if (pv_unlikely(queue->unordered))
		wr->send_flags = pv_fence(queue, request, sequence);
	if (pv_unlikely(queue->xrc))
		wr->qp_type.xrc.remote_srqn = request->remote_srqn ? request->remote_srqn : pv_load(queue->srqn);
	if (pv_unlikely(PV_NEED_EXTRA >> request->opcode & 1))
		pv_build_extra(request, wr);
	if (queue->datagram) {
		wr->wr.ud.ah = request->ah->object;
		wr->wr.ud.remote_qpn = request->remote_qpn;
		wr->wr.ud.remote_qkey = request->remote_qkey;
	} else if ((PV_ATOMICS | PV_BUILDER_ONLY) >> request->opcode & 1) {
		pv_build_atomic(request, wr);
	}
}

static pv_inline struct ibv_recv_wr pv_build_receive(struct pv_queue *queue, const struct pv_request *request,
						     uint32_t sequence, struct ibv_recv_wr *next)
{
	if (pv_unlikely(!request->num_sge))
		return (struct ibv_recv_wr){ queue->token | sequence, next, &queue->no_data,
					     queue->needs_sge && queue->max_sge };
	return (struct ibv_recv_wr){ queue->token | sequence, next, request->sges, request->num_sge };
}

static pv_inline struct pv_use *pv_check_plain(const struct pv_queue *queue, const struct pv_request *request)
{
	struct pv_use *use = pv_plain_use(queue, request, queue->plain_opcodes);

	return pv_unlikely(!use || request->sges->length > queue->max_message) ? NULL : use;
}

/* pv_check_request() and pv_build_send() for the commonest request. Returns false for any other, and for one at fault. */
static pv_inline bool pv_build_plain(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence,
				     struct ibv_send_wr *wr)
{
	struct pv_use *use = pv_check_plain(queue, request);

	if (pv_unlikely(!use))
		return false;
	pv_build_common(request, queue->token | sequence, wr);
	use->last = sequence;
	*pv_slot(queue, sequence) = pv_slot_of(request, false);
	return true;
}

/* The sequence number of an SRQ's nth free slot. */
static inline uint32_t pv_srq_peek(const struct pv_queue *srq, uint32_t n) { return srq->spare[srq->num_spare - 1 - n]; }

static inline void pv_srq_take(struct pv_queue *srq, uint32_t count)
{
	while (count--) {
		uint32_t sequence = srq->spare[--srq->num_spare];

		pv_slot(srq, sequence)->sequence = sequence;
		pv_slot(srq, sequence)->live = true;
		pv_count_uses(srq, sequence, 1);
	}
}

static inline int pv_post_receives(struct pv_queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (queue->qp)
		return ibv_post_recv(queue->qp, wr, bad);
	return queue->srq ? ibv_post_srq_recv(queue->srq, wr, bad) : ibv_post_wq_recv(queue->wq, wr, bad);
}

/* The caller's share of the queue: a probe in flight may have a slot of its own. */
static inline uint32_t pv_room(const struct pv_queue *queue)
{
	uint32_t tail = pv_load(queue->tail), span = queue->head - tail, used = span, room;

	if (pv_unlikely(queue->srq))
		return queue->num_spare;
	if (pv_unlikely(queue->unordered))
		used = queue->head - pv_load(queue->retired);
	if (pv_unlikely(queue->probed) && queue->probe_slot && queue->probe - tail < span &&
	    !pv_load(pv_slot(queue, queue->probe)->done))
		used--;
	room = used < queue->depth ? queue->depth - used : 0;
	return room <= queue->mask + 1 - span ? room : queue->mask + 1 - span;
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

	if (pv_unlikely(receive ? queue->any_order : queue->addressed))
		return (receive ? pv_post_pooled_receives : pv_post_addressed)(queue, requests, count, key_check, report);
	pv_limit_uses(queue);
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
		outcome = pv_check_request(queue, request, sequence, key_check, receive, true, report);
		if (pv_unlikely(outcome))
			break;
		if (receive) {
			recvs[n] = pv_build_receive(queue, request, sequence, &recvs[n + 1]);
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
	} else {
		sends[n - 1].next = NULL;
		report->error = pv_submit_sends(queue, sends, &bad_send);
	}
	if (pv_unlikely(report->error)) {
		if (bad_recv || bad_send)
			n = receive ? bad_recv - recvs : bad_send - sends;
		outcome = pv_roll_back(queue, head + n, report);
	}
	if (shared)
		pv_srq_take(queue, n);
	report->posted += n;
	report->last = head + n - 1;
	return outcome;
}

/* Takes the queue's lock, and keeps it only if requests may be posted. */
static pv_inline int pv_open_queue(struct pv_queue *queue, struct pv_post_status *report)
{
	int outcome = PV_OK;

	report->posted = report->last = 0;
	if (pv_inherited(queue->handle))
		return PV_FORKED;
	pv_spin_lock(&queue->lock);
	if (pv_closing(queue->handle))
		outcome = PV_CLOSED;
	else if (queue->qp && pv_unlikely(pv_load(queue->qp->state) < pv_load(queue->least_state))) {
		outcome = pv_load(queue->least_state) == PV_BROKEN ? PV_PROVIDER : PV_NOT_READY;
		report->error = ENOTCONN;
	}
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
	else
		pv_limit_uses(queue);
	for (n = 0; n < count && !outcome; *fault = n++)
		if (!pv_check_plain(queue, &requests[n]))
			outcome = pv_check_request(queue, &requests[n], 0, key_check, false, false, report);
	while (!outcome && report->posted < count) {
		n = count - report->posted;
		outcome = pv_post_window(queue, requests + report->posted, n < PV_WINDOW ? n : PV_WINDOW,
					 key_check, false, report);
		*fault = report->posted;
	}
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
pv_post_one_addressed(struct pv_queue *queue, const struct pv_request *request, enum pv_key_check key_check,
		      struct pv_post_status *report)
{
	const int outcome = queue->any_order ? pv_post_addressed_as(queue, request, 1, key_check, true, report) :
					       pv_post_addressed_as(queue, request, 1, key_check, false, report);

	return pv_unlikely(outcome == PV_FULL) ? pv_post_other_send(queue, request, key_check, report) : outcome;
}

static pv_inline int
pv_post_one_send(struct pv_queue *queue, const struct pv_request *request, enum pv_key_check key_check,
		 struct pv_post_status *report)
{
	struct ibv_send_wr wr, *bad = NULL;
	int error, outcome = pv_open_queue(queue, report);

	if (pv_unlikely(outcome))
		return outcome;

	const uint32_t head = queue->head;

	if (pv_unlikely(head - pv_load(queue->tail) >= queue->depth || !pv_build_plain(queue, request, head, &wr))) {
		outcome = (queue->addressed ? pv_post_one_addressed : pv_post_other_send)(queue, request, key_check, report);
		pv_spin_unlock(&queue->lock);
		return outcome;
	}
	pv_store(queue->head, head + 1);
	if (queue->wr_opcodes >> wr.opcode & 1) {
		struct ibv_qp_ex *qp = queue->qp_ex;

		ibv_wr_start(qp);
		pv_wr_plain(qp, &wr, wr.opcode, wr.wr_id, wr.sg_list);
		error = pv_wr_complete(qp, &wr, &bad);
	} else {
		wr.next = NULL;
		error = ibv_post_send(queue->qp, &wr, &bad);
	}
	report->posted = 1;
	report->last = head;
	if (pv_unlikely(error)) {
		report->error = error;
		report->posted = !bad;
		outcome = pv_roll_back(queue, head + report->posted, report);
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

static pv_noinline int pv_post(struct pv_queue *queue, const struct pv_request *requests, uint32_t count,
			       enum pv_key_check key_check, struct pv_post_status *report)
{
	if (count == 1 && !queue->receives)
		return pv_post_one_send(queue, requests, key_check, report);
	return pv_post_many(queue, requests, count, key_check, report);
}

/* Asks whether an RC peer lives, with a write of no bytes, which it never sees and whose key it does not look up.
 * Returns whether the probe went out. */
static inline bool pv_post_probe(struct pv_queue *queue)
{
	const struct pv_request probe = { .opcode = IBV_WR_RDMA_WRITE, .flags = IBV_SEND_SIGNALED, .rkey = PV_ANY_RKEY,
					  .visibility = PV_HIDDEN };
	struct ibv_send_wr *bad, wr;
	bool posted = false;
	uint32_t head;

	if (pv_inherited(queue->handle))
		return false;
	pv_spin_lock(&queue->lock);
	head = queue->head;
	if (!pv_closing(queue->handle) && pv_load(queue->qp->state) == IBV_QPS_RTS &&
	    !pv_probing(queue) && pv_in_flight(queue) < queue->depth + queue->probe_slot) {
		*pv_slot(queue, head) = pv_slot_of(&probe, false);
		pv_build_send(queue, &probe, head, &wr);
		wr.next = NULL;
		pv_store(queue->head, head + 1);
		posted = !pv_submit_sends(queue, &wr, &bad);
		pv_store(queue->head, head + posted);
		pv_store(queue->probe, head);
		pv_store(queue->probed, posted);
	}
	pv_spin_unlock(&queue->lock);
	return posted;
}

#endif
