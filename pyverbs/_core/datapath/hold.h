/* Keeping an MR or an AH alive for the requests in flight. All of it runs with the GIL, which keeps queues alive. */
#ifndef PV_HOLD_H
#define PV_HOLD_H

#include "datapath/poll.h"

/* Holds the queue's lock. Returns whether the use now keeps `keep`; if not, it is freed. */
static inline bool pv_hold(struct pv_use *use, void *keep)
{
	struct pv_queue *queue = use->queue;
	bool needed;

	if (queue->cq)
		pv_spin_lock(&queue->cq->lock);
	if ((needed = pv_in_use(use))) {
		uint32_t last = pv_pending(queue, use->last) ? use->last : queue->head - 1;

		use->keep = keep;
		pv_link_add(&queue->held[pv_pooled(queue) ? 0 : last & queue->mask], &use->link);
		queue->num_held++;
	}
	if (queue->cq)
		pv_spin_unlock(&queue->cq->lock);
	if (!needed)
		free(use);
	return needed;
}

/* Takes the object out of every queue's table, which waits for their posts in progress. Those with a request in flight
 * that names it keep `keep`, unless that is NULL. Returns their number: the caller owes `keep` as many references. */
static inline size_t pv_end_uses(struct pv_keys *keys, struct pv_handle *handle, void *keep)
{
	struct pv_link *uses;
	size_t holders = 0;

	pthread_mutex_lock(&keys->lock);
	if ((uses = handle->uses))
		uses->back = &uses;
	handle->uses = NULL;
	while (uses) {
		struct pv_queue *queue = pv_container(uses, pv_use, link)->queue;

		/* A post takes the two locks in this order, and may meanwhile have forgotten the use. */
		pthread_mutex_unlock(&keys->lock);
		pv_spin_lock(&queue->lock);
		pthread_mutex_lock(&keys->lock);
		if (uses && pv_container(uses, pv_use, link)->queue == queue) {
			struct pv_use *use = pv_container(uses, pv_use, link);

			pv_link_remove(&use->link);
			pv_hash_remove(&queue->uses, &use->entry);
			pthread_mutex_unlock(&keys->lock);	/* it is taken last of all locks */
			if (keep)
				holders += pv_hold(use, keep);
			else
				free(use);
			pthread_mutex_lock(&keys->lock);
		}
		pv_spin_unlock(&queue->lock);
	}
	pthread_mutex_unlock(&keys->lock);
	return holders;
}

/* Keeps `keep` until all that is now in the ring has completed. Returns 1 if it does, 0, or PV_NO_MEMORY. */
static inline int pv_hold_for_all(struct pv_queue *queue, void *keep)
{
	struct pv_use *use = malloc(sizeof(*use));
	bool held;

	if (!use)
		return PV_NO_MEMORY;
	pv_spin_lock(&queue->lock);
	*use = (struct pv_use){ .queue = queue, .last = queue->head - 1 };
	held = pv_hold(use, keep);
	pv_spin_unlock(&queue->lock);
	return held;
}

/* Once the queue is destroyed. A ring has released what it held by then. */
static inline void pv_end_queue(struct pv_queue *queue)
{
	if (!queue->uses.buckets)
		return;
	pv_spin_lock(&queue->lock);
	pv_forget_idle_uses(queue, true);
	if (queue->srq)
		pv_release_all(queue->held);
	pv_spin_unlock(&queue->lock);
}

static inline bool pv_any_released(const struct pv_device *device)
{
	return pv_unlikely(__atomic_load_n(&device->released, __ATOMIC_RELAXED));
}

/* Returns an object that the caller must now let go of, or NULL. The GIL makes this the list's only consumer. */
static inline void *pv_next_released(struct pv_device *device)
{
	struct pv_link *link = pv_load(device->released);
	void *keep;

	while (link && !__atomic_compare_exchange_n(&device->released, &link, link->next, true, __ATOMIC_ACQUIRE,
						    __ATOMIC_ACQUIRE))
		continue;
	if (!link)
		return NULL;
	keep = pv_container(link, pv_use, link)->keep;
	free(pv_container(link, pv_use, link));
	return keep;
}

#endif
