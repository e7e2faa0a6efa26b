/* Finds out from a process's doorbell records what there is to do. */
#include "adapter.h"

int clock_memory;
static uint64_t *clock_register;

uint64_t clock_cycles(void)
{
	return now(CLOCK_MONOTONIC) * (__int128)CLOCK_KHZ / 1000000;
}

void adapter_power_on(void)
{
	clock_memory = shared_memory(PAGE, (void **)&clock_register);
}

/* libmlx5 packs its records into pages, so that one read serves many queues. */
static struct page {
	uint64_t scan, address;
	uint32_t words[PAGE / 4];
} pages[64];
static uint64_t scans;

/* The record as it was at some time in this scan: a hint that it is worth reading. */
static uint32_t glance(struct process *process, uint64_t address)
{
	uint64_t start = address - address % PAGE;
	struct page *page = &pages[start / PAGE % COUNT(pages)];

	if (page->scan != scans || page->address != start) {
		if (!copy_from_user(process, page->words, start, PAGE))
			memset(page->words, 0, PAGE);
		page->scan = scans;
		page->address = start;
	}
	return be32toh(page->words[address % PAGE / 4]);
}

static bool flush_if_any(struct receives *receives, struct cq *cq)
{
	return receives->size && (uint16_t)glance(receives->owner->process, receives->record) != receives->taken &&
	       receives_flush(receives, (struct mlx5_cq *)cq);
}

static bool has_overrun(const struct cq *cq)
{
	return cq && ((const struct mlx5_cq *)cq)->overrun;
}

static bool scan_qp(struct mlx5_qp *qp)
{
	bool posted = qp->size && (uint16_t)glance(qp->core.object.process, qp->record) != qp->done;
	bool busy = (posted || !list_is_empty(&qp->rendezvous)) && run_send_queue(qp);

	if (qp_listens(qp) && (has_overrun(qp->core.send_cq) || has_overrun(qp->core.recv_cq))) {
		raise_async_event(&qp->core.object, IBV_EVENT_QP_FATAL);
		qp_break(qp);
	}
	if (qp->core.attr.qp_state == IBV_QPS_ERR)
		busy |= flush_if_any(&qp->receives, qp->core.recv_cq);
	return busy;
}

bool adapter_run(struct process *process)
{
	bool busy = false;

	*clock_register = htobe64(clock_cycles());
	scans++;
	FOR_EACH(struct scanned, queue, &process->queues, link) {
		struct mlx5_cq *cq = (struct mlx5_cq *)queue->object;
		struct mlx5_wq *wq = (struct mlx5_wq *)queue->object;

		if (process->gone)
			break;
		if (queue->object->kind == QP)
			busy |= scan_qp((struct mlx5_qp *)queue->object);
		else if (queue->object->kind == WQ && wq->core.state == IBV_WQS_ERR)
			busy |= flush_if_any(&wq->receives, wq->core.cq);
		else if (queue->object->kind == CQ && glance(process, cq->record + 4) != cq->arm)
			cq_check_arming(cq);
	}
	return busy;
}
