/* From an address to a GID, and from there to a path. */
#include <infiniband/ib.h>
#include <infiniband/sa.h>
#include <rdma/ib_user_sa.h>
#include "../driver.h"
#include "cm.h"

/* OpenSM's default, and that of Linux for RoCE since 6.3. */
enum { INFINIBAND_PACKET_LIFETIME = 18, ROCE_PACKET_LIFETIME = 16 };

static void fail_to_resolve(struct id *id, int error)
{
	id->state = ID_BOUND;
	event_post(event_new(id, CM_ADDR_ERROR, -error));
}

static void give_up_on_neighbour(struct timer *timer)
{
	fail_to_resolve(OWNER(timer, struct id, timer), ETIMEDOUT);
}

static struct in6_addr own_address(sa_family_t family)
{
	if (family == AF_INET)
		return (struct in6_addr){ .s6_addr = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
	return family == AF_INET6 ? in6addr_loopback : port.gids[0].gid;
}

int cm_resolve_addr(struct cm_command *command)
{
	const struct rdma_ucm_resolve_addr *in = command->in;
	struct id *id = command->id;
	struct address source, destination;

	REQUIRE(!address_read(&destination, &in->dst_addr, in->dst_size));
	source = (struct address){ .family = destination.family, .scope = destination.scope };
	REQUIRE(!in->src_size || !address_read(&source, &in->src_addr, in->src_size));
	int error = id->state == ID_BOUND ? 0 : id_bind(id, &source);
	if (error)
		return error;
	REQUIRE(id->source.family == destination.family);

	if (address_is_any(&destination))
		destination.ip = own_address(destination.family);
	id->destination = destination;
	id->state = ID_ADDR_QUERY;
	error = driver.own_fabric ? ENODEV : gid_is_multicast(&destination.ip) ? 0 : port_route_to(&destination.ip);
	if (error == ETIMEDOUT) {
		timer_start(&id->timer, (uint64_t)in->timeout_ms * MILLISECOND, give_up_on_neighbour);
	} else if (error) {
		fail_to_resolve(id, error);
	} else {
		if (address_is_any(&id->source))
			id->source.ip =
				port_has_address(&destination.ip) ? destination.ip : own_address(destination.family);
		id->has_device = true;
		id->state = ID_ADDR_RESOLVED;
		event_post(event_new(id, CM_ADDR_RESOLVED, 0));
	}
	return 0;
}

int cm_resolve_route(struct cm_command *command)
{
	const struct rdma_ucm_resolve_route *in = command->in;
	struct id *id = command->id;

	REQUIRE(in->timeout_ms && id->state == ID_ADDR_RESOLVED);
	id->packet_lifetime = INFINIBAND_PACKET_LIFETIME;
	if (port.ethernet)
		id->packet_lifetime = id->ack_timeout ? id->ack_timeout - 1 : ROCE_PACKET_LIFETIME;
	/* On InfiniBand the subnet manager maps a type of service to a path, and by default all to the same. */
	id->traffic_class = port.ethernet ? id->type_of_service : 0;
	id->has_path = true;
	id->state = ID_ROUTE_RESOLVED;
	event_post(event_new(id, CM_ROUTE_RESOLVED, 0));
	return 0;
}

static struct in6_addr gid_of(const struct address *address)
{
	if (address_is_any(address))
		return in6addr_any;
	return port.ethernet ? address->ip : port.gids[0].gid;
}

/* The address vector of the path to the peer. */
struct ib_uverbs_ah_attr route_of(const struct id *id)
{
	struct ib_uverbs_ah_attr route = { .dlid = port.lid, .port_num = PORT, .is_global = port.ethernet };

	if (port.ethernet) {
		uint32_t hash = id->source.port * id->destination.port;

		hash ^= hash >> 16;
		memcpy(route.grh.dgid, &id->destination.ip, sizeof(route.grh.dgid));
		route.grh.sgid_index = port_gid_index(&id->source.ip, IBV_GID_TYPE_ROCE_V2);
		route.grh.flow_label = (hash ^ hash >> 8) & 0xfffff;
		route.grh.hop_limit = HOP_LIMIT;
		route.grh.traffic_class = id->traffic_class;
	}
	return route;
}

static void query_addresses(const struct id *id, bool as_gids, struct rdma_ucm_query_addr_resp *out)
{
	struct address source = id->source, destination = id->destination;

	if (as_gids) {
		source = (struct address){ .family = AF_IB, .port = source.port, .ip = gid_of(&source) };
		destination = (struct address){ .family = AF_IB, .port = destination.port, .ip = gid_of(&destination) };
	}
	out->src_size = address_write(&out->src_addr, &source, id->space);
	out->dst_size = address_write(&out->dst_addr, &destination, id->space);
	if (id->has_device) {
		out->node_guid = htobe64(driver.guid);
		out->port_num = PORT;
		out->pkey = htobe16(port.pkeys[0]);
	}
}

static void query_path(const struct id *id, struct rdma_ucm_query_path_resp *out)
{
	enum { EXACTLY = 2 << 6, REVERSIBLE = 1 << 7 };
	struct ib_uverbs_ah_attr route = route_of(id);
	struct in6_addr source = gid_of(&id->source), destination = gid_of(&id->destination);
	struct ibv_path_record path = {
		.service_id = htobe64((uint64_t)id->space << 16 | id->destination.port),
		.dlid = htobe16(port.lid),
		.slid = htobe16(port.lid),
		.pkey = htobe16(port.pkeys[0]),
		.flowlabel_hoplimit = htobe32(route.grh.flow_label << 8 | route.grh.hop_limit),
		.tclass = id->traffic_class,
		.reversible_numpath = REVERSIBLE,
		.mtu = EXACTLY | port.mtu,
		.rate = EXACTLY,
		.packetlifetime = EXACTLY | id->packet_lifetime,
	};

	memcpy(&path.sgid, &source, sizeof(path.sgid));
	memcpy(&path.dgid, &destination, sizeof(path.dgid));
	out->num_paths = id->has_path;
	out->path_data[0].flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
	memcpy(out->path_data[0].path_rec, &path, sizeof(path));
}

int cm_query(struct cm_command *command)
{
	const struct rdma_ucm_query *in = command->in;

	if (in->option == RDMA_USER_CM_QUERY_PATH)
		query_path(command->id, command->out);
	else if (in->option == RDMA_USER_CM_QUERY_ADDR || in->option == RDMA_USER_CM_QUERY_GID)
		query_addresses(command->id, in->option == RDMA_USER_CM_QUERY_GID, command->out);
	else
		return ENOSYS;
	return 0;
}
