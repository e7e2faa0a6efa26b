/* What a memory key grants. Regions and windows share one table: a key is an index and a tag byte. */
#ifndef SHM_KEY_H
#define SHM_KEY_H

#include <sys/uio.h>

#include "shm.h"

#pragma GCC visibility push(hidden)

#define WRITE_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

struct key {
	struct ibv_mw mw;
	struct ibv_pd *pd;
	uint32_t value, access;
	uint64_t start, length;	/* as requests address it */
	uintptr_t memory;
	bool unpinned;		/* its pages may be missing at any access */
	struct shared *block;	/* the device memory that it lies in */
	struct iovec mapping;	/* of a dma-buf */
	unsigned windows;	/* bound to this region */
	bool is_window;
	struct key *region;	/* of a window, while it is bound */
	struct qp *qp;		/* of a type 2 window, while it is bound */
};

struct key *key_new(struct ibv_pd *pd);
void key_free(struct key *key);
struct key *key_slot(uint32_t value);	/* whatever its tag */
struct key *key_find(struct ibv_pd *pd, uint32_t value);
char *key_reach(const struct key *key, uint64_t addr, uint64_t length, unsigned access);

int check_access(unsigned access);
struct ibv_mr *region_new(struct ibv_pd *pd, void *addr, const struct key *wanted);
bool fault_in(uintptr_t addr, size_t length, bool writable);	/* needs no lock */

#pragma GCC visibility pop
#endif
