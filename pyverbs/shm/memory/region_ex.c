/* ibv_reg_mr_ex(), and buffers from the provider. Headers may lack both, so the symbols are named by labels. */
#include <sys/mman.h>

#include "memory/memory.h"

enum { WITH_IOVA = 1, WITH_ADDR = 2, WITH_FD = 4, WITH_FD_OFFSET = 8, WITH_BUF = 32 };

struct buf { struct ibv_pd *pd; char *memory; size_t size; };

struct region_attr {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	char *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	struct buf *buf;
};

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct region_attr *attr) __asm__("ibv_reg_mr_ex");
void *alloc_buf(struct ibv_pd *pd, size_t size, struct buf **out) __asm__("ibv_alloc_buf");
void free_buf(struct buf *buf) __asm__("ibv_free_buf");
int export_buf(struct buf *buf) __asm__("ibv_export_buf_dmabuf_fd");
struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, struct buf *buf, char *addr, size_t length, int access) __asm__("ibv_reg_buf_mr");

static bool holds(const struct buf *buf, const struct ibv_pd *pd, const char *addr, size_t length)
{
	size_t offset = (uintptr_t)addr - (uintptr_t)buf->memory;

	return buf->pd == pd && offset <= buf->size && length <= buf->size - offset;
}

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct region_attr *attr)
{
	uint64_t mask = attr->comp_mask;

	if (mask & ~(uint64_t)(WITH_IOVA | WITH_ADDR | WITH_FD | WITH_FD_OFFSET | WITH_BUF))
		return fail_null(EOPNOTSUPP);
	if (mask == (WITH_FD | WITH_FD_OFFSET | WITH_IOVA))
		return ibv_reg_dmabuf_mr(pd, attr->fd_offset, attr->length, attr->iova, attr->fd, attr->access);
	if ((mask & ~(WITH_IOVA | WITH_BUF)) != WITH_ADDR || (mask & WITH_BUF && !holds(attr->buf, pd, attr->addr, attr->length)) ||
	    (mask & WITH_IOVA && (attr->iova ^ (uintptr_t)attr->addr) % getpagesize()))
		return fail_null(EINVAL);
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length, mask & WITH_IOVA ? attr->iova : (uintptr_t)attr->addr, attr->access);
}

void *alloc_buf(struct ibv_pd *pd, size_t size, struct buf **out)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	if (!(*out = malloc(sizeof(**out)))) {
		munmap(memory, size);
		return fail_null(ENOMEM);
	}
	**out = (struct buf){ pd, memory, size };
	return memory;
}

void free_buf(struct buf *buf)
{
	munmap(buf->memory, buf->size);
	free(buf);
}

int export_buf(struct buf *buf)
{
	(void)buf;
	errno = ENODATA;	/* ordinary memory lies in no dma-buf */
	return -1;
}

struct ibv_mr *reg_buf_mr(struct ibv_pd *pd, struct buf *buf, char *addr, size_t length, int access)
{
	return holds(buf, pd, addr, length) ? ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access) : fail_null(EINVAL);
}
