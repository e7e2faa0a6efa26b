/* Send queues: reading a WQE, carrying it out and completing it. */
#include "adapter.h"

enum { BLOCK = MLX5_SEND_WQE_BB, SEGMENT = 16, MOST_BLOCKS = 16 };

struct wqe {
	union {
		struct mlx5_wqe_ctrl_seg control;
		uint8_t bytes[MOST_BLOCKS * BLOCK];
	};
	const uint8_t *next, *end;	/* the segments that are still to be read */
	unsigned blocks;
	uint8_t response[64];		/* one that goes back inside the CQE */
	bool response_in_cqe;
	int response_fault;		/* a bad buffer shows only when the response comes */
};

/* A WQE may wrap around the ring. One that cannot be read is zeros, which fail the check of its number. */
static void fetch(const struct mlx5_qp *qp, struct wqe *wqe)
{
	wqe->blocks = 1;
	for (unsigned i = 0; i < wqe->blocks; i++) {
		if (!copy_from_user(qp->core.object.process, wqe->bytes + i * BLOCK,
				    qp->ring + (qp->done + i) % qp->size * BLOCK, BLOCK))
			memset(wqe->bytes + i * BLOCK, 0, BLOCK);
		wqe->end = wqe->bytes + (be32toh(wqe->control.qpn_ds) & 0x3f) * SEGMENT;
		wqe->blocks = (wqe->end - wqe->bytes + BLOCK - 1) / BLOCK ?: 1;
	}
	wqe->next = wqe->bytes + sizeof(wqe->control);
	wqe->response_in_cqe = false;
	wqe->response_fault = 0;
}

static const void *take_segment(struct wqe *wqe, size_t size)
{
	const void *segment = wqe->next;

	wqe->next += (size + SEGMENT - 1) / SEGMENT * SEGMENT;
	return segment;
}

static void read_address_vector(struct message *message, const struct mlx5_wqe_av *av)
{
	uint32_t grh = be32toh(av->grh_gid_fl);

	message->qpn = be32toh(av->dqp_dct) & 0xffffff;
	message->qkey = be32toh(av->key.qkey.qkey);
	message->dc_key = be64toh(av->key.dc_key);
	message->route = (route_t){
		.dlid = be16toh(av->rlid),
		.sl = av->stat_rate_sl & 15,
		.is_global = port.ethernet || grh >> 30 & 1,
		.sgid_index = grh >> 20,
		.flow_label = grh & 0xfffff,
		.hop_limit = av->hop_limit,
		.traffic_class = av->tclass,
	};
	memcpy(message->route.dgid, av->rgid, sizeof(av->rgid));
}

static void read_headers(struct message *message, struct wqe *wqe)
{
	enum ibv_qp_type type = message->from->core.type;

	if (type == IBV_QPT_XRC_SEND)
		message->srqn = be32toh(*(const uint32_t *)take_segment(wqe, SEGMENT));
	if (type == IBV_QPT_UD || type == IBV_QPT_DRIVER)
		read_address_vector(message, take_segment(wqe, sizeof(struct mlx5_wqe_av)));
	if (!is_send(message->opcode)) {
		const struct mlx5_wqe_raddr_seg *remote = take_segment(wqe, sizeof(*remote));

		message->address = be64toh(remote->raddr);
		message->rkey = be32toh(remote->rkey);
	}
	if (is_atomic(message->opcode)) {
		const struct mlx5_wqe_atomic_seg *operands = take_segment(wqe, sizeof(*operands));

		message->swap_or_add = be64toh(operands->swap_add);
		message->compare = be64toh(operands->compare);
	}
}

static int read_data_segments(struct message *message, struct wqe *wqe)
{
	const struct mlx5_qp *qp = message->from;
	bool fetches = is_fetch(message->opcode);

	while (wqe->next < wqe->end) {
		const struct mlx5_wqe_data_seg *segment = (const void *)wqe->next;
		uint32_t count = be32toh(segment->byte_count), inline_size = count & 0x3ff;

		take_segment(wqe, count & MLX5_INLINE_SEG ? sizeof(count) + inline_size : sizeof(*segment));
		if (count & MLX5_INLINE_SEG) {
			if (fetches || wqe->next > wqe->end)
				return FAULT(LOCAL_QP_OP);
			span_add(&message->data, &kernel_process, (uintptr_t)segment + sizeof(count), inline_size);
		} else if (!translate(&message->data, qp->core.pd, qp_number(qp), be32toh(segment->lkey),
				      be64toh(segment->addr), segment_size(segment),
				      fetches ? IBV_ACCESS_LOCAL_WRITE : 0)) {
			if (!fetches)
				return FAULT(LOCAL_PROT);
			wqe->response_fault = FAULT(LOCAL_PROT);
			span_add(&message->data, NULL, 0, segment_size(segment));
		}
	}
	return message->data.size > LARGEST_MESSAGE ? FAULT(LOCAL_LENGTH) : 0;
}

