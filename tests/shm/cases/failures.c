/* Requests that fail, and the states that they leave behind. */
#include <sys/mman.h>

#include "harness.h"

static void refused_by_peer(struct end *a, struct end *b, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	struct ibv_async_event event;

	fill(a->memory, 8, 1);
	OK(receive(b, 0, slice(b, 0, 8)));
	OK(post(a, opcode, 8));
	OK(post(a, IBV_WR_SEND, 8));
	EQUAL(next_wc(a->cq).status, status);
	EXPECT(a, WR_FLUSH_ERR);
	EXPECT(b, WR_FLUSH_ERR);
	CHECK(state_of(a) == IBV_QPS_ERR && state_of(b) == IBV_QPS_ERR);
	CHECK(zeroed(b->memory, BUFFER) && filled(a->memory, 8, 1));
	event = next_event(b);
	CHECK(event.element.qp == b->qp);
	EQUAL(event.event_type,
	      status == IBV_WC_REM_ACCESS_ERR || a->peer.addr % 8 ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
}

static const struct { enum ibv_wr_opcode opcode; int access; } one_sided[] = {
	{ IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE }, { IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC },
};

CASE(remote_keys_bounds_and_access)
{
	PAIR(RC);
	struct ibv_pd *other = ibv_alloc_pd(b->context);

	for (int op = 0; op < 3; op++) {
		struct ibv_mr *weak = ibv_reg_mr(b->pd, b->memory, BUFFER, ALL_ACCESS & ~one_sided[op].access);
		struct ibv_mr *foreign = ibv_reg_mr(other, b->memory, BUFFER, ALL_ACCESS);
		struct ibv_mr *gone = ibv_reg_mr(b->pd, b->memory, BUFFER, ALL_ACCESS);
		uint64_t addr = (uintptr_t)b->memory;
		uint32_t key = b->mr->rkey;
		struct { uint64_t addr; uint32_t key; } wrong[] = {
			{ addr, key ^ 1 }, { addr, weak->rkey }, { addr, foreign->rkey }, { addr, gone->rkey },
			{ addr - 8, key }, { addr + BUFFER, key }, { -8, key },
		};

		OK(ibv_dereg_mr(gone));
		for (size_t i = 0; i < sizeof(wrong) / sizeof(*wrong); i++) {
			join_both(a, b);
			a->peer.addr = wrong[i].addr;
			a->peer.rkey = wrong[i].key;
			refused_by_peer(a, b, one_sided[op].opcode, IBV_WC_REM_ACCESS_ERR);
		}
		OK(ibv_dereg_mr(weak));
		OK(ibv_dereg_mr(foreign));
	}
	OK(ibv_dealloc_pd(other));
}

CASE(write_that_ends_out_of_bounds_writes_nothing)
{
	PAIR(RC);

	fill(a->memory, BUFFER, 1);
	a->peer.addr++;
	OK(post(a, IBV_WR_RDMA_WRITE, BUFFER));
	EXPECT(a, REM_ACCESS_ERR);
	CHECK(zeroed(b->memory, BUFFER));
}

CASE(qp_access_flags)
{
	PAIR(RC);

	for (int op = 0; op < 3; op++) {
		b->attr.qp_access_flags = REMOTE & ~one_sided[op].access;
		join_both(a, b);
		refused_by_peer(a, b, one_sided[op].opcode, IBV_WC_REM_INV_REQ_ERR);
	}
}

CASE(misaligned_atomic)
{
	PAIR(RC);

	a->peer.addr += 4;
	refused_by_peer(a, b, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_REM_INV_REQ_ERR);
}

CASE(local_errors_complete_in_turn)
{
	PAIR(RC);
	struct ibv_mr *read_only = ibv_reg_mr(a->pd, a->memory, 8, 0);
	struct ibv_sge wrong[] = { { (uintptr_t)a->memory, 8, a->mr->lkey ^ 1 }, slice(a, BUFFER - 7, 8),
				   { (uintptr_t)a->memory, 8, read_only->lkey } };

	for (int i = 0; i < 3; i++) {
		struct ibv_send_wr wr = request(a, i == 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, &wrong[i]);

		join_both(a, b);
		wr.send_flags = 0;
		OK(post(a, IBV_WR_RDMA_WRITE, BUFFER));
		OK(submit(a, wr));
		OK(post(a, IBV_WR_RDMA_WRITE, 8));
		EXPECT(a, SUCCESS);
		EXPECT(a, LOC_PROT_ERR);
		EXPECT(a, WR_FLUSH_ERR);
		CHECK(state_of(a) == IBV_QPS_ERR && state_of(b) == IBV_QPS_RTS);
	}
	OK(ibv_dereg_mr(read_only));
}

CASE(bad_receives)
{
	PAIR(RC);

	OK(receive(b, 0, slice(b, 0, 7)));
	OK(post(a, IBV_WR_SEND, 8));
	EXPECT(a, REM_INV_REQ_ERR);
	EXPECT(b, LOC_LEN_ERR);
	join_both(a, b);
	OK(receive(b, 0, slice(b, BUFFER - 4, 8)));
	OK(post(a, IBV_WR_SEND, 8));
	EXPECT(a, REM_OP_ERR);
	EXPECT(b, LOC_PROT_ERR);
	EQUAL(state_of(b), IBV_QPS_ERR);
}

CASE(refused_write_of_one_packet_uses_up_the_receive)
{
	PAIR(RC);

	for (uint32_t size = 1024; size <= 1025; size++) {
		join_both(a, b);
		a->peer.rkey ^= 1;
		OK(receive(b, 0, slice(b, 0, 8)));
		OK(post(a, IBV_WR_RDMA_WRITE_WITH_IMM, size));
		EXPECT(a, REM_ACCESS_ERR);
		EQUAL(next_wc(b->cq).status, size == 1024 ? IBV_WC_LOC_ACCESS_ERR : IBV_WC_WR_FLUSH_ERR);
	}
}

CASE(failed_invalidation_is_the_receivers_error_alone)
{
	PAIR(RC);
	struct ibv_send_wr wr = request(a, IBV_WR_SEND_WITH_INV, NULL);

	wr.invalidate_rkey = b->mr->rkey;
	OK(receive(b, 0, slice(b, 0, 8)));
	OK(submit(a, wr));
	EXPECT(a, SUCCESS);
	EXPECT(b, MW_BIND_ERR);
	CHECK(state_of(a) == IBV_QPS_RTS && state_of(b) == IBV_QPS_ERR);
}

CASE(rnr_retries_run_out)
{
	PAIR(RC);
	double start = seconds();

	a->attr.rnr_retry = 3;
	b->attr.min_rnr_timer = 20;	/* 10.24 ms */
	join_both(a, b);
	OK(post(a, IBV_WR_SEND, 8));
	EXPECT(a, RNR_RETRY_EXC_ERR);
	CHECK(seconds() - start >= 3 * 0.01024);
	CHECK(state_of(a) == IBV_QPS_ERR && state_of(b) == IBV_QPS_RTS);
}

CASE(transport_retries_run_out)
{
	PAIR(RC);

	a->attr.timeout = 8;
	for (int fault = 0; fault < 4; fault++) {
		struct target target = target_of(b);

		b->attr.rq_psn = a->attr.sq_psn - (fault == 0);
		target.qpn = fault == 1 ? target.qpn + 100 : fault == 2 ? 5 : target.qpn;
		join(a, target);
		join(b, target_of(a));
		if (fault == 3)
			OK(move_to(b, IBV_QPS_ERR));
		OK(post(a, IBV_WR_RDMA_WRITE, 8));
		EXPECT(a, RETRY_EXC_ERR);
	}
}

CASE(retry_reaches_a_late_peer_once)
{
	struct end *a = open_end(IBV_QPT_RC), *b = open_end(IBV_QPT_RC);

	a->attr.timeout = 16;
	join(a, target_of(b));
	OK(post(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
	CHECK(quiet(a));
	join(b, target_of(a));
	EXPECT(a, SUCCESS);
	EQUAL(*(uint64_t *)b->memory, 1);
}

CASE(error_state_flushes_in_order)
{
	PAIR(RC);

	for (int id = 0; id < 3; id++)
		OK(receive(a, id, slice(a, 0, 8)));
	OK(move_to(a, IBV_QPS_ERR));
	OK(receive(a, 3, slice(a, 0, 8)));
	for (int id = 0; id < 4; id++)
		EQUAL(EXPECT(a, WR_FLUSH_ERR).wr_id, id);
	OK(post(a, IBV_WR_SEND, 8));
	EXPECT(a, WR_FLUSH_ERR);
	OK(post(a, IBV_WR_SEND, 8));
	OK(move_to(a, IBV_QPS_RESET));
	CHECK(quiet(a));
}

CASE(queues_overflow)
{
	PAIR(RC);
	struct ibv_send_wr chain[DEPTH + 1], *bad;

	for (int i = 0; i <= DEPTH; i++) {
		chain[i] = request(a, IBV_WR_RDMA_WRITE, NULL);
		chain[i].next = i < DEPTH ? &chain[i + 1] : NULL;
		chain[i].send_flags = i == 1 ? IBV_SEND_SIGNALED : 0;
		EQUAL(receive(a, i, slice(a, 0, 8)), i < DEPTH ? 0 : ENOMEM);
	}
	EQUAL(ibv_post_send(a->qp, chain, &bad), ENOMEM);
	CHECK(bad == &chain[DEPTH]);
	/* The one completion frees its own slot and the one before. */
	EXPECT(a, SUCCESS);
	for (int i = 0; i < 3; i++)
		EQUAL(submit(a, chain[DEPTH]), i < 2 ? 0 : ENOMEM);
}

CASE(uc_drops_what_it_cannot_take)
{
	PAIR(UC);

	OK(post(a, IBV_WR_SEND, 100000));
	EXPECT(a, SUCCESS);
	a->peer.rkey ^= 1;
	fill(a->memory, 8, 1);
	OK(post(a, IBV_WR_RDMA_WRITE, 8));
	EXPECT(a, SUCCESS);
	CHECK(quiet(b));
	OK(receive(b, 0, slice(b, 8, 8)));
	OK(post(a, IBV_WR_SEND, 5));
	EQUAL(EXPECT(b, SUCCESS).byte_len, 5);
	CHECK(zeroed(b->memory, 8));
}

CASE(unreliable_send_error_stops_the_send_queue_alone)
{
	PAIR(UC);

	OK(receive(a, 0, slice(a, 0, 8)));
	OK(post(a, IBV_WR_RDMA_READ, 8));
	EXPECT(a, LOC_QP_OP_ERR);
	EQUAL(state_of(a), IBV_QPS_SQE);
	OK(post(b, IBV_WR_SEND, 8));
	EQUAL(EXPECT(a, SUCCESS).opcode, IBV_WC_RECV);
	OK(post(a, IBV_WR_SEND, 8));
	EXPECT(a, WR_FLUSH_ERR);
	OK(ibv_modify_qp(a->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE));
	OK(post(a, IBV_WR_SEND, 8));
	EXPECT(a, SUCCESS);
}

CASE(registration_checks_the_memory)
{
	PAIR(RC);
	struct ibv_mr *mr;

	REFUSED(ibv_reg_mr(a->pd, a->memory, BUFFER + 1, 0), EFAULT);
	REFUSED(ibv_reg_mr(a->pd, NULL, 8, 0), EFAULT);
	REFUSED(ibv_reg_mr(a->pd, a->memory, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	fill(a->memory, 8, 1);
	OK(mprotect(a->memory, BUFFER, PROT_READ));
	REFUSED(ibv_reg_mr(a->pd, a->memory, 8, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	CHECK(mr = ibv_reg_mr_iova(a->pd, a->memory, 8, 4096, IBV_ACCESS_REMOTE_READ));
	b->peer.addr = 4096;
	b->peer.rkey = mr->rkey;
	OK(post(b, IBV_WR_RDMA_READ, 8));
	EXPECT(b, SUCCESS);
	CHECK(filled(b->memory, 8, 1));
	OK(ibv_dereg_mr(mr));
}

CASE(objects_in_use_stay)
{
	struct end *a = open_end(IBV_QPT_RC);

	EQUAL(ibv_dealloc_pd(a->pd), EBUSY);
	EQUAL(ibv_destroy_cq(a->cq), EBUSY);
	EQUAL(ibv_destroy_comp_channel(a->channel), EBUSY);
}
