/* Raw packet QPs, flow rules and RSS. */
#include <arpa/inet.h>

#include "harness.h"

#define FRAME 80
#define IP_AT 14
#define PORTS_AT 34

/* This test's own, since all of a user's processes share the one Ethernet. */
static void set_mac(uint8_t *mac)
{
	memcpy(mac, (uint8_t[]){ 2, 0 }, 2);
	memcpy(mac + 2, &(pid_t){ getsid(0) }, 4);
}

static struct end *station(void)
{
	struct end *end = open_end(IBV_QPT_RAW_PACKET);

	join(end, (struct target){ 0 });
	for (int i = 0; i < DEPTH; i++)
		OK(receive(end, i, slice(end, 1000, FRAME)));
	return end;
}

static void compose(struct end *end, const char *from, uint16_t from_port, const char *to, uint16_t to_port)
{
	uint8_t *frame = end->memory;

	set_mac(frame);
	memcpy(frame + 12, (uint8_t[]){ 8, 0, 0x45 }, 3);
	frame[IP_AT + 9] = IPPROTO_TCP;
	inet_pton(AF_INET, from, frame + IP_AT + 12);
	inet_pton(AF_INET, to, frame + IP_AT + 16);
	memcpy(frame + PORTS_AT, (uint16_t[]){ htons(from_port), htons(to_port) }, 4);
}

static void transmit(struct end *end, uint32_t size)
{
	OK(post(end, IBV_WR_SEND, size));
	EQUAL(EXPECT(end, SUCCESS).opcode, IBV_WC_SEND);
}

struct rule {
	struct ibv_flow_attr attr;
	struct ibv_flow_spec_eth eth;
	struct ibv_flow_spec_ipv4 ip;
	struct ibv_flow_spec_tcp_udp tcp;
	struct ibv_flow_spec_action_drop drop;
};

/* To 10.0.0.0/24, TCP port 80; the rule has the first `specs` of these. */
static struct rule rule_of(int specs, int priority)
{
	struct rule rule = {
		{ .priority = priority, .num_of_specs = specs, .port = 1 },
		{ .type = IBV_FLOW_SPEC_ETH, .size = sizeof(rule.eth), .mask.dst_mac = { 255, 255, 255, 255, 255, 255 } },
		{ IBV_FLOW_SPEC_IPV4, sizeof(rule.ip), { 0, htonl(0x0a000000) }, { 0, htonl(0xffffff00) } },
		{ IBV_FLOW_SPEC_TCP, sizeof(rule.tcp), { htons(80), 0 }, { 0xffff, 0 } },
		{ IBV_FLOW_SPEC_ACTION_DROP, sizeof(rule.drop) },
	};

	set_mac(rule.eth.val.dst_mac);
	return rule;
}

static struct ibv_flow *attach(struct end *end, struct rule rule)
{
	struct ibv_flow *flow = ibv_create_flow(end->qp, &rule.attr);

	CHECK(flow);
	return flow;
}

static int arrivals(struct ibv_cq *cq)
{
	struct ibv_wc wcs[DEPTH];
	int count = ibv_poll_cq(cq, DEPTH, wcs);

	for (int i = 0; i < count; i++)
		OK(wcs[i].status);
	return count;
}

CASE(frames_go_to_the_first_rule_that_matches)
{
	struct end *sender = station(), *web = station(), *subnet = station(), *rest = station();
	struct ibv_flow *flows[] = { attach(rest, rule_of(1, 9)), attach(web, rule_of(3, 1)), attach(subnet, rule_of(2, 5)) };

	compose(sender, "1.1.1.1", 80, "10.0.0.77", 80);
	transmit(sender, FRAME);
	CHECK(arrivals(web->cq) == 1 && !memcmp(web->memory + 1000, sender->memory, FRAME));
	/* Every length short of a whole header counts as not having it. */
	for (int size = IP_AT; size < PORTS_AT + 20; size++)
		transmit(sender, size);
	CHECK(arrivals(rest->cq) == 20 && arrivals(subnet->cq) == 20);
	compose(sender, "1.1.1.1", 80, "10.0.0.77", 81);
	transmit(sender, FRAME);
	compose(sender, "1.1.1.1", 80, "10.0.1.77", 80);
	transmit(sender, FRAME);
	sender->memory[1]++;
	transmit(sender, FRAME);
	CHECK(arrivals(subnet->cq) == 1 && arrivals(rest->cq) == 1 && arrivals(web->cq) == 0);
	EQUAL(ibv_destroy_qp(web->qp), EBUSY);
	for (int i = 0; i < 3; i++)
		OK(ibv_destroy_flow(flows[i]));
	OK(post(sender, IBV_WR_SEND, IP_AT - 1));
	EXPECT(sender, LOC_LEN_ERR);
}

