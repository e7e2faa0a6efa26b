/* Carrying out a peer's requests. Every packet is checked in full: the peer is not trusted. */
#include "ethernet/ethernet.h"
#include "memory/memory.h"
#include "transport/transport.h"

/* Outcomes, besides IBV_WC_SUCCESS and the statuses that a NAK carries. */
enum { DROP = -1, NOT_READY = -2, RING_FULL = -3, UNFINISHED = -4 };

static bool receiving(const struct qp *qp, const struct packet *packet)
{
	if (!qp || (qp->xrcd ? packet->transport != IBV_QPT_XRC_SEND : !qp->rx.cq || packet->transport != qp->ibv.qp_type))
		return false;
	return qp->attr.qp_state >= IBV_QPS_RTR && qp->attr.qp_state != IBV_QPS_ERR && !qp->overran;
}

static bool is_last(const struct packet *packet)
{
	return packet->offset + packet->size == packet->total;
}

static void respond(struct link *link, const struct packet *request, uint8_t op, uint8_t code, uint32_t offset,
		   uint32_t size)
{
	ring_commit(link, &(struct packet){ .op = op, .code = code, .size = size, .dest = request->source,
					    .psn = request->psn, .attempt = request->attempt, .offset = offset });
}

static void fail_receive(struct qp *qp, enum ibv_wc_status status)
{
	recv_complete(qp, (struct ibv_wc){ .status = status }, false);
	qp_fail(qp);
}

/* Copies into the held receive. If that fails, so do the receive and the QP. */
static enum ibv_wc_status store(struct qp *qp, const struct packet *packet, const void *payload)
{
	struct recv_wqe *recv = qp->rx.recv;
	struct ibv_pd *pd = qp->rx.srq ? qp->rx.srq->ibv.pd : qp->rx.pd;
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	uint64_t room = 0;

	for (uint32_t i = 0; i < recv->num_sge; i++)
		room += recv->sge[i].length;
	if (packet->total > room)
		status = IBV_WC_LOC_LEN_ERR;
	else if (!sge_scatter(pd, recv->sge, recv->num_sge, packet->offset, payload, packet->size))
		status = IBV_WC_LOC_PROT_ERR;
	if (status)
		fail_receive(qp, status);
	return status;
}

static void deliver(struct qp *qp, const struct packet *packet)
{
	bool datagram = qp->ibv.qp_type == IBV_QPT_UD;
	unsigned flags = packet->flags & WITH_IMM ? IBV_WC_WITH_IMM :
			 packet->flags & WITH_INVALIDATE && !datagram ? IBV_WC_WITH_INV : 0;

	recv_complete(qp, (struct ibv_wc){
		.opcode = packet->op == OP_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV, .byte_len = packet->total,
		.imm_data = flags ? packet->imm : 0, .wc_flags = flags | (datagram ? IBV_WC_GRH : 0),
		.src_qp = datagram ? packet->source & MASK24 : 0 }, packet->flags & SOLICITED);
}

void receive_datagram(struct qp *qp, const struct packet *packet, const void *payload)
{
	bool frame = packet->transport == IBV_QPT_RAW_PACKET;

	if (frame ? packet->size < MIN_FRAME || packet->size > MAX_FRAME || packet->flags & ~SOLICITED :
		    packet->transport != IBV_QPT_UD || packet->size < GRH_BYTES || packet->size > GRH_BYTES + PORT_MTU)
		return;
	if (!receiving(qp, packet) || packet->op != OP_SEND || packet->key != qp->attr.qkey || packet->offset ||
	    !is_last(packet) || !recv_take(qp))
		return;
	if (!store(qp, packet, payload))
		deliver(qp, packet);
}

static int serve_send(struct qp *qp, const struct packet *packet, const void *payload)
{
	enum ibv_wc_status status;

	if (!recv_take(qp))
		return NOT_READY;
	status = store(qp, packet, payload);
	if (status)
		return status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
	if (!is_last(packet))
		return 0;
	/* The send itself has succeeded, so its sender is not told of a key that cannot be invalidated. */
	if (packet->flags & WITH_INVALIDATE && !window_invalidate(qp, packet->imm))
		fail_receive(qp, IBV_WC_MW_BIND_ERR);
	else
		deliver(qp, packet);
	return 0;
}

