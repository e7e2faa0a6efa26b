/* Asynchronous events and completion events, which libibverbs reads from their files. */
#include "objects.h"

void raise_async_event(struct object *object, enum ibv_event_type type)
{
	struct ib_uverbs_async_event_desc event = { .element = object->user_handle, .event_type = type };

	if (!object->context)
		return;
	object->async_events++;
	file_post(object->context->async_events, &event, sizeof(event));
}

void raise_completion_event(struct cq *cq)
{
	cq->events++;
	file_post(cq->channel, &cq->object.user_handle, sizeof(struct ib_uverbs_comp_event_desc));
}

/* Takes back a dying object's unread events, of the `raised` that it had. Returns how many were read. */
static uint32_t withdraw(struct file *file, const struct object *object, size_t event_size, uint32_t raised)
{
	const void *unread;

	if (!raised)
		return 0;
	for (size_t size = file_drain(file, &unread); size >= event_size; size -= event_size, unread += event_size) {
		if (*(const uint64_t *)unread == object->user_handle)	/* each kind of event begins with it */
			raised--;
		else
			file_post(file, unread, event_size);
	}
	return raised;
}

uint32_t withdraw_async_events(struct object *object)
{
	return withdraw(object->context->async_events, object, sizeof(struct ib_uverbs_async_event_desc),
			object->async_events);
}

uint32_t withdraw_completion_events(struct cq *cq)
{
	return withdraw(cq->channel, &cq->object, sizeof(struct ib_uverbs_comp_event_desc), cq->events);
}
