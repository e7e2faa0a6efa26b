/* XRC. */
#include <fcntl.h>
#include <sys/mman.h>

#include "harness.h"

static struct ibv_xrcd *open_domain(struct end *end, int fd, int flags)
{
	return ibv_open_xrcd(end->context, &(struct ibv_xrcd_init_attr){ IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
									 fd, flags });
}

static struct ibv_srq *open_srq(struct end *end, struct ibv_xrcd *xrcd)
{
	struct ibv_srq *srq = ibv_create_srq_ex(end->context, &(struct ibv_srq_init_attr_ex){
		.attr = { 4, 1, 0 }, .srq_type = IBV_SRQT_XRC, .pd = end->pd, .xrcd = xrcd, .cq = end->cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ });
	struct ibv_sge sge = slice(end, 0, BUFFER);
	struct ibv_recv_wr wr = { 7, NULL, &sge, 1 }, *bad;

	CHECK(srq);
	OK(ibv_post_srq_recv(srq, &wr, &bad));
	return srq;
}

static void become_target(struct end *end, struct ibv_xrcd *xrcd)
{
	replace_qp(end, (struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD,
						      .xrcd = xrcd });
}

static uint32_t number_of(struct ibv_srq *srq)
{
	uint32_t number;

	OK(ibv_get_srq_num(srq, &number));
	return number;
}

static enum ibv_wc_status ask(struct end *end, enum ibv_wr_opcode opcode, uint32_t length, uint32_t srq)
{
	struct ibv_sge sge = slice(end, 0, length);
	struct ibv_send_wr wr = request(end, opcode, &sge);

	wr.qp_type.xrc.remote_srqn = srq;
	wr.imm_data = 99;
	OK(submit(end, wr));
	return next_wc(end->cq).status;
}

static void close_target(struct end *end, struct ibv_xrcd *xrcd)
{
	EQUAL(ibv_close_xrcd(xrcd), EBUSY);
	replace_qp(end, qp_template(end, IBV_QPT_RC));
	OK(ibv_close_xrcd(xrcd));
}

CASE(xrc_request_picks_its_srq_and_with_it_the_pd)
{
	struct end *a = open_end(IBV_QPT_XRC_SEND), *b = open_end(IBV_QPT_RC), *c = open_end(IBV_QPT_RC);
	int file = memfd_create("domain", 0);
	struct ibv_xrcd *first = open_domain(b, file, O_CREAT), *second = open_domain(c, file, 0);
	struct ibv_srq *srqs[] = { open_srq(b, first), open_srq(c, second) };
	struct ibv_wc wc;

	become_target(b, first);
	join_both(a, b);
	fill(a->memory, BUFFER, 1);
	OK(ask(a, IBV_WR_SEND_WITH_IMM, BUFFER, number_of(srqs[1])));
	wc = EXPECT(c, SUCCESS);
	CHECK(wc.wr_id == 7 && wc.imm_data == 99 && wc.qp_num == b->qp->qp_num && filled(c->memory, BUFFER, 1));
	CHECK(zeroed(b->memory, BUFFER));
	OK(ask(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, number_of(srqs[0])));
	EQUAL(*(uint64_t *)b->memory, 1);
	OK(ask(a, IBV_WR_RDMA_READ, BUFFER, number_of(srqs[0])));
	CHECK(!memcmp(a->memory, b->memory, BUFFER));
	EQUAL(ask(a, IBV_WR_RDMA_WRITE, 8, number_of(srqs[1])), IBV_WC_REM_ACCESS_ERR);
	EQUAL(ibv_destroy_cq(c->cq), EBUSY);
	OK(ibv_destroy_srq(srqs[0]));
	OK(ibv_destroy_srq(srqs[1]));
	OK(ibv_close_xrcd(second));
	close_target(b, first);
}

static void xrc_sender(int fd)
{
	struct end *end = open_end(IBV_QPT_XRC_SEND);
	uint32_t numbers[2];

	hear(fd, numbers, sizeof(numbers));
	join_over(fd, end);
	EQUAL(receive(end, 0, slice(end, 0, 1)), EINVAL);
	OK(ask(end, IBV_WR_SEND, 100, numbers[0]));
	meet(fd);
	meet(fd);
	EQUAL(ask(end, IBV_WR_SEND, 100, numbers[0]), IBV_WC_REM_INV_REQ_ERR);
	join_over(fd, end);
	EQUAL(ask(end, IBV_WR_SEND, 100, numbers[1]), IBV_WC_REM_INV_REQ_ERR);
}

CASE(xrc_refuses_an_srq_that_is_gone_or_of_another_domain)
{
	struct child child = spawn(xrc_sender);
	struct end *end = open_end(IBV_QPT_RC);
	struct ibv_xrcd *ours = open_domain(end, -1, O_CREAT), *other = open_domain(end, -1, O_CREAT);
	struct ibv_srq *inside = open_srq(end, ours), *outside = open_srq(end, other);

	become_target(end, ours);
	tell(child.fd, (uint32_t[]){ number_of(inside), number_of(outside) }, 8);
	join_over(child.fd, end);
	EQUAL(post(end, IBV_WR_SEND, 0), EINVAL);
	EQUAL(EXPECT(end, SUCCESS).byte_len, 100);
	meet(child.fd);
	OK(ibv_destroy_srq(inside));
	meet(child.fd);
	EQUAL(next_event(end).event_type, IBV_EVENT_QP_REQ_ERR);
	join_over(child.fd, end);
	reap(child);
	CHECK(quiet(end));
	OK(ibv_destroy_srq(outside));
	OK(ibv_close_xrcd(other));
	close_target(end, ours);
}

CASE(xrc_domain_lives_while_it_is_open)
{
	struct end *end = open_end(IBV_QPT_RC);
	int file = memfd_create("domain", 0);
	struct ibv_xrcd *xrcd;

	REFUSED(open_domain(end, file, 0), EAGAIN);
	CHECK(xrcd = open_domain(end, file, O_CREAT | O_EXCL));
	REFUSED(open_domain(end, file, O_CREAT | O_EXCL), EINVAL);
	OK(ibv_close_xrcd(xrcd));
	REFUSED(open_domain(end, file, 0), EAGAIN);
	REFUSED(open_domain(end, 9999, O_CREAT), EBADF);
}
