/* A connection's queue pair, driven by its protocol. Nothing here needs the GIL.
 *
 * Each function changes the state under the link's lock, and no Python runs under that lock. So a signal handler, a
 * finalizer or another thread always finds the connection between two whole steps. */
#ifndef LINK_H
#define LINK_H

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
	SLOT_SIZE = (FRAME_SIZE + 7) / 8 * 8,
};

/* What every connection registers: 26 pages. All of it comes from the peer or is meant for it. */
struct link_memory {
	uint8_t receives[RECEIVES_1][SLOT_SIZE];
	uint8_t staging[FEW_PARTS][SLOT_SIZE];	/* also lends large messages that cannot be registered */
	uint64_t atomics[MOST_REQUESTS];
	uint8_t control[32][CONTROL_SIZE];
	uint8_t inline_frame[MOST_INLINE];
	uint8_t bounce[2936];			/* takes such messages */
};

enum link_status {
	LINK_DONE,
	/* Call link_wait(), and try again. */
	LINK_WAIT,
	LINK_WAIT_MESSAGE,
	LINK_WAIT_TURN,		/* another thread's call is in the way */
	/* The caller has something to do. */
	LINK_LARGE,
	LINK_TOO_SHORT,
	LINK_NO_STAGING,
	LINK_BROKEN,		/* move the QP to its error state, and call link_disconnected() */
	/* Errors. */
	LINK_FAILED,
	LINK_CLOSED,
	LINK_PEER_CLOSED,
	LINK_JAMMED,		/* the user's unsignaled requests fill the send queue */
	LINK_REENTERED,
	LINK_REFUSED,		/* a request is at fault; call->result says how */
};

enum link_failure {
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

/* One call of a connection's method. Zero it, and end it with link_leave(). */
struct call {
	enum link_status status;	/* of its last step, and so what it waits for */
	uint32_t seen;			/* link->changes at that step */
	int64_t timeout, deadline;	/* in nanoseconds; the second is 0 before its first wait */
	int64_t waiting_since;
	bool slept, late;
	bool holds;			/* a turn or a request */
	bool cramped;			/* no more staging is to be had */
	int result;
	uint32_t request;		/* 1 + the index of its request, or 0 */
};

/* A large message has its direction to itself. */
struct turn {
	const struct call *call;
	pthread_t thread;
};

/* The first message, as link_receive() saw it. */
struct first_message {
	uint64_t size, number, started;
	uint32_t fetches;
	uint32_t offered;	/* the bytes that a fetch may take now */
	bool committed;
};

enum request_state { REQUEST_FREE, REQUEST_PENDING, REQUEST_DONE, REQUEST_ABANDONED };

enum { CHANNEL_FD, CM_FD, TIMER_FD, READY_FD, NUM_FDS };

struct link {
	const pyverbs_api *api;
	pyverbs_queue *sends, *receives;
	pyverbs_cq *cq;
	struct link_memory *memory;
	uint32_t key, max_inline;
	bool confirms;		/* a request completes once it is sent, so an empty read must follow it */
	int fds[NUM_FDS];	/* the CQ's channel, and the three of the monitor */
	int64_t keepalive;

	pthread_mutex_t lock;	/* guards all that follows */
	pthread_cond_t changed;
	uint32_t contenders;
	uint32_t changes;
	bool closing, stopped, disconnected;
	bool deaf;		/* a frame was lost or refused, so those after it mean nothing */
	enum link_failure failure;
	pyverbs_wc failed_wc;
	int failed_result;

	struct turn sender, receiver;
	pyverbs_buffer slots[RECEIVES_0];
	uint16_t receives_posted, receives_reaped;
	pyverbs_buffer staging;
	uint16_t staging_slots, staged, staged_acked;
	uint16_t frames_posted, frames_signaled, frames_acked;
	bool jammed, crowded;	/* the send queue was full: for good, or for now */

	uint8_t requests[MOST_REQUESTS];
	pyverbs_wc *user_wcs;	/* a ring */
	size_t user_wcs_size, user_wcs_head, user_wcs_tail;

	int64_t spin, quiet_since;
	uint32_t sleepers;	/* on the channel: one thread, or any tasks */
	uint32_t followers;	/* threads that wait for `changed` meanwhile */
	bool armed, fired;	/* `fired`: a completion has come since it was armed */
	bool heard, awaited, suspect;
	int epoll;		/* -1 until fileno() is called */
	bool shown_ready;

