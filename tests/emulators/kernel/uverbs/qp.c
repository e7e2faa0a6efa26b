/* Queue pairs. */
#include "handlers.h"

/* Each attribute that a QP keeps, with its bit in the mask. */
#define ATTRIBUTES(X) \
	X(STATE, qp_state) X(PORT, port_num) X(PKEY_INDEX, pkey_index) X(QKEY, qkey) X(ACCESS_FLAGS, qp_access_flags) \
	X(AV, dest) X(PATH_MTU, path_mtu) X(DEST_QPN, dest_qp_num) X(RQ_PSN, rq_psn) X(SQ_PSN, sq_psn) \
	X(MAX_QP_RD_ATOMIC, max_rd_atomic) X(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic) X(MIN_RNR_TIMER, min_rnr_timer) \
	X(TIMEOUT, timeout) X(RETRY_CNT, retry_cnt) X(RNR_RETRY, rnr_retry) X(PATH_MIG_STATE, path_mig_state) \
	X(ALT_PATH, alt_dest) X(ALT_PATH, alt_port_num) X(ALT_PATH, alt_pkey_index) X(ALT_PATH, alt_timeout)

static int find_parents(struct command *command, struct qp *qp, const struct ib_uverbs_ex_create_qp *in)
{
	struct object *object = &qp->object;

	if (qp->type == IBV_QPT_XRC_RECV) {
		struct xrcd *xrcd = object_hold(object, FIND(in->pd_handle, XRCD));

		REQUIRE(xrcd);
		qp->xrc_domain = xrcd->domain;
		return 0;
	}
	REQUIRE(qp->pd = object_hold(object, FIND(in->pd_handle, PD)));
	if (in->comp_mask & IB_UVERBS_CREATE_QP_MASK_IND_TABLE) {
		REQUIRE(qp->table = object_hold(object, FIND(in->rwq_ind_tbl_handle, TABLE)));
		REQUIRE(!in->max_recv_wr && !in->max_recv_sge && !in->is_srq);
		if (!in->max_send_wr)
			return 0;
	}
	REQUIRE(qp->send_cq = object_hold(object, FIND(in->send_cq_handle, CQ)));
	if (qp->type == IBV_QPT_XRC_SEND || qp->table)
		return 0;
	REQUIRE(qp->recv_cq = object_hold(object, FIND(in->recv_cq_handle, CQ)));
	if (in->is_srq)
		REQUIRE((qp->srq = object_hold(object, FIND(in->srq_handle, SRQ))) && qp->srq->type != IBV_SRQT_XRC);
	return 0;
}

static int make_qp(struct command *command, const struct ib_uverbs_ex_create_qp *in)
{
	OUT(ex_create_qp);

	switch (in->qp_type) {
	case IBV_QPT_RC: case IBV_QPT_UC: case IBV_QPT_UD: case IBV_QPT_RAW_PACKET:
	case IBV_QPT_XRC_SEND: case IBV_QPT_XRC_RECV: case IBV_QPT_DRIVER:
		break;
	default:
		return EINVAL;
	}
	if ((in->qp_type == IBV_QPT_RAW_PACKET || in->create_flags & IBV_QP_CREATE_SOURCE_QPN) &&
	    !capable(command->call, CAP_NET_RAW))
		return EPERM;
	REQUIRE(!(in->comp_mask & ~IB_UVERBS_CREATE_QP_SUP_COMP_MASK));
	struct qp *qp = NEW(QP);
	qp->object.user_handle = in->user_handle;
	qp->type = in->qp_type;
	qp->create_flags = in->create_flags;
	qp->signal_all = in->sq_sig_all;
	out->base = (struct ib_uverbs_create_qp_resp){
		.qp_handle = qp->object.handle, .qpn = qp->object.handle, .max_send_wr = in->max_send_wr,
		.max_recv_wr = in->max_recv_wr, .max_send_sge = in->max_send_sge, .max_recv_sge = in->max_recv_sge,
		.max_inline_data = in->max_inline_data,
	};
	out->response_length = command->response_length;
	return object_commit(&qp->object, find_parents(command, qp, in) ?: driver.create_qp(command, qp, in));
}

