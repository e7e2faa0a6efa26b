/* The regions of one protection domain, by local key and by address, so that a bare SGE can be checked. */
#ifndef PV_KEYS_H
#define PV_KEYS_H

#include "base/handle.h"
#include "datapath/tables.h"

struct pv_span {
	uint64_t base, length;	/* the addresses that an SGE may name */
	uint32_t key;
	bool writable;		/* false for read-only memory, whatever the access flags say */
	bool mapped;		/* the addresses are the process's own, so the CPU may read them */
	bool foreign;		/* they are offsets in a dma-buf or in device memory */
};

struct pv_region {
	struct pv_entry by_key, by_address;
	struct pv_span span;
	struct pv_handle *handle;
};

struct pv_keys {
	pthread_mutex_t lock;	/* also guards the `uses` of each handle in the domain */
	struct pv_hash by_key, by_address;
	uint64_t orders;	/* a bit for each pv_order() that a mapped region has had */
};

static inline bool pv_covers(const struct pv_span *span, uint64_t address, uint64_t length)
{
	return address >= span->base && length <= span->length && address - span->base <= span->length - length;
}

/* A region is filed under the aligned block of 2^order bytes in which it starts. It is shorter than that block,
 * so each of its addresses lies in the same block or in the next. */
static inline int pv_order(uint64_t length) { return length >> 62 ? 63 : 64 - __builtin_clzll(length | 1); }
static inline uint64_t pv_block_id(uint64_t block, int order) { return block << 6 | order; }

static inline bool pv_keys_init(struct pv_keys *keys)
{
	*keys = (struct pv_keys){ .lock = PTHREAD_MUTEX_INITIALIZER };
	return pv_hash_init(&keys->by_key, 16) && pv_hash_init(&keys->by_address, 16);
}

static inline void pv_keys_free(struct pv_keys *keys)
{
	free(keys->by_key.buckets);
	free(keys->by_address.buckets);
}

static inline void pv_keys_add(struct pv_keys *keys, struct pv_region *region)
{
	int order = pv_order(region->span.length);

	pthread_mutex_lock(&keys->lock);
	pv_hash_add(&keys->by_key, &region->by_key, region->span.key);
	if (region->span.mapped) {
		pv_hash_add(&keys->by_address, &region->by_address, pv_block_id(region->span.base >> order, order));
		keys->orders |= UINT64_C(1) << order;
	}
	pthread_mutex_unlock(&keys->lock);
}

static inline void pv_keys_remove(struct pv_keys *keys, struct pv_region *region)
{
	pthread_mutex_lock(&keys->lock);
	pv_hash_remove(&keys->by_key, &region->by_key);
	pv_hash_remove(&keys->by_address, &region->by_address);
	pthread_mutex_unlock(&keys->lock);
}

/* This and the next hold the lock. */
static inline struct pv_region *pv_region_by_key(struct pv_keys *keys, uint32_t key)
{
	return (struct pv_region *)pv_hash_find(&keys->by_key, key);
}

static pv_noinline struct pv_region *pv_region_by_address(struct pv_keys *keys, uint64_t address, uint64_t length)
{
	for (uint64_t orders = keys->orders; orders; orders &= orders - 1) {
		int order = __builtin_ctzll(orders);

		for (uint64_t before = 0; before < 2; before++) {
			struct pv_link *link = *pv_bucket(&keys->by_address, pv_block_id((address >> order) - before, order));

			for (; link; link = link->next)
				if (pv_covers(&pv_container(link, pv_region, by_address)->span, address, length))
					return pv_container(link, pv_region, by_address);
		}
	}
	return NULL;
}

/* Whether one open region holds these bytes, at addresses that the CPU may read. */
static inline bool pv_is_registered(struct pv_keys *keys, uint64_t address, uint64_t length)
{
	bool found;

	pthread_mutex_lock(&keys->lock);
	found = pv_region_by_address(keys, address, length);
	pthread_mutex_unlock(&keys->lock);
	return found;
}

#endif
