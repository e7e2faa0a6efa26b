/* A device's events, and the threads that sleep until one comes.
 *
 * Every event is acknowledged as soon as it is read, because destroying an object blocks until its
 * events are. What it said is left in the object's pv_event_state. */
#ifndef PV_EVENTS_H
#define PV_EVENTS_H

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include "base/handle.h"
#include "base/loader.h"
#include "datapath/tables.h"

/* Asynchronous events kept for get_async_event(). Past this, the oldest goes. */
#define PV_KEPT_EVENTS 256

/* The cq_context or qp_context of each of our objects. Written under the device's lock. */
struct pv_event_state {
	uint32_t asked;		/* req_notify() calls not yet answered; other events are cq.wait()'s own */
	uint32_t events;	/* answers read from the channel and not yet claimed */
	uint32_t fault;		/* 1 + the ibv_event_type that broke the object, or 0 */
	struct pv_event_state *channel;	/* of a CQ's CompChannel, whose `events` counts every answer that came */
};

struct pv_sleeper {
	struct pv_sleeper *next;
	const struct pv_event_state *subject;	/* NULL while nobody uses it */
	int fd;
};

struct pv_event {
	uint64_t element;	/* a port, a QP's or a WQ's number, or the address of a CQ or an SRQ */
	uint32_t type;
};

struct pv_device {
	const struct pv_verbs *verbs;
	struct ibv_context *context;
	pthread_mutex_t lock;
	struct pv_sleeper *sleepers;	/* kept for reuse until the device is closed */
	bool gone;
	struct pv_event_state event_state;	/* what get_async_event() sleeps on */
	struct pv_event events[PV_KEPT_EVENTS];
	uint32_t events_read, events_taken;

	pthread_mutex_t srqs_lock;	/* taken under a CQ's lock, and before an SRQ's */
	struct pv_table srqs;

	struct pv_link *released;	/* see pv_release() */
};

/* Several threads may see one descriptor ready; only the first must get the event. */
static inline void pv_never_block(int fd) { fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK); }

/* Wakes the threads that sleep on `subject`, or all of them for NULL. */
static inline void pv_wake_locked(struct pv_device *device, const struct pv_event_state *subject)
{
	for (struct pv_sleeper *sleeper = device->sleepers; sleeper; sleeper = sleeper->next)
		if (sleeper->subject && (!subject || sleeper->subject == subject))
			eventfd_write(sleeper->fd, 1);
}

static inline void pv_wake(struct pv_device *device, const struct pv_event_state *subject)
{
	pthread_mutex_lock(&device->lock);
	pv_wake_locked(device, subject);
	pthread_mutex_unlock(&device->lock);
}

/* Returns NULL when there is no memory or descriptor for it; the caller then sleeps in short naps. */
static inline struct pv_sleeper *pv_add_sleeper(struct pv_device *device, const struct pv_event_state *subject)
{
	struct pv_sleeper *sleeper;

	pthread_mutex_lock(&device->lock);
	for (sleeper = device->sleepers; sleeper && sleeper->subject;)
		sleeper = sleeper->next;
	if (!sleeper && (sleeper = malloc(sizeof(*sleeper)))) {
		sleeper->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		if (sleeper->fd < 0) {
			free(sleeper);
			sleeper = NULL;
		} else {
			sleeper->next = device->sleepers;
			device->sleepers = sleeper;
		}
	}
	if (sleeper)
		sleeper->subject = subject;
	pthread_mutex_unlock(&device->lock);
	return sleeper;
}

static inline void pv_remove_sleeper(struct pv_device *device, struct pv_sleeper *sleeper)
{
	pthread_mutex_lock(&device->lock);
	if (sleeper)
		sleeper->subject = NULL;
	pthread_mutex_unlock(&device->lock);
}

static inline void pv_free_sleepers(struct pv_device *device)
{
	for (struct pv_sleeper *sleeper; (sleeper = device->sleepers);) {
		device->sleepers = sleeper->next;
		close(sleeper->fd);
		free(sleeper);
	}
}