int create_qp(struct command *command)
{
	IN(create_qp);
	struct ib_uverbs_ex_create_qp extended = { 0 };

	memcpy(&extended, &in->user_handle, offsetof(typeof(extended), comp_mask));	/* so far, the two agree */
	return make_qp(command, &extended);
}

int create_qp_ex(struct command *command)
{
	return make_qp(command, command->in);
}

int open_qp(struct command *command)
{
	IN(open_qp);
	OUT(create_qp);
	struct xrcd *xrcd = FIND(in->pd_handle, XRCD);
	struct qp *target = object_numbered(in->qpn, QP);

	REQUIRE(xrcd && in->qp_type == IBV_QPT_XRC_RECV && target && target->xrc_domain == xrcd->domain);
	struct qp *qp = NEW(QP);
	qp->object.user_handle = in->user_handle;
	qp->type = IBV_QPT_XRC_RECV;
	qp->target = object_hold(&qp->object, target);
	object_hold(&qp->object, xrcd);
	out->qp_handle = qp->object.handle;
	out->qpn = in->qpn;
	return 0;
}

static struct qp *find_real_qp(struct command *command, uint32_t handle)
{
	struct qp *qp = FIND(handle, QP);

	return qp && qp->target ? qp->target : qp;
}

static int check_paths(struct ib_uverbs_modify_qp *next, uint32_t mask)
{
	uint8_t mac[6];

	REQUIRE(!(mask & IBV_QP_PORT) || next->port_num == PORT);
	REQUIRE(!(mask & IBV_QP_ALT_PATH) || (next->alt_port_num == PORT && !port.ethernet));
	return (mask & IBV_QP_AV ? port_resolve(&next->dest, mac) : 0) ?:
	       (mask & IBV_QP_ALT_PATH ? port_resolve(&next->alt_dest, mac) : 0);
}

static int change_qp(struct command *command, uint32_t known_bits)
{
	IN(modify_qp);
	struct qp *qp = find_real_qp(command, in->qp_handle);
	uint32_t mask = in->attr_mask;

	if (mask & ~known_bits)
		return EOPNOTSUPP;
	REQUIRE(qp);
	if (mask & IBV_QP_QKEY && in->qkey >> 31 && !capable(command->call, CAP_NET_RAW))	/* a controlled Q_Key */
		return EPERM;
	if (qp->type == IBV_QPT_XRC_SEND)
		mask &= ~(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	if (qp->type == IBV_QPT_XRC_RECV)
		mask &= ~(IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);

	struct ib_uverbs_modify_qp next = qp->attr;
#define CHANGE(bit, field) if (mask & IBV_QP_##bit) next.field = in->field;
	ATTRIBUTES(CHANGE)
	next.cur_qp_state = mask & IBV_QP_CUR_STATE ? in->cur_qp_state : qp->attr.qp_state;
	REQUIRE(next.qp_state <= IBV_QPS_ERR && next.cur_qp_state <= IBV_QPS_ERR);
	int error = check_paths(&next, mask) ?: driver.modify_qp(command, qp, &next, mask);
	if (error)
		return error;
	qp->attr = next;
	driver.run(qp->object.process);	/* the new state may flush requests, or let them go */
	return 0;
}

int modify_qp(struct command *command)
{
	return change_qp(command, 2 * IBV_QP_DEST_QPN - 1);
}

int modify_qp_ex(struct command *command)
{
	OUT(ex_modify_qp);

	out->response_length = command->response_length;
	return change_qp(command, (2 * IBV_QP_DEST_QPN - 1) | IBV_QP_RATE_LIMIT);
}

int query_qp(struct command *command)
{
	IN(query_qp);
	OUT(query_qp);
	struct qp *qp = find_real_qp(command, in->qp_handle);

	REQUIRE(qp);
	if (in->attr_mask & driver.unknown_qp_attributes)
		return EOPNOTSUPP;
#define REPORT(bit, field) out->field = qp->attr.field;
	ATTRIBUTES(REPORT)
	out->cur_qp_state = out->qp_state;
	out->sq_sig_all = qp->signal_all;
	return driver.query_qp(qp, out);
}

int destroy_qp(struct command *command)
{
	IN(destroy_qp);
	OUT(destroy_qp);

	return object_destroy(command->context, in->qp_handle, QP, &out->events_reported);
}
