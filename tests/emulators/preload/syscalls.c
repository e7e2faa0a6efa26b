/* The system calls through which rdma-core reaches the kernel. Those on a device node go to the mock kernel. */
#undef _FORTIFY_SOURCE
#include "link.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define REAL(name) ({ static typeof(name) *real; real ?: (real = dlsym(RTLD_NEXT, #name)); })

static int fail(int error)
{
	errno = error;
	return -1;
}

static int node_at(const char *path)
{
	if (!strcmp(path, "/dev/infiniband/uverbs0"))
		return NODE_UVERBS;
	return strcmp(path, "/dev/infiniband/rdma_cm") ? -1 : NODE_CM;
}

/* Returns 0 unless `fd` is a device node. Keeping no table makes dup, fork and exec work by themselves. */
static uint64_t inode_of(int fd)
{
	struct stat status;
	int saved = errno;
	bool ours = !REAL(fstat)(fd, &status) && status.st_mode == NODE_MODE;

	errno = saved;
	return ours ? status.st_ino : 0;
}

static int pin(const struct reply *pages)
{
	uint64_t offset = pages->address % PAGE;
	int advice = pages->writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ, saved = errno;
	int error = madvise((void *)(pages->address - offset), offset + pages->size, advice) ? EFAULT : 0;

	errno = saved;
	return error;
}

static void identify(struct request *request)
{
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct rlimit memlock;

	syscall(SYS_capget, &(struct __user_cap_header_struct){ _LINUX_CAPABILITY_VERSION_3, 0 }, sets);
	getrlimit(RLIMIT_MEMLOCK, &memlock);
	request->memlock = memlock.rlim_cur;
	request->credentials = (struct credentials){
		getpid(), getuid(), geteuid(), getgid(), getegid(), prctl(PR_GET_KEEPCAPS), sets[0].effective,
	};
}

/* Runs a command, doing on the way what the kernel does in the caller's own context. */
static int command(int fd, struct request request)
{
	identify(&request);
	for (;;) {
		struct reply reply;
		int new_fd, error = link_call(&request, &reply, &new_fd);

		if (error)
			return fail(error);
		if (new_fd >= 0)
			*(int *)reply.address = new_fd;
		if (reply.kind == REPLY_DONE)
			return 0;
		if (reply.kind == REPLY_PIN) {
			request.pinned = true;
			request.pin_error = pin(&reply);
			continue;
		}
		ssize_t size = read(fd, &(char){ 0 }, 1);	/* heeds O_NONBLOCK, signals and cancellation */
		if (size <= 0)
			return fail(size ? errno : EIO);
	}
}

int open(const char *path, int flags, ...)
{
	va_list rest;
	int node = node_at(path), fd;

	va_start(rest, flags);
	mode_t mode = va_arg(rest, mode_t);
	va_end(rest);
	if (node < 0)
		return REAL(open)(path, flags, mode);
	struct request request = { .kind = REQUEST_OPEN, .node = node };
	identify(&request);
	int error = link_call(&request, &(struct reply){ 0 }, &fd);
	return error ? fail(error) : fd;
}

/* The kernel has let go of a file's queues and ports by the time that close returns. */
int close(int fd)
{
	bool ours = link_is_up() && inode_of(fd);
	int result = REAL(close)(fd);

	if (ours)
		link_call(&(struct request){ .kind = REQUEST_CLOSE }, &(struct reply){ 0 }, &fd);
	return result;
}

/* A node is not open for writing, so only a write that failed needs a second look. */
ssize_t write(int fd, const void *data, size_t size)
{
	int saved = errno;
	ssize_t written = REAL(write)(fd, data, size);
	uint64_t inode = written < 0 && errno == EBADF ? inode_of(fd) : 0;

	if (!inode)
		return written;
	errno = saved;
	struct request request = { .kind = REQUEST_WRITE, .inode = inode, .address = (uintptr_t)data, .size = size };
	return command(fd, request) ? -1 : (ssize_t)size;
}

int ioctl(int fd, unsigned long number, ...)
{
	va_list rest;

	va_start(rest, number);
	void *argument = va_arg(rest, void *);
	va_end(rest);
	uint64_t inode = number == RDMA_VERBS_IOCTL ? inode_of(fd) : 0;
	if (!inode)
		return REAL(ioctl)(fd, number, argument);
	return command(fd, (struct request){ .kind = REQUEST_IOCTL, .inode = inode, .address = (uintptr_t)argument });
}

void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
	uint64_t inode = flags & MAP_ANONYMOUS ? 0 : inode_of(fd);

	if (!inode)
		return REAL(mmap)(at, size, protection, flags, fd, offset);
	struct request request = { .kind = REQUEST_MMAP, .inode = inode, .size = size, .offset = offset };
	int memory, error = link_call(&request, &(struct reply){ 0 }, &memory);
	if (error) {
		errno = error;
		return MAP_FAILED;
	}
	void *mapping = REAL(mmap)(at, size, protection, flags, memory, 0);
	REAL(close)(memory);
	return mapping;
}

static void describe_node(struct stat *status)
{
	status->st_mode = S_IFCHR | 0666;
	status->st_rdev = makedev(NODE_MAJOR, NODE_MINOR);
}

int fstat(int fd, struct stat *status)
{
	int result = REAL(fstat)(fd, status);

	if (!result && status->st_mode == NODE_MODE)
		describe_node(status);
	return result;
}

int stat(const char *path, struct stat *status)
{
	if (node_at(path) < 0)
		return REAL(stat)(path, status);
	*status = (struct stat){ .st_nlink = 1 };
	describe_node(status);
	return 0;
}

int access(const char *path, int mode)
{
	return REAL(access)(node_at(path) < 0 ? path : "/dev/null", mode);
}

/* How a program finds out what a character device is. */
ssize_t readlink(const char *path, char *target, size_t size)
{
	char moved[PATH_MAX];

	if (strcmp(path, "/sys/" NODE_FOLDER "/subsystem"))
		return REAL(readlink)(path, target, size);
	snprintf(moved, sizeof(moved), "%s/" NODE_FOLDER "/subsystem", getenv("SYSFS_PATH") ?: "/sys");
	return REAL(readlink)(moved, target, size);
}

/* Without RDMA netlink, rdma-core looks for devices under SYSFS_PATH. */
int socket(int family, int type, int protocol)
{
	if (family == AF_NETLINK && protocol == NETLINK_RDMA)
		return fail(EPROTONOSUPPORT);
	return REAL(socket)(family, type, protocol);
}

/* On a 64-bit system these are the same calls. */
int open64(const char *path, int flags, ...) __attribute__((alias("open")));
void *mmap64(void *at, size_t size, int protection, int flags, int fd, off64_t offset) __attribute__((alias("mmap")));

int fstat64(int fd, struct stat64 *status)
{
	return fstat(fd, (struct stat *)status);
}

int stat64(const char *path, struct stat64 *status)
{
	return stat(path, (struct stat *)status);
}

/* What a library calls that was built for glibc before 2.33, as conda-forge's are. */
int __fxstat(int version, int fd, struct stat *status)
{
	(void)version;
	return fstat(fd, status);
}

int __xstat(int version, const char *path, struct stat *status)
{
	(void)version;
	return stat(path, status);
}
