/* The steps of sending and receiving messages. None of them waits. */
#include "link.h"

#define MESSAGE_FRAMES (MOST_FRAMES - 4)	/* the rest is kept for answers */

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static enum link_status turn_obstacle(const struct turn *turn, const struct call *call)
{
	if (!turn->call || turn->call == call)
		return LINK_DONE;
	return pthread_equal(turn->thread, pthread_self()) ? LINK_REENTERED : LINK_WAIT_TURN;
}

static void take_turn(struct turn *turn, struct call *call)
{
	*turn = (struct turn){ call, pthread_self() };
	call->holds = true;
}

/* Sending */

static enum link_status send_obstacle(const struct link *link, const struct call *call, uint32_t frames,
				      uint32_t staged)
{
	enum link_status status = link_peer_obstacle(link) ?: turn_obstacle(&link->sender, call);

	if (status)
		return status;
	if (!protocol_may_send(&link->protocol, frames) ||
	    (uint16_t)(link->frames_posted - link->frames_acked) + frames > MESSAGE_FRAMES)
		return link_waiting(link, LINK_WAIT);
	if ((uint16_t)(link->staged - link->staged_acked) + staged > link->staging_slots)
		return link->staging_slots == CREDITS || call->cramped ? LINK_WAIT : LINK_NO_STAGING;
	return LINK_DONE;
}

static enum link_status post_message(struct link *link, const struct iovec *parts, uint64_t size, uint32_t staged)
{
	const uint32_t count = frames_for(size);
	pyverbs_request frames[MOST_PARTS + 1];
	enum link_status status;
	size_t taken = 0;

	for (uint32_t i = 0; i < count; i++) {
		size_t left = least(size - i * BODY_SIZE, BODY_SIZE);
		pyverbs_buffer slot = link_buffer(link, link->memory->inline_frame, HEADER_SIZE + left);
		uint8_t *to;

		if (staged) {
			slot.addr = link->staging.addr + ((link->staged + i) & (link->staging_slots - 1)) * SLOT_SIZE;
			slot.key = link->staging.key;
		}
		frames[i].local = slot;
		to = (uint8_t *)(uintptr_t)slot.addr;
		protocol_header(&link->protocol, i + 1 < count ? PART : MESSAGE, !i, to);
		for (to += HEADER_SIZE; left;) {
			size_t length = least(parts->iov_len - taken, left);

			to = mempcpy(to, (const char *)parts->iov_base + taken, length);
			left -= length;
			taken += length;
			if (taken == parts->iov_len) {
				parts++;
				taken = 0;
			}
		}
	}
	status = link_post_frames(link, frames, count, staged);
	if (status == LINK_DONE)
		protocol_sent(&link->protocol, count);
	return status;
}

/* Sends all of a small message, or none of it. The parts add up to `size`. */
enum link_status link_send(struct link *link, struct call *call, const struct iovec *parts, uint64_t size)
{
	const uint32_t frames = frames_for(size), staged = HEADER_SIZE + size <= link->max_inline ? 0 : frames;
	enum link_status status;

	if (!link_lock(link))
		return LINK_CLOSED;
	status = send_obstacle(link, call, frames, staged) ?: post_message(link, parts, size, staged);
	if (status != LINK_DONE) {
		link_progress(link);
		status = send_obstacle(link, call, frames, staged) ?: post_message(link, parts, size, staged);
	}
	return link_end_step(link, call, status);
}

enum link_status link_announce(struct link *link, struct call *call, uint64_t size)
{
	enum link_status status;

	if (!link_lock(link))
		return LINK_CLOSED;
	link_progress(link);
	status = send_obstacle(link, call, 1, 0) ?: protocol_announce(&link->protocol, size) ? LINK_DONE : LINK_WAIT;
	if (status == LINK_DONE) {
		take_turn(&link->sender, call);
		link_flush(link);
	}
	return link_end_step(link, call, status);
}

enum link_status link_may_offer(struct link *link, struct call *call, uint32_t *loans)
{
	enum link_status status;

	if (!link_lock(link))
		return LINK_CLOSED;
	link_progress(link);
	*loans = link->protocol.loans;
	status = protocol_may_offer(&link->protocol) ? LINK_DONE : link_waiting(link, LINK_WAIT);
	return link_end_step(link, call, link_peer_obstacle(link) ?: status);
}

/* After link_may_offer(). */
enum link_status link_offer(struct link *link, struct call *call, const struct piece *piece)
{
	if (!link_lock(link))
		return LINK_CLOSED;
	protocol_offer(&link->protocol, piece);
	link_flush(link);
	return link_end_step(link, call, LINK_DONE);
}

/* Once every byte has been offered. COMMIT never lies in the outbox: until it has left, the call may yet withdraw. */
enum link_status link_commit(struct link *link, struct call *call)
{
	uint8_t frame[HEADER_SIZE];
	enum link_status status;

	if (!link_lock(link))
		return LINK_CLOSED;
	link_progress(link);
	protocol_header(&link->protocol, COMMIT, true, frame);
	status = link_peer_obstacle(link) ?: link->protocol.loans || protocol_outgoing(&link->protocol) ?
		 link_waiting(link, LINK_WAIT) : link_post_control(link, frame, sizeof(frame));
	if (status == LINK_DONE) {
		protocol_committed(&link->protocol);
		link->sender.call = NULL;
		link_changed(link);
	}
	return link_end_step(link, call, status);
}

/* Receiving */

