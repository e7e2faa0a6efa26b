/* Putting packets into a ring and taking them out, trusting nothing that the ring says.
 *
 * A side stores its position and then loads the other's flag; a sleeper stores its flag and then
 * loads the position. Both are sequentially consistent, so no wake-up is lost. */
#include <sched.h>
#include <sys/socket.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "transport/transport.h"

#define WARM_BYTES (64u << 10)
#define STREAM_FROM (16u << 10)
#define SLOW_BYTES_PER_NS 8
#define STREAMS 128

void ring_doorbell(struct link *link)
{
	send(link->watch.fd, "", 1, MSG_NOSIGNAL);
}

static void wake_peer(struct link *link)
{
	if (link->out->reader_asleep && atomic_exchange(&link->out->reader_asleep, false))
		ring_doorbell(link);
}

static bool has_room(struct link *link, uint32_t span)
{
	uint32_t used = link->head - (link->known_tail = link->out->tail);

	self.peer_cpu = LOAD_RELAXED(link->out->reader_cpu);
	if (used > RING_BYTES)
		link_break(link);
	return used <= RING_BYTES - span;
}

/* Small packets keep to the start of the ring, so the rest costs them neither memory nor cache. */
static void wrap_early(struct link *link, uint32_t span)
{
	uint32_t at = link->head % RING_BYTES;

	if (span < PORT_MTU && at >= WARM_BYTES && at % PORT_MTU < span && has_room(link, RING_BYTES - WARM_BYTES / 2)) {
		link->out->data[at + offsetof(struct packet, op)] = OP_WRAP;
		link->head += RING_BYTES - at;
		link->unannounced = true;
	}
}

/* Returns where the payload goes, or NULL if the ring is full. */
void *ring_reserve(struct link *link, uint32_t payload)
{
	uint32_t span = packet_span(payload);

	if (link->broken)
		return NULL;
	wrap_early(link, span);
	if (link->head - link->known_tail > RING_BYTES - span && !has_room(link, span)) {
		if (link->blocked)
			return NULL;
		link->out->writer_blocked = link->blocked = true;
		if (!has_room(link, span))
			return NULL;
	}
	/* A small packet that fits must not cancel the wake-up that a large one is waiting for. */
	if (link->blocked && link->head - link->known_tail <= RING_BYTES - 2 * packet_span(MAX_PAYLOAD))
		link->out->writer_blocked = link->blocked = false;
	return link->out->data + link->head % RING_BYTES + sizeof(struct packet);
}

static void copy_past_cache(void *to, const void *from, size_t size)
{
	size_t done = 0;

#ifdef __SSE2__
	for (; (uintptr_t)to % 16 == 0 && done + 16 <= size; done += 16)
		_mm_stream_si128((__m128i *)to + done / 16, _mm_loadu_si128((const __m128i *)from + done / 16));
	_mm_sfence();
#endif
	memcpy((char *)to + done, (const char *)from + done, size - done);
}

/* Between cores that share no cache, taking each line back from the reader is several times slower than a trip
 * through memory. Threads move, so a slow copy sends only the next few that way. */
__attribute__((noinline)) static void fill_large(void *payload, const void *data, size_t size)
{
	static unsigned streams_left;

	if (self.peer_cpu == sched_getcpu()) {
		memcpy(payload, data, size);
	} else if (streams_left) {
		streams_left--;
		copy_past_cache(payload, data, size);
	} else {
		int64_t start = now_ns();

		memcpy(payload, data, size);
		if ((size_t)(now_ns() - start) * SLOW_BYTES_PER_NS > size)
			streams_left = STREAMS;
	}
}

void ring_fill(void *payload, const void *data, size_t size)
{
	if (size < STREAM_FROM)
		memcpy(payload, data, size);
	else
		fill_large(payload, data, size);
}

/* The reader may not see the packet before ring_announce(). */
void ring_commit(struct link *link, const struct packet *packet)
{
	memcpy(link->out->data + link->head % RING_BYTES, packet, sizeof(*packet));
	link->head += packet_span(packet->size);
	link->unannounced = true;
	/* A head start for the reader. Only ring_announce() waits for the stores to drain, and is sure to wake it. */
	if (packet->size >= PORT_MTU) {
		atomic_store_explicit(&link->out->head, link->head, memory_order_release);
		wake_peer(link);
	}
}

void ring_announce(struct link *link)
{
	if (!link->unannounced)
		return;
	link->unannounced = false;
	STORE_RELAXED(link->out->writer_cpu, sched_getcpu());
	link->out->head = link->head;
	wake_peer(link);
}

static inline void move_tail(struct link *link, uint32_t tail)
{
	STORE_RELAXED(link->tail, tail);
	STORE_RELAXED(link->in->reader_cpu, sched_getcpu());
	self.peer_cpu = LOAD_RELAXED(link->in->writer_cpu);
	link->in->tail = tail;
	if (link->in->writer_blocked)
		wake_peer(link);
}

/* Copies out the next header and returns its payload, or NULL if there is none. */
const void *ring_peek(struct link *link, struct packet *packet)
{
	uint32_t tail = LOAD_RELAXED(link->tail), filled = link->in->head - tail;
	const uint8_t *at = link->in->data + tail % RING_BYTES;

	if (!filled || link->broken)
		return NULL;
	memcpy(packet, at, sizeof(*packet));
	/* Keeps the compiler from reading the shared bytes again in place of the copy. */
	__asm__ volatile("" : : "r"(packet) : "memory");
	if (packet->op == OP_WRAP && tail % RING_BYTES) {
		move_tail(link, tail + RING_BYTES - tail % RING_BYTES);
		return ring_peek(link, packet);
	}
	if (filled > RING_BYTES || packet->size > MAX_PAYLOAD || packet_span(packet->size) > filled) {
		link_break(link);
		return NULL;
	}
	return at + sizeof(*packet);
}

void ring_consume(struct link *link, const struct packet *packet)
{
	move_tail(link, LOAD_RELAXED(link->tail) + packet_span(packet->size));
}
