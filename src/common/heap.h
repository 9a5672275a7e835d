/*
 * Gives freed memory back to the system once a process is idle. By itself, free() returns only the
 * top of the heap, so a process would keep the size that it had at the peak of a backlog.
 */
#ifndef PGLSN_COMMON_HEAP_H
#define PGLSN_COMMON_HEAP_H

#include <stdbool.h>
#include <stdlib.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "common/clock.h"

typedef struct HeapTrim
{
	uint64_t work_done;
	Instant due; /* 0 if nothing has been freed */
} HeapTrim;

/*
 * Call it while idle. `work_done` is any counter that grows when memory is freed, or is about to
 * be. A trim is due once, two seconds after that counter has changed.
 */
static inline bool
heap_trim_is_due(HeapTrim *trim, uint64_t work_done, Instant now)
{
	if (!trim->due && work_done != trim->work_done)
		*trim = (HeapTrim){work_done, now + SECONDS(2)};
	if (!trim->due || now < trim->due)
		return false;
	trim->due = 0;
	return true;
}

/*
 * For a process that allocates and frees large pieces all the time. By default the C library would
 * return each to the system, and the next would take a page fault for every 4 kB. This has it keep
 * up to `bytes`. All threads then use one arena, since heap_trim() cannot shorten any other, so
 * call it before the first is started.
 */
static inline void
heap_keep_freed(int bytes)
{
#ifdef __GLIBC__
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, bytes / 2);
	mallopt(M_TRIM_THRESHOLD, bytes);
#endif
}

static inline void
heap_trim(void)
{
#ifdef __GLIBC__
	malloc_trim(0);
#endif
}

#endif
