/* The lock, and the traffic that every call shares: reaping completions, and posting receives and frames. */
#include "conn.h"

#include <unistd.h>

#define SIGNAL_EVERY 8
#define POLL_BATCH 8
#define MOST_BATCHES 32		/* more than the CQ holds; a peer that floods us cannot keep a call here */

/* From enum ibv_wc_status, ibv_wc_opcode and ibv_wc_flags. Soft-RoCE reports a short receive as the second. */
enum { WC_LOC_LEN_ERR = 1, WC_LOC_QP_OP_ERR = 2, WC_RECV = 1 << 7, WC_WITH_IMM = 1 << 1 };

_Static_assert(sizeof(struct conn_memory) == 26 * 4096, "it takes whole pages");

void conn_init(struct conn *conn, uint64_t max_message_size)
{
	pthread_condattr_t monotonic;

	pthread_mutex_init(&conn->lock, NULL);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&conn->changed, &monotonic);
	protocol_init(&conn->protocol, max_message_size);
	conn->staging = conn_buffer(conn, conn->memory->staging, sizeof(conn->memory->staging));
	conn->staging_slots = FEW_PARTS;
	conn->spin = conn->api->next_spin(0, FOREVER);
	conn->quiet_since = conn_now();
	conn->epoll = -1;
}

void conn_destroy(struct conn *conn)
{
	conn_release_descriptors(conn);
	if (conn->epoll >= 0)	/* in a forked child */
		close(conn->epoll);
	free(conn->user_wcs);
}

bool conn_lock(struct conn *conn)
{
	int state = conn->api->state(conn->sends);

	if (state == PYVERBS_FORKED)
		return false;
	if (pthread_mutex_trylock(&conn->lock)) {
		__atomic_fetch_add(&conn->contenders, 1, __ATOMIC_RELAXED);
		pthread_mutex_lock(&conn->lock);
		__atomic_fetch_sub(&conn->contenders, 1, __ATOMIC_RELAXED);
	}
	if (state)
		conn_check(conn, state);
	return true;
}

void conn_unlock(struct conn *conn)
{
	if (conn->epoll >= 0)
		conn_show_readiness(conn);
	pthread_mutex_unlock(&conn->lock);
}

enum conn_status conn_end_step(struct conn *conn, struct call *call, enum conn_status status)
{
	call->seen = conn->changes;
	conn_unlock(conn);
	return call->status = status;
}

void conn_changed(struct conn *conn)
{
	conn->changes++;
	if (conn->followers)
		pthread_cond_broadcast(&conn->changed);
}

void conn_fail(struct conn *conn, enum conn_failure failure)
{
	if (!conn->failure) {
		conn->failure = failure;
		conn_changed(conn);
	}
}

void conn_check(struct conn *conn, int result)
{
	if (result < 0 && !conn->failure) {
		conn->failed_result = result;
		conn_fail(conn, result == PYVERBS_DEVICE_GONE ? FAILED_DEVICE_REMOVED : FAILED_VERB);
	}
}

/* Posting */

static void repost(struct conn *conn, const uint8_t *slots, uint32_t count)
{
	pyverbs_request requests[RECEIVES_0];
	int result;

	if (conn->failure || conn->protocol.peer_closed)
		return;
	for (uint32_t i = 0; i < count; i++) {
		requests[i].wr_id = wr_id_of(WR_RECEIVE, conn->receives_posted++, slots[i]);
		requests[i].local = conn->slots[slots[i]];
	}
	result = conn->api->post(conn->receives, requests, count, NULL);
	if (result == PYVERBS_FULL)
		conn_fail(conn, FAILED_STRAY_RECEIVE);
	conn_check(conn, result);
}

/* Goes with every frame, since that may give their credits back. */
void conn_repost_taken(struct conn *conn)
{
	if (conn->taken.parts)
		repost(conn, conn->taken.slots, conn->taken.parts);
	conn->taken.parts = 0;
}

/* `requests` has room for one more. Without `refusal`, a request at fault breaks the connection. */
enum conn_status conn_post(struct conn *conn, pyverbs_request *requests, uint32_t count, bool confirm, int *refusal)
{
	int result;

	if (confirm && conn->completes_when_sent) {
		requests[count] = (pyverbs_request){ .wr_id = requests[count - 1].wr_id, .opcode = PYVERBS_READ,
						     .flags = PYVERBS_SIGNALED, .remote.key = 1 };
		requests[count++ - 1].flags &= ~PYVERBS_SIGNALED;
	}
	result = conn->api->post_all(conn->sends, requests, count);
	if (!result)
		return CONN_DONE;
	if (result == PYVERBS_FULL_UNSIGNALED)
		return CONN_FULL_UNSIGNALED;
	if (result == PYVERBS_FULL) {
		conn->sq_full = true;
		return CONN_WAIT;
	}
	if (refusal && result != PYVERBS_CLOSED && result != PYVERBS_NOT_READY) {
		*refusal = result;
		return CONN_REFUSED;
	}
	conn_check(conn, result);
	return CONN_BROKEN;
}