static int execute_raw(struct message *message, struct wqe *wqe)
{
	const struct mlx5_wqe_eth_seg *segment = (const void *)wqe->next;
	size_t inline_size = be16toh(segment->inline_hdr_sz) & 0x3ff;

	take_segment(wqe, offsetof(struct mlx5_wqe_eth_seg, inline_hdr_start) + inline_size);
	if ((message->opcode != MLX5_OPCODE_SEND && message->opcode != MLX5_OPCODE_TSO) || wqe->next > wqe->end)
		return FAULT(LOCAL_QP_OP);
	span_add(&message->data, &kernel_process, (uintptr_t)segment->inline_hdr_start, inline_size);
	return read_data_segments(message, wqe) ?: send_frames(message, segment);
}

static bool can_carry(enum ibv_qp_type type, int opcode)
{
	if (type == IBV_QPT_UD)
		return opcode == MLX5_OPCODE_SEND || opcode == MLX5_OPCODE_SEND_IMM;
	return is_send(opcode) || is_write(opcode) || (is_fetch(opcode) && type != IBV_QPT_UC);
}

static int execute(struct message *message, struct wqe *wqe)
{
	struct mlx5_qp *qp = message->from;
	enum ibv_qp_type type = qp->core.type;

	/* This is how a ring that software has overwritten shows. */
	if ((uint16_t)(be32toh(wqe->control.opmod_idx_opcode) >> 8) != qp->done ||
	    be32toh(wqe->control.qpn_ds) >> 8 != qp_number(qp))
		return FAULT(LOCAL_QP_OP);
	if (message->opcode == MLX5_OPCODE_NOP)
		return 0;
	if (type == IBV_QPT_RAW_PACKET)
		return execute_raw(message, wqe);
	if (message->opcode == MLX5_OPCODE_TAG_MATCHING)
		return change_tags(qp, (const void *)wqe->next);
	if (message->opcode == MLX5_OPCODE_UMR && type != IBV_QPT_UD)
		return change_window(qp, &wqe->control);
	if (!can_carry(type, message->opcode))
		return FAULT(LOCAL_QP_OP);

	read_headers(message, wqe);
	int fault = read_data_segments(message, wqe);
	size_t size = message->data.size;
	if (fault)
		return fault;
	wqe->response_in_cqe = is_fetch(message->opcode) && size && wqe->control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE &&
			       (qp->core.signal_all || qp->flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE) &&
			       size <= room_in_cqe(qp, (struct mlx5_cq *)qp->core.send_cq);
	if (wqe->response_in_cqe)
		span_of_buffer(&message->data, wqe->response, size);
	return type == IBV_QPT_UD ? send_datagram(message) : transmit(message) ?: wqe->response_fault;
}

/* Returns false if the request has to wait. */
static bool run_request(struct mlx5_qp *qp)
{
	bool sending = qp->core.attr.qp_state == IBV_QPS_RTS;
	struct wqe wqe;

	fetch(qp, &wqe);
	struct message message = {
		.from = qp, .opcode = be32toh(wqe.control.opmod_idx_opcode) & 0xff, .immediate = wqe.control.imm,
		.solicited = wqe.control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED,
		.route = qp->core.attr.dest, .qpn = qp->core.attr.dest_qp_num,
	};
	int fault = sending ? execute(&message, &wqe) : FAULT(WR_FLUSH);
	if (fault == TRY_LATER)
		return false;
	if (fault && sending && (qp->core.type == IBV_QPT_UD || qp->core.type == IBV_QPT_UC))
		qp->core.attr.qp_state = IBV_QPS_SQE;	/* it goes on receiving */
	else if (fault && sending)
		qp_break(qp);
	if (fault || wqe.control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) {
		struct mlx5_cqe64 cqe =
			cqe_for(MLX5_CQE_REQ, message.opcode << 24 | qp_number(qp), qp->receives.user_index, qp->done);

		cqe.byte_cnt = htobe32(message.data.size);
		complete((struct mlx5_cq *)qp->core.send_cq, &cqe, fault, wqe.response_in_cqe ? wqe.response : NULL,
			 false);
	}
	qp->done += wqe.blocks;
	return true;
}

/* Runs or flushes what was posted before now. Returns whether it finished any request. */
bool run_send_queue(struct mlx5_qp *qp)
{
	uint16_t first = qp->done;

	if (qp->core.attr.qp_state < IBV_QPS_RTS || qp->waiting || run_rendezvous(qp) == TRY_LATER || !qp->size)
		return false;
	uint16_t posted = read_record(qp->core.object.process, qp->record, first) - first;
	while ((uint16_t)(qp->done - first) < posted && run_request(qp))
		;
	return qp->done != first;
}
