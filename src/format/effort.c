/*
 * Counts the bytes and items that go into a record. The count is a static, since a process makes
 * one record at a time, and every converter and printer would otherwise need it as an argument.
 */
#include "postgres.h"

#include "format/effort.h"

#define BYTES_PER_CHECK (256 * 1024)
#define BYTES_PER_ITEM 8

/* An item takes up to 64 bytes of memory, though its text may take only two. */
#define MOST_ITEMS_OF_VALUE 1000000
#define MOST_ITEMS_OF_RECORD 5000000

typedef struct Effort
{
	void (*check)(void);
	size_t unchecked_bytes;
	size_t value_items;
	size_t record_items;
} Effort;

static Effort effort;

void
effort_begin(void (*check)(void))
{
	effort = (Effort){.check = check};
}

void
effort_spend(size_t bytes)
{
	if ((effort.unchecked_bytes += bytes) < BYTES_PER_CHECK)
		return;
	effort.unchecked_bytes = 0;
	if (effort.check)
		effort.check();
}

void
effort_begin_value(void)
{
	effort.value_items = 0;
}

const char *
effort_add_items(size_t count)
{
	effort_spend(count * BYTES_PER_ITEM);
	effort.value_items += count;
	effort.record_items += count;
	if (effort.value_items > MOST_ITEMS_OF_VALUE)
		return "has more than a million items";
	if (effort.record_items > MOST_ITEMS_OF_RECORD)
		return "brings the record to more than five million items";
	return NULL;
}
