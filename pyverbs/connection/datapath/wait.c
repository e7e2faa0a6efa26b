/* Waiting for a connection: in a thread, in an event loop, or on its descriptor.
 *
 * Whoever sleeps on the CQ's channel has armed the CQ and polled it, and nobody else takes an event meanwhile. So each
 * completion wakes the sleeper, whichever thread reaps it. A failure does too, since it flushes the receives. */
#include "conn.h"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <unistd.h>

#define SECOND 1000000000
#define SLICE (SECOND / 10)	/* a signal that another thread took, or that came in a spin, interrupts nothing */

static int64_t earlier(int64_t a, int64_t b) { return a < b ? a : b; }
static struct timespec timespec_of(int64_t time) { return (struct timespec){ time / SECOND, time % SECOND }; }

int64_t conn_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * SECOND + now.tv_nsec;
}

/* Whether a receive that does not wait would get anywhere, or raise. */
static bool readable(struct conn *conn)
{
	const struct message *message = protocol_first(&conn->protocol);

	if (conn->closing || conn->failure || conn->sq_unsignaled)
		return true;
	if (conn->receiver.call || conn_stale_fetches(conn))
		return false;
	if (!message)
		return conn->protocol.peer_closed;
	return !message->number || message->committed || !conn->protocol.pulling ||
	       protocol_next_piece(&conn->protocol);
}

static bool may_go_on(struct conn *conn, const struct call *call)
{
	if (call->status == CONN_WAIT_MESSAGE)
		return readable(conn) || conn->receiver.call;
	return conn->changes != call->seen;
}

/* Completions of qp.transfer() make room in the send queue unseen, so whoever found it full looks again. */
static void recheck_room(struct conn *conn)
{
	if (conn->sq_full)
		conn_changed(conn);
	conn->sq_full = false;
}

static void arm(struct conn *conn)
{
	conn_check(conn, conn->api->arm(conn->cq));
	conn->armed = true;
	conn->fired = false;
	recheck_room(conn);
	conn_progress(conn);
}

static void take_event(struct conn *conn)
{
	conn->api->take_event(conn->cq);
	conn->armed = false;
	recheck_room(conn);
}

/* Polls until `end`, and lets other threads in meanwhile. Returns the time at which it stopped. */
static int64_t spin_until(struct conn *conn, const struct call *call, int64_t now, int64_t end)
{
	for (;; now = conn_now()) {
		conn_progress(conn);
		if (may_go_on(conn, call) || now >= end)
			return now;
		if (__atomic_load_n(&conn->contenders, __ATOMIC_RELAXED)) {
			conn_unlock(conn);
			sched_yield();
			pthread_mutex_lock(&conn->lock);
		}
	}
}

/* Returns whether the monitor has news, or a signal came. */
static bool sleep_on_descriptors(struct conn *conn, int64_t span)
{
	const struct timespec limit = timespec_of(span);
	struct pollfd fds[READY_FD];
	int count;

	for (int i = 0; i < READY_FD; i++)
		fds[i] = (struct pollfd){ .fd = conn->fds[i], .events = POLLIN };
	conn->sleepers++;
	conn_unlock(conn);
	count = ppoll(fds, READY_FD, &limit, NULL);
	pthread_mutex_lock(&conn->lock);
	conn->sleepers--;
	pthread_cond_broadcast(&conn->changed);
	if (fds[CHANNEL_FD].revents && !conn->sleepers)
		take_event(conn);
	conn_check(conn, conn->api->state(conn->sends));
	conn_progress(conn);
	return count < 0 || fds[CM_FD].revents || fds[TIMER_FD].revents;
}

static void follow(struct conn *conn, int64_t end)
{
	const struct timespec limit = timespec_of(end);

	if (conn->epoll >= 0)
		conn_show_readiness(conn);
	conn->followers++;
	pthread_cond_timedwait(&conn->changed, &conn->lock, &limit);
	conn->followers--;
}

/* Waits until the call may go on, for at most a slice of time. Returns whether the monitor needs serving. */
bool conn_wait(struct conn *conn, struct call *call)
{
	const bool polls = call->status != CONN_WAIT_TURN;
	int64_t now = conn_now(), end;
	bool monitor_ready = false, looked = false;

	if (!conn_lock(conn))
		return false;
	if (!call->deadline)
		call->deadline = call->timeout > FOREVER - now ? FOREVER : now + call->timeout;
	if (!call->slept)
		call->waiting_since = now;
	end = earlier(call->deadline, now + SLICE);
	conn->awaited = true;
	if (polls)
		now = spin_until(conn, call, now, earlier(end, call->waiting_since + conn->spin));
	while (!monitor_ready && !may_go_on(conn, call) && (now < end || !looked)) {
		if (now < end && (conn->sleepers || !polls)) {
			follow(conn, end);
		} else if (now < end && !conn->armed) {
			arm(conn);
			continue;
		} else if (!conn->stopped) {
			monitor_ready = sleep_on_descriptors(conn, now < end ? end - now : 0);
			looked = true;
		} else {
			break;
		}
		call->slept = true;
		now = conn_now();
	}
	call->late = now >= call->deadline;
	if (call->slept && (may_go_on(conn, call) || call->late)) {
		const int64_t waited = may_go_on(conn, call) ? now - call->waiting_since : FOREVER;

		conn->spin = conn->api->next_spin(conn->spin, waited);
		call->slept = false;
	}
	conn_unlock(conn);
	return monitor_ready;
}

