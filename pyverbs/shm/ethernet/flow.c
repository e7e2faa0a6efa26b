/* Flow rules. Every process that has one hears every frame, and steers it by its own rules. */
#include "ethernet/ethernet.h"
#include "transport/transport.h"

/* A rule's place in the order is its priority, unless its type puts it before or after all those. */
enum { SNIFFER_RANK = -1, MC_DEFAULT_RANK = 1 << 16, ALL_DEFAULT_RANK };

struct flow {
	struct ibv_flow ibv;
	LIST_ENTRY(flow) entry;
	struct qp *qp;
	struct headers value, mask;
	int rank;
	uint32_t tag;
	bool traps, drops;
};

/* As a program passes it: the specifications follow the attributes. */
struct rule { struct ibv_flow_attr attr; char specs[]; };

static LIST_HEAD(, flow) flows;	/* in the order that they are tried */
CLEAR_ON_FORK(flows)

/* A filter is taken up to its `last` field, because a program's padding holds anything. */
#define FILTER(name, type, last, member, level, layer) \
	{ IBV_FLOW_SPEC_##name, sizeof(struct type), offsetof(struct type, val), offsetof(struct type, mask), \
	  offsetof(struct type, val.last) - offsetof(struct type, val) + sizeof(((struct type *)0)->val.last), \
	  offsetof(struct headers, member), level, layer }

static const struct filter {
	enum ibv_flow_spec_type type;
	size_t spec_size, value_at, mask_at, size, header_at;
	unsigned level, layer;
} filters[] = {
	FILTER(ETH, ibv_flow_spec_eth, vlan_tag, eth, 2, 0),
	FILTER(IPV4, ibv_flow_spec_ipv4, dst_ip, ipv4, 3, IPV4),
	FILTER(IPV4_EXT, ibv_flow_spec_ipv4_ext, flags, ipv4, 3, IPV4),
	FILTER(IPV6, ibv_flow_spec_ipv6, hop_limit, ipv6, 3, IPV6),
	FILTER(TCP, ibv_flow_spec_tcp_udp, src_port, ports, 4, TCP),
	FILTER(UDP, ibv_flow_spec_tcp_udp, src_port, ports, 4, UDP),
};

/* `levels` has a bit for each level of the stack that the rule filters already. */
static int add_spec(struct flow *flow, const struct ibv_flow_spec_action_drop *head, const char *spec, unsigned *levels)
{
	const struct filter *filter = filters;

	if (head->type == IBV_FLOW_SPEC_ACTION_DROP)
		return (flow->drops = head->size == sizeof(*head)) ? 0 : EINVAL;
	if (head->type == IBV_FLOW_SPEC_ACTION_TAG) {
		if (head->size != sizeof(struct ibv_flow_spec_action_tag))
			return EINVAL;
		memcpy(&flow->tag, spec + offsetof(struct ibv_flow_spec_action_tag, tag_id), sizeof(flow->tag));
		return 0;
	}
	while (filter->type != head->type)
		if (++filter == filters + ARRAY_SIZE(filters))
			return EOPNOTSUPP;
	if (head->size != filter->spec_size || *levels >> filter->level & 1)
		return EINVAL;
	*levels |= 1 << filter->level;
	memcpy((char *)&flow->value + filter->header_at, spec + filter->value_at, filter->size);
	memcpy((char *)&flow->mask + filter->header_at, spec + filter->mask_at, filter->size);
	flow->value.layers = flow->mask.layers |= filter->layer | (flow->mask.eth.vlan_tag ? VLAN : 0);
	return 0;
}

