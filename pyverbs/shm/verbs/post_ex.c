/* The ibv_wr_* builders. Requests are staged apart from the queue, and posted all or none. */
#include "transport/transport.h"
#include "verbs/verbs.h"

static struct send_wqe *staged_at(struct qp *qp, uint32_t index)
{
	return (void *)(qp->staged.slots + (size_t)index * qp->sq.stride);
}

static void record_error(struct ibv_qp_ex *ex, int error)
{
	struct qp *qp = (struct qp *)ex;

	qp->staged.error = qp->staged.error ?: error;
}

/* After an error this is a spare slot, so that builders need no checks of their own. */
static struct send_wqe *current(struct ibv_qp_ex *ex)
{
	struct qp *qp = (struct qp *)ex;

	record_error(ex, qp->staged.count ? 0 : EINVAL);
	return staged_at(qp, qp->staged.error ? qp->attr.cap.max_send_wr : qp->staged.count - 1);
}

static struct send_wqe *begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t key, uint64_t addr, uint32_t imm)
{
	struct qp *qp = (struct qp *)ex;
	struct send_wqe *send;

	record_error(ex, ++qp->staged.count > qp->attr.cap.max_send_wr ? ENOMEM : 0);
	send = current(ex);
	*send = (struct send_wqe){ .wr_id = ex->wr_id, .opcode = opcode, .flags = ex->wr_flags & ~IBV_SEND_INLINE,
			       .key = key, .addr = addr, .imm = imm };
	return send;
}

static void wr_send(struct ibv_qp_ex *ex) { begin(ex, IBV_WR_SEND, 0, 0, 0); }
static void wr_send_imm(struct ibv_qp_ex *ex, __be32 imm) { begin(ex, IBV_WR_SEND_WITH_IMM, 0, 0, imm); }
static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t key) { begin(ex, IBV_WR_SEND_WITH_INV, 0, 0, key); }
static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t key) { begin(ex, IBV_WR_LOCAL_INV, 0, 0, key); }
static void wr_read(struct ibv_qp_ex *ex, uint32_t key, uint64_t addr) { begin(ex, IBV_WR_RDMA_READ, key, addr, 0); }
static void wr_write(struct ibv_qp_ex *ex, uint32_t key, uint64_t addr) { begin(ex, IBV_WR_RDMA_WRITE, key, addr, 0); }

static void wr_write_imm(struct ibv_qp_ex *ex, uint32_t key, uint64_t addr, __be32 imm)
{
	begin(ex, IBV_WR_RDMA_WRITE_WITH_IMM, key, addr, imm);
}

static void wr_compare_swap(struct ibv_qp_ex *ex, uint32_t key, uint64_t addr, uint64_t compare, uint64_t swap)
{
	struct send_wqe *send = begin(ex, IBV_WR_ATOMIC_CMP_AND_SWP, key, addr, 0);

	send->operand = compare;
	send->swap = swap;
}

static void wr_fetch_add(struct ibv_qp_ex *ex, uint32_t key, uint64_t addr, uint64_t add)
{
	begin(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, key, addr, 0)->operand = add;
}

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t key, const struct ibv_mw_bind_info *info)
{
	record_error(ex, send_set_bind(begin(ex, IBV_WR_BIND_MW, 0, 0, 0), mw, key, info));
}

static void set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	record_error(ex, ex->qp_base.qp_type == IBV_QPT_UD ? send_set_address(current(ex), ah, qpn, qkey) : EINVAL);
}

static void set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t number)
{
	record_error(ex, ex->qp_base.qp_type == IBV_QPT_XRC_SEND ? 0 : EINVAL);
	current(ex)->srq = number;
}

static void set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sge)
{
	struct send_wqe *send = current(ex);

	record_error(ex, send->flags & IBV_SEND_INLINE ? EINVAL : send_set_sges((struct qp *)ex, send, sge, count));
}

static void set_sge(struct ibv_qp_ex *ex, uint32_t key, uint64_t addr, uint32_t length)
{
	set_sge_list(ex, 1, &(struct ibv_sge){ addr, length, key });
}

static void set_inline(struct ibv_qp_ex *ex, void *addr, size_t length)
{
	record_error(ex, send_add_inline((struct qp *)ex, current(ex), addr, length));
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *buffers)
{
	for (size_t i = 0; i < count; i++)
		set_inline(ex, buffers[i].addr, buffers[i].length);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct qp *qp = (struct qp *)ex;

	pthread_mutex_lock(&qp->ibv.mutex);
	qp->staged.count = qp->staged.error = 0;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	pthread_mutex_unlock(&ex->qp_base.mutex);
}

static int post_staged(struct qp *qp)
{
	ENTER(qp->ibv.context, EIO);
	int error = qp->staged.error ?: send_room(qp, qp->staged.count);

	for (uint32_t i = 0; i < qp->staged.count && !error; i++) {
		struct send_wqe *send = memcpy(send_at(qp, qp->sq.posted + i), staged_at(qp, i), qp->sq.stride);

		error = send_check(qp, send);
	}
	if (!error) {
		qp->sq.posted += qp->staged.count;
		requester_kick(qp);
	}
	return error;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	int error = post_staged((struct qp *)ex);

	wr_abort(ex);
	return fail(error);
}

int builders_open(struct qp *qp)
{
	struct ibv_qp_ex *ex = &qp->ex;

	ex->wr_start = wr_start;
	ex->wr_complete = wr_complete;
	ex->wr_abort = wr_abort;
	ex->wr_send = wr_send;
	ex->wr_send_imm = wr_send_imm;
	ex->wr_send_inv = wr_send_inv;
	ex->wr_local_inv = wr_local_inv;
	ex->wr_rdma_read = wr_read;
	ex->wr_rdma_write = wr_write;
	ex->wr_rdma_write_imm = wr_write_imm;
	ex->wr_atomic_cmp_swp = wr_compare_swap;
	ex->wr_atomic_fetch_add = wr_fetch_add;
	ex->wr_bind_mw = wr_bind_mw;
	ex->wr_set_ud_addr = set_ud_addr;
	ex->wr_set_xrc_srqn = set_xrc_srqn;
	ex->wr_set_sge = set_sge;
	ex->wr_set_sge_list = set_sge_list;
	ex->wr_set_inline_data = set_inline;
	ex->wr_set_inline_data_list = set_inline_list;
	qp->staged.slots = calloc(qp->attr.cap.max_send_wr + 1, qp->sq.stride);
	return qp->staged.slots ? 0 : ENOMEM;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *ibv)
{
	return ((struct qp *)ibv)->staged.slots ? (struct ibv_qp_ex *)ibv : NULL;
}
