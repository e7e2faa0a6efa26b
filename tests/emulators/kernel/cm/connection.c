/* The exchanges of ib_cm: REQ, REP and RTU to connect, REJ to refuse, DREQ and DREP to part, and SIDR for UD. */
#include "cm.h"

/* The private data that each message has room for. Over IP, a request's begins with a header of the CM's own. */
enum { REQ_DATA = 92, REP_DATA = 196, REJ_DATA = 148, SIDR_REQ_DATA = 216, SIDR_REP_DATA = 136, IP_HEADER = 36 };
enum { REJ_TIMEOUT = 4, REJ_INVALID_SERVICE_ID = 8, REJ_CONSUMER = 28, REJ_VENDOR_OPTION = 35 };
enum { SIDR_SUCCESS, SIDR_UNSUPPORTED, SIDR_REJECT };
enum { RESPONSE_TIMEOUT = 20, SERVICE_TIMEOUT = 24, ATTEMPTS = 16 };

static bool is_datagram(const struct id *id)
{
	return id->qp_type == IBV_QPT_UD;
}

static size_t room_in_request(const struct id *id)
{
	return (is_datagram(id) ? SIDR_REQ_DATA : REQ_DATA) - (id->source.family == AF_IB ? 0 : IP_HEADER);
}

/* rdma_cm passes on the news of a connection only while it counts it as one. */
static void report(struct id *id, struct event *event)
{
	if (id->state == ID_CONNECT)
		event_post(event);
	else
		free(event);
}

static void report_disconnection(struct id *id, int status)
{
	report(id, event_new(id, CM_DISCONNECTED, status));
	id->state = ID_DISCONNECT;
}

static void become(struct id *id, typeof(id->link_state) state)
{
	timer_stop(&id->timer);
	id->link_state = state;
}

static void leave_timewait(struct timer *timer)
{
	struct id *id = OWNER(timer, struct id, timer);

	become(id, LINK_IDLE);
	if (id->state == ID_DISCONNECT)
		event_post(event_new(id, CM_TIMEWAIT_EXIT, 0));
}

static void enter_timewait(struct id *id)
{
	become(id, TIMEWAIT);
	timer_start(&id->timer, ib_time(path_ack_timeout(id)), leave_timewait);
}

static void no_answer(struct timer *timer)
{
	struct id *id = OWNER(timer, struct id, timer);

	if (id->link_state == DREQ_SENT) {
		enter_timewait(id);
		report_disconnection(id, -ETIMEDOUT);
	} else {
		become(id, LINK_IDLE);
		report(id, event_new(id, CM_UNREACHABLE, -ETIMEDOUT));
	}
}

/* The peer's kernel answers a repeated REQ or REP with an MRA, which asks for the longer of the two timeouts. */
static void await_answer(struct id *id, typeof(id->link_state) state)
{
	bool extended = state != DREQ_SENT && !is_datagram(id);

	become(id, state);
	timer_start(&id->timer, ATTEMPTS * ib_time(extended ? SERVICE_TIMEOUT : RESPONSE_TIMEOUT), no_answer);
}

static void receive_rej(struct id *id, int reason, const void *data, size_t size)
{
	if (!id || id->link_state < REQ_SENT || id->link_state > DREQ_SENT)
		return;
	struct event *event = event_new(id, CM_REJECTED, reason);
	memcpy(event->response.param.conn.private_data, data, size);
	event->response.param.conn.private_data_len = REJ_DATA;
	if (id->link_state >= REP_RECEIVED)
		enter_timewait(id);
	else
		become(id, LINK_IDLE);
	report(id, event);
}

static void receive_sidr_rep(struct id *id, int status, uint32_t qpn, uint32_t qkey, const void *data, size_t size)
{
	if (!id || id->link_state != REQ_SENT)
		return;
	struct event *event = event_new(id, status ? CM_UNREACHABLE : CM_ESTABLISHED, status);
	struct rdma_ucm_ud_param *param = &event->response.param.ud;
	memcpy(param->private_data, data, size);
	param->private_data_len = SIDR_REP_DATA;
	if (!status) {
		param->ah_attr = route_of(id);
		param->qp_num = qpn;
		param->qkey = id->qkey = qkey;
	}
	become(id, LINK_IDLE);
	report(id, event);
}

