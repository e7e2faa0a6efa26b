/* What every part uses: errors, clocks, the lock, event queues and sockets.
 *
 * One lock guards everything in a process. Exported verbs take it; the functions that any of the
 * device's headers declare expect it held, unless they say otherwise. */
#ifndef SHM_BASE_H
#define SHM_BASE_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)

#define USEC INT64_C(1000)
#define MSEC INT64_C(1000000)
#define SECOND INT64_C(1000000000)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer) - offsetof(type, member)))
#define LOAD_RELAXED(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define STORE_RELAXED(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

/* A forked child starts with no objects, so each variable that records some is zeroed there. */
#define CLEAR_ON_FORK(variable) \
	static void clear_##variable(void) { memset(&variable, 0, sizeof(variable)); } \
	__attribute__((constructor)) static void guard_##variable(void) { pthread_atfork(NULL, NULL, clear_##variable); }

struct event {
	TAILQ_ENTRY(event) entry;
	void *subject;
	int type;
};

/* A queue whose `fd` is readable exactly while it holds an event. */
struct events {
	TAILQ_HEAD(, event) queue;
	_Atomic int fd;
	unsigned epoch;
};

extern unsigned epoch;	/* counts forks */

static inline void *fail_null(int error) { errno = error; return NULL; }
static inline int fail(int error) { return error ? errno = error : 0; }
static inline int fail_minus(int error) { return fail(error) ? -1 : 0; }

static inline int64_t clock_ns(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

/* lock.c. The lock nests, so that one verb can call another. */
int lock(void);
void unlock(void);
int lock_suspend(void);		/* lets go however deeply it is held, to call the program */
void lock_resume(int depth);
bool lock_wanted(void);		/* needs no lock */
void await_acks(const unsigned *unacked);
void acknowledge(unsigned *unacked, unsigned count);
static inline void unlock_scope(int *unused) { (void)unused; unlock(); }
#define LOCKED __attribute__((cleanup(unlock_scope), unused)) int locked_ = lock()

/* events.c */
int events_open(struct events *events);
void events_close(struct events *events);
void events_push(struct events *events, struct event *event);
void events_remove(struct events *events, struct event *event);
void events_post(struct events *events, void *subject, int type);
void events_drop(struct events *events, void *subject);
struct event *events_take(struct events *events);	/* call without the lock; holds it on success */

/* socket.c */
int socket_new(void);
int socket_bind(int fd, const char *name);
int socket_connect(int fd, const char *name);
int socket_accept(int listener);
pid_t socket_peer(int fd);
int socket_send_fd(int socket, int fd);
int socket_receive_fd(int socket);
uint32_t random32(void);

#pragma GCC visibility pop
#endif
