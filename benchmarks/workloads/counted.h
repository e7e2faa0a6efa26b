/* What counted.c and counted_calls.c share. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <infiniband/verbs.h>

enum { BATCH = 64 };

static char data[64] __attribute__((unused));

static inline void require(int condition, const char *what)
{
	if (!condition) {
		fprintf(stderr, "counted: %s failed\n", what);
		exit(1);
	}
}

static inline void connect_to_self(struct ibv_qp *qp)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num, .ah_attr.port_num = 1, .max_rd_atomic = 1, .max_dest_rd_atomic = 1, .timeout = 14,
	};
	struct ibv_port_attr port;

	require(!ibv_query_port(qp->context, 1, &port), "querying the port");
	attr.ah_attr.dlid = port.lid;
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]), "connecting");
}

/* With a new PD and a new CQ. */
static inline struct ibv_qp_init_attr_ex writing_qp(struct ibv_context *context)
{
	struct ibv_cq *cq = ibv_create_cq(context, 256, NULL, NULL, 0);

	return (struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .cap = { 128, 128, 4, 4, 64 }, .qp_type = IBV_QPT_RC,
		.pd = ibv_alloc_pd(context), .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
}
