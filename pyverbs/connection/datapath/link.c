/* The lock, and the traffic that every call shares: reaping completions, and posting receives and frames. */
#include "link.h"

#include <unistd.h>

#define SIGNAL_EVERY 8
#define POLL_BATCH 8
#define MOST_BATCHES 32		/* more than the CQ holds; a peer that floods us cannot keep a call here */

/* From enum ibv_wc_status, ibv_wc_opcode and ibv_wc_flags. Soft-RoCE reports a short receive as the second. */
enum { WC_LOC_LEN_ERR = 1, WC_LOC_QP_OP_ERR = 2, WC_RECV = 1 << 7, WC_WITH_IMM = 1 << 1 };

_Static_assert(sizeof(struct link_memory) == 26 * 4096, "it takes whole pages");

void link_init(struct link *link, uint64_t max_message_size)
{
	pthread_condattr_t monotonic;

	pthread_mutex_init(&link->lock, NULL);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&link->changed, &monotonic);
	protocol_init(&link->protocol, max_message_size);
	link->staging = link_buffer(link, link->memory->staging, sizeof(link->memory->staging));
	link->staging_slots = FEW_PARTS;
	link->spin = link->api->next_spin(0, FOREVER);
	link->quiet_since = link_now();
	link->epoll = -1;
}

void link_destroy(struct link *link)
{
	link_release_descriptors(link);
	if (link->epoll >= 0)	/* in a forked child */
		close(link->epoll);
	free(link->user_wcs);
}

bool link_lock(struct link *link)
{
	int state = link->api->state(link->sends);

	if (state == PYVERBS_FORKED)
		return false;
	if (pthread_mutex_trylock(&link->lock)) {
		__atomic_fetch_add(&link->contenders, 1, __ATOMIC_RELAXED);
		pthread_mutex_lock(&link->lock);
		__atomic_fetch_sub(&link->contenders, 1, __ATOMIC_RELAXED);
	}
	if (state)
		link_check(link, state);
	return true;
}

void link_unlock(struct link *link)
{
	if (link->epoll >= 0)
		link_show_readiness(link);
	pthread_mutex_unlock(&link->lock);
}

enum link_status link_end_step(struct link *link, struct call *call, enum link_status status)
{
	call->seen = link->changes;
	link_unlock(link);
	return call->status = status;
}

void link_changed(struct link *link)
{
	link->changes++;
	if (link->followers)
		pthread_cond_broadcast(&link->changed);
}

void link_fail(struct link *link, enum link_failure failure)
{
	if (!link->failure) {
		link->failure = failure;
		link_changed(link);
	}
}

void link_check(struct link *link, int result)
{
	if (result < 0 && !link->failure) {
		link->failed_result = result;
		link_fail(link, result == PYVERBS_DEVICE_GONE ? FAILED_DEVICE_REMOVED : FAILED_VERB);
	}
}

/* Posting */

void link_repost(struct link *link, const uint8_t *slots, uint32_t count)
{
	pyverbs_request requests[RECEIVES_0];
	int result;

	if (link->failure || link->protocol.peer_closed)
		return;
	for (uint32_t i = 0; i < count; i++) {
		requests[i].wr_id = wr_id_of(WR_RECEIVE, link->receives_posted++, slots[i]);
		requests[i].local = link->slots[slots[i]];
	}
	result = link->api->post(link->receives, requests, count, NULL);
	if (result == PYVERBS_FULL)
		link_fail(link, FAILED_STRAY_RECEIVE);
	link_check(link, result);
}

/* `requests` has room for one more. Without `refusal`, a request at fault breaks the link. */
enum link_status link_post(struct link *link, pyverbs_request *requests, uint32_t count, bool confirm, int *refusal)
{
	int result;

	if (confirm && link->confirms) {
		requests[count] = (pyverbs_request){ .wr_id = requests[count - 1].wr_id, .opcode = PYVERBS_READ,
						     .flags = PYVERBS_SIGNALED, .remote.key = 1 };
		requests[count++ - 1].flags &= ~PYVERBS_SIGNALED;
	}
	result = link->api->post_all(link->sends, requests, count);
	if (!result)
		return LINK_DONE;
	if (result == PYVERBS_FULL_UNSIGNALED)
		return LINK_JAMMED;
	if (result == PYVERBS_FULL) {
		link->crowded = true;
		return LINK_WAIT;
	}
	if (refusal && result != PYVERBS_CLOSED && result != PYVERBS_NOT_READY) {
		*refusal = result;
		return LINK_REFUSED;
	}
	link_check(link, result);
	return LINK_BROKEN;
}

