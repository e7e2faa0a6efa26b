/* Surviving memory that vanishes while it is registered: unmapped, or in a file that was cut short.
 *
 * An adapter holds pinned pages, and carries on. We hold nothing, so a fault in one of our accesses
 * fails its request. Every other fault goes to the handler that the program had. */
#include <setjmp.h>
#include <signal.h>

#include "memory/memory.h"

static const int fault_signals[] = { SIGSEGV, SIGBUS };
static struct sigaction previous[ARRAY_SIZE(fault_signals)];

/* The lock allows one access at a time. */
static sigjmp_buf recovery;
static _Atomic(void *) accessing_thread;

static void on_fault(int number, siginfo_t *info, void *context)
{
	const struct sigaction *next = &previous[number == SIGBUS];
	bool sent = info->si_code <= SI_USER;

	/* A later handler, such as Python's faulthandler, passes a fault on by raising it again. */
	if (LOAD_RELAXED(accessing_thread) == (void *)pthread_self() && (!sent || info->si_code == SI_TKILL))
		siglongjmp(recovery, 1);
	if (next->sa_handler == SIG_IGN && sent)
		return;
	if (next->sa_handler == SIG_DFL || next->sa_handler == SIG_IGN || next->sa_flags & SA_RESETHAND) {
		/* On our return a fault happens again, so that a core dump shows the instruction. */
		sigaction(number, next, NULL);
		if (sent)
			raise(number);
	} else if (next->sa_flags & SA_SIGINFO) {
		next->sa_sigaction(number, info, context);
	} else {
		next->sa_handler(number);
	}
}

void catch_faults(void)
{
	static bool decided;
	const char *wanted;

	if (decided)
		return;
	decided = true;
	wanted = getenv("PYVERBS_SHM_CATCH_FAULTS");
	if (wanted && !strcmp(wanted, "0"))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(fault_signals); i++) {
		sigaction(fault_signals[i], NULL, &previous[i]);
		sigaction(fault_signals[i], &(struct sigaction){ .sa_sigaction = on_fault, .sa_mask = previous[i].sa_mask,
								 .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART }, NULL);
	}
}

void unblock_faults(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(fault_signals); i++)
		sigaddset(&signals, fault_signals[i]);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

bool try_access(memory_access *access, void *to, const void *from, size_t size)
{
	/* Saving the signal mask would cost a system call each time, so it is mended afterwards. */
	if (sigsetjmp(recovery, 0)) {
		STORE_RELAXED(accessing_thread, NULL);
		unblock_faults();
		return false;
	}
	STORE_RELAXED(accessing_thread, (void *)pthread_self());
	atomic_signal_fence(memory_order_seq_cst);
	access(to, from, size);
	atomic_signal_fence(memory_order_seq_cst);
	STORE_RELAXED(accessing_thread, NULL);
	return true;
}
