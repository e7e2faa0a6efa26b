/* Peers in other processes: asleep, busy, stopped, killed and forked. */
#include <dirent.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "harness.h"

static void sleeper(int fd)
{
	char byte;

	join_over(fd, open_end(IBV_QPT_RC));
	OK(read(fd, &byte, 1));
}

static struct end *partner_of(struct child child)
{
	struct end *end = open_end(IBV_QPT_RC);

	join_over(child.fd, end);
	return end;
}

static void write_and_read_back(struct end *a, unsigned seed)
{
	fill(a->memory, BUFFER, seed);
	OK(post(a, IBV_WR_RDMA_WRITE, BUFFER));
	EXPECT(a, SUCCESS);
	memset(a->memory, 0, BUFFER);
	OK(post(a, IBV_WR_RDMA_READ, BUFFER));
	EXPECT(a, SUCCESS);
	CHECK(filled(a->memory, BUFFER, seed));
}

CASE(target_sleeps)
{
	struct child child = spawn(sleeper);

	write_and_read_back(partner_of(child), 1);
	reap(child);
}

#define ECHOES 3000

/* Takes its time to post each receive, so that sends are refused and repeated. */
static void echo(int fd)
{
	struct end *end = open_end(IBV_QPT_RC);

	join_over(fd, end);
	for (int i = 0; i < ECHOES; i++) {
		if (i % 50 == 0)
			usleep(300);
		OK(receive(end, 0, slice(end, 0, BUFFER)));
		OK(post(end, IBV_WR_SEND, EXPECT(end, SUCCESS).byte_len));
		EXPECT(end, SUCCESS);
	}
}

CASE(messages_of_every_size_wrap_the_rings)
{
	struct child child = spawn(echo);
	struct end *a = partner_of(child);

	srand(3);
	for (int i = 0; i < ECHOES; i++) {
		uint32_t size = rand() % (i % 100 ? 300 : BUFFER / 2);

		fill(a->memory, size, i);
		OK(receive(a, 0, slice(a, BUFFER / 2, BUFFER / 2)));
		OK(post(a, IBV_WR_SEND, size));
		EQUAL(EXPECT(a, SUCCESS).opcode, IBV_WC_SEND);
		EQUAL(EXPECT(a, SUCCESS).byte_len, size);
		CHECK(filled(a->memory + BUFFER / 2, size, i));
	}
	reap(child);
}

/* Nobody polls: only doorbells can empty the rings, which these requests overfill both ways. */
CASE(bulk_transfers_finish_while_both_sides_sleep)
{
	struct child child = spawn(sleeper);
	struct end *a = partner_of(child);
	struct ibv_sge sge = slice(a, 0, BUFFER);

	OK(ibv_req_notify_cq(a->cq, 0));
	for (int i = 1; i <= 20; i++) {
		struct ibv_send_wr wr = request(a, i > 10 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, &sge);

		wr.send_flags = i == 20 ? IBV_SEND_SIGNALED : 0;
		OK(submit(a, wr));
	}
	CHECK(readable(a->channel->fd, 20000));
	EXPECT(a, SUCCESS);
	reap(child);
}

/* Polls its CQ first, so that the device expects to be polled, and then only watches memory. */
static void watcher(int fd)
{
	struct end *end = open_end(IBV_QPT_RC);
	struct ibv_wc wc;

	join_over(fd, end);
	for (unsigned round = 1; round <= 5; round++) {
		for (double stop = seconds() + 0.005; seconds() < stop;)
			OK(ibv_poll_cq(end->cq, 1, &wc));
		meet(fd);
		while (__atomic_load_n(&end->memory[BUFFER - 2], __ATOMIC_ACQUIRE) != round)
			;
		CHECK(filled(end->memory, BUFFER - 2, round));
	}
}

