#include "protocol.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define RETURN_AT (CREDITS - MOST_PARTS)	/* so the peer is always left enough for one small message */
#define MOST_UNSENT (4 * RECEIVES_0)		/* the rest of the outbox is for what comes between two frames */

static const uint8_t body_sizes[CLOSE + 1] = { [ANNOUNCE] = 8, [PULL] = 8, [OFFER] = 16 };

static void put_number(uint8_t *to, uint64_t value, int size)
{
	for (; size--; value >>= 8)
		to[size] = (uint8_t)value;
}

static uint64_t get_number(const uint8_t *from, int size)
{
	uint64_t value = 0;

	while (size--)
		value = value << 8 | *from++;
	return value;
}

/* More than half of the credits, in revision 1: only one announcement can then await its answers. */
static uint32_t large_cost(const struct protocol *p) { return p->revision ? RETURN_AT + 1 : 2; }

void protocol_init(struct protocol *p, uint64_t max_message_size)
{
	*p = (struct protocol){ .max_message_size = max_message_size, .credits = CREDITS, .allowance = CREDITS };
}

void protocol_header(const struct protocol *p, enum frame_kind kind, bool first, uint8_t *frame)
{
	frame[0] = kind;
	frame[1] = first ? p->owed : 0;
}

static void repaid(struct protocol *p)
{
	p->allowance += p->owed;
	p->owed = 0;
}

static void emit(struct protocol *p, enum frame_kind kind, uint64_t first, uint64_t second)
{
	struct control_frame *frame = &p->outbox[p->outbox_tail % OUTBOX_SIZE];

	if (p->closed)
		return;
	p->outbox_tail++;
	frame->size = HEADER_SIZE + body_sizes[kind];
	protocol_header(p, kind, true, frame->bytes);
	put_number(frame->bytes + HEADER_SIZE, first, 8);
	put_number(frame->bytes + HEADER_SIZE + 8, second, 8);
	repaid(p);
}

static void owe(struct protocol *p, uint32_t credits)
{
	p->owed += credits;
	if (p->owed >= RETURN_AT)
		emit(p, CREDIT, 0, 0);
}

/* Sending */

bool protocol_may_send(const struct protocol *p, uint32_t frames)
{
	return p->credits >= frames && !p->announced && !p->closed && !protocol_outgoing(p);
}

void protocol_sent(struct protocol *p, uint32_t frames)
{
	p->credits -= frames;
	repaid(p);
}

/* Unless it has a CREDIT or a TAKEN to send, only its CLOSE comes free of credit. */
uint32_t protocol_spare_receives(const struct protocol *p, uint32_t frames)
{
	return CREDITS - p->credits + frames < RETURN_AT && !p->offers_out ? RECEIVES_1 - CREDITS - 1 : 0;
}

bool protocol_announce(struct protocol *p, uint64_t size)
{
	if (!protocol_may_send(p, large_cost(p)))
		return false;
	p->credits -= large_cost(p);
	p->announcements++;
	p->announced = true;
	emit(p, ANNOUNCE, size, 0);
	return true;
}

bool protocol_may_offer(const struct protocol *p) { return p->pulled && p->offers_out < WINDOW; }

void protocol_offer(struct protocol *p, const struct piece *piece)
{
	p->offers_out++;
	emit(p, OFFER, piece->addr, (uint64_t)piece->length << 32 | piece->rkey);
}

/* Only the sender knows whether its buffer was still whole, so it has the last word. */
void protocol_committed(struct protocol *p)
{
	p->announced = p->pulled = false;
	repaid(p);
}

void protocol_withdraw(struct protocol *p)
{
	p->announced = p->pulled = false;
	emit(p, WITHDRAW, 0, 0);
}

void protocol_close(struct protocol *p)
{
	emit(p, CLOSE, 0, 0);
	p->closed = true;
}

/* Taking messages */

void protocol_pop(struct protocol *p)
{
	const struct message *message = &p->inbox[p->inbox_head++ % CREDITS];

	owe(p, message->number ? large_cost(p) : message->parts);
}

void protocol_pull(struct protocol *p)
{
	if (p->arriving && !p->pulling) {
		p->pulling = true;
		emit(p, PULL, p->arrivals, 0);
	}
}

const struct piece *protocol_next_piece(const struct protocol *p)
{
	return p->num_offers && !p->skipped && p->fetches < WINDOW ? p->offers : NULL;
}

void protocol_begin_fetch(struct protocol *p, uint32_t length)
{
	p->started += length;
	p->offers->addr += length;
	p->offers->length -= length;
	p->last_fetches |= (uint32_t)!p->offers->length << p->fetches++;
	if (!p->offers->length)
		memmove(p->offers, p->offers + 1, --p->num_offers * sizeof(*p->offers));
}

static void answer_offers(struct protocol *p, uint32_t count)
{
	if (!p->fetches) {
		count += p->skipped;
		p->skipped = 0;
	}
	for (p->untaken -= count; count; count--)
		emit(p, TAKEN, 0, 0);
}

void protocol_end_fetch(struct protocol *p)
{
	bool ends_offer = p->last_fetches & 1;

	p->last_fetches >>= 1;
	p->fetches--;
	answer_offers(p, ends_offer);
}

/* The peer's frames */

__attribute__((cold, format(printf, 2, 3))) static enum frame_fate refuse(struct protocol *p, const char *what, ...)
{
	va_list values;
	char text[sizeof(p->fault) - 40];

	va_start(values, what);
	vsnprintf(text, sizeof(text), what, values);
	va_end(values);
	snprintf(p->fault, sizeof(p->fault), "%s, which the message protocol forbids", text);
	return FRAME_REFUSED;
}