/* All or none. The caller has set each `local`, and taken `staged` slots for them. */
enum link_status link_post_frames(struct link *link, pyverbs_request *frames, uint32_t count, uint32_t staged)
{
	const bool last = link->protocol.closed && link->protocol.outbox_tail - link->protocol.outbox_head == 1;
	const uint16_t number = link->frames_posted + count;
	const bool signaled = staged || last || (uint16_t)(number - link->frames_signaled) >= SIGNAL_EVERY;
	enum link_status status;

	for (uint32_t i = 0; i < count; i++)
		frames[i] = (pyverbs_request){
			.wr_id = wr_id_of(WR_FRAME, link->staged + staged, number), .local = frames[i].local,
			.opcode = PYVERBS_SEND,
			.flags = frames[i].local.length <= link->max_inline ? PYVERBS_INLINE : 0,
		};
	frames[count - 1].flags |= signaled ? PYVERBS_SIGNALED : 0;
	status = link_post(link, frames, count, last, NULL);
	if (status == LINK_DONE) {
		link->frames_posted = number;
		link->frames_signaled = signaled ? number : link->frames_signaled;
		link->staged += staged;
	}
	return status;
}

enum link_status link_post_control(struct link *link, const uint8_t *frame, uint32_t size)
{
	uint8_t *cell = link->memory->control[link->frames_posted % (sizeof(link->memory->control) / CONTROL_SIZE)];
	pyverbs_request requests[2];

	if ((uint16_t)(link->frames_posted - link->frames_acked) >= MOST_FRAMES)
		return LINK_WAIT;
	requests->local = link_buffer(link, memcpy(cell, frame, size), size);
	return link_post_frames(link, requests, 1, 0);
}

/* Posts the protocol's outbox, as far as there is room. */
void link_flush(struct link *link)
{
	const struct control_frame *frame;

	while (!link->failure && (frame = protocol_outgoing(&link->protocol))) {
		enum link_status status = link_post_control(link, frame->bytes, frame->size);

		link->jammed = status == LINK_JAMMED;
		if (status != LINK_DONE)
			return;
		link->protocol.outbox_head++;
		link_changed(link);
	}
}

/* Reaping */

static void blame_peer(struct link *link, const char *what)
{
	if (!link->failure)
		snprintf(link->protocol.fault, sizeof(link->protocol.fault), "%s", what);
	link_fail(link, FAILED_PROTOCOL);
}

static void on_frame(struct link *link, const pyverbs_wc *wc)
{
	const uint8_t slot = (uint8_t)wc->wr_id;
	const uint8_t *frame = (uint8_t *)(uintptr_t)link->slots[slot].addr;
	enum frame_fate fate;

	if (link->deaf)
		return;
	link->deaf = true;
	if ((uint16_t)(wc->wr_id >> 16) != link->receives_reaped++) {
		link_fail(link, FAILED_STRAY_POLL);
	} else if (wc->wc_flags & WC_WITH_IMM) {	/* a write with it leaves an old frame in the slot */
		blame_peer(link, "sent immediate data");
	} else {
		fate = protocol_receive(&link->protocol, frame, wc->byte_len, slot);
		link->deaf = fate == FRAME_REFUSED;
		if (fate == FRAME_REFUSED)
			link_fail(link, FAILED_PROTOCOL);
		else if (fate == FRAME_DONE)
			link_repost(link, &slot, 1);
	}
}

static void keep_for_user(struct link *link, const pyverbs_wc *wc)
{
	const size_t size = link->user_wcs_size, count = link->user_wcs_tail - link->user_wcs_head;

	if (count == size) {
		pyverbs_wc *larger = calloc(2 * size + USER_REQUESTS, sizeof(*larger));

		if (!larger)
			return link_fail(link, FAILED_NO_MEMORY);
		for (size_t i = 0; i < count; i++)
			larger[i] = link->user_wcs[(link->user_wcs_head + i) % size];
		free(link->user_wcs);
		link->user_wcs = larger;
		link->user_wcs_size = 2 * size + USER_REQUESTS;
		link->user_wcs_head = 0;
		link->user_wcs_tail = count;
	}
	link->user_wcs[link->user_wcs_tail++ % link->user_wcs_size] = *wc;
}

static void on_failure(struct link *link, const pyverbs_wc *wc)
{
	if (wc->wr_id >> 32 == WR_RECEIVE && (wc->status == WC_LOC_LEN_ERR || wc->status == WC_LOC_QP_OP_ERR))
		blame_peer(link, "sent a frame of over 4098 bytes");
	if (!link->failure)
		link->failed_wc = *wc;
	link_fail(link, FAILED_COMPLETION);
}

