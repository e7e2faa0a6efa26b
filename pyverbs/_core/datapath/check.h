/* Checking a request, and noting what it uses. Needs no GIL. */
#ifndef PV_CHECK_H
#define PV_CHECK_H

#include "datapath/uses.h"

/* How far an SGE is believed. */
enum pv_key_check {
	PV_ANY_KEY,	/* a key that we don't know is left for the device to refuse */
	PV_KNOWN_KEY,	/* it came from an MR, which must be open and in the QP's PD */
	PV_HELD_BUFFER,	/* inline data in a buffer that the caller holds */
	PV_OWN_INLINE,	/* PV_HELD_BUFFER if the request is inline, else PV_ANY_KEY */
};

/* What only a bind or a TSO request has. */
struct pv_wr_extra {
	const struct pv_handle *mw, *mr;
	uint64_t address, length;
	uint32_t access;
	void *header;
	uint16_t header_size, mss;
};

/* One shape for sends and receives, without the unions that let ibv_send_wr be misread. */
struct pv_request {
	uint64_t wr_id, remote_addr, compare_add, swap;
	struct ibv_sge *sges;
	const struct pv_handle *ah;
	const struct pv_wr_extra *extra;
	uint32_t num_sge, opcode, flags, imm, rkey, remote_qpn;
	union {
		struct { uint32_t remote_qkey, remote_srqn; };
		uint64_t dc_key;
	};
	uint8_t visibility;
	uint8_t hints;		/* EFA's */
	uint16_t stream;	/* a DC initiator's */
};

/* In place of an AH that a queue may not look at. It is of no domain, so the request is refused. */
static const struct pv_handle pv_foreign_ah __attribute__((unused));

/* Spelled out: for a memset of this size compilers choose `rep stos`, which costs as much as the rest of a post. */
static pv_inline void pv_request_init(struct pv_request *request, uint64_t wr_id, struct ibv_sge *sges)
{
	request->wr_id = wr_id;
	request->remote_addr = request->compare_add = request->swap = 0;
	request->sges = sges;
	request->ah = NULL;
	request->extra = NULL;
	request->num_sge = request->opcode = request->flags = request->imm = request->rkey = 0;
	request->dc_key = request->remote_qpn = 0;
	request->visibility = PV_SHOWN;
	request->stream = request->hints = 0;
}

struct pv_post_status {
	uint32_t posted;	/* also the index of the request at fault */
	uint32_t sge;		/* the index of the SGE at fault */
	uint32_t last;		/* the sequence number of the last one posted */
	int error;		/* for PV_PROVIDER */
};

/* Older headers lack these. An atomic write carries its value in compare_add.
 * A flush carries its length there, and its placement type and level in the two low bytes of swap. */
#define PV_WR_FLUSH 14
#define PV_WC_FLUSH 8
#define PV_EX_WITH_FLUSH (1u << 11)
#define PV_WR_ATOMIC_WRITE 15
#define PV_WC_ATOMIC_WRITE 9
#define PV_EX_WITH_ATOMIC_WRITE (1u << 12)
/* Ours, for ibv_bind_mw(). No ibv_wr_opcode is that large. */
#define PV_WR_BIND_TYPE_1 31

#define PV_MOST_SCATTERED 64

#define PV_BIT(opcode) (1u << IBV_WR_##opcode)
#define PV_SENDS (PV_BIT(SEND) | PV_BIT(SEND_WITH_IMM))
#define PV_WRITES (PV_BIT(RDMA_WRITE) | PV_BIT(RDMA_WRITE_WITH_IMM))
#define PV_ATOMICS (PV_BIT(ATOMIC_CMP_AND_SWP) | PV_BIT(ATOMIC_FETCH_AND_ADD))
#define PV_FETCHES (PV_BIT(RDMA_READ) | PV_ATOMICS)
#define PV_PLAIN (PV_SENDS | PV_WRITES | PV_BIT(RDMA_READ))
#define PV_BINDS (PV_BIT(BIND_MW) | 1u << PV_WR_BIND_TYPE_1)
#define PV_WINDOWS (PV_BINDS | PV_BIT(LOCAL_INV) | PV_BIT(SEND_WITH_INV))
#define PV_NEED_EXTRA (PV_BINDS | PV_BIT(TSO))
/* ibv_post_send() cannot take these, so they go to the provider alone. */
#define PV_BUILDER_ONLY (1u << PV_WR_FLUSH | 1u << PV_WR_ATOMIC_WRITE)
#define PV_UNCHAINED (1u << PV_WR_BIND_TYPE_1 | PV_BUILDER_ONLY)

