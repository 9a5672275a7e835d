/*
 * Stops work that overruns its budget; budget.h says why. The invariant is that such work ends in
 * an ordinary error, and leaves the process fit to go on.
 *
 * An ordinary row takes microseconds, so budget_begin() and budget_end() make no system call. Two
 * things notice a row that is not ordinary:
 *
 * - A timer ticks with the process's CPU time. Filling memory takes CPU time too, so the tick can
 *   check both limits, and it sees memory from any source: palloc, repalloc or a library's malloc.
 * - The work's memory context gets an alloc method that checks a large request before it is made.
 *
 * After an overrun, the work stops at the first of three places:
 *
 * 1. CHECK_FOR_INTERRUPTS(), as for a cancelled query.
 * 2. The next palloc(), or ICU's next use of the heap. Any code must expect an error there, since
 *    memory can run out.
 * 3. Anywhere, by an error that the timer's signal handler raises.
 *
 * The third is safe only while no shared or lasting structure is half changed. So the handler waits
 * until the work has run for several ticks without reaching 1 or 2, without the process mapping or
 * unmapping memory, and while it holds no lightweight lock. Such code is in a loop that only reads
 * its arguments and fills its result: a catalog lookup, a cache that grows and a buffer that
 * doubles would each have allocated. That reasoning fails for a library that calls malloc all the
 * time and never palloc. So ICU reports its calls, through server/icu_memory.h, and work that uses
 * libxml gets no limit on its time.
 *
 * For example, with a budget of one second and 256 MB:
 *
 *   repeat('x', 900000000)    stops in the alloc method, before any memory is filled
 *   a backtracking regex      is cancelled after 100 ticks, at 1
 *   a && b on large arrays    is cancelled after 100 ticks, ignores that, and stops 20 later, at 3
 */
#include "postgres.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "libpq/pqsignal.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "server/budget.h"
#include "server/compat.h"
#include "server/icu_memory.h"
#include "server/problem.h"

/* Smaller requests are left to the ticks. */
#define LARGE_REQUEST_BYTES (4 * 1024 * 1024)

/* How long the work may ignore an overrun. Each further tick can fill tens of megabytes. */
#define QUIET_TICKS_FOR_TIME 20
#define QUIET_TICKS_FOR_MEMORY 2

typedef struct Usage
{
	size_t mapped;
	size_t resident;
} Usage;

static volatile struct
{
	sig_atomic_t is_active;
	sig_atomic_t overrun;
	size_t bytes;
	int cpu_ms;
	int ticks;
	size_t base;			   /* resident memory when it was first measured for this work, or 0 */
	size_t mapped;			   /* at the last tick */
	sig_atomic_t is_cancelled; /* by somebody else, as opposed to the timer */
	int quiet_ticks;		   /* since the overrun, or since `mapped` last changed */
} work;

static volatile struct
{
	sig_atomic_t is_running;
	sig_atomic_t was_used; /* since the last tick */
	unsigned ticks;
} timer;

static size_t page_size;
static struct sigaction plain_cancel;
static MemoryContextMethods watched_methods;
static const MemoryContextMethods *plain_methods;

/* Safe in a signal handler. The file starts with the pages mapped, resident, and shared. */
static Usage
measure(void)
{
	char text[128];
	size_t pages[3] = {0};
	int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
	ssize_t length = file >= 0 ? read(file, text, sizeof(text)) : 0;

	if (file >= 0)
		close(file);
	for (ssize_t at = 0, field = 0; at < length && field < 3; at++)
		if (text[at] == ' ')
			field++;
		else
			pages[field] = pages[field] * 10 + (size_t) (text[at] - '0');
	return (Usage){pages[0] * page_size, (pages[1] - pages[2]) * page_size};
}

/* Whether the work would be over its budget with this much memory resident, and more to come. */
static bool
exceeds_memory(size_t resident, size_t more)
{
	if (!work.base)
		work.base = resident;
	return resident + more > work.base + work.bytes;
}

static NORETURN void
raise_overrun(void)
{
	work.quiet_ticks = 0;
	PROBLEM_RAISE_FIXED(BUDGET_OVERRUN);
}

static bool
is_in_guarded_section(void)
{
	return InterruptHoldoffCount > 0 || QueryCancelHoldoffCount > 0 || CritSectionCount > 0;
}

static pg_noinline void
check_request(size_t size)
{
	if (!work.is_active || is_in_guarded_section())
		return;
	if (!work.overrun && exceeds_memory(measure().resident, size))
		work.overrun = OVERRUN_MEMORY;
	if (work.overrun)
		raise_overrun();
}

static void *
watched_alloc(COMPAT_ALLOC_PARAMETERS)
{
	if (unlikely(size >= LARGE_REQUEST_BYTES || work.overrun))
		check_request(size);
	return plain_methods->alloc(COMPAT_ALLOC_ARGUMENTS);
}