static inline void pv_note_async_event(struct pv_device *device, const struct ibv_async_event *event)
{
	struct pv_event kept = { .type = event->event_type };
	struct pv_event_state *event_state = NULL;

	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		event_state = event->element.cq->cq_context;
		kept.element = (uintptr_t)event->element.cq;
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		event_state = event->element.qp->qp_context;
		/* fall through */
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		kept.element = event->element.qp->qp_num;
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		kept.element = (uintptr_t)event->element.srq;
		break;
	case IBV_EVENT_WQ_FATAL:
		kept.element = event->element.wq->wq_num;
		break;
	case IBV_EVENT_DEVICE_FATAL:
		pv_store(device->gone, true);
		pv_wake_locked(device, NULL);
		break;
	default:
		kept.element = event->element.port_num;
	}
	device->events[device->events_read++ % PV_KEPT_EVENTS] = kept;
	device->events_taken += device->events_read - device->events_taken > PV_KEPT_EVENTS;
	pv_wake_locked(device, &device->event_state);
	if (event_state) {
		pv_store(event_state->fault, 1 + event->event_type);
		pv_wake_locked(device, event_state);
	}
}

static inline void pv_read_async_events(struct pv_device *device)
{
	struct pollfd ready = { .fd = device->context->async_fd, .events = POLLIN };
	struct ibv_async_event event;

	pthread_mutex_lock(&device->lock);
	while (poll(&ready, 1, 0) == 1) {
		if (device->verbs->ibv_get_async_event(device->context, &event)) {
			if (ready.revents & (POLLERR | POLLHUP | POLLNVAL) || errno == EIO)
				pv_store(device->gone, true);
			break;
		}
		pv_note_async_event(device, &event);
		device->verbs->ibv_ack_async_event(&event);
	}
	pthread_mutex_unlock(&device->lock);
}

static inline bool pv_take_async_event(struct pv_device *device, struct pv_event *event)
{
	bool taken;

	pv_read_async_events(device);
	pthread_mutex_lock(&device->lock);
	taken = device->events_taken != device->events_read;
	if (taken)
		*event = device->events[device->events_taken++ % PV_KEPT_EVENTS];
	pthread_mutex_unlock(&device->lock);
	return taken;
}

/* Reads one event, credits it to its CQ, and wakes the threads that sleep on that CQ.
 * Returns the CQ's event_state, for comparison only, if req_notify() had asked for the event. */
static inline const struct pv_event_state *pv_read_cq_event(struct pv_device *device, struct ibv_comp_channel *channel,
							const struct pv_sleeper *reader)
{
	struct pv_event_state *event_state;
	struct ibv_cq *cq;
	void *context;
	bool asked;

	if (device->verbs->ibv_get_cq_event(channel, &cq, &context))
		return NULL;
	event_state = context;
	pthread_mutex_lock(&device->lock);
	asked = event_state->asked;
	event_state->asked -= asked;
	event_state->events += asked;
	if (asked && event_state->channel) {
		pv_store(event_state->channel->events, event_state->channel->events + 1);
		pv_wake_locked(device, event_state->channel);
	}
	for (struct pv_sleeper *sleeper = device->sleepers; sleeper; sleeper = sleeper->next)
		if (sleeper->subject == event_state && sleeper != reader)
			eventfd_write(sleeper->fd, 1);
	pthread_mutex_unlock(&device->lock);
	device->verbs->ibv_ack_cq_events(cq, 1);
	return asked ? event_state : NULL;
}

static inline void pv_request_event(struct pv_device *device, struct pv_event_state *event_state)
{
	pthread_mutex_lock(&device->lock);
	event_state->asked += event_state->asked < UINT32_MAX;
	pthread_mutex_unlock(&device->lock);
}

static inline bool pv_claim_event(struct pv_device *device, struct pv_event_state *event_state)
{
	bool claimed;

	pthread_mutex_lock(&device->lock);
	claimed = event_state->events;
	event_state->events -= claimed;
	pthread_mutex_unlock(&device->lock);
	return claimed;
}

#endif