CASE(target_computes_and_initiator_sleeps)
{
	struct child child = spawn(watcher);
	struct end *a = partner_of(child);

	for (unsigned round = 1; round <= 5; round++) {
		meet(child.fd);
		state_of(a);	/* orders the last round's copy before this fill, for ThreadSanitizer */
		fill(a->memory, BUFFER - 2, round);
		a->memory[BUFFER - 2] = round;
		OK(post(a, IBV_WR_RDMA_WRITE, BUFFER - 1));
	}
	reap(child);
}

static void flooder(int fd)
{
	struct end *end = open_end(IBV_QPT_RC);

	join_over(fd, end);
	do
		OK(post(end, IBV_WR_RDMA_WRITE, BUFFER));
	while (!next_wc(end->cq).status);
}

CASE(deregistration_ends_all_access)
{
	struct child child = spawn(flooder);
	struct end *a = partner_of(child);

	usleep(20000);
	OK(ibv_dereg_mr(a->mr));
	a->mr = NULL;
	OK(mprotect(a->memory, BUFFER, PROT_NONE));
	reap(child);
	EQUAL(state_of(a), IBV_QPS_ERR);
}

static double murder(struct child child)
{
	OK(kill(child.pid, SIGKILL));
	EQUAL(waitpid(child.pid, NULL, 0), child.pid);
	close(child.fd);
	return seconds();
}

CASE(peer_is_killed_mid_transfer)
{
	enum { PEERS = 6 };
	struct child children[PEERS];
	struct end *ends[PEERS];
	double killed[PEERS];

	for (int i = 0; i < PEERS; i++)
		children[i] = spawn(i % 2 ? flooder : sleeper);
	for (int i = 0; i < PEERS; i++) {
		ends[i] = open_end(IBV_QPT_RC);
		ends[i]->attr.timeout = i % 3 ? 20 : 0;	/* neither would expire in time */
	}
	for (int i = 0; i < PEERS; i++) {
		join_over(children[i].fd, ends[i]);
		for (int n = 0; n < 8; n++)
			OK(post(ends[i], i % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, BUFFER));
		OK(post(ends[i], IBV_WR_SEND, 8));	/* which the peer never takes */
		usleep(300 * i);
		killed[i] = murder(children[i]);
	}
	for (int i = 0; i < PEERS; i++) {
		struct ibv_wc wc;

		while (!(wc = next_wc(ends[i]->cq)).status)
			;
		EQUAL(wc.status, IBV_WC_RETRY_EXC_ERR);
		CHECK(seconds() - killed[i] < 2);
	}
}

CASE(peer_is_killed_while_we_wait_to_receive)
{
	struct child child = spawn(sleeper), polite = spawn(sleeper);
	struct end *a = partner_of(child), *b = partner_of(polite);

	OK(receive(a, 0, slice(a, 0, 8)));
	OK(receive(b, 0, slice(b, 0, 8)));
	OK(ibv_req_notify_cq(a->cq, 0));
	reap(polite);
	murder(child);
	CHECK(readable(a->channel->fd, 2000));
	EXPECT(a, WR_FLUSH_ERR);
	EQUAL(next_event(a).event_type, IBV_EVENT_QP_FATAL);
	/* An orderly exit is as silent as on hardware. */
	CHECK(quiet(b) && state_of(b) == IBV_QPS_RTS);
}

static void datagram_sleeper(int fd)
{
	char byte;

	join_over(fd, open_end(IBV_QPT_UD));
	OK(read(fd, &byte, 1));
}

CASE(peer_is_stopped)
{
	struct child children[] = { spawn(sleeper), spawn(datagram_sleeper) };
	struct end *a = open_end(IBV_QPT_RC), *b = open_end(IBV_QPT_UD);

	a->attr.timeout = 10;
	for (int i = 0; i < 2; i++) {
		join_over(children[i].fd, i ? b : a);
		OK(kill(children[i].pid, SIGSTOP));
		EQUAL(waitpid(children[i].pid, NULL, WUNTRACED), children[i].pid);
	}
	OK(post(a, IBV_WR_RDMA_WRITE, 8));
	for (int i = 0; i < 1000; i++) {
		OK(post(b, IBV_WR_SEND, 4096));
		EXPECT(b, SUCCESS);
	}
	EXPECT(a, RETRY_EXC_ERR);
	for (int i = 0; i < 2; i++) {
		OK(kill(children[i].pid, SIGCONT));
		reap(children[i]);
	}
}

