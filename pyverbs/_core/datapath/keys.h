/* The regions of one protection domain, by local key, so that a bare SGE can be checked. */
#ifndef PV_KEYS_H
#define PV_KEYS_H

#include <stdlib.h>
#include "base/handle.h"

struct pv_span {
	uint64_t base, length;	/* the addresses that an SGE may name */
	uint32_t key;
	bool writable;		/* false for read-only memory, whatever the access flags say */
	bool mapped;		/* the addresses are the process's own, so the CPU may read them */
	bool foreign;		/* they are offsets in a dma-buf or in device memory */
};

struct pv_region {
	struct pv_span span;
	struct pv_region *next;
	bool used;		/* a request has named it, so a queue may still refer to it */
};

struct pv_keys {
	pthread_mutex_t lock;
	struct pv_region **buckets;
	uint32_t size, count;
};

static inline uint32_t pv_hash(uint32_t key) { return (key * UINT64_C(0x9e3779b97f4a7c15)) >> 32; }

static inline bool pv_covers(const struct pv_span *span, uint64_t address, uint64_t length)
{
	return address >= span->base && length <= span->length && address - span->base <= span->length - length;
}

static inline bool pv_keys_init(struct pv_keys *keys)
{
	*keys = (struct pv_keys){ .lock = PTHREAD_MUTEX_INITIALIZER, .size = 16 };
	keys->buckets = calloc(keys->size, sizeof(*keys->buckets));
	return keys->buckets;
}

static inline struct pv_region **pv_bucket(struct pv_keys *keys, uint32_t key)
{
	return &keys->buckets[pv_hash(key) & (keys->size - 1)];
}

static inline void pv_keys_link(struct pv_keys *keys, struct pv_region *region)
{
	struct pv_region **bucket = pv_bucket(keys, region->span.key);

	region->next = *bucket;
	*bucket = region;
}

/* Without memory the chains grow longer instead. */
static inline void pv_keys_grow(struct pv_keys *keys)
{
	struct pv_region **old = keys->buckets, **larger = calloc(2 * (size_t)keys->size, sizeof(*larger));
	uint32_t old_size = keys->size;

	if (!larger)
		return;
	keys->buckets = larger;
	keys->size *= 2;
	for (uint32_t i = 0; i < old_size; i++)
		for (struct pv_region *region = old[i], *next; region; region = next) {
			next = region->next;
			pv_keys_link(keys, region);
		}
	free(old);
}

static inline void pv_keys_add(struct pv_keys *keys, struct pv_region *region)
{
	pthread_mutex_lock(&keys->lock);
	if (++keys->count > keys->size)
		pv_keys_grow(keys);
	pv_keys_link(keys, region);
	pthread_mutex_unlock(&keys->lock);
}

static inline void pv_keys_remove(struct pv_keys *keys, struct pv_region *region)
{
	pthread_mutex_lock(&keys->lock);
	for (struct pv_region **link = pv_bucket(keys, region->span.key); *link; link = &(*link)->next)
		if (*link == region) {
			*link = region->next;
			keys->count--;
			break;
		}
	pthread_mutex_unlock(&keys->lock);
}

static inline bool pv_keys_found(struct pv_keys *keys, struct pv_region *region, struct pv_span *span)
{
	if (region) {
		pv_store(region->used, true);
		*span = region->span;
	}
	pthread_mutex_unlock(&keys->lock);
	return region;
}

static pv_noinline bool pv_keys_find(struct pv_keys *keys, uint32_t key, struct pv_span *span)
{
	struct pv_region *region;

	pthread_mutex_lock(&keys->lock);
	for (region = *pv_bucket(keys, key); region && region->span.key != key;)
		region = region->next;
	return pv_keys_found(keys, region, span);
}

/* By address, which takes a walk over all regions: inline sends need no valid key. */
static pv_noinline bool pv_keys_search(struct pv_keys *keys, uint64_t address, uint64_t length, struct pv_span *span)
{
	struct pv_region *region = NULL;

	pthread_mutex_lock(&keys->lock);
	for (uint32_t i = 0; i < keys->size && !region; i++)
		for (region = keys->buckets[i]; region; region = region->next)
			if (region->span.mapped && pv_covers(&region->span, address, length))
				break;
	return pv_keys_found(keys, region, span);
}

#endif
