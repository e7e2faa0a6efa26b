/* Puts each flow rule in the table that mlx5_ib chooses for it. */
#include "../mlx5.h"

enum { LAST_PRIORITY = 15, LARGEST_FLOW_TAG = 0xffffff };

struct list flows = LIST_OF_NONE(flows);

static bool only_multicast(const struct flow *flow)
{
	const struct headers *value = &flow->value, *mask = &flow->mask;

	if (memcmp(&mask->ethernet, &(struct ib_uverbs_flow_eth_filter){ 0 }, sizeof(mask->ethernet)))
		return value->ethernet.dst_mac[0] & mask->ethernet.dst_mac[0] & 1;
	return value->layers & LAYER_IPV4 && IN_MULTICAST(be32toh(value->ipv4.dst_ip));
}

static unsigned rank_of(const struct flow *flow)
{
	bool passes_on = flow->flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP;

	switch (flow->type) {
	case IBV_FLOW_ATTR_SNIFFER:
		return RANK_SNIFFER;
	case IBV_FLOW_ATTR_MC_DEFAULT:
		return RANK_MULTICAST_DEFAULT;
	case IBV_FLOW_ATTR_ALL_DEFAULT:
		return RANK_DEFAULT;
	default:
		return only_multicast(flow) && !passes_on ? RANK_MULTICAST :
							    RANK_NORMAL + 2 * flow->priority + !passes_on;
	}
}

int mlx5_create_flow(struct flow *core)
{
	struct mlx5_flow *flow = (struct mlx5_flow *)core;
	const struct headers *mask = &core->mask;
	struct list *place = flows.next;

	if (core->priority > LAST_PRIORITY)
		return ENOMEM;
	REQUIRE(core->type <= IBV_FLOW_ATTR_SNIFFER && core->tag <= LARGEST_FLOW_TAG);
	REQUIRE(!(core->flags & ~(IBV_FLOW_ATTR_FLAGS_DONT_TRAP | IBV_FLOW_ATTR_FLAGS_EGRESS)));
	if (mask->ipv4.ttl || mask->ipv4.flags || mask->ipv6.hop_limit)
		return EOPNOTSUPP;
	if (core->qp->type != IBV_QPT_RAW_PACKET || core->flags & IBV_FLOW_ATTR_FLAGS_EGRESS)	/* not emulated */
		return EOPNOTSUPP;
	flow->rank = rank_of(core);
	while (place != &flows && OWNER(place, struct mlx5_flow, link)->rank <= flow->rank)
		place = place->next;
	list_add(place, &flow->link);
	return 0;
}
