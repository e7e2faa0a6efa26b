/* The key table, and the only code that turns a key and an address into a pointer. */
#include "memory/memory.h"
#include "transport/transport.h"

#define MIN_PAGE 4096

struct key_table key_table;
CLEAR_ON_FORK(key_table)

/* Slots are used in rotation and kept half empty, so a stale key stays invalid for long. */
struct key *key_new(struct ibv_pd *pd)
{
	struct key_table *keys = &key_table;
	struct key *key;

	if (keys->used == MAX_KEYS)
		return fail_null(ENOMEM);
	if (keys->used >= keys->size / 2) {
		uint32_t size = keys->size ? 2 * keys->size : 4096;
		struct key **slots = reallocarray(keys->slots, size, sizeof(*slots));

		if (!slots)
			return NULL;
		memset(slots + keys->size, 0, (size - keys->size) * sizeof(*slots));
		/* Random, so that a program that mixes up its key with its peer's fails here too. */
		if (!keys->size)
			keys->cursor = random32();
		keys->slots = slots;
		keys->size = size;
	}
	key = calloc(1, sizeof(*key));
	if (!key)
		return NULL;
	do
		keys->cursor++;
	while (keys->cursor % keys->size == 0 || keys->slots[keys->cursor % keys->size]);
	key->value = keys->cursor % keys->size << 8 | (keys->cursor / keys->size & 0xff);
	key->pd = pd;
	pd_use(pd, 1);
	keys->used++;
	return keys->slots[key->value >> 8] = key;
}

void key_free(struct key *key)
{
	pd_use(key->pd, -1);
	key_table.slots[key->value >> 8] = NULL;
	key_table.used--;
	free(key);
}

struct key *key_slot(uint32_t value)
{
	return value >> 8 < key_table.size ? key_table.slots[value >> 8] : NULL;
}

inline struct key *key_find(struct ibv_pd *pd, uint32_t value)
{
	struct key *key = key_slot(value);

	return key && key->value == value && same_domain(key->pd, pd) ? key : NULL;
}

inline char *key_translate(const struct key *key, uint64_t addr, uint64_t length, unsigned access)
{
	if (!key || (key->is_window && !key->region) || (key->access & access) != access || addr < key->start ||
	    length > key->length || addr - key->start > key->length - length)
		return NULL;
	return (char *)(key->memory + (addr - key->start));
}

/* The whole range must be granted, but only the `size` bytes at `offset` need be there. */
static inline char *part_of(const struct key *key, uint64_t addr, uint64_t length, uint32_t offset, uint32_t size,
			    unsigned access)
{
	char *memory = key_translate(key, addr, length, access);

	if (!memory || (key->unpinned && !fault_in((uintptr_t)memory + offset, size, access & WRITE_ACCESS)))
		return NULL;
	return memory + offset;
}

void *remote_memory(struct qp *qp, const struct packet *packet, uint32_t offset, uint32_t size, unsigned access)
{
	struct key *key = key_find(qp->rx.pd, packet->key);

	return key && key->qp && key->qp != qp ? NULL : part_of(key, packet->addr, packet->total, offset, size, access);
}

/* Programs poll on a message's last byte or word, so it lands last, and in one piece. */
void place(void *to, const void *from, size_t size)
{
	char *end = (char *)to + size;
	uint64_t word;

	if (size >= 8 && (uintptr_t)end % 8 == 0) {
		memcpy(&word, (const char *)from + size - 8, 8);
		memmove(to, from, size - 8);
		__atomic_store_n((uint64_t *)(void *)end - 1, word, __ATOMIC_RELEASE);
	} else if (size) {
		char last = ((const char *)from)[size - 1];

		memmove(to, from, size - 1);
		__atomic_store_n(end - 1, last, __ATOMIC_RELEASE);
	}
}

static inline char *local_memory(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t offset, uint32_t size,
				 unsigned access)
{
	struct key *key = key_find(pd, sge->lkey);

	return key && !key->is_window ? part_of(key, sge->addr, sge->length, offset, size, access) : NULL;
}

/* Keys are looked up for every packet, so a deregistered region is never touched again. */
static bool copy_list(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, char *packet,
		      uint32_t size, unsigned access)
{
	for (; size && count; sge++, count--) {
		char *memory;
		uint32_t part;

		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		part = MIN(size, sge->length - offset);
		memory = local_memory(pd, sge, offset, part, access);
		if (!memory || !(access ? try_access(place, memory, packet, part) : try_access(ring_fill, packet, memory, part)))
			return false;
		packet += part;
		size -= part;
		offset = 0;
	}
	return !size;
}

static void touch_pages(void *unused, const void *from, size_t size)
{
	const volatile char *bytes = from;

	for (size_t at = 0; at < size; at += MIN_PAGE)
		(void)bytes[at];
	(void)bytes[size - 1];
}

/* The bytes at `offset`, if one valid entry holds them all. They are tried now: a later fault would
 * be taken for the destination's. */
const void *sge_contiguous(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, uint32_t size)
{
	const char *memory;

	for (; count && offset >= sge->length; count--)
		offset -= sge++->length;
	memory = count && size <= sge->length - offset ? local_memory(pd, sge, offset, size, 0) : NULL;
	return memory && try_access(touch_pages, NULL, memory, size) ? memory : NULL;
}

bool sge_gather(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, void *to, uint32_t size)
{
	return copy_list(pd, sge, count, offset, to, size, 0);
}

bool sge_scatter(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, const void *from,
		 uint32_t size)
{
	return copy_list(pd, sge, count, offset, (char *)from, size, IBV_ACCESS_LOCAL_WRITE);
}