static inline uint32_t pv_opcodes(int type, uint64_t send_ops, bool tso)
{
	uint32_t asked = (send_ops & PV_EX_WITH_ATOMIC_WRITE ? 1u << PV_WR_ATOMIC_WRITE : 0) |
			 (send_ops & PV_EX_WITH_FLUSH ? 1u << PV_WR_FLUSH : 0);

	switch (type) {
	case IBV_QPT_RC:
	case IBV_QPT_XRC_SEND:
		return PV_SENDS | PV_WRITES | PV_WINDOWS | PV_FETCHES | asked;
	case IBV_QPT_UC:
		return PV_SENDS | PV_WRITES | PV_WINDOWS;
	case IBV_QPT_UD:
		return PV_SENDS | (tso ? PV_BIT(TSO) : 0);
	case IBV_QPT_RAW_PACKET:
		return PV_BIT(SEND) | (tso ? PV_BIT(TSO) : 0);
	case PV_QPT_SRD:
		return PV_PLAIN & send_ops;
	case PV_QPT_DCI:
		return (PV_SENDS | PV_WRITES | PV_FETCHES | PV_BIT(SEND_WITH_INV)) & send_ops;
	default:
		return 0;
	}
}

/* The bits of send_ops are those of the opcodes, up to TSO's. */
#define PV_SEND_OPS (2 * PV_BIT(TSO) - 1)

static inline uint64_t pv_send_ops(uint32_t opcodes, bool atomics)
{
	return (opcodes & PV_SEND_OPS & (atomics ? ~0u : ~PV_ATOMICS)) | (opcodes >> PV_WR_FLUSH & 1 ? PV_EX_WITH_FLUSH : 0) |
	       (opcodes >> PV_WR_ATOMIC_WRITE & 1 ? PV_EX_WITH_ATOMIC_WRITE : 0);
}

static inline uint64_t pv_every_send_op(int type, bool atomics)
{
	return pv_send_ops(pv_opcodes(type, PV_SEND_OPS, false), atomics);
}

/* Call once the queue's other fields are set. */
static inline void pv_choose_paths(struct pv_queue *queue, uint64_t send_ops, bool inline_writes)
{
	uint32_t wr_opcodes = (send_ops & PV_SEND_OPS) | PV_BUILDER_ONLY;

	if (queue->xrc)	/* mlx5's have no place for the number of the SRQ */
		wr_opcodes &= ~(PV_BIT(BIND_MW) | PV_BIT(LOCAL_INV));
	queue->wr_opcodes = queue->qp_ex ? queue->opcodes & wr_opcodes : 0;
	queue->plain_opcodes = queue->datagram || queue->addressed || queue->xrc || queue->unordered || !queue->max_sge ?
			       0 : queue->opcodes & PV_PLAIN;
	queue->inline_opcodes = inline_writes ? ~PV_FETCHES : PV_SENDS;
}

