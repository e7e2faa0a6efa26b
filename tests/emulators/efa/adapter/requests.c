/* What a send, a read or a write does. */
#include "adapter.h"

static uint32_t local_access(const struct send_descriptor *request)
{
	return request->operation == READ ? IBV_ACCESS_LOCAL_WRITE : 0;
}

static enum status check_send(const struct efa_qp *qp, const struct send_descriptor *request)
{
	uint64_t size = 0;

	if (request->count > (request->is_inline ? INLINE_SIZE : SEND_SGES))
		return BAD_LENGTH;
	for (unsigned i = 0; !request->is_inline && i < request->count; i++) {
		if (!buffer_allows(qp->core.pd, request->buffers[i], 0))
			return INVALID_LKEY;
		size += request->buffers[i].length;
	}
	return size > LARGEST_MESSAGE ? BAD_LENGTH : OK;
}

static enum status check_rdma(const struct efa_qp *qp, const struct send_descriptor *request)
{
	if (qp->core.type == IBV_QPT_UD || request->operation > WRITE || request->is_inline ||
	    lacks(request->operation == READ ? "read" : "write"))
		return UNSUPPORTED_OP;
	if (request->count != 1 || !buffer_allows(qp->core.pd, request->local, local_access(request)))
		return INVALID_LKEY;
	return request->local.length > LARGEST_RDMA || request->local.length != request->remote.length ? BAD_LENGTH : OK;
}

/* The faults that show before anything is sent. Memory can go while a request is in flight, so each step asks. */
enum status check_request(struct flight *flight)
{
	if (!flight->peer)
		return INVALID_AH;
	return (flight->descriptor.operation == SEND ? check_send : check_rdma)(flight->qp, &flight->descriptor);
}

static struct efa_qp *responder_of(const struct flight *flight)
{
	struct efa_qp *qp = flight->descriptor.qpn < MOST_QPS ? qps[flight->descriptor.qpn] : NULL;

	if (!qp || qp->core.object.process->gone || qp->core.type != flight->qp->core.type)
		return NULL;
	enum ibv_qp_state state = qp->core.attr.qp_state;
	return state >= IBV_QPS_RTR && state != IBV_QPS_ERR && qp->core.attr.qkey == flight->descriptor.qkey ? qp : NULL;
}

static enum status send_message(const struct flight *flight, struct efa_qp *responder)
{
	const struct send_descriptor *request = &flight->descriptor;
	uint8_t packet[LARGEST_MESSAGE];
	size_t size = 0;

	if (request->is_inline)
		return receive(responder, flight, request->bytes, request->count);
	for (const struct buffer *buffer = request->buffers; buffer < request->buffers + request->count; buffer++) {
		if (!buffer_read(*buffer, 0, packet + size, buffer->length))
			return INVALID_LKEY;
		size += buffer->length;
	}
	return receive(responder, flight, packet, size);
}

static enum status move_fragment(const struct send_descriptor *request, unsigned fragment)
{
	static char chunk[256 * 1024];
	bool reads = request->operation == READ;
	size_t packets = (request->local.length + LARGEST_MESSAGE - 1) / LARGEST_MESSAGE;
	size_t share = (packets + FRAGMENTS - 1) / FRAGMENTS * LARGEST_MESSAGE;
	size_t end = MIN((fragment + 1) * share, request->local.length);

	for (size_t at = fragment * share; at < end; at += sizeof(chunk)) {
		size_t size = MIN(end - at, sizeof(chunk));

		if (!buffer_read(reads ? request->remote : request->local, at, chunk, size))
			return reads ? REMOTE_BAD_ADDRESS : INVALID_LKEY;
		if (!buffer_write(reads ? request->local : request->remote, at, chunk, size))
			return reads ? INVALID_LKEY : REMOTE_BAD_ADDRESS;
	}
	return OK;
}

static enum status access_memory(const struct flight *flight, struct efa_qp *responder, unsigned fragment)
{
	const struct send_descriptor *request = &flight->descriptor;
	bool notifies = request->operation == WRITE && request->has_immediate;

	if (!peer_with_gid(responder->core.pd, &port.gids[0].gid))
		return REMOTE_UNKNOWN_PEER;
	if (notifies && responder->takes_unsolicited_writes != flight->qp->takes_unsolicited_writes)
		return REMOTE_FEATURE_MISMATCH;
	if (!buffer_allows(responder->core.pd, request->remote,
			   request->operation == READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE))
		return REMOTE_BAD_ADDRESS;
	enum status status = move_fragment(request, fragment);
	bool last = flight->fragments == 1 << fragment;
	return status == OK && notifies && last ? receive(responder, flight, NULL, request->remote.length) : status;
}

/* Delivers a send, or one fragment of an RDMA operation, and returns what SRD would hear of it. */
enum status transmit(struct flight *flight, unsigned fragment)
{
	struct efa_qp *responder = responder_of(flight);

	if (port_gid_index(flight->peer->gid, IBV_GID_TYPE_IB) < 0)
		return UNREACHABLE_REMOTE;
	if (!responder)
		return REMOTE_BAD_DEST_QPN;
	return flight->descriptor.operation == SEND ? send_message(flight, responder) :
						      access_memory(flight, responder, fragment);
}
