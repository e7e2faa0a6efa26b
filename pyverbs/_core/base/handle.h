/* The word that settles close() against use, and the outcomes of the fast path. */
#ifndef PV_HANDLE_H
#define PV_HANDLE_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define pv_load(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define pv_store(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define pv_unlikely(condition) __builtin_expect(!!(condition), 0)
#define pv_inline inline __attribute__((always_inline))
#define pv_noinline __attribute__((noinline, unused))

/* Negative, so that a count and an outcome can share a return value. */
enum pv_outcome {
	PV_OK = 0,
	PV_CLOSED = -1,
	PV_FORKED = -2,
	PV_PROVIDER = -3,	/* the provider refused the call */
	PV_NOT_READY = -4,	/* the QP's state allows no such request */
	PV_FULL = -5,
	PV_BAD_OPCODE = -6,
	PV_TOO_MANY_SGES = -7,
	PV_TOO_LONG = -8,
	PV_BAD_INLINE = -9,
	PV_UNKNOWN_KEY = -10,
	PV_OUT_OF_BOUNDS = -11,
	PV_READ_ONLY = -12,
	PV_BAD_ADDRESS = -13,	/* a UD request without a usable AH */
	PV_OVERRUN = -14,
	PV_DEVICE_GONE = -15,
	PV_TIMED_OUT = -16,
	PV_OTHER_CQ = -17,	/* the channel's event was for another CQ */
	PV_BAD_BIND = -18,	/* a bind without a usable window and region */
	PV_SHORT_ATOMIC = -19,
	PV_SCATTERED = -20,	/* the provider might copy to memory that the CPU cannot reach */
	PV_FULL_UNSIGNALED = -21,	/* full, or would be, of requests that give no completion */
	PV_NO_MEMORY = -22,
	PV_BAD_FLAG = -23,	/* a fence or a solicited event, on EFA */
	PV_CQ_FULL = -24,	/* of completions that only the device wants: see pv_take_cq_room() */
};

#define PV_CLOSING 0x80000000u

struct pv_handle {
	uint32_t callers;	/* PV_CLOSING, and the count of callers inside */
	uint32_t generation;	/* pv_generation when the object was made */
	pthread_mutex_t lock;	/* held while the object is destroyed */
	void *object;		/* NULL before creation and after destruction */
	const void *domain;	/* for what a request may name: its protection domain's keys */
	struct pv_link *uses;	/* and the queues that have named it: see datapath/uses.h */
};

/* Grows in the child of each fork, which disowns every inherited handle at once. */
static uint32_t pv_generation;

static inline void pv_forked(void) { pv_generation++; }
static inline int pv_watch_forks(void) { return pthread_atfork(NULL, NULL, pv_forked); }

static inline void pv_handle_init(struct pv_handle *handle)
{
	*handle = (struct pv_handle){ .generation = pv_generation, .lock = PTHREAD_MUTEX_INITIALIZER };
}

/* Ask before taking any lock: in a forked child it may be held for ever. */
static inline bool pv_inherited(const struct pv_handle *handle)
{
	return pv_unlikely(handle->generation != pv_generation);
}

static inline bool pv_closing(const struct pv_handle *handle)
{
	return pv_unlikely(pv_load(handle->callers) & PV_CLOSING);
}

static inline int pv_state(const struct pv_handle *handle)
{
	return pv_inherited(handle) ? PV_FORKED : pv_closing(handle) ? PV_CLOSED : PV_OK;
}

static inline void pv_leave(struct pv_handle *handle)
{
	__atomic_fetch_sub(&handle->callers, 1, __ATOMIC_RELEASE);
}

/* Keeps the object alive until pv_leave(). No Python may run in between: it could call close(). */
static inline int pv_enter(struct pv_handle *handle)
{
	int state = pv_state(handle);

	if (state)
		return state;
	errno = 0;	/* some providers refuse without setting it */
	if (__atomic_fetch_add(&handle->callers, 1, __ATOMIC_ACQUIRE) & PV_CLOSING) {
		pv_leave(handle);
		return PV_CLOSED;
	}
	return PV_OK;
}

/* Leaves, and gives a verb's result as an errno: they return one, its negative, or -1 with errno set. */
static inline int pv_finish(struct pv_handle *handle, long result)
{
	int error = result == -1 ? (errno ? errno : EINVAL) : result < 0 ? (int)-result : (int)result;

	pv_leave(handle);
	return error;
}

/* The same for a verb that creates the handle's object. */
static inline int pv_created(struct pv_handle *handle, void *object)
{
	handle->object = object;
	return pv_finish(handle, object ? 0 : -1);
}

static inline void pv_mark_closing(struct pv_handle *handle)
{
	__atomic_fetch_or(&handle->callers, PV_CLOSING, __ATOMIC_SEQ_CST);
}

/* After pv_mark_closing(): waits for the callers inside to leave. */
static inline void pv_wait_for_callers(struct pv_handle *handle)
{
	while (pv_load(handle->callers) != PV_CLOSING)
		nanosleep(&(struct timespec){ .tv_nsec = 20000 }, NULL);
}

static inline int64_t pv_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t pv_now(void) { return pv_clock(CLOCK_MONOTONIC); }

/* Right to a few milliseconds, and several times cheaper. */
static inline int64_t pv_roughly_now(void) { return pv_clock(CLOCK_MONOTONIC_COARSE); }

#endif
