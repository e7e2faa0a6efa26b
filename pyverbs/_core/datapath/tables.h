/* The lists and tables of the data path, each with operations of constant cost. Their owners lock them. */
#ifndef PV_TABLES_H
#define PV_TABLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define pv_container(pointer, type, member) ((struct type *)((char *)(pointer) - offsetof(struct type, member)))

/* A member of a list, which it can leave without knowing the list's head. */
struct pv_link {
	struct pv_link *next, **back;
};

static inline void pv_link_add(struct pv_link **head, struct pv_link *link)
{
	*link = (struct pv_link){ *head, head };
	if (link->next)
		link->next->back = &link->next;
	*head = link;
}

static inline void pv_link_remove(struct pv_link *link)
{
	*link->back = link->next;
	if (link->next)
		link->next->back = link->back;
	link->back = NULL;
}

struct pv_entry {
	struct pv_link link;
	uint64_t id;
};

/* Entries by their ids, which need not differ. */
struct pv_hash {
	struct pv_link **buckets;
	uint32_t mask, count;
};

static inline bool pv_hash_init(struct pv_hash *hash, uint32_t size)
{
	*hash = (struct pv_hash){ .buckets = calloc(size, sizeof(*hash->buckets)), .mask = size - 1 };
	return hash->buckets;
}

static inline struct pv_link **pv_bucket(const struct pv_hash *hash, uint64_t id)
{
	return &hash->buckets[(id * UINT64_C(0x9e3779b97f4a7c15)) >> 32 & hash->mask];
}

static inline struct pv_entry *pv_hash_find(const struct pv_hash *hash, uint64_t id)
{
	struct pv_link *link = *pv_bucket(hash, id);

	while (link && ((struct pv_entry *)link)->id != id)
		link = link->next;
	return (struct pv_entry *)link;
}

/* Without memory for more buckets, the chains grow longer instead. */
static inline void pv_hash_add(struct pv_hash *hash, struct pv_entry *entry, uint64_t id)
{
	struct pv_hash larger;

	if (++hash->count > hash->mask && pv_hash_init(&larger, 2 * (hash->mask + 1))) {
		for (uint32_t i = 0; i <= hash->mask; i++)
			for (struct pv_link *link = hash->buckets[i], *next; link; link = next) {
				next = link->next;
				pv_link_add(pv_bucket(&larger, ((struct pv_entry *)link)->id), link);
			}
		free(hash->buckets);
		hash->buckets = larger.buckets;
		hash->mask = larger.mask;
	}
	entry->id = id;
	pv_link_add(pv_bucket(hash, id), &entry->link);
}

static inline void pv_hash_remove(struct pv_hash *hash, struct pv_entry *entry)
{
	if (entry->link.back) {
		pv_link_remove(&entry->link);
		hash->count--;
	}
}

#define PV_MAX_QUEUES (1u << 24)

struct pv_queue;

/* Queues by the index that their tokens carry. */
struct pv_table {
	struct pv_queue **queues;
	uint32_t size, first_free;
};

static inline bool pv_table_add(struct pv_table *table, struct pv_queue *queue, uint32_t *added)
{
	uint32_t index = table->first_free;

	while (index < table->size && table->queues[index])
		index++;
	if (index == table->size) {
		uint32_t size = index ? 2 * index : 4;
		struct pv_queue **larger = index < PV_MAX_QUEUES ? realloc(table->queues, size * sizeof(*larger)) : NULL;

		if (!larger)
			return false;
		memset(larger + index, 0, (size - index) * sizeof(*larger));
		table->queues = larger;
		table->size = size;
	}
	table->queues[index] = queue;
	table->first_free = index + 1;
	*added = index;
	return true;
}

static inline void pv_table_remove(struct pv_table *table, uint32_t index)
{
	table->queues[index] = NULL;
	if (index < table->first_free)
		table->first_free = index;
}

static inline struct pv_queue *pv_table_find(const struct pv_table *table, uint32_t index)
{
	return index < table->size ? table->queues[index] : NULL;
}

#endif
