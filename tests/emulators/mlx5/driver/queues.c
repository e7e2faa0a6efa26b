/* Hands CQs, SRQs and WQs, which libmlx5 has laid out in its own memory, to the adapter. */
#include "../mlx5.h"

void start_scanning(struct scanned *scanned, struct object *object)
{
	scanned->object = object;
	list_add(&object->process->queues, &scanned->link);
}

int mlx5_create_cq(struct command *command, struct cq *core, uint32_t flags)
{
	const struct mlx5_ib_create_cq *in = command->driver_in;
	struct mlx5_ib_create_cq_resp *out = command->driver_out;
	struct mlx5_cq *cq = (struct mlx5_cq *)core;

	REQUIRE(core->entries <= LARGEST_CQ && (in->cqe_size == 64 || in->cqe_size == 128));
	if (flags & ~(IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION | IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) || in->cqe_comp_en)
		return EOPNOTSUPP;
	cq->ring = in->buf_addr;
	cq->record = in->db_addr;
	cq->stride = in->cqe_size;
	cq->may_overrun = flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;
	cq->arm = cq->fired_sequence = NEVER_ARMED;
	if (!copy_to_user(core->object.process, cq->record + 4, &cq->arm, sizeof(cq->arm)))
		return EFAULT;
	int error = object_pin(&core->object, command->call, cq->ring, (core->entries + 1ull) * cq->stride);
	if (error)
		return error;
	if (core->channel)
		start_scanning(&cq->scanned, &core->object);
	out->cqn = core->object.handle;
	return 0;
}

/* Events are not held back: moderation only ever permits a delay. */
int mlx5_modify_cq(struct cq *cq, struct ib_uverbs_cq_moderation moderation)
{
	(void)cq;
	return moderation.cq_period <= 4095 ? 0 : EINVAL;
}

int mlx5_resize_cq(struct command *command, struct cq *core, uint32_t entries)
{
	const struct mlx5_ib_resize_cq *in = command->driver_in;
	struct mlx5_cq *cq = (struct mlx5_cq *)core;
	uint32_t consumed;

	if (!copy_from_user(core->object.process, &consumed, cq->record, sizeof(consumed)))
		return EFAULT;
	REQUIRE(entries && entries <= LARGEST_CQ && ((cq->produced - be32toh(consumed)) & 0xffffff) <= entries);
	int error = object_pin(&core->object, command->call, in->buf_addr, (entries + 1ull) * cq->stride);
	if (error)
		return error;
	cq_mark_resize(cq);
	cq->ring = in->buf_addr;
	core->entries = entries;
	return 0;
}

int mlx5_create_srq(struct command *command, struct srq *core, const struct ib_uverbs_create_xsrq *attr)
{
	const struct mlx5_ib_create_srq *in = command->driver_in;
	struct mlx5_ib_create_srq_resp *out = command->driver_out;
	struct mlx5_srq *srq = (struct mlx5_srq *)core;
	uint32_t shift = 5;

	if (core->type > IBV_SRQT_TM)
		return EOPNOTSUPP;
	REQUIRE(attr->max_wr < LARGEST_QUEUE && attr->max_sge < LARGEST_WQE / 16);
	REQUIRE(core->type != IBV_SRQT_TM || (!port.ethernet && attr->max_num_tags <= MOST_TAGS));
	while (1u << shift < sizeof(struct mlx5_wqe_srq_next_seg) + attr->max_sge * sizeof(struct mlx5_wqe_data_seg))
		shift++;
	srq->receives = (struct receives){
		.owner = &core->object, .pd = core->pd, .ring = in->buf_addr, .record = in->db_addr,
		.size = attr->max_wr + 1, .shift = shift, .user_index = in->uidx, .linked = true,
	};
	int error = object_pin(&core->object, command->call, in->buf_addr, ring_size(&srq->receives));
	if (error)
		return error;
	list_init(&srq->tags);
	if (core->type == IBV_SRQT_TM)
		srq->tag_slots = allocate((MOST_TAGS + 1) * sizeof(*srq->tag_slots));
	out->srqn = core->object.handle;
	return 0;
}

int mlx5_modify_srq(struct srq *core, const struct ib_uverbs_modify_srq *in)
{
	struct receives *receives = &((struct mlx5_srq *)core)->receives;

	REQUIRE(!(in->attr_mask & IBV_SRQ_MAX_WR));
	if (in->attr_mask & IBV_SRQ_LIMIT) {
		REQUIRE(in->srq_limit < receives->size);
		receives->limit = in->srq_limit;
	}
	return 0;
}

void mlx5_query_srq(struct srq *core, struct ib_uverbs_query_srq_resp *out)
{
	const struct receives *receives = &((struct mlx5_srq *)core)->receives;

	out->max_wr = receives->size - 1;
	out->max_sge = (1 << receives->shift) / sizeof(struct mlx5_wqe_data_seg) - 1;
	out->srq_limit = receives->limit;
}

int mlx5_create_wq(struct command *command, struct wq *core, const struct ib_uverbs_ex_create_wq *attr)
{
	const struct mlx5_ib_create_wq *in = command->driver_in;
	struct mlx5_ib_create_wq_resp *out = command->driver_out;
	struct mlx5_wq *wq = (struct mlx5_wq *)core;

	if (!port.ethernet || in->comp_mask || attr->create_flags & IBV_WQ_FLAGS_DELAY_DROP)
		return EOPNOTSUPP;
	REQUIRE(in->rq_wqe_count && in->rq_wqe_count <= LARGEST_QUEUE && 1u << in->rq_wqe_shift <= LARGEST_WQE);
	wq->receives = (struct receives){
		.owner = &core->object, .pd = core->pd, .ring = in->buf_addr, .record = in->db_addr,
		.size = in->rq_wqe_count, .shift = in->rq_wqe_shift, .user_index = in->user_index,
		.strips_vlan = attr->create_flags & IBV_WQ_FLAGS_CVLAN_STRIPPING,
		.keeps_fcs = attr->create_flags & IBV_WQ_FLAGS_SCATTER_FCS,
	};
	int error = object_pin(&core->object, command->call, in->buf_addr, ring_size(&wq->receives));
	if (error)
		return error;
	start_scanning(&wq->scanned, &core->object);
	out->response_length = sizeof(*out);
	return 0;
}

int mlx5_modify_wq(struct wq *core, const struct ib_uverbs_ex_modify_wq *in)
{
	struct receives *receives = &((struct mlx5_wq *)core)->receives;
	uint32_t changed_flags = in->attr_mask & IBV_WQ_ATTR_FLAGS ? in->flags_mask : 0;

	if (changed_flags & IBV_WQ_FLAGS_PCI_WRITE_END_PADDING)
		return EOPNOTSUPP;
	REQUIRE(in->curr_wq_state == core->state && !(core->state == IBV_WQS_ERR && in->wq_state == IBV_WQS_RDY));
	if (changed_flags & IBV_WQ_FLAGS_CVLAN_STRIPPING)
		receives->strips_vlan = in->flags & IBV_WQ_FLAGS_CVLAN_STRIPPING;
	if (core->state == IBV_WQS_RESET)	/* libmlx5 starts the ring afresh on the way out of RESET */
		receives->taken = 0;
	return 0;
}
