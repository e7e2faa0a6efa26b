/* Memory regions. A program's ibv_mr only names a key, so that several contexts can hold one for it. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "memory/memory.h"

#define DMABUF_ACCESS (WRITE_ACCESS | REMOTE_ACCESS | IBV_ACCESS_OPTIONAL_RANGE)
#define KNOWN_ACCESS (DMABUF_ACCESS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB | IBV_ACCESS_ON_DEMAND)

int check_access(unsigned access)
{
	return access & ~KNOWN_ACCESS || (access & WRITE_ACCESS && !(access & IBV_ACCESS_LOCAL_WRITE)) ? EINVAL : 0;
}

/* Needs no lock, and may take long. */
static int check_region(const struct key *wanted)
{
	if (check_access(wanted->access) || wanted->start + wanted->length < wanted->start ||
	    wanted->memory + wanted->length < wanted->memory)
		return EINVAL;
	if (wanted->access & IBV_ACCESS_ON_DEMAND)
		return 0;
	return fault_in(wanted->memory, wanted->length, wanted->access & (WRITE_ACCESS | IBV_ACCESS_MW_BIND)) ? 0 : EFAULT;
}

static void grant(struct key *key, const struct key *wanted)
{
	key->memory = wanted->memory;
	key->start = wanted->access & IBV_ACCESS_ZERO_BASED ? 0 : wanted->start;
	key->length = wanted->length;
	key->access = wanted->access;
	key->unpinned = wanted->unpinned || wanted->access & IBV_ACCESS_ON_DEMAND;
}

static struct ibv_mr *describe(struct ibv_mr *mr, struct ibv_pd *pd, void *addr, const struct key *key)
{
	if (mr)
		*mr = (struct ibv_mr){ pd->context, pd, addr, key->length, key->value >> 8, key->value, key->value };
	return mr;
}

static struct key *region_of(struct ibv_mr *mr)
{
	struct key *key = key_slot(mr->lkey);

	return key && key->value == mr->lkey && !key->is_window ? key : NULL;
}

struct ibv_mr *region_new(struct ibv_pd *pd, void *addr, const struct key *wanted)
{
	ENTER(pd->context, fail_null(EIO));
	struct ibv_mr *mr = malloc(sizeof(*mr));
	struct key *key = mr ? key_new(pd) : NULL;

	if (!key) {
		free(mr);
		return fail_null(ENOMEM);
	}
	catch_faults();
	grant(key, wanted);
	key->mapping = wanted->mapping;
	if ((key->block = wanted->block))
		key->block->users++;
	return describe(mr, pd, addr, key);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	struct key wanted = { .memory = (uintptr_t)addr, .start = iova, .length = length, .access = access };

	return fail(check_region(&wanted)) ? NULL : region_new(pd, addr, &wanted);
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

/* Any descriptor that can be mapped will do. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	size_t skipped = offset % getpagesize();
	struct key wanted = { .start = iova, .length = length, .access = access, .mapping.iov_len = skipped + length };
	int seals = fcntl(fd, F_GET_SEALS), error;
	struct stat status;
	struct ibv_mr *mr;

	if (fstat(fd, &status))
		return NULL;
	if (access & ~DMABUF_ACCESS || !length || offset + length < offset || iova % getpagesize() != skipped ||
	    ((status.st_size || S_ISREG(status.st_mode)) && offset + length > (uint64_t)status.st_size))
		return fail_null(EINVAL);
	wanted.mapping.iov_base = mmap(NULL, wanted.mapping.iov_len, PROT_READ | (access & WRITE_ACCESS ? PROT_WRITE : 0),
				       MAP_SHARED, fd, offset - skipped);
	if (wanted.mapping.iov_base == MAP_FAILED)
		return fail_null(errno == ENODEV ? EINVAL : errno);
	wanted.memory = (uintptr_t)wanted.mapping.iov_base + skipped;
	/* A file that shrinks would end us with SIGBUS. */
	wanted.unpinned = S_ISREG(status.st_mode) && (seals < 0 || !(seals & F_SEAL_SHRINK));
	mr = fail(check_region(&wanted)) ? NULL : region_new(pd, (void *)(uintptr_t)offset, &wanted);
	if (!mr) {
		error = errno;
		munmap(wanted.mapping.iov_base, wanted.mapping.iov_len);
		errno = error;
	}
	return mr;
}

/* Copies out the region that is to be changed, if it can be. */
static int changeable(struct ibv_mr *mr, struct key *copy)
{
	ENTER(mr->context, EIO);
	struct key *key = region_of(mr);

	if (!key)
		return ENOENT;
	*copy = *key;
	return key->block || key->mapping.iov_len ? EOPNOTSUPP : key->windows ? EBUSY : 0;
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	struct key wanted, before, *key;

	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)) ||
	    (moves && (!addr || !length)) || (flags & IBV_REREG_MR_CHANGE_PD && (!pd || pd->context != mr->context))) {
		errno = EINVAL;
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (fail(changeable(mr, &wanted)))
		return IBV_REREG_MR_ERR_CMD;
	if (moves) {
		wanted.start = wanted.memory = (uintptr_t)addr;
		wanted.length = length;
	}
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		wanted.access = access;
	wanted.unpinned = false;
	if (fail(check_region(&wanted)))
		return IBV_REREG_MR_ERR_CMD;
	LOCKED;
	if (fail(changeable(mr, &before)))
		return IBV_REREG_MR_ERR_CMD;
	key = region_of(mr);
	if (flags & IBV_REREG_MR_CHANGE_PD) {
		pd_use(mr->pd = key->pd = pd, 1);
		pd_use(before.pd, -1);
	}
	grant(key, &wanted);
	describe(mr, mr->pd, moves ? addr : mr->addr, key);
	return 0;
}

struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t handle)
{
	ENTER(pd->context, fail_null(EIO));
	struct key *key = handle <= MASK24 ? key_slot(handle << 8) : NULL;

	if (!key || key->is_window || !same_domain(key->pd, pd))
		return fail_null(ENOENT);
	return describe(malloc(sizeof(struct ibv_mr)), pd, NULL, key);
}

void ibv_unimport_mr(struct ibv_mr *mr)
{
	free(mr);
}

/* Copies run under the lock, so taking it waits for them. */
int ibv_dereg_mr(struct ibv_mr *mr)
{
	ENTER(mr->context, 0);
	struct key *key = region_of(mr);

	if (!key || key->windows)
		return fail(key ? EBUSY : ENOENT);
	if (key->block)
		key->block->users--;
	if (key->mapping.iov_len)
		munmap(key->mapping.iov_base, key->mapping.iov_len);
	key_free(key);
	free(mr);
	return 0;
}
