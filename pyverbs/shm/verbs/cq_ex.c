/* Extended completion queues: one completion at a time, with timestamps. */
#include "verbs/verbs.h"

#define STAMPS (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

static int next_poll(struct ibv_cq_ex *ex)
{
	struct cq *cq = (struct cq *)ex;
	int count = cq_poll(cq, 1, NULL);

	if (count < 1)
		return count ? -count : ENOENT;
	ex->wr_id = cq->current.wc.wr_id;
	ex->status = cq->current.wc.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	pthread_mutex_unlock(&ex->mutex);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	int error;

	if (attr && attr->comp_mask)
		return EINVAL;
	pthread_mutex_lock(&ex->mutex);
	error = next_poll(ex);
	if (error)
		end_poll(ex);
	return error;
}

#define READER(type, name, field) \
	static type read_##name(struct ibv_cq_ex *ex) { return ((struct cq *)ex)->current.field; }
READER(enum ibv_wc_opcode, opcode, wc.opcode)
READER(uint32_t, vendor_err, wc.vendor_err)
READER(uint32_t, byte_len, wc.byte_len)
READER(__be32, imm_data, wc.imm_data)
READER(uint32_t, qp_num, wc.qp_num)
READER(uint32_t, src_qp, wc.src_qp)
READER(unsigned, wc_flags, wc.wc_flags)
READER(uint32_t, slid, wc.slid)
READER(uint8_t, sl, wc.sl)
READER(uint8_t, dlid_path_bits, wc.dlid_path_bits)
READER(uint32_t, flow_tag, flow_tag)
READER(uint64_t, completion_ts, time)

static uint64_t read_wallclock(struct ibv_cq_ex *ex)
{
	int64_t age = now_ns() - read_completion_ts(ex);

	return clock_ns(CLOCK_REALTIME) - age;
}

struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	struct ibv_pd *pd = NULL;
	struct ibv_cq_ex *ex;

	if (attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) ||
	    attr->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | STAMPS | IBV_WC_EX_WITH_FLOW_TAG) ||
	    flags & ~(IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN))
		return fail_null(EOPNOTSUPP);
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD && !(pd = attr->parent_domain))
		return fail_null(EINVAL);
	ex = (struct ibv_cq_ex *)cq_new(context, attr->cqe, attr->cq_context, attr->channel, attr->comp_vector, pd);
	if (!ex)
		return NULL;
	((struct cq *)ex)->stamped = attr->wc_flags & STAMPS;
	((struct cq *)ex)->ignore_overrun = flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	ex->start_poll = start_poll;
	ex->next_poll = next_poll;
	ex->end_poll = end_poll;
	ex->read_opcode = read_opcode;
	ex->read_vendor_err = read_vendor_err;
	ex->read_byte_len = read_byte_len;
	ex->read_imm_data = read_imm_data;
	ex->read_qp_num = read_qp_num;
	ex->read_src_qp = read_src_qp;
	ex->read_wc_flags = read_wc_flags;
	ex->read_slid = read_slid;
	ex->read_sl = read_sl;
	ex->read_dlid_path_bits = read_dlid_path_bits;
	ex->read_flow_tag = read_flow_tag;
	ex->read_completion_ts = read_completion_ts;
	ex->read_completion_wallclock_ns = read_wallclock;
	return ex;
}
