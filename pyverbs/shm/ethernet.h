/* Raw packet QPs: what a frame's headers say, and the objects that decide who receives it. */
#ifndef SHM_ETHERNET_H
#define SHM_ETHERNET_H

#include "shm.h"

#pragma GCC visibility push(hidden)

enum layer { VLAN = 1, IPV4 = 2, IPV6 = 4, TCP = 8, UDP = 16 };

/* In the layouts of flow specifications, so that a rule is two of these: values and a mask. */
struct headers {
	struct ibv_flow_eth_filter eth;
	struct ibv_flow_ipv4_ext_filter ipv4;
	struct ibv_flow_ipv6_filter ipv6;
	struct ibv_flow_tcp_udp_filter ports;
	uint32_t layers;
};

void parse_frame(struct headers *headers, const uint8_t *frame, uint32_t size);
struct qp *rss_receiver(const struct rss *rss, const struct headers *headers);

#pragma GCC visibility pop
#endif
