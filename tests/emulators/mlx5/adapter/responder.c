/* What a connected QP does with a message. Each function returns what the requester is told. */
#include "adapter.h"

uint32_t qp_granted_access(const struct mlx5_qp *qp)
{
	bool serves_reads = qp->core.attr.max_dest_rd_atomic || qp->flags & MLX5_QP_FLAG_TYPE_DCT;

	return qp->core.attr.qp_access_flags &
	       (IBV_ACCESS_REMOTE_WRITE | (serves_reads ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0));
}

/* UC drops the message, and a DC target outlives its initiators' mistakes. */
static int refuse(struct mlx5_qp *qp, int fault)
{
	if (qp->core.type == IBV_QPT_RC || qp->core.type == IBV_QPT_XRC_RECV) {
		raise_async_event(&qp->core.object,
				  fault == FAULT(REMOTE_ACCESS) ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
		qp_break(qp);
	}
	return fault;
}

/* A receive has ended with `fault`. */
static int answer(struct mlx5_qp *qp, int fault)
{
	if (fault <= 0)
		return fault;
	if (qp->core.type != IBV_QPT_DRIVER)
		qp_break(qp);
	return fault == FAULT(LOCAL_LENGTH) ? FAULT(REMOTE_INVAL_REQ) : FAULT(REMOTE_OP);
}

static int receive(struct target *target, struct message *message, const struct span *data)
{
	struct mlx5_cqe64 cqe = cqe_for_message(target, message, false);

	return answer(target->qp, receive_into(target, data, &cqe, message->solicited));
}

static int serve_send(struct target *target, struct message *message)
{
	struct mlx5_qp *qp = target->qp;

	if (qp->core.srq && qp->core.srq->type == IBV_SRQT_TM)
		return answer(qp, receive_tagged(target, message));
	if (!receives_waiting(target->receives))
		return NOT_READY;
	if (message->opcode == MLX5_OPCODE_SEND_INVAL && !invalidate_window(qp, be32toh(message->immediate)))
		return refuse(qp, FAULT(REMOTE_ACCESS));
	return receive(target, message, &message->data);
}

/* Atomic with respect to this adapter only, as IBV_ATOMIC_HCA says. */
static int serve_atomic(struct mlx5_qp *qp, struct message *message, const struct span *memory)
{
	uint64_t old, new;

	if (!span_read(memory, 0, &old, sizeof(old)))
		return refuse(qp, FAULT(REMOTE_ACCESS));
	new = message->opcode == MLX5_OPCODE_ATOMIC_FA ? old + message->swap_or_add :
	      old == message->compare ? message->swap_or_add : old;
	if (new != old && !span_write(memory, 0, &new, sizeof(new)))
		return refuse(qp, FAULT(REMOTE_ACCESS));
	return span_write(&message->data, 0, &old, sizeof(old)) ? 0 : FAULT(LOCAL_LENGTH);
}

/* A packet that has immediate data reports the error in its receive, and any other in an event. Only a last one has. */
static int deny_access(struct target *target, struct message *message)
{
	struct mlx5_cqe64 cqe = cqe_for_message(target, message, false);

	if (message->opcode != MLX5_OPCODE_RDMA_WRITE_IMM || target->qp->core.type == IBV_QPT_UC ||
	    message->data.size > mtu_bytes(target->qp->core.attr.path_mtu))
		return refuse(target->qp, FAULT(REMOTE_ACCESS));
	receive_fails(target, &cqe, FAULT(LOCAL_ACCESS));
	answer(target->qp, FAULT(LOCAL_ACCESS));
	return FAULT(REMOTE_ACCESS);
}

static int serve_rdma(struct target *target, struct message *message)
{
	struct mlx5_qp *qp = target->qp;
	int opcode = message->opcode;
	uint32_t access = is_write(opcode)  ? IBV_ACCESS_REMOTE_WRITE :
			  is_atomic(opcode) ? IBV_ACCESS_REMOTE_ATOMIC :
					      IBV_ACCESS_REMOTE_READ;
	uint64_t size = is_atomic(opcode) ? 8 : message->data.size;
	struct span memory = { 0 };

	if (opcode == MLX5_OPCODE_RDMA_WRITE_IMM && !receives_waiting(target->receives))
		return NOT_READY;
	if (is_atomic(opcode) && message->address % 8)
		return refuse(qp, FAULT(REMOTE_INVAL_REQ));
	/* An XRC target has no PD but the SRQ's. The key of a request for no bytes is not looked at. */
	if (!(qp_granted_access(qp) & access) ||
	    (size && !translate(&memory, qp->core.pd ?: target->receives->pd, qp_number(qp), message->rkey,
				message->address, size, access)))
		return deny_access(target, message);
	if (is_atomic(opcode))
		return serve_atomic(qp, message, &memory);

	enum copy_result result =
		is_write(opcode) ? span_copy(&memory, &message->data, 0) : span_copy(&message->data, &memory, 0);
	if (result != COPIED)
		return (result == CANNOT_WRITE) == is_write(opcode) ? refuse(qp, FAULT(REMOTE_ACCESS)) :
								      FAULT(LOCAL_PROT);
	return opcode == MLX5_OPCODE_RDMA_WRITE_IMM ? receive(target, message, NULL) : 0;
}

int respond(struct mlx5_qp *qp, struct message *message)
{
	struct target target = target_of(qp);
	unsigned ours = qp->core.attr.path_mtu, theirs = message->from->core.attr.path_mtu;

	if (qp->core.type == IBV_QPT_XRC_RECV) {
		struct mlx5_srq *srq = object_numbered(message->srqn, SRQ);

		if (!srq || srq->core.xrc_domain != qp->core.xrc_domain)
			return refuse(qp, FAULT(REMOTE_INVAL_REQ));
		target =
			(struct target){ qp, &srq->receives, (struct mlx5_cq *)srq->core.cq, srq->receives.user_index };
	}
	/* Each packet but the last must be exactly as long as the receiver's MTU. */
	if (ours != theirs && message->data.size > mtu_bytes(MIN(ours, theirs)))
		return is_fetch(message->opcode) ? FAULT(BAD_RESP) : refuse(qp, FAULT(REMOTE_INVAL_REQ));
	return is_send(message->opcode) ? serve_send(&target, message) : serve_rdma(&target, message);
}
