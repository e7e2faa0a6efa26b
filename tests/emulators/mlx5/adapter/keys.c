/* Memory keys: what they allow, and the requests that bind and invalidate windows. */
#include "adapter.h"

enum { ANY_QP = 0xffffff };

static bool within(uint64_t address, uint64_t size, uint64_t start, uint64_t length)
{
	return address >= start && size <= length && address - start <= length - size;
}

static bool through_region(struct span *span, const struct object *pd, uint32_t key, uint64_t address, uint64_t size,
			   uint32_t access)
{
	const struct mr *mr = object_numbered(key >> 8, MR);

	if (!mr || key_of(&mr->object) != key || mr->pd != pd || (mr->access & access) != access ||
	    !within(address, size, mr->iova, mr->length))
		return false;
	span_add(span, mr->memory, mr->address + (address - mr->iova), size);
	return true;
}

static struct mlx5_mw *bound_window(uint32_t key)
{
	struct mlx5_mw *mw = object_numbered(key >> 8, MW);

	return mw && mw->bound && mw->tag == (uint8_t)key ? mw : NULL;
}

/* Adds the memory to `span`, if the key gives that access to the QP numbered `qpn` in the domain `pd`. */
bool translate(struct span *span, const struct object *pd, uint32_t qpn, uint32_t key, uint64_t address, uint64_t size,
	       uint32_t access)
{
	const struct mlx5_mw *mw = bound_window(key);
	bool writes = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);

	if (key == NULL_KEY && !(access & ~IBV_ACCESS_LOCAL_WRITE)) {
		span_add(span, NULL, 0, size);
		return true;
	}
	if (!mw)
		return through_region(span, pd, key, address, size, access);
	return mw->core.pd == pd && (mw->access & access) == access && (mw->qpn == ANY_QP || mw->qpn == qpn) &&
	       within(address, size, mw->iova, mw->length) &&
	       through_region(span, pd, mw->region_key, mw->region_address + (address - mw->iova), size,
			      writes ? IBV_ACCESS_LOCAL_WRITE : 0);
}

/* To the adapter, a count of 0 means 2 GiB. */
uint32_t segment_size(const struct mlx5_wqe_data_seg *segment)
{
	return be32toh(segment->byte_count) & INT32_MAX ?: 1u << 31;
}

static uint32_t access_of(uint8_t flags)
{
	return (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
	       (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
	       (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

/* A UMR request. A range that the region lacks shows only when the window is used. */
int change_window(struct mlx5_qp *qp, const struct mlx5_wqe_ctrl_seg *control)
{
	const struct mlx5_wqe_umr_ctrl_seg *checks = (const void *)(control + 1);
	const struct mlx5_wqe_mkey_context_seg *wanted = (const void *)(checks + 1);
	const struct mlx5_wqe_umr_klm_seg *region = (const void *)(wanted + 1);
	struct mlx5_mw *mw = object_numbered(be32toh(control->imm) >> 8, MW);

	if (!mw || mw->core.pd != qp->core.pd || (checks->flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE && mw->bound) ||
	    (checks->flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN && mw->bound && mw->qpn != qp_number(qp)))
		return FAULT(MW_BIND);
	mw->bound = !wanted->free;
	mw->tag = be32toh(wanted->qpn_mkey);
	mw->qpn = be32toh(wanted->qpn_mkey) >> 8;
	if (mw->bound) {
		mw->access = access_of(wanted->access_flags);
		mw->iova = be64toh(wanted->start_addr);
		mw->length = be64toh(wanted->len);
		mw->region_key = be32toh(region->mkey);
		mw->region_address = be64toh(region->address);
	}
	return 0;
}

bool invalidate_window(struct mlx5_qp *qp, uint32_t key)
{
	struct mlx5_mw *mw = bound_window(key);

	if (!mw || mw->qpn != qp_number(qp))
		return false;
	mw->bound = false;
	return true;
}
