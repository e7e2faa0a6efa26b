/* Waiting for a link: in a thread, in an event loop, or on its descriptor.
 *
 * Whoever sleeps on the CQ's channel has armed the CQ and polled it, and nobody else takes an event meanwhile. So each
 * completion wakes the sleeper, whichever thread reaps it. A failure does too, since it flushes the receives. */
#include "link.h"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <unistd.h>

#define SECOND 1000000000
#define SLICE (SECOND / 10)	/* a signal that another thread took, or that came in a spin, interrupts nothing */

static int64_t earlier(int64_t a, int64_t b) { return a < b ? a : b; }
static struct timespec timespec_of(int64_t time) { return (struct timespec){ time / SECOND, time % SECOND }; }

int64_t link_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * SECOND + now.tv_nsec;
}

/* Whether a receive that does not wait would get anywhere, or raise. */
static bool readable(struct link *link)
{
	const struct message *message = protocol_first(&link->protocol);

	if (link->closing || link->failure || link->jammed)
		return true;
	if (link->receiver.call || link_stale_fetches(link))
		return false;
	if (!message)
		return link->protocol.peer_closed;
	return !message->number || message->committed || !link->protocol.pulling ||
	       protocol_next_piece(&link->protocol);
}

static bool may_go_on(struct link *link, const struct call *call)
{
	if (call->status == LINK_WAIT_MESSAGE)
		return readable(link) || link->receiver.call;
	return link->changes != call->seen;
}

/* Completions of qp.transfer() make room in the send queue unseen, so whoever found it full looks again. */
static void recheck_room(struct link *link)
{
	if (link->crowded)
		link_changed(link);
	link->crowded = false;
}

static void arm(struct link *link)
{
	link_check(link, link->api->arm(link->cq));
	link->armed = true;
	link->fired = false;
	recheck_room(link);
	link_progress(link);
}

static void take_event(struct link *link)
{
	link->api->take_event(link->cq);
	link->armed = false;
	recheck_room(link);
}

/* Polls until `end`, and lets other threads in meanwhile. Returns the time at which it stopped. */
static int64_t spin_until(struct link *link, const struct call *call, int64_t now, int64_t end)
{
	for (;; now = link_now()) {
		link_progress(link);
		if (may_go_on(link, call) || now >= end)
			return now;
		if (__atomic_load_n(&link->contenders, __ATOMIC_RELAXED)) {
			link_unlock(link);
			sched_yield();
			pthread_mutex_lock(&link->lock);
		}
	}
}

/* Returns whether the monitor has news, or a signal came. */
static bool sleep_on_descriptors(struct link *link, int64_t span)
{
	const struct timespec limit = timespec_of(span);
	struct pollfd fds[READY_FD];
	int count;

	for (int i = 0; i < READY_FD; i++)
		fds[i] = (struct pollfd){ .fd = link->fds[i], .events = POLLIN };
	link->sleepers++;
	link_unlock(link);
	count = ppoll(fds, READY_FD, &limit, NULL);
	pthread_mutex_lock(&link->lock);
	link->sleepers--;
	pthread_cond_broadcast(&link->changed);
	if (fds[CHANNEL_FD].revents && !link->sleepers)
		take_event(link);
	link_check(link, link->api->state(link->sends));
	link_progress(link);
	return count < 0 || fds[CM_FD].revents || fds[TIMER_FD].revents;
}

static void follow(struct link *link, int64_t end)
{
	const struct timespec limit = timespec_of(end);

	if (link->epoll >= 0)
		link_show_readiness(link);
	link->followers++;
	pthread_cond_timedwait(&link->changed, &link->lock, &limit);
	link->followers--;
}

/* Waits until the call may go on, for at most a slice of time. Returns whether the monitor needs serving. */
bool link_wait(struct link *link, struct call *call)
{
	const bool polls = call->status != LINK_WAIT_TURN;
	int64_t now = link_now(), end;
	bool news = false, looked = false;

	if (!link_lock(link))
		return false;
	if (!call->deadline)
		call->deadline = call->timeout > FOREVER - now ? FOREVER : now + call->timeout;
	if (!call->slept)
		call->waiting_since = now;
	end = earlier(call->deadline, now + SLICE);
	link->awaited = true;
	if (polls)
		now = spin_until(link, call, now, earlier(end, call->waiting_since + link->spin));
	while (!news && !may_go_on(link, call) && (now < end || !looked)) {
		if (now < end && (link->sleepers || !polls)) {
			follow(link, end);
		} else if (now < end && !link->armed) {
			arm(link);
			continue;
		} else if (!link->stopped) {
			news = sleep_on_descriptors(link, now < end ? end - now : 0);
			looked = true;
		} else {
			break;
		}
		call->slept = true;
		now = link_now();
	}
	call->late = now >= call->deadline;
	if (call->slept && (may_go_on(link, call) || call->late)) {
		const int64_t waited = may_go_on(link, call) ? now - call->waiting_since : FOREVER;

		link->spin = link->api->next_spin(link->spin, waited);
		call->slept = false;
	}
	link_unlock(link);
	return news;
}

