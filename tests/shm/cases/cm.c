/* RDMA CM. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <rdma/rdma_verbs.h>

#include "harness.h"

#define EVENT(id, name) next_cm_event((id)->channel, RDMA_CM_EVENT_##name)
#define ANY(address) ((struct sockaddr *)&(address))

static const struct ibv_qp_init_attr small_qp = { .cap = { 8, 8, 1, 1, 16 }, .sq_sig_all = 1 };

/* A copy, which is good until the next call. */
static struct rdma_cm_event *next_cm_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	static struct rdma_cm_event copy;
	static char data[256];
	struct rdma_cm_event *event;

	CHECK(readable(channel->fd, 20000));
	OK(rdma_get_cm_event(channel, &event));
	EQUAL(event->event, type);
	copy = *event;
	if (event->param.conn.private_data_len)
		copy.param.conn.private_data = memcpy(data, event->param.conn.private_data, event->param.conn.private_data_len);
	OK(rdma_ack_cm_event(event));
	return &copy;
}

static struct sockaddr_in6 parse(const char *text, in_port_t port)
{
	struct sockaddr_in6 address = { .sin6_family = strchr(text, ':') ? AF_INET6 : AF_INET, .sin6_port = port };

	EQUAL(inet_pton(address.sin6_family, text, strchr(text, ':') ? (void *)&address.sin6_addr :
						    &((struct sockaddr_in *)&address)->sin_addr), 1);
	return address;
}

static struct rdma_cm_id *new_id(enum rdma_port_space ps)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(rdma_create_event_channel(), &id, NULL, ps));
	return id;
}

