/* The connection manager. A port is a Unix socket's name, and a connection is a socket to it. */
#ifndef SHM_CM_H
#define SHM_CM_H

#include <rdma/rdma_cma.h>

#include "transport/transport.h"

#pragma GCC visibility push(hidden)

#define MAX_PRIVATE_DATA 196
#define CM_ACK_TIMEOUT 17

/* In the order that ids pass through them. */
enum cm_state {
	IDLE, BOUND, LISTENING, ADDR_RESOLVED, ROUTE_RESOLVED, SEEKING_LISTENER,
	INCOMING, REQUESTED,	/* passive: before and after the request arrives */
	CONNECTING, ACCEPTED, ANSWERED, CONNECTED, DISCONNECTED, FINISHED,
};

union address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* What one side tells the other. */
struct cm_message {
	enum { REQUEST, REPLY, READY, REJECT } type;
	uint32_t qpn, psn, reason;
	uint8_t responder_resources, initiator_depth, flow_control, retry_count, rnr_retry_count, srq;
	union address source, dest;
	uint8_t private_data[MAX_PRIVATE_DATA];
	/* The first release of this wire version ends here: it sends none of the rest, and ignores it. */
	struct { uint8_t tos, ack_timeout; } path;
	struct ibv_ece ece;
};

struct cm_channel { struct rdma_event_channel rdma; struct events events; };

struct cm_event {
	struct event queued;	/* its subject is the id that waits for the acknowledgement */
	struct rdma_cm_event rdma;
	uint8_t private_data[MAX_PRIVATE_DATA];
};

struct membership {
	LIST_ENTRY(membership) entry;
	union ibv_gid gid;
	bool send_only;
};

struct cm_id {
	struct rdma_cm_id rdma;
	enum cm_state state;
	struct watch socket, timer;
	struct cm_message ours, theirs;
	struct ibv_sa_path_rec path;
	struct cm_id *listener;	/* until the program has seen this id */
	LIST_HEAD(, cm_id) pending;
	LIST_ENTRY(cm_id) entry;
	LIST_HEAD(, membership) memberships;
	struct ibv_qp_init_attr *qp_template;	/* for rdma_get_request() */
	unsigned epoch, unacked, connect_tries;
	bool synchronous, one_family, passive;
};

#define ENTER_ID(id, refusal) LOCKED; if ((id)->epoch != epoch) return refusal
#define CM_ENTER(id) ENTER_ID(id, fail_minus(EIO))

static inline struct events *events_of(struct cm_id *id) { return &((struct cm_channel *)id->rdma.channel)->events; }
static inline union address *source_of(struct cm_id *id) { return (void *)&id->rdma.route.addr.src_storage; }
static inline union address *dest_of(struct cm_id *id) { return (void *)&id->rdma.route.addr.dst_storage; }
static inline bool is_datagram(const struct cm_id *id) { return id->rdma.qp_type == IBV_QPT_UD; }

/* id.c */
struct ibv_pd *cm_pd(void);
struct cm_id *cm_id_new(struct rdma_event_channel *channel, void *context, enum rdma_port_space ps);
void cm_id_free(struct cm_id *id);

/* event.c */
struct rdma_cm_event *cm_post(struct cm_id *id, enum rdma_cm_event_type type, int status);
int cm_finish(struct cm_id *id, int error);	/* call without the lock */

/* address.c */
socklen_t address_size(const struct sockaddr *address);
union ibv_gid address_gid(const struct sockaddr *address);
const char *port_name(char *name, const struct cm_id *id, const union address *address);
bool cm_serves(struct cm_id *listener, const union address *dest);
int cm_bind(struct cm_id *id, const struct sockaddr *address);
void cm_set_route(struct cm_id *id);
struct ibv_ah_attr cm_path_to(const struct cm_id *id, const union ibv_gid *gid);

/* connect.c */
void cm_socket_ready(struct watch *watch);
int cm_establish(struct cm_id *id);

/* qp.c */
int cm_move_qp(struct cm_id *id, enum ibv_qp_state state);
int cm_connect_qp(struct cm_id *id);
void cm_agree_ece(struct cm_id *id);

/* multicast.c */
int cm_attach(struct cm_id *id, const union ibv_gid *gid);
void cm_leave_all(struct cm_id *id);

#pragma GCC visibility pop
#endif
