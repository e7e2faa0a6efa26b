/* The mock kernel is one process with one thread. It serves the processes under it, and runs the adapter. */
#pragma once
#include <endian.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>
#include "../preload/protocol.h"
#include "list.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define REQUIRE(condition) do { if (!(condition)) return EINVAL; } while (0)

enum { MICROSECOND = 1000, MILLISECOND = 1000000 };

/* main.c */
extern bool tracing;
_Noreturn void panic(const char *what);
void *allocate(size_t size);	/* zeroed */

/* timer.c */
struct timer {
	struct list link;
	uint64_t due;
	void (*expire)(struct timer *timer);
};

uint64_t now(clockid_t clock);
void timer_start(struct timer *timer, uint64_t nanoseconds, void (*expire)(struct timer *timer));
void timer_stop(struct timer *timer);
int timers_run(void);	/* returns the milliseconds until the next, or -1 */

/* process.c */
struct process {
	struct list link;
	struct list queues;	/* the driver's */
	pid_t pid;
	int socket, doorbells;
	void *doorbell_page;
	unsigned references;
	uint64_t pinned_pages;
	bool manual, gone;
};

extern struct list processes;
extern struct process kernel_process;	/* for memory that is the adapter's own */

struct process *process_new(int socket);
void process_end(struct process *process);
void process_release(struct process *process);
bool copy_from_user(struct process *process, void *to, uint64_t from, size_t size);
bool copy_to_user(struct process *process, uint64_t to, const void *from, size_t size);
int stat_descriptor(struct process *process, int fd, struct stat *status);
int shared_memory(size_t size, void **mapping);

/* A system call in progress. */
struct call {
	struct process *process;
	struct request request;
	struct reply reply;
	int fd;		/* goes to the caller with the reply, and is closed here */
};

static inline bool capable(const struct call *call, int capability)
{
	return call->request.credentials.capabilities >> capability & 1;
}

/* Not an errno: the caller has something to do first, and will then repeat the call. */
enum { RESTART = -1 };

/* file.c */
struct file;
struct file_operations {
	int (*write)(struct file *file, struct call *call);
	int (*ioctl)(struct file *file, struct call *call);
	int (*mmap)(struct file *file, struct call *call);
	void (*release)(struct file *file);
};

struct file {
	const struct file_operations *operations;	/* NULL for a file of events */
	struct file *next;
	uint64_t inode;
	struct credentials opener;
	int pipe;	/* the writing end, or -1 once every process has closed the other */
	unsigned references;
};

int files_watch(void);
void *file_open(struct call *call, size_t size, const struct file_operations *operations);
struct file *file_find(uint64_t inode);
struct file *file_of_descriptor(struct process *process, int fd);
struct file *file_hold(struct file *file);
void file_release(struct file *file);
void files_reap(void);
void file_post(struct file *file, const void *data, size_t size);
size_t file_drain(struct file *file, const void **data);

/* server.c */
void serve(int listener, int command);

/* sysfs.c */
void sysfs_create(const char *root);

/* The device nodes. */
void uverbs_open(struct call *call);
void cm_open(struct call *call);
