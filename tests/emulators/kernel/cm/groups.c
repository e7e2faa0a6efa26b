/* Joining multicast groups. */
#include "cm.h"

/* On InfiniBand, the GID that IP over IB gives the group, with the CM's signature in the UDP port space. */
static struct in6_addr infiniband_mgid(const struct address *address, enum rdma_ucm_port_space space)
{
	uint8_t version = address->family == AF_INET ? 0x40 : 0x60;
	struct in6_addr mgid = { .s6_addr = { 0xff, 0x12, version, 0x1b, 0xff, 0xff } };

	if (address->family == AF_IB)
		return address->ip;
	if (address->family == AF_INET)
		mgid.s6_addr32[3] = address->ip.s6_addr32[3] & htobe32(0x0fffffff);
	else
		memcpy(mgid.s6_addr + 6, address->ip.s6_addr + 6, 10);
	if (space == RDMA_PS_UDP)
		mgid.s6_addr[3] = 0x01;
	return mgid;
}

/* The subnet manager's choice. Groups may share a LID. */
static uint16_t multicast_lid(const struct in6_addr *mgid)
{
	return FIRST_MULTICAST_LID + be16toh(mgid->s6_addr16[7]) % 0x1000;
}

int cm_join(struct cm_command *command)
{
	static uint32_t last_number;
	const struct rdma_ucm_join_mcast *in = command->in;
	struct rdma_ucm_create_id_resp *out = command->out;
	struct id *id = command->id;
	struct address address;

	REQUIRE(!address_read(&address, &in->addr, in->addr_size) && in->join_flags < RDMA_MC_JOIN_FLAG_RESERVED);
	REQUIRE((id->state == ID_BOUND || id->state == ID_ADDR_RESOLVED) && id->qp_type == IBV_QPT_UD);
	REQUIRE(!address_is_any(&address));
	if (port.ethernet && address.family != AF_INET)	/* Linux has it only for RoCE v1 */
		return EOPNOTSUPP;

	struct group *group = allocate(sizeof(*group));
	group->id = id;
	group->number = out->id = ++last_number;
	list_add(&id->groups, &group->link);

	struct in6_addr mgid = port.ethernet ? address.ip : infiniband_mgid(&address, id->space);
	struct event *event = event_new(id, CM_MULTICAST_JOIN, 0);
	struct rdma_ucm_ud_param *param = &event->response.param.ud;
	param->qp_num = MULTICAST_QPN;
	param->qkey = id->qkey ?: CM_QKEY;
	param->ah_attr = route_of(id);
	param->ah_attr.is_global = true;
	param->ah_attr.dlid = port.ethernet ? 0 : multicast_lid(&mgid);
	param->ah_attr.grh.flow_label = 0;
	memcpy(param->ah_attr.grh.dgid, &mgid, sizeof(mgid));
	event->group = group;
	event->response.uid = in->uid;
	event->response.id = group->number;
	event_post(event);
	return 0;
}

static void leave(struct group *group)
{
	events_withdraw(group->id, group);
	list_remove(&group->link);
	free(group);
}

int cm_leave(struct cm_command *command)
{
	const struct rdma_ucm_destroy_id *in = command->in;
	struct rdma_ucm_destroy_id_resp *out = command->out;

	FOR_EACH(struct id, id, &command->channel->ids, link) {
		FOR_EACH(struct group, group, &id->groups, link) {
			if (group->number != in->id)
				continue;
			out->events_reported = group->events_read;
			leave(group);
			return 0;
		}
	}
	return ENOENT;
}

void groups_leave_all(struct id *id)
{
	FOR_EACH(struct group, group, &id->groups, link)
		leave(group);
}
