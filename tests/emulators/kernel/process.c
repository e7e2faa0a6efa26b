/* The processes that have opened a device node, and their memory. */
#include <stdio.h>
#include <sys/mman.h>
#include "kernel.h"

struct list processes = LIST_OF_NONE(processes);
struct process kernel_process;

/* Returns a descriptor for it. If `mapping` is given, it is also mapped here. */
int shared_memory(size_t size, void **mapping)
{
	int fd = memfd_create("adapter", MFD_CLOEXEC);

	if (fd < 0 || ftruncate(fd, size))
		panic("memfd_create");
	if (mapping && (*mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED)
		panic("mmap");
	return fd;
}

struct process *process_new(int socket)
{
	struct process *process = allocate(sizeof(*process));
	struct ucred peer;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }))
		panic("SO_PEERCRED");
	process->pid = peer.pid;
	process->socket = socket;
	process->doorbells = shared_memory(PAGE, &process->doorbell_page);
	process->references = 1;
	list_init(&process->queues);
	list_add(&processes, &process->link);
	return process;
}

/* Its objects last until their file is closed, which a child may put off. But its memory is gone. */
void process_end(struct process *process)
{
	process->gone = true;
	close(process->socket);
	close(process->doorbells);
	list_remove(&process->link);
	process_release(process);
}

void process_release(struct process *process)
{
	if (--process->references)
		return;
	munmap(process->doorbell_page, PAGE);
	free(process);
}

static bool copy(typeof(process_vm_readv) *move, struct process *process, void *ours, uint64_t theirs, size_t size)
{
	if (process->gone)
		return false;
	ssize_t moved =
		move(process->pid, &(struct iovec){ ours, size }, 1, &(struct iovec){ (void *)theirs, size }, 1, 0);
	if (moved < 0 && errno != EFAULT && errno != ESRCH)
		panic("cannot reach the memory of a process");
	process->gone = moved < 0 && errno == ESRCH;
	return moved == (ssize_t)size;
}

bool copy_from_user(struct process *process, void *to, uint64_t from, size_t size)
{
	if (process == &kernel_process)
		return memcpy(to, (void *)from, size);
	return copy(process_vm_readv, process, to, from, size);
}

bool copy_to_user(struct process *process, uint64_t to, const void *from, size_t size)
{
	if (process == &kernel_process)
		return memcpy((void *)to, from, size);
	return copy(process_vm_writev, process, (void *)from, to, size);
}

int stat_descriptor(struct process *process, int fd, struct stat *status)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", process->pid, fd);
	return stat(path, status) ? EBADF : 0;
}
