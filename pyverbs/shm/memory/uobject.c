/* Objects that a kernel would hold, and that a context imported from the same descriptor can find. */
#include "memory/memory.h"

static LIST_HEAD(, uobject) uobjects;
CLEAR_ON_FORK(uobjects)

struct uobject *uobject_new(struct ibv_context *context, enum uobject_type type, size_t size)
{
	struct uobject *uobject = calloc(1, size);

	if (!uobject)
		return NULL;
	*uobject = (struct uobject){ .type = type, .handle = next_handle++, .family = context_of(context)->family };
	LIST_INSERT_HEAD(&uobjects, uobject, entry);
	return uobject;
}

struct uobject *uobject_find(struct ibv_context *context, enum uobject_type type, uint32_t handle)
{
	struct uobject *uobject;

	LIST_FOREACH(uobject, &uobjects, entry)
		if (uobject->type == type && uobject->handle == handle && uobject->family == context_of(context)->family)
			break;
	return uobject;
}

/* The memory stays for as long as a view points to it. */
int uobject_destroy(struct uobject *uobject)
{
	if (uobject->destroyed)
		return ENOENT;
	uobject->destroyed = true;
	LIST_REMOVE(uobject, entry);
	if (!uobject->views)
		free(uobject);
	return 0;
}

void uobject_drop_view(struct uobject *uobject)
{
	if (!--uobject->views && uobject->destroyed)
		free(uobject);
}
