/* counted STYLE COUNT: 8-byte writes from C to its own QP, posted and reaped. `one` is one a call; `chain` and
 * `builder` are 64 a call, through ibv_post_send() and ibv_wr_*(). */
#include "counted.h"

int main(int argc, char **argv)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_qp_init_attr_ex attr = writing_qp(context);
	struct ibv_cq *cq = attr.send_cq;
	struct ibv_mr *mr = ibv_reg_mr(attr.pd, data, sizeof(data), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp *qp = ibv_create_qp_ex(context, &attr);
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
