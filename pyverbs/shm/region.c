/* Memory regions. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "key.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#define WRITE_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS (WRITE_ACCESS | REMOTE_ACCESS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | \
		      IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

static bool listed_in_maps(uintptr_t start, uintptr_t end, bool writable)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uintptr_t low, high;
	char mode[5];

	if (!maps)
		return !msync((void *)start, end - start, MS_ASYNC);
	while (start < end && fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &low, &high, mode) == 3)
		if (low <= start && start < high && mode[0] == 'r' && (!writable || mode[1] == 'w'))
			start = high;
	fclose(maps);
	return start >= end;
}

/* Faults the pages in, as pinning does, and refuses those that a copy would crash on. */
static int check_pages(void *addr, size_t length, unsigned access)
{
	uintptr_t start = (uintptr_t)addr & -(uintptr_t)getpagesize(), end = (uintptr_t)addr + length;
	bool writable = access & (WRITE_ACCESS | IBV_ACCESS_MW_BIND);

	if (end < (uintptr_t)addr)
		return EINVAL;
	if (!length || !madvise((void *)start, end - start, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return 0;
	/* Kernels before 5.14 and some sandboxes lack that advice. */
	return errno != ENOMEM && errno != EFAULT && listed_in_maps(start, end, writable) ? 0 : EFAULT;
}

static int check_region(void *addr, size_t length, uint64_t iova, unsigned access)
{
	if (access & IBV_ACCESS_ON_DEMAND)
		return EOPNOTSUPP;
	if (access & ~KNOWN_ACCESS || (access & WRITE_ACCESS && !(access & IBV_ACCESS_LOCAL_WRITE)) || iova + length < iova)
		return EINVAL;
	return check_pages(addr, length, access);
}

static void describe(struct key *key, void *addr, size_t length, uint64_t iova, unsigned access)
{
	key->memory = addr;
	key->start = access & IBV_ACCESS_ZERO_BASED ? 0 : iova;
	key->length = length;
	key->access = access;
	key->mr = (struct ibv_mr){ key->pd->context, key->pd, addr, length, key->value >> 8, key->value, key->value };
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	int error = check_region(addr, length, iova, access);
	struct key *key;
	ENTER(pd->context, fail_null(EIO));

	if (error || !(key = key_new(pd)))
		return fail_null(error ?: ENOMEM);
	describe(key, addr, length, iova, access);
	return &key->mr;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
	struct key *key = (struct key *)mr;
	uint64_t iova = (uintptr_t)addr;

	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)) ||
	    (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!addr || !length)) ||
	    (flags & IBV_REREG_MR_CHANGE_PD && (!pd || pd->context != mr->context))) {
		errno = EINVAL;
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (!(flags & IBV_REREG_MR_CHANGE_TRANSLATION)) {
		addr = key->memory;
		length = key->length;
		iova = key->start;
	}
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
		access = key->access;
	if (fail(check_region(addr, length, iova, access)))
		return IBV_REREG_MR_ERR_CMD;
	LOCKED;
	if (fail(inherited(mr->context) ? EIO : key->windows ? EBUSY : 0))
		return IBV_REREG_MR_ERR_CMD;
	if (flags & IBV_REREG_MR_CHANGE_PD) {
		((struct pd *)key->pd)->users--;
		((struct pd *)pd)->users++;
		key->pd = pd;
	}
	describe(key, addr, length, iova, access);
	return 0;
}

/* Copies run under the lock, so taking it waits for them. */
int ibv_dereg_mr(struct ibv_mr *mr)
{
	ENTER(mr->context, 0);

	if (((struct key *)mr)->windows)
		return fail(EBUSY);
	key_free((struct key *)mr);
	return 0;
}
