/* Parent domains, and objects that several contexts share. */
#include "harness.h"

struct ledger { struct end *end; int live, budget; };

static void *poll_once(void *cq)
{
	struct ibv_wc wc;

	OK(ibv_req_notify_cq(cq, 0));
	CHECK(ibv_poll_cq(cq, 0, &wc) == 0);
	return NULL;
}

/* This would never return if the device held its lock, as it must not: a Python allocator waits for the GIL. */
static void wait_for_another_thread(struct ledger *ledger)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, poll_once, ledger->end->cq));
	OK(pthread_join(thread, NULL));
}

static void *lend(UNUSED struct ibv_pd *pd, void *context, size_t size, size_t alignment, UNUSED uint64_t type)
{
	struct ledger *ledger = context;

	wait_for_another_thread(ledger);
	if (!ledger->budget--)
		return NULL;
	ledger->live++;
	return memset(aligned_alloc(alignment, size), 0, size);
}

static void take_back(UNUSED struct ibv_pd *pd, void *context, void *memory, UNUSED uint64_t type)
{
	struct ledger *ledger = context;

	wait_for_another_thread(ledger);
	ledger->live--;
	free(memory);
}

CASE(parent_domain_lends_the_queues_their_memory)
{
	PAIR(RC);
	struct ledger ledger = { a, 0, 1 };
	struct ibv_td *td = ibv_alloc_td(b->context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_pd *parent = ibv_alloc_parent_domain(b->context, &(struct ibv_parent_domain_init_attr){
		b->pd, td, IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT, lend, take_back,
		&ledger });
	struct ibv_qp_init_attr_ex init = qp_template(b, IBV_QPT_RC);

	CHECK(init.pd = parent);
	REFUSED(ibv_create_qp_ex(b->context, &init), ENOMEM);
	EQUAL(ledger.live, 0);
	CHECK(init.srq = ibv_create_srq(parent, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }));
	CHECK(init.recv_cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(b->context, &(struct ibv_cq_init_attr_ex){
		.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent })));
	replace_qp(b, init);
	join_both(a, b);
	OK(receive(b, 5, slice(b, 0, 100)));	/* with a key of the plain PD */
	OK(ibv_modify_srq(init.srq, &(struct ibv_srq_attr){ .max_wr = 9 }, IBV_SRQ_MAX_WR));
	OK(post(a, IBV_WR_SEND, 100));
	EXPECT(a, SUCCESS);
	OK(ibv_resize_cq(init.recv_cq, 9));
	EQUAL(next_wc(init.recv_cq).wr_id, 5);
	EQUAL(ledger.live, 4);
	EQUAL(ibv_dealloc_pd(parent), EBUSY);
	EQUAL(ibv_dealloc_td(td), EBUSY);
	replace_qp(b, qp_template(b, IBV_QPT_RC));
	OK(ibv_destroy_srq(init.srq));
	OK(ibv_destroy_cq(init.recv_cq));
	EQUAL(ledger.live, 0);
	OK(ibv_dealloc_pd(parent));
	OK(ibv_dealloc_td(td));
}

CASE(imported_objects_are_the_same_objects)
{
	PAIR(RC);
	struct ibv_context *twin = ibv_import_device(dup(b->context->cmd_fd));
	struct ibv_dm *dm = ibv_alloc_dm(b->context, &(struct ibv_alloc_dm_attr){ .length = 4 }), *same_dm;
	struct ibv_pd *pd = ibv_import_pd(twin, b->pd->handle);
	struct ibv_mr *mr = ibv_import_mr(pd, b->mr->handle), *more = ibv_reg_mr(pd, b->memory, 8, ALL_ACCESS);
	char seen[4];

	CHECK(mr->rkey == b->mr->rkey && mr->length == BUFFER && !mr->addr);
	REFUSED(ibv_import_pd(twin, a->pd->handle), ENOENT);
	REFUSED(ibv_import_mr(pd, a->mr->handle), ENOENT);
	a->peer.rkey = more->rkey;
	OK(post(a, IBV_WR_RDMA_WRITE, 8));
	EXPECT(a, SUCCESS);
	OK(ibv_dereg_mr(more));

	/* Either holder can destroy an object. The other is left with a name for nothing. */
	OK(ibv_dereg_mr(mr));
	EQUAL(ibv_dereg_mr(b->mr), ENOENT);
	ibv_unimport_mr(b->mr);
	b->mr = NULL;
	CHECK(same_dm = ibv_import_dm(twin, dm->handle));
	OK(ibv_memcpy_to_dm(dm, 0, "same", 4));
	OK(ibv_memcpy_from_dm(seen, same_dm, 0, 4));
	CHECK(!memcmp(seen, "same", 4));
	OK(ibv_free_dm(dm));
	EQUAL(ibv_memcpy_from_dm(seen, same_dm, 0, 4), EFAULT);
	ibv_unimport_dm(same_dm);
	EQUAL(ibv_dealloc_pd(pd), EBUSY);
	ibv_unimport_pd(pd);
	OK(ibv_close_device(twin));
}

static void importer(UNUSED int fd)
{
	REFUSED(ibv_import_device(100), EOPNOTSUPP);
}

CASE(another_process_cannot_import)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);

	ibv_free_device_list(devices);
	EQUAL(dup2(context->cmd_fd, 100), 100);
	reap(spawn(importer));
	OK(ibv_close_device(context));
}
