/* Who moves the packets: a thread that polls a CQ, or else the progress thread.
 *
 * While the program polls, peers ring no doorbell and the thread only looks in once a tick, in case
 * the polling stops. Otherwise the thread sleeps until a doorbell, a hang-up or a deadline. */
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "memory/memory.h"
#include "transport/transport.h"

#define TICK_MS 1
#define SPIN (50 * USEC)
#define DOORBELL_AFTER (10 * USEC)
#define POLLS_BEFORE_SLEEP 16	/* a program that arms a CQ still drains it before it sleeps */

static struct {
	pthread_t thread;
	bool running, stopping, ticking;
	int epoll;
	struct watch listener, timer, **watches;	/* by descriptor */
	int watch_slots;
	_Atomic unsigned polls;
	unsigned polls_when_armed, idle_polls;
} engine;

struct node self;
CLEAR_ON_FORK(self)

/* On failure the descriptor is closed. */
int watch_add(struct watch *watch, int fd, void (*ready)(struct watch *))
{
	int error = 0;

	*watch = (struct watch){ -1, ready };
	if (fd < 0)
		return errno;
	if (fd >= engine.watch_slots) {
		int slots = 2 * fd + 64;
		struct watch **grown = reallocarray(engine.watches, slots, sizeof(*grown));

		if (grown) {
			memset(grown + engine.watch_slots, 0, (slots - engine.watch_slots) * sizeof(*grown));
			engine.watches = grown;
			engine.watch_slots = slots;
		} else {
			error = ENOMEM;
		}
	}
	/* Edge-triggered: a socket that is not connected yet reports a hang-up for ever. */
	if (!error && epoll_ctl(engine.epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN | EPOLLET, { .fd = fd } }))
		error = errno;
	if (error) {
		close(fd);
		return fail(error);
	}
	watch->fd = fd;
	engine.watches[fd] = watch;
	return 0;
}

void watch_close(struct watch *watch)
{
	if (watch->fd < 0)
		return;
	epoll_ctl(engine.epoll, EPOLL_CTL_DEL, watch->fd, NULL);
	engine.watches[watch->fd] = NULL;
	close(watch->fd);
	watch->fd = -1;
}