static int send_refusal(struct id *id, int reason, const void *data, size_t size)
{
	if (is_datagram(id)) {
		REQUIRE(id->link_state == REQ_RECEIVED && size <= SIDR_REP_DATA);
		become(id, LINK_IDLE);
		receive_sidr_rep(id->peer, SIDR_REJECT, 0, 0, data, size);
		return 0;
	}
	REQUIRE(id->link_state >= REQ_SENT && id->link_state <= REP_RECEIVED && size <= REJ_DATA);
	if (id->link_state == REP_SENT)
		enter_timewait(id);
	else
		become(id, LINK_IDLE);
	receive_rej(id->peer, reason, data, size);
	return 0;
}

/* Tells `id` what its peer asked for in a REQ or a REP. What one side initiates, the other responds to. */
static void take_parameters(struct id *id, const struct rdma_ucm_conn_param *theirs, size_t room, struct event *event)
{
	struct rdma_ucm_conn_param *seen = &event->response.param.conn;

	id->remote_qpn = seen->qp_num = theirs->qp_num & 0xffffff;
	id->remote_psn = id->peer->own_psn;
	id->responder_resources = seen->responder_resources = theirs->initiator_depth;
	id->initiator_depth = seen->initiator_depth = theirs->responder_resources;
	id->rnr_retry_count = seen->rnr_retry_count = MIN(theirs->rnr_retry_count, 7);
	seen->flow_control = theirs->flow_control & 1;
	seen->srq = !!theirs->srq;
	memcpy(seen->private_data, theirs->private_data, theirs->private_data_len);
	seen->private_data_len = room;
}

static void receive_req(struct id *listener, struct id *id, struct id *requester)
{
	const struct rdma_ucm_conn_param *param = &requester->request.conn_param;
	struct event *event = event_new(listener, CM_CONNECT_REQUEST, 0);

	id->state = ID_CONNECT;
	id->link_state = REQ_RECEIVED;
	id->source = requester->destination;
	id->destination = requester->source;
	id->has_device = true;
	id->has_path = !is_datagram(id);
	id->traffic_class = requester->traffic_class;
	id->packet_lifetime = requester->packet_lifetime;
	id->peer = requester;
	requester->peer = id;
	if (is_datagram(id)) {
		memcpy(event->response.param.ud.private_data, param->private_data, param->private_data_len);
		event->response.param.ud.private_data_len = room_in_request(id);
	} else {
		take_parameters(id, param, room_in_request(id), event);
		id->retry_count = event->response.param.conn.retry_count = requester->retry_count;
		event->response.ece = requester->request.ece;
	}
	event->requester = id;
	event->response.id = id->number;
	listener->backlog--;
	event_post(event);
}

static void send_req(struct timer *timer)
{
	struct id *id = OWNER(timer, struct id, timer), *accepting = NULL;
	bool port_is_open;
	struct id *listener = find_listener(id, &port_is_open);

	if (listener && listener->backlog)
		accepting = id_new(listener->channel, listener->space, listener->qp_type);
	if (id->requests_sent++ == ATTEMPTS && !accepting) {
		no_answer(timer);
	} else if (accepting) {
		await_answer(id, REQ_SENT);
		receive_req(listener, accepting, id);
	} else if (listener) {	/* its backlog is full, so the request is dropped */
		timer_start(timer, ib_time(RESPONSE_TIMEOUT), send_req);
	} else if (is_datagram(id)) {
		receive_sidr_rep(id, port_is_open ? SIDR_REJECT : SIDR_UNSUPPORTED, 0, 0, "", 0);
	} else {
		receive_rej(id, port_is_open ? REJ_CONSUMER : REJ_INVALID_SERVICE_ID, "", 0);
	}
}

int cm_connect(struct cm_command *command)
{
	const struct rdma_ucm_connect *in = command->in;
	struct id *id = command->id;

	REQUIRE(in->conn_param.valid && id->state == ID_ROUTE_RESOLVED);
	REQUIRE(in->conn_param.private_data_len <= room_in_request(id));
	id->state = ID_CONNECT;
	id->link_state = REQ_SENT;
	id->request = *in;
	id->responder_resources = in->conn_param.responder_resources;
	id->initiator_depth = in->conn_param.initiator_depth;
	id->retry_count = MIN(in->conn_param.retry_count, 7);
	send_req(&id->timer);
	return 0;
}

