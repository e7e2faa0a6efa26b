/* Binding to ports, and resolving addresses and routes. Only this host's addresses resolve. */
#include <stdio.h>

#include "cm/cm.h"

#define FIRST_EPHEMERAL 32768
#define EPHEMERAL_PORTS 28232

/* 0 for a family that we lack. */
socklen_t address_size(const struct sockaddr *address)
{
	return !address ? 0 : address->sa_family == AF_INET ? sizeof(struct sockaddr_in) :
	       address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

union ibv_gid address_gid(const struct sockaddr *address)
{
	union ibv_gid gid = port_gids[1];

	if (address->sa_family == AF_INET)
		memcpy(gid.raw + 12, &((const struct sockaddr_in *)address)->sin_addr, 4);
	else
		memcpy(&gid, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
	return gid;
}

static bool is_wildcard(const union address *address)
{
	return address->any.sa_family == AF_INET ? !address->ipv4.sin_addr.s_addr :
						   IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr);
}

/* Both families keep the port in the same place. */
__be16 rdma_get_src_port(struct rdma_cm_id *id) { return id->route.addr.src_sin.sin_port; }
__be16 rdma_get_dst_port(struct rdma_cm_id *id) { return id->route.addr.dst_sin.sin_port; }

const char *port_name(char *name, const struct cm_id *id, const union address *address)
{
	sprintf(name, "port/%x/%u", id->rdma.ps, ntohs(address->ipv4.sin_port));
	return name;
}

bool cm_serves(struct cm_id *listener, const union address *dest)
{
	union address *bound = source_of(listener);
	union ibv_gid wanted = address_gid(&dest->any), ours = address_gid(&bound->any);

	if (!is_wildcard(bound))
		return !memcmp(&wanted, &ours, sizeof(ours));
	return bound->any.sa_family == dest->any.sa_family || (bound->any.sa_family == AF_INET6 && !listener->one_family);
}

static void attach_device(struct cm_id *id)
{
	id->rdma.verbs = cm_pd()->context;
	id->rdma.pd = id->rdma.pd ?: cm_pd();
	id->rdma.port_num = 1;
	id->rdma.route.addr.addr.ibaddr.sgid = port_gids[source_of(id)->any.sa_family == AF_INET];
	id->rdma.route.addr.addr.ibaddr.pkey = 0xffff;
}

static int take_port(struct cm_id *id, union address *address)
{
	uint32_t start = random32() % EPHEMERAL_PORTS;
	int error = EADDRINUSE;
	char name[32];

	if (address->ipv4.sin_port)
		return socket_bind(id->socket.fd, port_name(name, id, address));
	for (unsigned i = 0; i < EPHEMERAL_PORTS && error == EADDRINUSE; i++) {
		address->ipv4.sin_port = htons(FIRST_EPHEMERAL + (start + i) % EPHEMERAL_PORTS);
		error = socket_bind(id->socket.fd, port_name(name, id, address));
	}
	return error;
}

int cm_bind(struct cm_id *id, const struct sockaddr *wanted)
{
	union address address = { .ipv6 = { 0 } };
	union ibv_gid gid;
	int error;

	if (id->state != IDLE || !wanted)
		return EINVAL;
	if (!address_size(wanted))
		return EAFNOSUPPORT;
	memcpy(&address, wanted, address_size(wanted));
	gid = address_gid(wanted);
	if (!is_wildcard(&address) && !gid_is_local(&gid))
		return EADDRNOTAVAIL;
	error = watch_add(&id->socket, socket_new(), cm_socket_ready) ?: take_port(id, &address);
	if (error) {
		watch_close(&id->socket);
		return error;
	}
	*source_of(id) = address;
	id->state = BOUND;
	if (!is_wildcard(&address))
		attach_device(id);
	return 0;
}

int rdma_bind_addr(struct rdma_cm_id *rdma, struct sockaddr *address)
{
	CM_ENTER((struct cm_id *)rdma);

	return fail_minus(cm_bind((struct cm_id *)rdma, address));
}

static void make_loopback(union address *address)
{
	if (address->any.sa_family == AF_INET)
		address->ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	else
		address->ipv6.sin6_addr = in6addr_loopback;
}

static int resolve_address(struct cm_id *id, struct sockaddr *from, struct sockaddr *to)
{
	union address *source = source_of(id), *dest = dest_of(id), any = { .ipv6 = { 0 } };
	union ibv_gid gid;
	int error;
	ENTER_ID(id, EIO);

	if (!address_size(to))
		return to ? EAFNOSUPPORT : EINVAL;
	any.any.sa_family = to->sa_family;
	if (id->state == IDLE && (error = cm_bind(id, from && from->sa_family ? from : &any.any)))
		return error;
	if (id->state != BOUND || source->any.sa_family != to->sa_family)
		return EINVAL;
	memcpy(dest, to, address_size(to));
	if (is_wildcard(dest))
		make_loopback(dest);
	gid = address_gid(&dest->any);
	if (!gid_is_multicast(&gid) && !gid_is_local(&gid)) {
		cm_post(id, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
		return 0;
	}
	if (is_wildcard(source)) {
		in_port_t port = source->ipv4.sin_port;

		*source = *dest;
		source->ipv4.sin_port = port;
		if (gid_is_multicast(&gid))
			make_loopback(source);
	}
	attach_device(id);
	id->rdma.route.addr.addr.ibaddr.dgid = gid;
	id->state = ADDR_RESOLVED;
	cm_post(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	return 0;
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *from, struct sockaddr *to, int timeout_ms)
{
	return cm_finish((struct cm_id *)id, resolve_address((struct cm_id *)id, from, to));
}

/* As DSCP maps to a priority on an adapter that has not been told otherwise. */
static uint8_t service_level(const struct cm_id *id)
{
	return id->ours.path.tos >> 5;
}

void cm_set_route(struct cm_id *id)
{
	struct rdma_ib_addr *ends = &id->rdma.route.addr.addr.ibaddr;

	attach_device(id);
	ends->dgid = address_gid(&dest_of(id)->any);
	id->path = (struct ibv_sa_path_rec){
		.dgid = ends->dgid, .sgid = ends->sgid, .hop_limit = 64, .traffic_class = id->ours.path.tos, .reversible = 1,
		.sl = service_level(id), .numb_path = 1, .pkey = 0xffff, .mtu_selector = 2, .mtu = IBV_MTU_4096,
		.rate_selector = 2, .rate = IBV_RATE_100_GBPS, .packet_life_time_selector = 2,
		.packet_life_time = (id->ours.path.ack_timeout ?: CM_ACK_TIMEOUT) - 1,
	};
	id->rdma.route.path_rec = &id->path;
	id->rdma.route.num_paths = 1;
}

static int resolve_route(struct cm_id *id)
{
	ENTER_ID(id, EIO);

	if (id->state != ADDR_RESOLVED)
		return EINVAL;
	cm_set_route(id);
	id->state = ROUTE_RESOLVED;
	cm_post(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	return 0;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	return cm_finish((struct cm_id *)id, resolve_route((struct cm_id *)id));
}

struct ibv_ah_attr cm_path_to(const struct cm_id *id, const union ibv_gid *gid)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = *gid, .sgid_index = gid_is_ipv4(gid), .hop_limit = 64,
			 .traffic_class = id->ours.path.tos },
		.sl = service_level(id), .is_global = 1, .port_num = 1,
	};
}