/* All or none. The caller has set each `local`, and taken `staged` slots for them. */
enum conn_status conn_post_frames(struct conn *conn, pyverbs_request *frames, uint32_t count, uint32_t staged)
{
	const bool last = conn->protocol.closed && conn->protocol.outbox_tail - conn->protocol.outbox_head == 1;
	const uint16_t number = conn->frames_posted + count;
	const bool signaled = staged || last || (uint16_t)(number - conn->frames_signaled) >= SIGNAL_EVERY;
	enum conn_status status;

	for (pyverbs_request *frame = frames; frame < frames + count; frame++) {	/* an initializer is slower */
		frame->wr_id = wr_id_of(WR_FRAME, conn->staged + staged, number);
		frame->opcode = PYVERBS_SEND;
		frame->flags = frame->local.length <= conn->max_inline ? PYVERBS_INLINE : 0;
		frame->remote = (pyverbs_buffer){ 0 };
		frame->operand = frame->swap = frame->imm = 0;
	}
	frames[count - 1].flags |= signaled ? PYVERBS_SIGNALED : 0;
	status = conn_post(conn, frames, count, last, NULL);
	if (status == CONN_DONE) {
		conn->frames_posted = number;
		conn->frames_signaled = signaled ? number : conn->frames_signaled;
		conn->staged += staged;
	}
	return status;
}

enum conn_status conn_post_control(struct conn *conn, const uint8_t *frame, uint32_t size)
{
	uint8_t *cell = conn->memory->control[conn->frames_posted % (sizeof(conn->memory->control) / CONTROL_SIZE)];
	pyverbs_request requests[2];

	if ((uint16_t)(conn->frames_posted - conn->frames_acked) >= MOST_FRAMES)
		return CONN_WAIT;
	conn_repost_taken(conn);
	requests->local = conn_buffer(conn, memcpy(cell, frame, size), size);
	return conn_post_frames(conn, requests, 1, 0);
}

/* Posts the protocol's outbox, as far as there is room. */
void conn_flush(struct conn *conn)
{
	const struct control_frame *frame;

	while (!conn->failure && (frame = protocol_outgoing(&conn->protocol))) {
		enum conn_status status = conn_post_control(conn, frame->bytes, frame->size);

		conn->sq_unsignaled = status == CONN_FULL_UNSIGNALED;
		if (status != CONN_DONE)
			return;
		conn->protocol.outbox_head++;
		conn_changed(conn);
	}
}

/* Reaping */

static void blame_peer(struct conn *conn, const char *what)
{
	if (!conn->failure)
		snprintf(conn->protocol.fault, sizeof(conn->protocol.fault), "%s", what);
	conn_fail(conn, FAILED_PROTOCOL);
}

static void on_frame(struct conn *conn, const pyverbs_wc *wc)
{
	const uint8_t slot = (uint8_t)wc->wr_id;
	const uint8_t *frame = (uint8_t *)(uintptr_t)conn->slots[slot].addr;
	enum frame_fate fate;

	if (conn->discarding)
		return;
	conn->discarding = true;
	if ((uint16_t)(wc->wr_id >> 16) != conn->receives_reaped++) {
		conn_fail(conn, FAILED_STRAY_POLL);
	} else if (wc->wc_flags & WC_WITH_IMM) {	/* a write with it leaves an old frame in the slot */
		blame_peer(conn, "sent immediate data");
	} else {
		fate = protocol_receive(&conn->protocol, frame, wc->byte_len, slot);
		conn->discarding = fate == FRAME_REFUSED;
		if (fate == FRAME_REFUSED)
			conn_fail(conn, FAILED_PROTOCOL);
		else if (fate == FRAME_DONE)
			repost(conn, &slot, 1);
	}
}

static void keep_for_user(struct conn *conn, const pyverbs_wc *wc)
{
	const size_t size = conn->user_wcs_size, count = conn->user_wcs_tail - conn->user_wcs_head;

	if (count == size) {
		pyverbs_wc *larger = calloc(2 * size + USER_REQUESTS, sizeof(*larger));

		if (!larger)
			return conn_fail(conn, FAILED_NO_MEMORY);
		for (size_t i = 0; i < count; i++)
			larger[i] = conn->user_wcs[(conn->user_wcs_head + i) % size];
		free(conn->user_wcs);
		conn->user_wcs = larger;
		conn->user_wcs_size = 2 * size + USER_REQUESTS;
		conn->user_wcs_head = 0;
		conn->user_wcs_tail = count;
	}
	conn->user_wcs[conn->user_wcs_tail++ % conn->user_wcs_size] = *wc;
}

static void on_failure(struct conn *conn, const pyverbs_wc *wc)
{
	if (wc->wr_id >> 32 == WR_RECEIVE && (wc->status == WC_LOC_LEN_ERR || wc->status == WC_LOC_QP_OP_ERR))
		blame_peer(conn, "sent a frame of over 4098 bytes");
	if (!conn->failure)
		conn->failed_wc = *wc;
	conn_fail(conn, FAILED_COMPLETION);
}

