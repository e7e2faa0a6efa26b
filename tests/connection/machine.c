/* The protocol as a library of its own, with what machine.py needs to see its state. */
#include "../../pyverbs/connection/datapath/protocol.c"

#define FIELD(name) uint64_t get_##name(const struct protocol *p) { return p->name; }

FIELD(closed) FIELD(peer_closed) FIELD(credits) FIELD(announced) FIELD(pulled) FIELD(offers_out) FIELD(offers_taken)
FIELD(offered) FIELD(started)

size_t protocol_size(void) { return sizeof(struct protocol); }
uint32_t receives(uint32_t revision) { return revision ? RECEIVES_1 : RECEIVES_0; }
void set_revision(struct protocol *p, uint32_t revision) { p->revision = revision; }
const char *get_fault(const struct protocol *p) { return p->fault; }

const struct message *inbox_at(const struct protocol *p, uint32_t index)
{
	return index < p->inbox_tail - p->inbox_head ? &p->inbox[(p->inbox_head + index) % CREDITS] : NULL;
}

/* Returns the frame's size, or 0. */
size_t take_outgoing(struct protocol *p, uint8_t *to)
{
	const struct control_frame *frame = protocol_outgoing(p);

	if (!frame)
		return 0;
	memcpy(to, frame->bytes, frame->size);
	p->outbox_head++;
	return frame->size;
}