static void on_completion(struct link *link, const pyverbs_wc *wc)
{
	const uint32_t kind = wc->wr_id >> 32;
	const uint16_t low = (uint16_t)wc->wr_id;

	if (kind < WR_RECEIVE || kind > WR_REQUEST) {
		if (!wc->status && wc->opcode & WC_RECV) {
			link->deaf = true;
			link_fail(link, FAILED_STRAY_RECEIVE);
		} else {
			keep_for_user(link, wc);
		}
	}
	if (wc->status) {
		on_failure(link, wc);
	} else if (kind == WR_RECEIVE && low < RECEIVES_0 && link->slots[low].addr) {
		on_frame(link, wc);
	} else if (kind == WR_FRAME) {
		link->frames_acked = low;
		link->staged_acked = (uint16_t)(wc->wr_id >> 16);
	} else if (kind == WR_FETCH && link->protocol.fetches) {
		protocol_end_fetch(&link->protocol);
	} else if (kind == WR_REQUEST && low < MOST_REQUESTS) {
		link->requests[low] = link->requests[low] == REQUEST_PENDING ? REQUEST_DONE : REQUEST_FREE;
	}
}

/* Goes on after a failure: the messages that came before it are still delivered. */
void link_progress(struct link *link)
{
	pyverbs_wc wcs[POLL_BATCH];
	int count = POLL_BATCH;

	for (int batch = 0; !link->stopped && count == POLL_BATCH && batch < MOST_BATCHES; batch++) {
		count = link->api->poll(link->cq, wcs, POLL_BATCH);
		for (int i = 0; i < count; i++)
			on_completion(link, &wcs[i]);
		if (count > 0) {
			link->heard = link->fired = true;
			link_changed(link);
		}
		link_check(link, count);
	}
	link_flush(link);
}

/* For the owner */

void link_add_receives(struct link *link, const pyverbs_buffer *memory, uint32_t first)
{
	uint8_t slots[RECEIVES_0];
	uint32_t count = memory->length / SLOT_SIZE;

	if (!link_lock(link))
		return;
	for (uint32_t i = 0; i < count; i++) {
		slots[i] = first + i;
		link->slots[first + i] = (pyverbs_buffer){ memory->addr + i * SLOT_SIZE, FRAME_SIZE, memory->key };
	}
	link_repost(link, slots, count);
	link_unlock(link);
}

/* Takes CREDITS slots, unless it has them already. Frames in flight keep their old ones, and count against these. */
bool link_add_staging(struct link *link, const pyverbs_buffer *memory)
{
	bool added;

	if (!link_lock(link))
		return false;
	added = link->staging_slots < CREDITS && !link->stopped;
	if (added) {
		link->staging = *memory;
		link->staging_slots = CREDITS;
		link->heard = true;
	}
	link_unlock(link);
	return added;
}

/* What has arrived is read first: it may end in CLOSE, or give a better account. */
void link_break(struct link *link, enum link_failure failure)
{
	if (!link_lock(link))
		return;
	if (failure == FAILED_DISCONNECTED)
		link_progress(link);
	link_fail(link, failure);
	link_unlock(link);
}

void link_disconnected(struct link *link)
{
	if (!link_lock(link))
		return;
	link_progress(link);
	link->disconnected = true;
	link_changed(link);
	link_unlock(link);
}

/* After this, nothing here touches the registered memory. */
void link_stop(struct link *link)
{
	if (!link_lock(link))
		return;
	link->closing = link->stopped = true;
	link_fail(link, FAILED_ABANDONED);
	link_changed(link);
	link_unlock(link);
}

uint32_t link_take_returned(struct link *link)
{
	uint32_t count;

	if (!link_lock(link))
		return 0;
	count = link->protocol.returned;
	link->protocol.returned = 0;
	link_unlock(link);
	return count;
}

/* A large message that the call had not committed is withdrawn. */
void link_leave(struct link *link, struct call *call)
{
	if (!link_lock(link))
		return;
	if (link->sender.call == call) {
		link->sender.call = NULL;
		protocol_withdraw(&link->protocol);
		link_flush(link);
	}
	if (link->receiver.call == call)
		link->receiver.call = NULL;
	if (call->request) {
		uint8_t *state = &link->requests[call->request - 1];

		*state = *state == REQUEST_PENDING ? REQUEST_ABANDONED : REQUEST_FREE;
	}
	if (call->holds)
		link_changed(link);
	call->holds = false;
	call->request = 0;
	link_unlock(link);
}
