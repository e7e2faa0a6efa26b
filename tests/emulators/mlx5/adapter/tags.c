/* Tag matching: an SRQ's list of tags, the messages that search it, and the rendezvous that the adapter completes. */
#include <infiniband/tm_types.h>
#include "adapter.h"

enum { APP_TAG_MATCHING = 1 };
enum operation { NOTHING, APPEND, REMOVE };
enum { REQUEST_HAS_COUNT = 1 << 6, REQUEST_WANTS_CQE = 1 << 7 };

/* The values of a CQE's app_op. */
enum report {
	CONSUMED = 0x1,		/* a tag matched, and its data will follow */
	EXPECTED = 0x2,		/* that data */
	UNEXPECTED = 0x3,
	NO_TAG = 0x4,
	APPENDED = 0x5,
	REMOVED = 0x6,
	SYNCHRONISED = 0x7,
	CONSUMED_WITH_DATA = 0xa,
	CONSUMED_FOR_SOFTWARE = 0xb,	/* a rendezvous that software must finish */
};

struct rendezvous {
	struct list link;
	uint16_t index;
	bool has_data;
	struct mlx5_wqe_data_seg buffer;
	struct rendezvous_headers {
		struct ibv_tmh tag;
		struct ibv_rvh source;
	} headers;
};

static struct mlx5_srq *srq_of(const struct mlx5_qp *qp)
{
	return (struct mlx5_srq *)qp->core.srq;
}

static void label(struct mlx5_cqe64 *cqe, enum report report, uint16_t index)
{
	cqe->app = APP_TAG_MATCHING;
	cqe->app_op = report;
	cqe->app_info = htobe16(index);
}

int change_tags(struct mlx5_qp *qp, const struct mlx5_wqe_tm_seg *request)
{
	static const enum report reports[] = { [NOTHING] = SYNCHRONISED, [APPEND] = APPENDED, [REMOVE] = REMOVED };
	struct mlx5_srq *srq = srq_of(qp);
	enum operation operation = request->opcode >> 4;
	uint16_t named = operation == NOTHING ? 0 : be16toh(request->index);

	if (!srq || !srq->tag_slots || operation > REMOVE || named > MOST_TAGS)
		return FAULT(LOCAL_QP_OP);
	uint16_t index = operation == APPEND ? srq->next_tag : named;
	struct tag *tag = &srq->tag_slots[index];
	bool succeeded = operation != REMOVE || tag->link.next;
	if (operation != NOTHING)
		list_remove(&tag->link);
	if (operation == APPEND) {
		*tag = (struct tag){
			.tag = request->append_tag,
			.mask = request->append_mask,
			.buffer = *(const struct mlx5_wqe_data_seg *)(request + 1),
		};
		list_add(&srq->tags, &tag->link);
		srq->next_tag = named;	/* an append names the slot of the next one */
	}
	if (request->flags & REQUEST_HAS_COUNT)
		srq->unexpected_seen = be16toh(request->sw_cnt);
	if (srq->unexpected_seen == srq->unexpected)
		FOR_EACH(struct tag, each, &srq->tags, link)
			each->matches = true;

	if (request->flags & REQUEST_WANTS_CQE) {
		struct mlx5_cqe64 cqe = cqe_for(MLX5_CQE_NO_PACKET, qp_number(qp), qp->receives.user_index, 0);

		label(&cqe, reports[operation], index);
		cqe.tm_cqe.success = htobe32(succeeded ? MLX5_TMC_SUCCESS : 0);
		cqe.tm_cqe.hw_phase_cnt = htobe16(srq->unexpected);
		complete((struct mlx5_cq *)srq->core.cq, &cqe, 0, NULL, false);
	}
	return 0;
}

static struct tag *find_tag(struct mlx5_srq *srq, const struct ibv_tmh *header)
{
	FOR_EACH(struct tag, tag, &srq->tags, link)
		if (tag->matches && (header->tag & tag->mask) == tag->tag)
			return tag;
	return NULL;
}

static size_t room_in(const struct mlx5_wqe_data_seg *buffer)
{
	return be32toh(buffer->lkey) == MLX5_INVALID_LKEY ? 0 : segment_size(buffer);
}

static int find_buffer(struct span *span, const struct mlx5_qp *qp, const struct mlx5_wqe_data_seg *buffer, size_t size)
{
	if (size > room_in(buffer))
		return FAULT(LOCAL_LENGTH);
	if (size && !translate(span, srq_of(qp)->core.pd, qp_number(qp), be32toh(buffer->lkey), be64toh(buffer->addr),
			       size, IBV_ACCESS_LOCAL_WRITE))
		return FAULT(LOCAL_PROT);
	return 0;
}

/* A tag's buffer has no WQE for an error's CQE to name, so its fault shows as an event. */
static int fail(struct mlx5_qp *qp, int fault)
{
	raise_async_event(&qp->core.object, IBV_EVENT_QP_FATAL);
	qp_break(qp);
	return fault;
}

