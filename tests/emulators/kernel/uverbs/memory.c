/* Memory regions, windows and device memory. */
#include "handlers.h"

enum {
	PEERS_WRITE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	KNOWN_ACCESS = (2 * IBV_ACCESS_HUGETLB - 1) | IBV_ACCESS_OPTIONAL_RANGE,
};

static int check_access(uint32_t access)
{
	REQUIRE(!(access & ~KNOWN_ACCESS) && (!(access & PEERS_WRITE) || access & IBV_ACCESS_LOCAL_WRITE));
	return 0;
}

/* Only the caller can fault its pages in. They are not held: once it unmaps them, using them is an error. */
static int fault_in(struct call *call, uint64_t address, uint64_t length, uint32_t access)
{
	uint64_t end = address + length;

	if (access & IBV_ACCESS_ON_DEMAND && !address && length == UINT64_MAX)	/* the whole address space */
		return 0;
	REQUIRE(end >= address && end + PAGE - 1 >= end && address % PAGE + length);
	if (access & IBV_ACCESS_ON_DEMAND || call->request.pinned)
		return call->request.pin_error;
	call->reply = (struct reply){
		.kind = REPLY_PIN, .address = address, .size = length,
		.writable = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND),
	};
	return RESTART;
}

static uint64_t pinned_size(const struct mr *mr)
{
	return mr->access & IBV_ACCESS_ON_DEMAND ? 0 : mr->length;
}

int reg_mr(struct command *command)
{
	IN(reg_mr);
	OUT(reg_mr);
	struct object *pd = FIND(in->pd_handle, PD);

	REQUIRE(pd && in->start % PAGE == in->hca_va % PAGE);
	int error = check_access(in->access_flags) ?: fault_in(command->call, in->start, in->length, in->access_flags);
	if (error)
		return error;
	struct mr *mr = NEW(MR);
	mr->pd = object_hold(&mr->object, pd);
	mr->memory = mr->object.process;
	mr->address = in->start;
	mr->length = in->length;
	mr->iova = in->hca_va;
	mr->access = in->access_flags;
	out->mr_handle = mr->object.handle;
	out->lkey = key_of(&mr->object);
	error = driver.reg_mr ? driver.reg_mr(mr, &out->lkey) : 0;
	out->rkey = out->lkey;
	return object_commit(&mr->object, error ?: object_pin(&mr->object, command->call, mr->address, pinned_size(mr)));
}

/* The first of a driver's own methods on an MR, and the first of its attributes. */
int query_mr(struct method *method)
{
	struct mr *mr = object_find(method->context, method_value(method, 1 << UVERBS_ID_NS_SHIFT), MR);

	return !driver.query_mr ? EPROTONOSUPPORT : mr ? driver.query_mr(method, mr) : ENOENT;
}

