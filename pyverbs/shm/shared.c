/* Objects that a kernel would hold, and that a context imported from the same descriptor can find. */
#include "shm.h"

struct shared *shared_new(struct ibv_context *context, enum shared_type type, size_t size)
{
	struct shared *shared = calloc(1, size);

	if (!shared)
		return NULL;
	*shared = (struct shared){ .type = type, .handle = self.handles++, .family = context_of(context)->family };
	LIST_INSERT_HEAD(&self.shared, shared, entry);
	return shared;
}

struct shared *shared_find(struct ibv_context *context, enum shared_type type, uint32_t handle)
{
	struct shared *shared;

	LIST_FOREACH(shared, &self.shared, entry)
		if (shared->type == type && shared->handle == handle && shared->family == context_of(context)->family)
			break;
	return shared;
}

/* The memory stays for as long as a view points to it. */
int shared_destroy(struct shared *shared)
{
	if (shared->destroyed)
		return ENOENT;
	shared->destroyed = true;
	LIST_REMOVE(shared, entry);
	if (!shared->views)
		free(shared);
	return 0;
}

void shared_drop_view(struct shared *shared)
{
	if (!--shared->views && shared->destroyed)
		free(shared);
}
