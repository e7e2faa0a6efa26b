/* Regions that are not plain pinned memory: on demand, in a descriptor, on the device, or moved. */
#include <sys/mman.h>

#include "harness.h"

#define HALF (BUFFER / 2)
#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | REMOTE)

/* Reconnects, so that an earlier failure does not count. */
static enum ibv_wc_status reach(struct end *a, struct end *b, enum ibv_wr_opcode opcode, struct ibv_mr *mr, uint64_t addr,
				uint32_t length)
{
	join_both(a, b);
	a->peer.addr = addr;
	a->peer.rkey = mr->rkey;
	OK(post(a, opcode, length));
	return next_wc(a->cq).status;
}

static int advise(struct end *end, struct ibv_mr *mr, void *addr, uint32_t length)
{
	return ibv_advise_mr(end->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
			     &(struct ibv_sge){ (uintptr_t)addr, length, mr->lkey }, 1);
}

CASE(pages_on_demand_may_come_and_go)
{
	PAIR(RC);
	uint8_t *memory = mmap(NULL, BUFFER, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mrs[] = { ibv_reg_mr(b->pd, memory, BUFFER, WRITABLE | IBV_ACCESS_ON_DEMAND),
				 ibv_reg_mr(b->pd, NULL, SIZE_MAX, WRITABLE | IBV_ACCESS_ON_DEMAND) };
	uintptr_t addr = (uintptr_t)memory;

	for (int i = 0; i < 2; i++) {
		struct ibv_sge missing = { addr + HALF, 8, mrs[i]->lkey };

		OK(mprotect(memory, HALF, PROT_READ | PROT_WRITE));
		fill(a->memory, HALF, i);
		OK(reach(a, b, IBV_WR_RDMA_WRITE, mrs[i], addr, HALF));
		CHECK(filled(memory, HALF, i));
		OK(advise(b, mrs[i], memory, HALF));
		EQUAL(advise(b, mrs[i], memory, HALF + 1), EFAULT);
		OK(submit(b, request(b, IBV_WR_RDMA_WRITE, &missing)));
		EXPECT(b, LOC_PROT_ERR);
		EQUAL(reach(a, b, IBV_WR_RDMA_WRITE, mrs[i], addr, HALF + 1), IBV_WC_REM_ACCESS_ERR);
		EQUAL(reach(a, b, IBV_WR_RDMA_READ, mrs[i], addr, HALF + 1), IBV_WC_REM_ACCESS_ERR);
		OK(mprotect(memory, HALF, PROT_READ));
		OK(reach(a, b, IBV_WR_RDMA_READ, mrs[i], addr, HALF));
		EQUAL(reach(a, b, IBV_WR_ATOMIC_FETCH_AND_ADD, mrs[i], addr, 8), IBV_WC_REM_ACCESS_ERR);
		EQUAL(reach(a, b, IBV_WR_RDMA_READ, mrs[i], 8, 8), IBV_WC_REM_ACCESS_ERR);
		OK(ibv_dereg_mr(mrs[i]));
	}
	EQUAL(advise(b, b->mr, b->memory, 8), EINVAL);
}

CASE(dmabuf_region_outlives_its_descriptor_and_survives_shrinking)
{
	PAIR(RC);
	int file = memfd_create("dmabuf", 0), copy = dup(file);
	uint8_t seen[100];
	struct ibv_mr *mr;

	OK(ftruncate(file, BUFFER));
	REFUSED(ibv_reg_dmabuf_mr(b->pd, 0, BUFFER + 1, 0, file, WRITABLE), EINVAL);
	REFUSED(ibv_reg_dmabuf_mr(b->pd, 8, 100, 0, file, WRITABLE), EINVAL);
	CHECK(mr = ibv_reg_dmabuf_mr(b->pd, HALF + 8, 100, 8, copy, WRITABLE));
	close(copy);
	fill(a->memory, 100, 1);
	OK(reach(a, b, IBV_WR_RDMA_WRITE, mr, 8, 100));
	CHECK(pread(file, seen, 100, HALF + 8) == 100 && filled(seen, 100, 1));
	EQUAL(reach(a, b, IBV_WR_RDMA_WRITE, mr, 9, 100), IBV_WC_REM_ACCESS_ERR);
	OK(ftruncate(file, 0));
	EQUAL(reach(a, b, IBV_WR_RDMA_WRITE, mr, 8, 100), IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dereg_mr(mr));
}

static struct ibv_dm *allocate(struct ibv_context *context, size_t length)
{
	return ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = length });
}

