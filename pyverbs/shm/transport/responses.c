/* What an RC requester does with responses, and without them. */
#include "memory/memory.h"
#include "transport/transport.h"

#define RNR_FOREVER 7
#define MIN_PAUSE (100 * USEC)
#define MAX_DEAD_WAIT (500 * MSEC)
/* For the program to see the completions that came before the death, and for a keepalive to find it. */
#define DEAD_PEER_GRACE (1500 * MSEC)

/* The codes run 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on; 0 is the longest. */
static int64_t rnr_delay(unsigned code)
{
	code = code % 32 ?: 32;
	return 10 * USEC * (code == 1 ? 1 : (2 + code % 2) << (code / 2 - 1));
}

/* 0 means for ever. */
static int64_t ack_timeout(const struct qp *qp)
{
	return qp->attr.timeout ? INT64_C(4096) << qp->attr.timeout : 0;
}

static void retry_after(struct qp *qp, int64_t delay)
{
	requester_rewind(qp);
	qp->sq.resume_at = now_ns() + MAX(delay, MIN_PAUSE);
	timer_at(qp->sq.resume_at);
}

static void take_data(struct qp *qp, struct send_wqe *send, const struct packet *packet, const void *payload)
{
	struct send_queue *sq = &qp->sq;

	if (!is_fetch(send->opcode) || packet->offset != sq->fetched || packet->size > send->length - sq->fetched) {
		send_complete(qp, IBV_WC_BAD_RESP_ERR);
	} else if (!sge_scatter(qp->ibv.pd, send->sge, send->num_sge, sq->fetched, payload, packet->size)) {
		send_complete(qp, IBV_WC_LOC_PROT_ERR);
	} else if ((sq->fetched += packet->size) == send->length) {
		sq->reads--;
		send_complete(qp, IBV_WC_SUCCESS);
	}
}

static void take_response(struct qp *qp, const struct packet *packet, const void *payload)
{
	struct send_queue *sq = &qp->sq;
	struct send_wqe *send = send_at(qp, sq->done);
	bool sent = sq->done != sq->next;

	if ((!sent && !sq->sent) || packet->psn != send->psn)
		return;
	if (packet->op == OP_ACK && sent && !is_fetch(send->opcode)) {
		send_complete(qp, IBV_WC_SUCCESS);
	} else if (packet->op == OP_DATA && sent) {
		take_data(qp, send, packet, payload);
	} else if (packet->op == OP_NOT_READY) {
		if (qp->attr.rnr_retry != RNR_FOREVER && sq->rnr_retries++ >= qp->attr.rnr_retry)
			send_complete(qp, IBV_WC_RNR_RETRY_EXC_ERR);
		else
			retry_after(qp, rnr_delay(packet->code));
	} else if (packet->op == OP_DROPPED) {
		/* The failure waits for the last timeout too: a program may use that time to disconnect. */
		sq->retries += qp->attr.timeout != 0;
		retry_after(qp, ack_timeout(qp) ?: WATCH_PERIOD);
	} else if (packet->op == OP_NAK && packet->code >= IBV_WC_REM_INV_REQ_ERR && packet->code <= IBV_WC_REM_OP_ERR) {
		send_complete(qp, packet->code);
	} else {
		send_complete(qp, IBV_WC_BAD_RESP_ERR);
	}
}

bool take_responses(struct link *link)
{
	struct packet packet;
	const void *payload;
	uint32_t taken = 0;

	while (taken < RING_BYTES && ring_has_packets(link) && (payload = ring_peek(link, &packet))) {
		struct qp *qp = qp_find(packet.dest);

		if (qp && qp->link == link && is_reliable(qp->ibv.qp_type) && packet.attempt == qp->sq.attempt)
			take_response(qp, &packet, payload);
		ring_consume(link, &packet);
		taken += packet_span(packet.size);
	}
	return taken;
}

/* A live peer drops nothing, so silence means that it is stopped, or starved of CPU. It is given
 * the QP's whole retry time but at least MIN_SILENCE; a dead one is not waited for long. */
static bool timed_out(struct qp *qp, int64_t now)
{
	struct send_queue *sq = &qp->sq;
	int64_t budget = ack_timeout(qp) * (qp->attr.retry_cnt + 1) ?: INT64_MAX;
	uint32_t activity = qp->link ? qp->link->tail + qp->link->out->tail : 0;

	if (sq->resume_at && sq->resume_at <= now) {
		sq->resume_at = 0;
		if (sq->retries > qp->attr.retry_cnt)
			return true;
	}
	if (sq->resume_at && qp->link) {
		timer_at(sq->resume_at);
		return false;
	}
	if (!sq->quiet_since || activity != sq->quiet_tail) {
		sq->quiet_since = now;
		sq->quiet_tail = activity;
	}
	return now - sq->quiet_since >= (qp->link ? MAX(budget, MIN_SILENCE) : MIN(budget, MAX_DEAD_WAIT));
}

static void check_faults(struct qp *qp, int64_t now)
{
	if (qp->peer_died_at && now < qp->peer_died_at + DEAD_PEER_GRACE) {
		self.faults = true;
		timer_at(qp->peer_died_at + DEAD_PEER_GRACE);
		if (!qp->overran)
			return;
	}
	if ((qp->overran || qp->peer_died_at) && qp->attr.qp_state != IBV_QPS_ERR) {
		if (!qp->overran && qp->sq.done != qp->sq.started) {
			send_complete(qp, IBV_WC_RETRY_EXC_ERR);
		} else {
			async_event(qp->ibv.context, qp, IBV_EVENT_QP_FATAL);
			qp_fail(qp);
		}
	}
	qp->overran = false;
	qp->peer_died_at = 0;
}

void check_deadlines(void)
{
	int64_t now = now_ns();
	bool faults;
	struct qp *qp;

	TAILQ_FOREACH(qp, &self.busy, entry)
		if (is_reliable(qp->ibv.qp_type) && qp->sq.done != qp->sq.started && timed_out(qp, now))
			send_complete(qp, IBV_WC_RETRY_EXC_ERR);
	faults = self.faults;
	self.faults = false;
	for (int i = 0; faults && i < MAX_QPS; i++)
		if (qp_table[i])
			check_faults(qp_table[i], now);
	self.watching = !TAILQ_EMPTY(&self.busy);
	if (self.watching)
		timer_at(now + WATCH_PERIOD);
}

/* Has the timer look at every QP's `overran` and `peer_died_at`. */
void report_fault(void)
{
	self.faults = true;
	timer_at(now_ns());
}
