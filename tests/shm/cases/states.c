/* The QP state machine, and the device's limits. */
#include <arpa/inet.h>

#include "harness.h"

CASE(transitions_need_exactly_their_attributes)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		struct end *a = open_end(type);

		a->peer = target_of(a);
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
			int mask = mask_for(type, state);

			EQUAL(post(a, IBV_WR_SEND, 8), EINVAL);
			EQUAL(receive(a, 0, slice(a, 0, 8)), state == IBV_QPS_INIT ? EINVAL : 0);
			EQUAL(move_to(a, state + 1), EINVAL);
			a->attr.qp_state = state;
			for (int bit = IBV_QP_CUR_STATE; bit <= mask; bit <<= 1)
				if (mask & bit)
					EQUAL(ibv_modify_qp(a->qp, &a->attr, mask & ~bit), EINVAL);
			EQUAL(ibv_modify_qp(a->qp, &a->attr, mask | (type == IBV_QPT_UD ? IBV_QP_AV : IBV_QP_QKEY)), EINVAL);
			EQUAL(state_of(a), state - 1);
			OK(move_to(a, state));
			EQUAL(a->qp->state, state);
		}
	}
}

CASE(addresses_are_checked)
{
	struct end *a = open_end(IBV_QPT_RC);
	struct ibv_ah_attr good = a->attr.ah_attr, *attr = &a->attr.ah_attr;
	union ibv_gid gid;
	char text[64];

	OK(strcmp(inet_ntop(AF_INET6, &good.grh.dgid, text, sizeof(text)), "::ffff:127.0.0.1"));
	OK(ibv_query_gid(a->context, 1, 0, &gid));
	CHECK(gid.raw[0] == 0xfe && gid.raw[1] == 0x80);
	OK(move_to(a, IBV_QPS_INIT));
	attr->is_global = 0;
	EQUAL(move_to(a, IBV_QPS_RTR), EINVAL);
	*attr = good;
	attr->grh.sgid_index = 2;
	EQUAL(move_to(a, IBV_QPS_RTR), EINVAL);
	*attr = good;
	inet_pton(AF_INET6, "::ffff:203.0.113.9", &attr->grh.dgid);
	EQUAL(move_to(a, IBV_QPS_RTR), ENETUNREACH);
	EQUAL(state_of(a), IBV_QPS_INIT);
}

CASE(limits_are_enforced)
{
	struct end *a = open_end(IBV_QPT_RC);
	struct ibv_qp_init_attr_ex init = qp_template(a, IBV_QPT_DRIVER);
	struct ibv_device_attr device;
	struct ibv_qp **qps;

	OK(ibv_query_device(a->context, &device));
	REFUSED(ibv_create_cq(a->context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_create_qp_ex(a->context, &init), EOPNOTSUPP);
	init.qp_type = IBV_QPT_RC;
	init.cap.max_send_wr = device.max_qp_wr + 1;
	REFUSED(ibv_create_qp_ex(a->context, &init), EINVAL);
	init.cap = (struct ibv_qp_cap){ 1, 1, 1, 1, 0 };
	qps = calloc(device.max_qp, sizeof(*qps));
	for (int i = 1; i < device.max_qp; i++)
		CHECK(qps[i] = ibv_create_qp_ex(a->context, &init));
	REFUSED(ibv_create_qp_ex(a->context, &init), ENOMEM);
	for (int i = 1; i < device.max_qp; i++)
		OK(ibv_destroy_qp(qps[i]));
	free(qps);
}

CASE(send_queue_drains_and_resumes)
{
	PAIR(RC);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	OK(post(a, IBV_WR_SEND, 8));
	OK(ibv_modify_qp(a->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	OK(post(a, IBV_WR_RDMA_WRITE, 8));
	CHECK(!readable(a->context->async_fd, 20));
	OK(receive(b, 0, slice(b, 0, 8)));
	EQUAL(next_event(a).event_type, IBV_EVENT_SQ_DRAINED);
	EQUAL(EXPECT(a, SUCCESS).opcode, IBV_WC_SEND);
	CHECK(quiet(a));
	attr.qp_state = IBV_QPS_RTS;
	OK(ibv_modify_qp(a->qp, &attr, IBV_QP_STATE));
	EQUAL(EXPECT(a, SUCCESS).opcode, IBV_WC_RDMA_WRITE);
}

CASE(first_packet_in_rtr_is_announced)
{
	PAIR(RC);

	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_RTR; state++)
		OK(move_to(b, state));
	OK(post(a, IBV_WR_RDMA_WRITE, 8));
	EXPECT(a, SUCCESS);
	EQUAL(next_event(b).event_type, IBV_EVENT_COMM_EST);
}
