/* The slots of a queue whose requests complete in any order, as on EFA. Needs no GIL.
 *
 * Free slots wait in a ring, `spare`: a post takes the one at the head under the queue's lock, and a completion puts one
 * back at the tail under the CQ's. So head and tail only count, and a slow request takes no room but its own.
 *
 * The device signals every request. One that the caller left unsignaled keeps its slot, as it does on RC, until the next
 * signaled one, its leader, is reported; and that is held back until all that it speaks for have completed. */
#ifndef PV_POOL_H
#define PV_POOL_H

#include "datapath/uses.h"

static pv_inline struct pv_member *pv_member(const struct pv_queue *queue, uint32_t sequence)
{
	return &queue->members[sequence & queue->mask];
}

static inline struct pv_slot *pv_member_slot(const struct pv_queue *queue, const struct pv_member *member)
{
	return &queue->slots[member - queue->members];
}

/* That of the request which will be posted at `position`. */
static pv_inline uint32_t pv_sequence_at(const struct pv_queue *queue, uint32_t position)
{
	return queue->any_order ? queue->spare[position & queue->mask] : position;
}

/* Holds the queue's lock, and the slot is filled in. Call before the provider has the request. */
static pv_inline void pv_pool_take(struct pv_queue *queue, uint32_t sequence, bool signaled)
{
	struct pv_slot *slot = pv_slot(queue, sequence);
	struct pv_member *member = pv_member(queue, sequence);

	pv_count_uses(queue, sequence, 1);
	*member = (struct pv_member){ .previous = queue->last_unsignaled };
	queue->last_unsignaled = signaled ? NULL : member;
	pv_store(queue->num_unsignaled, signaled ? 0 : queue->num_unsignaled + 1);
	if (pv_unlikely(!signaled) && slot->visibility == PV_SHOWN)
		slot->visibility = PV_SHOWN_IF_FAILED;
	slot->signaled = signaled;
	slot->sequence = sequence;
	pv_store(slot->live, true);
}

/* Undoes that for the positions from `first` up to `end`, which the provider refused. */
static pv_noinline void pv_pool_untake(struct pv_queue *queue, uint32_t first, uint32_t end)
{
	uint32_t unsignaled = 0;

	queue->last_unsignaled = pv_member(queue, pv_sequence_at(queue, first))->previous;
	for (const struct pv_member *member = queue->last_unsignaled; member; member = member->previous)
		unsignaled++;
	pv_store(queue->num_unsignaled, unsignaled);
	for (; first != end; first++) {
		pv_count_uses(queue, pv_sequence_at(queue, first), -1);
		pv_store(pv_slot(queue, pv_sequence_at(queue, first))->live, false);
	}
}

/* From here on the CQ's lock is held. */
static pv_inline void pv_pool_free(struct pv_queue *queue, struct pv_slot *slot)
{
	queue->spare[queue->tail & queue->mask] = slot->sequence + queue->mask + 1;
	pv_store(slot->live, false);
	pv_store(queue->tail, queue->tail + 1);
}

/* The device is done with the request, and with its entry of the CQ. */
static pv_inline void pv_pool_finish(struct pv_queue *queue, const struct pv_slot *slot)
{
	pv_member(queue, slot->sequence)->done = true;
	pv_drop_uses(queue, slot->sequence);
	if (pv_unlikely(!slot->signaled))
		__atomic_fetch_add(queue->cq_room, 1, __ATOMIC_RELAXED);
}

/* Frees the slots before `leader` that are done. Returns whether none is left to wait for. */
static pv_inline bool pv_pool_gather(struct pv_queue *queue, struct pv_member *leader)
{
	struct pv_member *member;

	while ((member = leader->previous) && member->done) {
		leader->previous = member->previous;
		pv_pool_free(queue, pv_member_slot(queue, member));
	}
	if (member)
		member->leader = leader;
	return !member;
}

/* Whether the device has yet to complete any request. */
static inline bool pv_pool_busy(const struct pv_queue *queue)
{
	for (uint32_t i = 0; i <= queue->mask; i++)
		if (queue->slots[i].live && !queue->members[i].done)
			return true;
	return false;
}

#endif
