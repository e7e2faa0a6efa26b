/* The adapter's one port. Nothing else is on its fabric, so what is not addressed to it is lost. */
#pragma once
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <rdma/ib_user_verbs.h>
#include "kernel.h"

enum { PORT = 1, MULTICAST_QPN = 0xffffff, FIRST_MULTICAST_LID = 0xc000, PERMISSIVE_LID = 0xffff, HOP_LIMIT = 64 };

/* An address vector, in the form that QPs keep it. */
typedef struct ib_uverbs_qp_dest route_t;

struct gid_entry {
	struct in6_addr gid;
	enum ibv_gid_type type;
};

extern struct port {
	bool ethernet;
	uint16_t lid;
	uint8_t mac[6];
	enum ibv_mtu mtu;
	struct gid_entry gids[6];
	uint16_t pkeys[2];
	unsigned gid_count, gid_table_length, pkey_count, pkey_table_length;
} port;

void port_init(bool ethernet);
bool port_has_address(const struct in6_addr *address);
int port_route_to(const struct in6_addr *address);
int port_gid_index(const void *gid, enum ibv_gid_type type);
int port_resolve(route_t *route, uint8_t mac[6]);
bool port_receives(const route_t *route);
bool port_shares_partition(unsigned pkey_index, unsigned other_index);
bool gid_is_multicast(const void *gid);

static inline unsigned mtu_bytes(unsigned mtu)
{
	return 128u << mtu;
}
