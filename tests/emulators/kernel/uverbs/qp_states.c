/* The state diagram of a QP, with the attributes that each change needs and allows, as ib_core checks it. */
#include "objects.h"

struct rule {
	bool valid;
	uint32_t needed, allowed;
};

static uint32_t when(bool condition, uint32_t attributes)
{
	return condition ? attributes : 0;
}

static struct rule rule_for(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to)
{
	bool raw = type == IBV_QPT_RAW_PACKET, connected = !raw && type != IBV_QPT_UD;
	bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
	uint32_t rights = when(!raw, connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	uint32_t pkey = when(!raw, IBV_QP_PKEY_INDEX);
	uint32_t migration = when(connected, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
	uint32_t sending =
		raw ? IBV_QP_RATE_LIMIT : IBV_QP_CUR_STATE | rights | migration | when(responds, IBV_QP_MIN_RNR_TIMER);

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return (struct rule){ true, 0, 0 };
	if (from == IBV_QPS_RESET && to == IBV_QPS_INIT)
		return (struct rule){ true, IBV_QP_PORT | pkey | rights, 0 };
	if (from == IBV_QPS_INIT && to == IBV_QPS_INIT)
		return (struct rule){ true, 0, when(!raw, IBV_QP_PORT) | pkey | rights };
	if (from == IBV_QPS_INIT && to == IBV_QPS_RTR)
		return (struct rule){ true,
			when(connected, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
			when(responds, IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
			pkey | rights | when(connected, IBV_QP_ALT_PATH) };
	if (from == IBV_QPS_RTR && to == IBV_QPS_RTS)
		return (struct rule){ true,
			when(!raw, IBV_QP_SQ_PSN) | when(requests || responds, IBV_QP_TIMEOUT) |
			when(requests, IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
			sending };
	if ((from == IBV_QPS_RTS || from == IBV_QPS_SQD) && to == IBV_QPS_RTS)
		return (struct rule){ true, 0, sending };
	if (from == IBV_QPS_RTS && to == IBV_QPS_SQD)
		return (struct rule){ true, 0, when(!raw, IBV_QP_EN_SQD_ASYNC_NOTIFY) };
	if (from == IBV_QPS_SQE && to == IBV_QPS_RTS)
		return (struct rule){ true, 0,
				      when(type == IBV_QPT_UD || type == IBV_QPT_UC, IBV_QP_CUR_STATE | rights) };
	return (struct rule){ false, 0, 0 };
}

bool qp_may_change(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to, uint32_t mask)
{
	struct rule rule = rule_for(type, from, to);

	return rule.valid && (mask & rule.needed) == rule.needed &&
	       !(mask & ~(rule.needed | rule.allowed | IBV_QP_STATE));
}
