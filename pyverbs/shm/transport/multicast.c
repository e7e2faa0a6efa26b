/* Multicast groups. A member process takes a numbered slot, which is a socket named after the group,
 * and a sender keeps a link to every slot that is taken. */
#include <stdio.h>
#include <sys/socket.h>

#include "ethernet/ethernet.h"
#include "transport/transport.h"

#define NAME_SIZE 48

/* Raw packet QPs send to this group, which a process is in while it has flow rules. Its scope is reserved. */
const union ibv_gid ethernet_gid = { .raw = { 0xff, 0, 'e', 't', 'h', 'e', 'r', 'n', 'e', 't' } };

struct group {
	struct watch listener;
	LIST_ENTRY(group) entry;
	union ibv_gid gid;
	struct qp *qps[MAX_GROUP_QPS];
	unsigned count, number;	/* of QPs, and of the slot */
};

static LIST_HEAD(, group) groups;
CLEAR_ON_FORK(groups)

static const char *slot_name(char *name, const union ibv_gid *gid, unsigned slot)
{
	snprintf(name, NAME_SIZE, "group/%016llx%016llx/%u", (unsigned long long)be64toh(gid->global.subnet_prefix),
		 (unsigned long long)be64toh(gid->global.interface_id), slot);
	return name;
}

static bool serves(const struct link *link, const union ibv_gid *gid, bool initiator)
{
	return link->initiator == initiator && !link->broken && !memcmp(&link->group, gid, sizeof(*gid));
}

static struct group *find(const union ibv_gid *gid)
{
	struct group *group;

	LIST_FOREACH(group, &groups, entry)
		if (!memcmp(&group->gid, gid, sizeof(*gid)))
			break;
	return group;
}

/* The first other member at or after *slot. Empty slots are tried for every datagram, so that a join
 * counts from the moment it returns. */
struct link *group_next_member(const union ibv_gid *gid, uint32_t *slot)
{
	struct group *own = find(gid);
	struct link *link = NULL;
	char name[NAME_SIZE];
	int fd = -1;

	for (; *slot < MAX_GROUP_NODES; ++*slot) {
		int error;

		if (own && own->number == *slot)
			continue;
		for (link = self.links; link; link = link->next)
			if (serves(link, gid, true) && link->node == (int)*slot && !link->in->writer_left)
				break;
		if (link || (fd < 0 && (fd = socket_new()) < 0))
			break;
		error = socket_connect(fd, slot_name(name, gid, *slot));
		if (error == ECONNREFUSED)
			continue;
		if (error)
			close(fd);
		else
			link = link_connect(fd);
		fd = -1;
		if (link) {
			link->group = *gid;
			link->node = *slot;
			break;
		}
	}
	if (fd >= 0)
		close(fd);
	return link;
}

void group_deliver(const union ibv_gid *gid, const struct packet *packet, const void *payload)
{
	struct group *group = packet->dest == MULTICAST_QPN ? find(gid) : NULL;

	if (!memcmp(gid, &ethernet_gid, sizeof(*gid)))
		return flow_steer(packet, payload);
	for (unsigned i = 0; group && i < group->count; i++)
		if (!blocks_own(group->qps[i], packet))
			receive_datagram(group->qps[i], packet, payload);
}

static void accept_senders(struct watch *listener)
{
	for (struct link *link; (link = link_accept(listener));)
		link->group = CONTAINER_OF(listener, struct group, listener)->gid;
}

static struct group *join(const union ibv_gid *gid)
{
	struct group *group;
	char name[NAME_SIZE];
	unsigned joined = 0, slot = 0;
	int error;

	LIST_FOREACH(group, &groups, entry)
		joined++;
	if (joined == MAX_GROUPS || !(group = calloc(1, sizeof(*group))))
		return fail_null(ENOMEM);
	error = watch_add(&group->listener, socket_new(), accept_senders);
	while (!error && socket_bind(group->listener.fd, slot_name(name, gid, slot)))
		error = ++slot == MAX_GROUP_NODES ? ENOMEM : 0;
	if (error || (listen(group->listener.fd, SOMAXCONN) && (error = errno))) {
		watch_close(&group->listener);
		free(group);
		return fail_null(error);
	}
	group->gid = *gid;
	group->number = slot;
	LIST_INSERT_HEAD(&groups, group, entry);
	return group;
}

static void group_free(struct group *group)
{
	for (struct link *link = self.links; link; link = link->next)
		if (serves(link, &group->gid, false)) {
			link_leave(link);
			link_break(link);
		}
	watch_close(&group->listener);
	LIST_REMOVE(group, entry);
	free(group);
}

int ethernet_join(void)
{
	return join(&ethernet_gid) ? 0 : errno;
}

void ethernet_leave(void)
{
	group_free(find(&ethernet_gid));
}

static unsigned position(const struct group *group, const struct qp *qp)
{
	unsigned i = 0;

	while (i < group->count && group->qps[i] != qp)
		i++;
	return i;
}

static int leave(struct group *group, struct qp *qp)
{
	unsigned i = position(group, qp);

	if (i == group->count)
		return EINVAL;
	group->qps[i] = group->qps[--group->count];
	qp->groups--;
	if (!group->count)
		group_free(group);
	return 0;
}

void groups_release(struct qp *qp)
{
	for (struct group *group = LIST_FIRST(&groups), *next; group && qp->groups; group = next) {
		next = LIST_NEXT(group, entry);
		leave(group, qp);
	}
}

int ibv_attach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
	struct qp *qp = (struct qp *)ibv;
	struct group *group;
	ENTER(ibv->context, fail(EIO));

	if (ibv->qp_type != IBV_QPT_UD || !gid_is_multicast(gid) || !memcmp(gid, &ethernet_gid, sizeof(*gid)))
		return fail(EINVAL);
	group = find(gid) ?: join(gid);
	if (!group)
		return errno;
	if (position(group, qp) < group->count)
		return 0;
	if (group->count == MAX_GROUP_QPS)
		return fail(ENOMEM);
	group->qps[group->count++] = qp;
	qp->groups++;
	return 0;
}

int ibv_detach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
	struct group *group;
	ENTER(ibv->context, fail(EIO));

	progress();
	group = find(gid);
	return fail(group ? leave(group, (struct qp *)ibv) : EINVAL);
}
