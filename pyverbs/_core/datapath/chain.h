/* A batch of sends, worked out once so that each post only checks its outline and copies. Needs no GIL. */
#ifndef PV_CHAIN_H
#define PV_CHAIN_H

#include "datapath/post.h"

#define PV_CHAIN_EXTENTS 8

/* All that a batch uses of one region. */
struct pv_extent {
	uint64_t start, end;
	uint32_t key;
	bool written;
};

struct pv_chain_entry {
	struct ibv_send_wr wr;
	struct pv_slot slot;
};

/* One thread at a time. */
struct pv_chain {
	struct pv_chain_entry *entries;
	uint32_t count;		/* 0 if the batch has no chain */
	uint32_t opcodes, longest, num_extents;
	struct pv_extent extents[PV_CHAIN_EXTENTS];
};

static inline bool pv_chain_cover(struct pv_chain *chain, const struct ibv_sge *sge, bool written)
{
	struct pv_extent *extent = chain->extents, *end = extent + chain->num_extents;

	while (extent < end && extent->key != sge->lkey)
		extent++;
	if (extent == end) {
		if (chain->num_extents++ == PV_CHAIN_EXTENTS)
			return false;
		*extent = (struct pv_extent){ .start = sge->addr, .key = sge->lkey };
	}
	if (extent->start > sge->addr)
		extent->start = sge->addr;
	if (extent->end < sge->addr + sge->length)
		extent->end = sge->addr + sge->length;
	if (chain->longest < sge->length)
		chain->longest = sge->length;
	extent->written |= written;
	return true;
}

/* Only for requests of one buffer each that is not inline. `entries` has room for `count`. */
static inline void pv_chain_build(struct pv_chain *chain, const struct pv_request *requests, uint32_t count)
{
	static const struct pv_queue connected;

	*chain = (struct pv_chain){ .entries = chain->entries };
	for (uint32_t i = 0; i < count; i++) {
		const struct pv_request *request = &requests[i];
		struct pv_chain_entry *entry = &chain->entries[i];

		if (request->num_sge != 1 || request->flags & IBV_SEND_INLINE ||
		    !pv_chain_cover(chain, request->sges, PV_FETCHES >> request->opcode & 1))
			return;
		chain->opcodes |= 1u << request->opcode;
		pv_build_send(&connected, request, 0, &entry->wr);
		entry->wr.next = i + 1 < count ? &entry[1].wr : NULL;
		entry->slot = pv_slot_of(request, false);
	}
	chain->count = count;
}

static inline bool pv_chain_fits(struct pv_queue *queue, const struct pv_chain *chain)
{
	if (queue->datagram || queue->xrc || !queue->max_sge || chain->opcodes & ~queue->opcodes ||
	    chain->longest > queue->max_message || chain->count > pv_room(queue))
		return false;
	for (uint32_t i = 0; i < chain->num_extents; i++) {
		const struct pv_extent *extent = &chain->extents[i];
		const struct pv_span *span = pv_find_span(queue, extent->key);

		if (!span || !pv_covers(span, extent->start, extent->end - extent->start) ||
		    (extent->written && (!span->writable || span->foreign)))
			return false;
	}
	return true;
}

/* Posts the requests that the chain was written from. If one is at fault, pv_post() finds out which. */
static inline int pv_post_chain(struct pv_queue *queue, struct pv_chain *chain, const struct pv_request *requests,
				 struct pv_post_status *report)
{
	struct pv_chain_entry *entry = chain->entries;
	struct ibv_send_wr *bad = NULL;
	int outcome = pv_open_queue(queue, report);

	if (outcome)
		return outcome;
	if (!pv_chain_fits(queue, chain)) {
		pv_spin_unlock(&queue->lock);
		return pv_post(queue, requests, chain->count, PV_KNOWN_KEY, report);
	}

	const uint32_t head = queue->head, end = head + chain->count, mask = queue->mask, stride = queue->max_sge;
	const uint64_t token = queue->token;
	struct pv_slot *slots = queue->slots;
	uint32_t *keys = queue->slot_keys;

	for (uint32_t sequence = head; sequence != end; sequence++, entry++) {
		entry->wr.wr_id = token | sequence;
		slots[sequence & mask] = entry->slot;
		keys[(size_t)(sequence & mask) * stride] = entry->wr.sg_list->lkey;
	}
	pv_store(queue->head, end);
	report->posted = chain->count;
	report->error = ibv_post_send(queue->qp, &chain->entries->wr, &bad);
	if (pv_unlikely(report->error)) {
		if (bad)
			report->posted = (struct pv_chain_entry *)bad - chain->entries;
		outcome = pv_roll_back(queue, head + report->posted, report);
	}
	pv_spin_unlock(&queue->lock);
	return outcome;
}

#endif
