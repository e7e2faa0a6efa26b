/* Putting requests on a send queue, and the errors that are reported at once. */
#include "ethernet/ethernet.h"
#include "transport/transport.h"
#include "verbs/verbs.h"

int send_set_sges(struct qp *qp, struct send_wqe *send, const struct ibv_sge *sge, size_t count)
{
	if (count > qp->attr.cap.max_send_sge)
		return EINVAL;
	send->num_sge = count;
	send->length = 0;
	for (size_t i = 0; i < count; i++) {
		send->sge[i] = sge[i];
		send->length += sge[i].length;
	}
	return 0;
}

int send_add_inline(struct qp *qp, struct send_wqe *send, const void *data, size_t size)
{
	if (is_fetch(send->opcode) || send->num_sge || size > qp->attr.cap.max_inline_data - send->length)
		return EINVAL;
	if (size)
		memcpy((char *)send->sge + send->length, data, size);
	send->length += size;
	send->flags |= IBV_SEND_INLINE;
	return 0;
}

int send_set_address(struct send_wqe *send, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	if (!ah)
		return EINVAL;
	send->ud.route = ((struct ah *)ah)->route;
	send->ud.qpn = qpn & MASK24;
	send->key = qkey;
	return 0;
}

/* Keys, not pointers: the window or the region may be gone before the request's turn. */
int send_set_bind(struct send_wqe *send, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	if (!mw || (!info->mr && info->length))
		return EINVAL;
	send->key = rkey;
	send->addr = info->addr;
	send->bind.length = info->length;
	send->bind.window = mw->handle << 8;
	send->bind.region = info->mr ? info->mr->lkey : 0;
	send->bind.access = info->mw_access_flags;
	send->bind.type = IBV_MW_TYPE_2;
	return 0;
}

/* As on hardware, a slot is free once its completion, or a later one, has been polled. */
int send_room(struct qp *qp, uint32_t count)
{
	if (qp->attr.qp_state < IBV_QPS_RTS || !qp->ibv.send_cq)
		return EINVAL;
	return qp->sq.posted - qp->sq.reaped + count > qp->attr.cap.max_send_wr ? ENOMEM : 0;
}

int send_check(struct qp *qp, struct send_wqe *send)
{
	if (send->opcode > IBV_WR_SEND_WITH_INV)
		return EINVAL;
	if (!(qp->send_ops >> send->opcode & 1))
		send->status = IBV_WC_LOC_QP_OP_ERR;
	else if (qp->ibv.qp_type == IBV_QPT_RAW_PACKET ? send->length < MIN_FRAME || send->length > MAX_FRAME :
							 send->length > MAX_MESSAGE)
		send->status = IBV_WC_LOC_LEN_ERR;
	else if (is_fetch(send->opcode) && send->opcode != IBV_WR_RDMA_READ) {
		if (send->length < 8)
			return EINVAL;
		send->length = 8;
	}
	return 0;
}

static int translate(struct qp *qp, struct send_wqe *send, const struct ibv_send_wr *wr)
{
	int error = 0;

	*send = (struct send_wqe){ .wr_id = wr->wr_id, .opcode = wr->opcode, .flags = wr->send_flags & ~IBV_SEND_INLINE,
			       .imm = wr->imm_data, .addr = wr->wr.rdma.remote_addr, .key = wr->wr.rdma.rkey };
	if (qp->ibv.qp_type == IBV_QPT_XRC_SEND)
		send->srq = wr->qp_type.xrc.remote_srqn;
	switch (wr->opcode) {
	case IBV_WR_BIND_MW:
		return send_set_bind(send, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	case IBV_WR_LOCAL_INV:
		return 0;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		send->key = wr->wr.atomic.rkey;
		send->operand = wr->wr.atomic.compare_add;
		send->swap = wr->wr.atomic.swap;
		break;
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
		if (qp->ibv.qp_type == IBV_QPT_UD)
			error = send_set_address(send, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
		break;
	default:
		break;
	}
	if (!(wr->send_flags & IBV_SEND_INLINE))
		return error ?: send_set_sges(qp, send, wr->sg_list, wr->num_sge);
	if ((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge)
		return EINVAL;
	for (int i = 0; i < wr->num_sge && !error; i++)
		error = send_add_inline(qp, send, (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
	return error;
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	int error = 0;
	ENTER(ibv->context, (*bad = wr, fail(EIO)));

	for (; wr; wr = wr->next) {
		struct send_wqe *send = send_at(qp, qp->sq.posted);

		error = send_room(qp, 1) ?: translate(qp, send, wr) ?: send_check(qp, send);
		if (error) {
			*bad = wr;
			break;
		}
		qp->sq.posted++;
	}
	requester_kick(qp);
	return fail(error);
}
