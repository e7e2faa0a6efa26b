/* The headers of an Ethernet frame, and its checksums. */
#include <net/ethernet.h>
#include "adapter.h"

static uint16_t word_at(const uint8_t *bytes)
{
	return bytes[0] << 8 | bytes[1];
}

static void parse_transport(struct frame *frame, size_t offset, uint8_t protocol)
{
	const uint8_t *header = frame->bytes + offset;

	if (protocol == IPPROTO_UDP && frame->size >= offset + 8) {
		frame->headers.layers |= LAYER_UDP;
		frame->payload = offset + 8;
	} else if (protocol == IPPROTO_TCP && frame->size >= offset + 20) {
		frame->headers.layers |= LAYER_TCP;
		frame->payload = offset + (header[12] >> 4) * 4;
	} else {
		return;
	}
	frame->transport = offset;
	memcpy(&frame->headers.ports.src_port, header, 2);
	memcpy(&frame->headers.ports.dst_port, header + 2, 2);
}

static void parse_ipv4(struct frame *frame, const uint8_t *header)
{
	struct ib_uverbs_flow_ipv4_filter *ip = &frame->headers.ipv4;
	size_t size = (header[0] & 15) * 4;
	bool is_fragment = word_at(header + 6) & 0x3fff;

	if (size < 20 || (size_t)(header - frame->bytes) + size > frame->size)
		return;
	frame->network = header - frame->bytes;
	frame->headers.layers = LAYER_IPV4;
	*ip = (struct ib_uverbs_flow_ipv4_filter){ .tos = header[1], .ttl = header[8], .proto = header[9] };
	memcpy(&ip->src_ip, header + 12, 4);
	memcpy(&ip->dst_ip, header + 16, 4);
	if (!is_fragment)
		parse_transport(frame, frame->network + size, ip->proto);
}

static void parse_ipv6(struct frame *frame, const uint8_t *header)
{
	struct ib_uverbs_flow_ipv6_filter *ip = &frame->headers.ipv6;

	frame->network = header - frame->bytes;
	frame->headers.layers = LAYER_IPV6;
	*ip = (struct ib_uverbs_flow_ipv6_filter){
		.traffic_class = word_at(header) >> 4,
		.flow_label = htobe32((header[1] & 15) << 16 | word_at(header + 2)),
		.next_hdr = header[6],
		.hop_limit = header[7],
	};
	memcpy(ip->src_ip, header + 8, 16);
	memcpy(ip->dst_ip, header + 24, 16);
	parse_transport(frame, frame->network + 40, ip->next_hdr);
}

/* `size` is at least that of an Ethernet header. */
void frame_parse(struct frame *frame, uint8_t *bytes, size_t size)
{
	struct ib_uverbs_flow_eth_filter *ethernet = &frame->headers.ethernet;
	size_t offset = ETHER_HDR_LEN;

	*frame = (struct frame){ .bytes = bytes, .size = size };
	memcpy(ethernet, bytes, ETHER_HDR_LEN);
	if (be16toh(ethernet->ether_type) == ETHERTYPE_VLAN && size >= offset + 4) {
		memcpy(&ethernet->vlan_tag, bytes + offset, 2);
		memcpy(&ethernet->ether_type, bytes + offset + 2, 2);
		frame->has_vlan = true;
		offset += 4;
	}
	if (be16toh(ethernet->ether_type) == ETHERTYPE_IP && size >= offset + 20)
		parse_ipv4(frame, bytes + offset);
	else if (be16toh(ethernet->ether_type) == ETHERTYPE_IPV6 && size >= offset + 40)
		parse_ipv6(frame, bytes + offset);
}

static uint32_t sum_of(const uint8_t *bytes, size_t size)
{
	uint32_t sum = size % 2 ? bytes[size - 1] << 8 : 0;

	for (size_t i = 0; i + 1 < size; i += 2)
		sum += word_at(bytes + i);
	return sum;
}

/* The Internet checksum, big-endian. It is 0 over data that holds a right one. */
uint16_t checksum(const void *data, size_t size, uint32_t start)
{
	uint32_t sum = start + sum_of(data, size);

	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return htobe16(~sum);
}

static uint16_t network_checksum(const struct frame *frame)
{
	return checksum(frame->bytes + frame->network, (frame->bytes[frame->network] & 15) * 4, 0);
}

static uint16_t transport_checksum(const struct frame *frame)
{
	const uint8_t *ip = frame->bytes + frame->network;
	bool ipv4 = frame->headers.layers & LAYER_IPV4;
	size_t stated_end = frame->network + (ipv4 ? word_at(ip + 2) : 40 + word_at(ip + 4));
	size_t size = (stated_end > frame->transport && stated_end < frame->size ? stated_end : frame->size) -
		      frame->transport;
	uint32_t pseudo_header = (ipv4 ? sum_of(ip + 12, 8) + ip[9] : sum_of(ip + 8, 32) + ip[6]) + size;

	return checksum(frame->bytes + frame->transport, size, pseudo_header);
}

static uint8_t *transport_checksum_field(const struct frame *frame)
{
	return frame->bytes + frame->transport + (frame->headers.layers & LAYER_TCP ? 16 : 6);
}

void frame_set_checksums(struct frame *frame, bool network, bool transport)
{
	if (network && frame->headers.layers & LAYER_IPV4) {
		uint8_t *field = memset(frame->bytes + frame->network + 10, 0, 2);

		memcpy(field, &(uint16_t){ network_checksum(frame) }, 2);
	}
	if (transport && frame->transport) {
		uint8_t *field = memset(transport_checksum_field(frame), 0, 2);

		memcpy(field, &(uint16_t){ transport_checksum(frame) ?: 0xffff }, 2);
	}
}

/* Which layers' checksums are right, as a CQE says it. UDP over IPv4 may go without one. */
uint8_t frame_verdict(const struct frame *frame)
{
	uint32_t layers = frame->headers.layers;
	bool network = layers & LAYER_IPV6 || (layers & LAYER_IPV4 && !network_checksum(frame));
	bool unchecked = layers == (LAYER_IPV4 | LAYER_UDP) && !word_at(transport_checksum_field(frame));
	bool transport = frame->transport && (unchecked || !transport_checksum(frame));

	return MLX5_CQE_L2_OK | (network ? MLX5_CQE_L3_OK : 0) | (transport ? MLX5_CQE_L4_OK : 0);
}

/* CRC-32, in the order of the wire. */
uint32_t frame_check_sequence(const uint8_t *bytes, size_t size)
{
	uint32_t crc = UINT32_MAX;

	for (size_t i = 0; i < size; i++) {
		crc ^= bytes[i];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	}
	return htole32(~crc);
}
