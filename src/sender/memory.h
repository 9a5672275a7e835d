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

/*
 * Strings that are freed together, for work that makes many and can end at any step. All zeros is
 * an empty one.
 */
typedef struct Scratch
{
	void **items;
	size_t count;
} Scratch;

/* Takes over what malloc gave, or NULL, and returns it. */
static inline void *
scratch_keep(Scratch *scratch, void *item)
{
	if ((scratch->count & (scratch->count - 1)) == 0)
		scratch->items =
			memory_checked(realloc(scratch->items, sizeof(void *) * MAX(2 * scratch->count, 1)));
	return scratch->items[scratch->count++] = item;
}

#define SCRATCH_FORMAT(scratch, ...) ((char *) scratch_keep(scratch, memory_format(__VA_ARGS__)))

static inline void
scratch_free(Scratch *scratch)
{
	while (scratch->count > 0)
		free(scratch->items[--scratch->count]);
	free(scratch->items);
	scratch->items = NULL;
}

#endif
