/*
 * Requests in flight. SRD sprays packets over many paths, so each step is taken by a request picked at random: a packet
 * arrives, or the acknowledgment that completes it. Some requests sit out a run, and later ones overtake them.
 */
#include "adapter.h"

enum { ONE_LATE_IN = 16, RNR_PAUSE = MILLISECOND, UNREACHABLE_AFTER = 500 * MILLISECOND };

static struct flight *flights;
static size_t flight_count, flight_room;
static bool in_order;

void adapter_power_on(void)
{
	long seed = atol(getenv("MOCK_SEED") ?: "1");

	in_order = !seed;
	srand48(seed);
}

static size_t pick(size_t choices)
{
	return in_order ? 0 : lrand48() % choices;
}

static bool is_local_fault(enum status status)
{
	return status >= QP_INTERNAL_ERROR && status <= BAD_LENGTH;
}

static void end(struct flight *flight, enum status status)
{
	flight->ended = true;
	flight->status = status;
	flight->not_before = 0;
}

static bool is_broken(const struct efa_qp *qp)
{
	return qp->core.attr.qp_state == IBV_QPS_ERR || qp->core.attr.qp_state == IBV_QPS_SQE;
}

static void take_requests(struct efa_qp *qp)
{
	for (uint16_t count = posted(&qp->sends); count; count--) {
		const struct send_descriptor *ring = qp->sends.ring.memory;
		struct send_descriptor request = ring[qp->sends.taken++ % qp->sends.size];
		struct peer *peer = request.ah == NO_AH ? NULL : peers[request.ah];
		bool whole = request.operation == SEND || request.remote.length <= LARGEST_MESSAGE;

		if (flight_count == flight_room &&
		    !(flights = reallocarray(flights, flight_room = 2 * flight_room + 64, sizeof(*flights))))
			panic("reallocarray");
		flights[flight_count++] = (struct flight){
			.qp = qp, .peer = peer && peer->pd == qp->core.pd ? peer : NULL, .descriptor = request,
			.fragments = whole ? 1 : (1 << FRAGMENTS) - 1, .rnr_retries = qp->core.attr.rnr_retry,
		};
	}
}

static void send_packet(struct flight *flight)
{
	unsigned fragment = pick(FRAGMENTS);

	while (!(flight->fragments >> fragment & 1))
		fragment = (fragment + 1) % FRAGMENTS;
	enum status status = check_request(flight) ?: transmit(flight, fragment);

	if (is_local_fault(status)) {	/* as on UD, only a fault of its own stops the send queue */
		if (!is_broken(flight->qp))
			flight->qp->core.attr.qp_state = IBV_QPS_SQE;
		end(flight, status);
	} else if (flight->qp->core.type == IBV_QPT_UD) {
		end(flight, OK);
	} else if (status == REMOTE_RNR && flight->rnr_retries) {
		flight->rnr_retries -= flight->rnr_retries != RETRY_FOR_EVER;
		flight->not_before = now(CLOCK_MONOTONIC) + RNR_PAUSE;
	} else if (status == UNREACHABLE_REMOTE && !flight->not_before) {
		flight->not_before = now(CLOCK_MONOTONIC) + UNREACHABLE_AFTER;
	} else if (status != OK || !(flight->fragments &= ~(1 << fragment))) {
		end(flight, status);
	}
}

/* Takes one step. Returns whether the request has no more to take in this run. */
static bool advance(struct flight *flight, uint64_t time)
{
	struct efa_qp *qp = flight->qp;

	if (is_broken(qp) && !flight->ended)
		end(flight, FLUSHED);
	if (flight->not_before > time)
		return true;
	/* A process that steps the adapter itself counts on one step being enough. */
	if (!in_order && !flight->was_late && !qp->core.object.process->manual && !is_broken(qp) && !pick(ONE_LATE_IN))
		return flight->was_late = true;
	if (!flight->ended) {
		send_packet(flight);
		return false;
	}
	complete(qp->core.send_cq, (struct completion){
		.id = flight->descriptor.id, .status = flight->status, .queue = SEND_QUEUE,
		.operation = flight->descriptor.operation, .qpn = qp->number,
	});
	flight->qp = NULL;
	return true;
}

static void drop_flights_of(const struct efa_qp *qp)
{
	size_t kept = 0;

	for (size_t i = 0; i < flight_count; i++)
		if (flights[i].qp != qp)
			flights[kept++] = flights[i];
	flight_count = kept;
}

static void deliver(void)
{
	uint64_t time = now(CLOCK_MONOTONIC);

	for (size_t settled = 0; settled < flight_count;) {
		struct flight *next = &flights[settled + pick(flight_count - settled)];

		if (advance(next, time)) {
			struct flight done = *next;

			*next = flights[settled];
			flights[settled++] = done;
		}
	}
	drop_flights_of(NULL);
}

bool adapter_run(struct process *process)
{
	for (int i = 0; i < MOST_QPS; i++) {
		struct efa_qp *qp = qps[i];

		if (qp && qp->core.object.process == process && (qp->core.attr.qp_state == IBV_QPS_RTS || is_broken(qp)))
			take_requests(qp);
	}
	bool busy = flight_count;

	deliver();
	for (int i = 0; i < MOST_QPS; i++)
		if (qps[i] && qps[i]->core.attr.qp_state == IBV_QPS_ERR)
			busy |= flush_receives(qps[i]);
	for (int i = 0; i < MOST_CQS; i++)
		if (cqs[i])
			check_arming(cqs[i]);
	return busy;
}

/* Destroying or resetting a QP cancels its requests, with no completions. */
void adapter_forget_qp(struct efa_qp *qp)
{
	drop_flights_of(qp);
}

void adapter_forget_peer(struct peer *peer)
{
	for (struct flight *flight = flights; flight < flights + flight_count; flight++) {
		if (flight->peer != peer)
			continue;
		flight->peer = NULL;
		if (!flight->ended)
			end(flight, FLUSHED);
	}
}
