/* Event queues with a pollable descriptor, and the context's asynchronous events. */
#include <sys/socket.h>

#include "shm.h"

/* A socket, because peeking at one blocks, restarts and obeys O_NONBLOCK as a device's read() does,
 * yet lets us withdraw events. */
int events_open(struct events *events)
{
	int fds[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds))
		return errno;
	*events = (struct events){ TAILQ_HEAD_INITIALIZER(events->queue), { fds[0], fds[1] }, epoch };
	return 0;
}

void events_close(struct events *events)
{
	for (struct event *event; (event = TAILQ_FIRST(&events->queue)); free(event))
		TAILQ_REMOVE(&events->queue, event, entry);
	close(atomic_exchange(&events->fds[0], -1));
	close(events->fds[1]);
}

void events_push(struct events *events, struct event *event)
{
	if (TAILQ_EMPTY(&events->queue))
		send(events->fds[1], "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
	TAILQ_INSERT_TAIL(&events->queue, event, entry);
}

void events_remove(struct events *events, struct event *event)
{
	char byte;

	TAILQ_REMOVE(&events->queue, event, entry);
	if (TAILQ_EMPTY(&events->queue))
		recv(events->fds[0], &byte, 1, MSG_DONTWAIT);
}

void events_post(struct events *events, void *subject, int type)
{
	struct event *event = malloc(sizeof(*event));

	if (event) {
		*event = (struct event){ .subject = subject, .type = type };
		events_push(events, event);
	}
}

void events_drop(struct events *events, void *subject)
{
	for (struct event *event = TAILQ_FIRST(&events->queue), *next; event; event = next) {
		next = TAILQ_NEXT(event, entry);
		if (event->subject == subject) {
			events_remove(events, event);
			free(event);
		}
	}
}

struct event *events_take(struct events *events)
{
	if (events->epoch != epoch)
		return fail_null(EIO);
	for (;;) {
		struct event *event;
		char byte;
		ssize_t size = recv(events->fds[0], &byte, 1, MSG_PEEK);

		/* Closing a device's channel does not wake its reader, and programs exit with one blocked. */
		if (!size || (size < 0 && errno == EBADF && events->fds[0] < 0))
			for (;;)
				pause();
		if (size < 0)
			return NULL;
		lock();
		event = TAILQ_FIRST(&events->queue);
		if (event) {
			events_remove(events, event);
			return event;
		}
		unlock();
	}
}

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
