/* Peers that break the rules. These cases speak the wire format themselves, to a device of their own. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "harness.h"
#include "transport/wire.h"

#define STRANGER 54321
#define WINDOW 65536	/* the registered part of a victim's buffer starts and ends this far in */

/* Without root we cannot become another user, so the device is told that it is one. */
static bool disguised;

uid_t geteuid(void)
{
	return disguised ? STRANGER : syscall(SYS_geteuid);
}

static int node_socket(uid_t uid, uint32_t qpn, bool listening)
{
	struct sockaddr_un address = { AF_UNIX, "" };
	socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 +
			 sprintf(address.sun_path + 1, "pyverbs-shm/%d/%u/node/%u", WIRE_VERSION, uid, qpn >> QP_BITS);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	if (listening ? bind(fd, (void *)&address, size) || listen(fd, 8) : connect(fd, (void *)&address, size)) {
		close(fd);
		return -1;
	}
	return fd;
}

static int claim_node(uid_t uid, uint32_t *qpn)
{
	int fd;

	for (*qpn = 1 << QP_BITS; (fd = node_socket(uid, *qpn, true)) < 0; *qpn += 1 << QP_BITS)
		CHECK(*qpn < MASK24);
	return fd;
}

/* Sends a descriptor, or receives one if `fd` is negative. */
static int pass_fd(int socket, int fd)
{
	union { struct cmsghdr header; char space[CMSG_SPACE(sizeof(int))]; } control = { .space = { 0 } };
	struct msghdr message = { .msg_iov = &(struct iovec){ &(char){ 0 }, 1 }, .msg_iovlen = 1,
				  .msg_control = &control, .msg_controllen = sizeof(control) };

	control.header.cmsg_len = CMSG_LEN(sizeof(int));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	if ((fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, MSG_NOSIGNAL)) != 1)
		return -1;
	return memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd)), fd;
}

static struct rings *map(int memory)
{
	struct rings *rings = mmap(NULL, sizeof(*rings), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);

	CHECK(rings != MAP_FAILED);
	close(memory);
	return rings;
}

static struct rings *offer_rings(int socket, bool sealed)
{
	int memory = memfd_create("intruder", MFD_ALLOW_SEALING);

	OK(ftruncate(memory, sizeof(struct rings)));
	if (sealed)
		OK(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL));
	pass_fd(socket, memory);
	return map(memory);
}

static void inject(struct ring *ring, struct packet packet)
{
	uint8_t *at = ring->data + ring->head % RING_BYTES;

	memcpy(at, &packet, sizeof(packet));
	memset(at + sizeof(packet), 0xee, packet.size);
	ring->head += packet_span(packet.size);
}

static struct packet write_to(struct target target)
{
	return (struct packet){ .op = OP_WRITE, .transport = IBV_QPT_RC, .size = 8, .total = 8, .dest = target.qpn,
				.source = target.qpn, .psn = 0xfffff0, .key = target.rkey, .addr = target.addr };
}

static bool hung_up(int socket)
{
	char byte;

	return readable(socket, 20000) && recv(socket, &byte, 1, 0) <= 0;
}

static void stranger(int fd)
{
	uid_t victim;
	struct target target;
	uint32_t qpn;
	int socket, listener;

	if (!getuid())
		OK(setuid(STRANGER));
	hear(fd, &victim, sizeof(victim));
	hear(fd, &target, sizeof(target));
	CHECK((socket = node_socket(victim, target.qpn, false)) >= 0);
	inject(&offer_rings(socket, true)->requests, write_to(target));
	send(socket, "", 1, MSG_NOSIGNAL);
	CHECK(hung_up(socket));

	/* Nor does it get anything by squatting on one of the victim's names. */
	listener = claim_node(victim, &qpn);
	tell(fd, &qpn, sizeof(qpn));
	EQUAL(pass_fd(accept(listener, NULL, NULL), -1), -1);
}

CASE(another_user_is_refused)
{
	struct child child = spawn(stranger);
	struct target target;
	struct end *a;

	disguised = getuid();
	a = open_end(IBV_QPT_RC);
	join(a, target = target_of(a));
	tell(child.fd, &(uid_t){ geteuid() }, sizeof(uid_t));
	tell(child.fd, &target, sizeof(target));
	hear(child.fd, &target.qpn, sizeof(target.qpn));
	join(a, target);
	reap(child);
	CHECK(zeroed(a->memory, BUFFER));
}

CASE(memory_that_could_shrink_is_refused)
{
	struct end *a = open_end(IBV_QPT_RC);
	int socket = node_socket(geteuid(), a->qp->qp_num, false);

	offer_rings(socket, false);
	CHECK(hung_up(socket));
}

static struct end *victim(void)
{
	struct end *end = open_end(IBV_QPT_RC);

	OK(ibv_dereg_mr(end->mr));
	CHECK(end->mr = ibv_reg_mr(end->pd, end->memory + WINDOW, WINDOW, ALL_ACCESS));
	return end;
}

static void check_only_the_window_changed(struct end *end)
{
	OK(move_to(end, IBV_QPS_RESET));
	CHECK(zeroed(end->memory, WINDOW) && zeroed(end->memory + 2 * WINDOW, BUFFER - 2 * WINDOW));
	CHECK(!zeroed(end->memory + WINDOW, WINDOW));
}

static uint32_t awkward(void)
{
	static const uint32_t values[] = { 0, 0, 0, 8, 8, 40, 4096, MAX_PAYLOAD, WINDOW - 8, WINDOW, 1u << 31, -8 };

	return values[rand() % 12] + (rand() % 8 ? 0 : rand() % 3 - 1);
}

