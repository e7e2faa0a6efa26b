/* DMA. It goes through the host's kernel, so memory that has been unmapped gives an error and no crash. */
#include "adapter.h"

/* A buffer of no bytes needs a key like any other. */
bool buffer_allows(const struct object *pd, struct buffer buffer, uint32_t access)
{
	const struct mr *mr = object_numbered(buffer.key, MR);

	return mr && mr->pd == pd && (mr->access & access) == access && buffer.address >= mr->iova &&
	       buffer.length <= mr->length && buffer.address - mr->iova <= mr->length - buffer.length;
}

bool buffer_read(struct buffer buffer, size_t offset, void *to, size_t size)
{
	const struct mr *mr = object_numbered(buffer.key, MR);

	return !size || copy_from_user(mr->memory, to, mr->address + (buffer.address - mr->iova) + offset, size);
}

bool buffer_write(struct buffer buffer, size_t offset, const void *from, size_t size)
{
	const struct mr *mr = object_numbered(buffer.key, MR);

	return !size || copy_to_user(mr->memory, mr->address + (buffer.address - mr->iova) + offset, from, size);
}
