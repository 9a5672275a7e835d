/*
 * Gives ICU our own allocation functions, which pass each request on to the C library.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "server/icu_memory.h"

#define LARGE_BLOCK_BYTES (256 * 1024)

/* A comparison has a few buffers for each of its two texts. */
#define MOST_BLOCKS 16

/* ICU's symbols end in its major version. Looking them up spares us its headers and its library. */
#define FIRST_VERSION 50
#define LAST_VERSION 150

typedef void (*SetMemoryFunctions)(const void *context, void *(*allocate)(const void *, size_t),
								   void *(*reallocate)(const void *, void *, size_t),
								   void (*release)(const void *, void *), int *status);

/* Another extension's thread may use ICU too, and then finds no `check`. */
static _Thread_local struct
{
	void (*check)(size_t size);
	int count;
	void *blocks[MOST_BLOCKS];
} watch;

static void *
note(void *block, size_t size)
{
	if (block && watch.check && size >= LARGE_BLOCK_BYTES && watch.count < MOST_BLOCKS)
		watch.blocks[watch.count++] = block;
	return block;
}

static void
forget(const void *block)
{
	for (int i = 0; i < watch.count; i++)
		if (watch.blocks[i] == block)
			watch.blocks[i] = watch.blocks[--watch.count];
}

static void *
reallocate(const void *context, void *block, size_t size)
{
	if (watch.check)
		watch.check(size);
	forget(block);
	return note(realloc(block, size), size);
}

static void *
allocate(const void *context, size_t size)
{
	return reallocate(context, NULL, size);
}

static void
release(const void *context, void *block)
{
	if (watch.check)
		watch.check(0);
	forget(block);
	free(block);
}

/* ICU's own functions are malloc(), realloc() and free() too, so its older blocks stay valid. */
static void
install(void)
{
	for (int version = FIRST_VERSION; version <= LAST_VERSION; version++)
	{
		char name[NAMEDATALEN];
		SetMemoryFunctions set;
		int status = 0;

		snprintf(name, sizeof(name), "u_setMemoryFunctions_%d", version);
		if ((set = (SetMemoryFunctions) dlsym(RTLD_DEFAULT, name)))
			set(NULL, allocate, reallocate, release, &status);
	}
}

void
icu_memory_begin(void (*check)(size_t size))
{
	static bool is_installed;

	if (unlikely(!is_installed))
		install();
	is_installed = true;
	watch.check = check;
}

void
icu_memory_end(bool was_stopped)
{
	watch.check = NULL;
	for (int i = 0; was_stopped && i < watch.count; i++)
		free(watch.blocks[i]);
	watch.count = 0;
}
