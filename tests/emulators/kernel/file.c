/* Open files. Each is a pipe: the holders can poll and read it, and the kernel sees when the last has closed it. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include "kernel.h"

enum { BUCKETS = 4096, LARGEST_PIPE = 1 << 20 };

static struct file *files[BUCKETS];
static int closings;

/* Returns a descriptor that is readable when files_reap() has work. */
int files_watch(void)
{
	return closings = epoll_create1(EPOLL_CLOEXEC);
}

/* Gives the caller a new file, which starts a structure of `size` bytes. */
void *file_open(struct call *call, size_t size, const struct file_operations *operations)
{
	struct file *file = allocate(size);
	struct stat status;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) || fcntl(ends[1], F_SETFL, O_NONBLOCK) || fstat(ends[1], &status) ||
	    (operations && fchmod(ends[1], NODE_MODE & ~S_IFMT)) ||
	    epoll_ctl(closings, EPOLL_CTL_ADD, ends[1], &(struct epoll_event){ .data.ptr = file }))
		panic("cannot make a file");
	*file = (struct file){
		.operations = operations, .next = files[status.st_ino % BUCKETS], .inode = status.st_ino,
		.opener = call->request.credentials, .pipe = ends[1], .references = 1,
	};
	files[status.st_ino % BUCKETS] = file;
	call->fd = ends[0];
	return file;
}

static struct file **place_of(uint64_t inode)
{
	struct file **place = &files[inode % BUCKETS];

	while (*place && (*place)->inode != inode)
		place = &(*place)->next;
	return place;
}

struct file *file_find(uint64_t inode)
{
	return *place_of(inode);
}

struct file *file_of_descriptor(struct process *process, int fd)
{
	struct stat status;

	return stat_descriptor(process, fd, &status) || !S_ISFIFO(status.st_mode) ? NULL : file_find(status.st_ino);
}

struct file *file_hold(struct file *file)
{
	file->references++;
	return file;
}

void file_release(struct file *file)
{
	if (file && !--file->references)
		free(file);
}

void files_reap(void)
{
	for (struct epoll_event event; epoll_wait(closings, &event, 1, 0) == 1;) {
		struct file *file = event.data.ptr;

		*place_of(file->inode) = file->next;
		close(file->pipe);
		file->pipe = -1;
		if (file->operations)
			file->operations->release(file);
		file_release(file);
	}
}

void file_post(struct file *file, const void *data, size_t size)
{
	while (file->pipe >= 0 && write(file->pipe, data, size) < 0 && errno == EAGAIN) {
		int capacity = 2 * fcntl(file->pipe, F_GETPIPE_SZ);

		if (capacity > LARGEST_PIPE || fcntl(file->pipe, F_SETPIPE_SZ, capacity) < 0)
			panic("too many events are unread");
	}
}

/* Takes back all that is unread, and returns its size. `*data` holds until the next call. */
size_t file_drain(struct file *file, const void **data)
{
	static uint64_t unread[LARGEST_PIPE / 8];
	char path[32];

	*data = unread;
	if (file->pipe < 0)
		return 0;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file->pipe);
	int reader = open(path, O_RDONLY | O_NONBLOCK);
	if (reader < 0)
		panic(path);
	ssize_t size = read(reader, unread, sizeof(unread));
	close(reader);
	return size < 0 ? 0 : size;
}
