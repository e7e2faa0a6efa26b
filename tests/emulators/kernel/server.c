/* The main loop: it answers system calls, and runs the adapter. */
#include <sys/epoll.h>
#include "driver.h"

/*
 * Most doorbells arrive as requests. The rest (a post that takes no lock, the arming of a CQ, a receive on a broken
 * QP) are found by a scan, which follows any work closely and then ever more slowly.
 */
enum { SHORTEST_PAUSE = MILLISECOND, LONGEST_PAUSE = 32 * MILLISECOND };

static struct timer scan_timer;
static uint64_t scan_pause;

static void scan(struct timer *timer)
{
	bool busy = false;

	FOR_EACH(struct process, process, &processes, link)
		busy |= !process->manual && driver.run(process);
	scan_pause = busy ? SHORTEST_PAUSE : MIN(2 * scan_pause, LONGEST_PAUSE);
	if (!list_is_empty(&processes))
		timer_start(timer, scan_pause, scan);
}

static void scan_soon(void)
{
	if (scan_pause != SHORTEST_PAUSE || !scan_timer.link.next)
		timer_start(&scan_timer, scan_pause = SHORTEST_PAUSE, scan);
}

static int call_on_file(struct call *call)
{
	struct file *file = file_find(call->request.inode);

	if (!file || !file->operations)
		return EBADF;
	if (call->request.kind == REQUEST_WRITE)	/* which Linux takes only from the one who opened the file */
		return memcmp(&file->opener, &call->request.credentials, sizeof(file->opener)) ? EACCES :
		       file->operations->write(file, call);
	if (call->request.kind == REQUEST_IOCTL)
		return file->operations->ioctl ? file->operations->ioctl(file, call) : ENOTTY;
	return file->operations->mmap ? file->operations->mmap(file, call) : ENODEV;
}

static int dispatch(struct call *call)
{
	switch (call->request.kind) {
	case REQUEST_HELLO:
		call->process->manual = call->request.manual;
		call->fd = dup(call->process->doorbells);
		return 0;
	case REQUEST_OPEN:
		(call->request.node == NODE_CM ? cm_open : uverbs_open)(call);
		return 0;
	case REQUEST_WRITE:
	case REQUEST_IOCTL:
	case REQUEST_MMAP:
		return call_on_file(call);
	case REQUEST_STEP:
	case REQUEST_DOORBELL:
		driver.run(call->process);
		return 0;
	case REQUEST_CLOSE:
		return 0;
	}
	return ENOSYS;
}

static void send_reply(struct call *call)
{
	union descriptor_message control = { .header = {
		.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS,
	} };
	struct msghdr message = { .msg_iov = &(struct iovec){ &call->reply, sizeof(call->reply) }, .msg_iovlen = 1 };

	if (call->fd >= 0 && !call->reply.error) {
		memcpy(CMSG_DATA(&control.header), &call->fd, sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	sendmsg(call->process->socket, &message, MSG_DONTWAIT);
	if (call->fd >= 0)
		close(call->fd);
}

static void answer(struct process *process)
{
	struct call call = { .process = process, .fd = -1 };

	if (recv(process->socket, &call.request, sizeof(call.request), 0) != sizeof(call.request)) {
		process_end(process);
		return;
	}
	if (call.request.kind != REQUEST_DOORBELL && call.request.kind != REQUEST_STEP)
		files_reap();	/* a file that was closed before this call is gone before it */
	int error = dispatch(&call);
	call.reply.error = error == RESTART ? 0 : error;
	if (call.request.kind != REQUEST_DOORBELL)
		send_reply(&call);
	scan_soon();
}

static void watch(int events, int fd, void *token)
{
	if (epoll_ctl(events, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN, { .ptr = token } }))
		panic("epoll_ctl");
}

/* Returns when the command, given as a pidfd, has ended, and so has each process that used the device. */
void serve(int listener, int command)
{
	int events = epoll_create1(EPOLL_CLOEXEC), closings = files_watch();

	watch(events, listener, &listener);
	watch(events, command, &command);
	watch(events, closings, &closings);
	driver.power_on();
	while (command >= 0 || !list_is_empty(&processes)) {
		struct epoll_event event;

		if (epoll_wait(events, &event, 1, timers_run()) != 1)
			continue;
		if (event.data.ptr == &listener) {
			int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

			watch(events, socket, process_new(socket));
		} else if (event.data.ptr == &command) {
			epoll_ctl(events, EPOLL_CTL_DEL, command, NULL);
			command = -1;
		} else if (event.data.ptr == &closings) {
			files_reap();
		} else {
			answer(event.data.ptr);
		}
	}
}