static void describe(struct link *link, const struct message *message, struct first_message *first)
{
	const struct piece *piece = protocol_next_piece(&link->protocol);

	*first = (struct first_message){
		.size = message->size, .number = message->number, .committed = message->committed,
		.started = message->committed ? message->size : link->protocol.started,
		.fetches = message->committed ? 0 : link->protocol.fetches, .offered = piece ? piece->length : 0,
	};
}

/* The slots are posted again before their credits can leave. */
static void take_small(struct link *link, const struct message *message, char *to)
{
	for (uint32_t i = 0; i < message->parts; i++)
		memcpy(to + i * BODY_SIZE, (char *)(uintptr_t)link->slots[message->slots[i]].addr + HEADER_SIZE,
		       least(message->size - i * BODY_SIZE, BODY_SIZE));
	link_repost(link, message->slots, message->parts);
	protocol_pop(&link->protocol);
	link_flush(link);
}

static enum link_status receive(struct link *link, struct call *call, char *to, uint64_t room, bool exact,
				struct first_message *first)
{
	const struct message *message = protocol_first(&link->protocol);
	enum link_status status = link_obstacle(link) ?: turn_obstacle(&link->receiver, call);

	if (status)
		return status;
	if (link_stale_fetches(link))
		return LINK_WAIT;
	if (!message && link->protocol.peer_closed)
		return LINK_PEER_CLOSED;
	if (link->failure && (!message || (message->number && !message->committed)))
		return LINK_FAILED;
	if (!message)
		return link_waiting(link, link->receiver.call ? LINK_WAIT : LINK_WAIT_MESSAGE);
	describe(link, message, first);
	if (exact ? !message->number && (!to || message->size != room) : message->size > room)
		return LINK_TOO_SHORT;
	if (!message->number) {
		take_small(link, message, to);
		return LINK_DONE;
	}
	take_turn(&link->receiver, call);
	if (!message->committed)
		protocol_pull(&link->protocol);
	link_flush(link);
	return link_waiting(link, LINK_LARGE);
}

/* Copies out a small message. With `exact`, `to` is NULL or was made for the size that the last call gave.
 * For a large one the call gets the turn, and goes on with link_fetch() and link_take_large(). */
enum link_status link_receive(struct link *link, struct call *call, char *to, uint64_t room, bool exact,
			      struct first_message *first)
{
	const struct message *message;
	enum link_status status;

	if (!link_lock(link))
		return LINK_CLOSED;
	message = protocol_first(&link->protocol);
	if (!message || message->number || link->protocol.fetches)
		link_progress(link);
	status = receive(link, call, to, room, exact, first);
	if (status == LINK_TOO_SHORT && exact) {	/* it comes straight back, so fileno() need not show it */
		pthread_mutex_unlock(&link->lock);
		return status;
	}
	return link_end_step(link, call, status);
}

/* Reads the next bytes of that message, unless it has been withdrawn. */
enum link_status link_fetch(struct link *link, struct call *call, uint64_t number, const pyverbs_buffer *to)
{
	const struct piece *piece;
	enum link_status status;

	if (!link_lock(link))
		return LINK_CLOSED;
	piece = protocol_next_piece(&link->protocol);
	if (link->closing || link->failure || !piece || number != link->protocol.arrivals)
		return link_end_step(link, call, LINK_LARGE);
	status = link_post(link, &(pyverbs_request){
		.wr_id = wr_id_of(WR_FETCH, 0, 0), .local = *to, .remote = { piece->addr, piece->length, piece->rkey },
		.opcode = PYVERBS_READ, .flags = PYVERBS_SIGNALED }, 1, false, NULL);
	if (status == LINK_DONE)
		protocol_begin_fetch(&link->protocol, to->length);
	return link_end_step(link, call, status);
}

enum link_status link_take_large(struct link *link, struct call *call)
{
	if (!link_lock(link))
		return LINK_CLOSED;
	protocol_pop(&link->protocol);
	link_flush(link);
	return link_end_step(link, call, LINK_DONE);
}

/* LINK_DONE once no read can write to memory any more. */
enum link_status link_fetching(struct link *link, struct call *call)
{
	if (!link_lock(link))
		return LINK_DONE;
	link_progress(link);
	if (!link->protocol.fetches || link->disconnected)
		return link_end_step(link, call, LINK_DONE);
	return link_end_step(link, call, link->failure ? LINK_BROKEN : LINK_WAIT);
}

/* Whether that large message can still be received. */
bool link_delivers(struct link *link, uint64_t number, struct first_message *first)
{
	const struct message *message;
	bool delivers;

	if (!link_lock(link))
		return false;
	message = protocol_first(&link->protocol);
	delivers = message && message->number == number && !link->closing && (message->committed || !link->failure);
	if (delivers)
		describe(link, message, first);
	link_unlock(link);
	return delivers;
}

/* Says goodbye. LINK_DONE once the peer's device has everything, or never will. */
enum link_status link_close(struct link *link, struct call *call)
{
	bool done;

	if (!link_lock(link))
		return LINK_DONE;
	if (!link->closing) {
		link->closing = true;
		protocol_close(&link->protocol);
		link_changed(link);
	}
	link_progress(link);
	done = link->failure || link->protocol.peer_closed ||
	       (!protocol_outgoing(&link->protocol) && link->frames_acked == link->frames_posted);
	return link_end_step(link, call, done ? LINK_DONE : link_waiting(link, LINK_WAIT));
}