	struct protocol protocol;
};

/* link.c. Set the first paragraph before link_init(). */
void link_init(struct link *link, uint64_t max_message_size);
void link_destroy(struct link *link);
void link_add_receives(struct link *link, const pyverbs_buffer *memory, uint32_t first);
bool link_add_staging(struct link *link, const pyverbs_buffer *memory);
void link_break(struct link *link, enum link_failure failure);
void link_disconnected(struct link *link);
void link_stop(struct link *link);
uint32_t link_take_returned(struct link *link);
void link_leave(struct link *link, struct call *call);

/* messages.c */
enum link_status link_send(struct link *link, struct call *call, const struct iovec *parts, uint64_t size);
enum link_status link_announce(struct link *link, struct call *call, uint64_t size);
enum link_status link_may_offer(struct link *link, struct call *call, uint32_t *loans);
enum link_status link_offer(struct link *link, struct call *call, const struct piece *piece);
enum link_status link_commit(struct link *link, struct call *call);
enum link_status link_receive(struct link *link, struct call *call, char *to, uint64_t room, bool exact,
			      struct first_message *first);
enum link_status link_fetch(struct link *link, struct call *call, uint64_t number, const pyverbs_buffer *to);
enum link_status link_take_large(struct link *link, struct call *call);
enum link_status link_fetching(struct link *link, struct call *call);
bool link_delivers(struct link *link, uint64_t number, struct first_message *first);
enum link_status link_close(struct link *link, struct call *call);

/* requests.c */
enum link_status link_request(struct link *link, struct call *call, const pyverbs_request *request, uint64_t *value);
enum link_status link_completion(struct link *link, struct call *call, pyverbs_wc *wc);

/* wait.c */
int64_t link_now(void);
bool link_wait(struct link *link, struct call *call);
bool link_spin(struct link *link, struct call *call);
bool link_begin_sleep(struct link *link, struct call *call);
void link_end_sleep(struct link *link);
void link_take_event(struct link *link);
bool link_ready(struct link *link, int *monitor);
int link_fileno(struct link *link);
bool link_tick(struct link *link, uint64_t *unused_staging);
void link_suspect(struct link *link);
void link_release_descriptors(struct link *link);

/* For these files only. All but the first need the lock. */

bool link_lock(struct link *link);	/* false in a forked child, where it may be held for ever */
void link_unlock(struct link *link);
enum link_status link_end_step(struct link *link, struct call *call, enum link_status status);	/* unlocks */
void link_changed(struct link *link);
void link_fail(struct link *link, enum link_failure failure);
void link_check(struct link *link, int result);
void link_progress(struct link *link);
void link_flush(struct link *link);
void link_repost(struct link *link, const uint8_t *slots, uint32_t count);
enum link_status link_post(struct link *link, pyverbs_request *requests, uint32_t count, bool confirm, int *refusal);
enum link_status link_post_frames(struct link *link, pyverbs_request *frames, uint32_t count, uint32_t staged);
enum link_status link_post_control(struct link *link, const uint8_t *frame, uint32_t size);
void link_show_readiness(struct link *link);

/* The top half of a wr_id says whose the request is. Any other value is the user's. */
enum { WR_RECEIVE = 0x7079c600, WR_FRAME, WR_FETCH, WR_REQUEST };

static inline uint64_t wr_id_of(uint32_t kind, uint16_t high, uint16_t low)
{
	return (uint64_t)kind << 32 | (uint32_t)high << 16 | low;
}

static inline pyverbs_buffer link_buffer(const struct link *link, const void *start, uint64_t length)
{
	return (pyverbs_buffer){ (uintptr_t)start, length, link->key };
}

/* What ends every call, or 0. */
static inline enum link_status link_obstacle(const struct link *link)
{
	return link->closing ? LINK_CLOSED : link->failure && !link->disconnected ? LINK_BROKEN : LINK_DONE;
}

/* What ends every call that needs the peer, or 0. */
static inline enum link_status link_peer_obstacle(const struct link *link)
{
	return link_obstacle(link) ?: link->protocol.peer_closed ? LINK_PEER_CLOSED :
	       link->failure ? LINK_FAILED : LINK_DONE;
}

static inline enum link_status link_waiting(const struct link *link, enum link_status status)
{
	return link->jammed ? LINK_JAMMED : status;
}

/* Reads for a withdrawn message are still in flight, perhaps into the buffer that the next one is for. */
static inline bool link_stale_fetches(const struct link *link)
{
	return link->protocol.fetches && !link->protocol.pulling && !link->failure;
}

#endif