CASE(rules_can_drop_and_can_let_frames_pass_on)
{
	struct end *sender = station(), *tap = station(), *rest = station();
	struct rule passing = rule_of(1, 0), bad = rule_of(2, 0);
	struct ibv_flow *flows[4];

	passing.attr.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	flows[0] = attach(tap, passing);
	flows[1] = attach(tap, passing);
	flows[2] = attach(rest, rule_of(4, 1));
	flows[3] = attach(rest, rule_of(1, 2));
	for (int port = 80; port <= 81; port++) {
		compose(sender, "1.1.1.1", 1, "10.0.0.1", port);
		transmit(sender, FRAME);
		CHECK(arrivals(tap->cq) == 1 && arrivals(rest->cq) == port - 80);
	}
	for (int i = 0; i < 4; i++)
		OK(ibv_destroy_flow(flows[i]));
	bad.ip.size--;
	REFUSED(ibv_create_flow(tap->qp, &bad.attr), EINVAL);
	bad.ip.type = IBV_FLOW_SPEC_GRE;
	REFUSED(ibv_create_flow(tap->qp, &bad.attr), EOPNOTSUPP);
}

static void listener(int fd)
{
	struct end *end = station();

	for (int size = 60; size < 62; size++) {
		struct ibv_flow *flow = attach(end, rule_of(1, 0));

		meet(fd);
		EQUAL(EXPECT(end, SUCCESS).byte_len, size);
		OK(ibv_destroy_flow(flow));
	}
}

CASE(frames_reach_other_processes)
{
	struct child child = spawn(listener);
	struct end *sender = station();

	compose(sender, "1.1.1.1", 1, "10.0.0.1", 1);
	for (int size = 60; size < 62; size++) {
		meet(child.fd);
		transmit(sender, size);
	}
	reap(child);
}

/* The key and the hashes are those of Microsoft's RSS verification suite. */
static uint8_t key[40] = {
	0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
	0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
};

static const struct { const char *from, *to; uint16_t from_port, to_port; uint32_t hash[2]; } vectors[] = {
	{ "66.9.149.187", "161.142.100.80", 2794, 1766, { 0x323e8fc2, 0x51ccc178 } },
	{ "199.92.111.2", "65.69.140.83", 14230, 4739, { 0xd718262a, 0xc626b0ea } },
	{ "24.19.198.95", "12.22.207.184", 12898, 38024, { 0xd2d0a5de, 0x5c2b394a } },
};

static int move_wq(struct ibv_wq *wq, enum ibv_wq_state state)
{
	return ibv_modify_wq(wq, &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state });
}

static struct ibv_wq *open_wq(struct end *end, uint64_t id)
{
	struct ibv_wq *wq = ibv_create_wq(end->context, &(struct ibv_wq_init_attr){ .max_wr = 1, .max_sge = 1, .pd = end->pd,
										    .cq = end->cq });
	struct ibv_sge sge = slice(end, 0, FRAME);
	struct ibv_recv_wr wr = { id, NULL, &sge, 1 }, *bad;

	CHECK(wq);
	OK(ibv_post_wq_recv(wq, &wr, &bad));
	OK(move_wq(wq, IBV_WQS_RDY));
	return wq;
}

CASE(rss_hashes_as_the_published_vectors_do)
{
	struct end *sender = station(), *end = open_end(IBV_QPT_RAW_PACKET);
	struct ibv_rwq_ind_table *table;
	struct ibv_wq *wqs[256];

	for (int i = 0; i < 256; i++)
		wqs[i] = open_wq(end, i);
	CHECK(table = ibv_create_rwq_ind_table(end->context, &(struct ibv_rwq_ind_table_init_attr){ 8, wqs, 0 }));
	for (int ports = 0; ports < 2; ports++) {
		struct ibv_flow *flow;

		replace_qp(end, (struct ibv_qp_init_attr_ex){
			.qp_type = IBV_QPT_RAW_PACKET, .pd = end->pd, .rwq_ind_tbl = table,
			.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
			.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key,
					  ports ? 0xff : IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 } });
		flow = attach(end, rule_of(1, 0));
		for (int i = 0; i < 3; i++) {
			compose(sender, vectors[i].from, vectors[i].from_port, vectors[i].to, vectors[i].to_port);
			transmit(sender, FRAME);
			EQUAL(EXPECT(end, SUCCESS).wr_id, vectors[i].hash[ports] % 256);
		}
		OK(ibv_destroy_flow(flow));
	}
	EQUAL(ibv_destroy_rwq_ind_table(table), EBUSY);
	EQUAL(ibv_destroy_wq(wqs[0]), EBUSY);
	replace_qp(end, qp_template(end, IBV_QPT_RC));
	OK(ibv_destroy_rwq_ind_table(table));
	for (int i = 0; i < 256; i++)
		OK(ibv_destroy_wq(wqs[i]));
}

CASE(work_queue_flushes_and_needs_a_reset)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct ibv_wq *wq = open_wq(end, 3);

	OK(move_wq(wq, IBV_WQS_ERR));
	EQUAL(EXPECT(end, WR_FLUSH_ERR).qp_num, wq->wq_num);
	EQUAL(move_wq(wq, IBV_WQS_RDY), EINVAL);
	OK(move_wq(wq, IBV_WQS_RESET));
	OK(move_wq(wq, IBV_WQS_RDY));
	OK(ibv_destroy_wq(wq));
}
