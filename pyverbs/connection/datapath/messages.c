/* The steps of sending and receiving messages. None of them waits. */
#include "conn.h"

#define MESSAGE_FRAMES (MOST_FRAMES - 4)	/* the rest is kept for answers */

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static enum conn_status turn_obstacle(const struct turn *turn, const struct call *call)
{
	if (!turn->call || turn->call == call)
		return CONN_DONE;
	return pthread_equal(turn->thread, pthread_self()) ? CONN_REENTERED : CONN_WAIT_TURN;
}

static void take_turn(struct turn *turn, struct call *call)
{
	*turn = (struct turn){ call, pthread_self() };
	call->holds = true;
}

/* Sending */

static enum conn_status send_obstacle(const struct conn *conn, const struct call *call, uint32_t frames,
				      uint32_t staged)
{
	enum conn_status status = conn_peer_obstacle(conn) ?: turn_obstacle(&conn->sender, call);

	if (status)
		return status;
	if (!protocol_may_send(&conn->protocol, frames) ||
	    (uint16_t)(conn->frames_posted - conn->frames_acked) + frames > MESSAGE_FRAMES)
		return conn_waiting(conn, CONN_WAIT);
	if ((uint16_t)(conn->staged - conn->staged_acked) + staged > conn->staging_slots)
		return conn->staging_slots == CREDITS || call->staging_refused ? CONN_WAIT : CONN_NO_STAGING;
	return CONN_DONE;
}

static enum conn_status post_message(struct conn *conn, const struct iovec *parts, uint64_t size, uint32_t staged)
{
	const uint32_t count = frames_for(size);
	pyverbs_request frames[MOST_PARTS + 1];
	enum conn_status status;
	size_t taken = 0;

	for (uint32_t i = 0; i < count; i++) {
		size_t left = least(size - i * BODY_SIZE, BODY_SIZE);
		pyverbs_buffer slot = conn_buffer(conn, conn->memory->inline_frame, HEADER_SIZE + left);
		uint8_t *to;

		if (staged) {
			slot.addr = conn->staging.addr + ((conn->staged + i) & (conn->staging_slots - 1)) * SLOT_SIZE;
			slot.key = conn->staging.key;
		}
		frames[i].local = slot;
		to = (uint8_t *)(uintptr_t)slot.addr;
		protocol_header(&conn->protocol, i + 1 < count ? PART : MESSAGE, !i, to);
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
	/* A reply leaves first, if the peer cannot run out of receives meanwhile. */
	if (conn->taken.parts > protocol_spare_receives(&conn->protocol, count))
		conn_repost_taken(conn);
	status = conn_post_frames(conn, frames, count, staged);
	conn_repost_taken(conn);
	if (status == CONN_DONE)
		protocol_sent(&conn->protocol, count);
	return status;
}

/* Sends all of a small message, or none of it. The parts add up to `size`. */
enum conn_status conn_send(struct conn *conn, struct call *call, const struct iovec *parts, uint64_t size)
{
	const uint32_t frames = frames_for(size), staged = HEADER_SIZE + size <= conn->max_inline ? 0 : frames;
	enum conn_status status;

	if (!conn_lock(conn))
		return CONN_CLOSED;
	status = send_obstacle(conn, call, frames, staged) ?: post_message(conn, parts, size, staged);
	if (status != CONN_DONE) {
		conn_progress(conn);
		status = send_obstacle(conn, call, frames, staged) ?: post_message(conn, parts, size, staged);
	}
	return conn_end_step(conn, call, status);
}

enum conn_status conn_announce(struct conn *conn, struct call *call, uint64_t size)
{
	enum conn_status status;

	if (!conn_lock(conn))
		return CONN_CLOSED;
	conn_progress(conn);
	status = send_obstacle(conn, call, 1, 0) ?: protocol_announce(&conn->protocol, size) ? CONN_DONE : CONN_WAIT;
	if (status == CONN_DONE) {
		take_turn(&conn->sender, call);
		conn_flush(conn);
	}
	return conn_end_step(conn, call, status);
}

enum conn_status conn_may_offer(struct conn *conn, struct call *call, uint32_t *offers_out)
{
	enum conn_status status;

	if (!conn_lock(conn))
		return CONN_CLOSED;
	conn_progress(conn);
	*offers_out = conn->protocol.offers_out;
	status = protocol_may_offer(&conn->protocol) ? CONN_DONE : conn_waiting(conn, CONN_WAIT);
	return conn_end_step(conn, call, conn_peer_obstacle(conn) ?: status);
}

/* After conn_may_offer(). */
enum conn_status conn_offer(struct conn *conn, struct call *call, const struct piece *piece)
{
	if (!conn_lock(conn))
		return CONN_CLOSED;
	protocol_offer(&conn->protocol, piece);
	conn_flush(conn);
	return conn_end_step(conn, call, CONN_DONE);
}

/* Once every byte has been offered. COMMIT never lies in the outbox: until it has left, the call may yet withdraw. */
enum conn_status conn_commit(struct conn *conn, struct call *call)
{
	uint8_t frame[HEADER_SIZE];
	enum conn_status status;

