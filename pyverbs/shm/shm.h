/* The device's objects, and the calls between its files.
 *
 * One lock guards everything in a process. Exported verbs take it; the functions declared here
 * expect it held, unless they say otherwise. */
#ifndef SHM_H
#define SHM_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

#include "wire.h"

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#pragma GCC visibility push(hidden)

#define MAX_WR 32768
#define MAX_SGE 32
#define MAX_INLINE 512
#define MAX_CQE (1 << 20)
#define MAX_KEYS (1 << 20)
#define MAX_RD_ATOMIC 128
#define MAX_MESSAGE (1u << 31)
#define MAX_GROUPS 256
#define MAX_GROUP_QPS 64	/* of one process */
#define MAX_GROUP_NODES 32
#define PORT_MTU 4096
#define MIN_FRAME 14
#define MAX_FRAME 9018	/* a jumbo frame with a VLAN tag */
#define MAX_DM (1u << 20)
#define MAX_LOG_TABLE 10
#define HASH_FIELDS (2 * IBV_RX_HASH_DST_PORT_UDP - 1)
#define GID_COUNT 2
#define GID_SLOTS 4	/* a RoCE table has holes */
#define GRH_BYTES 40
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

#define USEC INT64_C(1000)
#define MSEC INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define WATCH_PERIOD (50 * MSEC)
#define MIN_SILENCE SECOND

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define OUTER(pointer, type, member) ((type *)(void *)((char *)(pointer) - offsetof(type, member)))
#define OWNS(owner, object) ((object) && (object)->context == (owner))
#define PEEK(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define POKE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

/* A descriptor that the progress thread waits on. `ready` may be called with nothing to read. */
struct watch {
	int fd;
	void (*ready)(struct watch *watch);
};

struct event {
	TAILQ_ENTRY(event) entry;
	void *subject;
	int type;
};

/* A queue whose fds[0] is readable exactly while it holds an event. */
struct events {
	TAILQ_HEAD(, event) queue;
	_Atomic int fds[2];
	unsigned epoch;
};

/* A connection to a process, possibly this one. Requests flow from the side that dialed. */
struct link {
	struct watch watch;
	struct link *next;
	struct rings *_Atomic rings;	/* NULL until the dialer's first message */
	struct ring *in, *out;
	uint32_t head, known_tail;	/* of `out` */
	_Atomic uint32_t tail;		/* of `in` */
	uint32_t served;		/* bytes of the read at `tail` */
	bool dialed, broken, blocked, unannounced;
	int node;		/* or, for a multicast member, its seat */
	union ibv_gid group;	/* zero unless multicast */
	uint32_t nudge_tail, full_tail;	/* where the reader stood at these times */
	int64_t nudge_at, full_since;
};

struct context {
	struct events events;
	LIST_ENTRY(context) entry;
	ino_t family;	/* of cmd_fd, which imported contexts share */
	struct verbs_context verbs;
};

struct shared {
	LIST_ENTRY(shared) entry;
	enum shared_type { SHARED_PD, SHARED_DM } type;
	ino_t family;
	uint32_t handle;
	unsigned views, users;
	bool destroyed;
};

/* A view of a domain: the original, an import or a parent domain. */
struct pd {
	struct ibv_pd ibv;
	struct shared *domain;
	struct ibv_parent_domain_init_attr parent;
	LIST_HEAD(, loan) loans;
	unsigned users;
	bool unimported;
};

/* The resource_type that a parent domain's allocator is told. */
enum buffer_type { SEND_BUFFER = 1, RECV_BUFFER, SRQ_BUFFER, CQ_BUFFER };

struct xrcd { struct ibv_xrcd ibv; struct xrc_domain *domain; unsigned users; };
struct wq { struct ibv_wq ibv; struct qp *qp; unsigned users; };
struct ah { struct ibv_ah ibv; struct ibv_global_route route; };
struct channel { struct ibv_comp_channel ibv; struct events events; };

struct cqe {
	struct ibv_wc wc;
	uint64_t time;
	struct qp *sender;	/* whose send queue is free up to `reaped` once this is polled */
	uint32_t reaped, flow_tag;
};

struct cq {
	union { struct ibv_cq ibv; struct ibv_cq_ex ex; };
	struct cqe *entries, current;
	struct ibv_pd *pd;	/* a parent domain, or NULL */
	uint32_t first;
	_Atomic uint32_t count;
	unsigned users, unacked;
	enum { UNARMED, ARMED_SOLICITED, ARMED } armed;
	bool stamped, ignore_overrun, overrun;
};

