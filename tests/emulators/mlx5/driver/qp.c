/* What mlx5_ib and the firmware check and keep of a QP. */
#include "../mlx5.h"

static int check_create_flags(const struct qp *qp)
{
	uint32_t known = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB | IBV_QP_CREATE_PCI_WRITE_END_PADDING;

	if (qp->type == IBV_QPT_RAW_PACKET)
		known |= IBV_QP_CREATE_SCATTER_FCS | IBV_QP_CREATE_CVLAN_STRIPPING;
	if (qp->type == IBV_QPT_UD && !port.ethernet)
		known |= IBV_QP_CREATE_SOURCE_QPN;
	return qp->create_flags & ~known ? EOPNOTSUPP : 0;
}

static int create_rss_qp(struct mlx5_qp *qp, const struct mlx5_ib_create_qp_rss *in)
{
	const uint64_t fields = in->rx_hash_fields_mask;
	bool ipv4 = fields & (MLX5_RX_HASH_SRC_IPV4 | MLX5_RX_HASH_DST_IPV4);
	bool ipv6 = fields & (MLX5_RX_HASH_SRC_IPV6 | MLX5_RX_HASH_DST_IPV6);
	bool tcp = fields & (MLX5_RX_HASH_SRC_PORT_TCP | MLX5_RX_HASH_DST_PORT_TCP);
	bool udp = fields & (MLX5_RX_HASH_SRC_PORT_UDP | MLX5_RX_HASH_DST_PORT_UDP);

	REQUIRE(qp->core.type == IBV_QPT_RAW_PACKET && !qp->core.create_flags);
	if (qp->core.send_cq || in->comp_mask || in->rx_hash_function != MLX5_RX_HASH_FUNC_TOEPLITZ ||
	    fields >= MLX5_RX_HASH_IPSEC_SPI)
		return EOPNOTSUPP;
	REQUIRE(in->rx_key_len == RSS_KEY && !(ipv4 && ipv6) && !(tcp && udp));
	REQUIRE(fields || qp->core.table->object.parent_count == 1);
	qp->flags = in->flags;
	qp->hashed_fields = fields;
	memcpy(qp->hash_key, in->rx_hash_key, RSS_KEY);
	return 0;
}

int mlx5_create_qp(struct command *command, struct qp *core, const struct ib_uverbs_ex_create_qp *attr)
{
	const struct mlx5_ib_create_qp *in = command->driver_in;
	struct mlx5_ib_create_qp_resp *out = command->driver_out;
	struct mlx5_qp *qp = (struct mlx5_qp *)core;
	bool raw = core->type == IBV_QPT_RAW_PACKET;

	list_init(&qp->rendezvous);
	if (core->table)
		return create_rss_qp(qp, command->driver_in);
	if ((raw && !port.ethernet) || check_create_flags(core))
		return EOPNOTSUPP;
	REQUIRE(core->type != IBV_QPT_DRIVER || in->flags & (MLX5_QP_FLAG_TYPE_DCI | MLX5_QP_FLAG_TYPE_DCT));
	REQUIRE(in->sq_wqe_count <= LARGEST_QUEUE && attr->max_recv_wr <= LARGEST_QUEUE &&
		1u << in->rq_wqe_shift <= LARGEST_WQE);

	qp->flags = in->flags;
	qp->dc_key = in->access_key;
	qp->receives = (struct receives){
		.owner = &core->object, .pd = core->pd, .ring = in->buf_addr, .record = in->db_addr + 4 * MLX5_RCV_DBR,
		.size = in->rq_wqe_count, .shift = in->rq_wqe_shift, .user_index = in->uidx,
		.strips_vlan = core->create_flags & IBV_QP_CREATE_CVLAN_STRIPPING,
		.keeps_fcs = core->create_flags & IBV_QP_CREATE_SCATTER_FCS,
	};
	qp->ring = in->buf_addr + ring_size(&qp->receives);
	if (raw || core->create_flags & IBV_QP_CREATE_SOURCE_QPN)
		qp->ring = in->sq_buf_addr;
	qp->record = in->db_addr + 4 * MLX5_SND_DBR;
	qp->size = in->sq_wqe_count;
	int error = object_pin(&core->object, command->call, in->buf_addr,
			       ring_size(&qp->receives) + qp->size * MLX5_SEND_WQE_BB);
	if (error)
		return error;
	start_scanning(&qp->scanned, &core->object);
	out->bfreg_index = 1;
	out->ece_options = in->ece_options;
	return 0;
}