/* Here and for reads, a request for no bytes needs no key. */
static int serve_write(struct qp *qp, const struct packet *packet, const void *payload)
{
	char *memory = remote_memory(qp, packet, packet->offset, packet->size, IBV_ACCESS_REMOTE_WRITE);
	bool notifies = packet->flags & WITH_IMM && is_last(packet);

	if (!(qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE))
		return IBV_WC_REM_INV_REQ_ERR;
	if (packet->total && !memory) {
		/* On a wire, only a message of one packet shows its immediate data before its key is checked. */
		if (notifies && is_reliable(packet->transport) && packet->total <= 128u << qp->attr.path_mtu && recv_take(qp))
			fail_receive(qp, IBV_WC_LOC_ACCESS_ERR);
		return IBV_WC_REM_ACCESS_ERR;
	}
	if (notifies && !recv_take(qp))
		return NOT_READY;
	if (packet->size && !try_access(place, memory, payload, packet->size))
		return IBV_WC_REM_ACCESS_ERR;
	if (notifies)
		deliver(qp, packet);
	return 0;
}

/* The request stays in the ring, and is checked anew, until link->served has reached its end. */
static int serve_read(struct link *link, struct qp *qp, const struct packet *packet)
{
	uint32_t size = MIN(packet->total - link->served, MAX_PAYLOAD);
	void *memory, *payload;

	if (!(qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_READ) || link->served > packet->total)
		return IBV_WC_REM_INV_REQ_ERR;
	memory = remote_memory(qp, packet, link->served, size, IBV_ACCESS_REMOTE_READ);
	if (packet->total && !memory)
		return IBV_WC_REM_ACCESS_ERR;
	if (!(payload = ring_reserve(link, size)))
		return RING_FULL;
	if (size && !try_access(ring_fill, payload, memory, size))
		return IBV_WC_REM_ACCESS_ERR;
	respond(link, packet, OP_DATA, 0, link->served, size);
	link->served += size;
	return link->served == packet->total ? 0 : UNFINISHED;
}

struct atomic { const struct packet *packet; uint64_t *word, before; };

static void run_atomic(void *to, const void *unused, size_t size)
{
	struct atomic *atomic = to;
	const struct packet *packet = atomic->packet;

	if (packet->op == OP_FETCH_ADD)
		atomic->before = __atomic_fetch_add(atomic->word, packet->operand, __ATOMIC_SEQ_CST);
	else
		__atomic_compare_exchange_n(atomic->word, &atomic->before, packet->swap, false, __ATOMIC_SEQ_CST,
					    __ATOMIC_SEQ_CST);
}

static int serve_atomic(struct link *link, struct qp *qp, const struct packet *packet, void *result)
{
	void *memory = remote_memory(qp, packet, 0, packet->total, IBV_ACCESS_REMOTE_ATOMIC);
	struct atomic atomic = { packet, memory, packet->operand };

	if (!(qp->attr.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC))
		return IBV_WC_REM_INV_REQ_ERR;
	if (!memory)
		return IBV_WC_REM_ACCESS_ERR;
	if ((packet->addr | (uintptr_t)memory) % 8)
		return IBV_WC_REM_INV_REQ_ERR;
	if (!try_access(run_atomic, &atomic, NULL, 8))
		return IBV_WC_REM_ACCESS_ERR;
	memcpy(result, &atomic.before, 8);
	respond(link, packet, OP_DATA, 0, 0, 8);
	return 0;
}

