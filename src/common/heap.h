/*
 * Gives freed memory back to the system once a process is idle. By itself, free() returns only the
 * top of the heap, so a process would keep the size that it had at the peak of a backlog.
 */
#ifndef PGLSN_COMMON_HEAP_H
#define PGLSN_COMMON_HEAP_H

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
 * be. The heap is trimmed two seconds after that counter has changed.
 */
static inline void
heap_trim(HeapTrim *trim, uint64_t work_done, Instant now)
{
	if (!trim->due && work_done != trim->work_done)
		*trim = (HeapTrim){work_done, now + SECONDS(2)};
	if (!trim->due || now < trim->due)
		return;
	trim->due = 0;
#ifdef __GLIBC__
	malloc_trim(0);
#endif
}

#endif
