/* Registered memory that vanishes fails a request, and every other fault is left to the program. */
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "harness.h"

#define PAGE (64 << 10)	/* a whole number of pages on any machine */

/* Puts a file of two pages at the start of an end's buffer, and then takes away the second. */
static void lose_memory(struct end *end, int signal)
{
	int file = memfd_create("region", 0);
	uint8_t *second = end->memory + PAGE;

	OK(ftruncate(file, 2 * PAGE));
	CHECK(mmap(end->memory, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == end->memory);
	OK(signal == SIGBUS ? ftruncate(file, PAGE) : mprotect(second, PAGE, PROT_NONE));
	close(file);
}

static enum ibv_wc_status outcome(struct end *a, struct end *b, enum ibv_wr_opcode opcode, uint32_t offset, uint32_t length)
{
	static uint32_t calls;
	struct ibv_sge sge;

	/* ThreadSanitizer never unlocks a word whose atomic access faulted, so no word is used twice. */
	if (offset == PAGE)
		offset += 8 * ++calls;
	sge = slice(a, offset, length);
	join_both(a, b);
	a->peer.addr += offset;
	OK(receive(b, 0, slice(b, offset, length)));
	OK(submit(a, request(a, opcode, &sge)));
	return next_wc(a->cq).status;
}

/* A few bytes go through the ring; within a process, a page is copied straight from its source. */
static const struct { uint32_t offset, length; } lost[] = { { PAGE, 8 }, { PAGE - 4, 9 }, { PAGE / 2, PAGE }, { 0, 2 * PAGE } };

static void check_lost_memory(int signal)
{
	unsetenv("PYVERBS_SHM_CATCH_FAULTS");
	PAIR(RC);

	lose_memory(b, signal);
	for (size_t i = 0; i < sizeof(lost) / sizeof(*lost); i++) {
		EQUAL(outcome(a, b, IBV_WR_RDMA_WRITE, lost[i].offset, lost[i].length), IBV_WC_REM_ACCESS_ERR);
		EQUAL(outcome(a, b, IBV_WR_RDMA_READ, lost[i].offset, lost[i].length), IBV_WC_REM_ACCESS_ERR);
		EQUAL(outcome(a, b, IBV_WR_SEND, lost[i].offset, lost[i].length), IBV_WC_REM_OP_ERR);
		EXPECT(b, LOC_PROT_ERR);
		EQUAL(outcome(b, a, IBV_WR_RDMA_WRITE, lost[i].offset, lost[i].length), IBV_WC_LOC_PROT_ERR);
		EQUAL(outcome(b, a, IBV_WR_SEND, lost[i].offset, lost[i].length), IBV_WC_LOC_PROT_ERR);
		EQUAL(outcome(b, a, IBV_WR_RDMA_READ, lost[i].offset, lost[i].length), IBV_WC_LOC_PROT_ERR);
	}
	EQUAL(outcome(a, b, IBV_WR_ATOMIC_FETCH_AND_ADD, PAGE, 8), IBV_WC_REM_ACCESS_ERR);
	EQUAL(outcome(a, b, IBV_WR_ATOMIC_CMP_AND_SWP, PAGE, 8), IBV_WC_REM_ACCESS_ERR);
	EQUAL(outcome(b, a, IBV_WR_ATOMIC_FETCH_AND_ADD, PAGE, 8), IBV_WC_LOC_PROT_ERR);
	fill(a->memory, PAGE, 1);
	OK(outcome(a, b, IBV_WR_RDMA_WRITE, 0, PAGE));
	CHECK(filled(b->memory, PAGE, 1));
}

CASE(a_file_cut_short_fails_the_request)
{
	check_lost_memory(SIGBUS);
}

CASE(unmapped_memory_fails_the_request)
{
	check_lost_memory(SIGSEGV);
}

static void sleep_without_memory(int fd)
{
	struct end *end = open_end(IBV_QPT_RC);

	lose_memory(end, SIGBUS);
	join_over(fd, end);
	meet(fd);
}

CASE(the_progress_thread_survives_lost_memory)
{
	unsetenv("PYVERBS_SHM_CATCH_FAULTS");
	struct child child = spawn(sleep_without_memory);
	struct end *a = open_end(IBV_QPT_RC);

	join_over(child.fd, a);
	OK(post(a, IBV_WR_RDMA_WRITE, 2 * PAGE));
	EXPECT(a, REM_ACCESS_ERR);
	meet(child.fd);
	reap(child);
}

static sigjmp_buf handled;
static void *volatile fault_address;

static void programs_handler(int number UNUSED, siginfo_t *info, void *context UNUSED)
{
	fault_address = info->si_addr;
	siglongjmp(handled, 1);
}

CASE(other_faults_reach_the_programs_handler)
{
	unsetenv("PYVERBS_SHM_CATCH_FAULTS");
	OK(sigaction(SIGBUS, &(struct sigaction){ .sa_sigaction = programs_handler, .sa_flags = SA_SIGINFO }, NULL));
	PAIR(RC);

	lose_memory(b, SIGBUS);
	if (!sigsetjmp(handled, 1))
		((volatile uint8_t *)b->memory)[PAGE] = 1;
	CHECK(fault_address == b->memory + PAGE);
	fault_address = NULL;
	EQUAL(outcome(a, b, IBV_WR_RDMA_WRITE, PAGE, 8), IBV_WC_REM_ACCESS_ERR);
	CHECK(!fault_address);
}

static void set_default_action(void)
{
	signal(SIGBUS, SIG_DFL);	/* in place of a sanitizer's handler */
	OK(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
}

static void touch_lost_memory(int fd UNUSED)
{
	struct end *end = open_end(IBV_QPT_RC);

	lose_memory(end, SIGBUS);
	((volatile uint8_t *)end->memory)[PAGE] = 1;
}

static void be_sent_the_signal(int fd UNUSED)
{
	open_end(IBV_QPT_RC);
	raise(SIGBUS);
}

static void write_to_lost_memory(int fd UNUSED)
{
	PAIR(RC);

	lose_memory(b, SIGBUS);
	outcome(a, b, IBV_WR_RDMA_WRITE, PAGE, 8);
}

static int fatal_signal(void (*run)(int fd))
{
	struct child child = spawn(run);
	int status;

	EQUAL(waitpid(child.pid, &status, 0), child.pid);
	return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

CASE(other_faults_still_end_the_program)
{
	set_default_action();
	unsetenv("PYVERBS_SHM_CATCH_FAULTS");
	EQUAL(fatal_signal(touch_lost_memory), SIGBUS);
	EQUAL(fatal_signal(be_sent_the_signal), SIGBUS);
	EQUAL(fatal_signal(write_to_lost_memory), 0);
	setenv("PYVERBS_SHM_CATCH_FAULTS", "0", 1);
	EQUAL(fatal_signal(write_to_lost_memory), SIGBUS);
}
