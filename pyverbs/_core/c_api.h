/* The parts of the C API that are simplest in C. c_api.pyx has the others. */
#ifndef PV_C_API_H
#define PV_C_API_H

#include "datapath/poll.h"
#include "datapath/post.h"
#include "pyverbs_api.h"

#define PV_SAME(name) ((int)PYVERBS_##name == (int)PV_##name)
_Static_assert(PV_SAME(CLOSED) && PV_SAME(FORKED) && PV_SAME(NOT_READY) && PV_SAME(FULL) && PV_SAME(DEVICE_GONE) &&
	       PV_SAME(FULL_UNSIGNALED), "the C API has published these numbers");

static inline int api_state(struct pv_queue *queue) { return pv_state(queue->handle); }

/* In this order, since another thread may reap meanwhile. */
static inline bool api_stays_full(const struct pv_queue *queue, uint32_t count)
{
	return !pv_will_drain(queue) && pv_in_flight(queue) + count > queue->depth;
}

static inline int api_arm(struct pv_cq *cq)
{
	int outcome = pv_enter(cq->handle);

	/* Without a channel, libefa would store through a null pointer. */
	return outcome ?: pv_finish(cq->handle, cq->cq->channel ? ibv_req_notify_cq(cq->cq, 0) : 0) ? PV_PROVIDER : PV_OK;
}

static inline int api_take_event(struct pv_cq *cq)
{
	int outcome = pv_enter(cq->handle);

	if (outcome)
		return outcome;
	if (cq->cq->channel)
		pv_read_cq_event(cq->device, cq->cq->channel, NULL);
	pv_leave(cq->handle);
	return PV_OK;
}

#endif