static void on_completion(struct conn *conn, const pyverbs_wc *wc)
{
	const uint32_t kind = wc->wr_id >> 32;
	const uint16_t low = (uint16_t)wc->wr_id;

	if (kind < WR_RECEIVE || kind > WR_REQUEST) {
		if (!wc->status && wc->opcode & WC_RECV) {
			conn->discarding = true;
			conn_fail(conn, FAILED_STRAY_RECEIVE);
		} else {
			keep_for_user(conn, wc);
		}
	}
	if (wc->status) {
		on_failure(conn, wc);
	} else if (kind == WR_RECEIVE && low < RECEIVES_0 && conn->slots[low].addr) {
		on_frame(conn, wc);
	} else if (kind == WR_FRAME) {
		conn->frames_acked = low;
		conn->staged_acked = (uint16_t)(wc->wr_id >> 16);
	} else if (kind == WR_FETCH && conn->protocol.fetches) {
		protocol_end_fetch(&conn->protocol);
	} else if (kind == WR_REQUEST && low < MOST_REQUESTS) {
		conn->requests[low] = conn->requests[low] == REQUEST_PENDING ? REQUEST_DONE : REQUEST_FREE;
	}
}

/* Goes on after a failure: the messages that came before it are still delivered. */
void conn_progress(struct conn *conn)
{
	pyverbs_wc wcs[POLL_BATCH];
	int count = POLL_BATCH;

	for (int batch = 0; !conn->stopped && count == POLL_BATCH && batch < MOST_BATCHES; batch++) {
		count = conn->api->poll(conn->cq, wcs, POLL_BATCH);
		for (int i = 0; i < count; i++)
			on_completion(conn, &wcs[i]);
		if (count > 0) {
			conn->active = conn->fired = true;
			conn_changed(conn);
		}
		conn_check(conn, count);
	}
	conn_flush(conn);
}

/* For the owner */

void conn_add_receives(struct conn *conn, const pyverbs_buffer *memory, uint32_t first)
{
	uint8_t slots[RECEIVES_0];
	uint32_t count = memory->length / SLOT_SIZE;

	if (!conn_lock(conn))
		return;
	for (uint32_t i = 0; i < count; i++) {
		slots[i] = first + i;
		conn->slots[first + i] = (pyverbs_buffer){ memory->addr + i * SLOT_SIZE, FRAME_SIZE, memory->key };
	}
	repost(conn, slots, count);
	conn_unlock(conn);
}

/* Takes CREDITS slots, unless it has them already. Frames in flight keep their old ones, and count against these. */
bool conn_add_staging(struct conn *conn, const pyverbs_buffer *memory)
{
	bool added;

	if (!conn_lock(conn))
		return false;
	added = conn->staging_slots < CREDITS && !conn->stopped;
	if (added) {
		conn->staging = *memory;
		conn->staging_slots = CREDITS;
		conn->active = true;
	}
	conn_unlock(conn);
	return added;
}

/* What has arrived is read first: it may end in CLOSE, or give a better account. */
void conn_break(struct conn *conn, enum conn_failure failure)
{
	if (!conn_lock(conn))
		return;
	if (failure == FAILED_DISCONNECTED)
		conn_progress(conn);
	conn_fail(conn, failure);
	conn_unlock(conn);
}

void conn_disconnected(struct conn *conn)
{
	if (!conn_lock(conn))
		return;
	conn_progress(conn);
	conn->disconnected = true;
	conn_changed(conn);
	conn_unlock(conn);
}

/* After this, nothing here touches the registered memory. */
void conn_stop(struct conn *conn)
{
	if (!conn_lock(conn))
		return;
	conn->closing = conn->stopped = true;
	conn_fail(conn, FAILED_ABANDONED);
	conn_changed(conn);
	conn_unlock(conn);
}

uint32_t conn_count_taken(struct conn *conn)
{
	uint32_t count;

	if (!conn_lock(conn))
		return 0;
	count = conn->protocol.offers_taken;
	conn->protocol.offers_taken = 0;
	conn_unlock(conn);
	return count;
}

/* A large message that the call had not committed is withdrawn. */
void conn_leave(struct conn *conn, struct call *call)
{
	if (!conn_lock(conn))
		return;
	if (conn->sender.call == call) {
		conn->sender.call = NULL;
		protocol_withdraw(&conn->protocol);
		conn_flush(conn);
	}
	if (conn->receiver.call == call)
		conn->receiver.call = NULL;
	if (call->request) {
		uint8_t *state = &conn->requests[call->request - 1];

		*state = *state == REQUEST_PENDING ? REQUEST_ABANDONED : REQUEST_FREE;
	}
	if (call->holds)
		conn_changed(conn);
	call->holds = false;
	call->request = 0;
	conn_unlock(conn);
}