static int execute(struct link *link, struct qp *qp, const struct packet *packet, const void *payload, void *result)
{
	bool reliable = is_reliable(packet->transport), fetch = packet->op > OP_WRITE;
	int outcome;

	if (!receiving(qp, packet) || packet->source != qp->attr.dest_qp_num || (reliable && packet->psn != qp->attr.rq_psn))
		return DROP;
	if (packet->offset && (packet->offset != qp->rx.offset || packet->total != qp->rx.total || packet->op != qp->rx.op))
		return DROP;
	if (packet->op > OP_FETCH_ADD || packet->total > MAX_MESSAGE || packet->size > packet->total - packet->offset ||
	    (fetch && (!reliable || !qp->attr.max_dest_rd_atomic)) || (packet->op > OP_READ && packet->total != 8) ||
	    (qp->xrcd && !xrc_select(qp, packet)))
		return IBV_WC_REM_INV_REQ_ERR;
	if (qp->attr.qp_state == IBV_QPS_RTR && !qp->established) {
		qp->established = true;
		async_event(qp->ibv.context, qp, IBV_EVENT_COMM_EST);
	}
	outcome = packet->op == OP_SEND ? serve_send(qp, packet, payload) :
		  packet->op == OP_WRITE ? serve_write(qp, packet, payload) :
		  packet->op == OP_READ ? serve_read(link, qp, packet) : serve_atomic(link, qp, packet, result);
	qp->rx.offset = 0;
	if (outcome)
		return outcome;
	if (fetch || is_last(packet)) {
		qp->attr.rq_psn = psn_after(qp, packet->psn, packet->total);
		if (reliable && !fetch)
			respond(link, packet, OP_ACK, 0, 0, 0);
	} else {
		qp->rx.offset = packet->offset + packet->size;
		qp->rx.total = packet->total;
		qp->rx.op = packet->op;
	}
	return 0;
}

static int serve_reliable(struct link *link, struct qp *qp, const struct packet *packet, const void *payload)
{
	/* Nothing is carried out that could not be answered. */
	void *result = ring_reserve(link, 8);
	int outcome;

	/* As on one wire, a reply does not overtake the acknowledgement of what it replies to. */
	if (qp && qp->link && qp->sq.done != qp->sq.next)
		take_responses(qp->link);
	outcome = result ? execute(link, qp, packet, payload, result) : RING_FULL;
	if (outcome == DROP) {
		respond(link, packet, OP_DROPPED, 0, 0, 0);
	} else if (outcome == NOT_READY) {
		respond(link, packet, OP_NOT_READY, qp->attr.min_rnr_timer, 0, 0);
	} else if (outcome > 0) {
		bool violation = outcome == IBV_WC_REM_ACCESS_ERR || (packet->op > OP_READ && packet->addr % 8);

		respond(link, packet, OP_NAK, outcome, 0, 0);
		/* An error that a receive completion has reported raises no event. */
		if (qp->attr.qp_state != IBV_QPS_ERR)
			async_event(qp->ibv.context, qp, violation ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
		qp_fail(qp);
	}
	return outcome;
}

int serve_packet(struct link *link, const struct packet *packet, const void *payload)
{
	struct qp *qp = qp_find(packet->dest);

	if (is_reliable(packet->transport))
		return serve_reliable(link, qp, packet, payload);
	if (packet->transport == IBV_QPT_UC)
		execute(link, qp, packet, payload, NULL);
	else if (gid_is_multicast(&link->group))
		group_deliver(&link->group, packet, payload);
	else if (packet->transport == IBV_QPT_UD)
		receive_datagram(qp, packet, payload);
	return 0;
}

bool serve_requests(struct link *link)
{
	struct packet packet;
	const void *payload;
	uint32_t taken = 0;

	while (taken < RING_BYTES && ring_has_packets(link) && (payload = ring_peek(link, &packet))) {
		int outcome = serve_packet(link, &packet, payload);

		if (outcome == RING_FULL)
			break;
		taken += outcome == UNFINISHED ? MAX_PAYLOAD : packet_span(packet.size);
		if (outcome != UNFINISHED) {
			link->served = 0;
			ring_consume(link, &packet);
		}
	}
	ring_announce(link);
	if (taken >= RING_BYTES)
		engine_continue();
	return taken;
}
