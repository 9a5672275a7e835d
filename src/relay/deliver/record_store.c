/*
 * Taking room is a comparison and an addition while the present free stretch lasts. find_room()
 * looks for the next one, and decides between another lap and a larger ring.
 */
#include "postgres.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

#include "relay/deliver/record_store.h"

#define UNIT 32
#define WORD_BITS 64

/* The ring grows, and its pages are allocated and given back, by whole steps. */
#define STEP_UNITS (256 * 1024 / UNIT)
#define SLACK_UNITS (4 * 1024 * 1024 / UNIT)
#define MOST_CAPACITY_BYTES ((size_t) 1 << (SIZEOF_SIZE_T > 4 ? 32 : 28))

static size_t
units_of(size_t size)
{
	return (size + UNIT - 1) / UNIT;
}

bool
record_store_open(RecordStore *store, size_t most_bytes)
{
	size_t capacity = TYPEALIGN(STEP_UNITS, units_of(Min(most_bytes, MOST_CAPACITY_BYTES)));
	int file = memfd_create("pglsn_kafka records", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	void *base = MAP_FAILED;
	bool *backed;

	if (file < 0)
		return false;
	if ((backed = calloc(capacity / STEP_UNITS, sizeof(bool))) &&
		ftruncate(file, (off_t) (capacity * UNIT)) == 0 &&
		fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
		base = mmap(NULL, capacity * UNIT, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (base == MAP_FAILED)
	{
		int error = errno;

		free(backed);
		close(file);
		errno = error;
		return false;
	}

	/* A core dump would allocate every page of the file in order to write it. */
	madvise(base, capacity * UNIT, MADV_DONTDUMP);
	*store = (RecordStore){.file = file, .base = base, .capacity = capacity, .backed = backed};
	return true;
}

void
record_store_close(RecordStore *store)
{
	munmap(store->base, store->capacity * UNIT);
	close(store->file);
	free(store->taken);
	free(store->backed);
}

/* The units are all free or all taken, and become the other. */
static inline void
flip(RecordStore *store, size_t first, size_t count)
{
	uint64_t *word = &store->taken[first / WORD_BITS];

	for (size_t bit = first % WORD_BITS, bits; count > 0; count -= bits, bit = 0)
	{
		bits = Min(count, WORD_BITS - bit);
		*word++ ^= UINT64_MAX >> (WORD_BITS - bits) << bit;
	}
}

/* The first unit from `from` on that is taken, or that is free; or else `end`, which ends a step.
 */
static size_t
seek(const RecordStore *store, size_t from, size_t end, bool taken)
{
	for (; from < end; from += WORD_BITS - from % WORD_BITS)
	{
		uint64_t word = store->taken[from / WORD_BITS];

		if ((word = (taken ? word : ~word) >> from % WORD_BITS))
			return from + (size_t) __builtin_ctzll(word);
	}
	return end;
}

/* Moves on to a free stretch that is long enough, or else to the one that ends the ring. */
static bool
find_in_lap(RecordStore *store, size_t count)
{
	for (;; store->next = store->free_until)
	{
		size_t enough;

		store->next = seek(store, store->next, store->top, false);
		enough = TYPEALIGN(STEP_UNITS, store->next + count);
		store->free_until = seek(store, store->next, Min(enough, store->top), true);
		if (store->free_until - store->next >= count)
			return true;
		if (store->free_until == store->top)
			return false;
	}
}

/* Lengthens the free stretch that ends the ring. */
static bool
grow(RecordStore *store, size_t count)
{
	size_t top = TYPEALIGN(STEP_UNITS, store->next + count);
	uint64_t *taken;

	if (top > store->capacity || top > 2 * (store->in_use + count) + SLACK_UNITS ||
		!(taken = realloc(store->taken, top / CHAR_BIT)))
		return false;
	store->taken = taken;
	memset(taken + store->top / WORD_BITS, 0, (top - store->top) / CHAR_BIT);
	store->top = store->free_until = top;
	return true;
}

/* With `mode` 0 it allocates the step's pages. */
static bool
fallocate_step(const RecordStore *store, size_t step, int mode)
{
	int result;

	do
		result =
			fallocate(store->file, mode, (off_t) (step * STEP_UNITS * UNIT), STEP_UNITS * UNIT);
	while (result != 0 && errno == EINTR);
	return result == 0;
}

/* Allocates the pages for the next `count` units. The free stretch reaches no further step. */
static bool
back(RecordStore *store, size_t count)
{
	size_t step = store->next / STEP_UNITS;

	for (; step * STEP_UNITS < store->next + count; step++)
		if (!store->backed[step] && !(store->backed[step] = fallocate_step(store, step, 0)))
			return false;
	Assert(store->free_until <= step * STEP_UNITS);
	return true;
}

/*
 * A lap searches the whole ring, so the next begins only when a quarter of the ring has been asked
 * for since the last. A ring with less than that free grows instead. So searching takes constant
 * time for each byte, however many records wait.
 */
static bool
find_room(RecordStore *store, size_t count)
{
	if (find_in_lap(store, count))
		return true;
	if (store->asked >= store->top / 4)
	{
		store->asked = store->next = 0;
		if (find_in_lap(store, count))
			return true;
	}
	return grow(store, count);
}

void *
record_store_take(RecordStore *store, size_t size)
{
	size_t count = units_of(size);

	if (size > RECORD_STORE_MOST_BYTES)
		return NULL;
	store->asked += count;
	if (store->free_until - store->next < count && !(find_room(store, count) && back(store, count)))
	{
		store->free_until = store->next;
		return NULL;
	}
	Assert(store->next + count <= store->free_until && store->free_until <= store->top);
	flip(store, store->next, count);
	store->in_use += count;
	store->next += count;
	return store->base + (store->next - count) * UNIT;
}

void
record_store_free(RecordStore *store, void *room, size_t size)
{
	size_t first = (size_t) ((char *) room - store->base) / UNIT, count = units_of(size);

	Assert(first + count <= store->top && count <= store->in_use);
#ifdef USE_ASSERT_CHECKING
	memset(room, 0x7F, size);
#endif
	flip(store, first, count);
	store->in_use -= count;
}

/* The first step is kept, since it is all that a relay without a backlog uses. */
void
record_store_shed(RecordStore *store)
{
	size_t top = Min(store->top, STEP_UNITS);

	for (size_t first = STEP_UNITS; first < store->top; first += STEP_UNITS)
	{
		size_t step = first / STEP_UNITS;

		if (seek(store, first, first + STEP_UNITS, true) < first + STEP_UNITS)
			top = first + STEP_UNITS;
		else if (store->backed[step])
		{
			fallocate_step(store, step, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
			store->backed[step] = false;
		}
	}
	store->top = top;
	store->next = store->free_until = store->asked = 0;
}
