/* Whether pages can be touched: asked once for a pinned region, and at every access for one on demand. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "memory/memory.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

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
bool fault_in(uintptr_t addr, size_t length, bool writable)
{
	uintptr_t start = addr & -(uintptr_t)getpagesize(), end = addr + length;

	if (end < addr)
		return false;
	if (!length || !madvise((void *)start, end - start, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
		return true;
	/* Kernels before 5.14 and some sandboxes lack that advice. */
	return errno != ENOMEM && errno != EFAULT && listed_in_maps(start, end, writable);
}

static int locate(struct ibv_pd *pd, const struct ibv_sge *sge, bool writable, char **memory)
{
	ENTER(pd->context, EIO);
	struct key *key = key_slot(sge->lkey);

	if (!key || key->value != sge->lkey)
		return ENOENT;
	if (!same_domain(key->pd, pd) || (writable && !(key->access & IBV_ACCESS_LOCAL_WRITE)))
		return EPERM;
	if (key->is_window || !(key->access & IBV_ACCESS_ON_DEMAND || key->mapping.iov_len))
		return EINVAL;
	*memory = key_translate(key, sge->addr, sge->length, 0);
	return *memory ? 0 : EFAULT;
}

/* Always done before it returns; without FLUSH it is only a hint, so missing pages are no error. */
int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *sge, uint32_t count)
{
	bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;

	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return fail(EOPNOTSUPP);
	if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH || !count)
		return fail(EINVAL);
	for (; count; sge++, count--) {
		char *memory = NULL;

		if (fail(locate(pd, sge, writable, &memory)))
			return errno;
		if (advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT && !fault_in((uintptr_t)memory, sge->length, writable) && flags)
			return fail(EFAULT);
	}
	return 0;
}
