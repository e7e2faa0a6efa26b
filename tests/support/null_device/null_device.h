/* What the null device's files share. With NULL_HOOKS off, the hooks compile to nothing. */
#ifndef NULL_DEVICE_H
#define NULL_DEVICE_H

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <infiniband/verbs.h>

enum { NULL_DEVICES = 4, NULL_PORTS = 2, NULL_GIDS = 16, NULL_DEPTH = 4096, NULL_SGES = 16 };

struct null_port {
	struct ibv_port_attr attr;
	struct ibv_gid_entry gids[NULL_GIDS];	/* a zero GID is a hole */
};

struct null_device {
	struct ibv_device device;
	int num_ports;
	struct null_port ports[NULL_PORTS];
};

extern struct null_device null_devices[NULL_DEVICES];
extern int null_num_devices;
extern enum ibv_atomic_cap null_atomics;
extern uint32_t null_vendor;
extern const struct ibv_context_ops null_ops;

/* What some real provider does. hooks.py reads the names from here. */
enum null_quirk {
	NULL_TRUSTS_SIZES,
	NULL_SILENT_REFUSALS,
	NULL_SHARED_SLOT,
	NULL_ROUNDS_DEPTH_UP,
	NULL_NO_EMPTY_QUEUES,
	NULL_NO_COMPLETION_CHANNEL,
	NULL_QUERY_OMITS_STATE,
	NULL_QUERY_GIVES_PKEY,
	NULL_IGNORES_INLINE,
	NULL_NO_IMMEDIATE,
	NULL_READ_NEEDS_REMOTE_WRITE,
	NULL_REFUSES_POSTS_WHEN_BROKEN,
	NULL_REFUSES_KEY_0,
	NULL_BROKEN,	/* no quirk: every QP's connection has ended */
};

/* The top bit of a key says that peers may write to its region. */
#define NULL_REMOTE_WRITE_KEY (1u << 31)

#if NULL_HOOKS
int null_called(const char *verb);	/* notes the call; returns the errno to fail with, or 0 */
void null_modified(const struct ibv_qp_attr *attr, int mask);
void null_lock(void);
void null_unlock(void);
extern uint32_t null_quirks;
#define BEHAVES(quirk) (null_quirks >> NULL_##quirk & 1)
#else
#define BEHAVES(quirk) 0
#define null_called(verb) 0
#define null_modified(attr, mask) ((void)0)
#define null_lock() ((void)0)
#define null_unlock() ((void)0)
#endif

/* Opens each verb. `failure` is what it returns when told to fail, and may use `error`. */
#define VERB(failure) \
	do { \
		int error = null_called(__func__); \
		if (error) { \
			errno = error; \
			return failure; \
		} \
	} while (0)

/* Opens a verb that has no way to fail. */
#define INFALLIBLE_VERB() ((void)null_called(__func__))

#define UNUSED __attribute__((unused))

static inline void *null_refuse(int error)
{
	if (!BEHAVES(SILENT_REFUSALS))
		errno = error;
	return NULL;
}

/* Where a provider that trusts a value would write out of bounds. */
static inline void null_trust(uint32_t value, uint32_t most)
{
	if (BEHAVES(TRUSTS_SIZES) && value > most)
		abort();
}

/* Running out of memory is not what this device is there to test. */
static inline void *null_new(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		abort();
	return memory;
}

static inline uint32_t null_next_number(void)
{
	static uint32_t last = 16;

	return __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED);
}

#endif
