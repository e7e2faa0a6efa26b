/* A connection's queue pair, driven by its protocol. Nothing here needs the GIL.
 *
 * Each function changes the state under the connection's lock, and no Python runs under that lock. So a signal
 * handler, a finalizer or another thread always finds the connection between two whole steps. */
#ifndef CONN_H
#define CONN_H

#include "pyverbs_api.h"

#include <pthread.h>
#include <sys/uio.h>

#include "protocol.h"

#define FOREVER INT64_MAX

enum {
	MOST_FRAMES = 24,	/* posted, and not known to be complete */
	MOST_REQUESTS = 32,	/* one-sided, in flight */
	USER_REQUESTS = 64,	/* room for what the user posts on conn.qp */
	SEND_DEPTH = MOST_FRAMES + WINDOW + MOST_REQUESTS + USER_REQUESTS,
	MOST_INLINE = 128,
	SLOT_SIZE = (FRAME_SIZE + 63) / 64 * 64,	/* whole cache lines */
};

/* What every connection registers: 26 pages. All of it comes from the peer or is meant for it. */
struct conn_memory {
	uint8_t receives[RECEIVES_1][SLOT_SIZE];
	uint8_t staging[FEW_PARTS][SLOT_SIZE];	/* also offers large messages that cannot be registered */
	uint64_t atomics[MOST_REQUESTS];
	uint8_t control[32][CONTROL_SIZE];
	uint8_t inline_frame[MOST_INLINE];
	uint8_t bounce[1536];			/* takes such messages */
};

enum conn_status {
	CONN_DONE,
	/* Call conn_wait(), and try again. */
	CONN_WAIT,
	CONN_WAIT_MESSAGE,
	CONN_WAIT_TURN,		/* another thread's call is in the way */
	/* The caller has something to do. */
	CONN_LARGE,
	CONN_TOO_SHORT,
	CONN_NO_STAGING,
	CONN_BROKEN,		/* move the QP to its error state, and call conn_disconnected() */
	/* Errors. */
	CONN_FAILED,
	CONN_CLOSED,
	CONN_PEER_CLOSED,
	CONN_FULL_UNSIGNALED,		/* the user's unsignaled requests fill the send queue */
	CONN_REENTERED,
	CONN_REFUSED,		/* a request is at fault; call->result says how */
};

enum conn_failure {
	HEALTHY,
	FAILED_PROTOCOL,	/* see protocol.fault */
	FAILED_COMPLETION,	/* see failed_wc */
	FAILED_VERB,		/* see failed_result */
	FAILED_STRAY_RECEIVE,
	FAILED_STRAY_POLL,
	FAILED_NO_MEMORY,
	FAILED_DISCONNECTED,
	FAILED_DEVICE_REMOVED,
	FAILED_ABANDONED,
};

/* One call of a connection's method. Zero it, and end it with conn_leave(). */
struct call {
	enum conn_status status;	/* of its last step, and so what it waits for */
	uint32_t seen;			/* conn->changes at that step */
	int64_t timeout, deadline;	/* in nanoseconds; the second is 0 before its first wait */
	int64_t waiting_since;
	bool slept, late;
	bool holds;			/* a turn or a request */
	bool staging_refused;			/* no more staging is to be had */
	int result;
	uint32_t request;		/* 1 + the index of its request, or 0 */
};

/* A large message has its direction to itself. */
struct turn {
	const struct call *call;
	pthread_t thread;
};

/* The first message, as conn_receive() saw it. */
struct first_message {
	uint64_t size, number, started;
	uint32_t fetches;
	uint32_t offered;	/* the bytes that a fetch may take now */
	bool committed;
};

enum request_state { REQUEST_FREE, REQUEST_PENDING, REQUEST_DONE, REQUEST_ABANDONED };

enum { CHANNEL_FD, CM_FD, TIMER_FD, READY_FD, NUM_FDS };

struct conn {
	const pyverbs_api *api;
	pyverbs_queue *sends, *receives;
	pyverbs_cq *cq;
	struct conn_memory *memory;
	uint32_t key, max_inline;
	bool completes_when_sent;	/* so an empty read follows a request that must have arrived */
	int fds[NUM_FDS];	/* the CQ's channel, and the three of the monitor */
	int64_t keepalive;

	pthread_mutex_t lock;	/* guards all that follows */
	pthread_cond_t changed;
	uint32_t contenders;
	uint32_t changes;
	bool closing, stopped, disconnected;
	bool discarding;		/* a frame was lost or refused, so those after it mean nothing */
	enum conn_failure failure;
	pyverbs_wc failed_wc;
	int failed_result;

	struct turn sender, receiver;
	pyverbs_buffer slots[RECEIVES_0];
	uint16_t receives_posted, receives_reaped;
	struct message taken;	/* the last, until its slots are posted again */
	pyverbs_buffer staging;
	uint16_t staging_slots, staged, staged_acked;
	uint16_t frames_posted, frames_signaled, frames_acked;
	bool sq_unsignaled, sq_full;	/* the send queue was full: for good, or for now */

	uint8_t requests[MOST_REQUESTS];
	pyverbs_wc *user_wcs;	/* a ring */
	size_t user_wcs_size, user_wcs_head, user_wcs_tail;

