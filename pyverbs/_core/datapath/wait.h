/* Waiting for completions and for their events. Needs no GIL.
 *
 * A wait returns 0 after each slice of time and after a signal, so that the caller can run Python's
 * signal handlers: a signal that another thread took, or that came while we spun, interrupts nothing. */
#ifndef PV_WAIT_H
#define PV_WAIT_H

#include "datapath/poll.h"

#define PV_FOREVER INT64_MAX
#define PV_SLICE_NS 100000000
#define PV_PROBING_SLICE_NS 1000000
#define PV_NAP_NS 200000	/* between polls, when no descriptor can wake us */

struct pv_wait {
	int64_t timeout, spin;	/* nanoseconds, or PV_FOREVER */
	int64_t started;	/* 0 at first: a wait that ends at once never reads the clock */
	int64_t slept_until;	/* when a sleep last ended with a completion */
};

static inline int64_t pv_min(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t pv_after(int64_t start, int64_t span)
{
	return span > PV_FOREVER - start ? PV_FOREVER : start + span;
}

static inline int64_t pv_slice_end(struct pv_wait *wait, int64_t now)
{
	if (!wait->started)
		wait->started = now;
	return pv_min(now + PV_SLICE_NS, pv_after(wait->started, wait->timeout));
}

static inline int pv_slice_over(const struct pv_wait *wait)
{
	return pv_now() >= pv_after(wait->started, wait->timeout) ? PV_TIMED_OUT : 0;
}

/* Sleeps until `end` or an event. Returns false when the slice is over.
 * `event` is set as by pv_read_cq_event(). */
static inline bool pv_sleep(struct pv_device *device, struct ibv_comp_channel *channel, struct pv_sleeper *sleeper,
			    int64_t end, const struct pv_event_state **event)
{
	struct pollfd fds[] = {
		{ .fd = channel ? channel->fd : -1, .events = POLLIN },
		{ .fd = device->context->async_fd, .events = POLLIN },
		{ .fd = sleeper ? sleeper->fd : -1, .events = POLLIN },
	};
	int64_t span = end - pv_now();
	eventfd_t ignored;

	*event = NULL;
	if (!channel || !sleeper)
		span = pv_min(span, PV_NAP_NS);
	if (ppoll(fds, 3, &(struct timespec){ .tv_nsec = span > 0 ? span : 0 }, NULL) < 0)
		return false;
	if (fds[0].revents)
		*event = pv_read_cq_event(device, channel, sleeper);
	if (fds[1].revents)
		pv_read_async_events(device);
	if (fds[2].revents)
		eventfd_read(sleeper->fd, &ignored);
	return span > 0;
}

/* What a wait is for: any completions, or one request. */
struct pv_wanted {
	struct ibv_wc *wcs;
	int max;
	struct pv_waiter *waiter;
};

static pv_noinline int pv_poll_wanted(struct pv_cq *cq, const struct pv_wanted *wanted)
{
	return wanted->waiter ? pv_poll_for(cq, wanted->waiter) : pv_poll(cq, wanted->wcs, wanted->max);
}

static inline int pv_sleep_for(struct pv_cq *cq, const struct pv_wanted *wanted, int64_t end)
{
	const struct pv_event_state *event;
	struct pv_sleeper *sleeper;
	struct ibv_comp_channel *channel;
	int count = pv_enter(cq->handle);

	if (count)
		return count;
	/* A wait for one request hands over no other completion, so it must leave the user's channel its events. */
	channel = wanted->waiter && cq->event_state.channel ? NULL : cq->cq->channel;
	sleeper = pv_add_sleeper(cq->device, &cq->event_state);
	for (bool awake = true; !count && awake;) {
		/* Armed before the poll, so a completion is either polled or announced. */
		if (channel && ibv_req_notify_cq(cq->cq, 0))
			end = pv_min(end, pv_now() + PV_NAP_NS);
		count = pv_poll_wanted(cq, wanted);
		if (!count) {
			awake = pv_sleep(cq->device, channel, sleeper, end, &event);
			count = pv_poll_wanted(cq, wanted);
		}
	}
	pv_remove_sleeper(cq->device, sleeper);
	pv_leave(cq->handle);
	return count;
}

/* Returns what the poll does, an outcome, or 0 to be called again. */
static pv_noinline int pv_wait_for(struct pv_cq *cq, const struct pv_wanted *wanted, struct pv_wait *wait)
{
	int count = pv_poll_wanted(cq, wanted);
	int64_t now, end, spin_end;

	if (count)
		return count;
	now = pv_now();
	end = pv_slice_end(wait, now);
	if (pv_load(cq->probes_waiting))
		end = pv_min(end, now + PV_PROBING_SLICE_NS);
	spin_end = pv_min(end, pv_after(wait->started, wait->spin));
	for (; !count && now < spin_end; now = pv_now())
		count = pv_poll_wanted(cq, wanted);
	if (!count && now < end && (count = pv_sleep_for(cq, wanted, end)))
		wait->slept_until = pv_now();
	return count ? count : pv_slice_over(wait);
}

/* `wcs` is as for pv_poll(). */
static inline int pv_wait_completions(struct pv_cq *cq, struct ibv_wc *wcs, int max, struct pv_wait *wait)
{
	return pv_wait_for(cq, &(struct pv_wanted){ .wcs = wcs, .max = max }, wait);
}

static inline int pv_wait_uncleared(struct pv_cq *cq, struct ibv_wc *wcs, int max, struct pv_wait *wait)
{
	int count;

	wcs[0] = (struct ibv_wc){ 0 };
	count = pv_wait_completions(cq, wcs, 1, wait);
	if (count < 1 || max == 1)
		return count;
	count = pv_poll_uncleared(cq, wcs + 1, max - 1);
	return count > 0 ? count + 1 : 1;
}

static inline int pv_wait_request(struct pv_cq *cq, struct pv_waiter *waiter, struct pv_wait *wait)
{
	return pv_wait_for(cq, &(struct pv_wanted){ .waiter = waiter }, wait);
}

/* Waits for the answer to req_notify(). Returns 1, an outcome, or 0 to be called again. */
static inline int pv_wait_event(struct pv_cq *cq, struct pv_wait *wait)
{
	int64_t end = pv_slice_end(wait, pv_now());
	const struct pv_event_state *event = NULL;
	struct pv_sleeper *sleeper;
	int result = pv_enter(cq->handle);

	if (result)
		return result;
	sleeper = pv_add_sleeper(cq->device, &cq->event_state);
	for (bool awake = true; !result;) {
		if (pv_closing(cq->handle))
			result = PV_CLOSED;
		else if (pv_claim_event(cq->device, &cq->event_state))
			result = 1;
		else if (event && event != &cq->event_state)
			result = PV_OTHER_CQ;
		else if (pv_load(cq->device->gone))
			result = PV_DEVICE_GONE;
		else if (pv_load(cq->event_state.fault))
			result = PV_OVERRUN;
		else if (!awake)
			break;
		else
			awake = pv_sleep(cq->device, cq->cq->channel, sleeper, end, &event);
	}
	pv_remove_sleeper(cq->device, sleeper);
	pv_leave(cq->handle);
	return result ? result : pv_slice_over(wait);
}

/* Waits until the channel `handle` has had more answers than `seen`, for whichever CQ. Returns as pv_wait_event() does.
 * `event` is the event_state of that CQ if this thread read the answer. */
static inline int pv_wait_any_event(struct pv_handle *handle, struct pv_device *device, struct pv_event_state *channel,
				    uint32_t seen, struct pv_wait *wait, const struct pv_event_state **event)
{
	int64_t end = pv_slice_end(wait, pv_now());
	struct pv_sleeper *sleeper;
	int result = pv_enter(handle);

	*event = NULL;
	if (result)
		return result;
	sleeper = pv_add_sleeper(device, channel);
	for (bool awake = true; !result;) {
		if (pv_closing(handle))
			result = PV_CLOSED;
		else if (pv_load(channel->events) != seen)
			result = 1;
		else if (pv_load(device->gone))
			result = PV_DEVICE_GONE;
		else if (!awake)
			break;
		else
			awake = pv_sleep(device, handle->object, sleeper, end, event);
	}
	pv_remove_sleeper(device, sleeper);
	pv_leave(handle);
	return result ? result : pv_slice_over(wait);
}

/* Waits for an asynchronous event of the context `handle`. Returns 1, an outcome, or 0 to be called again. */
static inline int pv_wait_async_event(struct pv_handle *handle, struct pv_device *device, struct pv_event *event,
				      struct pv_wait *wait)
{
	int64_t now = pv_now(), span = pv_slice_end(wait, now) - now;
	struct pv_sleeper *sleeper;
	int result = pv_enter(handle);
	eventfd_t ignored;

	if (result)
		return result;
	sleeper = pv_add_sleeper(device, &device->event_state);
	result = pv_take_async_event(device, event);
	if (!result && span > 0 && !pv_closing(handle) && !pv_load(device->gone)) {
		struct pollfd fds[] = {
			{ .fd = device->context->async_fd, .events = POLLIN },
			{ .fd = sleeper ? sleeper->fd : -1, .events = POLLIN },
		};

		if (ppoll(fds, 2, &(struct timespec){ .tv_nsec = span }, NULL) > 0 && fds[1].revents)
			eventfd_read(sleeper->fd, &ignored);
		result = pv_take_async_event(device, event);
	}
	pv_remove_sleeper(device, sleeper);
	pv_leave(handle);
	return result ? result : pv_load(device->gone) ? PV_DEVICE_GONE : pv_slice_over(wait);
}

#endif
