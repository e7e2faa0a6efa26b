/* UD: a packet goes to one QP or to a group's, behind its global route header. */
#include <netinet/ip.h>
#include "adapter.h"

enum { GRH = 40, BTH_DETH_ICRC = 12 + 8 + 4, UDP_HEADER = 8, NEXT_HEADER_BTH = 0x1b };

/* Over IPv4, the header's last 20 bytes are the IP header. */
static void write_header(uint8_t *header, const struct message *message)
{
	const route_t *route = &message->route;
	const struct gid_entry *source = &port.gids[route->sgid_index];
	bool over_udp = source->type == IBV_GID_TYPE_ROCE_V2;
	size_t length = (over_udp ? UDP_HEADER : 0) + BTH_DETH_ICRC +
			(message->opcode == MLX5_OPCODE_SEND_IMM ? 4 : 0) + (message->data.size + 3) / 4 * 4;

	if (over_udp && IN6_IS_ADDR_V4MAPPED(&source->gid)) {
		struct iphdr ip = {
			.version = 4,
			.ihl = 5,
			.tos = route->traffic_class,
			.tot_len = htobe16(sizeof(ip) + length),
			.frag_off = htobe16(IP_DF),
			.ttl = route->hop_limit,
			.protocol = IPPROTO_UDP,
			.saddr = source->gid.s6_addr32[3],
		};

		memcpy(&ip.daddr, route->dgid + 12, sizeof(ip.daddr));
		ip.check = checksum(&ip, sizeof(ip), 0);
		memcpy(header + GRH - sizeof(ip), &ip, sizeof(ip));
	} else {
		struct ibv_grh grh = {
			.version_tclass_flow = htobe32(6 << 28 | route->traffic_class << 20 | route->flow_label),
			.paylen = htobe16(length),
			.next_hdr = over_udp ? IPPROTO_UDP : NEXT_HEADER_BTH,
			.hop_limit = route->hop_limit,
		};

		memcpy(&grh.sgid, &source->gid, sizeof(grh.sgid));
		memcpy(&grh.dgid, route->dgid, sizeof(grh.dgid));
		memcpy(header, &grh, GRH);
	}
}

static void offer(struct mlx5_qp *qp, const struct message *message, const struct span *packet)
{
	const struct ib_uverbs_modify_qp *sender = &message->from->core.attr;
	uint32_t qkey = message->qkey >> 31 ? sender->qkey : message->qkey;

	if (!qp_listens(qp) || qp->core.type != IBV_QPT_UD || qp->core.attr.qkey != qkey ||
	    !port_shares_partition(qp->core.attr.pkey_index, sender->pkey_index))
		return;
	struct target target = target_of(qp);
	struct mlx5_cqe64 cqe = cqe_for_message(&target, message, message->route.is_global);
	cqe.byte_cnt = htobe32(packet->size);
	if (receives_waiting(target.receives) && receive_into(&target, packet, &cqe, message->solicited))
		qp_break(qp);
}

int send_datagram(struct message *message)
{
	const route_t *route = &message->route;
	uint8_t bytes[GRH + 4096] = { 0 };
	struct span packet;

	if (message->data.size > mtu_bytes(port.mtu))
		return FAULT(LOCAL_LENGTH);
	if (!span_read(&message->data, 0, bytes + GRH, message->data.size))
		return FAULT(LOCAL_PROT);
	if (route->is_global && route->sgid_index >= port.gid_count)
		return 0;
	if (route->is_global)
		write_header(bytes, message);
	span_of_buffer(&packet, bytes, GRH + message->data.size);

	if (message->qpn != MULTICAST_QPN && port_receives(route))
		offer(object_numbered(message->qpn, QP), message, &packet);
	if (message->qpn != MULTICAST_QPN || !route->is_global || (!port.ethernet && route->dlid < FIRST_MULTICAST_LID))
		return 0;
	FOR_EACH(struct attachment, attachment, &attachments, link) {
		bool blocked = attachment->qp == &message->from->core &&
			       attachment->qp->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;

		if (!blocked && !memcmp(attachment->gid, route->dgid, sizeof(route->dgid)))
			offer((struct mlx5_qp *)attachment->qp, message, &packet);
	}
	return 0;
}
