/* kernel PRELOAD COMMAND...: starts the mock kernel in the background, and becomes the command. */
#include <err.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include "driver.h"

bool tracing;

void panic(const char *what)
{
	err(EXIT_FAILURE, "%s", what);
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		panic("calloc");
	return memory;
}

static char *join(const char *first, const char *between, const char *second)
{
	char *text;

	if (asprintf(&text, "%s%s%s", first, between, second) < 0)
		panic("asprintf");
	return text;
}

/*
 * A process that drops its privileges must still get through, and no other user's may. So anyone can connect who knows
 * the socket's name. Only the environment tells it: the folder cannot be listed, and /proc/net has an earlier one.
 */
static char *hide(const char *root, const char *path)
{
	char *secret = join(root, "/", "kernel.XXXXXX");

	if (close(mkstemp(secret)) || rename(path, secret) || chmod(secret, 0666) || chmod(root, 0711))
		panic(secret);
	return secret;
}

static int listen_at(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (strlen(path) >= sizeof(address.sun_path))
		errx(EXIT_FAILURE, "%s is too long for a socket's name; set TMPDIR to a shorter path", path);
	strcpy(address.sun_path, path);
	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, SOMAXCONN))
		panic(path);
	return listener;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

/* A grandchild in a session of its own, so that neither the command's wait() nor its Ctrl-C finds it. */
static _Noreturn void be_the_kernel(const char *root, int listener, int command, int ready)
{
	struct rlimit files;

	if (setsid() < 0 || fork())
		_exit(0);
	signal(SIGPIPE, SIG_IGN);
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	if (listen(listener, SOMAXCONN))	/* again, so that SO_PEERCRED names this process */
		panic("listen");
	if (!freopen("/dev/null", "r", stdin) || !freopen("/dev/null", "w", stdout))
		panic("/dev/null");
	close(ready);
	serve(listener, command);
	exit(nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS) ? EXIT_FAILURE : EXIT_SUCCESS);
}

int main(int count, char **arguments)
{
	const char *link = getenv("MOCK_LINK") ?: "ib", *preloaded = getenv("LD_PRELOAD");
	int ready[2];

	if (count < 3)
		errx(2, "name a command to run on %s", driver.name);
	if (strcmp(link, "ib") && strcmp(link, "eth"))
		errx(2, "MOCK_LINK is '%s', but must be 'ib' or 'eth'", link);
	tracing = getenv("MOCK_TRACE");
	port_init(!strcmp(link, "eth"));

	char *root = mkdtemp(join(getenv("TMPDIR") ?: "/tmp", "/", "emulator.XXXXXX"));
	if (!root)
		panic("mkdtemp");
	char *path = join(root, "/", "kernel");
	int listener = listen_at(path), command = syscall(SYS_pidfd_open, getpid(), 0);
	if (command < 0 || pipe(ready))
		panic("pidfd_open");
	mode_t mask = umask(022);
	sysfs_create(root);
	umask(mask);
	char *secret = hide(root, path);
	free(path);

	pid_t child = fork();
	if (!child)
		be_the_kernel(root, listener, command, ready[1]);
	close(ready[1]);
	if (child < 0 || waitpid(child, NULL, 0) < 0 || read(ready[0], &(char){ 0 }, 1))
		panic("fork");
	close(ready[0]);

	setenv(SOCKET_VARIABLE, secret, true);
	setenv("SYSFS_PATH", root, true);
	if (!driver.own_fabric)
		setenv("MOCK_LINK", link, true);
	setenv("PYVERBS_TEST_ADDRESS", "127.0.0.1", true);
	if (!preloaded || !strstr(preloaded, arguments[1]))	/* last, as a sanitizer's runtime must be first */
		setenv("LD_PRELOAD", preloaded ? join(preloaded, ":", arguments[1]) : arguments[1], true);
	execvp(arguments[2], arguments + 2);
	err(127, "%s", arguments[2]);
}
