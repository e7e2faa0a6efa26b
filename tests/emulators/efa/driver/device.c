/* What the adapter says about itself. */
#include "../efa.h"

/* Newer than the headers of Linux 6.1. */
enum { CAPS_RDMA_WRITE = 1 << 5, CAPS_UNSOLICITED_WRITE_RECV = 1 << 6 };

bool lacks(const char *feature)
{
	return strstr(getenv("MOCK_LACKS") ?: "", feature);
}

int efa_alloc_context(struct command *command)
{
	const struct efa_ibv_alloc_ucontext_cmd *in = command->driver_in;
	struct efa_ibv_alloc_ucontext_resp *out = command->driver_out;

	if (~in->comp_mask & (EFA_ALLOC_UCONTEXT_CMD_COMP_TX_BATCH | EFA_ALLOC_UCONTEXT_CMD_COMP_MIN_SQ_WR))
		return EOPNOTSUPP;
	out->cmds_supp_udata_mask = EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE | EFA_USER_CMDS_SUPP_UDATA_CREATE_AH;
	out->sub_cqs_per_cq = 1;
	out->inline_buf_size = INLINE_SIZE;
	out->max_llq_size = DEEPEST_SQ * sizeof(struct send_descriptor);
	out->max_tx_batch = 16;
	out->min_sq_wr = 32;
	return 0;
}

void efa_query_device(struct command *command, struct ib_uverbs_ex_query_device_resp *out)
{
	struct efa_ibv_ex_query_device_resp *own = command->driver_out;

	out->base = (struct ib_uverbs_query_device_resp){
		.vendor_id = 0x1d0f,
		.vendor_part_id = 0xefa1,
		.hw_ver = 0xefa1,
		.max_pd = MOST_PDS,
		.max_ah = NO_AH,
		.max_mr = 1 << 18,
		.max_mr_size = 192ull << 30,
		.page_size_cap = 0xfffff000,
		.max_cq = MOST_CQS,
		.max_cqe = DEEPEST_CQ,
		.max_qp = MOST_QPS,
		.max_qp_wr = MIN(DEEPEST_SQ, DEEPEST_RQ),
		.max_sge = MIN(SEND_SGES, RECEIVE_SGES),
		.max_sge_rd = !lacks("read") || !lacks("write"),
	};
	own->max_sq_wr = DEEPEST_SQ;
	own->max_rq_wr = DEEPEST_RQ;
	own->max_sq_sge = SEND_SGES;
	own->max_rq_sge = RECEIVE_SGES;
	own->max_rdma_size = out->base.max_sge_rd ? LARGEST_RDMA : 0;
	own->device_caps = EFA_QUERY_DEVICE_CAPS_RNR_RETRY | EFA_QUERY_DEVICE_CAPS_CQ_WITH_SGID |
			   (lacks("read") ? 0 : EFA_QUERY_DEVICE_CAPS_RDMA_READ) |
			   (lacks("write") ? 0 : CAPS_RDMA_WRITE | CAPS_UNSOLICITED_WRITE_RECV) |
			   (lacks("channels") ? 0 : EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS);
}

void efa_query_port(struct ib_uverbs_query_port_resp *out)
{
	enum { EDR = 32, FOUR_LANES = 2 };

	*out = (struct ib_uverbs_query_port_resp){
		.lmc = 1, .active_speed = EDR, .active_width = FOUR_LANES, .max_mtu = port.mtu,
		.max_msg_sz = LARGEST_MESSAGE, .max_vl_num = 1,
	};
}