	int64_t spin, quiet_since;
	uint32_t sleepers;	/* on the channel: one thread, or any tasks */
	uint32_t followers;	/* threads that wait for `changed` meanwhile */
	bool armed, fired;	/* `fired`: a completion has come since it was armed */
	bool active, awaited, must_probe;
	int epoll;		/* -1 until fileno() is called */
	bool shown_ready;

	struct protocol protocol;
};

/* conn.c. Set the first paragraph before conn_init(). */
void conn_init(struct conn *conn, uint64_t max_message_size);
void conn_destroy(struct conn *conn);
void conn_add_receives(struct conn *conn, const pyverbs_buffer *memory, uint32_t first);
bool conn_add_staging(struct conn *conn, const pyverbs_buffer *memory);
void conn_break(struct conn *conn, enum conn_failure failure);
void conn_disconnected(struct conn *conn);
void conn_stop(struct conn *conn);
uint32_t conn_count_taken(struct conn *conn);
void conn_leave(struct conn *conn, struct call *call);

/* messages.c */
enum conn_status conn_send(struct conn *conn, struct call *call, const struct iovec *parts, uint64_t size);
enum conn_status conn_announce(struct conn *conn, struct call *call, uint64_t size);
enum conn_status conn_may_offer(struct conn *conn, struct call *call, uint32_t *offers_out);
enum conn_status conn_offer(struct conn *conn, struct call *call, const struct piece *piece);
enum conn_status conn_commit(struct conn *conn, struct call *call);
enum conn_status conn_receive(struct conn *conn, struct call *call, char *to, uint64_t room, bool exact,
			      struct first_message *first);
enum conn_status conn_fetch(struct conn *conn, struct call *call, uint64_t number, const pyverbs_buffer *to);
enum conn_status conn_take_large(struct conn *conn, struct call *call);
enum conn_status conn_fetching(struct conn *conn, struct call *call);
bool conn_delivers(struct conn *conn, uint64_t number, struct first_message *first);
enum conn_status conn_close(struct conn *conn, struct call *call);

/* requests.c */
enum conn_status conn_request(struct conn *conn, struct call *call, const pyverbs_request *request, uint64_t *value);
enum conn_status conn_completion(struct conn *conn, struct call *call, pyverbs_wc *wc);

/* wait.c */
int64_t conn_now(void);
bool conn_wait(struct conn *conn, struct call *call);
bool conn_spin(struct conn *conn, struct call *call);
bool conn_begin_sleep(struct conn *conn, struct call *call);
void conn_end_sleep(struct conn *conn);
void conn_take_event(struct conn *conn);
bool conn_ready(struct conn *conn, int *monitor);
int conn_fileno(struct conn *conn);
bool conn_tick(struct conn *conn, uint64_t *unused_staging);
void conn_force_probe(struct conn *conn);
void conn_release_descriptors(struct conn *conn);

/* For these files only. All but the first need the lock. */

bool conn_lock(struct conn *conn);	/* false in a forked child, where it may be held for ever */
void conn_unlock(struct conn *conn);
enum conn_status conn_end_step(struct conn *conn, struct call *call, enum conn_status status);	/* unlocks */
void conn_changed(struct conn *conn);
void conn_fail(struct conn *conn, enum conn_failure failure);
void conn_check(struct conn *conn, int result);
void conn_progress(struct conn *conn);
void conn_flush(struct conn *conn);
void conn_repost_taken(struct conn *conn);
enum conn_status conn_post(struct conn *conn, pyverbs_request *requests, uint32_t count, bool confirm, int *refusal);
enum conn_status conn_post_frames(struct conn *conn, pyverbs_request *frames, uint32_t count, uint32_t staged);
enum conn_status conn_post_control(struct conn *conn, const uint8_t *frame, uint32_t size);
void conn_show_readiness(struct conn *conn);

/* The top half of a wr_id says whose the request is. Any other value is the user's. */
enum { WR_RECEIVE = 0x7079c600, WR_FRAME, WR_FETCH, WR_REQUEST };

static inline uint64_t wr_id_of(uint32_t kind, uint16_t high, uint16_t low)
{
	return (uint64_t)kind << 32 | (uint32_t)high << 16 | low;
}

static inline pyverbs_buffer conn_buffer(const struct conn *conn, const void *start, uint64_t length)
{
	return (pyverbs_buffer){ (uintptr_t)start, length, conn->key };
}

/* What ends every call, or 0. */
static inline enum conn_status conn_obstacle(const struct conn *conn)
{
	return conn->closing ? CONN_CLOSED : conn->failure && !conn->disconnected ? CONN_BROKEN : CONN_DONE;
}

/* What ends every call that needs the peer, or 0. */
static inline enum conn_status conn_peer_obstacle(const struct conn *conn)
{
	return conn_obstacle(conn) ?: conn->protocol.peer_closed ? CONN_PEER_CLOSED :
	       conn->failure ? CONN_FAILED : CONN_DONE;
}

static inline enum conn_status conn_waiting(const struct conn *conn, enum conn_status status)
{
	return conn->sq_unsignaled ? CONN_FULL_UNSIGNALED : status;
}

/* Reads for a withdrawn message are still in flight, perhaps into the buffer that the next one is for. */
static inline bool conn_stale_fetches(const struct conn *conn)
{
	return conn->protocol.fetches && !conn->protocol.pulling && !conn->failure;
}

#endif