static bool exactly(uint32_t mask, uint32_t needed, uint32_t allowed)
{
	return (mask & ~allowed) == (needed | IBV_QP_STATE);
}

static bool dc_target_may_change(int from, int to, uint32_t mask)
{
	if (from == IBV_QPS_RESET && to == IBV_QPS_INIT)
		return exactly(mask, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0);
	return from == IBV_QPS_INIT && to == IBV_QPS_RTR &&
	       exactly(mask, IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU, 0);
}

static bool dc_initiator_may_change(int from, int to, uint32_t mask)
{
	const uint32_t place = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	const uint32_t sending =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_SQ_PSN;

	if (to == IBV_QPS_INIT && from <= IBV_QPS_INIT)
		return from == IBV_QPS_RESET ? exactly(mask, place, 0) : exactly(mask, 0, place);
	if (to == IBV_QPS_RTR && from == IBV_QPS_INIT)
		return exactly(mask, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV);
	if (to == IBV_QPS_RTS && (from == IBV_QPS_RTR || from == IBV_QPS_RTS))
		return exactly(mask, from == IBV_QPS_RTR ? sending : 0, IBV_QP_MIN_RNR_TIMER);
	return (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) && exactly(mask, 0, 0);
}

static bool may_change(const struct mlx5_qp *qp, int from, int to, uint32_t mask)
{
	if (qp->flags & MLX5_QP_FLAG_TYPE_DCT)
		return dc_target_may_change(from, to, mask);
	if (qp->flags & MLX5_QP_FLAG_TYPE_DCI)
		return dc_initiator_may_change(from, to, mask);
	if (qp->core.create_flags & IBV_QP_CREATE_SOURCE_QPN)
		return !(mask & ~(IBV_QP_STATE | IBV_QP_CUR_STATE));
	return to != IBV_QPS_SQD && qp_may_change(qp->core.type, from, to, mask);
}

/* The adapter keeps a depth as its logarithm. */
static uint8_t power_of_two(uint8_t depth)
{
	return depth <= 1 ? 1 : 1 << (32 - __builtin_clz(depth - 1));
}

int mlx5_modify_qp(struct command *command, struct qp *core, struct ib_uverbs_modify_qp *next, uint32_t mask)
{
	const struct mlx5_ib_modify_qp *in = command->driver_in;
	struct mlx5_ib_modify_qp_resp *out = command->driver_out;
	struct mlx5_qp *qp = (struct mlx5_qp *)core;

	if (core->table)
		return ENOSYS;
	REQUIRE(may_change(qp, next->cur_qp_state, next->qp_state, mask) && next->cur_qp_state == core->attr.qp_state);
	REQUIRE(!(mask & IBV_QP_PATH_MTU) || (next->path_mtu >= IBV_MTU_256 && next->path_mtu <= IBV_MTU_4096));
	REQUIRE(next->max_rd_atomic <= MOST_READS && next->max_dest_rd_atomic <= MOST_READS);
	REQUIRE(next->pkey_index < port.pkey_table_length);

	/* Each field of the QP's context is only so wide. */
	next->dest_qp_num &= 0xffffff;
	next->sq_psn &= 0xffffff;
	next->rq_psn &= 0xffffff;
	next->timeout &= 31;
	next->min_rnr_timer &= 31;
	next->retry_cnt &= 7;
	next->rnr_retry &= 7;
	if (next->qp_state == IBV_QPS_ERR)
		qp_break(qp);
	if (next->qp_state == IBV_QPS_RESET) {
		qp_forget_work(qp);
		*next = (struct ib_uverbs_modify_qp){ 0 };
	}
	*out = (struct mlx5_ib_modify_qp_resp){
		.response_length = sizeof(*out), .dctn = core->object.handle, .ece_options = in->ece_options,
	};
	return 0;
}

/* The sizes of the send queue are left out, as libmlx5 knows them. */
int mlx5_query_qp(struct qp *core, struct ib_uverbs_query_qp_resp *out)
{
	const struct mlx5_qp *qp = (struct mlx5_qp *)core;

	if (core->table)
		return ENOSYS;
	out->qp_access_flags = qp_granted_access(qp);
	out->max_rd_atomic = power_of_two(out->max_rd_atomic);
	out->max_dest_rd_atomic = power_of_two(out->max_dest_rd_atomic);
	out->max_recv_wr = qp->receives.size;
	out->max_recv_sge = qp->receives.size ? (1 << qp->receives.shift) / sizeof(struct mlx5_wqe_data_seg) : 0;
	return 0;
}
