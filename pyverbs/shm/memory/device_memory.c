/* Device memory: a small pool that a program reaches only by copying, or through a zero-based region. */
#include "memory/memory.h"

#define MAX_LOG_ALIGNMENT 6

struct block { struct uobject uobject; unsigned epoch; size_t size; _Alignas(8) char bytes[]; };
struct dm { struct ibv_dm ibv; struct block *block; };

static size_t pool_used;
CLEAR_ON_FORK(pool_used)

static bool holds(const struct block *block, uint64_t offset, size_t length)
{
	return !block->uobject.destroyed && length <= block->size && offset <= block->size - length;
}

/* Whole words only, as on the adapters that have such memory. */
static int check_copy(const struct block *block, uint64_t offset, size_t length)
{
	return block->epoch != epoch ? EIO : !holds(block, offset, length) ? EFAULT : (offset | length) % 4 ? EINVAL : 0;
}

static int copy_in(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	struct block *block = ((struct dm *)dm)->block;
	LOCKED;
	int error = check_copy(block, offset, length);

	if (!error && length)
		memcpy(block->bytes + offset, from, length);
	return fail(error);
}

static int copy_out(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	struct block *block = ((struct dm *)dm)->block;
	LOCKED;
	int error = check_copy(block, offset, length);

	if (!error && length)
		memcpy(to, block->bytes + offset, length);
	return fail(error);
}

static struct ibv_dm *view_of(struct ibv_context *context, struct block *block)
{
	struct dm *dm = malloc(sizeof(*dm));

	if (!dm)
		return NULL;
	*dm = (struct dm){ { context, copy_in, copy_out, IBV_DM_MASK_HANDLE, block->uobject.handle }, block };
	block->uobject.views++;
	return &dm->ibv;
}

/* Works on a context that a forked child inherited, too: the memory is then the child's own. */
struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct block *block;
	struct ibv_dm *dm;
	LOCKED;

	if (attr->comp_mask || !attr->length || attr->length > MAX_DM || attr->log_align_req > MAX_LOG_ALIGNMENT)
		return fail_null(EINVAL);
	if (attr->length > MAX_DM - pool_used)
		return fail_null(ENOMEM);
	block = (struct block *)uobject_new(context, UOBJECT_DM, sizeof(*block) + attr->length);
	if (!block)
		return NULL;
	block->epoch = epoch;
	block->size = attr->length;
	if ((dm = view_of(context, block)))
		pool_used += block->size;
	else
		uobject_destroy(&block->uobject);
	return dm;
}

struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t handle)
{
	ENTER(context, fail_null(EIO));
	struct uobject *block = uobject_find(context, UOBJECT_DM, handle);

	return block ? view_of(context, (struct block *)block) : fail_null(ENOENT);
}

void ibv_unimport_dm(struct ibv_dm *dm)
{
	LOCKED;

	uobject_drop_view(&((struct dm *)dm)->block->uobject);
	free(dm);
}

int free_dm(struct ibv_dm *dm)
{
	struct block *block = ((struct dm *)dm)->block;
	LOCKED;

	if (block->epoch != epoch)
		return 0;
	if (fail(block->uobject.users ? EBUSY : uobject_destroy(&block->uobject)))
		return errno;
	pool_used -= block->size;
	ibv_unimport_dm(dm);
	return 0;
}

struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length, unsigned access)
{
	struct block *block = ((struct dm *)dm)->block;
	ENTER(pd->context, fail_null(EIO));

	if (dm->context != pd->context || !holds(block, offset, length) || !(access & IBV_ACCESS_ZERO_BASED) ||
	    access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB) || check_access(access))
		return fail_null(EINVAL);
	return region_new(pd, NULL, &(struct key){ .memory = (uintptr_t)block->bytes + offset, .length = length,
						   .access = access, .block = &block->uobject });
}
