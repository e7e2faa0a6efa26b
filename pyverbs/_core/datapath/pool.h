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
static pv_inline uint32_t pv_pool_sequence(const struct pv_queue *queue, uint32_t position)
{
	return queue->spare[position & queue->mask];
}

/* Holds the queue's lock. Call before the provider has the request, whose uses are `only` or else in its list. */
static pv_inline void pv_pool_take(struct pv_queue *queue, uint32_t sequence, const struct pv_slot *filled, bool signaled,
				   struct pv_use *only)
{
	struct pv_member *member = pv_member(queue, sequence), *previous = queue->last_unsignaled;
	struct pv_slot *slot = pv_slot(queue, sequence);

	if (only)
		only->count++;
	else
		pv_count_uses(queue, sequence, 1);
	*member = (struct pv_member){ .only = only, .previous = previous };
	*slot = (struct pv_slot){ filled->wr_id, sequence, filled->visibility, filled->wc_opcode, signaled, { true } };
	if (pv_unlikely(!signaled || previous)) {
		queue->last_unsignaled = signaled ? NULL : member;
		pv_store(queue->num_unsignaled, signaled ? 0 : queue->num_unsignaled + 1);
		if (!signaled && slot->visibility == PV_SHOWN)
			slot->visibility = PV_SHOWN_IF_FAILED;
	}
}

/* The same once pv_check_request() has noted it. */
static inline void pv_pool_take_noted(struct pv_queue *queue, uint32_t sequence, bool signaled)
{
	struct pv_use **uses = pv_slot_uses(queue, sequence);

	pv_pool_take(queue, sequence, pv_slot(queue, sequence), signaled, uses[0] && !uses[1] ? uses[0] : NULL);
}

/* Undoes that for the positions from `first` up to `end`, which the provider refused. */
static pv_noinline void pv_pool_untake(struct pv_queue *queue, uint32_t first, uint32_t end)
{
	uint32_t unsignaled = 0;

	queue->last_unsignaled = pv_member(queue, pv_pool_sequence(queue, first))->previous;
	for (const struct pv_member *member = queue->last_unsignaled; member; member = member->previous)
		unsignaled++;
	pv_store(queue->num_unsignaled, unsignaled);
	for (; first != end; first++) {
		const uint32_t sequence = pv_pool_sequence(queue, first);
		struct pv_use *only = pv_member(queue, sequence)->only;

		if (only)
			only->count--;
		else
			pv_count_uses(queue, sequence, -1);
		pv_store(pv_slot(queue, sequence)->live, false);
	}
}

/* From here on the CQ's lock is held. */
static pv_inline void pv_pool_free(struct pv_queue *queue, struct pv_slot *slot)
{
	const uint32_t tail = queue->tail, mask = queue->mask;

	queue->spare[tail & mask] = slot->sequence + mask + 1;
	pv_store(slot->live, false);
	pv_store(queue->tail, tail + 1);
}

/* Retires the commonest request, which has succeeded: a signaled one that speaks for no other, and names one object.
 * Returns false for any other. */
static pv_inline bool pv_pool_free_lone(struct pv_queue *queue, uint32_t sequence)
{
	const struct pv_member *member = pv_member(queue, sequence);
	struct pv_slot *slot = pv_slot(queue, sequence);

	if (pv_unlikely(!member->only || member->previous || !slot->signaled))
		return false;
	pv_drop_use(member->only);
	pv_pool_free(queue, slot);
	return true;
}

/* The device is done with the request, and with its entry of the CQ. */
static pv_inline void pv_pool_finish(struct pv_queue *queue, const struct pv_slot *slot)
{
	struct pv_member *member = pv_member(queue, slot->sequence);

	member->done = true;
	if (member->only)
		pv_drop_use(member->only);
	else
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