static void wait_until_read(struct end *end, struct ring *ring, struct ring *responses)
{
	struct ibv_wc wc;

	while (ring->tail != ring->head) {
		ibv_poll_cq(end->cq, 1, &wc);
		if (responses)
			responses->tail = responses->head;
	}
}

CASE(forged_requests_stay_inside_the_region)
{
	struct end *a = victim();
	int socket = node_socket(geteuid(), a->qp->qp_num, false);
	struct rings *rings = offer_rings(socket, true);

	srand(1);
	for (int round = 0; round < 3000; round++) {
		enum ibv_qp_type type = IBV_QPT_RC + round / 1000;
		struct packet packet;

		if (round % 1000 == 0)
			replace_qp(a, qp_template(a, type));
		join(a, target_of(a));
		OK(receive(a, 0, slice(a, 2 * WINDOW - 4096, 4096)));
		packet = write_to(target_of(a));
		packet.transport = type;
		packet.op = rand() % 3 ? rand() % 2 : rand() % 12;
		packet.key = type == IBV_QPT_UD ? QKEY : packet.key;
		packet.total = awkward();
		for (int fragment = 0; fragment < 3; fragment++) {
			packet.flags = rand() % 2 ? 0 : rand();
			packet.offset = !fragment && rand() % 4 ? 0 : rand() % 4 ? packet.offset + packet.size : awkward();
			packet.size = (rand() % 2 ? packet.total : awkward()) % (MAX_PAYLOAD + 1);
			packet.addr = (uintptr_t)a->memory + WINDOW + (int32_t)awkward();
			inject(&rings->requests, packet);
			wait_until_read(a, &rings->requests, &rings->responses);
		}
	}
	check_only_the_window_changed(a);
}

CASE(forged_answers_stay_inside_the_request)
{
	struct end *a = victim();
	struct ibv_sge sge = slice(a, WINDOW, 4096);
	struct target liar = { 0 };
	int listener = claim_node(geteuid(), &liar.qpn);
	struct rings *rings;

	join(a, liar);
	rings = map(pass_fd(accept(listener, NULL, NULL), -1));
	srand(2);
	for (int round = 0; round < 2000; round++) {
		struct packet packet;

		join(a, liar);
		OK(submit(a, request(a, rand() % 2 ? IBV_WR_RDMA_READ : IBV_WR_ATOMIC_FETCH_AND_ADD, &sge)));
		memcpy(&packet, rings->requests.data + (rings->requests.head - sizeof(packet)) % RING_BYTES, sizeof(packet));
		rings->requests.tail = rings->requests.head;
		packet.dest = packet.source;
		for (int fragment = 0; fragment < 3; fragment++) {
			packet.op = rand() % 2 ? OP_DATA : rand() % 12;
			packet.code = rand();
			packet.offset = awkward();
			packet.size = awkward() % (MAX_PAYLOAD + 1);
			inject(&rings->responses, packet);
		}
		wait_until_read(a, &rings->responses, NULL);
	}
	check_only_the_window_changed(a);
	CHECK(zeroed(a->memory + WINDOW + 4096, WINDOW - 4096));
}

/* An ordinary peer, until it overwrites every page that it shares, positions and flags included. */
static void scribbler(int fd)
{
	struct end *end = open_end(IBV_QPT_RC);
	uintptr_t starts[2], start;
	char line[512];
	int count = 0;
	FILE *maps;

	fill(end->memory, WINDOW, 1);
	join_over(fd, end);
	end->peer.addr += WINDOW;
	OK(post(end, IBV_WR_RDMA_WRITE, WINDOW));
	EXPECT(end, SUCCESS);
	meet(fd);
	maps = fopen("/proc/self/maps", "r");
	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "memfd:pyverbs-shm") && (start = strtoul(line, NULL, 16)))
			starts[count++] = start;
	EQUAL(count, 2);
	/* Our own device must not unmap them meanwhile, so we use second mappings. */
	for (int i = 0; i < 2; i++)
		starts[i] = syscall(SYS_mremap, starts[i], 0, sizeof(struct rings), MREMAP_MAYMOVE);
	meet(fd);
	for (int i = 0; i < 200000; i++) {
		uint32_t *words = (uint32_t *)starts[i % 2];

		if (i % 1000 == 0)
			post(end, IBV_WR_RDMA_WRITE, WINDOW);
		words[rand() % (sizeof(struct rings) / 4)] = rand() % 2 ? awkward() : (uint32_t)rand();
	}
	for (int i = 0; i < 2; i++)
		fill((uint8_t *)starts[i], sizeof(struct rings), 7);
	meet(fd);
	_exit(read(fd, line, 1));
}

CASE(scribbling_peer_only_breaks_its_own_connection)
{
	struct child child = spawn(scribbler);
	struct end *end = victim();
	struct ibv_sge sge = slice(end, WINDOW, WINDOW);
	PAIR(RC);

	join_over(child.fd, end);
	end->peer.addr += WINDOW;	/* not over what the peer is about to send */
	OK(submit(end, request(end, IBV_WR_RDMA_WRITE, &sge)));
	EXPECT(end, SUCCESS);
	meet(child.fd);
	meet(child.fd);
	do
		OK(submit(end, request(end, IBV_WR_RDMA_WRITE, &sge)));
	while (!next_wc(end->cq).status);
	meet(child.fd);
	check_only_the_window_changed(end);
	OK(post(a, IBV_WR_RDMA_WRITE, BUFFER));
	EXPECT(a, SUCCESS);
	kill(child.pid, SIGKILL);
	waitpid(child.pid, NULL, 0);
}
