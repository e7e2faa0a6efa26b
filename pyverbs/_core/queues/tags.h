/* Tag matching operations. Their wr_ids go to the device as they are, so they have no slots:
 * a rendezvous completes twice, and a deleted tag never. */
#ifndef PV_TAGS_H
#define PV_TAGS_H

#include "datapath/post.h"

/* Posts a chain of `count` operations that lie in an array. */
static inline int pv_post_tags(struct pv_queue *queue, struct ibv_ops_wr *ops, uint32_t count, struct pv_post_status *report)
{
	struct ibv_ops_wr *bad = NULL;
	int outcome = pv_open_queue(queue, report);

	if (outcome)
		return outcome;
	for (uint32_t i = 0; i < count && !outcome; i++)
		for (int k = 0; k < ops[i].tm.add.num_sge && !outcome; k++) {
			struct pv_use *use;

			outcome = pv_check_sge(queue, &ops[i].tm.add.sg_list[k], PV_KNOWN_KEY, true, false, &use);
			if (!outcome)
				use->tagged = true;
		}
	if (!outcome && (report->error = ibv_post_srq_ops(queue->srq, ops, &bad)))
		outcome = PV_PROVIDER;
	report->posted = !outcome ? count : bad ? (uint32_t)(bad - ops) : 0;
	pv_spin_unlock(&queue->lock);
	return outcome;
}

#endif
