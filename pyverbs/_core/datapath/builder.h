/* Handing a chain of sends to the provider: through ibv_wr_*() where the QP has that, else ibv_post_send().
 * The provider holds a spinlock from ibv_wr_start() to ibv_wr_complete(), so both happen in one C call. */
#ifndef PV_BUILDER_H
#define PV_BUILDER_H

#include "datapath/check.h"

/* Requests handed to the provider in one call; a longer list takes several. */
#define PV_WINDOW 64

/* What newer libraries add to ibv_qp_ex, so that a build against older headers reaches it too. */
struct pv_newer_qp_ex {
	char older[offsetof(struct ibv_qp_ex, wr_abort)];
	void (*wr_abort)(struct ibv_qp_ex *qp);
	void (*wr_atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *value);
	void (*wr_flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length, uint8_t type, uint8_t level);
};

static pv_inline void pv_build_common(const struct pv_request *request, uint64_t token, struct ibv_send_wr *wr)
{
	wr->wr_id = token;
	wr->next = wr + 1;
	wr->sg_list = request->sges;
	wr->num_sge = request->num_sge;
	wr->opcode = (enum ibv_wr_opcode)request->opcode;
	wr->send_flags = request->flags;
	wr->imm_data = request->imm;
	wr->wr.rdma.remote_addr = request->remote_addr;
	wr->wr.rdma.rkey = request->rkey;
}

static inline void pv_build_atomic(const struct pv_request *request, struct ibv_send_wr *wr)
{
	wr->wr.atomic.compare_add = request->compare_add;
	wr->wr.atomic.swap = request->swap;
	wr->wr.atomic.rkey = request->rkey;
}

/* After the provider refused a request: the queue ends at `head`.
 * Without a bad_wr only the doorbell failed, and all the requests are in the queue. */
static inline int pv_roll_back(struct pv_queue *queue, uint32_t head, struct pv_post_status *report)
{
	if (report->error == -1)
		report->error = errno;
	pv_store(queue->head, head);
	return PV_PROVIDER;
}

/* Starts a request that has data. */
static pv_inline void pv_wr_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr, enum ibv_wr_opcode opcode)
{
	switch (__builtin_expect(opcode, IBV_WR_RDMA_WRITE)) {
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, wr->imm_data);
	case IBV_WR_SEND_WITH_INV:
		return ibv_wr_send_inv(qp, wr->invalidate_rkey);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		return ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add,
					     wr->wr.atomic.swap);
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr, wr->wr.atomic.compare_add);
	case IBV_WR_TSO:
		return ibv_wr_send_tso(qp, wr->tso.hdr, wr->tso.hdr_sz, wr->tso.mss);
	default:
		return ibv_wr_send(qp);
	}
}

/* All of a request that has one buffer, not inline, on a connected QP. */
static pv_inline void pv_wr_plain(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
				  uint64_t token, const struct ibv_sge *sge)
{
	qp->wr_id = token;
	qp->wr_flags = wr->send_flags;
	pv_wr_operation(qp, wr, opcode);
	ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
}

static inline void pv_wr_data(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sges = wr->sg_list;

	if (wr->num_sge <= 1 && wr->send_flags & IBV_SEND_INLINE) {
		ibv_wr_set_inline_data(qp, wr->num_sge ? (void *)(uintptr_t)sges->addr : (void *)"", sges->length);
	} else if (wr->num_sge <= 1) {
		ibv_wr_set_sge(qp, sges->lkey, sges->addr, PV_ATOMICS >> wr->opcode & 1 && sges->length ? 8 : sges->length);
	} else if (wr->send_flags & IBV_SEND_INLINE) {
		struct ibv_data_buf buffers[wr->num_sge];

		for (int i = 0; i < wr->num_sge; i++)
			buffers[i] = (struct ibv_data_buf){ (void *)(uintptr_t)sges[i].addr, sges[i].length };
		ibv_wr_set_inline_data_list(qp, wr->num_sge, buffers);
	} else {
		ibv_wr_set_sge_list(qp, wr->num_sge, sges);
	}
}

static inline void pv_wr_request(const struct pv_queue *queue, const struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = queue->qp_ex;

	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags;
	if (wr->opcode == IBV_WR_BIND_MW) {
		ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	} else if (wr->opcode == IBV_WR_LOCAL_INV) {
		ibv_wr_local_inv(qp, wr->invalidate_rkey);
	} else if ((int)wr->opcode == PV_WR_ATOMIC_WRITE) {
		((struct pv_newer_qp_ex *)qp)->wr_atomic_write(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
								&wr->wr.atomic.compare_add);
	} else if ((int)wr->opcode == PV_WR_FLUSH) {
		((struct pv_newer_qp_ex *)qp)->wr_flush(qp, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
							 wr->wr.atomic.compare_add, wr->wr.atomic.swap, wr->wr.atomic.swap >> 8);
	} else {
		pv_wr_operation(qp, wr, wr->opcode);
		pv_wr_data(qp, wr);
	}
	if (queue->datagram)
		ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	if (queue->xrc)
		ibv_wr_set_xrc_srqn(qp, wr->qp_type.xrc.remote_srqn);
}

/* As ibv_post_send(). A refusal takes back the whole chain; any other error is the doorbell's, and leaves it posted. */
static pv_inline int pv_wr_complete(struct ibv_qp_ex *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	int error = ibv_wr_complete(qp);

	if (pv_unlikely(error) && (error == EINVAL || error == ENOMEM || error == ENOSPC || error == EOPNOTSUPP))
		*bad = first;
	return error;
}

static inline bool pv_wr_takes(const struct pv_queue *queue, const struct ibv_send_wr *wr)
{
	for (; wr; wr = wr->next)
		if (!(queue->wr_opcodes >> wr->opcode & 1) || (wr->num_sge > 1 && queue->wr_lists_broken))
			return false;
	return true;
}

static pv_noinline int pv_submit_sends(const struct pv_queue *queue, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	if ((int)first->opcode == PV_WR_BIND_TYPE_1) {
		*bad = first;
		return ibv_bind_mw(queue->qp, first->bind_mw.mw,
				   &(struct ibv_mw_bind){ first->wr_id, first->send_flags, first->bind_mw.bind_info });
	}
	if (!pv_wr_takes(queue, first))
		return ibv_post_send(queue->qp, first, bad);
	ibv_wr_start(queue->qp_ex);
	for (const struct ibv_send_wr *wr = first; wr; wr = wr->next)
		pv_wr_request(queue, wr);
	return pv_wr_complete(queue->qp_ex, first, bad);
}

#endif
