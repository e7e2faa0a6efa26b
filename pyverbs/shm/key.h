/* What a memory key grants. Regions and windows share one table: a key is an index and a tag byte. */
#ifndef SHM_KEY_H
#define SHM_KEY_H

#include "shm.h"

#pragma GCC visibility push(hidden)

struct key {
	union { struct ibv_mr mr; struct ibv_mw mw; };
	struct ibv_pd *pd;
	uint32_t value, access;
	uint64_t start, length;	/* as requests address it */
	char *memory;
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

#pragma GCC visibility pop
#endif
