/* The handshake: request, reply, ready. A hang-up, whatever its cause, is the disconnection. */
#include <sys/timerfd.h>

#include "cm/cm.h"

#define HANDSHAKE_TIMEOUT (60 * SECOND)
/* A fabric takes time to carry a request, and programs (perftest -R) start listening in that time. */
#define CONNECT_PAUSE (10 * MSEC)
#define CONNECT_TRIES 15

/* Reasons for a rejection, from the specification's CM chapter. */
enum { NO_SUCH_SERVICE = 8, BY_CONSUMER = 28, VENDOR_OPTION_UNSUPPORTED = 35 };

/* Private data is padded to these sizes, by message type, for connections and for datagrams. */
static const uint8_t private_size[2][4] = { { 56, 196, 0, 148 }, { 180, 136, 0, 136 } };

static int compose(struct cm_id *id, int type, const void *data, uint8_t size)
{
	if (size > private_size[is_datagram(id)][type] || (size && !data))
		return EINVAL;
	id->ours.type = type;
	memset(id->ours.private_data, 0, MAX_PRIVATE_DATA);
	if (size)
		memcpy(id->ours.private_data, data, size);
	return 0;
}

/* If the peer has gone, the hang-up reports it. */
static void send_message(struct cm_id *id)
{
	send(id->socket.fd, &id->ours, sizeof(id->ours), MSG_NOSIGNAL);
}

static void hang_up(struct cm_id *id, enum cm_state state)
{
	shutdown(id->socket.fd, SHUT_RDWR);
	watch_close(&id->timer);
	id->state = state;
}

static void report(struct cm_id *id, enum rdma_cm_event_type type, int status)
{
	const struct cm_message *theirs = &id->theirs;
	struct rdma_cm_event *event = cm_post(id, type, status);
	uint8_t size = private_size[is_datagram(id)][theirs->type];

	if (is_datagram(id) && theirs->type == REPLY)
		event->param.ud = (struct rdma_ud_param){ NULL, size, cm_path_to(id, &id->path.dgid), theirs->qpn,
							  RDMA_UDP_QKEY };
	else if (is_datagram(id) || theirs->type == REJECT)
		event->param.conn.private_data_len = size;
	else
		event->param.conn = (struct rdma_conn_param){
			NULL, size, theirs->initiator_depth, theirs->responder_resources, theirs->flow_control,
			theirs->retry_count, theirs->rnr_retry_count, theirs->srq, theirs->qpn };
}

static void rejected(struct cm_id *id, uint32_t reason)
{
	hang_up(id, FINISHED);
	if (is_datagram(id))	/* a datagram service answers "unsupported" or "rejected" */
		report(id, RDMA_CM_EVENT_UNREACHABLE, reason == BY_CONSUMER ? 2 : 1);
	else
		report(id, RDMA_CM_EVENT_REJECTED,
		       reason == BY_CONSUMER || reason == VENDOR_OPTION_UNSUPPORTED ? reason : NO_SUCH_SERVICE);
}

static void peer_left(struct cm_id *id)
{
	id->theirs.type = READY;	/* which has no private data */
	if (id->state == ANSWERED || id->state == CONNECTED) {
		/* Completions that the peer caused come before the news of its going. */
		progress();
		hang_up(id, DISCONNECTED);
		cm_post(id, RDMA_CM_EVENT_DISCONNECTED, 0);
	} else if (id->state == CONNECTING || (!is_datagram(id) && (id->state == REQUESTED || id->state == ACCEPTED))) {
		rejected(id, BY_CONSUMER);
	}
}

static void set_timer(struct cm_id *id, int64_t delay)
{
	timerfd_settime(id->timer.fd, 0, &(struct itimerspec){ .it_value = { delay / SECOND, delay % SECOND } }, NULL);
}

static void try_connect(struct cm_id *id)
{
	char name[32];
	int error = socket_connect(id->socket.fd, port_name(name, id, dest_of(id)));

	if (!error) {
		id->state = CONNECTING;
		set_timer(id, HANDSHAKE_TIMEOUT);
		send_message(id);
	} else if (error != EACCES && ++id->connect_tries < CONNECT_TRIES) {
		set_timer(id, CONNECT_PAUSE);
	} else {
		rejected(id, NO_SUCH_SERVICE);
	}
}

static void timer_ready(struct watch *timer)
{
	struct cm_id *id = CONTAINER_OF(timer, struct cm_id, timer);
	uint64_t expirations;

	if (read(timer->fd, &expirations, sizeof(expirations)) < 0)
		return;
	if (id->state == SEEKING_LISTENER) {
		try_connect(id);
	} else {
		hang_up(id, FINISHED);
		cm_post(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	}
}

static int open_timer(struct cm_id *id)
{
	return watch_add(&id->timer, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), timer_ready);
}

