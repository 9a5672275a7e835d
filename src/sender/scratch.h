/*
 * Strings that are freed together, for work that makes many and can end at any step.
 */
#ifndef PGLSN_SENDER_SCRATCH_H
#define PGLSN_SENDER_SCRATCH_H

#include "sender/memory.h"

/* All zeros is an empty one. */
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
