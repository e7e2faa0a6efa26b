/* The objects that the efa driver makes, and that the adapter works on. */
#pragma once
#include <rdma/efa-abi.h>
#include "../kernel/driver.h"
#include "descriptors.h"
#include "doorbells.h"

enum {
	MOST_PDS = 256, DEEPEST_SQ = 4096, DEEPEST_RQ = 32768, DEEPEST_CQ = 32768,
	LARGEST_MESSAGE = 8928, LARGEST_RDMA = 1 << 30, RETRY_FOR_EVER = 7,
};

/* Memory that the kernel allocates and the process maps. */
struct ring {
	void *memory;
	size_t size;
	int fd;
};

struct efa_pd {
	struct object object;
	struct list peers;
};

/* What an AH number stands for. The AHs of one PD for one GID share it. */
struct peer {
	struct list link;
	struct object *pd;
	uint8_t gid[16];
	uint16_t number;
	unsigned users;
};

struct efa_ah {
	struct ah core;
	struct peer *peer;
};

struct efa_cq {
	struct cq core;
	struct ring ring;
	uint32_t entry_size, written, *doorbell;
	uint16_t number;
	bool reports_gid, armed;
};

struct work_queue {
	struct ring ring;
	uint32_t size, *doorbell;
	uint16_t taken;
};

struct efa_qp {
	struct qp core;
	struct work_queue sends, receives;
	struct ib_uverbs_create_qp_resp caps;
	uint16_t number;
	bool takes_unsolicited_writes;
};

/* driver/device.c */
bool lacks(const char *feature);
int efa_alloc_context(struct command *command);
void efa_query_device(struct command *command, struct ib_uverbs_ex_query_device_resp *out);
void efa_query_port(struct ib_uverbs_query_port_resp *out);

/* driver/domains.c */
extern struct peer *peers[NO_AH];
struct peer *peer_with_gid(struct object *pd, const void *gid);
int efa_alloc_pd(struct command *command, struct object *pd);
int efa_create_ah(struct command *command, struct ah *ah);
int efa_reg_mr(const struct mr *mr, uint32_t *key);
int efa_query_mr(struct method *method, struct mr *mr);
void efa_destroy_pd(void);
void efa_destroy_ah(struct efa_ah *ah);

/* driver/queues.c */
extern struct efa_qp *qps[MOST_QPS];
extern struct efa_cq *cqs[MOST_CQS];
int efa_create_cq(struct command *command, struct cq *cq, uint32_t flags);
int efa_create_qp(struct command *command, struct qp *qp, const struct ib_uverbs_ex_create_qp *in);
int efa_modify_qp(struct command *command, struct qp *qp, struct ib_uverbs_modify_qp *next, uint32_t mask);
int efa_query_qp(struct qp *qp, struct ib_uverbs_query_qp_resp *out);
int efa_mmap(struct context *context, struct call *call);
void efa_destroy_cq(struct efa_cq *cq);
void efa_destroy_qp(struct efa_qp *qp);

/* adapter/fabric.c */
void adapter_power_on(void);
bool adapter_run(struct process *process);
void adapter_forget_qp(struct efa_qp *qp);
void adapter_forget_peer(struct peer *peer);
