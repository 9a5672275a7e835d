/*
 * The sender's memory. When there is none it ends, and the relay starts another.
 */
#ifndef PGLSN_SENDER_MEMORY_H
#define PGLSN_SENDER_MEMORY_H

#include <stdlib.h>

#include "common/bytes.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

extern _Noreturn void memory_exhausted(void);

/* For the result of any allocating call. */
static inline void *
memory_checked(void *pointer)
{
	if (!pointer)
		memory_exhausted();
	return pointer;
}

static inline void *
memory_zeroed(size_t count, size_t size)
{
	return memory_checked(calloc(MAX(count, 1), size));
}

extern char *memory_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Null gives the empty string. */
static inline char *
memory_string(Bytes bytes)
{
	return memory_checked(strndup(bytes.data ? bytes.data : "", bytes.length));
}

#endif
