/* Reading the headers of an Ethernet frame. A header that is cut short counts as absent. */
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>

#include "ethernet/ethernet.h"

#define TCP_BYTES 20
#define UDP_BYTES 8

struct reader { const uint8_t *at; uint32_t left; };

/* Copies the first `wanted` bytes of a header of `size`, and moves past it. */
static bool take(struct reader *reader, void *to, uint32_t wanted, uint32_t size)
{
	if (reader->left < size)
		return false;
	memcpy(to, reader->at, wanted);
	reader->at += size;
	reader->left -= size;
	return true;
}

/* These two return the protocol whose header comes next, or -1. */
static int parse_ipv4(struct headers *headers, struct reader *reader)
{
	struct iphdr ip;

	if (!take(reader, &ip, sizeof(ip), sizeof(ip)) || ip.version != 4 || ip.ihl < 5)
		return -1;
	headers->layers |= IPV4;
	headers->ipv4 = (struct ibv_flow_ipv4_ext_filter){ ip.saddr, ip.daddr, ip.protocol, ip.tos, ip.ttl,
							   ntohs(ip.frag_off) >> 13 };
	return ntohs(ip.frag_off) & IP_OFFMASK || !take(reader, &ip, 0, 4 * ip.ihl - sizeof(ip)) ? -1 : ip.protocol;
}

static int parse_ipv6(struct headers *headers, struct reader *reader)
{
	struct ip6_hdr ip;

	if (!take(reader, &ip, sizeof(ip), sizeof(ip)) || ntohl(ip.ip6_flow) >> 28 != 6)
		return -1;
	headers->layers |= IPV6;
	memcpy(headers->ipv6.src_ip, &ip.ip6_src, sizeof(ip.ip6_src));
	memcpy(headers->ipv6.dst_ip, &ip.ip6_dst, sizeof(ip.ip6_dst));
	headers->ipv6.flow_label = ip.ip6_flow & htonl(0xfffff);
	headers->ipv6.traffic_class = ntohl(ip.ip6_flow) >> 20;
	headers->ipv6.hop_limit = ip.ip6_hlim;
	return headers->ipv6.next_hdr = ip.ip6_nxt;
}

void parse_frame(struct headers *headers, const uint8_t *frame, uint32_t size)
{
	struct ibv_flow_eth_filter *eth = &headers->eth;
	struct reader reader = { frame, size };
	uint16_t pair[2];
	int protocol;

	memset(headers, 0, sizeof(*headers));
	take(&reader, eth, ETH_HLEN, ETH_HLEN);
	if (eth->ether_type == htons(ETHERTYPE_VLAN) && take(&reader, pair, sizeof(pair), sizeof(pair))) {
		headers->layers |= VLAN;
		eth->vlan_tag = pair[0];
		eth->ether_type = pair[1];
	}
	protocol = eth->ether_type == htons(ETHERTYPE_IP) ? parse_ipv4(headers, &reader) :
		   eth->ether_type == htons(ETHERTYPE_IPV6) ? parse_ipv6(headers, &reader) : -1;
	if ((protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) &&
	    take(&reader, pair, sizeof(pair), protocol == IPPROTO_TCP ? TCP_BYTES : UDP_BYTES)) {
		headers->layers |= protocol == IPPROTO_TCP ? TCP : UDP;
		headers->ports = (struct ibv_flow_tcp_udp_filter){ .src_port = pair[0], .dst_port = pair[1] };
	}
}
