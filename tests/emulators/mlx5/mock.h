/* A mock ConnectX-6 and its kernel driver, for one process. preload.c catches the system calls,
 * driver.c answers the commands, and adapter.c runs the queues. One lock guards everything. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)
enum { HANDLES = 1 << 18, LID = 7, PAGE = 4096, CLOCK_KHZ = 156250, NO_ARM = -1 };
enum kind { CONTEXT, PD, XRCD, AH, MR, MW, CQ, SRQ, QP, FLOW, DM };

struct key {
	uint32_t value, access, qpn;
	uint64_t iova, length, host;
	bool valid;
};
struct cq {
	char *ring;
	uint32_t *record, size, stride, produced, solicited_at, armed_at, fired_sn, events;
	int channel;
	bool armed, solicited_only, may_overrun, broken;
};
struct receives { /* a QP's own, or an SRQ */
	char *ring;
	uint32_t *record, size, shift, limit;
	uint16_t taken, next;
};
struct qp {
	char *ring;
	uint32_t *record, size, type, flags, groups;
	uint16_t done;
	bool signal_all, deaf_to_self;
	uint64_t stalled_since, dc_key;
	struct ib_uverbs_modify_qp attr;
	uint8_t group[8][16];
};
struct object {
	enum kind kind;
	uint32_t handle, users, uidx, async_events; /* the handle is also the QP, CQ, SRQ or key number */
	int async_fd;
	uint64_t cookie;
	struct object *next, *context;
	union {
		struct { struct object *pd, *send_cq, *recv_cq, *srq, *xrcd; };
		struct object *parents[5];
	};
	struct receives rq;
	union { struct key key; struct cq cq; struct qp qp; };
};

extern pthread_mutex_t lock;
extern struct object *table[HANDLES], *queues; /* queues lists the QPs and CQs */
extern bool ethernet;
extern uint32_t *clock_page;

static inline struct object *find(uint32_t handle, enum kind kind)
{
	return handle < HANDLES && table[handle] && table[handle]->kind == kind ? table[handle] : NULL;
}
static inline uint64_t now(clockid_t clock)
{
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec * 1000000000ull + t.tv_nsec;
}
static inline uint64_t cycles(void) { return now(CLOCK_MONOTONIC) * 5 / 32; }

struct object *create(struct object *context, enum kind kind);
void close_context(struct object *context);
int command(struct object *context, const void *request);
int method(struct object *context, struct ib_uverbs_ioctl_hdr *request);
void post_event(int fd, const void *event, size_t size);
void raise_async(struct object *o, enum ibv_event_type type);
void write_cqe(struct object *cq, struct mlx5_cqe64 *cqe, const void *payload, bool solicited);
void break_qp(struct object *qp);
bool adapter_pass(void);
void *adapter_thread(void *);
#pragma GCC visibility pop
