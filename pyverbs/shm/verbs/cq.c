/* Completion queues and their channels. */
#include <sched.h>

#include "memory/memory.h"
#include "transport/transport.h"
#include "verbs/verbs.h"

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	ENTER(context, fail_null(EIO));
	struct channel *channel = calloc(1, sizeof(*channel));
	int error = channel ? events_open(&channel->events) : ENOMEM;

	if (error) {
		free(channel);
		return fail_null(error);
	}
	channel->ibv = (struct ibv_comp_channel){ context, channel->events.fd, 0 };
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	LOCKED;

	if (((struct channel *)channel)->events.epoch != epoch)
		return 0;
	if (channel->refcnt)
		return fail(EBUSY);
	events_close(&((struct channel *)channel)->events);
	free(channel);
	return 0;
}

struct ibv_cq *cq_new(struct ibv_context *context, int size, void *cq_context, struct ibv_comp_channel *channel,
		      int vector, struct ibv_pd *pd)
{
	struct cq *cq;
	ENTER(context, fail_null(EIO));

	if (size < 1 || size > MAX_CQE || vector || (channel && channel->context != context) ||
	    (pd && (pd->context != context || !((struct pd *)pd)->parent.pd)))
		return fail_null(EINVAL);
	cq = calloc(1, sizeof(*cq));
	if (!cq || !(cq->entries = buffer_new(pd, size, sizeof(*cq->entries), CQ_BUFFER))) {
		free(cq);
		return fail_null(ENOMEM);
	}
	cq->ibv = (struct ibv_cq){ .context = context, .channel = channel, .cq_context = cq_context,
				   .handle = next_handle++, .cqe = size };
	if (channel)
		channel->refcnt++;
	if ((cq->pd = pd))
		pd_use(pd, 1);
	return &cq->ibv;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	return cq_new(context, size, cq_context, channel, vector, NULL);
}

static struct cqe *entry_at(struct cq *cq, uint32_t index)
{
	index += cq->first;
	return &cq->entries[index < (uint32_t)cq->ibv.cqe ? index : index - cq->ibv.cqe];
}

int ibv_resize_cq(struct ibv_cq *ibv, int size)
{
	struct cq *cq = (struct cq *)ibv;
	struct cqe *entries, *spare;
	int error;
	ENTER(ibv->context, fail(EIO));

	if (size < 1 || size > MAX_CQE)
		return fail(EINVAL);
	spare = entries = buffer_new(cq->pd, size, sizeof(*entries), CQ_BUFFER);
	error = !entries ? ENOMEM : (uint32_t)size < cq->count ? EINVAL : 0;
	if (!error) {
		for (uint32_t i = 0; i < cq->count; i++)
			entries[i] = *entry_at(cq, i);
		spare = cq->entries;
		cq->entries = entries;
		cq->first = 0;
		ibv->cqe = size;
	}
	buffer_free(cq->pd, spare);
	return fail(error);
}

int ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct cq *cq = (struct cq *)ibv;
	ENTER(ibv->context, 0);

	if (cq->users)
		return fail(EBUSY);
	events_drop(&context_of(ibv->context)->events, cq);
	if (ibv->channel)
		events_drop(&((struct channel *)ibv->channel)->events, cq);
	await_acks(&cq->unacked);
	if (ibv->channel)
		ibv->channel->refcnt--;
	buffer_free(cq->pd, cq->entries);
	if (cq->pd)
		pd_use(cq->pd, -1);
	free(cq);
	return 0;
}

static inline struct cqe *take(struct cq *cq)
{
	struct cqe *cqe = entry_at(cq, 0);

	if (cqe->sender)
		cqe->sender->sq.reaped = cqe->reaped;
	cq->first = entry_at(cq, 1) - cq->entries;
	STORE_RELAXED(cq->count, LOAD_RELAXED(cq->count) - 1);
	return cqe;
}

void cq_complete(struct qp *qp, struct ibv_cq *ibv, const struct cqe *cqe, bool solicited)
{
	struct cq *cq = (struct cq *)ibv;
	struct cqe *entry;

	if (LOAD_RELAXED(cq->count) == (uint32_t)ibv->cqe && !cq->overrun) {
		if (cq->ignore_overrun) {
			take(cq);
		} else {
			cq->overrun = true;
			async_event(ibv->context, cq, IBV_EVENT_CQ_ERR);
		}
	}
	if (cq->overrun) {
		/* Our callers are in the middle of this QP's queues, so the timer fails it. */
		qp->overran = true;
		report_fault();
		return;
	}
	entry = entry_at(cq, LOAD_RELAXED(cq->count));
	*entry = *cqe;
	entry->wc.qp_num = qp->ibv.qp_num;
	entry->time = cq->stamped ? now_ns() : 0;
	STORE_RELAXED(cq->count, LOAD_RELAXED(cq->count) + 1);
	if (cq->armed == ARMED || (cq->armed == ARMED_SOLICITED && (solicited || cqe->wc.status))) {
		cq->armed = UNARMED;
		if (ibv->channel)
			events_post(&((struct channel *)ibv->channel)->events, cq, 0);
	}
}

void cq_forget_sender(struct qp *qp)
{
	struct cq *cq = (struct cq *)qp->ibv.send_cq;

	for (uint32_t i = 0; cq && i < cq->count; i++)
		if (entry_at(cq, i)->sender == qp)
			entry_at(cq, i)->sender = NULL;
}

void cq_purge(struct ibv_cq *ibv, struct qp *qp)
{
	struct cq *cq = (struct cq *)ibv;
	uint32_t kept = 0;

	if (!cq)
		return;
	for (uint32_t i = 0; i < cq->count; i++)
		if (entry_at(cq, i)->wc.qp_num != qp->ibv.qp_num)
			*entry_at(cq, kept++) = *entry_at(cq, i);
	cq->count = kept;
}

/* With no array to fill, the one completion goes to cq->current. */
int cq_poll(struct cq *cq, int max, struct ibv_wc *wc)
{
	bool yield = true;
	int count = 0;

	if (LOAD_RELAXED(cq->count) || !lock_wanted()) {
		ENTER(cq->ibv.context, -fail(EIO));

		if ((int)LOAD_RELAXED(cq->count) < max)
			engine_poll();
		for (; count < max && LOAD_RELAXED(cq->count); count++) {
			if (wc)
				wc[count] = take(cq)->wc;
			else
				cq->current = *take(cq);
		}
		yield = !count && engine_idle_poll();
	}
	/* Whoever we are waiting for is software too, and may need this core. */
	if (yield)
		sched_yield();
	return count;
}

int poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *wc)
{
	return cq_poll((struct cq *)cq, max, wc);
}

int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	struct cq *cq = (struct cq *)ibv;
	ENTER(ibv->context, fail(EIO));

	if (cq->armed != ARMED)
		cq->armed = solicited_only ? ARMED_SOLICITED : ARMED;
	engine_expect_sleep();
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct event *event = events_take(&((struct channel *)channel)->events);

	if (!event)
		return -1;
	*cq = event->subject;
	*cq_context = (*cq)->cq_context;
	((struct cq *)*cq)->unacked++;
	unlock();
	free(event);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	LOCKED;

	acknowledge(&((struct cq *)cq)->unacked, count);
}