	if (!conn_lock(conn))
		return CONN_CLOSED;
	conn_progress(conn);
	protocol_header(&conn->protocol, COMMIT, true, frame);
	status = conn_peer_obstacle(conn) ?: conn->protocol.offers_out || protocol_outgoing(&conn->protocol) ?
		 conn_waiting(conn, CONN_WAIT) : conn_post_control(conn, frame, sizeof(frame));
	if (status == CONN_DONE) {
		protocol_committed(&conn->protocol);
		conn->sender.call = NULL;
		conn_changed(conn);
	}
	return conn_end_step(conn, call, status);
}

/* Receiving */

static void describe(struct conn *conn, const struct message *message, struct first_message *first)
{
	const struct piece *piece = protocol_next_piece(&conn->protocol);

	*first = (struct first_message){
		.size = message->size, .number = message->number, .committed = message->committed,
		.started = message->committed ? message->size : conn->protocol.started,
		.fetches = message->committed ? 0 : conn->protocol.fetches, .offered = piece ? piece->length : 0,
	};
}

static void take_small(struct conn *conn, const struct message *message, char *to)
{
	for (uint32_t i = 0; i < message->parts; i++)
		to = mempcpy(to, (char *)(uintptr_t)conn->slots[message->slots[i]].addr + HEADER_SIZE,
			     least(message->size - i * BODY_SIZE, BODY_SIZE));
	conn_repost_taken(conn);
	conn->taken = *message;
	protocol_pop(&conn->protocol);
	conn_flush(conn);
}

static enum conn_status receive(struct conn *conn, struct call *call, char *to, uint64_t room, bool exact,
				struct first_message *first)
{
	const struct message *message = protocol_first(&conn->protocol);
	enum conn_status status = conn_obstacle(conn) ?: turn_obstacle(&conn->receiver, call);

	if (status)
		return status;
	if (conn_stale_fetches(conn))
		return CONN_WAIT;
	if (!message && conn->protocol.peer_closed)
		return CONN_PEER_CLOSED;
	if (conn->failure && (!message || (message->number && !message->committed)))
		return CONN_FAILED;
	if (!message)
		return conn_waiting(conn, conn->receiver.call ? CONN_WAIT : CONN_WAIT_MESSAGE);
	describe(conn, message, first);
	if (exact ? !message->number && (!to || message->size != room) : message->size > room)
		return CONN_TOO_SHORT;
	if (!message->number) {
		take_small(conn, message, to);
		return CONN_DONE;
	}
	take_turn(&conn->receiver, call);
	if (!message->committed)
		protocol_pull(&conn->protocol);
	conn_flush(conn);
	return conn_waiting(conn, CONN_LARGE);
}

/* Copies out a small message. With `exact`, `to` is NULL or was made for the size that the last call gave.
 * For a large one the call gets the turn, and goes on with conn_fetch() and conn_take_large(). */
enum conn_status conn_receive(struct conn *conn, struct call *call, char *to, uint64_t room, bool exact,
			      struct first_message *first)
{
	const struct message *message;
	enum conn_status status;

	if (!conn_lock(conn))
		return CONN_CLOSED;
	message = protocol_first(&conn->protocol);
	if (!message || message->number || conn->protocol.fetches)
		conn_progress(conn);
	status = receive(conn, call, to, room, exact, first);
	if (status == CONN_TOO_SHORT && exact) {	/* it comes straight back, so fileno() need not show it */
		pthread_mutex_unlock(&conn->lock);
		return status;
	}
	return conn_end_step(conn, call, status);
}

/* Reads the next bytes of that message, unless it has been withdrawn. */
enum conn_status conn_fetch(struct conn *conn, struct call *call, uint64_t number, const pyverbs_buffer *to)
{
	const struct piece *piece;
	enum conn_status status;

	if (!conn_lock(conn))
		return CONN_CLOSED;
	piece = protocol_next_piece(&conn->protocol);
	if (conn->closing || conn->failure || !piece || number != conn->protocol.arrivals)
		return conn_end_step(conn, call, CONN_LARGE);
	status = conn_post(conn, &(pyverbs_request){
		.wr_id = wr_id_of(WR_FETCH, 0, 0), .local = *to, .remote = { piece->addr, piece->length, piece->rkey },
		.opcode = PYVERBS_READ, .flags = PYVERBS_SIGNALED }, 1, false, NULL);
	if (status == CONN_DONE)
		protocol_begin_fetch(&conn->protocol, to->length);
	return conn_end_step(conn, call, status);
}

enum conn_status conn_take_large(struct conn *conn, struct call *call)
{
	if (!conn_lock(conn))
		return CONN_CLOSED;
	protocol_pop(&conn->protocol);
	conn_flush(conn);
	return conn_end_step(conn, call, CONN_DONE);
}

/* CONN_DONE once no read can write to memory any more. */
enum conn_status conn_fetching(struct conn *conn, struct call *call)
{
	if (!conn_lock(conn))
		return CONN_DONE;
	conn_progress(conn);
	if (!conn->protocol.fetches || conn->disconnected)
		return conn_end_step(conn, call, CONN_DONE);
	return conn_end_step(conn, call, conn->failure ? CONN_BROKEN : CONN_WAIT);
}

/* Whether that large message can still be received. */
bool conn_delivers(struct conn *conn, uint64_t number, struct first_message *first)
{
	const struct message *message;
	bool delivers;

	if (!conn_lock(conn))
		return false;
	message = protocol_first(&conn->protocol);
	delivers = message && message->number == number && !conn->closing && (message->committed || !conn->failure);
	if (delivers)
		describe(conn, message, first);
	conn_unlock(conn);
	return delivers;
}

/* Says goodbye. CONN_DONE once the peer's device has everything, or never will. */
enum conn_status conn_close(struct conn *conn, struct call *call)
{
	bool done;

	if (!conn_lock(conn))
		return CONN_DONE;
	if (!conn->closing) {
		conn->closing = true;
		protocol_close(&conn->protocol);
		conn_changed(conn);
	}
	conn_progress(conn);
	done = conn->failure || conn->protocol.peer_closed ||
	       (!protocol_outgoing(&conn->protocol) && conn->frames_acked == conn->frames_posted);
	return conn_end_step(conn, call, done ? CONN_DONE : conn_waiting(conn, CONN_WAIT));
}
