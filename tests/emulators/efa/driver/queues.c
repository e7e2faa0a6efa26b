/* CQs and QPs. Each takes the lowest free number, so that of one just destroyed is in use again at once. */
#include <sys/mman.h>
#include "../efa.h"

struct efa_qp *qps[MOST_QPS];
struct efa_cq *cqs[MOST_CQS];

/* What an offset of mmap names, beside the object. */
enum part { DOORBELLS, FIRST_RING, SECOND_RING, PARTS };

static uint64_t mmap_key(const struct object *object, enum part part)
{
	return ((uint64_t)object->handle * PARTS + part) * PAGE;
}

static void ring_create(struct ring *ring, size_t size)
{
	ring->size = (size + PAGE - 1) / PAGE * PAGE;
	if (size)
		ring->fd = shared_memory(ring->size, &ring->memory);
}

static void ring_destroy(struct ring *ring)
{
	if (!ring->size)
		return;
	munmap(ring->memory, ring->size);
	close(ring->fd);
}

int efa_mmap(struct context *context, struct call *call)
{
	uint64_t page = call->request.offset / PAGE;
	struct efa_cq *cq = object_find(context, page / PARTS, CQ);
	struct efa_qp *qp = object_find(context, page / PARTS, QP);

	REQUIRE(cq || qp);
	if (page % PARTS == DOORBELLS) {
		REQUIRE(call->request.size == PAGE);
		call->fd = dup(call->process->doorbells);
		return 0;
	}
	struct ring *ring = cq ? &cq->ring : page % PARTS == FIRST_RING ? &qp->sends.ring : &qp->receives.ring;
	REQUIRE(ring->size && call->request.size == ring->size);
	call->fd = dup(ring->fd);
	return 0;
}

/* Clears a register, and returns its offset. */
static uint32_t claim_doorbell(struct object *object, uint32_t **doorbell, size_t first, unsigned number)
{
	*doorbell = object->process->doorbell_page + first + number * sizeof(uint32_t);
	**doorbell = 0;
	return first + number * sizeof(uint32_t);
}

int efa_create_cq(struct command *command, struct cq *core, uint32_t flags)
{
	const struct efa_ibv_create_cq *in = command->driver_in;
	struct efa_ibv_create_cq_resp *out = command->driver_out;
	struct efa_cq *cq = (struct efa_cq *)core;

	if (flags)
		return EOPNOTSUPP;
	cq->reports_gid = in->flags & EFA_CREATE_CQ_WITH_SGID;
	cq->entry_size = in->cq_entry_size;
	REQUIRE(core->entries && core->entries <= DEEPEST_CQ && !in->comp_mask && in->num_sub_cqs == 1);
	REQUIRE(cq->entry_size == sizeof(struct completion) ||
		(cq->entry_size == sizeof(struct completion) / 2 && !cq->reports_gid));
	while (cqs[cq->number])
		if (++cq->number == MOST_CQS)
			return ENOMEM;
	cqs[cq->number] = cq;
	ring_create(&cq->ring, core->entries * cq->entry_size);
	out->cq_idx = cq->number;
	out->q_mmap_key = mmap_key(&core->object, FIRST_RING);
	out->q_mmap_size = cq->ring.size;
	if (in->flags & EFA_CREATE_CQ_WITH_COMPLETION_CHANNEL) {
		out->comp_mask = EFA_CREATE_CQ_RESP_DB_OFF;
		out->db_mmap_key = mmap_key(&core->object, DOORBELLS);
		out->db_off = claim_doorbell(&core->object, &cq->doorbell, offsetof(struct doorbells, cq), cq->number);
	}
	return 0;
}

void efa_destroy_cq(struct efa_cq *cq)
{
	if (cq->doorbell)
		*cq->doorbell = 0;
	cqs[cq->number] = NULL;
	ring_destroy(&cq->ring);
}

