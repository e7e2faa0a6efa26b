/* The attributes with which librdmacm takes a QP through its states. */
#include "cm.h"

enum { ADAPTER_ACK_DELAY = 16 };

/* The exponent nearest to a round trip and the adapter's delay together. */
uint8_t path_ack_timeout(const struct id *id)
{
	int round_trip = id->packet_lifetime + 1;
	int longer = round_trip > ADAPTER_ACK_DELAY ? round_trip : ADAPTER_ACK_DELAY;

	return MIN(longer + (abs(round_trip - ADAPTER_ACK_DELAY) <= 1), 31);
}

static void before_any_connection(const struct id *id, struct ib_uverbs_qp_attr *out)
{
	out->qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	out->qp_attr_mask |= id->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	out->qkey = id->qp_type == IBV_QPT_UD ? id->qkey ?: CM_QKEY : 0;
	out->port_num = PORT;
}

static void for_init(const struct id *id, struct ib_uverbs_qp_attr *out)
{
	before_any_connection(id, out);
	out->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (id->responder_resources)
		out->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
}

static void for_rtr(const struct id *id, struct ib_uverbs_qp_attr *out)
{
	out->qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	out->ah_attr = route_of(id);
	out->path_mtu = port.mtu;
	out->dest_qp_num = id->remote_qpn;
	out->rq_psn = id->own_psn;
	if (id->qp_type == IBV_QPT_RC || id->qp_type == IBV_QPT_XRC_RECV) {
		out->qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		out->max_dest_rd_atomic = id->responder_resources;
		out->min_rnr_timer = 0;		/* which means the longest, 655 ms */
	}
}

static void for_rts(const struct id *id, struct ib_uverbs_qp_attr *out)
{
	out->qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN;
	out->sq_psn = id->remote_psn;
	if (id->qp_type == IBV_QPT_RC || id->qp_type == IBV_QPT_XRC_SEND) {
		out->qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
		out->retry_cnt = id->retry_count;
		out->rnr_retry = id->rnr_retry_count;
		out->max_rd_atomic = id->initiator_depth;
	}
	if (id->qp_type != IBV_QPT_UC) {
		out->qp_attr_mask |= IBV_QP_TIMEOUT;
		out->timeout = id->ack_timeout_set ? id->ack_timeout : path_ack_timeout(id);
	}
}

int cm_init_qp_attr(struct cm_command *command)
{
	const struct rdma_ucm_init_qp_attr *in = command->in;
	struct ib_uverbs_qp_attr *out = command->out;
	const struct id *id = command->id;
	bool knows_peer = id->link_state >= REQ_RECEIVED && id->link_state <= ESTABLISHED;

	REQUIRE(in->qp_state <= IBV_QPS_ERR);
	out->qp_state = in->qp_state;
	if (id->link_state == LINK_NONE || id->qp_type == IBV_QPT_UD)
		before_any_connection(id, out);
	else if (in->qp_state == IBV_QPS_INIT && (knows_peer || id->link_state == REQ_SENT))
		for_init(id, out);
	else if (in->qp_state == IBV_QPS_RTR && knows_peer)
		for_rtr(id, out);
	else if (in->qp_state == IBV_QPS_RTS && knows_peer)
		for_rts(id, out);
	else
		return EINVAL;
	return 0;
}
