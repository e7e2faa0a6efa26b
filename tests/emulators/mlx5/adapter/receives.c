/* Receive queues: taking a WQE, filling its buffers and completing it. */
#include "adapter.h"

uint16_t receives_waiting(const struct receives *receives)
{
	if (!receives->size)
		return 0;
	return read_record(receives->owner->process, receives->record, receives->taken) - receives->taken;
}

struct target target_of(struct mlx5_qp *qp)
{
	struct mlx5_srq *srq = (struct mlx5_srq *)qp->core.srq;

	return (struct target){
		.qp = qp, .receives = srq ? &srq->receives : &qp->receives, .user_index = qp->receives.user_index,
		.cq = (struct mlx5_cq *)(srq && srq->core.cq ? srq->core.cq : qp->core.recv_cq),
	};
}

struct mlx5_cqe64 cqe_for_message(const struct target *target, const struct message *message, bool global)
{
	int kind = message->opcode == MLX5_OPCODE_RDMA_WRITE_IMM ? MLX5_CQE_RESP_WR_IMM :
		   message->opcode == MLX5_OPCODE_SEND_IMM ? MLX5_CQE_RESP_SEND_IMM :
		   message->opcode == MLX5_OPCODE_SEND_INVAL ? MLX5_CQE_RESP_SEND_INV : MLX5_CQE_RESP_SEND;
	struct mlx5_cqe64 cqe = cqe_for(kind, qp_number(target->qp), target->user_index, 0);

	cqe.byte_cnt = htobe32(message->data.size);
	cqe.imm_inval_pkey = kind == MLX5_CQE_RESP_SEND ? 0 : message->immediate;
	cqe.slid = htobe16(port.lid);
	cqe.flags_rqpn =
		htobe32(global << 28 | (port.ethernet ? 0 : message->route.sl & 15) << 24 | qp_number(message->from));
	return cqe;
}

/* Returns the WQE's number. `wqe` has room for the largest. */
static uint16_t take(struct receives *receives, void *wqe)
{
	uint16_t number = receives->linked ? receives->next : receives->taken;
	uint64_t address = receives->ring + ((uint64_t)(number % receives->size) << receives->shift);

	if (!copy_from_user(receives->owner->process, wqe, address, 1 << receives->shift))
		memset(wqe, 0, 1 << receives->shift);
	receives->taken++;
	if (receives->linked)
		receives->next = be16toh(((struct mlx5_wqe_srq_next_seg *)wqe)->next_wqe_index);
	if (receives->limit && receives_waiting(receives) < receives->limit) {
		receives->limit = 0;
		raise_async_event(receives->owner, IBV_EVENT_SRQ_LIMIT_REACHED);
	}
	return number;
}

/* Finds room for `size` bytes. If they are to go into the CQE, the adapter does not look at the keys. */
static int find_buffers(struct span *buffers, const struct receives *receives, const struct mlx5_wqe_data_seg *wqe,
			size_t size, bool in_cqe)
{
	const struct mlx5_wqe_data_seg *segment = wqe + receives->linked;
	const struct mlx5_wqe_data_seg *end = wqe + (1 << receives->shift) / sizeof(*wqe);

	buffers->size = buffers->count = 0;
	for (; size && segment < end && be32toh(segment->lkey) != MLX5_INVALID_LKEY; segment++) {
		size_t used = MIN(size, segment_size(segment));

		if (!in_cqe && !translate(buffers, receives->pd, receives->owner->handle, be32toh(segment->lkey),
					  be64toh(segment->addr), used, IBV_ACCESS_LOCAL_WRITE))
			return FAULT(LOCAL_PROT);
		size -= used;
	}
	return size ? FAULT(LOCAL_LENGTH) : 0;
}

/* Uses a receive that is waiting, and returns its fault. A write with immediate data has no `data`. */
int receive_into(struct target *target, const struct span *data, struct mlx5_cqe64 *cqe, bool solicited)
{
	struct mlx5_wqe_data_seg wqe[LARGEST_WQE / sizeof(struct mlx5_wqe_data_seg)];
	size_t size = data ? data->size : 0;
	bool in_cqe = size && size <= room_in_cqe(target->qp, target->cq) && !cqe->app;
	uint8_t payload[64];
	struct span buffers;

	cqe->wqe_counter = htobe16(take(target->receives, wqe));
	int fault = find_buffers(&buffers, target->receives, wqe, size, in_cqe);
	if (in_cqe)
		span_of_buffer(&buffers, payload, size);
	if (!fault && size && span_copy(&buffers, data, 0) != COPIED)
		fault = FAULT(LOCAL_PROT);
	complete(target->cq, cqe, fault, in_cqe ? payload : NULL, solicited);
	return fault;
}

void receive_fails(struct target *target, struct mlx5_cqe64 *cqe, int fault)
{
	struct mlx5_wqe_data_seg wqe[LARGEST_WQE / sizeof(struct mlx5_wqe_data_seg)];

	cqe->wqe_counter = htobe16(take(target->receives, wqe));
	complete(target->cq, cqe, fault, NULL, false);
}

/* Returns whether there were any. */
bool receives_flush(struct receives *receives, struct mlx5_cq *cq)
{
	uint16_t count = receives_waiting(receives);

	for (uint16_t i = 0; i < count; i++) {
		struct mlx5_cqe64 cqe =
			cqe_for(MLX5_CQE_RESP_SEND, receives->owner->handle, receives->user_index, receives->taken++);

		complete(cq, &cqe, FAULT(WR_FLUSH), NULL, false);
	}
	return count;
}
