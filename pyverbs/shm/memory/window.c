/* Memory windows, of type 1 and type 2B. */
#include "memory/memory.h"
#include "transport/transport.h"

struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct key *key;
	ENTER(pd->context, fail_null(EIO));

	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return fail_null(EINVAL);
	key = key_new(pd);
	if (!key)
		return NULL;
	key->is_window = true;
	key->mw = (struct ibv_mw){ pd->context, pd, key->value, key->value >> 8, type };
	return &key->mw;
}

static void unbind(struct key *window)
{
	if (window->region)
		window->region->windows--;
	window->region = NULL;
	window->qp = NULL;
}

int dealloc_mw(struct ibv_mw *mw)
{
	ENTER(mw->context, 0);

	unbind((struct key *)mw);
	key_free((struct key *)mw);
	return 0;
}

int bind_mw(struct ibv_qp *ibv, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct qp *qp = (struct qp *)ibv;
	struct send_wqe *send;
	int error;
	ENTER(ibv->context, fail(EIO));

	error = send_room(qp, 1);
	if (error)
		return fail(error);
	send = send_at(qp, qp->sq.posted);
	*send = (struct send_wqe){ .wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .flags = bind->send_flags };
	error = send_set_bind(send, mw, ibv_inc_rkey(mw->rkey), &bind->bind_info) ?: send_check(qp, send);
	if (error)
		return fail(error);
	send->bind.type = IBV_MW_TYPE_1;
	mw->rkey = send->key;
	qp->sq.posted++;
	requester_kick(qp);
	return 0;
}

bool window_bind(struct qp *qp, const struct send_wqe *send)
{
	struct key *window = key_slot(send->bind.window), *region = key_find(qp->ibv.pd, send->bind.region);
	bool type2 = send->bind.type == IBV_MW_TYPE_2, zero_based = send->bind.access & IBV_ACCESS_ZERO_BASED;
	bool writes = send->bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
	char *memory = key_translate(region, send->addr, send->bind.length,
				 IBV_ACCESS_MW_BIND | (writes ? IBV_ACCESS_LOCAL_WRITE : 0));

	if (!window || !window->is_window || !same_domain(window->pd, qp->ibv.pd) || window->mw.type != send->bind.type)
		return false;
	if (type2 ? window->region || !send->bind.length : zero_based)
		return false;
	if (send->bind.length && (!memory || region->is_window))
		return false;
	unbind(window);
	window->value = (window->value & ~0xffu) | (send->key & 0xff);
	if (send->bind.length) {
		window->memory = (uintptr_t)memory;
		window->unpinned = region->unpinned;
		window->start = zero_based ? 0 : send->addr;
		window->length = send->bind.length;
		window->access = send->bind.access & REMOTE_ACCESS;
		window->qp = type2 ? qp : NULL;
		window->region = region;
		region->windows++;
		qp->has_windows |= type2;
	}
	return true;
}

/* Of a program's keys, only a type 2 window's can be invalidated. */
bool window_invalidate(struct qp *qp, uint32_t value)
{
	struct key *window = key_find(qp->rx.pd, value);

	if (!window || !window->is_window || window->mw.type != IBV_MW_TYPE_2)
		return false;
	unbind(window);
	return true;
}

void windows_release(struct qp *qp)
{
	for (uint32_t i = 0; qp->has_windows && i < key_table.size; i++)
		if (key_table.slots[i] && key_table.slots[i]->qp == qp)
			unbind(key_table.slots[i]);
}
