/* The adapter reads the values of the registers, so they are compared and left as they are. */
#include <dlfcn.h>
#include <pthread.h>
#include "../../preload/link.h"
#include "../doorbells.h"

bool doorbells_rung(void *page)
{
	static uint32_t seen[MOST_QPS];
	const struct doorbells *doorbells = page;

	return memcmp(seen, doorbells->send, sizeof(seen)) && memcpy(seen, doorbells->send, sizeof(seen));
}

static bool arms_a_cq(const struct doorbells *doorbells)
{
	uint32_t bits = 0;

	for (int i = 0; i < MOST_CQS; i++)
		bits |= doorbells->cq[i];
	return bits & CQ_ARM;
}

/* Hardware sees each store. Here a poll, which starts with this call, would overwrite the one that armed its CQ. */
int pthread_spin_lock(pthread_spinlock_t *spin)
{
	static int (*lock)(pthread_spinlock_t *);
	const struct doorbells *doorbells = link_doorbells();

	if (!lock)
		lock = dlsym(RTLD_NEXT, "pthread_spin_lock");
	int result = lock(spin);
	if (doorbells && arms_a_cq(doorbells))
		mock_step();
	return result;
}
