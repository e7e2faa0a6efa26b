/* The QPs, CQs and SRQs that an id makes and drives for its program. */
#include <rdma/rdma_verbs.h>

#include "cm/cm.h"

int rdma_init_qp_attr(struct rdma_cm_id *rdma, struct ibv_qp_attr *attr, int *mask)
{
	struct cm_id *id = (struct cm_id *)rdma;
	enum ibv_qp_type type = rdma->qp ? rdma->qp->qp_type : rdma->qp_type;
	enum ibv_qp_state state = attr->qp_state;
	CM_ENTER(id);
	bool has_peer = id->state >= REQUESTED && id->state != CONNECTING;

	if (!rdma->verbs || state < IBV_QPS_INIT || state > IBV_QPS_RTS ||
	    (type != IBV_QPT_UD && state != IBV_QPS_INIT && !has_peer))
		return fail_minus(EINVAL);
	*attr = (struct ibv_qp_attr){
		.qp_state = state, .port_num = 1, .qkey = type == IBV_QPT_UD ? RDMA_UDP_QKEY : 0,
		.qp_access_flags = !has_peer ? 0 : id->ours.responder_resources ? REMOTE_ACCESS : IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = cm_path_to(id, &id->path.dgid), .path_mtu = IBV_MTU_4096,
		.dest_qp_num = id->theirs.qpn & MASK24, .rq_psn = id->theirs.psn, .sq_psn = id->ours.psn,
		.max_dest_rd_atomic = id->ours.responder_resources, .max_rd_atomic = id->ours.initiator_depth,
		.timeout = id->ours.path.ack_timeout, .rnr_retry = id->theirs.rnr_retry_count,
		.retry_cnt = (id->passive ? &id->theirs : &id->ours)->retry_count,
	};
	*mask = IBV_QP_STATE;
	if (state == IBV_QPS_INIT)
		*mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR && type != IBV_QPT_UD)
		*mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			 (type == IBV_QPT_RC ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	if (state == IBV_QPS_RTS)
		*mask |= IBV_QP_SQ_PSN |
			 (type == IBV_QPT_RC ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
	return 0;
}

int cm_move_qp(struct cm_id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask = IBV_QP_STATE;

	if (!id->rdma.qp)
		return 0;
	if (state != IBV_QPS_ERR && rdma_init_qp_attr(&id->rdma, &attr, &mask))
		return errno;
	return ibv_modify_qp(id->rdma.qp, &attr, mask);
}

int cm_connect_qp(struct cm_id *id)
{
	return cm_move_qp(id, IBV_QPS_INIT) ?: cm_move_qp(id, IBV_QPS_RTR) ?: cm_move_qp(id, IBV_QPS_RTS);
}

/* Has the id's QP take what it can of the peer's options, if they have come, and offers the result. */
void cm_agree_ece(struct cm_id *id)
{
	if (id->theirs.ece.vendor_id)
		ibv_set_ece(id->rdma.qp, &(struct ibv_ece){ id->theirs.ece.vendor_id, id->theirs.ece.options, 0 });
	ibv_query_ece(id->rdma.qp, &id->ours.ece);
}

/* These two are for a QP that the program drives itself. */
int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	CM_ENTER((struct cm_id *)id);

	if (id->qp || !ece || !ece->vendor_id || ece->comp_mask)
		return fail_minus(EINVAL);
	((struct cm_id *)id)->ours.ece = *ece;
	return 0;
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	CM_ENTER((struct cm_id *)id);
	const struct ibv_ece *theirs = &((struct cm_id *)id)->theirs.ece;

	if (id->qp || !ece)
		return fail_minus(EINVAL);
	*ece = (struct ibv_ece){ theirs->vendor_id, theirs->options, 0 };
	return 0;
}

static int open_cq(struct rdma_cm_id *id, uint32_t size, struct ibv_comp_channel **channel, struct ibv_cq **cq)
{
	if (*cq)
		return 0;
	*channel = ibv_create_comp_channel(id->verbs);
	*cq = *channel ? ibv_create_cq(id->verbs, MAX(size, 1), id, *channel, 0) : NULL;
	return *cq ? 0 : errno;
}

static void close_cq(struct ibv_comp_channel **channel, struct ibv_cq **cq)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	LOCKED;

	if (id->qp && !inherited(id->qp->context))
		qp_destroy((struct qp *)id->qp);
	id->qp = NULL;
	close_cq(&id->send_cq_channel, &id->send_cq);
	close_cq(&id->recv_cq_channel, &id->recv_cq);
}

int rdma_create_qp_ex(struct rdma_cm_id *rdma, struct ibv_qp_init_attr_ex *wanted)
{
	struct cm_id *id = (struct cm_id *)rdma;
	struct ibv_qp_init_attr_ex init = { 0 };
	int error;
	CM_ENTER(id);

	/* A caller built with older headers has a shorter structure. */
	memcpy(&init, wanted, offsetof(struct ibv_qp_init_attr_ex, xrcd));
	init.create_flags = wanted->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? wanted->create_flags : 0;
	init.send_ops_flags = wanted->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? wanted->send_ops_flags : 0;
	if (!(init.comp_mask & IBV_QP_INIT_ATTR_PD) || !init.pd)
		init.pd = rdma->pd;
	init.comp_mask |= IBV_QP_INIT_ATTR_PD;
	init.srq = init.srq ?: rdma->srq;
	if (rdma->qp || !rdma->verbs || init.pd->context != rdma->verbs)
		return fail_minus(EINVAL);
	error = init.send_cq ? 0 : open_cq(rdma, init.cap.max_send_wr, &rdma->send_cq_channel, &rdma->send_cq);
	if (!error && !init.recv_cq)
		error = open_cq(rdma, init.srq ? ((struct srq *)init.srq)->queue.size : init.cap.max_recv_wr,
				&rdma->recv_cq_channel, &rdma->recv_cq);
	init.send_cq = init.send_cq ?: rdma->send_cq;
	init.recv_cq = init.recv_cq ?: rdma->recv_cq;
	if (!error && !(rdma->qp = create_qp_ex(rdma->verbs, &init)))
		error = errno;
	if (!error)
		error = init.qp_type == IBV_QPT_UD ? cm_connect_qp(id) : cm_move_qp(id, IBV_QPS_INIT);
	if (error) {
		rdma_destroy_qp(rdma);
		return fail_minus(error);
	}
	cm_agree_ece(id);
	rdma->pd = init.pd;
	wanted->cap = init.cap;
	return 0;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex ex = {
		init->qp_context, init->send_cq, init->recv_cq, init->srq, init->cap, init->qp_type, init->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd,
	};
	int result = rdma_create_qp_ex(id, &ex);

	init->cap = ex.cap;
	return result;
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	pd = pd ?: id->pd;
	if (id->srq || !id->verbs || pd->context != id->verbs)
		return fail_minus(EINVAL);
	id->srq = ibv_create_srq(pd, init);
	if (id->srq)
		id->pd = pd;
	return id->srq ? 0 : -1;
}

int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *init)
{
	if (init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && init->srq_type != IBV_SRQT_BASIC)
		return fail_minus(EOPNOTSUPP);
	return rdma_create_srq(id, init->comp_mask & IBV_SRQ_INIT_ATTR_PD ? init->pd : NULL, (void *)init);
}

void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
}
