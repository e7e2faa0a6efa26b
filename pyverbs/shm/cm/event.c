/* Event channels, and the synchronous ids that wait on one of their own. */
#include "cm/cm.h"

struct rdma_event_channel *rdma_create_event_channel(void)
{
	LOCKED;
	struct cm_channel *channel = calloc(1, sizeof(*channel));
	int error = channel ? events_open(&channel->events) : ENOMEM;

	if (error) {
		free(channel);
		return fail_null(error);
	}
	channel->rdma.fd = channel->events.fd;
	return &channel->rdma;
}

void rdma_destroy_event_channel(struct rdma_event_channel *rdma)
{
	/* Freed late: rping and its copies destroy a channel while a thread is on its way to wait on it. */
	static struct cm_channel *recent[8];
	static unsigned count;
	struct cm_channel *channel = (struct cm_channel *)rdma;
	LOCKED;

	if (channel->events.epoch == epoch) {
		events_close(&channel->events);
		free(recent[++count % ARRAY_SIZE(recent)]);
		recent[count % ARRAY_SIZE(recent)] = channel;
	}
}

/* Returns the event, for the caller to fill in before it unlocks. Private data is the peer's last. */
struct rdma_cm_event *cm_post(struct cm_id *id, enum rdma_cm_event_type type, int status)
{
	static struct rdma_cm_event lost;
	struct cm_event *event = calloc(1, sizeof(*event));
	bool request = type == RDMA_CM_EVENT_CONNECT_REQUEST;

	if (!event)
		return &lost;
	event->queued.subject = request ? id->listener : id;
	event->rdma.id = &id->rdma;
	event->rdma.listen_id = request ? &id->listener->rdma : NULL;
	event->rdma.event = type;
	event->rdma.status = status;
	memcpy(event->private_data, id->theirs.private_data, MAX_PRIVATE_DATA);
	events_push(events_of(id), &event->queued);
	return &event->rdma;
}

static void move_events(struct cm_id *id, struct rdma_event_channel *channel)
{
	struct events *from = events_of(id);
	struct cm_id *child;

	id->rdma.channel = channel;
	for (struct event *event = TAILQ_FIRST(&from->queue), *next; event; event = next) {
		next = TAILQ_NEXT(event, entry);
		if (event->subject == id) {
			events_remove(from, event);
			events_push(events_of(id), event);
		}
	}
	LIST_FOREACH(child, &id->pending, entry)
		move_events(child, channel);
}

int rdma_migrate_id(struct rdma_cm_id *rdma, struct rdma_event_channel *channel)
{
	struct cm_id *id = (struct cm_id *)rdma;
	struct rdma_event_channel *before = rdma->channel, *after;
	CM_ENTER(id);

	if (id->synchronous && (!channel || channel == before))
		return fail_minus(EINVAL);
	if (channel == before)
		return 0;
	if (!(after = channel ?: rdma_create_event_channel()))
		return -1;
	if (rdma->event)
		rdma_ack_cm_event(rdma->event);
	rdma->event = NULL;
	move_events(id, after);
	if (id->synchronous)
		rdma_destroy_event_channel(before);
	id->synchronous = !channel;
	await_acks(&id->unacked);
	return 0;
}

/* As with librdmacm, these steps happen when the program reads the event, not when it arrives. */
static void act_on(struct rdma_cm_event *event)
{
	struct cm_id *id = (struct cm_id *)event->id;

	switch (event->event) {
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		LIST_REMOVE(id, entry);
		id->rdma.context = id->listener->rdma.context;
		if (id->listener->synchronous)
			rdma_migrate_id(&id->rdma, NULL);
		id->listener = NULL;
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		if (id->rdma.qp) {
			cm_agree_ece(id);
			event->status = -(cm_connect_qp(id) ?: cm_establish(id));
			event->event = event->status ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
		}
		break;
	case RDMA_CM_EVENT_REJECTED:
		cm_move_qp(id, IBV_QPS_ERR);
		break;
	case RDMA_CM_EVENT_MULTICAST_JOIN:
		event->status = -cm_attach(id, &event->param.ud.ah_attr.grh.dgid);
		if (event->status)
			event->event = RDMA_CM_EVENT_MULTICAST_ERROR;
		break;
	default:
		break;
	}
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **out)
{
	struct cm_event *event = (struct cm_event *)events_take(&((struct cm_channel *)channel)->events);

	if (!event)
		return -1;
	((struct cm_id *)event->queued.subject)->unacked++;
	if (event->rdma.param.conn.private_data_len)
		event->rdma.param.conn.private_data = event->private_data;
	act_on(&event->rdma);
	unlock();
	*out = &event->rdma;
	return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *rdma)
{
	struct cm_event *event;
	LOCKED;

	if (!rdma)
		return fail_minus(EINVAL);
	event = CONTAINER_OF(rdma, struct cm_event, rdma);
	acknowledge(&((struct cm_id *)event->queued.subject)->unacked, 1);
	free(event);
	return 0;
}

/* Ends a call that starts an operation: a synchronous id waits for the result. */
int cm_finish(struct cm_id *id, int error)
{
	struct rdma_cm_event **event = &id->rdma.event;

	if (error || !id->synchronous)
		return fail_minus(error);
	if (*event)
		rdma_ack_cm_event(*event);
	*event = NULL;
	if (rdma_get_cm_event(id->rdma.channel, event))
		return -1;
	return fail_minus((*event)->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : abs((*event)->status));
}
