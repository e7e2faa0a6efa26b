/* The process's one lock, and what becomes of it in a fork. */
#include "base/base.h"

unsigned epoch;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t acked = PTHREAD_COND_INITIALIZER;
static _Atomic unsigned waiters;
static _Thread_local struct { int depth, cancel_state; } mine;

int lock(void)
{
	if (mine.depth++)
		return 0;
	/* Programs cancel their event threads, and our system calls are cancellation points. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mine.cancel_state);
	if (!pthread_mutex_trylock(&mutex))
		return 0;
	waiters++;
	for (int64_t end = now_ns() + 3 * USEC; pthread_mutex_trylock(&mutex);)
		if (now_ns() > end) {
			pthread_mutex_lock(&mutex);
			break;
		}
	waiters--;
	return 0;
}

void unlock(void)
{
	if (--mine.depth)
		return;
	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(mine.cancel_state, NULL);
}

int lock_suspend(void)
{
	int depth = mine.depth;

	mine.depth = 1;
	unlock();
	return depth;
}

void lock_resume(int depth)
{
	lock();
	mine.depth = depth;
}

/* The mutex is unfair, so those who take it in a loop stand back when this is true. */
bool lock_wanted(void)
{
	return LOAD_RELAXED(waiters);
}

void await_acks(const unsigned *unacked)
{
	while (*unacked)
		pthread_cond_wait(&acked, &mutex);
}

void acknowledge(unsigned *unacked, unsigned count)
{
	*unacked -= MIN(count, *unacked);
	pthread_cond_broadcast(&acked);
}

static void before_fork(void)
{
	lock();
}

static void in_child(void)
{
	epoch++;
	waiters = 0;
	pthread_cond_init(&acked, NULL);
	unlock();
}

__attribute__((constructor)) static void guard_forks(void)
{
	pthread_atfork(before_fork, unlock, in_child);
}
