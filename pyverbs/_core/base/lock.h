/* The lock of a queue or a CQ. It is held for the length of one post or poll, so waiters spin and nobody is woken:
 * unlocking is a plain store, where a mutex needs a second atomic instruction. Zero is unlocked. */
#ifndef PV_LOCK_H
#define PV_LOCK_H

#include <sched.h>
#include "base/handle.h"

/* From glibc 2.32 on. Weak, so that a wheel built against an older one still finds it. */
extern char __libc_single_threaded __attribute__((weak));

struct pv_lock {
	int held;
};

static inline bool pv_try_lock(struct pv_lock *lock)
{
	return !__atomic_exchange_n(&lock->held, 1, __ATOMIC_ACQUIRE);
}

/* The holder may be in the kernel, or off its CPU and of a lower priority: hence the yields, and the naps. */
static pv_noinline void pv_wait_for_lock(struct pv_lock *lock)
{
	for (uint64_t tries = 0; pv_load(lock->held) || !pv_try_lock(lock); tries++) {
		if (tries > 1100)
			nanosleep(&(struct timespec){ .tv_nsec = 20000 }, NULL);
		else if (tries > 1000)
			sched_yield();
	}
}

static pv_inline void pv_spin_lock(struct pv_lock *lock)
{
	if (&__libc_single_threaded && __libc_single_threaded)
		__atomic_store_n(&lock->held, 1, __ATOMIC_RELAXED);
	else if (pv_unlikely(!pv_try_lock(lock)))
		pv_wait_for_lock(lock);
}

static pv_inline void pv_spin_unlock(struct pv_lock *lock) { pv_store(lock->held, 0); }

/* Posts and polls hold a lock instead of entering. After pv_mark_closing(): waits for the one in progress. */
static inline void pv_barrier(struct pv_lock *lock)
{
	pv_spin_lock(lock);
	pv_spin_unlock(lock);
}

#endif