int efa_create_qp(struct command *command, struct qp *core, const struct ib_uverbs_ex_create_qp *in)
{
	enum { WITH_UNSOLICITED_WRITE_RECV = 1 };
	const struct {	/* with the fields that are newer than the headers of Linux 6.1 */
		uint32_t comp_mask, rq_ring_size, sq_ring_size, driver_qp_type;
		uint16_t flags;
	} *own = command->driver_in;
	struct efa_ibv_create_qp_resp *out = command->driver_out;
	struct efa_qp *qp = (struct efa_qp *)core;
	struct object *object = &core->object;

	REQUIRE(in->max_send_wr <= DEEPEST_SQ && in->max_recv_wr <= DEEPEST_RQ && in->max_send_sge <= SEND_SGES);
	REQUIRE(in->max_recv_sge <= RECEIVE_SGES && in->max_inline_data <= INLINE_SIZE && !own->comp_mask);
	if ((core->type != IBV_QPT_UD && core->type != IBV_QPT_DRIVER) || core->srq || core->create_flags ||
	    own->driver_qp_type != EFA_QP_DRIVER_TYPE_SRD ||
	    own->flags & ~(lacks("write") ? 0 : WITH_UNSOLICITED_WRITE_RECV))
		return EOPNOTSUPP;
	qp->takes_unsolicited_writes = own->flags;
	qp->sends.size = own->sq_ring_size / sizeof(struct send_descriptor);
	qp->receives.size = own->rq_ring_size / sizeof(struct receive_descriptor);
	REQUIRE(qp->sends.size <= DEEPEST_SQ && qp->receives.size <= DEEPEST_RQ);
	while (qps[qp->number])
		if (++qp->number == MOST_QPS)
			return ENOMEM;
	qps[qp->number] = qp;
	ring_create(&qp->sends.ring, own->sq_ring_size);
	ring_create(&qp->receives.ring, own->rq_ring_size);
	qp->caps = *(struct ib_uverbs_create_qp_resp *)command->out;

	((struct ib_uverbs_create_qp_resp *)command->out)->qpn = qp->number;
	out->sq_db_mmap_key = out->rq_db_mmap_key = mmap_key(object, DOORBELLS);
	out->sq_db_offset = claim_doorbell(object, &qp->sends.doorbell, offsetof(struct doorbells, send), qp->number);
	out->rq_db_offset =
		claim_doorbell(object, &qp->receives.doorbell, offsetof(struct doorbells, receive), qp->number);
	out->llq_desc_mmap_key = mmap_key(object, FIRST_RING);
	out->rq_mmap_key = mmap_key(object, SECOND_RING);
	out->rq_mmap_size = qp->receives.ring.size;
	return 0;
}

/* SRD changes state as UD does, and takes its count of RNR retries on the way to RTS. */
int efa_modify_qp(struct command *command, struct qp *core, struct ib_uverbs_modify_qp *next, uint32_t mask)
{
	struct efa_qp *qp = (struct efa_qp *)core;
	bool starts = core->type == IBV_QPT_DRIVER && next->cur_qp_state == IBV_QPS_RTR && next->qp_state == IBV_QPS_RTS;

	(void)command;
	if (mask & ~(IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		     IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY))
		return EOPNOTSUPP;
	REQUIRE(qp_may_change(IBV_QPT_UD, next->cur_qp_state, next->qp_state, starts ? mask & ~IBV_QP_RNR_RETRY : mask));
	if (next->pkey_index)
		return EOPNOTSUPP;
	if (next->qp_state == IBV_QPS_RESET) {
		adapter_forget_qp(qp);
		*qp->sends.doorbell = qp->sends.taken = *qp->receives.doorbell = qp->receives.taken = 0;
		*next = (struct ib_uverbs_modify_qp){ 0 };
	}
	return 0;
}

int efa_query_qp(struct qp *core, struct ib_uverbs_query_qp_resp *out)
{
	const struct ib_uverbs_create_qp_resp *caps = &((struct efa_qp *)core)->caps;

	*out = (struct ib_uverbs_query_qp_resp){
		.qp_state = core->attr.qp_state, .qkey = core->attr.qkey, .sq_psn = core->attr.sq_psn,
		.rnr_retry = core->attr.rnr_retry, .port_num = PORT, .max_send_wr = caps->max_send_wr,
		.max_recv_wr = caps->max_recv_wr, .max_send_sge = caps->max_send_sge,
		.max_recv_sge = caps->max_recv_sge, .max_inline_data = caps->max_inline_data,
	};
	return 0;
}

/* Its completions stay in their CQs. */
void efa_destroy_qp(struct efa_qp *qp)
{
	adapter_forget_qp(qp);
	qps[qp->number] = NULL;
	ring_destroy(&qp->sends.ring);
	ring_destroy(&qp->receives.ring);
}
