/* The objects of ib_uverbs, as far as all drivers have them in common. */
#pragma once
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include "../port.h"

enum kind { PD, XRCD, AH, MR, MW, DM, CQ, SRQ, QP, WQ, TABLE, FLOW, KINDS };
enum { HANDLES = 1 << 20 };

struct context {
	struct file file;
	struct file *async_events;
	struct list objects;
};

struct object {
	enum kind kind;
	uint32_t handle;	/* unique on the adapter, so it is also the number of a QP, CQ or SRQ */
	uint32_t users, async_events;
	uint64_t user_handle, pinned_pages;
	struct context *context;	/* NULL for an XRC target that outlived its creator's handle */
	struct process *process;
	struct list link;
	struct object **parents;
	size_t parent_count;
};

struct xrcd {
	struct object object;
	uint64_t domain;	/* the same in each context that opened the same file */
	dev_t device;
	ino_t inode;
	struct list link;
};

struct ah {
	struct object object;
	struct object *pd;
	route_t route;
	uint8_t mac[6];
};

struct mr {
	struct object object;
	struct object *pd;
	struct process *memory;
	uint64_t address, length, iova;
	uint32_t access;
};

struct mw {
	struct object object;
	struct object *pd;
	enum ibv_mw_type type;
};

struct dm {
	struct object object;
	uint64_t length;
	void *memory;
};

struct cq {
	struct object object;
	struct file *channel;
	uint32_t entries, events;
};

struct srq {
	struct object object;
	enum ibv_srq_type type;
	struct object *pd;
	struct cq *cq;
	uint64_t xrc_domain;
};

struct wq {
	struct object object;
	struct object *pd;
	struct cq *cq;
	enum ibv_wq_state state;
};

struct table {
	struct object object;	/* its parents are the WQs, in order */
};

struct qp {
	struct object object;
	enum ibv_qp_type type;
	struct object *pd;
	struct cq *send_cq, *recv_cq;
	struct srq *srq;
	struct table *table;
	struct qp *target;	/* the XRC target that this handle opened */
	uint64_t xrc_domain;
	uint32_t create_flags, attachments;
	bool signal_all;
	struct ib_uverbs_modify_qp attr;
};

struct attachment {
	struct list link;
	struct qp *qp;
	uint8_t gid[16];
	uint16_t lid;
};

/* The fields by which a packet is steered. `layers` says which are there. */
enum { LAYER_IPV4 = 1, LAYER_IPV6 = 2, LAYER_TCP = 4, LAYER_UDP = 8 };
struct headers {
	uint32_t layers;
	struct ib_uverbs_flow_eth_filter ethernet;
	struct ib_uverbs_flow_ipv4_filter ipv4;
	struct ib_uverbs_flow_ipv6_filter ipv6;
	struct ib_uverbs_flow_tcp_udp_filter ports;
};

struct flow {
	struct object object;
	struct qp *qp;
	enum ibv_flow_attr_type type;
	uint32_t flags, tag;
	uint16_t priority;
	bool drops;
	struct headers value, mask;
};

/* A command, by write() or ioctl(). Both responses start zeroed, and bytes past the end of a request read as zero. */
struct command {
	struct call *call;
	struct context *context;
	const void *in, *driver_in;
	void *out, *driver_out;
	uint64_t response;	/* where `out` goes */
	size_t in_size, response_length;
};

/* An ioctl() on the node. */
struct method {
	struct call *call;
	struct context *context;
	struct ib_uverbs_ioctl_hdr *header;
};

/* objects.c */
void *object_new(struct context *context, struct process *process, enum kind kind);
void *object_hold(struct object *object, void *parent);
int object_pin(struct object *object, const struct call *call, uint64_t address, uint64_t size);
int object_commit(struct object *object, int error);
void *object_numbered(uint32_t handle, enum kind kind);
void *object_find(struct context *context, uint32_t handle, enum kind kind);
int object_destroy(struct context *context, uint32_t handle, enum kind kind, uint32_t *async_events_read);
void objects_destroy_all(struct context *context);

/* events.c */
void raise_async_event(struct object *object, enum ibv_event_type type);
void raise_completion_event(struct cq *cq);
uint32_t withdraw_async_events(struct object *object);
uint32_t withdraw_completion_events(struct cq *cq);

/* methods.c */
struct ib_uverbs_attr *method_attribute(struct method *method, uint16_t id);
uint64_t method_value(struct method *method, uint16_t id);
int method_output(struct method *method, uint16_t id, const void *data, size_t size);

/* multicast.c */
extern struct list attachments;
void detach_from_all(struct qp *qp);

/* qp_states.c */
bool qp_may_change(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to, uint32_t mask);

static inline uint32_t key_of(const struct object *mr_or_mw)
{
	return mr_or_mw->handle << 8;
}
