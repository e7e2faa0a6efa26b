/* Writing CQEs, and raising the event that a CQ is armed for. */
#include "adapter.h"

enum { COUNTER = 0xffffff, VENDOR_FLUSH = 0xf9, VENDOR_OTHER = 0x88 };

struct mlx5_cqe64 cqe_for(int kind, uint32_t qpn, uint32_t user_index, uint16_t counter)
{
	return (struct mlx5_cqe64){
		.srqn_uidx = htobe32(user_index),
		.sop_drop_qpn = htobe32(qpn),
		.wqe_counter = htobe16(counter),
		.op_own = kind << 4,
	};
}

/* How many bytes go into the CQE, for libmlx5 to copy out when it polls, and not straight into their buffer. */
size_t room_in_cqe(const struct mlx5_qp *qp, const struct mlx5_cq *cq)
{
	bool scatters = qp && qp->flags & MLX5_QP_FLAG_SCATTER_CQE &&
			(qp->core.type == IBV_QPT_RC || qp->core.type == IBV_QPT_UC);

	return scatters ? cq->stride / 2 : 0;
}

/* The record holds a sequence number, which moves on once the last event has been read, a command and an index. */
void cq_check_arming(struct mlx5_cq *cq)
{
	uint32_t arm = read_record(cq->core.object.process, cq->record + 4, cq->arm);

	if (arm != cq->arm && arm >> 28 != cq->fired_sequence) {
		cq->solicited_only = arm & MLX5_CQ_DB_REQ_NOT_SOL && (!cq->armed || cq->solicited_only);
		cq->armed = true;
	}
	cq->arm = arm;
	int32_t unseen = ((cq->solicited_only ? cq->solicited_at : cq->produced) - arm) << 8;
	if (cq->armed && unseen > 0) {
		cq->armed = false;
		cq->fired_sequence = arm >> 28;
		raise_completion_event(&cq->core);
	}
}

static bool has_room(struct mlx5_cq *cq)
{
	if (((cq->produced - cq->consumed) & COUNTER) > cq->core.entries)
		cq->consumed = read_record(cq->core.object.process, cq->record, cq->consumed);
	if (!cq->overrun && !cq->may_overrun && ((cq->produced - cq->consumed) & COUNTER) > cq->core.entries) {
		cq->overrun = true;
		raise_async_event(&cq->core.object, IBV_EVENT_CQ_ERR);
	}
	return !cq->overrun;
}

static void write_cqe(struct mlx5_cq *cq, const struct mlx5_cqe64 *cqe, const void *payload)
{
	struct mlx5_cqe64 slot[2] = { [1] = *cqe };	/* a slot of 128 bytes ends with the CQE */
	struct process *process = cq->core.object.process;
	uint32_t size = cq->core.entries + 1, bytes = be32toh(cqe->byte_cnt);
	uint64_t end = cq->ring + (uint64_t)(cq->produced % size + 1) * cq->stride;

	if (payload) {
		memcpy(&slot[bytes <= 32], payload, bytes);
		slot[1].op_own |= bytes <= 32 ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
	}
	slot[1].op_own |= !!(cq->produced++ & size);
	/* The last byte gives the slot to software. */
	copy_to_user(process, end - cq->stride, (char *)(slot + 2) - cq->stride, cq->stride - 1);
	copy_to_user(process, end - 1, &slot[1].op_own, 1);
}

/* With a fault, the CQE becomes an error of the same side. */
void complete(struct mlx5_cq *cq, struct mlx5_cqe64 *cqe, int fault, const void *payload, bool solicited)
{
	struct mlx5_err_cqe *error = (struct mlx5_err_cqe *)cqe;

	if (!has_room(cq))
		return;
	cqe->timestamp = fault ? 0 : htobe64(clock_cycles());
	if (fault) {
		error->op_own = (cqe->op_own >> 4 == MLX5_CQE_REQ ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR) << 4;
		error->syndrome = fault;
		error->vendor_err_synd = fault == FAULT(WR_FLUSH) ? VENDOR_FLUSH : VENDOR_OTHER;
	}
	write_cqe(cq, cqe, fault ? NULL : payload);
	if (fault || solicited)
		cq->solicited_at = cq->produced;
	if (cq->core.channel)
		cq_check_arming(cq);
}

/* Tells libmlx5 where the old ring ends. */
void cq_mark_resize(struct mlx5_cq *cq)
{
	write_cqe(cq, &(struct mlx5_cqe64){ .op_own = MLX5_CQE_RESIZE_CQ << 4 }, NULL);
}