static void become_connected(struct cm_id *id)
{
	watch_close(&id->timer);
	id->state = CONNECTED;
	cm_post(id, RDMA_CM_EVENT_ESTABLISHED, 0);
}

/* Returns false for a message that ends the handshake. */
static bool handle_message(struct cm_id *id, const struct cm_message *message)
{
	if (message->type == REQUEST && id->state == INCOMING) {
		if (!address_size(&message->dest.any) || message->source.any.sa_family != message->dest.any.sa_family ||
		    !cm_serves(id->listener, &message->dest)) {
			id->ours.reason = NO_SUCH_SERVICE;
			compose(id, REJECT, NULL, 0);
			send_message(id);
			return false;
		}
		id->theirs = *message;
		id->ours.responder_resources = MIN(message->initiator_depth, MAX_RD_ATOMIC);
		id->ours.initiator_depth = MIN(message->responder_resources, MAX_RD_ATOMIC);
		id->ours.path = message->path;	/* as in the kernel, and not the listener's */
		*source_of(id) = message->dest;
		*dest_of(id) = message->source;
		cm_set_route(id);
		id->state = REQUESTED;
		report(id, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	} else if (message->type == REPLY && id->state == CONNECTING) {
		id->theirs = *message;
		id->ours.responder_resources = MIN(message->initiator_depth, MAX_RD_ATOMIC);
		id->ours.initiator_depth = MIN(message->responder_resources, MAX_RD_ATOMIC);
		watch_close(&id->timer);
		id->state = is_datagram(id) ? FINISHED : ANSWERED;
		report(id, is_datagram(id) ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
	} else if (message->type == READY && id->state == ACCEPTED) {
		become_connected(id);
	} else if (message->type == REJECT && (id->state == CONNECTING || id->state == ACCEPTED)) {
		id->theirs = *message;
		rejected(id, message->reason);
	} else {
		return message->type == READY && id->state == CONNECTED;	/* after rdma_notify() */
	}
	return true;
}

static void read_messages(struct cm_id *id)
{
	struct cm_message message = { .path.ack_timeout = CM_ACK_TIMEOUT };
	const ssize_t shortest = offsetof(struct cm_message, path);
	ssize_t size;

	do
		size = recv(id->socket.fd, &message, sizeof(message), 0);
	while (size < 0 ? errno == ECONNRESET : size >= shortest && handle_message(id, &message));
	if (size < 0 && errno == EAGAIN)
		return;
	if (id->state == INCOMING)
		cm_id_free(id);
	else
		peer_left(id);
}

static void accept_requests(struct cm_id *listener)
{
	for (int fd; (fd = socket_accept(listener->socket.fd)) >= 0;) {
		struct cm_id *id = cm_id_new(listener->rdma.channel, NULL, listener->rdma.ps);

		if (!id) {
			close(fd);
		} else if (watch_add(&id->socket, fd, cm_socket_ready)) {
			free(id);
		} else {
			id->state = INCOMING;
			id->passive = true;
			id->listener = listener;
			id->rdma.qp_type = listener->rdma.qp_type;
			LIST_INSERT_HEAD(&listener->pending, id, entry);
		}
	}
}

void cm_socket_ready(struct watch *watch)
{
	struct cm_id *id = CONTAINER_OF(watch, struct cm_id, socket);

	if (id->state == LISTENING)
		accept_requests(id);
	else if (id->state >= INCOMING && id->state <= CONNECTED)
		read_messages(id);
}

int rdma_listen(struct rdma_cm_id *rdma, int backlog)
{
	struct cm_id *id = (struct cm_id *)rdma;
	CM_ENTER(id);

	if (id->state == IDLE && fail(cm_bind(id, (struct sockaddr *)&(struct sockaddr_in){ .sin_family = AF_INET })))
		return -1;
	if (id->state != BOUND)
		return fail_minus(EINVAL);
	if (listen(id->socket.fd, SOMAXCONN))
		return -1;
	id->state = LISTENING;
	return 0;
}

static int set_parameters(struct cm_id *id, const struct rdma_conn_param *param)
{
	struct cm_message *ours = &id->ours;
	uint8_t resources = param->responder_resources, depth = param->initiator_depth;

	if (resources == RDMA_MAX_RESP_RES)
		resources = id->passive ? ours->responder_resources : MAX_RD_ATOMIC;
	if (depth == RDMA_MAX_INIT_DEPTH)
		depth = id->passive ? ours->initiator_depth : MAX_RD_ATOMIC;
	if (resources > MAX_RD_ATOMIC || depth > MAX_RD_ATOMIC ||
	    compose(id, id->passive ? REPLY : REQUEST, param->private_data, param->private_data_len))
		return EINVAL;
	ours->responder_resources = resources;
	ours->initiator_depth = depth;
	ours->flow_control = param->flow_control;
	ours->retry_count = id->passive ? 0 : MIN(param->retry_count, 7);
	ours->rnr_retry_count = MIN(param->rnr_retry_count, 7);
	ours->qpn = id->rdma.qp ? id->rdma.qp->qp_num : param->qp_num;
	ours->srq = id->rdma.qp ? id->rdma.qp->srq != NULL : param->srq;
	ours->source = *source_of(id);
	ours->dest = *dest_of(id);
	return 0;
}

static const struct rdma_conn_param defaults = {
	.responder_resources = RDMA_MAX_RESP_RES, .initiator_depth = RDMA_MAX_INIT_DEPTH,
	.retry_count = 7, .rnr_retry_count = 7,
};

static int start_connect(struct cm_id *id, const struct rdma_conn_param *param)
{
	ENTER_ID(id, EIO);
	int error = id->state != ROUTE_RESOLVED ? EINVAL : set_parameters(id, param) ?: open_timer(id);

	if (error)
		return error;
	id->state = SEEKING_LISTENER;
	id->theirs.type = READY;
	try_connect(id);
	return 0;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	return cm_finish((struct cm_id *)id, start_connect((struct cm_id *)id, param ?: &defaults));
}

static int start_accept(struct cm_id *id, const struct rdma_conn_param *param)
{
	ENTER_ID(id, EIO);
	int error = id->state != REQUESTED ? EINVAL : set_parameters(id, param);

	if (error || (!is_datagram(id) && (error = cm_connect_qp(id) ?: open_timer(id))))
		return error;
	id->state = is_datagram(id) ? FINISHED : ACCEPTED;
	if (id->state == ACCEPTED)
		set_timer(id, HANDSHAKE_TIMEOUT);
	send_message(id);
	return 0;
}

int rdma_accept(struct rdma_cm_id *rdma, struct rdma_conn_param *param)
{
	struct cm_id *id = (struct cm_id *)rdma;
	int error = start_accept(id, param ?: &defaults);

	return is_datagram(id) ? fail_minus(error) : cm_finish(id, error);
}

static int reject(struct cm_id *id, uint32_t reason, const void *data, uint8_t size)
{
	CM_ENTER(id);

	id->ours.reason = reason;
	if (fail(id->state != REQUESTED && id->state != ANSWERED ? EINVAL : compose(id, REJECT, data, size)))
		return -1;
	send_message(id);
	hang_up(id, FINISHED);
	return 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t size)
{
	return reject((struct cm_id *)id, BY_CONSUMER, data, size);
}

int rdma_reject_ece(struct rdma_cm_id *id, const void *data, uint8_t size)
{
	return reject((struct cm_id *)id, VENDOR_OPTION_UNSUPPORTED, data, size);
}

/* If the peer has left already, that event follows this one. */
int cm_establish(struct cm_id *id)
{
	if (id->state != ANSWERED)
		return id->state == DISCONNECTED ? 0 : EINVAL;
	id->state = CONNECTED;
	compose(id, READY, NULL, 0);
	send_message(id);
	return 0;
}

int rdma_establish(struct rdma_cm_id *rdma)
{
	CM_ENTER((struct cm_id *)rdma);

	return fail_minus(rdma->qp ? EINVAL : cm_establish((struct cm_id *)rdma));
}

int rdma_notify(struct rdma_cm_id *rdma, enum ibv_event_type event)
{
	struct cm_id *id = (struct cm_id *)rdma;
	CM_ENTER(id);

	if (event != IBV_EVENT_COMM_EST || id->state != ACCEPTED)
		return fail_minus(event == IBV_EVENT_COMM_EST && id->state == CONNECTED ? EISCONN : EINVAL);
	become_connected(id);
	return 0;
}

int rdma_disconnect(struct rdma_cm_id *rdma)
{
	struct cm_id *id = (struct cm_id *)rdma;

	{
		CM_ENTER(id);

		if (is_datagram(id) || id->state < INCOMING)
			return fail_minus(EINVAL);
		cm_move_qp(id, IBV_QPS_ERR);
		if (id->state == ACCEPTED || id->state == ANSWERED || id->state == CONNECTED) {
			hang_up(id, DISCONNECTED);
			cm_post(id, RDMA_CM_EVENT_DISCONNECTED, 0);
		}
		if (id->state != DISCONNECTED || TAILQ_EMPTY(&events_of(id)->queue))
			return 0;
	}
	return cm_finish(id, 0);
}
