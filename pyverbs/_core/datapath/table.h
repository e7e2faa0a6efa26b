/* Queues by the index that their tokens carry. The table's owner locks it. */
#ifndef PV_TABLE_H
#define PV_TABLE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define PV_MAX_QUEUES (1u << 24)

struct pv_queue;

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
