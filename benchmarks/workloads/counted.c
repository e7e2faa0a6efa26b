/* counted STYLE COUNT: 8-byte writes from C to its own QP, posted and reaped. `one` is one a call; `chain` and
 * `builder` are 64 a call, through ibv_post_send() and ibv_wr_*(). */
#include <stdio.h>
#include <stdlib.h>
#include <infiniband/verbs.h>

enum { BATCH = 64 };

static char data[64];

static inline void require(int condition, const char *what)
{
	if (!condition) {
		fprintf(stderr, "counted: %s failed\n", what);
		exit(1);
	}
}

static void connect_to_self(struct ibv_qp *qp)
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

int main(int argc, char **argv)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 256, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, data, sizeof(data), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp *qp = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .cap = { 128, 128, 4, 4, 64 }, .qp_type = IBV_QPT_RC, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	});
	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(qp);
	struct ibv_sge sge = { (uintptr_t)data, 8, mr->lkey };
	struct ibv_send_wr *bad, chain[BATCH];
	struct ibv_wc wcs[BATCH];

	require(argc == 3, "reading STYLE and COUNT");

	const int size = strcmp(argv[1], "one") ? BATCH : 1, builds = !strcmp(argv[1], "builder");

	connect_to_self(qp);
	for (int i = 0; i < size; i++)
		chain[i] = (struct ibv_send_wr){
			.next = i + 1 < size ? &chain[i + 1] : NULL, .sg_list = &sge, .num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = { sge.addr + 8, mr->rkey },
		};
	for (int left = atoi(argv[2]); left > 0; left -= size) {
		if (builds) {
			ibv_wr_start(builder);
			builder->wr_flags = IBV_SEND_SIGNALED;
			for (int i = 0; i < size; i++) {
				ibv_wr_rdma_write(builder, mr->rkey, sge.addr + 8);
				ibv_wr_set_sge(builder, sge.lkey, sge.addr, 8);
			}
			require(!ibv_wr_complete(builder), "a post");
		} else {
			require(!ibv_post_send(qp, chain, &bad), "a post");
		}
		require(ibv_poll_cq(cq, size, wcs) == size && !wcs[0].status, "a write");
	}
	return 0;
}