CASE(device_memory_is_bounded_and_zero_based)
{
	PAIR(RC);
	struct ibv_device_attr_ex device;
	uint8_t seen[100];
	struct ibv_dm *dm;
	struct ibv_mr *mr;

	OK(ibv_query_device_ex(b->context, NULL, &device));
	CHECK(dm = allocate(b->context, device.max_dm_size));
	REFUSED(allocate(b->context, 4), ENOMEM);
	REFUSED(ibv_reg_dm_mr(b->pd, dm, 0, 100, WRITABLE), EINVAL);
	REFUSED(ibv_reg_dm_mr(b->pd, dm, -8, 100, WRITABLE | IBV_ACCESS_ZERO_BASED), EINVAL);
	CHECK(mr = ibv_reg_dm_mr(b->pd, dm, device.max_dm_size - 100, 100, WRITABLE | IBV_ACCESS_ZERO_BASED));
	fill(a->memory, 100, 1);
	OK(reach(a, b, IBV_WR_RDMA_WRITE, mr, 0, 100));
	OK(ibv_memcpy_from_dm(seen, dm, device.max_dm_size - 100, 100));
	CHECK(filled(seen, 100, 1));
	EQUAL(reach(a, b, IBV_WR_RDMA_WRITE, mr, 1, 100), IBV_WC_REM_ACCESS_ERR);
	EQUAL(ibv_memcpy_to_dm(dm, device.max_dm_size - 96, seen, 100), EFAULT);
	EQUAL(ibv_memcpy_to_dm(dm, 1, seen, 100), EINVAL);
	EQUAL(ibv_free_dm(dm), EBUSY);
	OK(ibv_dereg_mr(mr));
	OK(ibv_free_dm(dm));
	CHECK(dm = allocate(b->context, 4));
	OK(ibv_free_dm(dm));
}

CASE(device_memory_can_be_allocated_after_a_fork)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(devices[0]);
	struct ibv_dm *parents = allocate(context, 4), *own;
	int status;

	if (!fork()) {
		CHECK(own = allocate(context, 4));
		OK(ibv_memcpy_to_dm(own, 0, "four", 4));
		EQUAL(ibv_memcpy_to_dm(parents, 0, "four", 4), EIO);
		_exit(ibv_free_dm(own) || ibv_free_dm(parents));
	}
	CHECK(wait(&status) > 0 && !status);
	OK(ibv_free_dm(parents));
	OK(ibv_close_device(context));
	ibv_free_device_list(devices);
}

CASE(reregistration_changes_all_or_nothing)
{
	PAIR(RC);
	struct ibv_pd *other = ibv_alloc_pd(b->context);
	uintptr_t addr = (uintptr_t)b->memory;

	OK(ibv_rereg_mr(b->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, b->memory + HALF, HALF, 0));
	EQUAL(ibv_rereg_mr(b->mr, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD, other, b->memory, BUFFER + 1, 0),
	      IBV_REREG_MR_ERR_CMD);
	OK(reach(a, b, IBV_WR_RDMA_WRITE, b->mr, addr + HALF, HALF));
	EQUAL(reach(a, b, IBV_WR_RDMA_WRITE, b->mr, addr, 8), IBV_WC_REM_ACCESS_ERR);
	OK(ibv_rereg_mr(b->mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	EQUAL(reach(a, b, IBV_WR_RDMA_READ, b->mr, addr + HALF, 8), IBV_WC_REM_ACCESS_ERR);
	EQUAL(ibv_dealloc_pd(other), EBUSY);
	OK(ibv_rereg_mr(b->mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS, b->pd, NULL, 0, IBV_ACCESS_REMOTE_READ));
	OK(reach(a, b, IBV_WR_RDMA_READ, b->mr, addr + HALF, 8));
	EQUAL(reach(a, b, IBV_WR_RDMA_WRITE, b->mr, addr + HALF, 8), IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dealloc_pd(other));
}
