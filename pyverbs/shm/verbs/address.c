/* The GID table, address handles and the header that precedes a datagram. */
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/ip.h>

#include "memory/memory.h"
#include "verbs/verbs.h"

#define ROCE_OVERHEAD 32	/* UDP, BTH, DETH and ICRC */

const union ibv_gid port_gids[GID_COUNT] = {
	{ .raw = { 0xfe, 0x80, [8] = 0x00, 's', 'h', 'm', '0', 0, 0, 1 } },
	{ .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } },
};

bool gid_is_ipv4(const union ibv_gid *gid)
{
	return !memcmp(gid, &port_gids[1], 12);
}

bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff || (gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

bool gid_is_local(const union ibv_gid *gid)
{
	struct ifaddrs *all;
	bool ipv4 = gid_is_ipv4(gid);
	bool found = ipv4 ? gid->raw[12] == 127 : !memcmp(gid, &port_gids[0], 16) || !memcmp(gid, &in6addr_loopback, 16);

	if (found || getifaddrs(&all))
		return found;
	for (struct ifaddrs *one = all; one && !found; one = one->ifa_next) {
		void *address = one->ifa_addr;

		if (address && one->ifa_addr->sa_family == (ipv4 ? AF_INET : AF_INET6))
			found = ipv4 ? !memcmp(gid->raw + 12, &((struct sockaddr_in *)address)->sin_addr, 4) :
				       !memcmp(gid, &((struct sockaddr_in6 *)address)->sin6_addr, 16);
	}
	freeifaddrs(all);
	return found;
}

/* As on RoCE, an address needs a GRH and is resolved when it is set. */
int check_address(const struct ibv_ah_attr *attr)
{
	static const union ibv_gid none;
	const union ibv_gid *gid = &attr->grh.dgid;

	if (attr->port_num != 1 || !attr->is_global || attr->grh.sgid_index >= GID_COUNT || !memcmp(gid, &none, 16))
		return EINVAL;
	if (gid_is_multicast(gid))
		return 0;
	if (gid_is_ipv4(gid) != gid_is_ipv4(&port_gids[attr->grh.sgid_index]))
		return EINVAL;
	return gid_is_local(gid) ? 0 : ENETUNREACH;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t size)
{
	if (port != 1 || index >= GID_SLOTS || flags || size < sizeof(*entry))
		return fail(EINVAL);
	if (index >= GID_COUNT)
		return fail(ENODATA);
	*entry = (struct ibv_gid_entry){ port_gids[index], index, 1, IBV_GID_TYPE_ROCE_V2, if_nametoindex("lo") };
	return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t room,
			     uint32_t flags, size_t size)
{
	for (unsigned i = 0; i < GID_COUNT; i++)
		if (room < GID_COUNT || _ibv_query_gid_ex(context, 1, i, (void *)((char *)entries + i * size), flags, size))
			return -fail(EINVAL);
	return GID_COUNT;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	if (port != 1 || index < 0 || index >= GID_SLOTS)
		return fail_minus(EINVAL);
	*gid = index < GID_COUNT ? port_gids[index] : (union ibv_gid){ .raw = { 0 } };
	return 0;
}

/* Private to rdma-core, whose own programs call it. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	*type = index < GID_COUNT;	/* RoCE v2, as sysfs counts; a hole reads as v1 */
	return fail_minus(port != 1 || index >= GID_SLOTS ? EINVAL : 0);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	int error = check_address(attr);
	struct ah *ah;
	ENTER(pd->context, fail_null(EIO));

	if (error || !(ah = malloc(sizeof(*ah))))
		return fail_null(error ?: ENOMEM);
	*ah = (struct ah){ { pd->context, pd, next_handle++ }, attr->grh };
	pd_use(pd, 1);
	return &ah->ibv;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	ENTER(ah->context, 0);

	pd_use(ah->pd, -1);
	free(ah);
	return 0;
}

static uint16_t checksum(const struct iphdr *header)
{
	uint16_t words[sizeof(*header) / 2];
	uint32_t sum = 0;

	memcpy(words, header, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		sum += words[i];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* RoCE v2 puts an IPv6 header here, or an IPv4 header in the last 20 bytes. */
void write_grh(void *out, const struct ibv_global_route *route, uint32_t payload)
{
	uint16_t length = ((payload + 3) & ~3u) + ROCE_OVERHEAD;

	if (gid_is_ipv4(&route->dgid)) {
		struct iphdr header = {
			.version = 4, .ihl = 5, .tos = route->traffic_class, .tot_len = htons(length + sizeof(header)),
			.frag_off = htons(IP_DF), .ttl = route->hop_limit, .protocol = IPPROTO_UDP,
			.saddr = htonl(INADDR_LOOPBACK),
		};

		memcpy(&header.daddr, route->dgid.raw + 12, 4);
		header.check = checksum(&header);
		memset(out, 0, GRH_BYTES);
		memcpy((char *)out + GRH_BYTES - sizeof(header), &header, sizeof(header));
	} else {
		struct ibv_grh header = {
			htonl(6u << 28 | route->traffic_class << 20 | (route->flow_label & 0xfffff)), htons(length),
			IPPROTO_UDP, route->hop_limit, port_gids[route->sgid_index], route->dgid,
		};

		memcpy(out, &header, GRH_BYTES);
	}
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc, struct ibv_grh *grh,
			struct ibv_ah_attr *attr)
{
	struct ibv_grh ipv6;
	struct iphdr ipv4;

	*attr = (struct ibv_ah_attr){ .dlid = wc->slid, .sl = wc->sl, .port_num = port };
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	memcpy(&ipv6, (void *)grh, GRH_BYTES);
	memcpy(&ipv4, (char *)grh + GRH_BYTES - sizeof(ipv4), sizeof(ipv4));
	if (ntohl(ipv6.version_tclass_flow) >> 28 == 6) {
		uint32_t word = ntohl(ipv6.version_tclass_flow);

		attr->grh = (struct ibv_global_route){ ipv6.sgid, word & 0xfffff, gid_is_ipv4(&ipv6.sgid), 0xff, word >> 20 };
	} else if (ipv4.version == 4 && !checksum(&ipv4)) {
		attr->grh = (struct ibv_global_route){ port_gids[1], 0, 1, 0xff, ipv4.tos };
		memcpy(attr->grh.dgid.raw + 12, &ipv4.saddr, 4);
	} else {
		return fail_minus(EPROTONOSUPPORT);
	}
	attr->is_global = 1;
	return 0;
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL : ibv_create_ah(pd, &attr);
}
