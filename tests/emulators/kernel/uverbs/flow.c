/* Flow rules: their list of specifications becomes one value and one mask. */
#include "handlers.h"

/* A specification is its header, a value and a mask. Older libraries send shorter ones. */
static int read_filter(struct flow *flow, const struct ib_uverbs_flow_spec_hdr *spec, uint32_t layer, size_t offset,
		       size_t size)
{
	const char *filters = (const char *)(spec + 1);
	size_t given = (spec->size - sizeof(*spec)) / 2;

	REQUIRE(given && given <= size);
	memcpy((char *)&flow->value + offset, filters, given);
	memcpy((char *)&flow->mask + offset, filters + given, given);
	flow->value.layers |= layer;
	flow->mask.layers |= layer;
	return 0;
}

#define READ_FILTER(layer, field) \
	read_filter(flow, spec, layer, offsetof(struct headers, field), sizeof(flow->value.field))

static int read_spec(struct flow *flow, const struct ib_uverbs_flow_spec_hdr *spec)
{
	switch (spec->type) {
	case IBV_FLOW_SPEC_ETH:
		return READ_FILTER(0, ethernet);
	case IBV_FLOW_SPEC_IPV4:	/* libibverbs sends IPV4_EXT as this too */
		return READ_FILTER(LAYER_IPV4, ipv4);
	case IBV_FLOW_SPEC_IPV6:
		return READ_FILTER(LAYER_IPV6, ipv6);
	case IBV_FLOW_SPEC_TCP:
		return READ_FILTER(LAYER_TCP, ports);
	case IBV_FLOW_SPEC_UDP:
		return READ_FILTER(LAYER_UDP, ports);
	case IBV_FLOW_SPEC_ACTION_TAG:
		flow->tag = ((const struct ib_uverbs_flow_spec_action_tag *)spec)->tag_id;
		return 0;
	case IBV_FLOW_SPEC_ACTION_DROP:
		flow->drops = true;
		return 0;
	default:	/* tunnels, counters and packet actions are not emulated */
		return EOPNOTSUPP;
	}
}

static int read_specs(struct flow *flow, const struct ib_uverbs_flow_attr *attr)
{
	const struct ib_uverbs_flow_spec_hdr *spec = attr->flow_specs;
	size_t left = attr->size;

	for (unsigned i = 0; i < attr->num_of_specs; i++) {
		REQUIRE(left >= sizeof(*spec) && spec->size >= sizeof(*spec) && spec->size <= left);
		int error = read_spec(flow, spec);
		if (error)
			return error;
		left -= spec->size;
		spec = (const void *)spec + spec->size;
	}
	return left ? EINVAL : 0;
}

int create_flow(struct command *command)
{
	IN(create_flow);
	OUT(create_flow);
	const struct ib_uverbs_flow_attr *attr = &in->flow_attr;
	struct qp *qp = FIND(in->qp_handle, QP);
	bool is_default = attr->type == IBV_FLOW_ATTR_ALL_DEFAULT || attr->type == IBV_FLOW_ATTR_MC_DEFAULT;

	if (!capable(command->call, CAP_NET_RAW))
		return EPERM;
	REQUIRE(qp && (qp->type == IBV_QPT_UD || qp->type == IBV_QPT_RAW_PACKET));
	REQUIRE(!in->comp_mask && attr->port == PORT && command->in_size >= sizeof(*in) + attr->size);
	REQUIRE(!(is_default && attr->flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP));
	struct flow *flow = NEW(FLOW);
	flow->qp = object_hold(&flow->object, qp);
	flow->type = attr->type;
	flow->flags = attr->flags;
	flow->priority = attr->priority;
	out->flow_handle = flow->object.handle;
	return object_commit(&flow->object, read_specs(flow, attr) ?: driver.create_flow(flow));
}

int destroy_flow(struct command *command)
{
	IN(destroy_flow);

	return object_destroy(command->context, in->flow_handle, FLOW, NULL);
}
