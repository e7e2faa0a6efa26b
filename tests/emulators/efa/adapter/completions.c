/* CQs. The adapter does not check that there is room: an overrun overwrites, and raises no event. */
#include "adapter.h"

static void notify(struct efa_cq *cq)
{
	if (cq->armed)
		raise_completion_event(&cq->core);
	cq->armed = false;
}

/* The doorbell also says how much has been read. If that is not all, the event is due at once. */
void check_arming(struct efa_cq *cq)
{
	if (!cq->doorbell || !(__atomic_load_n(cq->doorbell, __ATOMIC_ACQUIRE) & CQ_ARM))
		return;
	uint16_t read = __atomic_fetch_and(cq->doorbell, ~CQ_ARM, __ATOMIC_ACQ_REL);
	cq->armed = true;
	if (read != (uint16_t)cq->written)
		notify(cq);
}

void complete(struct cq *core, struct completion completion)
{
	struct efa_cq *cq = (struct efa_cq *)core;
	uint32_t *entry = cq->ring.memory + cq->written % core->entries * cq->entry_size, *words = (void *)&completion;

	completion.phase = ~(cq->written++ / core->entries) & 1;
	memcpy(entry + 1, words + 1, cq->entry_size - sizeof(*entry));
	__atomic_store_n(entry, *words, __ATOMIC_SEQ_CST);	/* the word with the phase goes last */
	check_arming(cq);
	notify(cq);
}