/* Waits for the thread that sleeps on them, which the failure has woken. */
void conn_release_descriptors(struct conn *conn)
{
	const int64_t end = conn_now() + 2 * SLICE;

	if (!conn_lock(conn))
		return;
	while (conn->sleepers && conn_now() < end)
		follow(conn, end);
	if (conn->epoll >= 0) {
		for (int i = 0; i < NUM_FDS; i++)	/* a forked child's copy would keep it readable */
			epoll_ctl(conn->epoll, EPOLL_CTL_DEL, conn->fds[i], NULL);
		close(conn->epoll);
	}
	conn->epoll = -1;
	conn_unlock(conn);
}

/* For an event loop */

/* Polls as a wait does before it sleeps. Returns whether the call may go on. */
bool conn_spin(struct conn *conn, struct call *call)
{
	const int64_t now = conn_now();
	bool over;

	if (!conn_lock(conn))
		return true;
	spin_until(conn, call, now, now + conn->spin);
	over = may_go_on(conn, call);
	conn_unlock(conn);
	return over;
}

/* Returns false if the call may go on. Otherwise it sleeps on the channel, and then calls conn_end_sleep(). */
bool conn_begin_sleep(struct conn *conn, struct call *call)
{
	bool sleeps;

	if (!conn_lock(conn))
		return false;
	if (!conn->armed && !conn->stopped)
		arm(conn);
	sleeps = !may_go_on(conn, call);
	conn->sleepers += sleeps;
	conn_unlock(conn);
	return sleeps;
}

void conn_end_sleep(struct conn *conn)
{
	if (conn_lock(conn)) {
		conn->sleepers--;
		conn_unlock(conn);
	}
}

void conn_take_event(struct conn *conn)
{
	if (conn_lock(conn)) {
		take_event(conn);
		conn_progress(conn);
		conn_unlock(conn);
	}
}

/* For a selector */

/* Makes the epoll descriptor readable if a receive would get anywhere, and otherwise has the next completion do so. */
void conn_show_readiness(struct conn *conn)
{
	bool ready = readable(conn);

	if (!ready && !conn->sleepers && (conn->fired || !conn->armed)) {
		if (conn->armed)
			take_event(conn);
		arm(conn);
		ready = readable(conn);
	}
	if (ready != conn->shown_ready)
		epoll_ctl(conn->epoll, EPOLL_CTL_MOD, conn->fds[READY_FD],
			  &(struct epoll_event){ .events = ready ? EPOLLIN : 0 });
	conn->shown_ready = ready;
}

/* Returns the descriptor, a negative errno, or -EBADF if the connection is closed. */
int conn_fileno(struct conn *conn)
{
	int fd, error = 0;

	if (!conn_lock(conn))
		return -EBADF;
	if (conn->stopped) {
		error = EBADF;
	} else if (conn->epoll < 0) {
		fd = epoll_create1(EPOLL_CLOEXEC);
		error = fd < 0 ? errno : 0;
		for (int i = 0; i < NUM_FDS && !error; i++)
			if (epoll_ctl(fd, EPOLL_CTL_ADD, conn->fds[i],
				      &(struct epoll_event){ .events = i == READY_FD ? 0 : EPOLLIN }))
				error = errno;
		if (!error)
			conn->epoll = fd;
		else if (fd >= 0)
			close(fd);
	}
	fd = conn->epoll;
	conn_unlock(conn);
	return error ? -error : fd;
}

/* Whether a receive would get anywhere. If not, and `monitor` is set, serving that might change it. */
bool conn_ready(struct conn *conn, int *monitor)
{
	bool ready;

	*monitor = false;
	if (!conn_lock(conn))
		return true;
	conn_progress(conn);
	if (!readable(conn))
		*monitor = sleep_on_descriptors(conn, 0);
	ready = readable(conn);
	conn_unlock(conn);
	return ready;
}

/* For the monitor */

/* Probes a silent peer that somebody waits for. Returns whether somebody does. A quiet connection gives up its added
 * staging, whose address is then in `unused_staging`. */
bool conn_tick(struct conn *conn, uint64_t *unused_staging)
{
	const int64_t now = conn_now();
	bool awaited;

	*unused_staging = 0;
	if (!conn_lock(conn))
		return false;
	conn_progress(conn);
	awaited = conn->awaited || conn->sleepers || conn->followers || conn->epoll >= 0;
	if (conn->active)
		conn->quiet_since = now;
	if (awaited && !conn->failure && (conn->must_probe || now - conn->quiet_since + SLICE / 2 >= conn->keepalive)) {
		conn_check(conn, conn->api->probe(conn->sends));
		conn->quiet_since = now;
		conn->must_probe = false;
	}
	if (!conn->active && conn->protocol.revision && conn->staging_slots == CREDITS &&
	    conn->staged == conn->staged_acked) {
		*unused_staging = conn->staging.addr;
		conn->staging = conn_buffer(conn, conn->memory->staging, sizeof(conn->memory->staging));
		conn->staging_slots = FEW_PARTS;
	}
	conn->active = conn->awaited = false;
	conn_unlock(conn);
	return awaited;
}

/* The news of its peer's going may have been lost, so the next tick probes it. */
void conn_force_probe(struct conn *conn)
{
	if (conn_lock(conn)) {
		conn->must_probe = true;
		conn_unlock(conn);
	}
}
