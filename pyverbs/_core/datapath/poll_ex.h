/* Reading an extended CQ. The provider holds a spinlock from start_poll to end_poll, so a completion is
 * copied whole between the two, inside one C call. */
#ifndef PV_POLL_EX_H
#define PV_POLL_EX_H

#include <stdlib.h>
#include "providers/vendors.h"

/* What an extended completion has beyond an ibv_wc. */
struct pv_extras {
	uint64_t timestamp, wallclock;
	union {
		struct ibv_wc_tm_info tm;
		union ibv_gid sgid;	/* EFA's, as are the last two */
	};
	uint32_t flow_tag;
	uint16_t cvlan;
	bool has_sgid, unsolicited;
};

/* Each flag, the provider's function that reads its value, where we keep that, and when the value means anything. */
#define PV_READERS(X) \
	X(BYTE_LEN, read_byte_len, wc->byte_len, true) \
	X(IMM, read_imm_data, wc->imm_data, wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) \
	X(SRC_QP, read_src_qp, wc->src_qp, received) X(SLID, read_slid, wc->slid, received) \
	X(SL, read_sl, wc->sl, received) X(DLID_PATH_BITS, read_dlid_path_bits, wc->dlid_path_bits, received) \
	X(CVLAN, read_cvlan, extras->cvlan, received) X(FLOW_TAG, read_flow_tag, extras->flow_tag, received) \
	X(COMPLETION_TIMESTAMP, read_completion_ts, extras->timestamp, true) \
	X(COMPLETION_TIMESTAMP_WALLCLOCK, read_completion_wallclock_ns, extras->wallclock, true)

/* The flags whose values this CQ can give: a provider may accept a flag and ignore it. */
static inline uint64_t pv_readable(const struct ibv_cq_ex *cq)
{
#define PV_READABLE(flag, function, ...) | (cq->function ? IBV_WC_EX_WITH_##flag : 0)
	return 0 PV_READERS(PV_READABLE) PV_READABLE(QP_NUM, read_qp_num, ) PV_READABLE(TM_INFO, read_tm_info, );
}

/* As ibv_poll_cq() for one completion. `flags` are among pv_readable(). */
static inline int pv_read_extended(struct ibv_cq_ex *cq, uint64_t flags, struct pv_efadv_cq *efa, uint64_t efa_flags,
				   struct ibv_wc *wc, struct pv_extras *extras)
{
	int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

	if (error)
		return error == ENOENT ? 0 : -abs(error);
	*wc = (struct ibv_wc){ .wr_id = cq->wr_id, .status = cq->status };
	*extras = (struct pv_extras){ 0 };
	if (flags & IBV_WC_EX_WITH_QP_NUM)
		wc->qp_num = ibv_wc_read_qp_num(cq);
	if (wc->status != IBV_WC_SUCCESS)
		wc->vendor_err = ibv_wc_read_vendor_err(cq);
	if (wc->status == IBV_WC_SUCCESS || wc->status == IBV_WC_TM_RNDV_INCOMPLETE) {
		wc->opcode = ibv_wc_read_opcode(cq);
		wc->wc_flags = ibv_wc_read_wc_flags(cq);

		const bool received = wc->opcode & IBV_WC_RECV;

#define PV_READ(flag, function, place, valid) if (flags & IBV_WC_EX_WITH_##flag && (valid)) place = cq->function(cq);
		PV_READERS(PV_READ)
		if (flags & IBV_WC_EX_WITH_TM_INFO && received)
			ibv_wc_read_tm_info(cq, &extras->tm);
		extras->has_sgid = efa_flags & PV_EFA_WC_SGID && received && !efa->wc_read_sgid(efa, &extras->sgid);
		extras->unsolicited = efa_flags & PV_EFA_WC_UNSOLICITED && received && efa->wc_is_unsolicited(efa);
	}
	ibv_end_poll(cq);
	return 1;
}

#endif