static void report(const struct target *target, struct mlx5_cqe64 cqe, enum report what, uint16_t index,
		   const struct ibv_tmh *header)
{
	label(&cqe, what, index);
	if (what == CONSUMED)
		cqe.op_own = MLX5_CQE_NO_PACKET << 4;
	if (header)
		cqe.tmh = *header;
	complete(target->cq, &cqe, 0, NULL, false);
}

static int receive_expected(struct target *target, struct message *message, struct tag *tag,
			    const struct rendezvous_headers *headers)
{
	struct mlx5_qp *qp = target->qp;
	struct mlx5_cqe64 cqe = cqe_for_message(target, message, false);
	uint16_t index = tag - srq_of(qp)->tag_slots;
	bool eager = headers->tag.opcode == IBV_TMH_EAGER;
	size_t skipped = eager ? sizeof(headers->tag) : 0;
	struct span buffer = { 0 };

	list_remove(&tag->link);
	if (!eager && message->data.size >= sizeof(*headers) && message->data.size <= RENDEZVOUS_HEADER &&
	    be32toh(headers->source.len) <= room_in(&tag->buffer)) {
		struct rendezvous *rendezvous = allocate(sizeof(*rendezvous));

		*rendezvous = (struct rendezvous){ .index = index, .buffer = tag->buffer, .headers = *headers };
		list_add(&qp->rendezvous, &rendezvous->link);
		report(target, cqe, CONSUMED, index, &headers->tag);
		return 0;
	}
	int fault = find_buffer(&buffer, qp, &tag->buffer, message->data.size - skipped);
	if (fault || span_copy(&buffer, &message->data, skipped) != COPIED)
		return fail(qp, fault ?: FAULT(LOCAL_PROT));
	cqe.byte_cnt = htobe32(buffer.size);
	if (eager && message->data.size > mtu_bytes(qp->core.attr.path_mtu)) {
		/* The match is told at the first packet. */
		report(target, cqe, CONSUMED, index, &headers->tag);
		report(target, cqe, EXPECTED, index, NULL);
	} else {
		report(target, cqe, eager ? CONSUMED_WITH_DATA : CONSUMED_FOR_SOFTWARE, index, &headers->tag);
	}
	return 0;
}

/* Returns NOT_READY, or the fault of the receive. */
int receive_tagged(struct target *target, struct message *message)
{
	struct mlx5_srq *srq = srq_of(target->qp);
	struct rendezvous_headers headers = { 0 };

	span_read(&message->data, 0, &headers, MIN(message->data.size, sizeof(headers)));
	bool tagged = message->data.size >= sizeof(headers.tag) &&
		      (headers.tag.opcode == IBV_TMH_EAGER || headers.tag.opcode == IBV_TMH_RNDV);
	struct tag *tag = tagged ? find_tag(srq, &headers.tag) : NULL;
	if (tag)
		return receive_expected(target, message, tag, &headers);
	if (!receives_waiting(target->receives))
		return NOT_READY;

	struct mlx5_cqe64 cqe = cqe_for_message(target, message, false);
	label(&cqe, tagged ? UNEXPECTED : NO_TAG, 0);
	srq->unexpected += tagged;
	return receive_into(target, &message->data, &cqe, message->solicited);
}

/* Reads the data from the sender, and then tells it so. */
static int finish(struct mlx5_qp *qp, struct rendezvous *rendezvous)
{
	struct rendezvous_headers fin = rendezvous->headers;
	struct target target = target_of(qp);
	struct message message = {
		.from = qp,
		.opcode = MLX5_OPCODE_RDMA_READ,
		.route = qp->core.attr.dest,
		.qpn = qp->core.attr.dest_qp_num,
		.address = be64toh(fin.source.va),
		.rkey = be32toh(fin.source.rkey),
	};

	if (!rendezvous->has_data) {
		int fault = find_buffer(&message.data, qp, &rendezvous->buffer, be32toh(fin.source.len)) ?:
				    transmit(&message);
		struct mlx5_cqe64 cqe = cqe_for(MLX5_CQE_RESP_SEND, qp_number(qp), target.user_index, 0);

		if (fault)
			return fault;
		rendezvous->has_data = true;
		cqe.byte_cnt = fin.source.len;
		report(&target, cqe, EXPECTED, rendezvous->index, NULL);
	}
	fin.tag.opcode = IBV_TMH_FIN;
	message.opcode = MLX5_OPCODE_SEND;
	span_of_buffer(&message.data, &fin, sizeof(fin));
	return transmit(&message);
}

int run_rendezvous(struct mlx5_qp *qp)
{
	FOR_EACH(struct rendezvous, rendezvous, &qp->rendezvous, link) {
		int fault = qp->core.attr.qp_state == IBV_QPS_RTS ? finish(qp, rendezvous) : 0;

		if (fault == TRY_LATER)
			return fault;
		if (fault)
			fail(qp, fault);
		list_remove(&rendezvous->link);
		free(rendezvous);
	}
	return 0;
}

void drop_rendezvous(struct mlx5_qp *qp)
{
	FOR_EACH(struct rendezvous, rendezvous, &qp->rendezvous, link)
		free(rendezvous);
	list_init(&qp->rendezvous);
}