int rereg_mr(struct command *command)
{
	IN(rereg_mr);
	OUT(rereg_mr);
	struct mr *mr = FIND(in->mr_handle, MR);

	REQUIRE(mr && in->flags && !(in->flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) && mr->memory != &kernel_process);
	struct mr next = *mr;
	if (in->flags & IBV_REREG_MR_CHANGE_PD)
		next.pd = FIND(in->pd_handle, PD);
	if (in->flags & IBV_REREG_MR_CHANGE_ACCESS)
		next.access = in->access_flags;
	if (in->flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		next.address = in->start;
		next.length = in->length;
		next.iova = in->hca_va;
	}
	REQUIRE(next.pd && next.address % PAGE == next.iova % PAGE);
	int error = check_access(next.access) ?: fault_in(command->call, next.address, next.length, next.access);
	if (!error && in->flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		error = object_pin(&next.object, command->call, next.address, pinned_size(&next));
	if (error)
		return error;
	mr->pd->users--;
	next.pd->users++;
	next.object.parents[0] = next.pd;
	*mr = next;
	out->lkey = out->rkey = key_of(&mr->object);
	return 0;
}

int dereg_mr(struct command *command)
{
	IN(dereg_mr);

	return object_destroy(command->context, in->mr_handle, MR, NULL);
}

/* Advice changes nothing here, where no page needs a fault of the adapter's. But it must name on-demand memory. */
int advise_mr(struct method *method)
{
	struct object *pd = object_find(method->context, method_value(method, UVERBS_ATTR_ADVISE_MR_PD_HANDLE), PD);
	const struct ib_uverbs_attr *list = method_attribute(method, UVERBS_ATTR_ADVISE_MR_SGE_LIST);
	uint64_t advice = method_value(method, UVERBS_ATTR_ADVISE_MR_ADVICE);
	bool waits = method_value(method, UVERBS_ATTR_ADVISE_MR_FLAGS) & IBV_ADVISE_MR_FLAG_FLUSH;

	REQUIRE(pd && list->len);
	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return EOPNOTSUPP;
	for (size_t at = 0; at < list->len; at += sizeof(struct ib_uverbs_sge)) {
		struct ib_uverbs_sge sge;

		if (!copy_from_user(method->call->process, &sge, list->data + at, sizeof(sge)))
			return EFAULT;
		struct mr *mr = object_numbered(sge.lkey >> 8, MR);
		if (!mr || key_of(&mr->object) != sge.lkey || !(mr->access & IBV_ACCESS_ON_DEMAND))
			return ENOENT;
		if (mr->pd != pd ||
		    (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE && !(mr->access & IBV_ACCESS_LOCAL_WRITE)))
			return EPERM;
		if (waits &&
		    (sge.addr < mr->iova || sge.length > mr->length || sge.addr - mr->iova > mr->length - sge.length))
			return EFAULT;
	}
	return 0;
}

/* Nothing exports a dma-buf to this kernel, so it answers as Linux does for any other file. */
int reg_dmabuf_mr(struct method *method)
{
	int fd = method_value(method, UVERBS_ATTR_REG_DMABUF_MR_FD);

	return stat_descriptor(method->call->process, fd, &(struct stat){ 0 }) ?: EINVAL;
}

int alloc_mw(struct command *command)
{
	IN(alloc_mw);
	OUT(alloc_mw);
	struct object *pd = FIND(in->pd_handle, PD);

	REQUIRE(pd && (in->mw_type == IBV_MW_TYPE_1 || in->mw_type == IBV_MW_TYPE_2));
	struct mw *mw = NEW(MW);
	mw->pd = object_hold(&mw->object, pd);
	mw->type = in->mw_type;
	out->mw_handle = mw->object.handle;
	out->rkey = key_of(&mw->object);
	return object_commit(&mw->object, driver.alloc_mw(command, mw));
}

int dealloc_mw(struct command *command)
{
	IN(dealloc_mw);

	return object_destroy(command->context, in->mw_handle, MW, NULL);
}

int alloc_dm(struct method *method)
{
	if (!driver.alloc_dm)
		return EOPNOTSUPP;
	struct dm *dm = object_new(method->context, method->call->process, DM);
	dm->length = method_value(method, UVERBS_ATTR_ALLOC_DM_LENGTH);
	method_attribute(method, UVERBS_ATTR_ALLOC_DM_HANDLE)->data = dm->object.handle;
	return object_commit(&dm->object, driver.alloc_dm(method, dm));
}

int free_dm(struct method *method)
{
	return object_destroy(method->context, method_value(method, UVERBS_ATTR_FREE_DM_HANDLE), DM, NULL);
}

int reg_dm_mr(struct method *method)
{
	struct object *pd = object_find(method->context, method_value(method, UVERBS_ATTR_REG_DM_MR_PD_HANDLE), PD);
	struct dm *dm = object_find(method->context, method_value(method, UVERBS_ATTR_REG_DM_MR_DM_HANDLE), DM);
	uint64_t offset = method_value(method, UVERBS_ATTR_REG_DM_MR_OFFSET);
	uint64_t length = method_value(method, UVERBS_ATTR_REG_DM_MR_LENGTH);
	uint32_t access = method_value(method, UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS);

	REQUIRE(pd && dm && access & IBV_ACCESS_ZERO_BASED && !check_access(access));
	REQUIRE(offset <= dm->length && length <= dm->length - offset);
	struct mr *mr = object_new(method->context, method->call->process, MR);
	uint32_t key = key_of(&mr->object);
	mr->pd = object_hold(&mr->object, pd);
	object_hold(&mr->object, dm);
	mr->memory = &kernel_process;
	mr->address = (uintptr_t)dm->memory + offset;
	mr->length = length;
	mr->access = access;
	method_attribute(method, UVERBS_ATTR_REG_DM_MR_HANDLE)->data = mr->object.handle;
	return object_commit(&mr->object, method_output(method, UVERBS_ATTR_REG_DM_MR_RESP_LKEY, &key, sizeof(key)) ?:
					  method_output(method, UVERBS_ATTR_REG_DM_MR_RESP_RKEY, &key, sizeof(key)));
}
