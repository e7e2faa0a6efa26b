/* A process's connection to the mock kernel, and the doorbells that it rings through it. */
#include "link.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sockaddr_un kernel_address = { .sun_family = AF_UNIX };
static int kernel = -1;
static pid_t owner;		/* a child of vfork sees its parent's variables */
static char *doorbells;		/* set once the connection is up */
static bool eager, manual;

static int new_socket(void)
{
	return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
}

static int exchange(const struct request *request, struct reply *reply, int *fd)
{
	union descriptor_message control;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ reply, sizeof(*reply) }, .msg_iovlen = 1,
		.msg_control = &control, .msg_controllen = sizeof(control),
	};
	ssize_t size;

	while ((size = send(kernel, request, sizeof(*request), MSG_NOSIGNAL)) < 0 && errno == EINTR)
		;
	while (size > 0 && (size = recvmsg(kernel, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR)
		size = 1;
	if (size != sizeof(*reply))
		return EIO;
	if (message.msg_flags & MSG_CTRUNC)
		return EMFILE;
	if (CMSG_FIRSTHDR(&message))
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return reply->error;
}

static int connect_to_kernel(void)
{
	struct ucred peer;
	struct reply reply;
	int page = -1;

	if (kernel < 0 && (kernel = new_socket()) < 0)
		return errno;
	if (connect(kernel, (struct sockaddr *)&kernel_address, sizeof(kernel_address)) && errno != EISCONN)
		return errno;
	if (!getsockopt(kernel, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }))
		prctl(PR_SET_PTRACER, peer.pid);	/* Yama would forbid the adapter's DMA */

	int error = exchange(&(struct request){ .kind = REQUEST_HELLO, .manual = manual }, &reply, &page);
	if (error)
		return error;
	char *mapping = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, page, 0);
	close(page);
	if (mapping == MAP_FAILED)
		return ENOMEM;
	owner = getpid();
	__atomic_store_n(&doorbells, mapping, __ATOMIC_RELEASE);
	return 0;
}

int link_call(const struct request *request, struct reply *reply, int *fd)
{
	int saved = errno, cancellation;

	*fd = -1;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&lock);
	int error = (doorbells ? 0 : connect_to_kernel()) ?: exchange(request, reply, fd);
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
	errno = saved;
	return error;
}

bool link_is_up(void)
{
	return doorbells && owner == getpid();
}

const void *link_doorbells(void)
{
	return manual ? NULL : doorbells;
}

/* Not inlined, so that callgrind can leave it out by name. */
__attribute__((noinline)) void mock_step(void)
{
	link_call(&(struct request){ .kind = REQUEST_STEP }, &(struct reply){ 0 }, &(int){ 0 });
}

static __attribute__((noinline)) void forward_doorbells(void)
{
	if (doorbells_rung(doorbells)) {	/* a full socket already holds a doorbell */
		int saved = errno;

		send(kernel, &(struct request){ .kind = REQUEST_DOORBELL }, sizeof(struct request),
		     MSG_DONTWAIT | MSG_NOSIGNAL);
		errno = saved;
	}
}

/* A doorbell is a plain store, which wakes nobody. But a provider ends each post and poll with this call. */
int pthread_spin_unlock(pthread_spinlock_t *spin)
{
	static int (*unlock)(pthread_spinlock_t *);

	if (!unlock)
		unlock = dlsym(RTLD_NEXT, "pthread_spin_unlock");
	int result = unlock(spin);
	if (doorbells && eager)
		mock_step();
	else if (doorbells && !manual)
		forward_doorbells();
	return result;
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

/* The child is another process to the kernel. It takes its socket now, so that its count of descriptors is steady. */
static void in_child(void)
{
	char *inherited = doorbells;

	doorbells = NULL;
	if (inherited)
		munmap(inherited, PAGE);
	if (kernel >= 0) {
		close(kernel);
		kernel = new_socket();
	}
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void load(void)
{
	strncpy(kernel_address.sun_path, getenv(SOCKET_VARIABLE) ?: "", sizeof(kernel_address.sun_path) - 1);
	eager = getenv("MOCK_EAGER");
	manual = getenv("MOCK_NO_THREAD");
	pthread_atfork(before_fork, in_parent, in_child);
}
