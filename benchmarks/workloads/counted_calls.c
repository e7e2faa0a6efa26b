/* counted_calls STYLE COUNT: just the calls to the provider that counted.py makes in that style, on RC or on SRD.
 * So what counted.py costs beyond this is the binding's own. */
#include <infiniband/efadv.h>
#include "counted.h"

enum { QKEY = 1 };

static struct ibv_ah *connect_srd(struct ibv_qp *qp)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, [IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};
	struct ibv_qp_attr attr = { .port_num = 1, .qkey = QKEY, .ah_attr = { .is_global = 1, .port_num = 1 } };

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]), "connecting");
	require(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "querying the GID");
	return ibv_create_ah(qp->pd, &attr.ah_attr);
}

int main(int argc, char **argv)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	const bool efa = !strncmp(context->device->name, "efa", 3);
	struct ibv_qp_init_attr_ex attr = writing_qp(context);
	struct ibv_mr *mr = ibv_reg_mr(attr.pd, data, sizeof(data), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct efadv_qp_init_attr srd = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };
	struct ibv_ah *ah = NULL;
	struct ibv_wc wcs[BATCH];
	struct ibv_qp *qp;

	require(argc == 3, "reading STYLE and COUNT");
	if (efa) {
		attr.qp_type = IBV_QPT_DRIVER;
		attr.cap = (struct ibv_qp_cap){ 128, 128, 2, 2, 32 };
		require((qp = efadv_create_qp_ex(context, &attr, &srd, sizeof(srd))) && (ah = connect_srd(qp)), "SRD");
	} else {
		connect_to_self(qp = ibv_create_qp_ex(context, &attr));
	}

	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(qp);
	const int size = strcmp(argv[1], "batch") ? 1 : BATCH, most = strcmp(argv[1], "wait") ? BATCH : 1;

	for (int left = atoi(argv[2]); left > 0; left -= size) {
		ibv_wr_start(builder);
		builder->wr_flags = IBV_SEND_SIGNALED;
		for (int i = 0; i < size; i++) {
			ibv_wr_rdma_write(builder, mr->rkey, (uintptr_t)data + 8);
			ibv_wr_set_sge(builder, mr->lkey, (uintptr_t)data, 8);
			if (efa)
				ibv_wr_set_ud_addr(builder, ah, qp->qp_num, QKEY);
		}
		require(!ibv_wr_complete(builder), "a post");
		require(ibv_poll_cq(attr.send_cq, most, wcs) == size && !wcs[0].status, "a write");
	}
	return 0;
}
