/* The port's addresses, and which packets come back to it. */
#include <arpa/inet.h>
#include "driver.h"

struct port port;

/* Those of its network interface. They count as ordinary addresses, though Linux sets loopback ones apart. */
static const struct in6_addr addresses[] = { { .s6_addr = { [10] = 0xff, 0xff, 127, 0, 0, 1 } },
					     IN6ADDR_LOOPBACK_INIT };

static void add_roce_gids(const struct in6_addr *gid)
{
	port.gids[port.gid_count++] = (struct gid_entry){ *gid, IBV_GID_TYPE_ROCE_V1 };
	port.gids[port.gid_count++] = (struct gid_entry){ *gid, IBV_GID_TYPE_ROCE_V2 };
}

void port_init(bool ethernet)
{
	struct in6_addr link_local = { .s6_addr = { 0xfe, 0x80 } };
	uint8_t *id = link_local.s6_addr + 8;

	memcpy(id, &(uint64_t){ htobe64(driver.guid) }, 8);
	if (driver.own_fabric) {
		port = (struct port){
			.mtu = IBV_MTU_4096, .gids = { { link_local, IBV_GID_TYPE_IB } }, .gid_count = 1,
			.gid_table_length = 1, .pkeys = { 0xffff }, .pkey_count = 1, .pkey_table_length = 1,
		};
		return;
	}
	if (!ethernet) {
		port = (struct port){
			.lid = 7, .mtu = IBV_MTU_4096, .gids = { { link_local, IBV_GID_TYPE_IB } }, .gid_count = 1,
			.gid_table_length = 8, .pkeys = { 0xffff, 0x8001 }, .pkey_count = 2, .pkey_table_length = 128,
		};
		return;
	}
	port = (struct port){
		.ethernet = true, .mac = { id[0], id[1], id[2], id[5], id[6], id[7] }, .mtu = IBV_MTU_1024,
		.gid_table_length = 255, .pkeys = { 0xffff }, .pkey_count = 1, .pkey_table_length = 1,
	};
	id[0] ^= 2;	/* the MAC address as an EUI-64 */
	id[3] = 0xff;
	id[4] = 0xfe;
	add_roce_gids(&link_local);
	for (size_t i = 0; i < COUNT(addresses); i++)
		add_roce_gids(&addresses[i]);
}

bool port_has_address(const struct in6_addr *address)
{
	for (size_t i = 0; i < COUNT(addresses); i++)
		if (IN6_ARE_ADDR_EQUAL(address, &addresses[i]))
			return true;
	return IN6_ARE_ADDR_EQUAL(address, &port.gids[0].gid);
}

/* Returns what looking for a neighbour gives: on the port's own subnets nobody answers, and others have no route. */
int port_route_to(const struct in6_addr *address)
{
	if (port_has_address(address))
		return 0;
	bool on_link = IN6_IS_ADDR_V4MAPPED(address) ? address->s6_addr[12] == 127 : IN6_IS_ADDR_LINKLOCAL(address);
	return on_link ? ETIMEDOUT : ENETUNREACH;
}

int port_gid_index(const void *gid, enum ibv_gid_type type)
{
	for (unsigned i = 0; i < port.gid_count; i++)
		if (port.gids[i].type == type && !memcmp(&port.gids[i].gid, gid, 16))
			return i;
	return -1;
}

bool gid_is_multicast(const void *gid)
{
	struct in6_addr address;

	memcpy(&address, gid, 16);
	return IN6_IS_ADDR_MULTICAST(&address) || (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] >> 4 == 0xe);
}

static int resolve_mac(route_t *route, uint8_t mac[6])
{
	const struct gid_entry *source = &port.gids[route->sgid_index];
	struct in6_addr destination;
	const uint8_t *d = destination.s6_addr;

	memcpy(&destination, route->dgid, 16);
	bool ipv4 = IN6_IS_ADDR_V4MAPPED(&destination);
	if (gid_is_multicast(&destination)) {
		memcpy(mac, ipv4 ? (uint8_t[]){ 1, 0, 0x5e, d[13] & 0x7f, d[14], d[15] } :
				   (uint8_t[]){ 0x33, 0x33, d[12], d[13], d[14], d[15] }, 6);
		return 0;
	}
	if (IN6_IS_ADDR_LINKLOCAL(&destination) && source->type == IBV_GID_TYPE_ROCE_V1) {
		memcpy(mac, (uint8_t[]){ d[8] ^ 2, d[9], d[10], d[13], d[14], d[15] }, 6);
		return 0;
	}
	REQUIRE(ipv4 == IN6_IS_ADDR_V4MAPPED(&source->gid));
	route->hop_limit = HOP_LIMIT;	/* the routing table's replaces the caller's */
	memcpy(mac, port.mac, 6);
	return port_route_to(&destination);
}

/* Checks an address vector as ib_core does, and on RoCE finds the MAC address that it leads to. */
int port_resolve(route_t *route, uint8_t mac[6])
{
	REQUIRE(route->port_num == PORT && (route->is_global || !port.ethernet));
	if (route->is_global && route->sgid_index >= port.gid_count)
		return route->sgid_index < port.gid_table_length ? ENODATA : EINVAL;
	return port.ethernet ? resolve_mac(route, mac) : 0;
}

bool port_receives(const route_t *route)
{
	if (!port.ethernet && route->dlid != port.lid)
		return false;
	return !route->is_global || (route->sgid_index < port.gid_count &&
				     port_gid_index(route->dgid, port.gids[route->sgid_index].type) >= 0);
}

/* Each valid P_Key is a full member's, of a partition of its own. */
bool port_shares_partition(unsigned pkey_index, unsigned other_index)
{
	return pkey_index == other_index && pkey_index < port.pkey_count;
}