/* Waits for the thread that sleeps on them, which the failure has woken. */
void link_release_descriptors(struct link *link)
{
	const int64_t end = link_now() + 2 * SLICE;

	if (!link_lock(link))
		return;
	while (link->sleepers && link_now() < end)
		follow(link, end);
	if (link->epoll >= 0) {
		for (int i = 0; i < NUM_FDS; i++)	/* a forked child's copy would keep it readable */
			epoll_ctl(link->epoll, EPOLL_CTL_DEL, link->fds[i], NULL);
		close(link->epoll);
	}
	link->epoll = -1;
	link_unlock(link);
}

/* For an event loop */

/* Polls as a wait does before it sleeps. Returns whether the call may go on. */
bool link_spin(struct link *link, struct call *call)
{
	const int64_t now = link_now();
	bool over;

	if (!link_lock(link))
		return true;
	spin_until(link, call, now, now + link->spin);
	over = may_go_on(link, call);
	link_unlock(link);
	return over;
}

/* Returns false if the call may go on. Otherwise it sleeps on the channel, and then calls link_end_sleep(). */
bool link_begin_sleep(struct link *link, struct call *call)
{
	bool sleeps;

	if (!link_lock(link))
		return false;
	if (!link->armed && !link->stopped)
		arm(link);
	sleeps = !may_go_on(link, call);
	link->sleepers += sleeps;
	link_unlock(link);
	return sleeps;
}

void link_end_sleep(struct link *link)
{
	if (link_lock(link)) {
		link->sleepers--;
		link_unlock(link);
	}
}

void link_take_event(struct link *link)
{
	if (link_lock(link)) {
		take_event(link);
		link_progress(link);
		link_unlock(link);
	}
}

/* For a selector */

/* Makes the epoll descriptor readable if a receive would get anywhere, and otherwise has the next completion do so. */
void link_show_readiness(struct link *link)
{
	bool ready = readable(link);

	if (!ready && !link->sleepers && (link->fired || !link->armed)) {
		if (link->armed)
			take_event(link);
		arm(link);
		ready = readable(link);
	}
	if (ready != link->shown_ready)
		epoll_ctl(link->epoll, EPOLL_CTL_MOD, link->fds[READY_FD],
			  &(struct epoll_event){ .events = ready ? EPOLLIN : 0 });
	link->shown_ready = ready;
}

/* Returns the descriptor, a negative errno, or -EBADF if the link is closed. */
int link_fileno(struct link *link)
{
	int fd, error = 0;

	if (!link_lock(link))
		return -EBADF;
	if (link->stopped) {
		error = EBADF;
	} else if (link->epoll < 0) {
		fd = epoll_create1(EPOLL_CLOEXEC);
		error = fd < 0 ? errno : 0;
		for (int i = 0; i < NUM_FDS && !error; i++)
			if (epoll_ctl(fd, EPOLL_CTL_ADD, link->fds[i],
				      &(struct epoll_event){ .events = i == READY_FD ? 0 : EPOLLIN }))
				error = errno;
		if (!error)
			link->epoll = fd;
		else if (fd >= 0)
			close(fd);
	}
	fd = link->epoll;
	link_unlock(link);
	return error ? -error : fd;
}

/* Whether a receive would get anywhere. If not, and `monitor` is set, serving that might change it. */
bool link_ready(struct link *link, int *monitor)
{
	bool ready;

	*monitor = false;
	if (!link_lock(link))
		return true;
	link_progress(link);
	if (!readable(link))
		*monitor = sleep_on_descriptors(link, 0);
	ready = readable(link);
	link_unlock(link);
	return ready;
}

/* For the monitor */

/* Probes a silent peer that somebody waits for. Returns whether somebody does. A quiet link gives up its added
 * staging, whose address is then in `unused_staging`. */
bool link_tick(struct link *link, uint64_t *unused_staging)
{
	const int64_t now = link_now();
	bool awaited;

	*unused_staging = 0;
	if (!link_lock(link))
		return false;
	link_progress(link);
	awaited = link->awaited || link->sleepers || link->followers || link->epoll >= 0;
	if (link->heard)
		link->quiet_since = now;
	if (awaited && !link->failure && (link->suspect || now - link->quiet_since + SLICE / 2 >= link->keepalive)) {
		link_check(link, link->api->probe(link->sends));
		link->quiet_since = now;
		link->suspect = false;
	}
	if (!link->heard && link->protocol.revision && link->staging_slots == CREDITS &&
	    link->staged == link->staged_acked) {
		*unused_staging = link->staging.addr;
		link->staging = link_buffer(link, link->memory->staging, sizeof(link->memory->staging));
		link->staging_slots = FEW_PARTS;
	}
	link->heard = link->awaited = false;
	link_unlock(link);
	return awaited;
}

/* The news of its peer's going may have been lost, so the next tick probes it. */
void link_suspect(struct link *link)
{
	if (link_lock(link)) {
		link->suspect = true;
		link_unlock(link);
	}
}