/*
 * Called before ICU uses the heap. Once the timer has begun to count quiet ticks, the work is
 * stopped here, since the signal handler must not raise its error inside malloc().
 */
static void
check_icu_request(size_t size)
{
	if (size >= LARGE_REQUEST_BYTES || work.quiet_ticks > 0)
		check_request(size);
}

/*
 * Routes the context's allocations through watched_alloc(), for good. Outside of a budget that
 * behaves as the plain method does.
 */
static void
watch(MemoryContext context)
{
	if (context->methods == plain_methods && context != ErrorContext)
		context->methods = &watched_methods;
}

static void
set_timer(bool runs)
{
	struct timeval period = {0, runs ? BUDGET_TICK_MS * 1000 : 0};

	timer.is_running = runs;
	setitimer(ITIMER_PROF, &(struct itimerval){period, period}, NULL);
}

/* Returns whether to stop the work where it is. */
static bool
check_work(void)
{
	Usage usage = measure();

	if (!work.overrun && exceeds_memory(usage.resident, 0))
		work.overrun = OVERRUN_MEMORY;
	else if (!work.overrun && work.cpu_ms > 0 && ++work.ticks > work.cpu_ms / BUDGET_TICK_MS)
		work.overrun = OVERRUN_TIME;
	else if (work.overrun && usage.mapped == work.mapped && !is_in_guarded_section())
		work.quiet_ticks++;
	else
		work.quiet_ticks = 0;
	work.mapped = usage.mapped;
	if (!work.overrun)
		return false;

	/* The work may have turned to a context of its own. */
	watch(CurrentMemoryContext);
	QueryCancelPending = InterruptPending = true;
	return work.cpu_ms > 0 &&
		   work.quiet_ticks >=
			   (work.overrun == OVERRUN_TIME ? QUIET_TICKS_FOR_TIME : QUIET_TICKS_FOR_MEMORY);
}

static void
on_tick(SIGNAL_ARGS)
{
	int saved_errno = errno;

	/*
	 * Another extension may have started threads, and the kernel signals the one that is running.
	 */
	if (syscall(SYS_gettid) != MyProcPid)
		return;
	timer.ticks++;
	if (work.is_active && check_work())
	{
		/* PG_CATCH does not restore the signal mask, which has this signal blocked. */
		sigprocmask(SIG_SETMASK, &UnBlockSig, NULL);
		raise_overrun();
	}
	if (!work.is_active && !timer.was_used)
		set_timer(false);
	timer.was_used = false;
	errno = saved_errno;
}

/* The timer sets the same flag as SIGINT, and budget_end() must take back only the timer's. */
static void
on_cancel(int number, siginfo_t *information, void *context)
{
	work.is_cancelled = true;
	if (plain_cancel.sa_flags & SA_SIGINFO)
		plain_cancel.sa_sigaction(number, information, context);
	else
		plain_cancel.sa_handler(number);
}

static void
watch_cancels(void)
{
	struct sigaction action;

	sigaction(SIGINT, NULL, &plain_cancel);
	if (plain_cancel.sa_handler == SIG_IGN || plain_cancel.sa_handler == SIG_DFL)
		return;
	action = plain_cancel;
	action.sa_sigaction = on_cancel;
	action.sa_flags |= SA_SIGINFO;
	sigaction(SIGINT, &action, NULL);
}

static void
prepare(void)
{
	page_size = (size_t) sysconf(_SC_PAGESIZE);
	plain_methods = TopMemoryContext->methods;
	watched_methods = *plain_methods;
	watched_methods.alloc = watched_alloc;
	watch_cancels();
	pqsignal(SIGPROF, on_tick);
}

void
budget_begin(Budget budget)
{
	Assert(!work.is_active);
	if (unlikely(!plain_methods))
		prepare();
	watch(CurrentMemoryContext);
	work.bytes = budget.bytes;
	work.cpu_ms = budget.cpu_ms;
	work.base = 0;
	work.ticks = work.quiet_ticks = 0;
	work.is_cancelled = false;
	if (unlikely(QueryCancelPending))
		work.is_cancelled = true;
	icu_memory_begin(check_icu_request);
	timer.was_used = work.is_active = true;
	if (unlikely(!timer.is_running))
		set_timer(true);
}

Overrun
budget_end(void)
{
	Overrun overrun;

	work.is_active = false;
	overrun = (Overrun) work.overrun;
	work.overrun = OVERRUN_NONE;
	icu_memory_end(overrun != OVERRUN_NONE);
	if (overrun == OVERRUN_NONE)
		return overrun;
	QueryCancelPending = false;
	if (work.is_cancelled)
		QueryCancelPending = InterruptPending = true;
	return overrun;
}

unsigned
budget_ticks(void)
{
	return timer.ticks;
}

size_t
budget_resident_bytes(void)
{
	if (!plain_methods)
		prepare();
	return measure().resident;
}
