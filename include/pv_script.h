/* A batch of sends, worked out once so that each post only checks its outline and copies. Needs no GIL. */
#ifndef PV_SCRIPT_H
#define PV_SCRIPT_H

#include "pv_post.h"

#define PV_SCRIPT_EXTENTS 8

/* All that a batch uses of one region. */
struct pv_extent {
	uint64_t start, end;
	uint32_t key;
	bool written;
};

struct pv_line {
	struct ibv_send_wr wr;
	struct pv_slot slot;
};

/* One thread at a time. */
struct pv_script {
	struct pv_line *lines;
	uint32_t count;		/* 0 if the batch has no script */
	uint32_t opcodes, longest, num_extents;
	struct pv_extent extents[PV_SCRIPT_EXTENTS];
};

static inline bool pv_script_cover(struct pv_script *script, const struct ibv_sge *sge, bool written)
{
	struct pv_extent *extent = script->extents, *end = extent + script->num_extents;

	while (extent < end && extent->key != sge->lkey)
		extent++;
	if (extent == end) {
		if (script->num_extents++ == PV_SCRIPT_EXTENTS)
			return false;
		*extent = (struct pv_extent){ .start = sge->addr, .key = sge->lkey };
	}
	if (extent->start > sge->addr)
		extent->start = sge->addr;
	if (extent->end < sge->addr + sge->length)
		extent->end = sge->addr + sge->length;
	if (script->longest < sge->length)
		script->longest = sge->length;
	extent->written |= written;
	return true;
}

/* Only for requests of one buffer each that is not inline. `lines` has room for `count`. */
static inline void pv_script_write(struct pv_script *script, const struct pv_request *requests, uint32_t count)
{
	static const struct pv_queue connected;

	*script = (struct pv_script){ .lines = script->lines };
	for (uint32_t i = 0; i < count; i++) {
		const struct pv_request *request = &requests[i];
		struct pv_line *line = &script->lines[i];

		if (request->num_sge != 1 || request->flags & IBV_SEND_INLINE ||
		    !pv_script_cover(script, request->sges, PV_FETCHES >> request->opcode & 1))
			return;
		script->opcodes |= 1u << request->opcode;
		pv_build_send(&connected, request, 0, &line->wr);
		line->wr.next = i + 1 < count ? &line[1].wr : NULL;
		line->slot = pv_slot_of(request, false);
	}
	script->count = count;
}

static inline bool pv_script_fits(struct pv_queue *queue, const struct pv_script *script)
{
	if (queue->datagram || queue->xrc || !queue->max_sge || script->opcodes & ~queue->opcodes ||
	    script->longest > queue->max_message || script->count > pv_room(queue))
		return false;
	for (uint32_t i = 0; i < script->num_extents; i++) {
		const struct pv_extent *extent = &script->extents[i];
		const struct pv_span *span = pv_find_span(queue, extent->key);

		if (!span || !pv_covers(span, extent->start, extent->end - extent->start) ||
		    (extent->written && (!span->writable || span->foreign)))
			return false;
	}
	return true;
}

/* Posts the requests that the script was written from. If one is at fault, pv_post() finds out which. */
static inline int pv_post_script(struct pv_queue *queue, struct pv_script *script, const struct pv_request *requests,
				 struct pv_report *report)
{
	struct pv_line *line = script->lines;
	struct ibv_send_wr *bad = NULL;
	int outcome = pv_open_queue(queue, report);

	if (outcome)
		return outcome;
	if (!pv_script_fits(queue, script)) {
		pv_give(&queue->lock);
		return pv_post(queue, requests, script->count, PV_KNOWN_KEY, report);
	}

	const uint32_t head = queue->head, end = head + script->count, mask = queue->mask, stride = queue->max_sge;
	const uint64_t token = queue->token;
	struct pv_slot *slots = queue->slots;
	uint32_t *keys = queue->slot_keys;

	for (uint32_t sequence = head; sequence != end; sequence++, line++) {
		line->wr.wr_id = token | sequence;
		slots[sequence & mask] = line->slot;
		keys[(size_t)(sequence & mask) * stride] = line->wr.sg_list->lkey;
	}
	pv_store(queue->head, end);
	report->posted = script->count;
	report->error = ibv_post_send(queue->qp, &script->lines->wr, &bad);
	if (pv_unlikely(report->error)) {
		if (bad)
			report->posted = (struct pv_line *)bad - script->lines;
		outcome = pv_roll_back(queue, head + report->posted, report);
	}
	pv_give(&queue->lock);
	return outcome;
}

#endif
