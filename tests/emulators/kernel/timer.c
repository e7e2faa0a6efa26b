/* Timers, in one list by the time that they are due. */
#include "kernel.h"

static struct list timers = LIST_OF_NONE(timers);

uint64_t now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

void timer_stop(struct timer *timer)
{
	list_remove(&timer->link);
}

void timer_start(struct timer *timer, uint64_t nanoseconds, void (*expire)(struct timer *timer))
{
	struct list *place = &timers;

	timer_stop(timer);
	timer->due = now(CLOCK_MONOTONIC) + nanoseconds;
	timer->expire = expire;
	/* Short timers are the frequent ones, so the search starts among them. */
	while (place->next != &timers && OWNER(place->next, struct timer, link)->due <= timer->due)
		place = place->next;
	list_add(place->next, &timer->link);
}

int timers_run(void)
{
	uint64_t time = now(CLOCK_MONOTONIC);

	while (!list_is_empty(&timers)) {
		struct timer *first = OWNER(timers.next, struct timer, link);

		if (first->due > time)
			return MIN((first->due - time + MILLISECOND - 1) / MILLISECOND, INT32_MAX);
		timer_stop(first);
		first->expire(first);
	}
	return -1;
}
