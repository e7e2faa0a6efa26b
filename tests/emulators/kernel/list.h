/* Circular lists whose links lie in their members. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct list {
	struct list *next, *previous;
};

#define LIST_OF_NONE(name) { &(name), &(name) }
#define OWNER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* The body may remove `item`, but no other member. */
#define FOR_EACH(type, item, head, member) \
	for (type *item = OWNER((head)->next, type, member), *item##_next; \
	     &item->member != (head) && (item##_next = OWNER(item->member.next, type, member), true); \
	     item = item##_next)

static inline void list_init(struct list *head)
{
	head->next = head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
	return head->next == head;
}

/* Puts `link` before `place`. Before the head is the end of the list. */
static inline void list_add(struct list *place, struct list *link)
{
	*link = (struct list){ place, place->previous };
	place->previous->next = link;
	place->previous = link;
}

/* Does nothing to a link that is zeroed or was removed before. */
static inline void list_remove(struct list *link)
{
	if (!link->next)
		return;
	link->next->previous = link->previous;
	link->previous->next = link->next;
	*link = (struct list){ NULL, NULL };
}
