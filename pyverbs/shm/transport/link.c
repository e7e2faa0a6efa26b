/* Links: a pair of rings in a sealed memfd, and a socket for doorbells and for noticing death. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "transport/transport.h"

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static int map_rings(struct link *link, int memory)
{
	struct stat status;
	struct rings *rings;
	int seals = fcntl(memory, F_GET_SEALS);

	/* Pages that the peer could take away would end us with SIGBUS. */
	if (seals < 0 || (seals & SEALS) != SEALS || fstat(memory, &status) || status.st_size != sizeof(*rings))
		return EPROTO;
	rings = mmap(NULL, sizeof(*rings), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	if (rings == MAP_FAILED)
		return errno;
	madvise(rings, sizeof(*rings), MADV_DONTFORK);
	link->in = link->initiator ? &rings->responses : &rings->requests;
	link->out = link->initiator ? &rings->requests : &rings->responses;
	link->in->reader_asleep = true;
	link->rings = rings;
	return 0;
}

static int receive_rings(struct link *link)
{
	int memory = socket_receive_fd(link->watch.fd), error = memory < 0 ? errno : map_rings(link, memory);

	if (memory >= 0)
		close(memory);
	return error;
}

/* Marks the coming hang-up as orderly. */
void link_leave(struct link *link)
{
	if (link->rings || !receive_rings(link))
		link->out->writer_left = true;
}

/* Any thread may break a link. The progress thread then sees a hang-up, and frees it. */
void link_break(struct link *link)
{
	link->broken = true;
	shutdown(link->watch.fd, SHUT_RDWR);
	if (link->initiator && self.peers[link->node] == link)
		self.peers[link->node] = NULL;
}

void link_free(struct link *link)
{
	bool killed = link->rings && (link->broken || !link->in->writer_left);
	struct link *before = self.links;

	for (int i = 0; link->initiator && i < MAX_QPS; i++) {
		struct qp *qp = qp_table[i];

		if (qp && qp->link == link) {
			qp->link = NULL;
			qp->peer_died_at = killed && (is_reliable(qp->ibv.qp_type) || qp->xrcd) ? now_ns() : 0;
			report_fault();
		}
	}
	if (self.peers[link->node] == link)
		self.peers[link->node] = NULL;
	if (self.loopback == link)
		self.loopback = NULL;
	while (before != link && before->next != link)
		before = before->next;
	if (before == link)
		self.links = link->next;
	else
		before->next = link->next;
	watch_close(&link->watch);
	if (link->rings)
		munmap(link->rings, sizeof(*link->rings));
	free(link);
}

static void link_ready(struct watch *watch)
{
	struct link *link = CONTAINER_OF(watch, struct link, watch);
	char doorbell;
	ssize_t size;

	if (!link->rings) {
		int error = receive_rings(link);

		if (error && error != EAGAIN)
			link_free(link);
		if (error)
			return;
	}
	while ((size = recv(watch->fd, &doorbell, 1, 0)) > 0)
		;
	if (size < 0 && errno == EAGAIN)
		return;
	/* What the peer sent before it went still counts. One pass takes a whole ring. */
	(link->initiator ? take_responses : serve_requests)(link);
	link_free(link);
}

struct link *link_accept(struct watch *listener)
{
	for (int fd; (fd = socket_accept(listener->fd)) >= 0;) {
		struct link *link = calloc(1, sizeof(*link));

		if (!link) {
			close(fd);
		} else if (watch_add(&link->watch, fd, link_ready)) {
			free(link);
		} else {
			link->next = self.links;
			self.links = link;
			return link;
		}
	}
	return NULL;
}

/* Takes a connected socket, and closes it on failure. */
struct link *link_connect(int fd)
{
	struct link *link = calloc(1, sizeof(*link));
	int memory = memfd_create("pyverbs-shm", MFD_CLOEXEC | MFD_ALLOW_SEALING), error;

	if (!link || memory < 0 || ftruncate(memory, sizeof(struct rings)) || fcntl(memory, F_ADD_SEALS, SEALS)) {
		error = errno;
	} else {
		link->initiator = true;
		error = map_rings(link, memory) ?: socket_send_fd(fd, memory);
	}
	if (memory >= 0)
		close(memory);
	if (error)
		close(fd);
	else
		error = watch_add(&link->watch, fd, link_ready);
	if (error) {
		if (link && link->rings)
			munmap(link->rings, sizeof(*link->rings));
		free(link);
		return fail_null(error);
	}
	link->next = self.links;
	self.links = link;
	return link;
}

/* The link to the process that holds a QP. Fails with ECONNREFUSED if there is no such process. */
struct link *link_to(uint32_t qpn)
{
	int node = (qpn & MASK24) >> QP_BITS, fd, error;
	struct link *link = self.peers[node];
	char name[16];

	if (link && !link->in->writer_left)
		return link;
	fd = socket_new();
	if (fd < 0)
		return NULL;
	snprintf(name, sizeof(name), "node/%d", node);
	error = socket_connect(fd, name);
	if (error)
		close(fd);
	else if (!(link = link_connect(fd)))
		error = errno;
	if (error)
		return fail_null(error == EACCES || error == EPIPE ? ECONNREFUSED : error);
	link->node = node;
	return self.peers[node] = link;
}

static void node_ready(struct watch *listener)
{
	for (struct link *link; (link = link_accept(listener));)
		if (socket_peer(link->watch.fd) == getpid())
			self.loopback = link;
}

/* Starts at a random number, so that a dead process's QP numbers are unlikely to come back soon.
 * The first and last are left out: they hold QP0, QP1 and the multicast QP. */
int node_listen(struct watch *listener)
{
	int error = watch_add(listener, socket_new(), node_ready);
	uint32_t start = random32() % MAX_NODES;
	char name[16];

	if (error)
		return error;
	for (unsigned i = 0; i < MAX_NODES; i++) {
		self.number = 1 + (start + i) % (MAX_NODES - 2);
		snprintf(name, sizeof(name), "node/%u", self.number);
		error = socket_bind(listener->fd, name);
		if (error != EADDRINUSE)
			return error ?: listen(listener->fd, SOMAXCONN) ? errno : 0;
	}
	return EUSERS;
}