/* Takes the credits for a message, or for a part of one, if it may come now. */
static bool charge(struct protocol *p, uint32_t cost, uint64_t size, bool nested)
{
	if (size > p->max_message_size) {
		snprintf(p->fault, sizeof(p->fault),
			 "began a message of %" PRIu64 " bytes, and max_message_size is %" PRIu64, size,
			 p->max_message_size);
		return false;
	}
	if (p->allowance < cost || nested) {
		refuse(p, p->allowance < cost ? "sent without credit" : "began a message inside another");
		return false;
	}
	p->allowance -= cost;
	return true;
}

static enum frame_fate on_data(struct protocol *p, bool last, size_t size, uint8_t slot)
{
	struct message *message = &p->partial;

	if (last && message->parts && !size)
		return refuse(p, "ended a message with an empty part");
	if (!last && (size != BODY_SIZE || message->parts + 1 == MOST_PARTS))
		return refuse(p, "sent a short part, or too many parts");
	if (!charge(p, 1, last ? message->size + size : 0, p->arriving))
		return FRAME_REFUSED;
	message->size += size;
	message->slots[message->parts++] = slot;
	if (last) {
		p->inbox[p->inbox_tail++ % CREDITS] = *message;
		message->size = message->parts = 0;
	}
	return FRAME_KEPT;
}

static enum frame_fate on_announce(struct protocol *p, uint64_t size)
{
	if (!charge(p, large_cost(p), size, p->arriving || p->partial.parts))
		return FRAME_REFUSED;
	if (size <= (p->revision ? FEW_PARTS * BODY_SIZE : SMALL_LIMIT))
		return refuse(p, "announced a message of only %" PRIu64 " bytes", size);
	p->inbox[p->inbox_tail++ % CREDITS] = (struct message){ .size = size, .number = ++p->arrivals };
	p->arriving = true;
	p->offered = p->started = 0;
	return FRAME_DONE;
}

static struct message *arriving(struct protocol *p) { return &p->inbox[(p->inbox_tail - 1) % CREDITS]; }

static enum frame_fate on_pull(struct protocol *p, uint64_t number)
{
	if (!number || number > p->announcements)
		return refuse(p, "asked for a message that was not announced");
	if (number == p->announcements && p->announced)	/* otherwise it crossed our WITHDRAW */
		p->pulled = true;
	return FRAME_DONE;
}

static enum frame_fate on_offer(struct protocol *p, struct piece piece)
{
	uint64_t left = arriving(p)->size - p->offered;

	if (!p->pulling || p->untaken == WINDOW)
		return refuse(p, "made an offer out of turn");
	if (!piece.length || piece.length > left || piece.addr > UINT64_MAX - piece.length)
		return refuse(p, "offered %" PRIu32 " bytes at %#" PRIx64 " with %" PRIu64 " to go", piece.length,
			      piece.addr, left);
	p->offered += piece.length;
	p->untaken++;
	p->offers[p->num_offers++] = piece;
	return FRAME_DONE;
}

static enum frame_fate on_taken(struct protocol *p)
{
	if (!p->offers_out)
		return refuse(p, "took what was not offered");
	p->offers_out--;
	p->offers_taken++;
	return FRAME_DONE;
}

static enum frame_fate on_commit(struct protocol *p)
{
	if (!p->arriving || p->started < arriving(p)->size || p->fetches)
		return refuse(p, "ended a message before all its bytes had come");
	arriving(p)->committed = true;
	p->arriving = p->pulling = false;
	return FRAME_DONE;
}

static enum frame_fate on_withdraw(struct protocol *p)
{
	if (!p->arriving)
		return refuse(p, "withdrew a message that was not announced");
	p->arriving = p->pulling = false;
	p->inbox_tail--;
	p->skipped += p->num_offers;
	p->num_offers = 0;
	answer_offers(p, 0);
	owe(p, large_cost(p));
	return FRAME_DONE;
}

static enum frame_fate on_control(struct protocol *p, uint8_t kind, const uint8_t *body, size_t size)
{
	if (kind < CREDIT || kind > CLOSE || size != body_sizes[kind])
		return refuse(p, "sent a frame of kind %d with a body of %zu bytes", kind, size);
	switch (kind) {
	case ANNOUNCE:
		return on_announce(p, get_number(body, 8));
	case PULL:
		return on_pull(p, get_number(body, 8));
	case OFFER:
		return on_offer(p, (struct piece){ get_number(body, 8), get_number(body + 8, 4),
						   get_number(body + 12, 4) });
	case TAKEN:
		return on_taken(p);
	case COMMIT:
		return on_commit(p);
	case WITHDRAW:
		return on_withdraw(p);
	case CLOSE:
		p->peer_closed = true;
		return p->arriving ? on_withdraw(p) : FRAME_DONE;
	default:
		return FRAME_DONE;
	}
}

enum frame_fate protocol_receive(struct protocol *p, const uint8_t *frame, size_t size, uint8_t slot)
{
	uint8_t kind;

	if (size < HEADER_SIZE || size > FRAME_SIZE)
		return refuse(p, "sent a frame of %zu bytes", size);
	if (p->peer_closed)
		return refuse(p, "sent a frame after closing");
	if (p->outbox_tail - p->outbox_head > MOST_UNSENT)
		return refuse(p, "keeps sending but takes no answers");
	kind = frame[0];
	p->credits += frame[1];
	if (p->credits > CREDITS)
		return refuse(p, "gave back credits that were never spent");
	if (kind == MESSAGE || kind == PART)
		return on_data(p, kind == MESSAGE, size - HEADER_SIZE, slot);
	return on_control(p, kind, frame + HEADER_SIZE, size - HEADER_SIZE);
}
