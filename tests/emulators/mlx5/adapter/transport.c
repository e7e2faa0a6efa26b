/* Connected transports: finding the peer, sequence numbers, and trying again. */
#include "adapter.h"

enum { PSN = 0xffffff, FOR_EVER = 7 };

bool qp_listens(const struct mlx5_qp *qp)
{
	return qp && qp->core.attr.qp_state >= IBV_QPS_RTR && qp->core.attr.qp_state < IBV_QPS_ERR;
}

static void stop_waiting(struct mlx5_qp *qp)
{
	timer_stop(&qp->retry);
	qp->waiting = false;
	qp->timeouts = qp->refusals = 0;
}

/* The next scan flushes its queues. */
void qp_break(struct mlx5_qp *qp)
{
	if (qp->core.attr.qp_state != IBV_QPS_ERR && qp->core.srq)
		raise_async_event(&qp->core.object, IBV_EVENT_QP_LAST_WQE_REACHED);
	qp->core.attr.qp_state = IBV_QPS_ERR;
	stop_waiting(qp);
}

void qp_forget_work(struct mlx5_qp *qp)
{
	stop_waiting(qp);
	drop_rendezvous(qp);
	qp->done = qp->receives.taken = 0;
	qp->has_received = false;
}

static unsigned packet_size(const struct mlx5_qp *qp)
{
	return mtu_bytes(qp->core.attr.path_mtu);
}

/* The two ends must name each other, in the same version of RoCE, or the answers are lost. */
static bool is_connected(const struct mlx5_qp *peer, const struct message *message)
{
	const struct qp *ours = &message->from->core, *theirs = &peer->core;

	if (theirs->type != (ours->type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : ours->type) ||
	    (port.ethernet &&
	     port.gids[theirs->attr.dest.sgid_index].type != port.gids[message->route.sgid_index].type))
		return false;
	return ours->type == IBV_QPT_UC ||
	       (theirs->attr.dest_qp_num == ours->object.handle && port_receives(&theirs->attr.dest) &&
		theirs->attr.rq_psn == ours->attr.sq_psn);
}

static struct mlx5_qp *find_peer(const struct message *message)
{
	const struct mlx5_qp *qp = message->from;
	struct mlx5_qp *peer = object_numbered(message->qpn, QP);

	if (!qp_listens(peer) || !port_receives(&message->route) ||
	    MIN(message->data.size, packet_size(qp)) > mtu_bytes(port.mtu) ||
	    !port_shares_partition(qp->core.attr.pkey_index, peer->core.attr.pkey_index))
		return NULL;
	if (qp->core.type == IBV_QPT_DRIVER)
		return peer->flags & MLX5_QP_FLAG_TYPE_DCT && peer->dc_key == message->dc_key ? peer : NULL;
	return is_connected(peer, message) ? peer : NULL;
}

static void try_again(struct timer *timer)
{
	struct mlx5_qp *qp = OWNER(timer, struct mlx5_qp, retry);

	qp->waiting = false;
	if (!qp->core.object.process->manual)
		adapter_run(qp->core.object.process);
}

static int wait_for(struct mlx5_qp *qp, uint64_t nanoseconds)
{
	qp->waiting = true;
	if (nanoseconds)
		timer_start(&qp->retry, nanoseconds, try_again);
	return TRY_LATER;
}

/* The specification's table: 10, 20, 30, 40, 60, 80, 120 us and so on, with 0 for the longest. */
static uint64_t rnr_delay(unsigned code)
{
	code = code ?: 32;
	return 10ull * MICROSECOND * (code == 1 ? 1 : (2 + code % 2) << (code / 2 - 1));
}

static int deliver(struct mlx5_qp *peer, struct message *message)
{
	struct ib_uverbs_modify_qp *ours = &message->from->core.attr, *theirs = &peer->core.attr;
	uint32_t packets = (message->data.size + packet_size(message->from) - 1) / packet_size(message->from) ?: 1;

	if (theirs->qp_state == IBV_QPS_RTR && !peer->has_received && peer->core.type != IBV_QPT_DRIVER)
		raise_async_event(&peer->core.object, IBV_EVENT_COMM_EST);
	peer->has_received = true;
	int result = respond(peer, message);
	if (peer->core.object.process->gone && peer->core.type != IBV_QPT_XRC_RECV)
		return NO_ANSWER;
	if (!result) {
		ours->sq_psn = (ours->sq_psn + packets) & PSN;
		theirs->rq_psn = ours->sq_psn;
	}
	return result;
}

/* Returns 0, a fault or TRY_LATER. */
int transmit(struct message *message)
{
	struct mlx5_qp *qp = message->from, *peer = find_peer(message);
	const struct ib_uverbs_modify_qp *attr = &qp->core.attr;

	if (qp->timeouts > attr->retry_cnt)
		return FAULT(TRANSPORT_RETRY_EXC);
	int result = peer ? deliver(peer, message) : NO_ANSWER;
	if (qp->core.type == IBV_QPT_UC)
		return 0;
	if (result == NO_ANSWER) {
		qp->timeouts++;
		return wait_for(qp, attr->timeout ? 4096ull << attr->timeout : 0);
	}
	if (result == NOT_READY) {
		if (attr->rnr_retry != FOR_EVER && qp->refusals++ == attr->rnr_retry)
			return FAULT(RNR_RETRY_EXC);
		return wait_for(qp, rnr_delay(peer->core.attr.min_rnr_timer));
	}
	stop_waiting(qp);
	return result;
}
