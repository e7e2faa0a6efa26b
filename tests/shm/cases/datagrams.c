/* UD and multicast. */
#include "harness.h"

static const union ibv_gid group = { .raw = { 0xff, 0x0e, [12] = 1, 2, 3, 4 } };

CASE(datagram_header_leads_back_to_the_sender)
{
	PAIR(UD);

	for (int index = 0; index < 2; index++) {
		struct ibv_grh *grh = (struct ibv_grh *)b->memory;
		union ibv_gid *gid = &a->attr.ah_attr.grh.dgid;
		struct ibv_wc wc;

		a->attr.ah_attr.grh.sgid_index = index;
		OK(ibv_query_gid(a->context, 1, index, gid));
		OK(ibv_destroy_ah(a->ah));
		CHECK(a->ah = ibv_create_ah(a->pd, &a->attr.ah_attr));
		fill(a->memory, 1000, index);
		OK(receive(b, 0, slice(b, 0, 1040)));
		OK(post(a, IBV_WR_SEND, 1000));
		EXPECT(a, SUCCESS);
		wc = EXPECT(b, SUCCESS);
		CHECK(wc.byte_len == 1040 && wc.src_qp == a->qp->qp_num && wc.wc_flags & IBV_WC_GRH);
		CHECK(filled(b->memory + 40, 1000, index));
		CHECK(index ? b->memory[20] == 0x45 && !memcmp(b->memory + 32, gid->raw + 12, 4) : !memcmp(&grh->sgid, gid, 16));
		OK(ibv_destroy_ah(b->ah));
		CHECK(b->ah = ibv_create_ah_from_wc(b->pd, &wc, grh, 1));
		OK(receive(a, 0, slice(a, 2000, 48)));
		OK(post(b, IBV_WR_SEND, 8));
		EXPECT(b, SUCCESS);
		EQUAL(EXPECT(a, SUCCESS).byte_len, 48);
	}
}

CASE(datagrams_vanish_without_an_error)
{
	PAIR(UD);
	struct ibv_send_wr wr = request(a, IBV_WR_SEND, NULL);

	OK(submit(a, wr));	/* no receive */
	CHECK(quiet(b));
	OK(receive(b, 0, slice(b, 0, 8192)));
	OK(post(a, IBV_WR_SEND, 4097));
	wr.wr.ud.remote_qkey++;
	OK(submit(a, wr));
	wr.wr.ud.remote_qpn = 5;
	OK(submit(a, wr));
	for (int i = 0; i < 4; i++)
		EXPECT(a, SUCCESS);
	CHECK(quiet(b));
	wr.wr.ud.remote_qpn = b->qp->qp_num;
	wr.wr.ud.remote_qkey = 0x80000000;	/* "the sender's own" */
	OK(submit(a, wr));
	EQUAL(EXPECT(b, SUCCESS).byte_len, 40);
}

CASE(datagram_needs_room_for_its_header)
{
	PAIR(UD);

	OK(receive(b, 0, slice(b, 0, 47)));
	OK(post(a, IBV_WR_SEND, 8));
	EXPECT(b, LOC_LEN_ERR);
	EQUAL(state_of(b), IBV_QPS_ERR);
}

static struct end *member(void)
{
	struct end *end = open_end(IBV_QPT_UD);

	end->attr.ah_attr.grh = (struct ibv_global_route){ .dgid = group, .hop_limit = 1 };
	memcpy(end->attr.ah_attr.grh.dgid.raw + 4, &(pid_t){ getsid(0) }, sizeof(pid_t));
	OK(ibv_destroy_ah(end->ah));
	CHECK(end->ah = ibv_create_ah(end->pd, &end->attr.ah_attr));
	join(end, (struct target){ .qpn = 0xffffff });
	for (int i = 0; i < 4; i++)
		OK(receive(end, i, slice(end, 1000, 100)));
	return end;
}

#define ATTACH(end) ibv_attach_mcast((end)->qp, &(end)->attr.ah_attr.grh.dgid, 0)
#define DETACH(end) ibv_detach_mcast((end)->qp, &(end)->attr.ah_attr.grh.dgid, 0)

static void late_member(int fd)
{
	struct end *end = member();

	for (int size = 2; size <= 3; size++) {
		meet(fd);
		OK(ATTACH(end));
		meet(fd);
		EQUAL(EXPECT(end, SUCCESS).byte_len, 40 + size);
		OK(DETACH(end));
	}
}

CASE(multicast_reaches_every_member_once)
{
	struct child child = spawn(late_member);
	struct end *sender = member(), *a = member(), *b = member();

	OK(ATTACH(a));
	OK(ATTACH(a));
	OK(ATTACH(b));
	EQUAL(ibv_destroy_qp(a->qp), EBUSY);
	OK(post(sender, IBV_WR_SEND, 1));
	EQUAL(EXPECT(b, SUCCESS).byte_len, 41);
	OK(DETACH(b));
	EQUAL(DETACH(b), EINVAL);
	for (int size = 2; size <= 3; size++) {
		meet(child.fd);
		meet(child.fd);
		OK(post(sender, IBV_WR_SEND, size));
	}
	for (int size = 1; size <= 3; size++) {
		EQUAL(EXPECT(a, SUCCESS).byte_len, 40 + size);
		EQUAL(EXPECT(sender, SUCCESS).opcode, IBV_WC_SEND);
	}
	CHECK(quiet(a) && quiet(b) && quiet(sender));
	OK(DETACH(a));
	reap(child);
}

CASE(multicast_loopback_can_be_blocked)
{
	struct end *a = member(), *b = member();
	struct ibv_qp_init_attr_ex init = qp_template(a, IBV_QPT_UD);

	init.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	init.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	replace_qp(a, init);
	join(a, a->peer);
	OK(receive(a, 0, slice(a, 1000, 100)));
	OK(ATTACH(a));
	OK(ATTACH(b));
	OK(post(a, IBV_WR_SEND, 1));
	EQUAL(EXPECT(a, SUCCESS).opcode, IBV_WC_SEND);
	EQUAL(EXPECT(b, SUCCESS).byte_len, 41);
	CHECK(quiet(a));
	OK(DETACH(a));
	OK(DETACH(b));
}
