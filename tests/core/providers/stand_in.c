/* Makes the software device pass for a vendor's, with the verbs that no emulator has. They print their arguments, as
 * rdma-core 65's headers lay them out. */
#include <dlfcn.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>

#ifdef IBV_DEVICE_CC_DMA_BOUNCE	/* the linter has older headers */
#define SAY(...) (printf(__VA_ARGS__), fflush(stdout), 0)

static int (*poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
static struct ibv_qp *last_qp;

static int own_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wcs)
{
	return poll_cq(cq, count, wcs);
}

/* The binding takes the library that polls for the provider. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = ((__typeof__(&ibv_open_device))dlsym(RTLD_NEXT, __func__))(device);

	poll_cq = context->ops.poll_cq;
	context->ops.poll_cq = own_poll_cq;
	return context;
}

static struct ibv_qp *create_as(enum ibv_qp_type type, struct ibv_context *context, struct ibv_qp_init_attr_ex attr)
{
	attr.qp_type = type;
	return last_qp = ibv_create_qp_ex(context, &attr);
}

#ifdef EFA
int efadv_query_device(struct ibv_context *, struct efadv_device_attr *attr, uint32_t size)
{
	memset(attr, 0, size);
	return 0;
}

int efadv_query_mr(struct ibv_mr *mr, struct efadv_mr_attr *attr, uint32_t size)
{
	*attr = (struct efadv_mr_attr){ 0, 7, 11, 12, 13 };
	return SAY("query_mr length=%zu whole=%d\n", mr->length, size == sizeof(*attr));
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				  struct efadv_qp_init_attr *own, uint32_t size)
{
	(void)SAY("create flags=%d sl=%d wr_flags=%d whole=%d\n", own->flags, own->sl, (int)own->wr_flags,
		  size == sizeof(*own));
	return create_as(IBV_QPT_UD, context, *attr);
}

static void set_hints(struct efadv_qp *, uint32_t hints)
{
	(void)SAY("hints %u\n", hints);
}

struct efadv_qp *efadv_qp_from_ibv_qp_ex(struct ibv_qp_ex *)
{
	static struct efadv_qp own = { .wr_set_processing_hints = set_hints };

	return &own;
}
#else
struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				struct mlx5dv_qp_init_attr *own)
{
	(void)SAY("create mask=%d type=%d streams=%d,%d\n", (int)own->comp_mask, own->dc_init_attr.dc_type,
		  own->dc_init_attr.dci_streams.log_num_concurent, own->dc_init_attr.dci_streams.log_num_errored);
	return create_as(IBV_QPT_RC, context, *attr);
}

static void set_stream(struct mlx5dv_qp_ex *, struct ibv_ah *ah, uint32_t dctn, uint64_t key, uint16_t stream)
{
	(void)SAY("stream ah=%d dctn=%u key=%#lx id=%u\n", ah->pd == last_qp->pd, dctn, key, stream);
}

struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *qp)
{
	static struct mlx5dv_qp_ex own = { .wr_set_dc_addr_stream = set_stream };

	qp->qp_base.state = IBV_QPS_RTS;	/* the software device knows none of DC's moves */
	return &own;
}

int mlx5dv_dci_stream_id_reset(struct ibv_qp *qp, uint16_t stream)
{
	return SAY("reset qp=%d id=%u\n", qp == last_qp, stream);
}

int mlx5dv_modify_qp_udp_sport(struct ibv_qp *qp, uint16_t port)
{
	return SAY("sport qp=%d port=%u\n", qp == last_qp, port);
}

int mlx5dv_modify_qp_lag_port(struct ibv_qp *qp, uint8_t port)
{
	return SAY("lag qp=%d port=%u\n", qp == last_qp, port);
}

int mlx5dv_query_qp_lag_port(struct ibv_qp *qp, uint8_t *given, uint8_t *active)
{
	*given = 2;
	*active = qp == last_qp;
	return 0;
}

int mlx5dv_map_ah_to_qp(struct ibv_ah *ah, uint32_t number)
{
	return SAY("map ah=%d qpn=%u\n", ah->pd == last_qp->pd, number);
}

int mlx5dv_reserved_qpn_alloc(struct ibv_context *context, uint32_t *number)
{
	*number = 900 + (context == last_qp->context);
	return 0;
}

int mlx5dv_reserved_qpn_dealloc(struct ibv_context *, uint32_t number)
{
	return SAY("dealloc qpn=%u\n", number);
}

int _mlx5dv_query_port(struct ibv_context *, uint32_t port, struct mlx5dv_port *attr, size_t size)
{
	*attr = (struct mlx5dv_port){ .flags = 63, .vport = port, .vport_steering_icm_tx = size == sizeof(*attr),
				      .reg_c0 = { 5, 6 } };
	return 0;
}

int mlx5dv_get_data_direct_sysfs_path(struct ibv_context *, char *path, size_t size)
{
	return snprintf(path, size, "/room/%zu", size) < 0;
}
#endif
#endif