struct recv {
	uint64_t wr_id;
	uint32_t num_sge;
	struct ibv_sge sge[];
};

struct recv_queue {
	char *slots;
	uint32_t size, max_sge, first, count;
};

struct srq {
	struct ibv_srq ibv;
	struct recv_queue queue;
	uint32_t limit;
	unsigned users, unacked;
	struct xrcd *xrcd;	/* this and the rest are for XRC */
	struct ibv_cq *cq;
	LIST_ENTRY(srq) entry;
	uint32_t number;
};

struct send {
	uint64_t wr_id, addr, operand, swap;
	uint64_t length;
	uint32_t opcode, flags, num_sge, key, imm, psn, srq;
	enum ibv_wc_status status;	/* a local error, reported in its turn */
	union {
		struct { struct ibv_global_route route; uint32_t qpn; } ud;
		struct { uint64_t length; uint32_t window, region, access, type; } bind;
	};
	struct ibv_sge sge[];	/* or the inline data */
};

struct send_queue {
	char *slots;
	uint32_t mask, stride;
	uint32_t reaped, done, next, started, posted;	/* running counts, in rising order */
	uint32_t sent;		/* bytes of `next`, or multicast seats served */
	uint32_t fetched;	/* bytes of `done` that a read has brought */
	uint32_t reads;		/* reads and atomics in flight */
	uint32_t attempt, retries, rnr_retries;
	int64_t resume_at, quiet_since;
	uint32_t quiet_tail;
};

struct qp {
	union { struct ibv_qp ibv; struct ibv_qp_ex ex; };
	struct ibv_qp_attr attr;	/* attr.qp_state is the true state; ibv.state is what the user last saw */
	struct send_queue sq;
	struct recv_queue rq;
	struct link *link;
	struct {
		struct ibv_pd *pd;	/* on XRC, these three change with each message */
		struct ibv_cq *cq;
		struct srq *srq;
		struct recv *recv;
		uint32_t offset, total, tag;
		uint8_t op;
		bool held;
	} rx;
	struct xrcd *xrcd;
	struct rss *rss;
	struct wq *wq;	/* that this QP stands behind */
	struct { char *slots; uint32_t count; int error; } staged;	/* by ibv_wr_* */
	TAILQ_ENTRY(qp) entry;
	int64_t orphaned_at;
	uint64_t send_ops, last_frame;
	uint32_t create_flags;
	unsigned groups, flows, unacked;
	bool signal_all, busy, established, overran, has_windows;
};

/* All that a forked child starts afresh. */
struct process {
	unsigned node, handles, qp_cursor;
	unsigned stopping;	/* no context opens while the last one's thread is being stopped */
	uint32_t attempts;
	int peer_cpu;	/* where the latest peer last ran: spinning there would only hold it up */
	struct qp *qps[MAX_QPS];
	struct link *_Atomic links, *peers[MAX_NODES];
	struct link *loopback;	/* the serving end of our link to ourselves */
	TAILQ_HEAD(, qp) busy;	/* QPs with requests outstanding */
	LIST_HEAD(, context) contexts;
	LIST_HEAD(, shared) shared;
	LIST_HEAD(, xrc_domain) xrc_domains;
	LIST_HEAD(, group) groups;
	LIST_HEAD(, flow) flows;	/* in the order that they are tried */
	uint64_t frames;
	size_t dm_used;
	struct { struct key **slots; uint32_t size, used, cursor; } keys;
	struct ibv_pd *cm_pd;
	int64_t timer_due;
	bool watching, faults;	/* what the timer has to look at: busy QPs, and all QPs */
};

extern struct process self;
extern unsigned epoch;	/* counts forks */

static inline void *fail_null(int error) { errno = error; return NULL; }
static inline int fail(int error) { return error ? errno = error : 0; }
static inline int fail_minus(int error) { return fail(error) ? -1 : 0; }

static inline int64_t clock_ns(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }
static inline struct context *context_of(struct ibv_context *ibv) { return OUTER(ibv, struct context, verbs.context); }
static inline bool inherited(struct ibv_context *ibv) { return context_of(ibv)->events.epoch != epoch; }
static inline bool is_fetch(uint32_t op) { return op >= IBV_WR_RDMA_READ && op <= IBV_WR_ATOMIC_FETCH_AND_ADD; }

