/* The driver's table, and the verbs that have almost nothing to do. */
#include "../mlx5.h"

static int alloc_pd(struct command *command, struct object *pd)
{
	struct mlx5_ib_alloc_pd_resp *out = command->driver_out;

	out->pdn = pd->handle;
	return 0;
}

static int alloc_xrcd(struct command *command, struct xrcd *xrcd)
{
	(void)command, (void)xrcd;
	return 0;
}

/* libmlx5 keeps the address vector, and comes here only on RoCE, for the MAC address. */
static int create_ah(struct command *command, struct ah *ah)
{
	struct mlx5_ib_create_ah_resp *out = command->driver_out;

	out->response_length = offsetof(typeof(*out), reserved);
	memcpy(out->dmac, ah->mac, sizeof(out->dmac));
	return 0;
}

static int alloc_mw(struct command *command, struct mw *mw)
{
	const struct mlx5_ib_alloc_mw *in = command->driver_in;

	(void)mw;
	return in->comp_mask ? EOPNOTSUPP : 0;
}

static int create_table(struct table *table)
{
	return table->object.parent_count <= LARGEST_TABLE ? 0 : EINVAL;
}

static void destroy(struct object *object)
{
	switch (object->kind) {
	case CQ:
		list_remove(&((struct mlx5_cq *)object)->scanned.link);
		break;
	case WQ:
		list_remove(&((struct mlx5_wq *)object)->scanned.link);
		break;
	case QP:
		if (((struct qp *)object)->target)
			break;
		list_remove(&((struct mlx5_qp *)object)->scanned.link);
		qp_forget_work((struct mlx5_qp *)object);
		break;
	case SRQ:
		free(((struct mlx5_srq *)object)->tag_slots);
		break;
	case FLOW:
		list_remove(&((struct mlx5_flow *)object)->link);
		break;
	case DM:
		mlx5_free_dm((struct mlx5_dm *)object);
		break;
	default:
		break;
	}
}

const struct driver driver = {
	.name = "mlx5_0",
	.node_type = "1: CA",
	.board_id = "MT_0000000223",
	.modalias = "pci:v000015B3d0000101Bsv000015B3sd00000007bc02sc07i00",
	.abi_version = MLX5_IB_UVERBS_ABI_VERSION,
	.guid = 0x0c42a10300c0ffee,
	.comp_vectors = 4,
	.object_sizes = {
		[MW] = sizeof(struct mlx5_mw), [DM] = sizeof(struct mlx5_dm), [CQ] = sizeof(struct mlx5_cq),
		[SRQ] = sizeof(struct mlx5_srq), [QP] = sizeof(struct mlx5_qp), [WQ] = sizeof(struct mlx5_wq),
		[FLOW] = sizeof(struct mlx5_flow),
	},
	.power_on = adapter_power_on,
	.run = adapter_run,
	.alloc_context = mlx5_alloc_context,
	.query_device = mlx5_query_device,
	.query_port = mlx5_query_port,
	.mmap = mlx5_mmap,
	.destroy = destroy,
	.alloc_pd = alloc_pd,
	.alloc_xrcd = alloc_xrcd,
	.create_ah = create_ah,
	.alloc_mw = alloc_mw,
	.alloc_dm = mlx5_alloc_dm,
	.create_cq = mlx5_create_cq,
	.modify_cq = mlx5_modify_cq,
	.resize_cq = mlx5_resize_cq,
	.create_srq = mlx5_create_srq,
	.modify_srq = mlx5_modify_srq,
	.query_srq = mlx5_query_srq,
	.create_qp = mlx5_create_qp,
	.modify_qp = mlx5_modify_qp,
	.query_qp = mlx5_query_qp,
	.create_wq = mlx5_create_wq,
	.modify_wq = mlx5_modify_wq,
	.create_table = create_table,
	.create_flow = mlx5_create_flow,
};
