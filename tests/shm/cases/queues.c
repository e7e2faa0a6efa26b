/* Completion queues, their channels, and shared receive queues. */
#include <fcntl.h>
#include <pthread.h>
#include <time.h>

#include "harness.h"

static void take_cq_event(struct end *end)
{
	struct ibv_cq *cq;
	void *context;

	CHECK(readable(end->channel->fd, 20000));
	OK(ibv_get_cq_event(end->channel, &cq, &context));
	CHECK(cq == end->cq && context == end);
	ibv_ack_cq_events(cq, 1);
}

CASE(solicited_events)
{
	PAIR(RC);
	struct ibv_send_wr wr = request(a, IBV_WR_SEND, NULL);

	for (int i = 0; i < 4; i++)
		OK(receive(b, i, slice(b, 0, 8)));
	OK(ibv_req_notify_cq(b->cq, 1));
	OK(submit(a, wr));
	EXPECT(a, SUCCESS);
	CHECK(!readable(b->channel->fd, 0));
	wr.send_flags |= IBV_SEND_SOLICITED;
	OK(submit(a, wr));
	take_cq_event(b);
	EXPECT(a, SUCCESS);
	/* One event a request; and an error counts as solicited. */
	OK(submit(a, wr));
	EXPECT(a, SUCCESS);
	CHECK(!readable(b->channel->fd, 0));
	OK(ibv_req_notify_cq(b->cq, 1));
	OK(move_to(b, IBV_QPS_ERR));
	take_cq_event(b);
}

CASE(descriptors_can_be_nonblocking)
{
	struct end *a = open_end(IBV_QPT_RC);
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	OK(fcntl(a->channel->fd, F_SETFL, O_NONBLOCK));
	OK(fcntl(a->context->async_fd, F_SETFL, O_NONBLOCK));
	FAILS(ibv_get_cq_event(a->channel, &cq, &context), EAGAIN);
	FAILS(ibv_get_async_event(a->context, &event), EAGAIN);
}

CASE(unread_events_go_with_their_object)
{
	PAIR(RC);

	a->peer.rkey ^= 1;
	OK(post(a, IBV_WR_RDMA_WRITE, 8));
	EXPECT(a, REM_ACCESS_ERR);
	CHECK(readable(b->context->async_fd, 20000));
	replace_qp(b, qp_template(b, IBV_QPT_RC));
	CHECK(!readable(b->context->async_fd, 0));
}

static void *destroy_qp(void *qp)
{
	OK(ibv_destroy_qp(qp));
	return NULL;
}

CASE(destroy_waits_for_the_acknowledgement)
{
	PAIR(RC);
	struct ibv_async_event event;
	pthread_t thread;

	a->peer.rkey ^= 1;
	OK(post(a, IBV_WR_RDMA_WRITE, 8));
	OK(ibv_get_async_event(b->context, &event));
	OK(pthread_create(&thread, NULL, destroy_qp, b->qp));
	usleep(20000);
	EQUAL(pthread_tryjoin_np(thread, NULL), EBUSY);
	ibv_ack_async_event(&event);
	OK(pthread_join(thread, NULL));
	b->qp = NULL;
}

CASE(cq_overrun)
{
	PAIR(RC);
	struct ibv_async_event event;

	OK(ibv_resize_cq(a->cq, 2));
	for (int i = 0; i <= a->cq->cqe; i++)
		OK(post(a, IBV_WR_RDMA_WRITE, 8));
	event = next_event(a);
	CHECK(event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == a->cq);
	EQUAL(next_event(a).event_type, IBV_EVENT_QP_FATAL);
	EQUAL(state_of(a), IBV_QPS_ERR);
}

CASE(resizing_keeps_completions)
{
	PAIR(RC);

	OK(move_to(a, IBV_QPS_ERR));
	OK(ibv_resize_cq(a->cq, 4));
	for (int id = 0; id < 6; id++) {
		OK(receive(a, id, slice(a, 0, 8)));
		if (id < 3)
			EXPECT(a, WR_FLUSH_ERR);
	}
	EQUAL(ibv_resize_cq(a->cq, 2), EINVAL);
	OK(ibv_resize_cq(a->cq, 100));
	for (int id = 3; id < 6; id++)
		EQUAL(EXPECT(a, WR_FLUSH_ERR).wr_id, id);
}

