/* The hardware: requests in flight, and what each does at its two ends. */
#pragma once
#include "../efa.h"

/* A request that the adapter has taken from its send queue. */
struct flight {
	struct efa_qp *qp;
	struct peer *peer;	/* NULL if it never had one, or has lost it */
	struct send_descriptor descriptor;
	uint8_t fragments;	/* a bit for each part of an RDMA operation that has yet to move */
	uint8_t rnr_retries;
	bool ended, was_late;
	enum status status;	/* once it has ended; the completion follows */
	uint64_t not_before;
};

/* completions.c */
void complete(struct cq *cq, struct completion completion);
void check_arming(struct efa_cq *cq);

/* memory.c */
enum { FRAGMENTS = 4 };
bool buffer_allows(const struct object *pd, struct buffer buffer, uint32_t access);
bool buffer_read(struct buffer buffer, size_t offset, void *to, size_t size);
bool buffer_write(struct buffer buffer, size_t offset, const void *from, size_t size);

/* receives.c */
enum status receive(struct efa_qp *qp, const struct flight *flight, const void *data, size_t size);
bool flush_receives(struct efa_qp *qp);

/* requests.c */
enum status check_request(struct flight *flight);
enum status transmit(struct flight *flight, unsigned fragment);

static inline uint16_t posted(const struct work_queue *queue)
{
	return queue->size ? __atomic_load_n(queue->doorbell, __ATOMIC_ACQUIRE) - queue->taken : 0;
}
