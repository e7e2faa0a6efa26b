/* Receive queues. */
#include "adapter.h"

enum { GRH = 40 };	/* UD leaves room for one, and writes nothing there */

struct posted_receive {
	uint16_t id;
	unsigned count;
	struct buffer buffers[RECEIVE_SGES];
};

static struct posted_receive take(struct work_queue *queue)
{
	const struct receive_descriptor *ring = queue->ring.memory;
	struct posted_receive taken = { 0 };
	struct receive_descriptor next;

	do {
		next = ring[queue->taken++ % queue->size];
		if (next.first)	/* the others have 0 */
			taken.id = next.id;
		taken.buffers[taken.count++] = (struct buffer){ next.length, next.key, next.address };
	} while (!next.last && taken.count < RECEIVE_SGES && posted(queue));
	return taken;
}

static enum status scatter(struct efa_qp *qp, const struct posted_receive *into, size_t skip, const void *data,
			   size_t size)
{
	size_t room = 0;

	for (unsigned i = 0; i < into->count; i++)
		room += into->buffers[i].length;
	if (room < skip + size)
		return BAD_LENGTH;
	for (const struct buffer *buffer = into->buffers; size; buffer++) {
		size_t skipped = MIN(skip, buffer->length), taken = MIN(size, buffer->length - skipped);

		if (!buffer_allows(qp->core.pd, *buffer, IBV_ACCESS_LOCAL_WRITE) ||
		    !buffer_write(*buffer, skipped, data, taken))
			return INVALID_LKEY;
		skip -= skipped;
		data += taken;
		size -= taken;
	}
	return OK;
}

/* Takes a send with its `data`, or the immediate data of a write. Returns what the requester is told. */
enum status receive(struct efa_qp *qp, const struct flight *flight, const void *data, size_t size)
{
	const struct send_descriptor *request = &flight->descriptor;
	const struct peer *peer = peer_with_gid(qp->core.pd, &port.gids[0].gid);
	size_t skip = qp->core.type == IBV_QPT_UD ? GRH : 0;
	struct completion completion = {
		.queue = RECEIVE_QUEUE, .operation = request->operation, .qpn = qp->number, .length = skip + size,
		.ah = peer ? peer->number : NO_AH, .source_qpn = flight->qp->number,
		.has_immediate = request->has_immediate, .immediate = request->immediate,
		.unsolicited = request->operation == WRITE && qp->takes_unsolicited_writes,
	};

	if (request->operation == WRITE)
		completion.length_high = size >> 16;
	else if (!peer && ((struct efa_cq *)qp->core.recv_cq)->reports_gid)
		memcpy(completion.source_gid, &port.gids[0].gid, sizeof(completion.source_gid));
	if (!completion.unsolicited) {
		if (!posted(&qp->receives))
			return REMOTE_RNR;
		struct posted_receive into = take(&qp->receives);
		completion.id = into.id;
		if (request->operation == SEND)
			completion.status = scatter(qp, &into, skip, data, size);
	}
	complete(qp->core.recv_cq, completion);
	if (completion.status == INVALID_LKEY)
		qp->core.attr.qp_state = IBV_QPS_ERR;
	return completion.status == OK ? OK : completion.status == BAD_LENGTH ? REMOTE_BAD_LENGTH : REMOTE_ABORT;
}

bool flush_receives(struct efa_qp *qp)
{
	bool any = posted(&qp->receives);

	while (posted(&qp->receives))
		complete(qp->core.recv_cq, (struct completion){
			.id = take(&qp->receives).id, .status = FLUSHED, .queue = RECEIVE_QUEUE, .qpn = qp->number,
		});
	return any;
}