static int send_rep(struct id *id, const struct rdma_ucm_accept *in)
{
	const struct rdma_ucm_conn_param *param = &in->conn_param;
	struct id *peer = id->peer;

	REQUIRE(id->link_state == REQ_RECEIVED &&
		param->private_data_len <= (is_datagram(id) ? SIDR_REP_DATA : REP_DATA));
	id->user_handle = in->uid;
	if (is_datagram(id)) {
		become(id, LINK_IDLE);
		receive_sidr_rep(peer, SIDR_SUCCESS, param->qp_num, id->qkey ?: CM_QKEY, param->private_data,
				 param->private_data_len);
		return 0;
	}
	id->responder_resources = param->responder_resources;
	id->initiator_depth = param->initiator_depth;
	await_answer(id, REP_SENT);
	if (peer && peer->link_state == REQ_SENT) {
		struct event *event = event_new(peer, CM_CONNECT_RESPONSE, 0);

		take_parameters(peer, param, REP_DATA, event);
		event->response.ece = in->ece;
		become(peer, REP_RECEIVED);
		report(peer, event);
	}
	return 0;
}

static void establish(struct id *id)
{
	become(id, ESTABLISHED);
	report(id, event_new(id, CM_ESTABLISHED, 0));
}

static int send_rtu(struct id *id)
{
	REQUIRE(id->link_state == REP_RECEIVED);
	become(id, ESTABLISHED);
	if (id->peer && id->peer->link_state == REP_SENT)
		establish(id->peer);
	return 0;
}

/* The passive side accepts with parameters. The active side does so with none, once its QP is ready. */
int cm_accept(struct cm_command *command)
{
	const struct rdma_ucm_accept *in = command->in;
	struct id *id = command->id;

	REQUIRE(id->state == ID_CONNECT);
	int error = in->conn_param.valid ? send_rep(id, in) : send_rtu(id);
	if (error)
		send_refusal(id, REJ_CONSUMER, "", 0);
	return error;
}

int cm_reject(struct cm_command *command)
{
	const struct rdma_ucm_reject *in = command->in;

	REQUIRE(!in->reason || in->reason == REJ_CONSUMER || in->reason == REJ_VENDOR_OPTION);
	return send_refusal(command->id, in->reason ?: REJ_CONSUMER, in->private_data, in->private_data_len);
}

int cm_notify(struct cm_command *command)
{
	const struct rdma_ucm_notify *in = command->in;
	struct id *id = command->id;

	REQUIRE(in->event == IBV_EVENT_COMM_EST);
	if (id->link_state != REP_SENT)
		return id->link_state == ESTABLISHED ? EISCONN : EINVAL;
	establish(id);
	return 0;
}

static void receive_drep(struct id *id)
{
	if (id && id->link_state == DREQ_SENT) {
		enter_timewait(id);
		report_disconnection(id, 0);
	}
}

/* The side that disconnects hears of it only when the other does so too, or destroys its id. */
static void disconnect(struct id *id)
{
	struct id *peer = id->peer;

	if (id->link_state == DREQ_RECEIVED) {
		enter_timewait(id);
		receive_drep(peer);
	} else if (id->link_state == ESTABLISHED) {
		await_answer(id, DREQ_SENT);
		if (!peer || peer->link_state == TIMEWAIT) {
			receive_drep(id);
		} else if (peer->link_state == ESTABLISHED || peer->link_state == REP_SENT) {
			become(peer, DREQ_RECEIVED);
			report_disconnection(peer, 0);
		}
	}
}

int cm_disconnect(struct cm_command *command)
{
	REQUIRE(command->id->link_state != LINK_NONE);
	disconnect(command->id);
	return 0;
}

/* Tells the peer of an id that is being destroyed. */
void connection_abandon(struct id *id)
{
	if (id->link_state >= ESTABLISHED)
		disconnect(id);
	else
		send_refusal(id, id->link_state == REQ_SENT ? REJ_TIMEOUT : REJ_CONSUMER, "", 0);
	if (id->peer)
		id->peer->peer = NULL;
}
