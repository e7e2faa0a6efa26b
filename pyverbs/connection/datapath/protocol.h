/* One end of the message protocol of docs/reference/wire-format.md: a state machine with no I/O, no clock and no allocation.
 *
 * The peer's frames go into protocol_receive(), and messages come out of the inbox. A message's bytes stay where they
 * arrived: the inbox has only the numbers of their slots. Frames for the peer come out of the outbox, but for those
 * that must leave at once or not at all: the caller writes these with protocol_header(), and reports them. */
#ifndef PROTOCOL_H
#define PROTOCOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum frame_kind { MESSAGE = 1, PART, CREDIT, ANNOUNCE, PULL, OFFER, TAKEN, COMMIT, WITHDRAW, CLOSE };

enum {
	HEADER_SIZE = 2,	/* the kind, and the credits that the frame gives back */
	BODY_SIZE = 4096,
	FRAME_SIZE = HEADER_SIZE + BODY_SIZE,
	CONTROL_SIZE = HEADER_SIZE + 16,	/* the longest frame that is not part of a message */
	CREDITS = 16,
	MOST_PARTS = 8,
	SMALL_LIMIT = MOST_PARTS * BODY_SIZE,
	WINDOW = 2,		/* offers that have not been taken */
	OUTBOX_SIZE = 128,

	/* Revision 1 lets fewer frames that cost no credit be on their way, and so needs fewer receives. */
	REVISION = 1,
	RECEIVES_0 = CREDITS + 10,
	RECEIVES_1 = CREDITS + 5,
	FEW_PARTS = 4,		/* from revision 1 on, anything longer than these may be announced */
};

struct message {
	uint64_t size;
	uint64_t number;	/* of its announcement, from 1; 0 for a small message */
	bool committed;
	uint8_t parts, slots[MOST_PARTS];
};

struct piece {
	uint64_t addr;
	uint32_t length, rkey;
};

struct control_frame {
	uint8_t size, bytes[CONTROL_SIZE];
};

struct protocol {
	uint64_t max_message_size;
	uint32_t revision;
	bool closed, peer_closed;

	uint32_t credits;
	bool announced, pulled;		/* of the large message that we are sending */
	uint64_t announcements;
	uint32_t offers_out;			/* our offers that the peer has yet to take */
	uint32_t offers_taken;		/* those that it has taken; the caller resets this */

	uint32_t allowance;		/* what the peer may still spend */
	uint32_t owed;
	struct message inbox[CREDITS], partial;
	uint32_t inbox_head, inbox_tail;

	uint64_t arrivals;
	bool arriving, pulling;		/* of the last message in the inbox */
	uint64_t offered, started;	/* its bytes that were offered, and those whose fetch has begun */
	struct piece offers[WINDOW];	/* what no fetch has begun on */
	uint32_t num_offers, untaken;
	uint32_t skipped;		/* withdrawn offers, which are answered after the fetches before them */
	uint32_t fetches;		/* in flight */
	uint32_t last_fetches;		/* a bit for each, oldest first: whether it ends an offer */

	uint32_t outbox_head, outbox_tail;
	struct control_frame outbox[OUTBOX_SIZE];
	char fault[160];		/* what the peer did, after protocol_receive() refused a frame */
};

/* The credits that a small message costs. */
static inline uint32_t frames_for(uint64_t size) { return size ? (size + BODY_SIZE - 1) / BODY_SIZE : 1; }

static inline struct message *protocol_first(struct protocol *p)
{
	return p->inbox_head == p->inbox_tail ? NULL : &p->inbox[p->inbox_head % CREDITS];
}

/* The next frame to send. Once it has left, add one to outbox_head. */
static inline const struct control_frame *protocol_outgoing(const struct protocol *p)
{
	return p->outbox_head == p->outbox_tail ? NULL : &p->outbox[p->outbox_head % OUTBOX_SIZE];
}

/* Set `revision` before the first frame. */
void protocol_init(struct protocol *p, uint64_t max_message_size);

/* Only the first frame of a message gives credits back. The outbox must be empty, or they would overtake it. */
void protocol_header(const struct protocol *p, enum frame_kind kind, bool first, uint8_t *frame);
bool protocol_may_send(const struct protocol *p, uint32_t frames);
void protocol_sent(struct protocol *p, uint32_t frames);
/* The receives that the peer cannot fill, whatever it does, after a message of `frames` and before our next frame. */
uint32_t protocol_spare_receives(const struct protocol *p, uint32_t frames);

/* Begins a large message, if there is credit. Offers may follow once `pulled` is true. */
bool protocol_announce(struct protocol *p, uint64_t size);
bool protocol_may_offer(const struct protocol *p);
void protocol_offer(struct protocol *p, const struct piece *piece);
void protocol_committed(struct protocol *p);
void protocol_withdraw(struct protocol *p);
void protocol_close(struct protocol *p);

/* Removes the first message, which must be whole, and gives its credits back. */
void protocol_pop(struct protocol *p);
void protocol_pull(struct protocol *p);
/* The peer's memory that holds the arriving message from byte `started` on, if a fetch may begin. */
const struct piece *protocol_next_piece(const struct protocol *p);
void protocol_begin_fetch(struct protocol *p, uint32_t length);
void protocol_end_fetch(struct protocol *p);

/* Takes any bytes at all. After FRAME_REFUSED only the inbox may be used. */
enum frame_fate { FRAME_REFUSED = -1, FRAME_DONE, FRAME_KEPT };
enum frame_fate protocol_receive(struct protocol *p, const uint8_t *frame, size_t size, uint8_t slot);

#endif
