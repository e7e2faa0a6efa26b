/* The device, its addresses and its queues: what a program holds, apart from memory. */
#ifndef SHM_VERBS_H
#define SHM_VERBS_H

#include <infiniband/verbs.h>

#include "base/base.h"
#include "transport/wire.h"

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#pragma GCC visibility push(hidden)

#define MAX_WR 32768
#define MAX_SGE 32
#define MAX_INLINE 512
#define MAX_CQE (1 << 20)
#define MAX_RD_ATOMIC 128
#define MAX_MESSAGE (1u << 31)
#define PORT_MTU 4096
#define GID_COUNT 2
#define GID_SLOTS 4	/* a RoCE table has holes */
#define GRH_BYTES 40
#define VENDOR_ID 0xffffff
#define ECE_OPTIONS 0xff	/* are negotiated, and change nothing */
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

#define OWNS(owner, object) ((object) && (object)->context == (owner))
/* Takes the lock to the end of the block. In a forked child, returns `refusal` for a parent's object. */
#define ENTER(context, refusal) LOCKED; if (inherited(context)) return refusal
/* Declares a verb that programs reach through the context. Such a verb takes the lock itself. */
#define VERB(name) __typeof__(*((struct verbs_context *)0)->name) name

struct context {
	struct events events;
	LIST_ENTRY(context) entry;
	ino_t family;	/* of cmd_fd, which imported contexts share */
	struct verbs_context verbs;
};

/* The resource_type that a parent domain's allocator is told. */
enum buffer_type { SEND_BUFFER = 1, RECV_BUFFER, SRQ_BUFFER, CQ_BUFFER };

struct xrcd { struct ibv_xrcd ibv; struct xrc_domain *domain; unsigned users; };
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

struct recv_wqe {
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

struct send_wqe {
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
	uint32_t sent;		/* bytes of `next`, or multicast slots served */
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
		struct recv_wqe *recv;
		uint32_t offset, total, tag;
		uint8_t op;
		bool held;
	} rx;
	struct xrcd *xrcd;
	struct rss *rss;
	struct wq *wq;	/* that this QP stands behind */
	struct { char *slots; uint32_t count; int error; } staged;	/* by ibv_wr_* */
	TAILQ_ENTRY(qp) entry;
	int64_t peer_died_at;
	uint64_t send_ops, last_frame;
	uint32_t create_flags, ece_options;
	unsigned groups, flows, unacked;
	bool signal_all, busy, established, overran, has_windows;
};

extern uint32_t next_handle;
extern struct qp *qp_table[MAX_QPS];	/* by the lower bits of their numbers */

static inline struct context *context_of(struct ibv_context *ibv) { return CONTAINER_OF(ibv, struct context, verbs.context); }
static inline bool inherited(struct ibv_context *ibv) { return context_of(ibv)->events.epoch != epoch; }
static inline bool is_fetch(uint32_t op) { return op >= IBV_WR_RDMA_READ && op <= IBV_WR_ATOMIC_FETCH_AND_ADD; }
static inline bool is_reliable(unsigned type) { return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND; }

static inline struct send_wqe *send_at(struct qp *qp, uint32_t index)
{
	return (void *)(qp->sq.slots + (size_t)(index & qp->sq.mask) * qp->sq.stride);
}

/* device.c */
void device_await_close(void);	/* of the last context, whose thread is being stopped */

/* async_event.c */
void async_event(struct ibv_context *context, void *subject, enum ibv_event_type type);

/* address.c; none needs the lock */
extern const union ibv_gid port_gids[GID_COUNT];
bool gid_is_ipv4(const union ibv_gid *gid);
bool gid_is_multicast(const union ibv_gid *gid);
bool gid_is_local(const union ibv_gid *gid);
int check_address(const struct ibv_ah_attr *attr);
void write_grh(void *grh, const struct ibv_global_route *route, uint32_t payload);

/* cq.c and cq_ex.c */
struct ibv_cq *cq_new(struct ibv_context *context, int size, void *cq_context, struct ibv_comp_channel *channel,
		      int vector, struct ibv_pd *pd);
void cq_complete(struct qp *qp, struct ibv_cq *cq, const struct cqe *cqe, bool solicited);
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
int send_set_sges(struct qp *qp, struct send_wqe *send, const struct ibv_sge *sge, size_t count);
int send_add_inline(struct qp *qp, struct send_wqe *send, const void *data, size_t size);
int send_set_address(struct send_wqe *send, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey);
int send_set_bind(struct send_wqe *send, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info);
int send_room(struct qp *qp, uint32_t count);
int send_check(struct qp *qp, struct send_wqe *send);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int builders_open(struct qp *qp);

/* srq.c and xrc.c */
VERB(create_srq_ex); VERB(get_srq_num); VERB(open_xrcd); VERB(close_xrcd);
void xrc_add(struct srq *srq);
void xrc_remove(struct srq *srq);
bool xrc_select(struct qp *qp, const struct packet *packet);

#pragma GCC visibility pop
#endif
