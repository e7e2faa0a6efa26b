/* Reading RDMA CM events, and calling on an id. Needs no GIL.
 *
 * An event is copied and acknowledged in one step, because destroying an id blocks until its events are
 * acknowledged. It names its id by a token, since the id may be gone, and its address reused, by the time
 * that Python looks. */
#ifndef PV_CM_H
#define PV_CM_H

#include "datapath/wait.h"

struct pv_cm_event {
	uintptr_t token;	/* of the id, or for a request of its listener */
	uintptr_t group;	/* what a multicast join was given as its context */
	int kind, status;
	struct rdma_conn_param conn;
	struct rdma_ud_param ud;
	uint8_t size;
	char data[256];
};

static inline void pv_cm_copy(struct pv_cm_event *copy, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *conn = &event->param.conn;

	copy->token = (uintptr_t)(event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->listen_id : event->id)->context;
	copy->kind = event->event;
	copy->status = event->status;
	copy->conn = *conn;
	copy->ud = event->param.ud;
	if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN || event->event == RDMA_CM_EVENT_MULTICAST_ERROR) {
		copy->group = (uintptr_t)conn->private_data;
	} else if (conn->private_data) {
		copy->size = conn->private_data_len;
		memcpy(copy->data, conn->private_data, copy->size);
	}
}

/* Returns 0, an errno (EAGAIN if there is no event) or an outcome.
 * The id of a connection request becomes the object of `spare`, a child of the channel, and gets `token`. */
static inline int pv_cm_read(const struct pv_cm *cm, struct pv_handle *channel, struct pv_handle *spare,
			     uintptr_t token, struct pv_cm_event *copy)
{
	struct rdma_cm_event *event;
	int error = pv_enter(channel);

	if (error)
		return error;
	if (!(error = pv_enter(spare))) {
		if (cm->rdma_get_cm_event(channel->object, &event)) {
			error = errno ? errno : EIO;
		} else {
			pv_cm_copy(copy, event);
			if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
				event->id->context = (void *)token;
				spare->object = event->id;
			}
			cm->rdma_ack_cm_event(event);
		}
		pv_leave(spare);
	}
	pv_leave(channel);
	return error;
}

/* Sleeps for a slice at most, until the channel or `waker` is readable. Returns 0 or an outcome. */
static inline int pv_cm_sleep(struct pv_handle *channel, int waker, struct pv_wait *wait)
{
	int64_t now = pv_now(), span = pv_slice_end(wait, now) - now;
	int result = span > 0 ? pv_enter(channel) : PV_TIMED_OUT;

	if (!result) {
		struct pollfd fds[] = {
			{ .fd = ((struct rdma_event_channel *)channel->object)->fd, .events = POLLIN },
			{ .fd = waker, .events = POLLIN },
		};

		ppoll(fds, 2, &(struct timespec){ .tv_nsec = span }, NULL);
		pv_leave(channel);
	}
	return result;
}

/* Calls on one id take turns: a migration changes the channel that the others write to. */
static inline int pv_cm_enter(struct pv_handle *id)
{
	int state = pv_enter(id);

	if (!state)
		pthread_mutex_lock(&id->lock);
	return state;
}

static inline int pv_cm_finish(struct pv_handle *id, int result)
{
	pthread_mutex_unlock(&id->lock);
	return pv_finish(id, result);
}

#endif
