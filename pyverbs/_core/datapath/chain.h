/* A batch of sends, worked out once so that each post only checks its outline and copies. Needs no GIL. */
#ifndef PV_CHAIN_H
#define PV_CHAIN_H

#include "datapath/post.h"

#define PV_CHAIN_EXTENTS 8

/* All that a batch uses of one region. */
struct pv_extent {
	uint64_t start, end;
	uint32_t key;
	uint32_t last;		/* the index of the last request in it */
	bool written;
};

struct pv_chain_entry {
	struct ibv_sge sge;
	struct ibv_send_wr wr;
};

/* One thread at a time. */
struct pv_chain {
	struct pv_chain_entry *entries;
	struct pv_slot *slots;
	uint32_t count;		/* 0 if the batch has no chain */
	uint32_t opcodes, flags, unsignaled, longest, num_extents;
	struct pv_extent extents[PV_CHAIN_EXTENTS];
};

static inline bool pv_chain_cover(struct pv_chain *chain, const struct ibv_sge *sge, uint32_t index, bool written)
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
	extent->last = index;
	return true;
}

/* Only for requests of one buffer each that is not inline. `entries` and `slots` have room for `count`. */
static inline void pv_chain_build(struct pv_chain *chain, const struct pv_request *requests, uint32_t count)
{
	*chain = (struct pv_chain){ .entries = chain->entries, .slots = chain->slots };
	for (uint32_t i = 0; i < count; i++) {
		const struct pv_request *request = &requests[i];
		struct pv_chain_entry *entry = &chain->entries[i];

		if (request->num_sge != 1 || request->flags & IBV_SEND_INLINE ||
		    !pv_chain_cover(chain, request->sges, i, PV_FETCHES >> request->opcode & 1))
			return;
		chain->opcodes |= 1u << request->opcode;
		chain->flags |= request->flags;
		chain->unsignaled += !(request->flags & IBV_SEND_SIGNALED);
		pv_build_common(request, 0, &entry->wr);
		if (PV_ATOMICS >> request->opcode & 1)
			pv_build_atomic(request, &entry->wr);
		entry->sge = *request->sges;
		entry->wr.next = i + 1 < count ? &entry[1].wr : NULL;
		chain->slots[i] = pv_slot_of(request, false);
	}
	chain->count = count;
}

static pv_inline bool pv_extent_fits(struct pv_queue *queue, const struct pv_extent *extent, struct pv_use **use)
{
	return !pv_use_key(queue, extent->key, use) && pv_covers(&(*use)->span, extent->start, extent->end - extent->start) &&
	       (!extent->written || ((*use)->span.writable && !(*use)->span.foreign));
}

/* If it fits, its MRs are noted as used by the requests from the queue's head on. */
static inline bool pv_chain_fits(struct pv_queue *queue, const struct pv_chain *chain)
{
	struct pv_use *uses[PV_CHAIN_EXTENTS];

	if (!queue->plain_opcodes || chain->opcodes & ~queue->opcodes || chain->longest > queue->max_message ||
	    chain->count > pv_room(queue))
		return false;
	pv_limit_uses(queue);
	for (uint32_t i = 0; i < chain->num_extents; i++)
		if (!pv_extent_fits(queue, &chain->extents[i], &uses[i]))
			return false;
	for (uint32_t i = 0; i < chain->num_extents; i++)
		uses[i]->last = queue->head + chain->extents[i].last;
	return true;
}

/* `opcode` is that of every request, or -1. A constant one takes the choice out of the loop. */
static pv_inline void pv_wr_entries(struct ibv_qp_ex *qp, const struct pv_chain_entry *entry,
				    const struct pv_chain_entry *end, int opcode, uint64_t token)
{
#pragma GCC unroll 2
	for (; entry != end; entry++)
		pv_wr_plain(qp, &entry->wr, opcode < 0 ? entry->wr.opcode : (enum ibv_wr_opcode)opcode, token++, &entry->sge);
}

/* Fills the slots, and writes the requests into the provider's queue. */
static pv_inline int pv_wr_chain(struct pv_queue *queue, struct pv_chain *chain, struct ibv_send_wr **bad)
{
	const struct pv_chain_entry *entry = chain->entries, *end = entry + chain->count;
	struct ibv_qp_ex *qp = queue->qp_ex;
	uint32_t sequence = queue->head;

	ibv_wr_start(qp);
	while (entry != end) {
		/* In runs that neither wrap the ring nor, therefore, the sequence number. */
		size_t to_end = queue->mask + 1 - (sequence & queue->mask), left = end - entry;
		size_t run = to_end < left ? to_end : left;

		memcpy(pv_slot(queue, sequence), chain->slots + (entry - chain->entries), run * sizeof(*chain->slots));
		if (chain->opcodes == PV_BIT(RDMA_WRITE))
			pv_wr_entries(qp, entry, entry + run, IBV_WR_RDMA_WRITE, queue->token | sequence);
		else
			pv_wr_entries(qp, entry, entry + run, -1, queue->token | sequence);
		entry += run;
		sequence += run;
	}
	pv_store(queue->head, sequence);
	return pv_wr_complete(qp, &chain->entries->wr, bad);
}

