/* What a process and the mock kernel say to each other, on one socket a process. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define SOCKET_VARIABLE "MOCK_SOCKET"

/* A file of the mock kernel is the reading end of a pipe. This mode tells a device node from other pipes. */
#define NODE_MODE (S_IFIFO | S_ISVTX | 0600)

enum { PAGE = 4096, NODE_MAJOR = 231, NODE_MINOR = 192 };
#define NODE_FOLDER "dev/char/231:192"	/* in sysfs */
enum node { NODE_UVERBS, NODE_CM };

/* What Linux replaces a thread's credentials for. A fork does too. */
struct credentials {
	uint32_t pid, uid, euid, gid, egid, keeps_capabilities, capabilities;
};

struct request {
	enum {
		REQUEST_HELLO,		/* gets the page of doorbell registers */
		REQUEST_OPEN,
		REQUEST_WRITE,
		REQUEST_IOCTL,
		REQUEST_MMAP,
		REQUEST_CLOSE,		/* waits until closed files have been released */
		REQUEST_STEP,		/* runs the adapter */
		REQUEST_DOORBELL,	/* the same, with no reply */
	} kind;
	enum node node;
	uint64_t inode, address, size, offset;
	struct credentials credentials;
	uint64_t memlock;
	bool manual;			/* the adapter is not to run unasked */
	bool pinned;			/* this repeats a request that got REPLY_PIN */
	int pin_error;
};

struct reply {
	enum {
		REPLY_DONE,
		REPLY_PIN,		/* fault these pages in, and ask again */
		REPLY_WAIT,		/* read a byte from the file, and ask again */
	} kind;
	int error;
	uint64_t address;		/* of the pages, or of where the number of a new descriptor belongs */
	uint64_t size;
	bool writable;
};

/* Room for the one descriptor that a reply may carry. */
union descriptor_message {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};