static struct end *parents_end;
static bool skip_leak_check;

int __lsan_is_turned_off(void)
{
	return skip_leak_check;
}

static void heir(UNUSED int fd)
{
	skip_leak_check = true;	/* it abandons its copy of the parent's objects on purpose */
	EQUAL(post(parents_end, IBV_WR_RDMA_WRITE, 8), EIO);
#ifndef __SANITIZE_THREAD__	/* which cannot start a thread in the child of a threaded parent */
	PAIR(RC);
	write_and_read_back(a, 2);
#endif
}

CASE(forked_child_leaves_the_parent_alone)
{
	struct child child = spawn(sleeper);

	parents_end = partner_of(child);
	write_and_read_back(parents_end, 1);
	reap(spawn(heir));	/* which destroys all that it inherited */
	write_and_read_back(parents_end, 3);
	reap(child);
}

/* Processes that are not dumpable cannot trace each other, nor open each other's descriptors. */
CASE(needs_no_privilege_and_no_tracing)
{
	struct child child;

	skip_leak_check = true;	/* which traces */
	if (!getuid())
		OK(setuid(65534));
	OK(prctl(PR_SET_DUMPABLE, 0));
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	child = spawn(sleeper);
	write_and_read_back(partner_of(child), 1);
	reap(child);
}

static void sleeper_with_child(int fd)
{
	struct end *end = open_end(IBV_QPT_RC);
	char byte;

	join_over(fd, end);
	OK(post(end, IBV_WR_RDMA_WRITE, 8));
	EXPECT(end, SUCCESS);
	if (fork())
		meet(fd);
	_exit(read(fd, &byte, 1));
}

CASE(forked_child_does_not_hide_a_death)
{
	struct child child = spawn(sleeper_with_child);
	struct end *a = partner_of(child);
	int keeps_grandchild = dup(child.fd);
	double killed;

	meet(child.fd);
	killed = murder(child);
	OK(post(a, IBV_WR_RDMA_WRITE, 8));
	EXPECT(a, RETRY_EXC_ERR);
	CHECK(seconds() - killed < 2);
	close(keeps_grandchild);
}

/* Looks at the device's thread alone: sanitizers have threads too. */
static void thread_activity(char *text, size_t size)
{
	DIR *tasks = opendir("/proc/self/task");

	*text = 0;
	for (struct dirent *task; !*text && (task = readdir(tasks));) {
		char path[300];
		FILE *file;

		snprintf(path, sizeof(path), "/proc/self/task/%s/status", task->d_name);
		if (!(file = fopen(path, "r")))
			continue;
		text[fread(text, 1, size - 1, file)] = 0;
		fclose(file);
		if (strncmp(text, "Name:\tshm0\n", 11))
			*text = 0;
	}
	closedir(tasks);
}

CASE(idle_device_never_wakes)
{
	struct child child = spawn(sleeper);
	static char before[8192], after[8192];
	int tries = 0;

	write_and_read_back(partner_of(child), 1);
	do {
		CHECK(tries++ < 10);
		usleep(100000);
		thread_activity(before, sizeof(before));
		usleep(400000);
		thread_activity(after, sizeof(after));
	} while (!strstr(before, "State:\tS") || strcmp(strstr(before, "voluntary_ctxt"), strstr(after, "voluntary_ctxt")));
	reap(child);
}

static int open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

CASE(closing_the_last_context_frees_everything)
{
	int before = open_descriptors();
	static char status[8192];

	for (int round = 0; round < 3; round++) {
		PAIR(RC);
		OK(post(a, IBV_WR_RDMA_WRITE, 8));
		EXPECT(a, SUCCESS);
		close_end(a);
		close_end(b);
		EQUAL(open_descriptors(), before);
	}
	for (int tries = 0; thread_activity(status, sizeof(status)), *status; usleep(10000))
		CHECK(tries++ < 500);
}
