/* Joining multicast groups by IP address. */
#include "cm/cm.h"

static struct membership *find(struct cm_id *id, const union ibv_gid *gid)
{
	struct membership *membership;

	LIST_FOREACH(membership, &id->memberships, entry)
		if (!memcmp(&membership->gid, gid, sizeof(*gid)))
			break;
	return membership;
}

static int join(struct cm_id *id, struct sockaddr *address, bool send_only, void *context)
{
	struct membership *membership;
	union ibv_gid gid;
	ENTER_ID(id, EIO);

	if (!address_size(address) || !id->rdma.verbs || !is_datagram(id) || (id->state != BOUND && id->state != ADDR_RESOLVED))
		return EINVAL;
	gid = address_gid(address);
	if (!gid_is_multicast(&gid))
		return EINVAL;
	if (find(id, &gid))
		return EADDRINUSE;
	membership = malloc(sizeof(*membership));
	if (!membership)
		return ENOMEM;
	*membership = (struct membership){ .gid = gid, .send_only = send_only };
	LIST_INSERT_HEAD(&id->memberships, membership, entry);
	cm_post(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0)->param.ud =
		(struct rdma_ud_param){ context, 0, cm_path_to(id, &gid), MULTICAST_QPN, RDMA_UDP_QKEY };
	return 0;
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *address, void *context)
{
	return cm_finish((struct cm_id *)id, join((struct cm_id *)id, address, false, context));
}

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attr, void *context)
{
	uint32_t flags = attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS ? attr->join_flags : RDMA_MC_JOIN_FLAG_FULLMEMBER;

	if (attr->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED)
		return fail_minus(EOPNOTSUPP);
	if (!(attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) || flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return fail_minus(EINVAL);
	return cm_finish((struct cm_id *)id,
			 join((struct cm_id *)id, attr->addr, flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context));
}

int cm_attach(struct cm_id *id, const union ibv_gid *gid)
{
	struct membership *membership = find(id, gid);

	return membership && !membership->send_only && id->rdma.qp ? ibv_attach_mcast(id->rdma.qp, gid, 0) : 0;
}

int rdma_leave_multicast(struct rdma_cm_id *rdma, struct sockaddr *address)
{
	struct cm_id *id = (struct cm_id *)rdma;
	struct membership *membership;
	union ibv_gid gid;
	CM_ENTER(id);

	if (!address_size(address))
		return fail_minus(EINVAL);
	gid = address_gid(address);
	membership = find(id, &gid);
	if (!membership)
		return fail_minus(EADDRNOTAVAIL);
	if (rdma->qp && !membership->send_only)
		ibv_detach_mcast(rdma->qp, &gid, 0);
	LIST_REMOVE(membership, entry);
	free(membership);
	return 0;
}

/* The QP has been destroyed by now, and took its attachments with it. */
void cm_leave_all(struct cm_id *id)
{
	for (struct membership *membership = LIST_FIRST(&id->memberships), *next; membership; membership = next) {
		next = LIST_NEXT(membership, entry);
		free(membership);
	}
}