static pv_inline int pv_send_chain(struct pv_queue *queue, struct pv_chain *chain, struct ibv_send_wr **bad)
{
	const uint32_t end = queue->head + chain->count, mask = queue->mask;
	const uint64_t token = queue->token;
	struct pv_chain_entry *entry = chain->entries;
	const struct pv_slot *slot = chain->slots;
	struct pv_slot *slots = queue->slots;

	for (uint32_t sequence = queue->head; sequence != end; sequence++, entry++) {
		entry->wr.wr_id = token | sequence;
		slots[sequence & mask] = *slot++;
	}
	pv_store(queue->head, end);
	return ibv_post_send(queue->qp, &chain->entries->wr, bad);
}

/* Posts a chain that lies in one MR, on SRD. Returns false, with nothing posted, for any other and for one at fault. */
static pv_noinline bool pv_post_pooled_chain(struct pv_queue *queue, const struct pv_chain *chain)
{
	const uint32_t head = queue->head, count = chain->count, unsignaled = queue->signals_all ? 0 : chain->unsignaled;
	const bool signals_all = queue->signals_all;
	const struct pv_peer peer = queue->peer;
	struct ibv_qp_ex *qp = queue->qp_ex;
	struct pv_use *use;

	pv_limit_uses(queue);
	if (chain->num_extents != 1 || chain->opcodes & ~queue->peer_opcodes || chain->flags & ~IBV_SEND_SIGNALED ||
	    chain->longest > (chain->opcodes & PV_SENDS ? queue->max_send : queue->max_message) || count > pv_room(queue) ||
	    !pv_extent_fits(queue, chain->extents, &use) || (unsignaled && !pv_take_cq_room(queue, unsignaled)))
		return false;
	pv_store(queue->head, head + count);
	ibv_wr_start(qp);
	for (uint32_t i = 0; i < count; i++) {
		const struct pv_chain_entry *entry = &chain->entries[i];
		const uint32_t sequence = pv_pool_sequence(queue, head + i);

		pv_pool_take(queue, sequence, &chain->slots[i], chain->slots[i].signaled | signals_all, use);
		qp->wr_id = queue->token | sequence;
		qp->wr_flags = IBV_SEND_SIGNALED;
		pv_wr_operation(qp, &entry->wr, entry->wr.opcode);
		ibv_wr_set_sge(qp, entry->sge.lkey, entry->sge.addr, entry->sge.length);
		ibv_wr_set_ud_addr(qp, peer.ah, peer.qpn, peer.key);
	}
	if (!ibv_wr_complete(qp))
		return true;
	pv_pool_untake(queue, head, head + count);
	__atomic_fetch_add(queue->cq_room, unsignaled, __ATOMIC_RELAXED);
	pv_store(queue->head, head);
	return false;
}

/* Posts the requests that the chain was written from. If one is at fault, pv_post() finds out which. */
static pv_noinline int
pv_post_chain(struct pv_queue *queue, struct pv_chain *chain, const struct pv_request *requests,
	      struct pv_post_status *report)
{
	struct ibv_send_wr *bad = NULL;
	int outcome = pv_open_queue(queue, report);

	if (outcome)
		return outcome;
	if (!pv_chain_fits(queue, chain)) {
		report->posted = queue->any_order && pv_post_pooled_chain(queue, chain) ? chain->count : 0;
		pv_spin_unlock(&queue->lock);
		return report->posted ? PV_OK : pv_post(queue, requests, chain->count, PV_KNOWN_KEY, report);
	}

	const uint32_t head = queue->head;

	report->posted = chain->count;
	report->error = chain->opcodes & ~queue->wr_opcodes ? pv_send_chain(queue, chain, &bad) :
							     pv_wr_chain(queue, chain, &bad);
	if (pv_unlikely(report->error)) {
		if (bad)
			report->posted = pv_container(bad, pv_chain_entry, wr) - chain->entries;
		outcome = pv_roll_back(queue, head + report->posted, report);
	}
	pv_spin_unlock(&queue->lock);
	return outcome;
}

#endif