static void free_id(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	rdma_destroy_qp(id);
	OK(rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = small_qp;

	init.qp_type = id->qp_type;
	OK(rdma_create_qp(id, NULL, &init));
}

static struct rdma_cm_id *listen_on(const char *text, enum rdma_port_space ps)
{
	struct sockaddr_in6 address = parse(text, 0);
	struct rdma_cm_id *id = new_id(ps);

	OK(rdma_bind_addr(id, ANY(address)));
	OK(rdma_listen(id, 4));
	return id;
}

static struct rdma_cm_id *dial(const char *text, in_port_t port, enum rdma_port_space ps)
{
	struct sockaddr_in6 address = parse(text, port);
	struct rdma_cm_id *id = new_id(ps);

	OK(rdma_resolve_addr(id, NULL, ANY(address), 1000));
	EVENT(id, ADDR_RESOLVED);
	OK(rdma_resolve_route(id, 1000));
	EVENT(id, ROUTE_RESOLVED);
	add_qp(id);
	FAILS(rdma_connect(id, &(struct rdma_conn_param){ .private_data = (char[181]){ 0 }, .private_data_len = 181 }), EINVAL);
	OK(rdma_connect(id, &(struct rdma_conn_param){ "hello", 6, 2, 3, .retry_count = 6, .rnr_retry_count = 7 }));
	return id;
}

static struct rdma_cm_id *take_call(struct rdma_cm_id *listener)
{
	struct rdma_cm_event *event = EVENT(listener, CONNECT_REQUEST);
	bool datagram = listener->ps == RDMA_PS_UDP;

	CHECK(event->listen_id == listener && !strcmp(event->param.conn.private_data, "hello"));
	EQUAL(event->param.conn.private_data_len, datagram ? 180 : 56);
	CHECK(datagram || (event->param.conn.responder_resources == 3 && event->param.conn.initiator_depth == 2));
	OK(rdma_migrate_id(event->id, rdma_create_event_channel()));
	add_qp(event->id);
	return event->id;
}

static void exchange(struct rdma_cm_id *from, struct rdma_cm_id *to, struct rdma_ud_param *ud)
{
	char buffer[64] = "";
	struct ibv_mr *mr = rdma_reg_msgs(to, buffer, sizeof(buffer));
	struct ibv_ah *ah = ud ? ibv_create_ah(from->pd, &ud->ah_attr) : NULL;
	struct ibv_wc wc;

	OK(rdma_post_recv(to, NULL, buffer, sizeof(buffer), mr));
	OK(ud ? rdma_post_ud_send(from, NULL, "data", 5, NULL, IBV_SEND_INLINE, ah, ud->qp_num) :
		rdma_post_send(from, NULL, "data", 5, NULL, IBV_SEND_INLINE));
	CHECK(rdma_get_recv_comp(to, &wc) == 1 && !wc.status && !strcmp(buffer + (ud ? 40 : 0), "data"));
	CHECK(rdma_get_send_comp(from, &wc) == 1 && !wc.status);
	OK(rdma_dereg_mr(mr));
	if (ah)
		OK(ibv_destroy_ah(ah));
}

static void converse(const char *bound, const char *dialed)
{
	struct rdma_cm_id *listener = listen_on(bound, RDMA_PS_TCP);
	struct rdma_cm_id *client = dial(dialed, rdma_get_src_port(listener), RDMA_PS_TCP), *server = take_call(listener);
	struct sockaddr_in6 address = parse(dialed, rdma_get_src_port(listener));
	struct rdma_conn_param *param;

	OK(memcmp(rdma_get_local_addr(server), &address, address.sin6_family == AF_INET ? 8 : 24));
	EQUAL(rdma_get_dst_port(server), rdma_get_src_port(client));
	OK(rdma_accept(server, &(struct rdma_conn_param){ "welcome", 8, 1, 2, .rnr_retry_count = 7 }));
	param = &EVENT(client, ESTABLISHED)->param.conn;
	CHECK(param->private_data_len == 196 && !strcmp(param->private_data, "welcome") && param->initiator_depth == 1);
	EVENT(server, ESTABLISHED);
	exchange(client, server, NULL);
	exchange(server, client, NULL);
	OK(rdma_post_recvv(server, NULL, NULL, 0));
	OK(rdma_disconnect(client));
	EVENT(server, DISCONNECTED);
	OK(rdma_disconnect(server));
	EVENT(client, DISCONNECTED);
	EQUAL(next_wc(server->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
	CHECK(!readable(server->channel->fd, 10) && !readable(client->channel->fd, 0));
	free_id(client);
	free_id(server);
	free_id(listener);
}

CASE(cm_ipv4) { converse("127.0.0.1", "127.0.0.1"); }
CASE(cm_ipv6) { converse("::1", "::1"); }

CASE(cm_every_address_of_the_host)
{
	struct ifaddrs *all;
	char text[64];

	converse("0.0.0.0", "127.1.2.3");
	OK(getifaddrs(&all));
	for (struct ifaddrs *one = all; one; one = one->ifa_next) {
		int family = one->ifa_addr ? one->ifa_addr->sa_family : 0;

		if (family == AF_INET || family == AF_INET6)
			converse("::", inet_ntop(family, one->ifa_addr->sa_data + (family == AF_INET ? 2 : 6), text, sizeof(text)));
	}
	freeifaddrs(all);
}

CASE(cm_refusals)
{
	struct rdma_cm_id *listener = listen_on("127.0.0.1", RDMA_PS_TCP), *id = new_id(RDMA_PS_TCP), *server;
	in_port_t port = rdma_get_src_port(listener);
	struct sockaddr_in6 taken = parse("127.0.0.1", port), far = parse("203.0.113.9", port);
	struct rdma_cm_event *event;

	FAILS(rdma_bind_addr(id, ANY(taken)), EADDRINUSE);
	FAILS(rdma_bind_addr(id, ANY(far)), EADDRNOTAVAIL);
	FAILS(rdma_connect(id, NULL), EINVAL);
	OK(rdma_resolve_addr(id, NULL, ANY(far), 1000));
	EQUAL(EVENT(id, ADDR_ERROR)->status, -EHOSTUNREACH);
	free_id(id);

	id = dial("127.0.0.2", port, RDMA_PS_TCP);
	EQUAL(EVENT(id, REJECTED)->status, 8);
	free_id(id);

	id = dial("127.0.0.1", port, RDMA_PS_TCP);
	server = take_call(listener);
	OK(rdma_reject(server, "no", 3));
	free_id(server);
	event = EVENT(id, REJECTED);
	CHECK(event->status == 28 && !strcmp(event->param.conn.private_data, "no"));
	free_id(id);

	/* A request that was never read goes with its listener. */
	id = dial("127.0.0.1", port, RDMA_PS_TCP);
	CHECK(readable(listener->channel->fd, 20000));
	free_id(listener);
	EVENT(id, REJECTED);
	free_id(id);

	listener = new_id(RDMA_PS_TCP);
	OK(rdma_bind_addr(listener, ANY(taken)));
	id = dial("127.0.0.1", port, RDMA_PS_TCP);
	EQUAL(EVENT(id, REJECTED)->status, 8);
	free_id(id);
	free_id(listener);
}

CASE(cm_datagrams)
{
	struct rdma_cm_id *listener = listen_on("127.0.0.1", RDMA_PS_UDP);
	struct rdma_cm_id *client = dial("127.0.0.1", rdma_get_src_port(listener), RDMA_PS_UDP), *server = take_call(listener);
	struct rdma_ud_param *ud;

	OK(rdma_accept(server, NULL));
	ud = &EVENT(client, ESTABLISHED)->param.ud;
	CHECK(ud->qp_num == server->qp->qp_num && ud->qkey == RDMA_UDP_QKEY);
	exchange(client, server, ud);
	free_id(client);
	client = dial("127.0.0.2", rdma_get_src_port(listener), RDMA_PS_UDP);
	EVENT(client, UNREACHABLE);
	free_id(client);
	free_id(server);
	free_id(listener);
}

CASE(cm_multicast)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		struct sockaddr_in6 local = parse(ipv6 ? "::1" : "127.0.0.1", 0), group = parse(ipv6 ? "ff0e::7" : "239.0.0.7", 0);
		struct rdma_cm_id *ids[] = { new_id(RDMA_PS_UDP), new_id(RDMA_PS_UDP) };
		struct rdma_ud_param *ud;

		for (int i = 0; i < 2; i++) {
			OK(rdma_bind_addr(ids[i], ANY(local)));
			add_qp(ids[i]);
			OK(rdma_join_multicast(ids[i], ANY(group), ids));
			ud = &EVENT(ids[i], MULTICAST_JOIN)->param.ud;
			CHECK(ud->private_data == ids);
		}
		exchange(ids[0], ids[1], ud);
		OK(rdma_leave_multicast(ids[0], ANY(group)));
		FAILS(rdma_leave_multicast(ids[0], ANY(group)), EADDRNOTAVAIL);
		free_id(ids[0]);
		free_id(ids[1]);
	}
}

static struct rdma_cm_id *endpoint(int flags, in_port_t port)
{
	struct ibv_qp_init_attr init = small_qp;
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;
	char service[8];

	sprintf(service, "%u", ntohs(port));
	OK(rdma_getaddrinfo("127.0.0.1", service, &(struct rdma_addrinfo){ .ai_flags = flags }, &info));
	OK(rdma_create_ep(&id, info, NULL, &init));
	rdma_freeaddrinfo(info);
	return id;
}

static void synchronous_client(int fd)
{
	struct rdma_cm_id *id;
	struct ibv_wc wc;
	in_port_t port;

	hear(fd, &port, sizeof(port));
	id = endpoint(0, port);
	FAILS(rdma_connect(id, NULL), ECONNREFUSED);
	rdma_destroy_ep(id);
	id = endpoint(0, port);
	OK(rdma_connect(id, NULL));
	OK(rdma_post_sendv(id, NULL, NULL, 0, 0));
	CHECK(rdma_get_send_comp(id, &wc) == 1 && !wc.status);
	OK(rdma_disconnect(id));
	rdma_destroy_ep(id);
}

CASE(cm_synchronous)
{
	struct child child = spawn(synchronous_client);
	struct rdma_cm_id *listener = endpoint(RAI_PASSIVE, 0), *id;
	struct ibv_wc wc;

	OK(rdma_listen(listener, 1));
	tell(child.fd, &(in_port_t){ rdma_get_src_port(listener) }, sizeof(in_port_t));
	OK(rdma_get_request(listener, &id));
	OK(rdma_reject(id, NULL, 0));
	rdma_destroy_ep(id);
	OK(rdma_get_request(listener, &id));
	rdma_destroy_ep(listener);
	OK(rdma_post_recvv(id, NULL, NULL, 0));
	OK(rdma_accept(id, NULL));
	CHECK(rdma_get_recv_comp(id, &wc) == 1 && !wc.status);
	OK(rdma_disconnect(id));
	rdma_destroy_ep(id);
	reap(child);
}

static void doomed_client(int fd)
{
	struct rdma_cm_id *id;
	in_port_t port;

	hear(fd, &port, sizeof(port));
	id = dial("127.0.0.1", port, RDMA_PS_TCP);
	meet(fd);
	EVENT(id, ESTABLISHED);
	pause();
}

CASE(cm_peer_is_killed_at_each_step)
{
	struct child children[] = { spawn(doomed_client), spawn(doomed_client), spawn(doomed_client) };
	struct rdma_cm_id *listener = listen_on("127.0.0.1", RDMA_PS_TCP);

	for (int step = 0; step < 3; step++) {
		struct rdma_cm_id *id;
		double killed;

		tell(children[step].fd, &(in_port_t){ rdma_get_src_port(listener) }, sizeof(in_port_t));
		id = take_call(listener);
		OK(rdma_post_recvv(id, NULL, NULL, 0));
		if (step > 0)
			OK(rdma_accept(id, NULL));
		if (step > 1) {
			meet(children[step].fd);
			EVENT(id, ESTABLISHED);
		}
		OK(kill(children[step].pid, SIGKILL));
		killed = seconds();
		next_cm_event(id->channel, step > 1 ? RDMA_CM_EVENT_DISCONNECTED : RDMA_CM_EVENT_REJECTED);
		EQUAL(next_wc(id->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
		CHECK(seconds() - killed < 2);
		waitpid(children[step].pid, NULL, 0);
		free_id(id);
	}
	free_id(listener);
}

static struct rdma_cm_id *routed_to(struct rdma_cm_id *listener, uint8_t tos, uint8_t ack_timeout)
{
	struct sockaddr_in6 address = parse("127.0.0.1", rdma_get_src_port(listener));
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
	OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout, 1));
	OK(rdma_resolve_addr(id, NULL, ANY(address), 1000));
	EVENT(id, ADDR_RESOLVED);
	OK(rdma_resolve_route(id, 1000));
	EVENT(id, ROUTE_RESOLVED);
	return id;
}

static void check_path(struct ibv_qp *qp, uint8_t tos, uint8_t ack_timeout, uint32_t ece_options)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct ibv_ece ece;

	OK(ibv_query_qp(qp, &attr, IBV_QP_AV | IBV_QP_TIMEOUT, &init));
	EQUAL(attr.ah_attr.grh.traffic_class, tos);
	EQUAL(attr.ah_attr.sl, tos >> 5);
	EQUAL(attr.timeout, ack_timeout);
	OK(ibv_query_ece(qp, &ece));
	EQUAL(ece.options, ece_options);
}

