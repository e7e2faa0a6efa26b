/* Protection domains, thread domains and parent domains, and the queue memory that the last supply. */
#include "memory/memory.h"

#define BUFFER_ALIGNMENT 64

struct td { struct ibv_td ibv; unsigned users; };

/* Memory that a parent domain's allocator gave us. */
struct allocation { LIST_ENTRY(allocation) entry; void *memory; enum buffer_type type; };

static struct ibv_pd *view_of(struct ibv_context *context, struct uobject *domain)
{
	struct pd *pd = calloc(1, sizeof(*pd));

	if (!pd)
		return NULL;
	pd->ibv = (struct ibv_pd){ context, domain->handle };
	pd->domain = domain;
	domain->views++;
	return &pd->ibv;
}

static void drop_view(struct pd *pd)
{
	uobject_drop_view(pd->domain);
	free(pd);
}

void pd_use(struct ibv_pd *ibv, int change)
{
	struct pd *pd = (struct pd *)ibv;

	pd->domain->users += change;
	if (!(pd->users += change) && pd->unimported)
		drop_view(pd);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	ENTER(context, fail_null(EIO));
	struct uobject *domain = uobject_new(context, UOBJECT_PD, sizeof(*domain));
	struct ibv_pd *pd = domain ? view_of(context, domain) : NULL;

	if (domain && !pd)
		uobject_destroy(domain);
	return pd;
}

struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t handle)
{
	ENTER(context, fail_null(EIO));
	struct uobject *domain = uobject_find(context, UOBJECT_PD, handle);

	return domain ? view_of(context, domain) : fail_null(ENOENT);
}

void ibv_unimport_pd(struct ibv_pd *pd)
{
	ENTER(pd->context, );

	((struct pd *)pd)->unimported = true;
	pd_use(pd, 0);
}

int ibv_dealloc_pd(struct ibv_pd *ibv)
{
	struct pd *pd = (struct pd *)ibv;
	ENTER(ibv->context, 0);

	if (pd->parent.pd ? pd->users : pd->domain->users)
		return fail(EBUSY);
	if (pd->parent.td)
		((struct td *)pd->parent.td)->users--;
	if (pd->parent.pd)
		pd_use(pd->parent.pd, -1);
	else if (fail(uobject_destroy(pd->domain)))
		return errno;
	drop_view(pd);
	return 0;
}

/* A promise of one thread saves us nothing: the lock is needed against the progress thread anyway. */
struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *init)
{
	ENTER(context, fail_null(EIO));
	struct td *td;

	if (init->comp_mask)
		return fail_null(EINVAL);
	if (!(td = calloc(1, sizeof(*td))))
		return NULL;
	td->ibv.context = context;
	return &td->ibv;
}

int dealloc_td(struct ibv_td *td)
{
	ENTER(td->context, 0);

	if (((struct td *)td)->users)
		return fail(EBUSY);
	free(td);
	return 0;
}

struct ibv_pd *alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *init)
{
	bool allocators = init->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
	struct pd *pd;
	ENTER(context, fail_null(EIO));

	if (init->comp_mask & ~(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT))
		return fail_null(EOPNOTSUPP);
	if (!OWNS(context, init->pd) || (init->td && init->td->context != context) ||
	    (allocators && (!init->alloc || !init->free)))
		return fail_null(EINVAL);
	pd = (struct pd *)view_of(context, ((struct pd *)init->pd)->domain);
	if (!pd)
		return NULL;
	pd->parent = (struct ibv_parent_domain_init_attr){
		init->pd, init->td, init->comp_mask, allocators ? init->alloc : NULL, allocators ? init->free : NULL,
		init->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT ? init->pd_context : NULL,
	};
	pd_use(init->pd, 1);
	if (init->td)
		((struct td *)init->td)->users++;
	return &pd->ibv;
}

void *buffer_new(struct ibv_pd *ibv, size_t count, size_t size, enum buffer_type type)
{
	struct pd *pd = (struct pd *)ibv;
	struct allocation *allocation;
	void *memory;
	int depth;

	if (!pd || !pd->parent.alloc)
		return calloc(count, size);
	if (!(allocation = malloc(sizeof(*allocation))))
		return NULL;
	depth = lock_suspend();
	memory = pd->parent.alloc(ibv, pd->parent.pd_context, roundup(count * size, BUFFER_ALIGNMENT), BUFFER_ALIGNMENT, type);
	lock_resume(depth);
	if (!memory || memory == IBV_ALLOCATOR_USE_DEFAULT) {
		free(allocation);
		return memory ? calloc(count, size) : fail_null(ENOMEM);
	}
	*allocation = (struct allocation){ .memory = memory, .type = type };
	LIST_INSERT_HEAD(&pd->allocations, allocation, entry);
	return memory;
}

void buffer_free(struct ibv_pd *ibv, void *memory)
{
	struct pd *pd = (struct pd *)ibv;
	struct allocation *allocation = pd ? LIST_FIRST(&pd->allocations) : NULL;
	int depth;

	while (allocation && allocation->memory != memory)
		allocation = LIST_NEXT(allocation, entry);
	if (!allocation)
		return free(memory);
	LIST_REMOVE(allocation, entry);
	depth = lock_suspend();
	pd->parent.free(ibv, pd->parent.pd_context, memory, allocation->type);
	lock_resume(depth);
	free(allocation);
}
