/* CM identifiers: their lifetime and options. */
#include "cm/cm.h"

static struct ibv_pd *default_pd;
CLEAR_ON_FORK(default_pd)

/* All ids share one context, which stays open, as with librdmacm. */
struct ibv_pd *cm_pd(void)
{
	struct ibv_device **devices;
	struct ibv_context *context;

	if (!default_pd)
		device_await_close();
	if (default_pd || !(devices = ibv_get_device_list(NULL)))
		return default_pd;
	context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	return default_pd = context ? ibv_alloc_pd(context) : NULL;
}

struct ibv_context **rdma_get_devices(int *count)
{
	LOCKED;
	struct ibv_context **list = cm_pd() ? calloc(2, sizeof(*list)) : NULL;

	if (list)
		list[0] = default_pd->context;
	if (count)
		*count = list != NULL;
	return list;
}

void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}

struct cm_id *cm_id_new(struct rdma_event_channel *channel, void *context, enum rdma_port_space ps)
{
	struct cm_id *id = calloc(1, sizeof(*id));

	if (!id)
		return NULL;
	id->rdma.channel = channel;
	id->rdma.context = context;
	id->rdma.ps = ps;
	id->rdma.qp_type = ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
	id->socket.fd = id->timer.fd = -1;
	id->ours.psn = random32() & MASK24;
	id->ours.path.ack_timeout = CM_ACK_TIMEOUT;
	id->epoch = epoch;
	return id;
}

/* The peer learns of it from the hang-up. */
void cm_id_free(struct cm_id *id)
{
	watch_close(&id->socket);
	watch_close(&id->timer);
	while (!LIST_EMPTY(&id->pending))
		cm_id_free(LIST_FIRST(&id->pending));
	if (id->listener)
		LIST_REMOVE(id, entry);
	cm_leave_all(id);
	events_drop(events_of(id), id);
	await_acks(&id->unacked);
	if (id->synchronous)
		rdma_destroy_event_channel(id->rdma.channel);
	free(id->qp_template);
	free(id);
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **out, void *context, enum rdma_port_space ps)
{
	struct rdma_event_channel *own = NULL;
	struct cm_id *id;
	LOCKED;

	if (ps != RDMA_PS_TCP && ps != RDMA_PS_UDP && ps != RDMA_PS_IB && ps != RDMA_PS_IPOIB)
		return fail_minus(EINVAL);
	if (channel && ((struct cm_channel *)channel)->events.epoch != epoch)
		return fail_minus(EIO);
	if (!cm_pd() || fail(engine_start()) || (!channel && !(own = rdma_create_event_channel())))
		return -1;
	id = cm_id_new(channel ?: own, context, ps);
	if (!id) {
		if (own)
			rdma_destroy_event_channel(own);
		return fail_minus(ENOMEM);
	}
	id->synchronous = own;
	*out = &id->rdma;
	return 0;
}

int rdma_destroy_id(struct rdma_cm_id *rdma)
{
	struct cm_id *id = (struct cm_id *)rdma;
	LOCKED;

	if (id->epoch != epoch)
		return 0;
	if (rdma->event)
		rdma_ack_cm_event(rdma->event);
	cm_id_free(id);
	return 0;
}

int rdma_set_option(struct rdma_cm_id *rdma, int level, int name, void *value, size_t size)
{
	struct cm_id *id = (struct cm_id *)rdma;
	bool flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
	CM_ENTER(id);

	if (level != RDMA_OPTION_ID || name < 0 || name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return fail_minus(ENOSYS);
	if (size != (flag ? sizeof(int) : 1) || (flag && id->state > BOUND))
		return fail_minus(EINVAL);
	if (name == RDMA_OPTION_ID_TOS)
		id->ours.path.tos = *(uint8_t *)value;
	if (name == RDMA_OPTION_ID_AFONLY)
		id->one_family = *(int *)value;
	if (name == RDMA_OPTION_ID_ACK_TIMEOUT) {
		if (is_datagram(id))
			return fail_minus(EINVAL);
		id->ours.path.ack_timeout = MIN(*(uint8_t *)value, 31);
	}
	return 0;	/* REUSEADDR has nothing to do: a port is free as soon as its id is destroyed */
}
