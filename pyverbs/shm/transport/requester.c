/* Turning a send queue into packets, and completing its requests in order. */
#include "ethernet/ethernet.h"
#include "memory/memory.h"
#include "transport/transport.h"

#define BURST RING_BYTES	/* sent before the lock is released */

static const struct { uint8_t op, flags, completion; } opcodes[] = {
	[IBV_WR_RDMA_WRITE] = { OP_WRITE, 0, IBV_WC_RDMA_WRITE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { OP_WRITE, WITH_IMM, IBV_WC_RDMA_WRITE },
	[IBV_WR_SEND] = { OP_SEND, 0, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_IMM] = { OP_SEND, WITH_IMM, IBV_WC_SEND },
	[IBV_WR_SEND_WITH_INV] = { OP_SEND, WITH_INVALIDATE, IBV_WC_SEND },
	[IBV_WR_RDMA_READ] = { OP_READ, 0, IBV_WC_RDMA_READ },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { OP_COMPARE_SWAP, 0, IBV_WC_COMP_SWAP },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { OP_FETCH_ADD, 0, IBV_WC_FETCH_ADD },
	[IBV_WR_LOCAL_INV] = { .completion = IBV_WC_LOCAL_INV },
	[IBV_WR_BIND_MW] = { .completion = IBV_WC_BIND_MW },
};

static inline void retire(struct qp *qp, enum ibv_wc_status status)
{
	struct send_wqe *send = send_at(qp, qp->sq.done++);

	if (status || qp->signal_all || send->flags & IBV_SEND_SIGNALED)
		cq_complete(qp, qp->ibv.send_cq, &(struct cqe){
			.wc = { .wr_id = send->wr_id, .status = status, .opcode = opcodes[send->opcode].completion,
				.byte_len = status ? 0 : send->length,
				.wc_flags = !status && opcodes[send->opcode].flags & WITH_IMM ? IBV_WC_WITH_IMM : 0 },
			.sender = qp, .reaped = qp->sq.done }, false);
}

void send_flush(struct qp *qp)
{
	struct send_queue *sq = &qp->sq;

	while (sq->done != sq->posted)
		retire(qp, IBV_WC_WR_FLUSH_ERR);
	sq->next = sq->started = sq->done;
	sq->sent = sq->fetched = sq->reads = sq->resume_at = 0;
}

/* Completes the oldest request. On UC and UD, an error stops the send queue alone. */
void send_complete(struct qp *qp, enum ibv_wc_status status)
{
	retire(qp, status);
	qp->sq.fetched = qp->sq.retries = qp->sq.rnr_retries = qp->sq.quiet_since = 0;
	if (status && is_reliable(qp->ibv.qp_type)) {
		qp_fail(qp);
	} else if (status) {
		qp->attr.qp_state = IBV_QPS_SQE;
		qp->attr.sq_draining = false;
		send_flush(qp);
	}
}

/* Goes back to the oldest unanswered request. */
void requester_rewind(struct qp *qp)
{
	struct send_queue *sq = &qp->sq;

	qp->attr.sq_psn = send_at(qp, sq->done)->psn;
	sq->next = sq->done;
	sq->sent = sq->fetched = sq->reads = sq->quiet_since = 0;
	sq->attempt = ++self.attempts;
}

static struct packet header_of(struct qp *qp, const struct send_wqe *send)
{
	bool atomic = opcodes[send->opcode].op > OP_READ;

	return (struct packet){
		.op = opcodes[send->opcode].op, .transport = qp->ibv.qp_type,
		.flags = opcodes[send->opcode].flags | (send->flags & IBV_SEND_SOLICITED ? SOLICITED : 0),
		.dest = qp->attr.dest_qp_num, .source = qp->ibv.qp_num, .psn = send->psn, .attempt = qp->sq.attempt,
		.total = send->length, .key = send->key, .imm = atomic ? send->srq : send->imm,
		.addr = send->addr, .operand = atomic ? send->operand : send->srq, .swap = send->swap,
	};
}

static inline bool copy_payload(struct qp *qp, struct send_wqe *send, uint32_t offset, void *to, uint32_t size)
{
	if (send->flags & IBV_SEND_INLINE)
		memcpy(to, (char *)send->sge + offset, size);
	else if (!sge_gather(qp->ibv.pd, send->sge, send->num_sge, offset, to, size))
		send->status = IBV_WC_LOC_PROT_ERR;
	return !send->status;
}

/* Unreliable packets wait for room, but not for a peer that has stopped reading. */
static bool peer_stalled(struct link *link)
{
	if (!link || link->broken)
		return true;
	if (!link->full_since || link->full_tail != link->known_tail) {
		link->full_since = now_ns();
		link->full_tail = link->known_tail;
	}
	return now_ns() - link->full_since > MIN_SILENCE;
}

static inline void advance(struct qp *qp, struct send_wqe *send)
{
	qp->attr.sq_psn = psn_after(qp, send->psn, qp->ibv.qp_type == IBV_QPT_UD ? 0 : send->length);
	qp->sq.sent = 0;
	qp->sq.next++;
	if (!is_reliable(qp->ibv.qp_type))
		send_complete(qp, IBV_WC_SUCCESS);
	else if (is_fetch(send->opcode))
		qp->sq.reads++;
}

/* Within one process, a large fragment is copied straight from the request's memory. */
static bool send_in_place(struct qp *qp, struct send_wqe *send, struct packet *packet)
{
	struct link *back = self.loopback;
	const void *memory;

	if (packet->size < PORT_MTU || packet->dest >> QP_BITS != self.number || !qp->link || !back || !back->rings ||
	    back->tail != qp->link->head || !ring_reserve(back, 8))
		return false;
	memory = sge_contiguous(qp->ibv.pd, send->sge, send->num_sge, packet->offset, packet->size);
	if (!memory)
		return false;
	/* Serving can complete or fail this very QP, so the queue moves first. */
	if ((qp->sq.sent += packet->size) == send->length)
		advance(qp, send);
	serve_packet(back, packet, memory);
	ring_announce(back);
	return true;
}

/* The send_* steps return the bytes that they used, or 0 if they must wait. */
static uint32_t send_fragment(struct qp *qp, struct send_wqe *send)
{
	struct packet packet = header_of(qp, send);
	void *payload;

	packet.offset = qp->sq.sent;
	packet.size = is_fetch(send->opcode) ? 0 : MIN(send->length - packet.offset, MAX_PAYLOAD);
	if (send_in_place(qp, send, &packet))
		return packet.size;
	payload = qp->link ? ring_reserve(qp->link, packet.size) : NULL;
	if (!payload) {
		if (is_reliable(qp->ibv.qp_type) || !peer_stalled(qp->link))
			return 0;
	} else if (copy_payload(qp, send, packet.offset, payload, packet.size)) {
		ring_commit(qp->link, &packet);
	} else {
		return 1;
	}
	qp->sq.sent += packet.size;
	if (is_fetch(send->opcode) || qp->sq.sent == send->length)
		advance(qp, send);
	return packet_span(packet.size);
}

static bool push_datagram(struct link *link, const struct packet *packet, const void *data)
{
	void *payload = link ? ring_reserve(link, packet->size) : NULL;

	if (!payload)
		return peer_stalled(link);
	ring_fill(payload, data, packet->size);
	ring_commit(link, packet);
	ring_announce(link);
	return true;
}

static uint32_t send_to_group(struct qp *qp, struct send_wqe *send, const union ibv_gid *gid, const struct packet *packet,
			      const void *data)
{
	for (struct link *link; (link = group_next_member(gid, &qp->sq.sent)); qp->sq.sent++)
		if (!push_datagram(link, packet, data))
			return 0;
	/* Delivery can fail this very QP, so the queue moves first. */
	advance(qp, send);
	group_deliver(gid, packet, data);
	return packet_span(packet->size);
}

static uint32_t send_frame(struct qp *qp, struct send_wqe *send)
{
	struct packet packet = header_of(qp, send);
	char data[MAX_FRAME];

	packet.size = packet.total;
	packet.key = 0;
	return copy_payload(qp, send, 0, data, packet.size) ? send_to_group(qp, send, &ethernet_gid, &packet, data) : 1;
}

static uint32_t send_datagram(struct qp *qp, struct send_wqe *send)
{
	const union ibv_gid *gid = &send->ud.route.dgid;
	struct packet packet = header_of(qp, send);
	char data[GRH_BYTES + PORT_MTU];

	/* The specification has an oversized datagram vanish without an error. */
	if (send->length <= PORT_MTU) {
		packet.dest = send->ud.qpn;
		packet.size = packet.total = GRH_BYTES + send->length;
		if (packet.key >> 31)
			packet.key = qp->attr.qkey;
		write_grh(data, &send->ud.route, send->length);
		if (!copy_payload(qp, send, 0, data + GRH_BYTES, send->length))
			return 1;
		if (gid_is_multicast(gid))
			return send_to_group(qp, send, gid, &packet, data);
		if (!push_datagram(link_to(packet.dest), &packet, data))
			return 0;
	}
	advance(qp, send);
	return packet_span(packet.size);
}

/* Runs, or fails, a request that makes no packet. Waiting for its turn means it never runs twice. */
static uint32_t run_local(struct qp *qp, struct send_wqe *send)
{
	enum ibv_wc_status status = send->status;

	if (qp->sq.done != qp->sq.next)
		return 0;
	if (!status && send->opcode == IBV_WR_BIND_MW && !window_bind(qp, send))
		status = IBV_WC_MW_BIND_ERR;
	if (!status && send->opcode == IBV_WR_LOCAL_INV && !window_invalidate(qp, send->imm))
		status = IBV_WC_LOC_QP_OP_ERR;
	qp->sq.next++;
	send_complete(qp, status);
	return 1;
}

static uint32_t step(struct qp *qp)
{
	struct send_queue *sq = &qp->sq;
	struct send_wqe *send = send_at(qp, sq->next);

	if (sq->next == sq->posted || sq->resume_at || (sq->next == sq->started && qp->attr.qp_state != IBV_QPS_RTS))
		return 0;
	if (sq->reads && (send->flags & IBV_SEND_FENCE || (is_fetch(send->opcode) && sq->reads >= qp->attr.max_rd_atomic)))
		return 0;
	if (sq->next == sq->started)
		sq->started++;
	send->psn = qp->attr.sq_psn;
	if (send->status || send->opcode == IBV_WR_BIND_MW || send->opcode == IBV_WR_LOCAL_INV)
		return run_local(qp, send);
	if (qp->ibv.qp_type == IBV_QPT_RAW_PACKET)
		return send_frame(qp, send);
	return qp->ibv.qp_type == IBV_QPT_UD ? send_datagram(qp, send) : send_fragment(qp, send);
}

void requester_idle(struct qp *qp)
{
	if (qp->busy)
		TAILQ_REMOVE(&self.busy, qp, entry);
	qp->busy = false;
}

bool requester_run(struct qp *qp)
{
	uint32_t used = 0;

	for (uint32_t more; used < BURST && (more = step(qp));)
		used += more;
	if (used >= BURST)
		engine_continue();
	if (qp->link)
		ring_announce(qp->link);
	if (qp->attr.sq_draining && qp->sq.done == qp->sq.started) {
		qp->attr.sq_draining = false;
		if (qp->attr.en_sqd_async_notify)
			async_event(qp->ibv.context, qp, IBV_EVENT_SQ_DRAINED);
	}
	if (qp->sq.done == (qp->attr.qp_state == IBV_QPS_RTS ? qp->sq.posted : qp->sq.started))
		requester_idle(qp);
	return used;
}

/* Call when the queue or the QP's state has changed. */
void requester_kick(struct qp *qp)
{
	if (qp->attr.qp_state >= IBV_QPS_SQE)
		send_flush(qp);
	if (!qp->sq.attempt)
		qp->sq.attempt = ++self.attempts;
	if (!qp->busy)
		TAILQ_INSERT_TAIL(&self.busy, qp, entry);
	qp->busy = true;
	requester_run(qp);
	if (qp->busy && !self.watching) {
		self.watching = true;
		timer_at(now_ns() + WATCH_PERIOD);
	}
}
