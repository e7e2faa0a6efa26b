/* Which queue uses which MR, AH or window.
 *
 * A post counts no references. It finds the queue's record of the object, which also has the bounds to check, and
 * notes its own sequence number there. When the object goes, hold.h visits those records and no other queue. */
#ifndef PV_USES_H
#define PV_USES_H

#include "datapath/queue.h"

#define PV_LEAST_USES 256

struct pv_use {
	struct pv_entry entry;	/* in the queue's table, by local key or by pv_handle_id() */
	struct pv_span span;
	uint32_t last;		/* in a ring: the sequence number of the newest request to name it */
	uint32_t count, over;	/* in a pool: the requests that have named it, and those of them that have completed */
	bool tagged;		/* a tag's memory is held until its SRQ is closed */
	struct pv_queue *queue;
	struct pv_link link;	/* in the object's list; once that has gone, in the queue's `held`; then in `released` */
	void *keep;		/* from then on: the Python object that it keeps alive */
};

static inline uint64_t pv_handle_id(const struct pv_handle *handle) { return (uintptr_t)handle | UINT64_C(1) << 63; }

/* From here on the queue's lock is held. This one holds the domain's too. */
static inline struct pv_use *pv_new_use(struct pv_queue *queue, const struct pv_handle *handle, uint64_t id)
{
	struct pv_use *use = malloc(sizeof(*use));

	if (use) {
		*use = (struct pv_use){ .queue = queue, .last = pv_load(queue->tail) - 1 };
		pv_hash_add(&queue->uses, &use->entry, id);
		pv_link_add((struct pv_link **)&handle->uses, &use->link);
	}
	return use;
}

static pv_inline struct pv_use *pv_find_use(const struct pv_queue *queue, uint64_t id)
{
	return (struct pv_use *)pv_hash_find(&queue->uses, id);
}

static pv_noinline int pv_first_use_of_key(struct pv_queue *queue, uint32_t key, struct pv_use **use)
{
	struct pv_region *region;

	pthread_mutex_lock(&queue->keys->lock);
	region = pv_region_by_key(queue->keys, key);
	if (region && (*use = pv_new_use(queue, region->handle, key)))
		(*use)->span = region->span;
	pthread_mutex_unlock(&queue->keys->lock);
	return !region ? PV_UNKNOWN_KEY : *use ? PV_OK : PV_NO_MEMORY;
}

static pv_inline int pv_use_key(struct pv_queue *queue, uint32_t key, struct pv_use **use)
{
	return (*use = pv_find_use(queue, key)) ? PV_OK : pv_first_use_of_key(queue, key, use);
}

/* For bytes that are copied during the post, whatever their key: their region stays until the post is over. */
static pv_noinline int pv_use_address(struct pv_queue *queue, uint64_t address, uint64_t length)
{
	struct pv_region *region;
	int outcome = PV_OK;

	pthread_mutex_lock(&queue->keys->lock);
	if (!(region = pv_region_by_address(queue->keys, address, length)))
		outcome = PV_OUT_OF_BOUNDS;
	else if (!pv_find_use(queue, pv_handle_id(region->handle)) &&
		 !pv_new_use(queue, region->handle, pv_handle_id(region->handle)))
		outcome = PV_NO_MEMORY;
	pthread_mutex_unlock(&queue->keys->lock);
	return outcome;
}

/* Returns NULL unless the object is open and of the queue's domain. It then stays for as long as the lock is held. */
static inline struct pv_use *pv_use_handle(struct pv_queue *queue, const struct pv_handle *handle)
{
	struct pv_use *use;

	if (!handle || pv_state(handle) || handle->domain != queue->keys)
		return NULL;
	if ((use = pv_find_use(queue, pv_handle_id(handle))))
		return use;
	pthread_mutex_lock(&queue->keys->lock);
	use = pv_closing(handle) ? NULL : pv_new_use(queue, handle, pv_handle_id(handle));
	pthread_mutex_unlock(&queue->keys->lock);
	return use;
}

/* A request that was then refused leaves `last` past the head, where it hides an earlier one. So that counts too. */
static inline bool pv_in_use(const struct pv_use *use)
{
	const struct pv_queue *queue = use->queue;
	uint32_t tail = pv_load(queue->tail);

	if (pv_pooled(queue))
		return use->tagged || use->count != pv_load(use->over);
	return queue->head != tail && use->last - tail <= queue->mask;
}

/* Keeps the table in proportion to the requests in flight, however many MRs the queue goes through. */
static pv_noinline void pv_forget_idle_uses(struct pv_queue *queue, bool all)
{
	pthread_mutex_lock(&queue->keys->lock);
	for (uint32_t i = 0; i <= queue->uses.mask; i++)
		for (struct pv_link *link = queue->uses.buckets[i], *next; link; link = next) {
			struct pv_use *use = (struct pv_use *)link;

			next = link->next;
			if (all || !pv_in_use(use)) {
				pv_hash_remove(&queue->uses, &use->entry);
				pv_link_remove(&use->link);
				free(use);
			}
		}
	pthread_mutex_unlock(&queue->keys->lock);
	queue->max_uses = 2 * queue->uses.count + queue->uses.mask / 4;
}

/* Call before the first request of a post is checked, while no record is only half noted. */
static pv_inline void pv_limit_uses(struct pv_queue *queue)
{
	if (pv_unlikely(queue->uses.count > PV_LEAST_USES + queue->max_uses))
		pv_forget_idle_uses(queue, false);
}

/* Hands a use that is over to whoever next polls with the GIL, who alone can let go of a Python object. */
static inline void pv_release(struct pv_use *use)
{
	struct pv_link **released = use->queue->released;

	pv_link_remove(&use->link);
	use->queue->num_held--;
	use->link.next = pv_load(*released);
	while (!__atomic_compare_exchange_n(released, &use->link.next, &use->link, true, __ATOMIC_RELEASE,
					    __ATOMIC_RELAXED))
		continue;
}

/* In a pool, a request's uses are counted as it is posted, and again under the lock that retires it. */
static pv_inline void pv_count_uses(const struct pv_queue *pool, uint32_t sequence, int step)
{
	for (struct pv_use **uses = pv_slot_uses(pool, sequence); *uses; uses++)
		(*uses)->count += step;
}

static pv_inline void pv_drop_use(struct pv_use *use)
{
	const bool held = use->keep;	/* first: a post may free one that is idle */

	pv_store(use->over, use->over + 1);
	if (pv_unlikely(held) && !pv_in_use(use))
		pv_release(use);
}

static pv_inline void pv_drop_uses(const struct pv_queue *pool, uint32_t sequence)
{
	for (struct pv_use **uses = pv_slot_uses(pool, sequence); *uses; uses++)
		pv_drop_use(*uses);
}

static inline void pv_release_all(struct pv_link **held)
{
	while (*held)
		pv_release(pv_container(*held, pv_use, link));
}

#endif
