/* Raw packet QPs: what a frame's headers say, and the objects that decide who receives it. */
#ifndef SHM_ETHERNET_H
#define SHM_ETHERNET_H

#include "verbs/verbs.h"

#pragma GCC visibility push(hidden)

#define MIN_FRAME 14
#define MAX_FRAME 9018	/* a jumbo frame with a VLAN tag */
#define MAX_LOG_TABLE 10
#define HASH_FIELDS (2 * IBV_RX_HASH_DST_PORT_UDP - 1)

enum layer { VLAN = 1, IPV4 = 2, IPV6 = 4, TCP = 8, UDP = 16 };

/* In the layouts of flow specifications, so that a rule is two of these: values and a mask. */
struct headers {
	struct ibv_flow_eth_filter eth;
	struct ibv_flow_ipv4_ext_filter ipv4;
	struct ibv_flow_ipv6_filter ipv6;
	struct ibv_flow_tcp_udp_filter ports;
	uint32_t layers;
};

struct wq { struct ibv_wq ibv; struct qp *qp; unsigned users; };

/* frame.c */
void parse_frame(struct headers *headers, const uint8_t *frame, uint32_t size);

/* flow.c */
struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr);
int destroy_flow(struct ibv_flow *flow);
void flow_steer(const struct packet *packet, const void *payload);
void flows_release(struct qp *qp);

/* wq.c and rss.c */
VERB(create_wq); VERB(modify_wq); VERB(destroy_wq); VERB(create_rwq_ind_table); VERB(destroy_rwq_ind_table);
int rss_open(struct qp *qp, struct ibv_rwq_ind_table *table, const struct ibv_rx_hash_conf *hash);
void rss_close(struct rss *rss);
struct qp *rss_receiver(const struct rss *rss, const struct headers *headers);

#pragma GCC visibility pop
#endif