static inline bool same_domain(const struct ibv_pd *a, const struct ibv_pd *b) { return a->handle == b->handle; }
static inline bool is_reliable(unsigned type) { return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND; }

static inline bool blocks_own(const struct qp *qp, const struct packet *packet)
{
	return qp->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB && packet->source == qp->ibv.qp_num;
}

static inline struct send *send_at(struct qp *qp, uint32_t index)
{
	return (void *)(qp->sq.slots + (size_t)(index & qp->sq.mask) * qp->sq.stride);
}

/* A message uses the sequence numbers that its MTU-sized packets would. */
static inline uint32_t psn_after(const struct qp *qp, uint32_t psn, uint32_t length)
{
	return (psn + 1 + (length ? (length - 1) >> (7 + qp->attr.path_mtu) : 0)) & MASK24;
}

/* lock.c. The lock nests, so that one verb can call another. */
int lock(void);
void unlock(void);
int lock_suspend(void);		/* lets go however deeply it is held, to call the program */
void lock_resume(int depth);
bool lock_wanted(void);		/* needs no lock */
void await_acks(const unsigned *unacked);
void acknowledge(unsigned *unacked, unsigned count);
static inline void unlock_scope(int *unused) { (void)unused; unlock(); }
#define LOCKED __attribute__((cleanup(unlock_scope), unused)) int locked_ = lock()
/* Takes the lock to the end of the block. In a forked child, returns `refusal` for a parent's object. */
#define ENTER(context, refusal) LOCKED; if (inherited(context)) return refusal

/* engine.c */
int engine_start(void);
void engine_stop(void);		/* call without the lock */
void engine_forget(void);
bool engine_idle_poll(void);	/* true when the caller should give up its core */
void engine_poll(void);
void engine_expect_sleep(void);
void engine_continue(void);
bool progress(void);
void timer_at(int64_t due);
int watch_add(struct watch *watch, int fd, void (*ready)(struct watch *));
void watch_close(struct watch *watch);

/* socket.c */
int socket_new(void);
int socket_bind(int fd, const char *name);
int socket_dial(int fd, const char *name);
int socket_accept(int listener);
pid_t socket_peer(int fd);
int socket_send_fd(int socket, int fd);
int socket_receive_fd(int socket);
uint32_t random32(void);

/* link.c */
int node_listen(struct watch *listener);
struct link *link_accept(struct watch *listener);
struct link *link_dial(int fd);
struct link *link_to(uint32_t qpn);
void link_break(struct link *link);
void link_leave(struct link *link);
void link_free(struct link *link);

/* ring.c */
void *ring_reserve(struct link *link, uint32_t payload);
void ring_fill(void *payload, const void *data, size_t size);
void ring_commit(struct link *link, const struct packet *packet);
const void *ring_peek(struct link *link, struct packet *packet);
void ring_consume(struct link *link, const struct packet *packet);
void ring_announce(struct link *link);
void ring_doorbell(struct link *link);

/* events.c */
int events_open(struct events *events);
void events_close(struct events *events);
void events_push(struct events *events, struct event *event);
void events_remove(struct events *events, struct event *event);
void events_post(struct events *events, void *subject, int type);
void events_drop(struct events *events, void *subject);
struct event *events_take(struct events *events);	/* call without the lock; holds it on success */
void async_event(struct ibv_context *context, void *subject, enum ibv_event_type type);

/* address.c; none needs the lock */
extern const union ibv_gid port_gids[GID_COUNT];
bool gid_is_ipv4(const union ibv_gid *gid);
bool gid_is_multicast(const union ibv_gid *gid);
bool gid_is_local(const union ibv_gid *gid);
int check_address(const struct ibv_ah_attr *attr);
void write_grh(void *grh, const struct ibv_global_route *route, uint32_t payload);

/* shared.c */
struct shared *shared_new(struct ibv_context *context, enum shared_type type, size_t size);
struct shared *shared_find(struct ibv_context *context, enum shared_type type, uint32_t handle);
int shared_destroy(struct shared *shared);
void shared_drop_view(struct shared *shared);

/* domain.c. The buffer_* calls suspend the lock while a parent domain's allocator runs. */
void pd_use(struct ibv_pd *pd, int change);
void *buffer_new(struct ibv_pd *pd, size_t count, size_t size, enum buffer_type type);
void buffer_free(struct ibv_pd *pd, void *memory);

