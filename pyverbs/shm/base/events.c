/* Event queues with a pollable descriptor. */
#include <sys/socket.h>
#include <sys/un.h>

#include "base/base.h"

/* A socket, because peeking at one blocks, restarts and obeys O_NONBLOCK as a device's read() does,
 * yet lets us withdraw events. Connected to itself, it takes one descriptor and hears no one else. */
int events_open(struct events *events)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	socklen_t size = sizeof(name);
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), error;

	if (fd < 0)
		return errno;
	/* Given no name, the kernel picks one. */
	if (bind(fd, (struct sockaddr *)&name, sizeof(name.sun_family)) || getsockname(fd, (struct sockaddr *)&name, &size) ||
	    connect(fd, (struct sockaddr *)&name, size)) {
		error = errno;
		close(fd);
		return error;
	}
	while (recv(fd, NULL, 0, MSG_DONTWAIT) >= 0)	/* what a stranger sent before it was connected */
		;
	*events = (struct events){ TAILQ_HEAD_INITIALIZER(events->queue), fd, epoch };
	return 0;
}

void events_close(struct events *events)
{
	for (struct event *event; (event = TAILQ_FIRST(&events->queue)); free(event))
		TAILQ_REMOVE(&events->queue, event, entry);
	close(atomic_exchange(&events->fd, -1));
}

void events_push(struct events *events, struct event *event)
{
	if (TAILQ_EMPTY(&events->queue))
		send(events->fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
	TAILQ_INSERT_TAIL(&events->queue, event, entry);
}

void events_remove(struct events *events, struct event *event)
{
	char byte;

	TAILQ_REMOVE(&events->queue, event, entry);
	if (TAILQ_EMPTY(&events->queue))
		recv(events->fd, &byte, 1, MSG_DONTWAIT);
}

void events_post(struct events *events, void *subject, int type)
{
	struct event *event = malloc(sizeof(*event));

	if (event) {
		*event = (struct event){ .subject = subject, .type = type };
		events_push(events, event);
	}
}

void events_drop(struct events *events, void *subject)
{
	for (struct event *event = TAILQ_FIRST(&events->queue), *next; event; event = next) {
		next = TAILQ_NEXT(event, entry);
		if (event->subject == subject) {
			events_remove(events, event);
			free(event);
		}
	}
}

struct event *events_take(struct events *events)
{
	if (events->epoch != epoch)
		return fail_null(EIO);
	for (;;) {
		struct event *event;
		char byte;
		ssize_t size = recv(events->fd, &byte, 1, MSG_PEEK);

		/* Closing a device's channel does not wake its reader, and programs exit with one blocked. */
		if (size < 0 && errno == EBADF && events->fd < 0)
			for (;;)
				pause();
		if (size < 0)
			return NULL;
		lock();
		event = TAILQ_FIRST(&events->queue);
		if (event) {
			events_remove(events, event);
			return event;
		}
		unlock();
	}
}
