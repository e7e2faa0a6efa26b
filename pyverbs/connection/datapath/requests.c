/* The steps of one-sided requests. None of them waits. */
#include "link.h"

static enum link_status post_request(struct link *link, struct call *call, const pyverbs_request *request)
{
	const uint8_t *state = memchr(link->requests, REQUEST_FREE, MOST_REQUESTS);
	pyverbs_request requests[2];
	enum link_status status;
	uint32_t index;

	/* One that is done is freed when its call next runs, and no completion tells of that. */
	if (!state)
		return memchr(link->requests, REQUEST_ABANDONED, MOST_REQUESTS) ? LINK_WAIT : LINK_WAIT_TURN;
	index = state - link->requests;
	requests[0] = *request;
	requests->wr_id = wr_id_of(WR_REQUEST, 0, index);
	requests->flags = PYVERBS_SIGNALED;
	if (request->opcode >= PYVERBS_COMPARE_SWAP)
		requests->local = link_buffer(link, &link->memory->atomics[index], sizeof(uint64_t));
	status = link_post(link, requests, 1, request->opcode == PYVERBS_WRITE, &call->result);
	if (status != LINK_DONE)
		return status;
	link->requests[index] = REQUEST_PENDING;
	call->request = index + 1;
	call->holds = true;
	return LINK_WAIT;
}

/* Posts the request at the first step that finds room, and is done once that has succeeded. */
enum link_status link_request(struct link *link, struct call *call, const pyverbs_request *request, uint64_t *value)
{
	enum link_status status;

	if (!link_lock(link))
		return LINK_CLOSED;
	if (!call->request) {
		status = link_peer_obstacle(link) ?: post_request(link, call, request);
		if (!call->request && status != LINK_REFUSED) {
			link_progress(link);
			status = link_peer_obstacle(link) ?: post_request(link, call, request);
		}
	} else if (link->requests[call->request - 1] == REQUEST_DONE && !link->stopped) {
		*value = link->memory->atomics[call->request - 1];
		link->requests[call->request - 1] = REQUEST_FREE;
		call->holds = false;
		call->request = 0;
		link_changed(link);
		status = LINK_DONE;
	} else {
		status = link->closing || link->failure ? link_peer_obstacle(link) : LINK_WAIT;
	}
	return link_end_step(link, call, status);
}

/* The next completion of a request that the user posted. */
enum link_status link_completion(struct link *link, struct call *call, pyverbs_wc *wc)
{
	if (!link_lock(link))
		return LINK_CLOSED;
	if (link->user_wcs_head == link->user_wcs_tail)
		link_progress(link);
	if (link->user_wcs_head == link->user_wcs_tail)
		return link_end_step(link, call, link_obstacle(link) ?: link->failure ? LINK_FAILED : LINK_WAIT);
	*wc = link->user_wcs[link->user_wcs_head++ % link->user_wcs_size];
	return link_end_step(link, call, LINK_DONE);
}
