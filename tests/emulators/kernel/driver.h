/* What the mock kernel needs of an adapter, after Linux's ib_device_ops. One folder beside kernel/ defines it. */
#pragma once
#include "uverbs/objects.h"

/*
 * The core has checked a command and filled in the object's common part before it calls the driver. Calls return 0 or
 * an errno. Where the driver leaves out a verb, the core answers EOPNOTSUPP.
 */
extern const struct driver {
	const char *name, *node_type, *board_id, *modalias;	/* as sysfs shows them; board_id may be NULL */
	int abi_version;
	uint64_t guid;
	unsigned comp_vectors;
	bool own_fabric;	/* neither InfiniBand nor Ethernet, so RDMA CM does not take the device */
	uint32_t unknown_qp_attributes;	/* those that a query may not name */
	size_t object_sizes[KINDS];	/* where the driver's structure extends the core's */

	void (*power_on)(void);
	bool (*run)(struct process *process);	/* does what the process has posted; returns whether there was any */

	int (*alloc_context)(struct command *command);
	void (*query_device)(struct command *command, struct ib_uverbs_ex_query_device_resp *out);
	void (*query_port)(struct ib_uverbs_query_port_resp *out);
	int (*mmap)(struct context *context, struct call *call);	/* sets call->fd to the memory */
	void (*destroy)(struct object *object);

	int (*alloc_pd)(struct command *command, struct object *pd);
	int (*alloc_xrcd)(struct command *command, struct xrcd *xrcd);
	int (*create_ah)(struct command *command, struct ah *ah);
	int (*reg_mr)(const struct mr *mr, uint32_t *key);	/* may refuse it or choose its key; optional */
	int (*query_mr)(struct method *method, struct mr *mr);
	int (*alloc_mw)(struct command *command, struct mw *mw);
	int (*alloc_dm)(struct method *method, struct dm *dm);

	int (*create_cq)(struct command *command, struct cq *cq, uint32_t flags);
	int (*modify_cq)(struct cq *cq, struct ib_uverbs_cq_moderation moderation);
	int (*resize_cq)(struct command *command, struct cq *cq, uint32_t entries);

	int (*create_srq)(struct command *command, struct srq *srq, const struct ib_uverbs_create_xsrq *in);
	int (*modify_srq)(struct srq *srq, const struct ib_uverbs_modify_srq *in);
	void (*query_srq)(struct srq *srq, struct ib_uverbs_query_srq_resp *out);

	int (*create_qp)(struct command *command, struct qp *qp, const struct ib_uverbs_ex_create_qp *in);
	/* `next` is qp->attr with the changes made, and `mask` names them. The core stores it on success. */
	int (*modify_qp)(struct command *command, struct qp *qp, struct ib_uverbs_modify_qp *next, uint32_t mask);
	int (*query_qp)(struct qp *qp, struct ib_uverbs_query_qp_resp *out);

	int (*create_wq)(struct command *command, struct wq *wq, const struct ib_uverbs_ex_create_wq *in);
	int (*modify_wq)(struct wq *wq, const struct ib_uverbs_ex_modify_wq *in);
	int (*create_table)(struct table *table);
	int (*create_flow)(struct flow *flow);
} driver;