static uint64_t device_clock(struct end *end)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	OK(ibv_query_rt_values_ex(end->context, &values));
	return values.raw_clock.tv_nsec;
}

CASE(extended_cq_stamps_completions)
{
	PAIR(RC);
	struct ibv_cq_ex *cq = ibv_create_cq_ex(b->context, &(struct ibv_cq_init_attr_ex){
		.cqe = 4, .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
				      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK });
	struct ibv_qp_init_attr_ex init = qp_template(b, IBV_QPT_RC);
	struct ibv_poll_cq_attr attr = { 0 };
	uint64_t times[3] = { device_clock(b) };
	time_t start = time(NULL);

	init.recv_cq = ibv_cq_ex_to_cq(cq);
	replace_qp(b, init);
	join_both(a, b);
	EQUAL(ibv_start_poll(cq, &attr), ENOENT);
	for (int id = 1; id <= 2; id++) {
		OK(receive(b, id, slice(b, 0, 8)));
		OK(post(a, IBV_WR_SEND, id));
		EXPECT(a, SUCCESS);
		times[id] = device_clock(b);
	}
	OK(ibv_start_poll(cq, &attr));
	for (uint32_t id = 1; id <= 2; id++) {
		time_t wall = ibv_wc_read_completion_wallclock_ns(cq) / 1000000000;

		CHECK(cq->wr_id == id && !cq->status && ibv_wc_read_byte_len(cq) == id);
		CHECK(ibv_wc_read_opcode(cq) == IBV_WC_RECV && ibv_wc_read_qp_num(cq) == b->qp->qp_num);
		CHECK(times[id - 1] <= ibv_wc_read_completion_ts(cq) && ibv_wc_read_completion_ts(cq) <= times[id]);
		CHECK(start <= wall && wall <= time(NULL) + 1);
		EQUAL(ibv_next_poll(cq), id == 2 ? ENOENT : 0);
	}
	ibv_end_poll(cq);
	replace_qp(b, qp_template(b, IBV_QPT_RC));
	OK(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

CASE(shared_receive_queue)
{
	PAIR(RC);
	struct end *c = open_end(IBV_QPT_RC), twin;
	struct ibv_qp_init_attr_ex init = qp_template(b, IBV_QPT_RC);
	struct ibv_srq_attr attr = { .max_wr = 8, .srq_limit = 2 };
	struct ibv_recv_wr *bad;

	CHECK(init.srq = ibv_create_srq(b->pd, &(struct ibv_srq_init_attr){ .attr = { 3, 1, 0 } }));
	replace_qp(b, init);
	twin = *b;
	CHECK(twin.qp = ibv_create_qp_ex(b->context, &init));
	join_both(a, b);
	join_both(c, &twin);
	EQUAL(ibv_post_recv(b->qp, &(struct ibv_recv_wr){ 0 }, &bad), EINVAL);
	for (int id = 0; id < 4; id++)
		EQUAL(receive(b, id, slice(b, 0, 8)), id < 3 ? 0 : ENOMEM);
	OK(ibv_modify_srq(init.srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT));
	for (uint64_t id = 0; id < 2; id++) {
		CHECK(!readable(b->context->async_fd, 0));
		OK(post(id ? c : a, IBV_WR_SEND, 8));
		struct ibv_wc wc = EXPECT(b, SUCCESS);
		CHECK(wc.wr_id == id && wc.qp_num == (id ? twin.qp : b->qp)->qp_num);
	}
	EQUAL(next_event(b).event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
	OK(ibv_query_srq(init.srq, &attr));
	CHECK(attr.max_wr >= 8 && !attr.srq_limit);

	/* A QP that fails leaves the shared requests to the others. */
	OK(move_to(&twin, IBV_QPS_ERR));
	EQUAL(next_event(b).event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
	OK(post(a, IBV_WR_SEND, 8));
	EQUAL(EXPECT(b, SUCCESS).wr_id, 2);
	EQUAL(ibv_destroy_srq(init.srq), EBUSY);
	OK(ibv_destroy_qp(twin.qp));
	replace_qp(b, qp_template(b, IBV_QPT_RC));
	OK(ibv_destroy_srq(init.srq));
}
