/* A ConnectX-6. driver/ is mlx5_ib and the firmware's commands; adapter/ is the hardware, which runs the queues. */
#pragma once
#include <infiniband/mlx5dv.h>
#include <rdma/mlx5-abi.h>
#include "../kernel/driver.h"

enum {
	CLOCK_KHZ = 156250,
	LARGEST_MESSAGE = 1 << 30,
	LARGEST_QUEUE = 32768,
	LARGEST_CQ = (1 << 22) - 1,
	LARGEST_WQE = 512,
	MOST_READS = 16,
	MOST_TAGS = 127,
	RENDEZVOUS_HEADER = 64,
	LARGEST_TABLE = 2048,
	DEVICE_MEMORY = 1 << 17,
	NULL_KEY = 0x700,	/* reads as zeros, and discards what is written */
	RSS_KEY = 40,
};

/* The first arming of a CQ writes 0 to its record, so the driver starts the record with this. */
#define NEVER_ARMED UINT32_MAX

/* A member of a process's list of queues, which the adapter scans. */
struct scanned {
	struct list link;
	struct object *object;
};

struct mlx5_cq {
	struct cq core;
	struct scanned scanned;
	uint64_t ring, record;
	uint32_t stride, produced, consumed, solicited_at;
	uint32_t arm, fired_sequence; /* the record's last known value, and the number that it had at the last event */
	bool armed, solicited_only, may_overrun, overrun;
};

/* The receive queue of a QP, an SRQ or a WQ. */
struct receives {
	struct object *owner, *pd;
	uint64_t ring, record;
	uint32_t size, shift, limit, user_index;
	uint16_t taken, next;	/* an SRQ is a linked list, and `next` its head */
	bool linked, strips_vlan, keeps_fcs;
};

static inline uint64_t ring_size(const struct receives *receives)
{
	return (uint64_t)receives->size << receives->shift;
}

struct tag {
	struct list link;
	uint64_t tag, mask;
	struct mlx5_wqe_data_seg buffer;
	bool matches;	/* not while software has yet to see an unexpected message that came before it */
};

struct mlx5_srq {
	struct srq core;
	struct receives receives;
	struct list tags;
	struct tag *tag_slots;
	uint16_t next_tag, unexpected, unexpected_seen;
};

struct mlx5_wq {
	struct wq core;
	struct scanned scanned;
	struct receives receives;
};

struct mlx5_qp {
	struct qp core;
	struct scanned scanned;
	struct receives receives;
	uint32_t flags;		/* MLX5_QP_FLAG_ */
	uint64_t dc_key;
	bool has_received;

	uint64_t ring, record;	/* of the send queue */
	uint32_t size;
	uint16_t done;
	struct list rendezvous;

	bool waiting;		/* to try the oldest request again */
	struct timer retry;
	unsigned timeouts, refusals;

	uint64_t hashed_fields;
	uint8_t hash_key[RSS_KEY];
};

/* A window is an indirect key: each access also goes through the key of the region. */
struct mlx5_mw {
	struct mw core;
	bool bound;
	uint8_t tag;
	uint32_t qpn, access, region_key;
	uint64_t iova, length, region_address;
};

struct mlx5_dm {
	struct dm core;
	struct list link;
	int fd;
};

struct mlx5_flow {
	struct flow core;
	struct list link;
	unsigned rank;
};

/* driver/device.c */
int mlx5_alloc_context(struct command *command);
void mlx5_query_device(struct command *command, struct ib_uverbs_ex_query_device_resp *out);
void mlx5_query_port(struct ib_uverbs_query_port_resp *out);

/* driver/mappings.c */
int mlx5_mmap(struct context *context, struct call *call);
int mlx5_alloc_dm(struct method *method, struct dm *dm);
void mlx5_free_dm(struct mlx5_dm *dm);

/* driver/queues.c */
void start_scanning(struct scanned *scanned, struct object *object);
int mlx5_create_cq(struct command *command, struct cq *cq, uint32_t flags);
int mlx5_modify_cq(struct cq *cq, struct ib_uverbs_cq_moderation moderation);
int mlx5_resize_cq(struct command *command, struct cq *cq, uint32_t entries);
int mlx5_create_srq(struct command *command, struct srq *srq, const struct ib_uverbs_create_xsrq *in);
int mlx5_modify_srq(struct srq *srq, const struct ib_uverbs_modify_srq *in);
void mlx5_query_srq(struct srq *srq, struct ib_uverbs_query_srq_resp *out);
int mlx5_create_wq(struct command *command, struct wq *wq, const struct ib_uverbs_ex_create_wq *in);
int mlx5_modify_wq(struct wq *wq, const struct ib_uverbs_ex_modify_wq *in);

/* driver/qp.c */
int mlx5_create_qp(struct command *command, struct qp *qp, const struct ib_uverbs_ex_create_qp *in);
int mlx5_modify_qp(struct command *command, struct qp *qp, struct ib_uverbs_modify_qp *next, uint32_t mask);
int mlx5_query_qp(struct qp *qp, struct ib_uverbs_query_qp_resp *out);

/* driver/flows.c */
extern struct list flows;	/* by rank */
enum { RANK_SNIFFER, RANK_NORMAL, RANK_MULTICAST = RANK_NORMAL + 32, RANK_MULTICAST_DEFAULT, RANK_DEFAULT };
int mlx5_create_flow(struct flow *flow);

/* What the driver uses of adapter/. */
extern int clock_memory;
void adapter_power_on(void);
bool adapter_run(struct process *process);
uint64_t clock_cycles(void);
void cq_mark_resize(struct mlx5_cq *cq);
void qp_break(struct mlx5_qp *qp);
void qp_forget_work(struct mlx5_qp *qp);
uint32_t qp_granted_access(const struct mlx5_qp *qp);
