/* Memory windows: b grants, a writes. */
#include "harness.h"

static enum ibv_wc_status write_through(struct end *a, struct end *b, uint32_t key, uint64_t addr, uint32_t length)
{
	enum ibv_wc_status status;

	a->peer.rkey = key;
	a->peer.addr = addr;
	OK(post(a, IBV_WR_RDMA_WRITE, length));
	status = next_wc(a->cq).status;
	if (status)
		join_both(a, b);
	return status;
}

CASE(type_1_window)
{
	PAIR(RC);
	struct ibv_mr *mr = ibv_reg_mr(b->pd, b->memory, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(b->pd, IBV_MW_TYPE_1);
	uint64_t addr = (uintptr_t)b->memory + 100;
	struct ibv_mw_bind bind = { 0, IBV_SEND_SIGNALED, { mr, addr, 50, IBV_ACCESS_REMOTE_WRITE } };
	uint32_t first;

	fill(a->memory, 51, 1);
	EQUAL(write_through(a, b, mw->rkey, addr, 50), IBV_WC_REM_ACCESS_ERR);
	OK(ibv_bind_mw(b->qp, mw, &bind));
	EQUAL(EXPECT(b, SUCCESS).opcode, IBV_WC_BIND_MW);
	first = mw->rkey;
	OK(write_through(a, b, first, addr, 50));
	CHECK(filled(b->memory + 100, 50, 1));
	EQUAL(write_through(a, b, first, addr, 51), IBV_WC_REM_ACCESS_ERR);
	EQUAL(ibv_dereg_mr(mr), EBUSY);
	OK(ibv_bind_mw(b->qp, mw, &bind));
	EXPECT(b, SUCCESS);
	EQUAL(write_through(a, b, first, addr, 50), IBV_WC_REM_ACCESS_ERR);
	bind.bind_info.length = 4096;
	OK(ibv_bind_mw(b->qp, mw, &bind));
	EXPECT(b, MW_BIND_ERR);
	OK(ibv_dealloc_mw(mw));
	OK(ibv_dereg_mr(mr));
}

static uint32_t bind_type_2(struct end *b, struct ibv_mw *mw, struct ibv_mr *mr)
{
	struct ibv_send_wr wr = request(b, IBV_WR_BIND_MW, NULL);

	wr.bind_mw.mw = mw;
	wr.bind_mw.rkey = ibv_inc_rkey(mw->rkey);
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ mr, (uintptr_t)b->memory + 100, 50,
							  IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED };
	OK(submit(b, wr));
	return wr.bind_mw.rkey;
}

CASE(type_2_window_is_invalidated_from_either_side)
{
	PAIR(RC);
	struct ibv_mw *mw = ibv_alloc_mw(b->pd, IBV_MW_TYPE_2);

	for (int remotely = 0; remotely < 2; remotely++) {
		struct end *end = remotely ? a : b;
		struct ibv_send_wr wr = request(end, remotely ? IBV_WR_SEND_WITH_INV : IBV_WR_LOCAL_INV, NULL);

		wr.invalidate_rkey = bind_type_2(b, mw, b->mr);
		EXPECT(b, SUCCESS);
		fill(a->memory, 50, remotely);
		OK(write_through(a, b, wr.invalidate_rkey, 0, 50));
		CHECK(filled(b->memory + 100, 50, remotely));
		if (remotely)
			OK(receive(b, 0, slice(b, 0, 8)));
		OK(submit(end, wr));
		EQUAL(EXPECT(end, SUCCESS).opcode, remotely ? IBV_WC_SEND : IBV_WC_LOCAL_INV);
		if (remotely) {
			struct ibv_wc wc = EXPECT(b, SUCCESS);

			CHECK(wc.wc_flags & IBV_WC_WITH_INV && wc.invalidated_rkey == wr.invalidate_rkey);
		}
		EQUAL(write_through(a, b, wr.invalidate_rkey, 0, 50), IBV_WC_REM_ACCESS_ERR);
	}
	OK(ibv_dealloc_mw(mw));
}

CASE(type_2_window_serves_one_qp_and_one_binding)
{
	PAIR(RC);
	struct ibv_mr *unbindable = ibv_reg_mr(b->pd, b->memory, 4096, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_mw *mw = ibv_alloc_mw(b->pd, IBV_MW_TYPE_2);
	struct ibv_qp_init_attr_ex init = qp_template(b, IBV_QPT_RC);
	struct end twin = *b;
	uint32_t key;

	bind_type_2(b, mw, unbindable);
	EXPECT(b, MW_BIND_ERR);
	join_both(a, b);
	key = bind_type_2(b, mw, b->mr);
	EXPECT(b, SUCCESS);
	CHECK(twin.qp = ibv_create_qp_ex(b->context, &init));
	join_both(a, &twin);
	EQUAL(write_through(a, &twin, key, 0, 8), IBV_WC_REM_ACCESS_ERR);
	bind_type_2(b, mw, b->mr);
	EXPECT(b, MW_BIND_ERR);
	OK(ibv_destroy_qp(twin.qp));
	OK(ibv_dealloc_mw(mw));
	OK(ibv_dereg_mr(unbindable));
}
