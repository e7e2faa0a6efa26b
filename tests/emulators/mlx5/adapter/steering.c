/* Receiving raw Ethernet frames: flow rules choose the QP, and RSS the work queue. */
#include <net/ethernet.h>
#include "adapter.h"

static bool is_multicast(const struct frame *frame)
{
	return frame->bytes[0] & 1;
}

static bool matches(const struct flow *flow, const struct frame *frame)
{
	const uint8_t *found = (const void *)&frame->headers;
	const uint8_t *value = (const void *)&flow->value, *mask = (const void *)&flow->mask;

	if (flow->type != IBV_FLOW_ATTR_NORMAL)
		return flow->type != IBV_FLOW_ATTR_MC_DEFAULT || is_multicast(frame);
	for (size_t i = 0; i < sizeof(frame->headers); i++)
		if ((found[i] ^ value[i]) & mask[i])
			return false;
	return frame->has_vlan || !flow->mask.ethernet.vlan_tag;
}

static uint32_t toeplitz(const uint8_t *key, const uint8_t *input, size_t size)
{
	uint32_t hash = 0, window = key[0] << 24 | key[1] << 16 | key[2] << 8 | key[3];

	for (size_t bit = 0; bit < 8 * size; bit++) {
		if (input[bit / 8] & 0x80 >> bit % 8)
			hash ^= window;
		window = window << 1 | (key[4 + bit / 8] >> (7 - bit % 8) & 1);
	}
	return hash;
}

static uint32_t hash_of(const struct mlx5_qp *qp, const struct headers *headers)
{
	const struct {
		uint64_t field;
		uint32_t layer;
		const void *bytes;
		size_t size;
	} parts[] = {
		{ MLX5_RX_HASH_SRC_IPV4, LAYER_IPV4, &headers->ipv4.src_ip, 4 },
		{ MLX5_RX_HASH_DST_IPV4, LAYER_IPV4, &headers->ipv4.dst_ip, 4 },
		{ MLX5_RX_HASH_SRC_IPV6, LAYER_IPV6, headers->ipv6.src_ip, 16 },
		{ MLX5_RX_HASH_DST_IPV6, LAYER_IPV6, headers->ipv6.dst_ip, 16 },
		{ MLX5_RX_HASH_SRC_PORT_TCP, LAYER_TCP, &headers->ports.src_port, 2 },
		{ MLX5_RX_HASH_DST_PORT_TCP, LAYER_TCP, &headers->ports.dst_port, 2 },
		{ MLX5_RX_HASH_SRC_PORT_UDP, LAYER_UDP, &headers->ports.src_port, 2 },
		{ MLX5_RX_HASH_DST_PORT_UDP, LAYER_UDP, &headers->ports.dst_port, 2 },
	};
	uint8_t input[RSS_KEY - 4], *end = input;

	for (size_t i = 0; i < COUNT(parts); i++)
		if (qp->hashed_fields & parts[i].field && headers->layers & parts[i].layer)
			end = mempcpy(end, parts[i].bytes, parts[i].size);
	return toeplitz(qp->hash_key, input, end - input);
}

static bool find_queue(struct target *target, struct mlx5_qp *qp, const struct frame *frame)
{
	if (!qp->core.table) {
		*target = target_of(qp);
		return qp_listens(qp);
	}
	const struct object *table = &qp->core.table->object;
	struct mlx5_wq *wq = (struct mlx5_wq *)table->parents[hash_of(qp, &frame->headers) % table->parent_count];
	*target = (struct target){ NULL, &wq->receives, (struct mlx5_cq *)wq->core.cq, wq->receives.user_index };
	return wq->core.state == IBV_WQS_RDY;
}

/* A context is a transport domain, and gets its own frames back only on a QP that was made to. */
static bool loops_back(const struct mlx5_qp *qp, const struct frame *frame, const struct context *sender)
{
	return qp->core.object.context != sender ||
	       qp->flags &
		       (is_multicast(frame) ? MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC : MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC);
}

static void deliver(const struct flow *flow, const struct frame *frame)
{
	struct target target;
	struct span data;

	if (!find_queue(&target, (struct mlx5_qp *)flow->qp, frame) || !receives_waiting(target.receives))
		return;
	/* Where other CQEs have the QP's number, this has the rule's tag, which libmlx5 gives as qp_num too. */
	struct mlx5_cqe64 cqe = cqe_for(MLX5_CQE_RESP_SEND, flow->tag, target.user_index, 0);
	size_t addresses = 2 * ETHER_ADDR_LEN;
	size_t rest = addresses + (frame->has_vlan && target.receives->strips_vlan ? 4 : 0);
	uint32_t fcs = target.receives->keeps_fcs ? frame_check_sequence(frame->bytes, frame->size) : 0;

	span_of_buffer(&data, frame->bytes, addresses);
	span_add(&data, &kernel_process, (uintptr_t)frame->bytes + rest, frame->size - rest);
	if (target.receives->keeps_fcs)
		span_add(&data, &kernel_process, (uintptr_t)&fcs, sizeof(fcs));
	cqe.byte_cnt = htobe32(data.size);
	cqe.hds_ip_ext = frame_verdict(frame);
	if (frame->network)
		cqe.l4_hdr_type_etc =
			(frame->headers.layers & LAYER_IPV4 ? MLX5_CQE_L3_HDR_TYPE_IPV4 : MLX5_CQE_L3_HDR_TYPE_IPV6)
			<< 2;
	if (rest != addresses) {
		cqe.l4_hdr_type_etc |= 1;
		cqe.vlan_info = frame->headers.ethernet.vlan_tag;
	}
	if (!receive_into(&target, &data, &cqe, false))
		return;
	if (target.qp)
		qp_break(target.qp);
	else
		((struct wq *)target.receives->owner)->state = IBV_WQS_ERR;
}

static bool same_match(const struct mlx5_flow *one, const struct mlx5_flow *other)
{
	return one->rank == other->rank && !memcmp(&one->core.value, &other->core.value, sizeof(struct headers)) &&
	       !memcmp(&one->core.mask, &other->core.mask, sizeof(struct headers));
}

/* The first rule that matches and traps the frame ends the search. Rules that are alike share one entry. */
void steer(const struct frame *frame, const struct context *sender)
{
	const struct mlx5_flow *trap = NULL;

	FOR_EACH(struct mlx5_flow, flow, &flows, link) {
		if (trap ? !same_match(trap, flow) : !matches(&flow->core, frame))
			continue;
		if (!flow->core.drops && loops_back((struct mlx5_qp *)flow->core.qp, frame, sender))
			deliver(&flow->core, frame);
		if (flow->rank != RANK_SNIFFER && !(flow->core.flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP))
			trap = flow;
	}
}