/* key.c and window.c */
void *remote_memory(struct qp *qp, const struct packet *packet, uint32_t offset, uint32_t size, unsigned access);
const void *contiguous(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, uint32_t size);
bool gather(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, void *to, uint32_t size);
bool scatter(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, const void *from,
	     uint32_t size);
void place(void *to, const void *from, size_t size);
struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int dealloc_mw(struct ibv_mw *mw);
int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
bool window_bind(struct qp *qp, const struct send *send);
bool window_invalidate(struct qp *qp, uint32_t key);
void windows_release(struct qp *qp);

/* cq.c and cq_ex.c */
struct ibv_cq *cq_new(struct ibv_context *context, int size, void *cq_context, struct ibv_comp_channel *channel,
		      int vector, struct ibv_pd *pd);
void complete(struct qp *qp, struct ibv_cq *cq, const struct cqe *cqe, bool solicited);
void cq_forget_sender(struct qp *qp);
void cq_purge(struct ibv_cq *cq, struct qp *qp);
int cq_poll(struct cq *cq, int max, struct ibv_wc *wc);	/* call without the lock */
int poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *wc);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);
struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);

/* qp.c and qp_state.c */
struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
struct qp *qp_find(uint32_t qpn);
void qp_destroy(struct qp *qp);
void qp_reset(struct qp *qp);
void qp_discard(struct qp *qp);
void qp_fail(struct qp *qp);

/* recv.c */
int recv_queue_open(struct recv_queue *queue, struct ibv_pd *pd, enum buffer_type type, uint32_t size, uint32_t max_sge);
void recv_queue_copy(struct recv_queue *to, const struct recv_queue *from);
bool recv_take(struct qp *qp);
void recv_complete(struct qp *qp, struct ibv_wc wc, bool solicited);
void recv_flush(struct qp *qp);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* post.c and post_ex.c. The send_set_* calls need no lock. */
int send_set_sges(struct qp *qp, struct send *send, const struct ibv_sge *sge, size_t count);
int send_add_inline(struct qp *qp, struct send *send, const void *data, size_t size);
int send_set_address(struct send *send, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey);
int send_set_bind(struct send *send, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info);
int send_room(struct qp *qp, uint32_t count);
int send_check(struct qp *qp, struct send *send);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int builders_open(struct qp *qp);

/* requester.c, answers.c and responder.c. Those that return bool say whether anything moved. */
void requester_kick(struct qp *qp);
bool requester_run(struct qp *qp);
void requester_rewind(struct qp *qp);
void requester_idle(struct qp *qp);
void send_complete(struct qp *qp, enum ibv_wc_status status);
void send_flush(struct qp *qp);
bool take_answers(struct link *link);
void check_deadlines(void);
void report_fault(void);
int serve(struct link *link, const struct packet *packet, const void *payload);
bool serve_requests(struct link *link);
void receive_datagram(struct qp *qp, const struct packet *packet, const void *payload);

/* xrc.c */
void xrc_add(struct srq *srq);
void xrc_remove(struct srq *srq);
bool xrc_select(struct qp *qp, const struct packet *packet);

/* flow.c and rss.c */
void steer(const struct packet *packet, const void *payload);
void flows_release(struct qp *qp);
int rss_open(struct qp *qp, struct ibv_rwq_ind_table *table, const struct ibv_rx_hash_conf *hash);
void rss_close(struct rss *rss);

/* multicast.c */
extern const union ibv_gid ethernet_gid;
int ethernet_join(void);
void ethernet_leave(void);
struct link *group_next_member(const union ibv_gid *gid, uint32_t *seat);
void group_deliver(const union ibv_gid *gid, const struct packet *packet, const void *payload);
void groups_release(struct qp *qp);

/* Verbs that programs reach through the context. They take the lock themselves. */
#define VERB(name) __typeof__(*((struct verbs_context *)0)->name) name
VERB(alloc_td); VERB(dealloc_td); VERB(alloc_parent_domain); VERB(advise_mr);
VERB(alloc_dm); VERB(free_dm); VERB(reg_dm_mr);
VERB(open_xrcd); VERB(close_xrcd); VERB(create_srq_ex); VERB(get_srq_num);
VERB(create_wq); VERB(modify_wq); VERB(destroy_wq); VERB(create_rwq_ind_table); VERB(destroy_rwq_ind_table);
struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr);
int destroy_flow(struct ibv_flow *flow);

#pragma GCC visibility pop
#endif
