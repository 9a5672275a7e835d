/*
 * The C library keeps what a backlog took, wherever it lies in the middle of its heap.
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

/* Call it while idle, with any count that grows when memory is freed, or soon will be. */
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
