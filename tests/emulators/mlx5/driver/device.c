/* What a ConnectX-6 says about itself. */
#include "../mlx5.h"

int mlx5_alloc_context(struct command *command)
{
	const struct mlx5_ib_alloc_ucontext_req_v2 *in = command->driver_in;
	struct mlx5_ib_alloc_ucontext_resp *out = command->driver_out;

	if (in->flags & MLX5_IB_ALLOC_UCTX_DEVX)	/* libmlx5 then asks again without */
		return EOPNOTSUPP;
	*out = (struct mlx5_ib_alloc_ucontext_resp){
		.response_length = sizeof(*out),
		.comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET |
			     MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_DUMP_FILL_MKEY |
			     (port.ethernet ? MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_ECE : 0),
		.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
		.num_ports = 1,
		.qp_tab_size = HANDLES,
		.cache_line_size = 64,
		.cqe_version = 1,
		.clock_info_versions = 1,
		.max_sq_desc_sz = LARGEST_WQE,
		.max_rq_desc_sz = LARGEST_WQE,
		.max_send_wqebb = LARGEST_QUEUE,
		.max_recv_wr = LARGEST_QUEUE,
		.max_srq_recv_wr = LARGEST_QUEUE,
		.bf_reg_size = 512,
		.tot_bfregs = in->total_num_bfregs,
		.num_dyn_bfregs = 1024,
		.log_uar_size = 12,
		.num_uars_per_page = 1,
		.eth_min_inline = port.ethernet ? MLX5_USER_INLINE_MODE_NONE : MLX5_USER_INLINE_MODE_NA,
		.dump_fill_mkey = NULL_KEY,
	};
	return 0;
}

static void add_ethernet_features(struct ib_uverbs_ex_query_device_resp *out, struct mlx5_ib_query_device_resp *own)
{
	const uint32_t raw = 1 << IBV_QPT_RAW_PACKET;

	out->device_cap_flags_ex |= IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_RAW_SCATTER_FCS;
	out->raw_packet_caps =
		IBV_RAW_PACKET_CAP_CVLAN_STRIPPING | IBV_RAW_PACKET_CAP_SCATTER_FCS | IBV_RAW_PACKET_CAP_IP_CSUM;
	out->rss_caps = (struct ib_uverbs_rss_caps){
		.supported_qpts = raw,
		.max_rwq_indirection_tables = 1 << 16,
		.max_rwq_indirection_table_size = LARGEST_TABLE,
	};
	out->max_wq_type_rq = 1 << 23;
	own->rss_caps = (struct mlx5_ib_rss_caps){
		.rx_hash_fields_mask = 2 * MLX5_RX_HASH_DST_PORT_UDP - 1,
		.rx_hash_function = MLX5_RX_HASH_FUNC_TOEPLITZ,
	};
	own->tso_caps = (struct mlx5_ib_tso_caps){ .max_tso = 1 << 18, .supported_qpts = raw };
	own->packet_pacing_caps = (struct mlx5_packet_pacing_caps){
		.qp_rate_limit_min = 1,
		.qp_rate_limit_max = 100000000,
		.supported_qpts = raw,
		.cap_flags = MLX5_IB_PP_SUPPORT_BURST,
	};
}

static void add_infiniband_features(struct ib_uverbs_ex_query_device_resp *out)
{
	out->device_cap_flags_ex |= IBV_DEVICE_UD_IP_CSUM;
	out->tm_caps = (struct ib_uverbs_tm_caps){
		.max_rndv_hdr_size = RENDEZVOUS_HEADER, .max_num_tags = MOST_TAGS, .flags = IBV_TM_CAP_RC,
		.max_ops = LARGEST_QUEUE, .max_sge = 1,
	};
}

void mlx5_query_device(struct command *command, struct ib_uverbs_ex_query_device_resp *out)
{
	const uint32_t on_demand =
		IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_SRQ_RECV;
	struct mlx5_ib_query_device_resp *own = command->driver_out;

	out->base = (struct ib_uverbs_query_device_resp){
		.fw_ver = 20ull << 32 | 39 << 16 | 1002,
		.vendor_id = 0x2c9,
		.vendor_part_id = 4123,
		.max_pd = 1 << 23,
		.max_mr = 1 << 24,
		.max_mw = 1 << 24,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~0xfffull,
		.max_qp = 131072,
		.max_qp_wr = LARGEST_QUEUE,
		.max_sge = 30,
		.max_sge_rd = 30,
		.max_qp_rd_atom = MOST_READS,
		.max_qp_init_rd_atom = MOST_READS,
		.max_res_rd_atom = 131072 * MOST_READS,
		.max_cq = 1 << 24,
		.max_cqe = LARGEST_CQ,
		.max_srq = 1 << 23,
		.max_srq_wr = LARGEST_QUEUE - 1,
		.max_srq_sge = 31,
		.max_mcast_grp = 1 << 21,
		.max_mcast_qp_attach = 240,
		.max_total_mcast_qp_attach = 240 << 21,
		.max_ah = INT32_MAX,
		.atomic_cap = IBV_ATOMIC_HCA,
		.local_ca_ack_delay = 16,
	};
	out->device_cap_flags_ex =
		IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_AUTO_PATH_MIG |
		IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
		IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
		IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_MANAGED_FLOW_STEERING | IBV_DEVICE_PCI_WRITE_END_PADDING;
	out->odp_caps = (struct ib_uverbs_odp_caps){
		.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		.per_transport_caps = { .rc_odp_caps = on_demand | IBV_ODP_SUPPORT_RECV,
					.ud_odp_caps = IBV_ODP_SUPPORT_SEND },
	};
	out->xrc_odp_caps = on_demand;
	out->timestamp_mask = INT64_MAX;
	out->hca_core_clock = CLOCK_KHZ;
	out->cq_moderation_caps = (struct ib_uverbs_cq_moderation_caps){
		.max_cq_moderation_count = 65535, .max_cq_moderation_period = 4095,
	};
	out->max_dm_size = DEVICE_MEMORY;
	if (port.ethernet)
		add_ethernet_features(out, own);
	else
		add_infiniband_features(out);
	out->base.device_cap_flags = out->device_cap_flags_ex;
	own->response_length = sizeof(*own);
}

void mlx5_query_port(struct ib_uverbs_query_port_resp *out)
{
	enum { WIDTH_4X = 2, SPEED_EDR = 32, SPEED_HDR = 64 };

	if (port.ethernet)
		*out = (struct ib_uverbs_query_port_resp){
			.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS, .flags = IBV_QPF_GRH_REQUIRED,
			.active_speed = SPEED_EDR,
		};
	else
		*out = (struct ib_uverbs_query_port_resp){
			.port_cap_flags = 0xa651e848,
			.active_speed = SPEED_HDR,
			.sm_lid = 1,
			.max_vl_num = 3,
			.subnet_timeout = 18,
		};
	out->max_msg_sz = LARGEST_MESSAGE;
	out->max_mtu = IBV_MTU_4096;
	out->active_width = WIDTH_4X;
}