CASE(a_server_follows_its_clients_path_and_ece)
{
	struct rdma_cm_id *listener = listen_on("127.0.0.1", RDMA_PS_TCP), *client = routed_to(listener, 104, 20), *server;
	struct ibv_device_attr device;
	struct ibv_ece ece;
	struct ibv_qp *qp;

	OK(ibv_query_device(client->verbs, &device));
	FAILS(rdma_set_local_ece(client, &(struct ibv_ece){ 0, 1, 0 }), EINVAL);
	OK(rdma_set_local_ece(client, &(struct ibv_ece){ device.vendor_id, 0x305, 0 }));
	OK(rdma_connect(client, &(struct rdma_conn_param){ "hello", 6, 2, 3, .qp_num = 1 }));
	qp = (server = take_call(listener))->qp;
	OK(rdma_accept(server, NULL));
	EVENT(client, CONNECT_RESPONSE);
	check_path(qp, 104, 20, 5);
	OK(rdma_get_remote_ece(client, &ece));
	CHECK(ece.vendor_id == device.vendor_id && ece.options == 5);
	FAILS(rdma_get_remote_ece(server, &ece), EINVAL);
	EQUAL(ibv_set_ece(qp, &(struct ibv_ece){ 0x15b3, 1, 0 }), EINVAL);
	free_id(client);
	free_id(server);

	client = routed_to(listener, 0, 14);
	OK(rdma_connect(client, &(struct rdma_conn_param){ "hello", 6, 2, 3, .qp_num = 1 }));
	OK(rdma_reject_ece(server = take_call(listener), NULL, 0));
	EQUAL(EVENT(client, REJECTED)->status, 35);
	free_id(client);
	free_id(server);
	free_id(listener);
}
