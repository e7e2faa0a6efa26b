/* What a process maps of the adapter: doorbells, the clock and device memory. */
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <sys/mman.h>
#include "../mlx5.h"

enum { DEVICE_MEMORY_BLOCK = 64 };

static struct list allocations = LIST_OF_NONE(allocations);
static uint64_t allocated;

/* libmlx5 has 16 bits in which to name the page. */
static uint16_t page_index(const struct mlx5_dm *dm)
{
	return dm->fd;
}

static uint64_t size_of(const struct dm *dm)
{
	return (dm->length + DEVICE_MEMORY_BLOCK - 1) / DEVICE_MEMORY_BLOCK * DEVICE_MEMORY_BLOCK;
}

int mlx5_alloc_dm(struct method *method, struct dm *core)
{
	struct mlx5_dm *dm = (struct mlx5_dm *)core;

	if (method_value(method, MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE) != MLX5_IB_UAPI_DM_TYPE_MEMIC)
		return EOPNOTSUPP;
	REQUIRE(core->length && core->length <= DEVICE_MEMORY);
	if (size_of(core) > DEVICE_MEMORY - allocated)
		return ENOMEM;
	allocated += size_of(core);
	dm->fd = shared_memory(size_of(core), &core->memory);
	list_add(&allocations, &dm->link);

	int error = method_output(method, MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, &(uint16_t){ page_index(dm) }, 2) ?:
		    method_output(method, MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, &(uint64_t){ 0 }, 8);
	if (error)
		mlx5_free_dm(dm);
	return error;
}

void mlx5_free_dm(struct mlx5_dm *dm)
{
	allocated -= size_of(&dm->core);
	munmap(dm->core.memory, size_of(&dm->core));
	close(dm->fd);
	list_remove(&dm->link);
}

static int map_device_memory(const struct context *context, struct call *call, uint16_t index)
{
	FOR_EACH(struct mlx5_dm, dm, &allocations, link) {
		if (page_index(dm) == index && dm->core.object.context == context) {
			call->fd = dup(dm->fd);
			return 0;
		}
	}
	return EINVAL;
}

/* How to turn the adapter's cycles into the time of day. */
static int clock_info(void)
{
	enum { SHIFT = 20 };
	struct mlx5_ib_clock_info info = {
		.nsec = now(CLOCK_REALTIME),
		.cycles = clock_cycles(),
		.mult = (1000000ull << SHIFT) / CLOCK_KHZ,
		.shift = SHIFT,
		.mask = (1ull << 41) - 1,
		.overflow_period = 1ull << 40,
	};
	int fd = shared_memory(PAGE, NULL);

	if (write(fd, &info, sizeof(info)) < 0)
		panic("write");
	return fd;
}

int mlx5_mmap(struct context *context, struct call *call)
{
	uint64_t page = call->request.offset / PAGE;

	switch (page >> 8 & 0xff) {
	case MLX5_IB_MMAP_REGULAR_PAGE:
	case MLX5_IB_MMAP_WC_PAGE:
	case MLX5_IB_MMAP_NC_PAGE:
	case MLX5_IB_MMAP_ALLOC_WC:	/* all of a process's UARs are one page, so that there is one to watch */
		call->fd = dup(call->process->doorbells);
		return 0;
	case MLX5_IB_MMAP_CORE_CLOCK:
		call->fd = dup(clock_memory);
		return 0;
	case MLX5_IB_MMAP_CLOCK_INFO:
		call->fd = clock_info();
		return 0;
	case MLX5_IB_MMAP_DEVICE_MEM:
		return map_device_memory(context, call, (page & 0xff) | page >> 16 << 8);
	default:
		return EINVAL;
	}
}
