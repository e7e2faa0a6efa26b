/* A context's asynchronous events. */
#include "ethernet/ethernet.h"
#include "verbs/verbs.h"

void async_event(struct ibv_context *context, void *subject, enum ibv_event_type type)
{
	events_post(&context_of(context)->events, subject, type);
}

static unsigned *unacked_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return &((struct cq *)event->element.cq)->unacked;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return &((struct srq *)event->element.srq)->unacked;
	case IBV_EVENT_QP_FATAL ... IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return &((struct qp *)event->element.qp)->unacked;
	case IBV_EVENT_WQ_FATAL:
		return &((struct wq *)event->element.wq)->qp->unacked;
	default:
		return NULL;
	}
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *out)
{
	struct event *event = events_take(&context_of(context)->events);

	if (!event)
		return -1;
	*out = (struct ibv_async_event){ .element.qp = event->subject, .event_type = event->type };
	if (event->type == IBV_EVENT_QP_FATAL && ((struct qp *)event->subject)->wq)
		*out = (struct ibv_async_event){ .element.wq = &((struct qp *)event->subject)->wq->ibv, IBV_EVENT_WQ_FATAL };
	++*unacked_of(out);
	unlock();
	free(event);
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	unsigned *unacked = unacked_of(event);
	LOCKED;

	if (unacked)
		acknowledge(unacked, 1);
}