static const uint8_t pv_wc_opcodes[32] = {
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
	[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
	[IBV_WR_TSO] = IBV_WC_TSO,
	[PV_WR_FLUSH] = PV_WC_FLUSH,
	[PV_WR_ATOMIC_WRITE] = PV_WC_ATOMIC_WRITE,
	[PV_WR_BIND_TYPE_1] = IBV_WC_BIND_MW,
};

static inline int pv_check_extra(struct pv_queue *queue, const struct pv_request *request)
{
	const struct pv_wr_extra *extra = request->extra;

	if (request->opcode == IBV_WR_TSO)
		return extra && extra->header ? PV_OK : PV_BAD_OPCODE;
	/* Providers read a bind's region without asking whether there is one. */
	return extra && pv_use_handle(queue, extra->mw) && pv_use_handle(queue, extra->mr) ? PV_OK : PV_BAD_BIND;
}

/* Sets `use` if the device will use the memory later.
 * Providers copy inline data, and mlx5 small receives, with the CPU and without looking at keys. */
static pv_inline int pv_check_sge(struct pv_queue *queue, const struct ibv_sge *sge, enum pv_key_check key_check,
				  bool written, bool copied, struct pv_use **use)
{
	int outcome = pv_use_key(queue, sge->lkey, use);

	if (pv_unlikely(outcome)) {
		if (outcome != PV_UNKNOWN_KEY || key_check == PV_KNOWN_KEY)
			return outcome;
		return copied ? pv_use_address(queue, sge->addr, sge->length) : PV_OK;
	}

	const struct pv_span *span = &(*use)->span;
	bool covered = pv_covers(span, sge->addr, sge->length);

	if (copied) {
		*use = NULL;
		return covered && span->mapped ? PV_OK : pv_use_address(queue, sge->addr, sge->length);
	}
	if (!covered)
		return PV_OUT_OF_BOUNDS;
	if (pv_unlikely(written && span->foreign && queue->scatters) &&
	    (queue->receives || sge->length <= PV_MOST_SCATTERED))
		return PV_SCATTERED;
	return written && !span->writable ? PV_READ_ONLY : PV_OK;
}

static pv_inline struct pv_slot pv_slot_of(const struct pv_request *request, bool receive)
{
	return (struct pv_slot){
		.wr_id = request->wr_id,
		.visibility = request->visibility,
		.wc_opcode = receive ? IBV_WC_RECV : pv_wc_opcodes[request->opcode],
		.signaled = request->flags & IBV_SEND_SIGNALED,
	};
}

static pv_inline int pv_check_opcode(struct pv_queue *queue, const struct pv_request *request)
{
	if (pv_unlikely(request->opcode >= 32 || !(queue->opcodes >> request->opcode & 1)))
		return PV_BAD_OPCODE;
	if (pv_unlikely(request->num_sge > (request->opcode == IBV_WR_RDMA_READ ? queue->max_read_sge : queue->max_sge)))
		return PV_TOO_MANY_SGES;
	if (pv_unlikely(queue->any_order)) {
		if (request->flags & ~(IBV_SEND_SIGNALED | IBV_SEND_INLINE))
			return PV_BAD_FLAG;
		if (PV_WRITES >> request->opcode & 1 && request->num_sge > queue->max_read_sge)
			return PV_TOO_MANY_SGES;
	}
	return pv_unlikely(PV_NEED_EXTRA >> request->opcode & 1) ? pv_check_extra(queue, request) : PV_OK;
}

static pv_inline uint32_t pv_longest(const struct pv_queue *queue, uint32_t opcode)
{
	return queue->addressed && PV_SENDS >> opcode & 1 ? queue->max_send : queue->max_message;
}

/* The record of the MR, if this is the commonest request: one of `opcodes` with one buffer, in an MR that the queue has
 * used before. NULL for any other, and for one at fault. */
static pv_inline struct pv_use *pv_plain_use(const struct pv_queue *queue, const struct pv_request *request,
					     uint32_t opcodes)
{
	const uint32_t opcode = request->opcode;

	if (pv_unlikely(request->num_sge != 1 || opcode >= 32 || !(opcodes >> opcode & 1) || request->flags & IBV_SEND_INLINE))
		return NULL;

	const struct ibv_sge *sge = request->sges;
	struct pv_use *use = pv_find_use(queue, sge->lkey);

	if (pv_unlikely(!use || !pv_covers(&use->span, sge->addr, sge->length) ||
			(opcode == IBV_WR_RDMA_READ && (!use->span.writable || use->span.foreign))))
		return NULL;
	return use;
}

static pv_inline int pv_check_size(const struct pv_queue *queue, const struct pv_request *request)
{
	uint64_t total = 0;

	for (uint32_t i = 0; i < request->num_sge; i++) {
		/* mlx5 writes 8 bytes, whatever the length says. */
		if (pv_unlikely(PV_ATOMICS >> request->opcode & 1) && request->sges[i].length < 8)
			return PV_SHORT_ATOMIC;
		total += request->sges[i].length;
	}
	if (request->flags & IBV_SEND_INLINE &&
	    pv_unlikely(!(queue->inline_opcodes >> request->opcode & 1) || total > queue->max_inline))
		return PV_BAD_INLINE;
	return pv_unlikely(total > pv_longest(queue, request->opcode)) ? PV_TOO_LONG : PV_OK;
}

/* Checks a request, none of whose SGEs is empty. With `note`, it then has the slot at `sequence`. */
static pv_inline int
pv_check_request(struct pv_queue *queue, const struct pv_request *request, uint32_t sequence,
		 enum pv_key_check key_check, bool receive, bool note, struct pv_post_status *report)
{
	const bool written = receive || PV_FETCHES >> (request->opcode & 31) & 1;
	const bool copied = !receive && request->flags & IBV_SEND_INLINE;
	struct pv_use **slot_uses = note && queue->slot_uses ? pv_slot_uses(queue, sequence) : NULL, *ah = NULL;
	int outcome = !receive ? pv_check_opcode(queue, request) : request->num_sge > queue->max_sge ? PV_TOO_MANY_SGES : 0;

	if (pv_unlikely(outcome))
		return outcome;
	if (!receive && (queue->addressed ? request->ah || !queue->peer.ah : queue->datagram) &&
	    !(ah = pv_use_handle(queue, request->ah)))
		return PV_BAD_ADDRESS;

	/* Reported last: an SGE outside its MR is the likelier cause of a wrong size. */
	const int size_fault = receive ? PV_OK : pv_check_size(queue, request);

	note &= !size_fault;
	if (key_check != PV_HELD_BUFFER && !(copied && key_check == PV_OWN_INLINE))
		for (uint32_t i = 0; i < request->num_sge; i++) {
			struct pv_use *use;

			outcome = pv_check_sge(queue, &request->sges[i], key_check, written, copied, &use);
			if (pv_unlikely(outcome)) {
				report->sge = i;
				return outcome;
			}
			if (use && slot_uses)
				*slot_uses++ = use;
			else if (use && note)
				use->last = sequence;
		}
	if (note) {
		*pv_slot(queue, sequence) = pv_slot_of(request, receive);
		if (ah && slot_uses)
			*slot_uses++ = ah;
		else if (ah)
			ah->last = sequence;
		if (slot_uses)
			*slot_uses = NULL;
	}
	return size_fault;
}

#endif
