/* Where a member lies in its C structure, for the attribute classes that are declared as tables. */
#ifndef PV_FIELD_H
#define PV_FIELD_H

#include "base/newer.h"
#include "providers/vendors.h"

/* What newer libraries add to ibv_port_attr, so that a build against older headers reports it too. */
struct pv_newer_port_attr {
	char older[52];
	uint32_t active_speed_ex;
};

/* Every attribute object embeds the whole union, so no field can reach outside any of them. */
union pv_layouts {
	struct ibv_device_attr device;
	struct ibv_device_attr_ex device_ex;
	struct ibv_port_attr port;
	struct pv_newer_port_attr newer_port;
	struct ibv_gid_entry gid;
	struct ibv_global_route route;
	struct ibv_grh grh;
	struct ibv_ah_attr ah;
	struct ibv_qp_init_attr_ex init;	/* begins with an ibv_qp_init_attr */
	struct ibv_qp_attr qp;
	struct ibv_ece ece;
	struct ibv_qp_rate_limit_attr rate;
	struct ibv_cq_init_attr_ex cq;
	struct ibv_wc_tm_info tm;
	struct ibv_poll_cq_attr poll;
	struct ibv_srq_init_attr_ex srq;
	struct ibv_ops_wr ops;
	struct ibv_xrcd_init_attr xrcd;
	struct ibv_alloc_dm_attr dm;
	struct pv_dmah_init_attr dmah;
	struct ibv_wq_init_attr wq_init;
	struct ibv_wq_attr wq;
	struct pv_efadv_device_attr efa_device;
	struct pv_efadv_ah_attr efa_ah;
	struct pv_efadv_mr_attr efa_mr;
	struct pv_efadv_sq_depth_attr efa_sq;
	struct pv_efadv_rq_depth_attr efa_rq;
	struct pv_efadv_qp_init_attr efa_qp;
	struct pv_efadv_cq_init_attr efa_cq;
	struct pv_mlx5dv_context mlx5_device;
	struct pv_mlx5dv_context_attr mlx5_open;
	struct pv_mlx5dv_port mlx5_port;
	struct pv_mlx5dv_cq_init_attr mlx5_cq;
	struct pv_mlx5dv_qp_init_attr mlx5_qp;
};

/* Never read: PV_AT() measures the members named through it. */
static union pv_layouts pv_layout __attribute__((unused));

/* The offset and the size of a member, as one number. */
#define PV_AT(member) ((size_t)((char *)&(member) - (char *)&pv_layout) << 16 | sizeof(member))

#endif
