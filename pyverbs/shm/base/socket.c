/* Unix sockets between processes of one user. Their names are abstract, so they leave no file. */
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/base.h"
#include "transport/wire.h"

union fd_message {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

uint32_t random32(void)
{
	uint32_t value;

	return getrandom(&value, sizeof(value), GRND_NONBLOCK) > 0 ? value : (uint32_t)now_ns();
}

static socklen_t address_of(struct sockaddr_un *address, const char *name)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "pyverbs-shm/%d/%u/%s",
			WIRE_VERSION, geteuid(), name);
}

/* The process at the other end, or -1 if it is another user's. Anyone can bind or connect to an abstract
 * name, so both ends ask. */
pid_t socket_peer(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == geteuid() ? peer.pid : -1;
}

int socket_new(void)
{
	return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int socket_bind(int fd, const char *name)
{
	struct sockaddr_un address;
	socklen_t size = address_of(&address, name);

	return bind(fd, (struct sockaddr *)&address, size) ? errno : 0;
}

/* After EACCES the socket is connected to a stranger, and good only for closing. */
int socket_connect(int fd, const char *name)
{
	struct sockaddr_un address;
	socklen_t size = address_of(&address, name);

	if (connect(fd, (struct sockaddr *)&address, size))
		return errno;
	return socket_peer(fd) >= 0 ? 0 : EACCES;
}

int socket_accept(int listener)
{
	int fd;

	while ((fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0 && socket_peer(fd) < 0)
		close(fd);
	return fd;
}

int socket_send_fd(int socket, int fd)
{
	union fd_message control = { .space = { 0 } };
	struct msghdr message = { .msg_iov = &(struct iovec){ "", 1 }, .msg_iovlen = 1,
				  .msg_control = &control, .msg_controllen = sizeof(control) };

	control.header.cmsg_len = CMSG_LEN(sizeof(fd));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

int socket_receive_fd(int socket)
{
	union fd_message control = { .space = { 0 } };
	char byte;
	struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 }, .msg_iovlen = 1,
				  .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof(int)) };
	int fd;

	if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) < 0)
		return -1;
	if (control.header.cmsg_type != SCM_RIGHTS || control.header.cmsg_len != CMSG_LEN(sizeof(fd)))
		return fail_minus(EPROTO);
	memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}
