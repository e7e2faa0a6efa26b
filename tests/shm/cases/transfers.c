/* Requests that succeed, on connected QPs. */
#include <pthread.h>

#include "harness.h"

static const uint32_t sizes[] = { 0, 1, 7, 8, 4096, 32767, 32768, 32769, 300001, BUFFER - 1 };
#define EACH_SIZE(size) for (uint32_t i_ = 0, size; i_ < sizeof(sizes) / sizeof(*sizes) && (size = sizes[i_], 1); i_++)

static void sends_and_writes(struct end *a, struct end *b)
{
	EACH_SIZE(size) {
		struct ibv_sge sge = slice(a, 0, size);
		struct ibv_send_wr wr = request(a, IBV_WR_SEND, &sge);
		struct ibv_wc wc;

		for (wr.opcode = IBV_WR_RDMA_WRITE_WITH_IMM; wr.opcode <= IBV_WR_SEND_WITH_IMM; wr.opcode++) {
			bool write = wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

			wr.wr_id = wr.imm_data = size + wr.opcode;
			fill(a->memory, size, wr.imm_data);
			OK(receive(b, 9, slice(b, 0, write ? 0 : BUFFER)));
			OK(submit(a, wr));
			wc = EXPECT(b, SUCCESS);
			CHECK(wc.wr_id == 9 && wc.byte_len == size && wc.qp_num == b->qp->qp_num);
			EQUAL(wc.opcode, write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
			EQUAL(wc.wc_flags & IBV_WC_WITH_IMM ? wc.imm_data : 0, wr.opcode == IBV_WR_SEND ? 0 : wr.imm_data);
			CHECK(filled(b->memory, size, wr.imm_data) && !b->memory[size]);
			wc = EXPECT(a, SUCCESS);
			CHECK(wc.wr_id == wr.wr_id && wc.opcode == (write ? IBV_WC_RDMA_WRITE : IBV_WC_SEND));
		}
	}
}

CASE(rc_sends_and_writes) { PAIR(RC); sends_and_writes(a, b); }
CASE(uc_sends_and_writes) { PAIR(UC); sends_and_writes(a, b); }

CASE(reads)
{
	PAIR(RC);

	EACH_SIZE(size) {
		fill(b->memory, size + 1, size);
		OK(post(a, IBV_WR_RDMA_READ, size));
		struct ibv_wc wc = EXPECT(a, SUCCESS);
		CHECK(wc.opcode == IBV_WC_RDMA_READ && wc.byte_len == size);
		CHECK(filled(a->memory, size, size) && !a->memory[size]);
	}
}

CASE(empty_write_needs_no_key)
{
	PAIR(RC);

	a->peer.addr = a->peer.rkey = 0;
	OK(submit(a, request(a, IBV_WR_RDMA_WRITE, NULL)));
	EXPECT(a, SUCCESS);
}

CASE(scatter_and_gather)
{
	PAIR(RC);
	struct ibv_sge from[] = { slice(a, 500000, 3), slice(a, 0, 0), slice(a, 10, 70000) };
	struct ibv_sge to[] = { slice(b, 200000, 40000), slice(b, 1, 90000) };
	struct ibv_send_wr wr = request(a, IBV_WR_SEND, from);
	struct ibv_recv_wr recv = { 0, NULL, to, 2 }, *bad;

	fill(a->memory + 500000, 3, 0);
	fill(a->memory + 10, 70000, 3);
	wr.num_sge = 3;
	OK(ibv_post_recv(b->qp, &recv, &bad));
	OK(submit(a, wr));
	EQUAL(EXPECT(b, SUCCESS).byte_len, 70003);
	CHECK(filled(b->memory + 200000, 40000, 0) && filled(b->memory + 1, 30003, 40000));
	CHECK(!b->memory[0] && zeroed(b->memory + 30004, 60000));
}

CASE(inline_data_is_copied_when_posted)
{
	PAIR(RC);
	char text[65] = "inline";
	struct ibv_sge sge = { (uintptr_t)text, 7, 0 };
	struct ibv_send_wr wr = request(a, IBV_WR_SEND, &sge);

	wr.send_flags |= IBV_SEND_INLINE;
	OK(submit(a, wr));
	text[0] = 'X';
	CHECK(quiet(a));
	OK(receive(b, 0, slice(b, 0, 64)));
	EXPECT(b, SUCCESS);
	OK(strcmp((char *)b->memory, "inline"));
	sge.length = 65;
	EQUAL(submit(a, wr), EINVAL);
}

CASE(atomics)
{
	PAIR(RC);
	uint64_t *result = (uint64_t *)a->memory, *word = (uint64_t *)b->memory;
	struct ibv_sge sge = slice(a, 0, 8);
	struct ibv_send_wr wr = request(a, IBV_WR_ATOMIC_CMP_AND_SWP, &sge);

	*word = UINT32_MAX;
	OK(post(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
	EQUAL(EXPECT(a, SUCCESS).opcode, IBV_WC_FETCH_ADD);
	CHECK(*result == UINT32_MAX && *word == 1ull << 32);
	wr.wr.atomic.swap = 5;
	OK(submit(a, wr));
	EQUAL(EXPECT(a, SUCCESS).opcode, IBV_WC_COMP_SWAP);
	CHECK(*result == 1ull << 32 && *word == 1ull << 32);
	wr.wr.atomic.compare_add = *word;
	OK(submit(a, wr));
	EXPECT(a, SUCCESS);
	CHECK(*result == 1ull << 32 && *word == 5);
}

CASE(fence_waits_for_a_read)
{
	PAIR(RC);
	struct ibv_sge sge = slice(a, 0, 100);
	struct ibv_send_wr read = request(a, IBV_WR_RDMA_READ, &sge), write = request(a, IBV_WR_RDMA_WRITE, &sge);

	fill(b->memory, 100, 1);
	read.next = &write;
	write.send_flags |= IBV_SEND_FENCE;
	write.wr.rdma.remote_addr += 1000;
	OK(submit(a, read));
	EXPECT(a, SUCCESS);
	EXPECT(a, SUCCESS);
	CHECK(filled(b->memory + 1000, 100, 1));
}

CASE(only_signaled_requests_complete)
{
	PAIR(RC);
	struct ibv_qp_init_attr_ex init = qp_template(a, IBV_QPT_RC);
	struct ibv_send_wr wr = request(a, IBV_WR_RDMA_WRITE, NULL);

	for (wr.wr_id = 0; wr.wr_id < 3; wr.wr_id++) {
		wr.send_flags = wr.wr_id == 1 ? IBV_SEND_SIGNALED : 0;
		OK(submit(a, wr));
	}
	EQUAL(EXPECT(a, SUCCESS).wr_id, 1);
	CHECK(quiet(a));
	init.sq_sig_all = 1;
	replace_qp(a, init);
	join_both(a, b);
	OK(submit(a, wr));
	EQUAL(EXPECT(a, SUCCESS).wr_id, 3);
}

CASE(order_survives_retries)
{
	PAIR(RC);

	for (uint32_t i = 0; i < 20; i++) {
		struct ibv_sge sge = slice(a, i * 50000, 40000 + i);

		fill(a->memory + i * 50000, sge.length, i);
		OK(submit(a, request(a, IBV_WR_SEND, &sge)));
	}
	for (uint32_t i = 0; i < 20; i++) {
		usleep(1000);
		OK(receive(b, i, slice(b, 0, BUFFER)));
		EQUAL(EXPECT(b, SUCCESS).byte_len, 40000 + i);
		CHECK(filled(b->memory, 40000 + i, i));
		EXPECT(a, SUCCESS);
	}
}

CASE(request_builders)
{
	struct end *a = open_end(IBV_QPT_RC), *b = open_end(IBV_QPT_RC);
	struct ibv_qp_init_attr_ex init = qp_template(a, IBV_QPT_RC);
	struct ibv_data_buf parts[] = { { "ab", 2 }, { "c", 2 } };
	struct ibv_qp_ex *qp;

	CHECK(!ibv_qp_to_qp_ex(a->qp));
	init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	init.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
			      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	replace_qp(a, init);
	join_both(a, b);
	qp = ibv_qp_to_qp_ex(a->qp);
	qp->wr_flags = IBV_SEND_SIGNALED;

	/* Nothing of a batch is posted if it is abandoned, or too long. */
	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, 0, 0);
	ibv_wr_abort(qp);
	ibv_wr_start(qp);
	for (int i = 0; i < 4 * DEPTH; i++)
		ibv_wr_rdma_write(qp, 0, 0);
	EQUAL(ibv_wr_complete(qp), ENOMEM);
	CHECK(quiet(a));

	fill(a->memory, 8, 1);
	OK(receive(b, 0, slice(b, 100, 8)));
	ibv_wr_start(qp);
	qp->wr_id = 1;
	ibv_wr_rdma_write(qp, a->peer.rkey, a->peer.addr);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->memory, 8);
	qp->wr_id = 2;
	ibv_wr_rdma_read(qp, a->peer.rkey, a->peer.addr);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->memory + 8, 8);
	qp->wr_id = 3;
	ibv_wr_atomic_fetch_add(qp, a->peer.rkey, a->peer.addr + 8, 42);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->memory + 16, 8);
	qp->wr_id = 4;
	ibv_wr_send_imm(qp, 77);
	ibv_wr_set_inline_data_list(qp, 2, parts);
	OK(ibv_wr_complete(qp));
	for (int id = 1; id <= 4; id++)
		EQUAL(EXPECT(a, SUCCESS).wr_id, id);
	EQUAL(EXPECT(b, SUCCESS).imm_data, 77);
	CHECK(filled(a->memory + 8, 8, 1) && ((uint64_t *)b->memory)[1] == 42 && !strcmp((char *)b->memory + 100, "abc"));
}

static void *add_many(void *end)
{
	for (int i = 0; i < 2000; i++) {
		struct end *a = end;
		struct ibv_cq *cq;
		void *context;

		if (i % 2)
			OK(ibv_req_notify_cq(a->cq, 0));
		OK(post(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
		if (i % 2) {
			OK(ibv_get_cq_event(a->channel, &cq, &context));
			ibv_ack_cq_events(cq, 1);
		}
		EXPECT(a, SUCCESS);
		EQUAL(*(uint64_t *)a->memory, i);
	}
	return NULL;
}

CASE(threads_poll_and_sleep_side_by_side)
{
	pthread_t threads[4];

	for (int i = 0; i < 4; i++) {
		PAIR(RC);
		OK(pthread_create(&threads[i], NULL, add_many, a));
	}
	for (int i = 0; i < 4; i++)
		OK(pthread_join(threads[i], NULL));
}
