/* Handles, and the order in which objects may be destroyed. */
#include "../driver.h"

enum { FIRST_HANDLE = 0x100 };

static struct object *objects[HANDLES];

static const size_t core_sizes[KINDS] = {
	[PD] = sizeof(struct object), [XRCD] = sizeof(struct xrcd),   [AH] = sizeof(struct ah),
	[MR] = sizeof(struct mr),     [MW] = sizeof(struct mw),	      [DM] = sizeof(struct dm),
	[CQ] = sizeof(struct cq),     [SRQ] = sizeof(struct srq),     [QP] = sizeof(struct qp),
	[WQ] = sizeof(struct wq),     [TABLE] = sizeof(struct table), [FLOW] = sizeof(struct flow),
};

/* In turn, so that a stale QP number or key is not soon valid again. */
static uint32_t free_handle(void)
{
	static uint32_t last;

	for (uint32_t tried = 0; tried < HANDLES; tried++) {
		last = (last + 1) % HANDLES;
		if (last >= FIRST_HANDLE && !objects[last])
			return last;
	}
	errno = ENOSPC;
	panic("no handle is free");
}

void *object_new(struct context *context, struct process *process, enum kind kind)
{
	struct object *object = allocate(driver.object_sizes[kind] ?: core_sizes[kind]);

	*object = (struct object){ .kind = kind, .handle = free_handle(), .context = context, .process = process };
	process->references++;
	list_add(context->objects.next, &object->link);	/* newest first, which is the order of destruction */
	return objects[object->handle] = object;
}

/* Keeps `parent`, which may be NULL, from being destroyed before `object`. Returns it. */
void *object_hold(struct object *object, void *parent)
{
	if (!parent)
		return NULL;
	object->parents = reallocarray(object->parents, object->parent_count + 1, sizeof(*object->parents));
	if (!object->parents)
		panic("reallocarray");
	object->parents[object->parent_count++] = parent;
	((struct object *)parent)->users++;
	return parent;
}

/* Counts the pages against RLIMIT_MEMLOCK, in place of any that the object had. */
int object_pin(struct object *object, const struct call *call, uint64_t address, uint64_t size)
{
	uint64_t pages = size ? (address % PAGE + size + PAGE - 1) / PAGE : 0;

	if (pages && !capable(call, CAP_IPC_LOCK) &&
	    object->process->pinned_pages + pages > call->request.memlock / PAGE)
		return call->request.memlock ? ENOMEM : EPERM;
	object->process->pinned_pages += pages - object->pinned_pages;
	object->pinned_pages = pages;
	return 0;
}

static void discard(struct object *object);

static void release_parents(struct object *object)
{
	while (object->parent_count) {
		struct object *parent = object->parents[--object->parent_count];

		if (!--parent->users && !parent->context) {
			driver.destroy(parent);
			discard(parent);
		}
	}
}

static void discard(struct object *object)
{
	if (object->kind == CQ)
		file_release(((struct cq *)object)->channel);
	if (object->kind == XRCD)
		list_remove(&((struct xrcd *)object)->link);
	release_parents(object);
	list_remove(&object->link);
	object->process->pinned_pages -= object->pinned_pages;
	process_release(object->process);
	objects[object->handle] = NULL;
	free(object->parents);
	free(object);
}

/* Takes the driver's verdict on a new object, and returns it. */
int object_commit(struct object *object, int error)
{
	if (error)
		discard(object);
	return error;
}

void *object_numbered(uint32_t handle, enum kind kind)
{
	return handle < HANDLES && objects[handle] && objects[handle]->kind == kind ? objects[handle] : NULL;
}

void *object_find(struct context *context, uint32_t handle, enum kind kind)
{
	struct object *object = object_numbered(handle, kind);

	return object && object->context == context ? object : NULL;
}

static int destroy(struct object *object, uint32_t *async_events_read)
{
	struct qp *qp = object->kind == QP ? (struct qp *)object : NULL;
	bool shared = qp && qp->type == IBV_QPT_XRC_RECV && object->users;

	if ((object->users && !shared) || (qp && qp->attachments))
		return EBUSY;
	if (async_events_read)
		*async_events_read = withdraw_async_events(object);
	if (shared) {	/* it lives on for those who opened it */
		release_parents(object);
		list_remove(&object->link);
		object->context = NULL;
		return 0;
	}
	driver.destroy(object);
	discard(object);
	return 0;
}

/* libibverbs waits until it has acknowledged as many events as `async_events_read` says. */
int object_destroy(struct context *context, uint32_t handle, enum kind kind, uint32_t *async_events_read)
{
	struct object *object = object_find(context, handle, kind);

	return object ? destroy(object, async_events_read) : ENOENT;
}

void objects_destroy_all(struct context *context)
{
	while (!list_is_empty(&context->objects)) {	/* more than once only if an MR moved to a newer PD */
		FOR_EACH(struct object, object, &context->objects, link) {
			if (object->kind == QP)
				detach_from_all((struct qp *)object);
			destroy(object, NULL);
		}
	}
}
