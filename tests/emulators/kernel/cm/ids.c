/* The life of an id, and its options. */
#include "cm.h"

static struct id *ids[1 << 16];

struct id *id_numbered(uint32_t number)
{
	return number < COUNT(ids) ? ids[number] : NULL;
}

/* Returns NULL if there are too many. */
struct id *id_new(struct channel *channel, enum rdma_ucm_port_space space, enum ibv_qp_type qp_type)
{
	static uint16_t last;

	for (size_t tried = 0; ids[++last]; tried++)
		if (tried == COUNT(ids))
			return NULL;
	struct id *id = ids[last] = allocate(sizeof(*id));
	id->number = last;
	id->channel = channel;
	id->space = space;
	id->qp_type = qp_type;
	id->own_psn = random() & 0xffffff;
	list_init(&id->groups);
	list_add(&channel->ids, &id->link);
	return id;
}

void id_destroy(struct id *id)
{
	list_remove(&id->port_link);
	connection_abandon(id);
	groups_leave_all(id);
	events_withdraw(id, NULL);
	timer_stop(&id->timer);
	list_remove(&id->link);
	ids[id->number] = NULL;
	free(id);
}

int cm_create_id(struct cm_command *command)
{
	const struct rdma_ucm_create_id *in = command->in;
	struct rdma_ucm_create_id_resp *out = command->out;

	REQUIRE(in->ps == RDMA_PS_TCP || in->ps == RDMA_PS_UDP || in->ps == RDMA_PS_IPOIB || in->ps == RDMA_PS_IB);
	enum ibv_qp_type qp_type = in->ps == RDMA_PS_IB ? in->qp_type : in->ps == RDMA_PS_TCP ? IBV_QPT_RC : IBV_QPT_UD;
	struct id *id = id_new(command->channel, in->ps, qp_type);
	if (!id)
		return ENOMEM;
	id->user_handle = in->uid;
	out->id = id->number;
	return 0;
}

int cm_destroy_id(struct cm_command *command)
{
	struct rdma_ucm_destroy_id_resp *out = command->out;

	out->events_reported = command->id->events_read;
	id_destroy(command->id);
	return 0;
}

int cm_migrate_id(struct cm_command *command)
{
	const struct rdma_ucm_migrate_id *in = command->in;
	struct rdma_ucm_migrate_resp *out = command->out;
	struct id *id = id_numbered(in->id);

	if (!id)
		return ENOENT;
	REQUIRE(file_of_descriptor(command->call->process, in->fd) == &id->channel->file);
	events_move(id, command->channel);
	id->channel = command->channel;
	list_remove(&id->link);
	list_add(&id->channel->ids, &id->link);
	out->events_reported = id->events_read;
	return 0;
}

int cm_set_option(struct cm_command *command)
{
	const struct rdma_ucm_set_option *in = command->in;
	struct id *id = command->id;
	bool is_byte = in->optname == RDMA_OPTION_ID_TOS || in->optname == RDMA_OPTION_ID_ACK_TIMEOUT;
	int value = 0;

	if (in->level != RDMA_OPTION_ID || in->optname > RDMA_OPTION_ID_ACK_TIMEOUT)
		return ENOSYS;
	REQUIRE(in->optlen == (is_byte ? 1 : sizeof(value)));
	if (!copy_from_user(command->call->process, &value, in->optval, in->optlen))
		return EFAULT;
	switch (in->optname) {
	case RDMA_OPTION_ID_TOS:
		id->type_of_service = value;
		break;
	case RDMA_OPTION_ID_REUSEADDR:
		REQUIRE(id->state == ID_IDLE || (value && id->state != ID_LISTEN));
		id->reuses_address = value;
		break;
	case RDMA_OPTION_ID_AFONLY:
		REQUIRE(id->state == ID_IDLE || id->state == ID_BOUND);
		id->one_family = value;
		id->one_family_set = true;
		break;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		REQUIRE(id->qp_type == IBV_QPT_RC || id->qp_type == IBV_QPT_XRC_SEND);
		id->ack_timeout = value;
		id->ack_timeout_set = true;
		break;
	}
	return 0;
}