static int compile(struct flow *flow, const struct ibv_flow_attr *attr)
{
	const char *spec = ((const struct rule *)attr)->specs;
	bool normal = attr->type == IBV_FLOW_ATTR_NORMAL;
	unsigned levels = 0;
	int error = 0;

	if (attr->comp_mask || attr->flags & ~IBV_FLOW_ATTR_FLAGS_DONT_TRAP)
		return EOPNOTSUPP;
	if (attr->port != 1 || attr->type > IBV_FLOW_ATTR_SNIFFER || (!normal && (attr->num_of_specs || attr->flags)))
		return EINVAL;
	flow->rank = normal ? attr->priority : attr->type == IBV_FLOW_ATTR_SNIFFER ? SNIFFER_RANK :
		     attr->type == IBV_FLOW_ATTR_MC_DEFAULT ? MC_DEFAULT_RANK : ALL_DEFAULT_RANK;
	flow->traps = !attr->flags && attr->type != IBV_FLOW_ATTR_SNIFFER;
	flow->value.eth.dst_mac[0] = flow->mask.eth.dst_mac[0] = attr->type == IBV_FLOW_ATTR_MC_DEFAULT;
	for (int i = 0; i < attr->num_of_specs && !error; i++) {
		struct ibv_flow_spec_action_drop head;	/* which is the type and the size alone */

		memcpy(&head, spec, sizeof(head));
		error = add_spec(flow, &head, spec, &levels);
		spec += head.size;
	}
	return error;
}

static void insert(struct flow *flow)
{
	struct flow *last = NULL, *other;

	LIST_FOREACH(other, &flows, entry)
		if (other->rank <= flow->rank)
			last = other;
	if (last)
		LIST_INSERT_AFTER(last, flow, entry);
	else
		LIST_INSERT_HEAD(&flows, flow, entry);
	flow->qp->flows++;
}

struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	ENTER(qp->context, fail_null(EIO));
	struct flow *flow = calloc(1, sizeof(*flow));
	int error = !flow ? ENOMEM : qp->qp_type != IBV_QPT_RAW_PACKET ? EINVAL : compile(flow, attr);

	/* Frames that have arrived belong to the old rules. */
	progress();
	if (error || (LIST_EMPTY(&flows) && (error = ethernet_join()))) {
		free(flow);
		return fail_null(error);
	}
	flow->ibv = (struct ibv_flow){ 0, qp->context, next_handle++ };
	flow->qp = (struct qp *)qp;
	insert(flow);
	return &flow->ibv;
}

static void flow_free(struct flow *flow)
{
	flow->qp->flows--;
	LIST_REMOVE(flow, entry);
	free(flow);
	if (LIST_EMPTY(&flows))
		ethernet_leave();
}

int destroy_flow(struct ibv_flow *flow)
{
	ENTER(flow->context, 0);

	progress();
	flow_free((struct flow *)flow);
	return 0;
}

void flows_release(struct qp *qp)
{
	for (struct flow *flow = LIST_FIRST(&flows), *next; qp->flows; flow = next) {
		next = LIST_NEXT(flow, entry);
		if (flow->qp == qp)
			flow_free(flow);
	}
}

static bool matches(const struct flow *flow, const struct headers *headers)
{
	const uint8_t *seen = (const void *)headers, *value = (const void *)&flow->value, *mask = (const void *)&flow->mask;
	uint8_t different = 0;

	for (size_t i = 0; i < sizeof(*headers); i++)
		different |= (seen[i] ^ value[i]) & mask[i];
	return !different;
}

/* Every matching rule down to the first rank that traps delivers the frame, but to each QP once. */
void flow_steer(const struct packet *packet, const void *payload)
{
	static uint64_t frames;
	int last_rank = ALL_DEFAULT_RANK;
	struct headers headers;
	struct flow *flow;

	parse_frame(&headers, payload, packet->size);
	frames++;
	for (flow = LIST_FIRST(&flows); flow && flow->rank <= last_rank; flow = LIST_NEXT(flow, entry)) {
		struct qp *qp = flow->qp;

		if (!matches(flow, &headers))
			continue;
		if (flow->traps)
			last_rank = flow->rank;
		if (flow->drops || qp->last_frame == frames || (headers.eth.dst_mac[0] & 1 && blocks_own(qp, packet)))
			continue;
		qp->last_frame = frames;
		qp = qp->rss ? rss_receiver(qp->rss, &headers) : qp;
		qp->rx.tag = flow->tag;
		receive_datagram(qp, packet, payload);
	}
}