void timer_at(int64_t due)
{
	struct itimerspec when = { .it_value = { due / SECOND, due % SECOND } };

	if (self.timer_due && self.timer_due <= due)
		return;
	self.timer_due = due;
	timerfd_settime(engine.timer.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void timer_ready(struct watch *watch)
{
	uint64_t expirations;

	if (read(watch->fd, &expirations, sizeof(expirations)) < 0)
		return;
	self.timer_due = 0;
	progress();
	check_deadlines();
}

bool progress(void)
{
	struct qp *qp, *next;
	bool moved = false;

	for (struct link *link = self.links; link; link = link->next)
		if (link->rings)
			moved |= link->initiator ? take_responses(link) : serve_requests(link);
	for (qp = TAILQ_FIRST(&self.busy); qp; qp = next) {
		next = TAILQ_NEXT(qp, entry);
		moved |= requester_run(qp);
	}
	/* QPs that share a full ring take turns. */
	if (moved && (qp = TAILQ_FIRST(&self.busy))) {
		TAILQ_REMOVE(&self.busy, qp, entry);
		TAILQ_INSERT_TAIL(&self.busy, qp, entry);
	}
	return moved;
}

static void want_doorbells(bool wanted)
{
	for (struct link *link = self.links; link; link = link->next)
		if (link->rings && link->in->reader_asleep != wanted)
			link->in->reader_asleep = wanted;
}

/* Wakes peers that have left our packets unread for `delay`, sooner than their tick would. */
static void ring_late_readers(int64_t delay)
{
	for (struct link *link = self.links; link; link = link->next) {
		uint32_t tail;

		if (!link->rings || !(link->initiator || link->blocked) || (tail = link->out->tail) == link->head)
			continue;
		if (tail != link->unread_tail || !link->unread_since) {
			link->unread_tail = tail;
			link->unread_since = now_ns();
		}
		if (now_ns() - link->unread_since >= delay) {
			link->unread_since = INT64_MAX;
			ring_doorbell(link);
		}
	}
}

void engine_poll(void)
{
	STORE_RELAXED(engine.polls, LOAD_RELAXED(engine.polls) + 1);
	if (progress())
		engine.idle_polls = 0;
}

bool engine_idle_poll(void)
{
	if (++engine.idle_polls % 16 == 0)
		ring_late_readers(DOORBELL_AFTER);
	return engine.idle_polls % 256 == 0 || self.peer_cpu == sched_getcpu();
}

void engine_expect_sleep(void)
{
	engine.polls_when_armed = engine.polls;
	want_doorbells(true);
	progress();
	ring_late_readers(0);
}

/* For work that was cut short to release the lock, and that no doorbell would resume. */
void engine_continue(void)
{
	if (!engine.ticking && !pthread_equal(pthread_self(), engine.thread))
		timer_at(now_ns() + SPIN);
}

/* Runs without the lock: only this thread frees links. */
static bool spin_for_packets(unsigned polls)
{
	for (int64_t end = now_ns() + SPIN; LOAD_RELAXED(engine.polls) == polls && now_ns() < end;)
		for (struct link *link = self.links; link; link = link->next)
			if (link->rings && ring_has_packets(link))
				return true;
	return false;
}

static bool any_link_blocked(void)
{
	struct link *link = self.links;

	while (link && !(link->blocked && !link->broken))
		link = link->next;
	return link;
}

static void *run(void *unused)
{
	struct epoll_event events[32];
	unsigned polls = 0, rest = 0, backoff = 0;
	int64_t streaming_until = 0;

	unblock_faults();
	for (int count = 0;;) {
		int timeout = 0;
		bool moved, polled, same_cpu, spin = false;

		lock();
		for (int i = 0; i < count; i++) {
			struct watch *watch = engine.watches[events[i].data.fd];

			if (watch)
				watch->ready(watch);
		}
		if (engine.stopping) {
			unlock();
			return unused;
		}
		moved = progress();
		polled = engine.polls != polls && engine.polls - engine.polls_when_armed > POLLS_BEFORE_SLEEP;
		polls = engine.polls;
		engine.ticking = polled;
		same_cpu = self.peer_cpu == sched_getcpu();
		if (moved && any_link_blocked())
			streaming_until = now_ns() + SPIN;
		if (polled) {
			want_doorbells(false);
			timeout = TICK_MS;
		} else if (!same_cpu && now_ns() < streaming_until) {
			want_doorbells(false);
		} else if (!same_cpu && moved && !rest) {
			want_doorbells(false);
			spin = true;
		} else {
			rest -= moved && rest;
			want_doorbells(true);
			timeout = progress() ? 0 : -1;
		}
		unlock();
		if (spin) {
			/* A spin that finds nothing may be keeping the program off its core: do it less. */
			backoff = spin_for_packets(polls) ? 0 : MIN(2 * backoff + 1, 63);
			rest = backoff / 2;
		}
		if (!timeout && lock_wanted())
			sched_yield();
		count = epoll_wait(engine.epoll, events, ARRAY_SIZE(events), timeout);
	}
}

/* Closes without epoll_ctl or shutdown, which in a forked child would reach the parent's sockets. */
static void close_descriptors(void)
{
	for (int fd = 0; fd < engine.watch_slots; fd++)
		if (engine.watches[fd])
			close(fd);
	close(engine.epoll);
	free(engine.watches);
	memset(&engine, 0, sizeof(engine));
}

static void forget_engine(void)
{
	if (engine.running)
		close_descriptors();
}

__attribute__((constructor)) static void guard_engine(void)
{
	pthread_atfork(NULL, NULL, forget_engine);
}

int engine_start(void)
{
	sigset_t all, before;
	int error;

	if (engine.running)
		return 0;
	engine.epoll = epoll_create1(EPOLL_CLOEXEC);
	if (engine.epoll < 0)
		return errno;
	TAILQ_INIT(&self.busy);
	self.timer_due = 0;
	self.watching = false;
	error = watch_add(&engine.timer, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), timer_ready);
	if (!error)
		error = node_listen(&engine.listener);
	if (!error) {
		sigfillset(&all);
		pthread_sigmask(SIG_SETMASK, &all, &before);
		error = pthread_create(&engine.thread, NULL, run, NULL);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
	if (error) {
		close_descriptors();
		return error;
	}
	pthread_setname_np(engine.thread, "shm0");
	engine.running = true;
	return 0;
}

/* Lets peers tell an exit from a kill, even those whose links are still waiting to be accepted. */
__attribute__((destructor)) static void announce_exit(void)
{
	LOCKED;

	if (engine.running)
		engine.listener.ready(&engine.listener);
	for (struct link *link = self.links; link; link = link->next)
		link_leave(link);
}

void engine_stop(void)
{
	lock();
	if (engine.running) {
		engine.stopping = true;
		timer_at(1);
		unlock();
		pthread_join(engine.thread, NULL);
		lock();
		announce_exit();
		while (self.links)
			link_free(self.links);
		close_descriptors();
	}
	unlock();
}

