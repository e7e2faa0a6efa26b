/* How requests travel: links between processes, the two ends of a QP, and the thread that drives them. */
#ifndef SHM_TRANSPORT_H
#define SHM_TRANSPORT_H

#include "verbs/verbs.h"

#pragma GCC visibility push(hidden)

#define MAX_GROUPS 256
#define MAX_GROUP_QPS 64	/* of one process */
#define MAX_GROUP_NODES 32

#define WATCH_PERIOD (50 * MSEC)
#define MIN_SILENCE SECOND

/* A descriptor that the progress thread waits on. `ready` may be called with nothing to read. */
struct watch {
	int fd;
	void (*ready)(struct watch *watch);
};

/* A connection to a process, possibly this one. Requests flow from the initiator. */
struct link {
	struct watch watch;
	struct link *next;
	struct rings *_Atomic rings;	/* NULL until the initiator's first message */
	struct ring *in, *out;
	uint32_t head, known_tail;	/* of `out` */
	_Atomic uint32_t tail;		/* of `in` */
	uint32_t served;		/* bytes of the read at `tail` */
	bool initiator, broken, blocked, unannounced;
	int node;		/* or, for a multicast member, its slot */
	union ibv_gid group;	/* zero unless multicast */
	uint32_t unread_tail, full_tail;	/* where the reader stood at these times */
	int64_t unread_since, full_since;
};

/* This process, as one node of the fabric. */
extern struct node {
	unsigned number;
	uint32_t attempts;
	int peer_cpu;	/* where the latest peer last ran: spinning there would only hold it up */
	struct link *_Atomic links, *peers[MAX_NODES];
	struct link *loopback;	/* the serving end of our link to ourselves */
	TAILQ_HEAD(, qp) busy;	/* QPs with requests outstanding */
	int64_t timer_due;
	bool watching, faults;	/* what the timer has to look at: busy QPs, and all QPs */
} self;

static inline bool blocks_own(const struct qp *qp, const struct packet *packet)
{
	return qp->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB && packet->source == qp->ibv.qp_num;
}

/* A message uses the sequence numbers that its MTU-sized packets would. */
static inline uint32_t psn_after(const struct qp *qp, uint32_t psn, uint32_t length)
{
	return (psn + 1 + (length ? (length - 1) >> (7 + qp->attr.path_mtu) : 0)) & MASK24;
}

/* engine.c */
int engine_start(void);
void engine_stop(void);		/* call without the lock */
bool engine_idle_poll(void);	/* true when the caller should give up its core */
void engine_poll(void);
void engine_expect_sleep(void);
void engine_continue(void);
bool progress(void);
void timer_at(int64_t due);
int watch_add(struct watch *watch, int fd, void (*ready)(struct watch *));
void watch_close(struct watch *watch);

/* link.c */
int node_listen(struct watch *listener);
struct link *link_accept(struct watch *listener);
struct link *link_connect(int fd);
struct link *link_to(uint32_t qpn);
void link_break(struct link *link);
void link_leave(struct link *link);
void link_free(struct link *link);

/* ring.c */
static inline bool ring_has_packets(struct link *link) { return link->in->head != LOAD_RELAXED(link->tail); }
void *ring_reserve(struct link *link, uint32_t payload);
void ring_fill(void *payload, const void *data, size_t size);
void ring_commit(struct link *link, const struct packet *packet);
const void *ring_peek(struct link *link, struct packet *packet);
void ring_consume(struct link *link, const struct packet *packet);
void ring_announce(struct link *link);
void ring_doorbell(struct link *link);

/* requester.c, responses.c and responder.c. Those that return bool say whether anything moved. */
void requester_kick(struct qp *qp);
bool requester_run(struct qp *qp);
void requester_rewind(struct qp *qp);
void requester_idle(struct qp *qp);
void send_complete(struct qp *qp, enum ibv_wc_status status);
void send_flush(struct qp *qp);
bool take_responses(struct link *link);
void check_deadlines(void);
void report_fault(void);
int serve_packet(struct link *link, const struct packet *packet, const void *payload);
bool serve_requests(struct link *link);
void receive_datagram(struct qp *qp, const struct packet *packet, const void *payload);

/* multicast.c */
extern const union ibv_gid ethernet_gid;
int ethernet_join(void);
void ethernet_leave(void);
struct link *group_next_member(const union ibv_gid *gid, uint32_t *slot);
void group_deliver(const union ibv_gid *gid, const struct packet *packet, const void *payload);
void groups_release(struct qp *qp);

#pragma GCC visibility pop
#endif
