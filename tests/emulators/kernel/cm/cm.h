/* RDMA CM, after Linux's rdma_ucm, rdma_cm and ib_cm. Both ends of a connection are here, so a message is a call. */
#pragma once
#include "../port.h"	/* first: glibc's in.h must come before the kernel's */
#include <rdma/rdma_user_cm.h>

/* These are in rdma_cma.h, which cannot be included beside the kernel's header. */
enum cm_event_type {
	CM_ADDR_RESOLVED, CM_ADDR_ERROR, CM_ROUTE_RESOLVED, CM_ROUTE_ERROR, CM_CONNECT_REQUEST, CM_CONNECT_RESPONSE,
	CM_CONNECT_ERROR, CM_UNREACHABLE, CM_REJECTED, CM_ESTABLISHED, CM_DISCONNECTED, CM_DEVICE_REMOVAL,
	CM_MULTICAST_JOIN, CM_MULTICAST_ERROR, CM_ADDR_CHANGE, CM_TIMEWAIT_EXIT,
};
enum { CM_QKEY = 0x01234567 };

/* An IPv4 address is kept in its mapped form, and an AF_IB address as its GID and the low bits of its service id. */
struct address {
	sa_family_t family;
	uint16_t port;
	uint32_t scope;
	struct in6_addr ip;
};

struct channel {
	struct file file;
	struct list ids, events;
};

struct id {
	struct list link, port_link, groups;
	struct channel *channel;
	uint32_t number, events_read;
	uint64_t user_handle;	/* 0 until a request is accepted, and until then it gets no events */
	enum rdma_ucm_port_space space;
	enum ibv_qp_type qp_type;
	struct timer timer;

	/* rdma_cm's state, and what it has resolved. */
	enum {
		ID_IDLE,
		ID_BOUND,
		ID_ADDR_QUERY,
		ID_ADDR_RESOLVED,
		ID_ROUTE_RESOLVED,
		ID_LISTEN,
		ID_CONNECT,
		ID_DISCONNECT
	} state;
	struct address source, destination;
	bool has_device, has_path;
	bool reuses_address, one_family, one_family_set, ack_timeout_set;
	uint8_t type_of_service, ack_timeout, traffic_class, packet_lifetime;
	int backlog;

	/* ib_cm's state, and what the two ends have agreed. */
	enum {
		LINK_NONE,
		LINK_IDLE,
		REQ_SENT,
		REQ_RECEIVED,
		REP_SENT,
		REP_RECEIVED,
		ESTABLISHED,
		DREQ_SENT,
		DREQ_RECEIVED,
		TIMEWAIT
	} link_state;
	struct id *peer;
	struct rdma_ucm_connect request;	/* kept for sending again */
	unsigned requests_sent;
	uint32_t remote_qpn, own_psn, remote_psn, qkey;
	uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count;
};

struct group {
	struct list link;
	struct id *id;
	uint32_t number, events_read;
};

struct event {
	struct list link;
	struct id *id, *requester;	/* `requester` is the new id of a connection request */
	struct group *group;
	struct rdma_ucm_event_resp response;
};

/* A write() to the node. The dispatcher has found the id that it names. */
struct cm_command {
	struct call *call;
	struct channel *channel;
	struct id *id;
	const void *in;
	void *out;
};

typedef int cm_handler(struct cm_command *command);

/* ids.c */
cm_handler cm_create_id, cm_destroy_id, cm_migrate_id, cm_set_option;
struct id *id_new(struct channel *channel, enum rdma_ucm_port_space space, enum ibv_qp_type qp_type);
struct id *id_numbered(uint32_t number);
void id_destroy(struct id *id);

/* events.c */
cm_handler cm_get_event;
struct event *event_new(struct id *id, enum cm_event_type type, int status);
void event_post(struct event *event);
void events_withdraw(struct id *id, const struct group *group);
void events_move(struct id *id, struct channel *to);

/* address.c */
int address_read(struct address *address, const void *socket_address, size_t size);
uint16_t address_write(void *socket_address, const struct address *address, enum rdma_ucm_port_space space);
bool address_is_any(const struct address *address);

/* ports.c */
cm_handler cm_bind, cm_listen;
int id_bind(struct id *id, const struct address *address);
struct id *find_listener(const struct id *requester, bool *port_is_open);

/* routes.c */
cm_handler cm_resolve_addr, cm_resolve_route, cm_query;
struct ib_uverbs_ah_attr route_of(const struct id *id);

/* connection.c */
cm_handler cm_connect, cm_accept, cm_reject, cm_disconnect, cm_notify;
void connection_abandon(struct id *id);

/* qp_attributes.c */
cm_handler cm_init_qp_attr;
uint8_t path_ack_timeout(const struct id *id);

/* groups.c */
cm_handler cm_join, cm_leave;
void groups_leave_all(struct id *id);

/* The times of InfiniBand are 4.096 us times a power of two. */
static inline uint64_t ib_time(unsigned exponent)
{
	return 4096ull << exponent;
}
