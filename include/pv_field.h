/* Where a member lies in its C structure, for the attribute classes that are declared as tables. */
#ifndef PV_FIELD_H
#define PV_FIELD_H

#include <infiniband/verbs.h>

/* Every attribute object embeds the whole union, so no field can reach outside any of them. */
union pv_layouts {
	struct ibv_device_attr device;
	struct ibv_device_attr_ex device_ex;
	struct ibv_port_attr port;
	struct ibv_gid_entry gid;
	struct ibv_global_route route;
	struct ibv_grh grh;
	struct ibv_ah_attr ah;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr qp;
};

/* Never read: PV_AT() measures the members named through it. */
static union pv_layouts pv_layout __attribute__((unused));

/* The offset and the size of a member, as one number. */
#define PV_AT(member) ((size_t)((char *)&(member) - (char *)&pv_layout) << 16 | sizeof(member))

#endif
