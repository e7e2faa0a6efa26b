/* Sending raw Ethernet frames, with checksum and segmentation offload. */
#include <net/ethernet.h>
#include <netinet/tcp.h>
#include "adapter.h"

enum { LARGEST_FRAME = ETHER_HDR_LEN + 4 + ETHERMTU };

static void add_to_word(uint8_t *field, uint16_t amount)
{
	uint16_t sum = (field[0] << 8 | field[1]) + amount;

	field[0] = sum >> 8;
	field[1] = sum;
}

/* Makes the headers of a whole TCP message those of its segment `number`, which starts at `offset`. */
static void adjust_headers(struct frame *frame, unsigned number, size_t offset, bool last)
{
	uint8_t *ip = frame->bytes + frame->network;
	bool ipv4 = frame->headers.layers & LAYER_IPV4;
	struct tcphdr tcp;

	memcpy(ip + (ipv4 ? 2 : 4), &(uint16_t){ htobe16(frame->size - frame->network - (ipv4 ? 0 : 40)) }, 2);
	if (ipv4)
		add_to_word(ip + 4, number);
	memcpy(&tcp, frame->bytes + frame->transport, sizeof(tcp));
	tcp.th_seq = htobe32(be32toh(tcp.th_seq) + offset);
	if (!last)
		tcp.th_flags &= ~(TH_FIN | TH_PUSH);
	memcpy(frame->bytes + frame->transport, &tcp, sizeof(tcp));
}

int send_frames(struct message *message, const struct mlx5_wqe_eth_seg *segment)
{
	const struct span *data = &message->data;
	bool segments = message->opcode == MLX5_OPCODE_TSO;
	size_t header = segments ? data->pieces[0].size : 0, payload = data->size - header;
	size_t step = segments ? be16toh(segment->mss) : payload, offset = 0;
	unsigned number = 0;

	if (data->size < ETHER_HDR_LEN || (segments && (!step || header < ETHER_HDR_LEN)))
		return FAULT(LOCAL_QP_OP);
	do {
		size_t size = MIN(step, payload - offset);
		uint8_t bytes[LARGEST_FRAME];
		struct frame frame;

		if (header + size > sizeof(bytes))	/* the port drops what is over its MTU */
			return 0;
		if (!span_read(data, 0, bytes, header) || !span_read(data, header + offset, bytes + header, size))
			return FAULT(LOCAL_PROT);
		frame_parse(&frame, bytes, header + size);
		if (segments && frame.headers.layers & LAYER_TCP)
			adjust_headers(&frame, number++, offset, offset + size == payload);
		frame_set_checksums(&frame, segment->cs_flags & MLX5_ETH_WQE_L3_CSUM,
				    segment->cs_flags & MLX5_ETH_WQE_L4_CSUM);
		steer(&frame, message->from->core.object.context);
		offset += size;
	} while (offset < payload);
	return 0;
}
