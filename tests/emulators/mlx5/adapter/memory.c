/* DMA. It goes through the host's kernel, so memory that has been unmapped gives an error and no crash. */
#include "adapter.h"

void span_add(struct span *span, struct process *process, uint64_t address, uint64_t size)
{
	span->pieces[span->count++] = (struct piece){ process, address, size };
	span->size += size;
}

void span_of_buffer(struct span *span, void *buffer, size_t size)
{
	span->size = span->count = 0;
	span_add(span, &kernel_process, (uintptr_t)buffer, size);
}

static bool access_piece(const struct piece *piece, size_t offset, char *buffer, size_t size, bool writes)
{
	if (!piece->process)
		return writes || memset(buffer, 0, size);
	return writes ? copy_to_user(piece->process, piece->address + offset, buffer, size) :
			copy_from_user(piece->process, buffer, piece->address + offset, size);
}

static bool access_span(const struct span *span, size_t offset, char *buffer, size_t size, bool writes)
{
	for (const struct piece *piece = span->pieces; size && piece < span->pieces + span->count; piece++) {
		size_t skipped = MIN(offset, piece->size), taken = MIN(size, piece->size - skipped);

		if (taken && !access_piece(piece, skipped, buffer, taken, writes))
			return false;
		offset -= skipped;
		buffer += taken;
		size -= taken;
	}
	return !size;
}

bool span_read(const struct span *span, size_t offset, void *to, size_t size)
{
	return access_span(span, offset, to, size, false);
}

bool span_write(const struct span *span, size_t offset, const void *from, size_t size)
{
	return access_span(span, offset, (char *)from, size, true);
}

/* Fills `to`, from `offset` in `from`. */
enum copy_result span_copy(const struct span *to, const struct span *from, size_t offset)
{
	static char chunk[256 * 1024];

	for (size_t done = 0; done < to->size; done += sizeof(chunk)) {
		size_t size = MIN(to->size - done, sizeof(chunk));

		if (!span_read(from, offset + done, chunk, size))
			return CANNOT_READ;
		if (!span_write(to, done, chunk, size))
			return CANNOT_WRITE;
	}
	return COPIED;
}

uint32_t read_record(struct process *process, uint64_t address, uint32_t otherwise)
{
	uint32_t value;

	return copy_from_user(process, &value, address, sizeof(value)) ? be32toh(value) : otherwise;
}
