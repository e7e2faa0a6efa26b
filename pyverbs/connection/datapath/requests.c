/* The steps of one-sided requests. None of them waits. */
#include "conn.h"

static enum conn_status post_request(struct conn *conn, struct call *call, const pyverbs_request *request)
{
	const uint8_t *state = memchr(conn->requests, REQUEST_FREE, MOST_REQUESTS);
	pyverbs_request requests[2];
	enum conn_status status;
	uint32_t index;

	/* One that is done is freed when its call next runs, and no completion tells of that. */
	if (!state)
		return memchr(conn->requests, REQUEST_ABANDONED, MOST_REQUESTS) ? CONN_WAIT : CONN_WAIT_TURN;
	index = state - conn->requests;
	requests[0] = *request;
	requests->wr_id = wr_id_of(WR_REQUEST, 0, index);
	requests->flags = PYVERBS_SIGNALED;
	if (request->opcode >= PYVERBS_COMPARE_SWAP)
		requests->local = conn_buffer(conn, &conn->memory->atomics[index], sizeof(uint64_t));
	status = conn_post(conn, requests, 1, request->opcode == PYVERBS_WRITE, &call->result);
	if (status != CONN_DONE)
		return status;
	conn->requests[index] = REQUEST_PENDING;
	call->request = index + 1;
	call->holds = true;
	return CONN_WAIT;
}

/* Posts the request at the first step that finds room, and is done once that has succeeded. */
enum conn_status conn_request(struct conn *conn, struct call *call, const pyverbs_request *request, uint64_t *value)
{
	enum conn_status status;

	if (!conn_lock(conn))
		return CONN_CLOSED;
	if (!call->request) {
		status = conn_peer_obstacle(conn) ?: post_request(conn, call, request);
		if (!call->request && status != CONN_REFUSED) {
			conn_progress(conn);
			status = conn_peer_obstacle(conn) ?: post_request(conn, call, request);
		}
	} else if (conn->requests[call->request - 1] == REQUEST_DONE && !conn->stopped) {
		*value = conn->memory->atomics[call->request - 1];
		conn->requests[call->request - 1] = REQUEST_FREE;
		call->holds = false;
		call->request = 0;
		conn_changed(conn);
		status = CONN_DONE;
	} else {
		status = conn->closing || conn->failure ? conn_peer_obstacle(conn) : CONN_WAIT;
	}
	return conn_end_step(conn, call, status);
}

/* The next completion of a request that the user posted. */
enum conn_status conn_completion(struct conn *conn, struct call *call, pyverbs_wc *wc)
{
	if (!conn_lock(conn))
		return CONN_CLOSED;
	if (conn->user_wcs_head == conn->user_wcs_tail)
		conn_progress(conn);
	if (conn->user_wcs_head == conn->user_wcs_tail)
		return conn_end_step(conn, call, conn_obstacle(conn) ?: conn->failure ? CONN_FAILED : CONN_WAIT);
	*wc = conn->user_wcs[conn->user_wcs_head++ % conn->user_wcs_size];
	return conn_end_step(conn, call, CONN_DONE);
}
