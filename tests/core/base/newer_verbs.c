/* Stands in for the verbs that no device here has, and prints their arguments as rdma-core 65's headers lay them out. */
#include <stdio.h>
#include <infiniband/verbs.h>

#ifdef IBV_DEVICE_CC_DMA_BOUNCE	/* the linter has older headers */
#define SAY(...) (printf(__VA_ARGS__), fflush(stdout))

static struct ibv_dmah dmah;
static _Alignas(4096) char memory[8192], buf;

struct ibv_dmah *ibv_alloc_dmah(struct ibv_context *context, struct ibv_dmah_init_attr *attr)
{
	SAY("dmah mask=%u cpu=%u ph=%u type=%u\n", attr->comp_mask, attr->cpu_id, attr->ph, attr->tph_mem_type);
	dmah.context = context;
	return &dmah;
}

int ibv_dealloc_dmah(struct ibv_dmah *given)
{
	SAY("dealloc dmah=%d\n", given == &dmah);
	return 0;
}

void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **out)
{
	SAY("buf pd=%d size=%zu\n", pd != NULL, size);
	*out = (void *)&buf;
	return memory;
}

void ibv_free_buf(struct ibv_buf *given)
{
	SAY("free buf=%d\n", given == (void *)&buf);
}

int ibv_export_buf_dmabuf_fd(struct ibv_buf *given)
{
	return given == (void *)&buf ? 77 : -1;
}

struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *given, void *addr, size_t length, int access)
{
	SAY("buf_mr buf=%d at=%td length=%zu access=%d\n", given == (void *)&buf, (char *)addr - memory, length, access);
	return (ibv_reg_mr)(pd, addr, length, access);
}

struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *attr)
{
	SAY("mr_ex mask=%d length=%zu access=%d iova=%d dmah=%d", (int)attr->comp_mask, attr->length, attr->access,
	    (int)attr->iova, attr->dmah == &dmah);
	if (attr->comp_mask & IBV_REG_MR_MASK_FD)
		SAY(" fd=%d offset=%d\n", attr->fd > 2, (int)attr->fd_offset);
	else
		SAY(" buf=%d at=%td\n", attr->buf == (void *)&buf, (char *)attr->addr - memory);
	return (ibv_reg_mr)(pd, memory, attr->length, attr->access);
}

int ibv_dm_export_dmabuf_fd(struct ibv_dm *dm)
{
	return 100 + dm->handle;
}

int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	*speed = (uint64_t)port << 40 | (context != NULL);
	return 0;
}
#endif
