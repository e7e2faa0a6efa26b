/* ioctl() on the node, for the methods that have no command. Refusing the others sends libibverbs to the command. */
#include <stdio.h>
#include "handlers.h"

#define METHOD(object, method, handler) { UVERBS_OBJECT_##object, UVERBS_METHOD_##method, handler, #handler }

static const struct entry {
	uint16_t object, method;
	method_handler *handler;
	const char *name;
} methods[] = {
	METHOD(DEVICE, INVOKE_WRITE, invoke_write),
	METHOD(DEVICE, QUERY_GID_ENTRY, query_gid_entry),
	METHOD(DEVICE, QUERY_GID_TABLE, query_gid_table),
	METHOD(MR, ADVISE_MR, advise_mr),
	METHOD(MR, REG_DMABUF_MR, reg_dmabuf_mr),
	METHOD(MR, DM_MR_REG, reg_dm_mr),
	{ UVERBS_OBJECT_MR, 1 << UVERBS_ID_NS_SHIFT, query_mr, "query_mr" },
	METHOD(DM, DM_ALLOC, alloc_dm),
	METHOD(DM, DM_FREE, free_dm),
};

struct ib_uverbs_attr *method_attribute(struct method *method, uint16_t id)
{
	static struct ib_uverbs_attr absent;

	for (unsigned i = 0; i < method->header->num_attrs; i++)
		if (method->header->attrs[i].attr_id == id)
			return &method->header->attrs[i];
	absent = (struct ib_uverbs_attr){ 0 };
	return &absent;
}

/* A handle, or an input of up to 8 bytes. 0 if it is absent. */
uint64_t method_value(struct method *method, uint16_t id)
{
	const struct ib_uverbs_attr *attribute = method_attribute(method, id);

	return attribute->len && attribute->len < 8 ? attribute->data & ((1ull << 8 * attribute->len) - 1) :
						      attribute->data;
}

int method_output(struct method *method, uint16_t id, const void *data, size_t size)
{
	struct ib_uverbs_attr *attribute = method_attribute(method, id);

	attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
	return copy_to_user(method->call->process, attribute->data, data, MIN(size, attribute->len)) ? 0 : EFAULT;
}

static int run(const struct entry *entry, struct method *method, size_t size)
{
	struct call *call = method->call;

	if (!copy_from_user(call->process, method->header, call->request.address, size))
		return EFAULT;
	driver.run(call->process);	/* firmware is slower than any request that was posted before the call */
	int error = entry->handler(method);
	if (tracing && entry->handler != invoke_write)
		fprintf(stderr, "kernel: process %d: %s: %s\n", call->process->pid, entry->name, strerror(error));
	return error ?: copy_to_user(call->process, call->request.address, method->header, size) ? 0 : EFAULT;
}

int uverbs_ioctl(struct file *file, struct call *call)
{
	struct ib_uverbs_ioctl_hdr header;

	if (!copy_from_user(call->process, &header, call->request.address, sizeof(header)))
		return EFAULT;
	REQUIRE(header.length == sizeof(header) + header.num_attrs * sizeof(struct ib_uverbs_attr));
	for (const struct entry *entry = methods; entry < methods + COUNT(methods); entry++) {
		if (entry->object != header.object_id || entry->method != header.method_id)
			continue;
		struct method method = { call, (struct context *)file, allocate(header.length) };
		int error = run(entry, &method, header.length);

		free(method.header);
		return error;
	}
	return EPROTONOSUPPORT;
}
