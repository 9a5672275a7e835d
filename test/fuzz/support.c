#include "postgres.h"

#include "lib/ilist.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "support.h"

typedef struct Chunk
{
	dlist_node node;
	MemoryContext context;
	size_t size;
} Chunk;

MemoryContext CurrentMemoryContext;
static dlist_head chunks = DLIST_STATIC_INIT(chunks);
static volatile char sink;

void *
MemoryContextAllocZero(MemoryContext context, Size size)
{
	Chunk *chunk = calloc(1, sizeof(Chunk) + size);

	if (!chunk)
		abort();
	chunk->context = context;
	chunk->size = size;
	dlist_push_head(&chunks, &chunk->node);
	return chunk + 1;
}

void *
MemoryContextAllocHuge(MemoryContext context, Size size)
{
	return MemoryContextAllocZero(context, size);
}

void *
palloc0(Size size)
{
	return MemoryContextAllocZero(CurrentMemoryContext, size);
}

void *
palloc(Size size)
{
	return palloc0(size);
}

void
pfree(void *pointer)
{
	Chunk *chunk = (Chunk *) pointer - 1;

	dlist_delete(&chunk->node);
	free(chunk);
}

void *
repalloc(void *pointer, Size size)
{
	const Chunk *old = (Chunk *) pointer - 1;
	void *moved = memcpy(MemoryContextAllocZero(old->context, size), pointer, Min(size, old->size));

	pfree(pointer);
	return moved;
}

char *
pnstrdup(const char *text, Size length)
{
	length = strnlen(text, length);
	return memcpy(palloc0(length + 1), text, length);
}

char *
pstrdup(const char *text)
{
	return pnstrdup(text, strlen(text));
}

MemoryContext
AllocSetContextCreateInternal(MemoryContext parent, const char *name, Size least, Size first,
							  Size most)
{
	return MemoryContextAllocZero(parent, 1);
}

static void
free_chunks(MemoryContext context)
{
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, &chunks)
	{
		Chunk *chunk = dlist_container(Chunk, node, iterator.cur);

		if (!context || chunk->context == context)
			pfree(chunk + 1);
	}
}

void
MemoryContextDelete(MemoryContext context)
{
	free_chunks(context);
}

void
support_reset(void)
{
	free_chunks(NULL);
}

List *
lappend(List *list, void *datum)
{
	if (!list)
	{
		list = palloc0(sizeof(List));
		list->type = T_List;
		list->elements = palloc(0);
	}
	list->elements = repalloc(list->elements, sizeof(ListCell) * (list->length + 1));
	list->elements[list->length++].ptr_value = datum;
	return list;
}

char *
support_copy(const void *data, size_t size)
{
	return memcpy(palloc(size), data, size);
}

static void
touch(Bytes bytes)
{
	for (size_t i = 0; !value_is_absent(bytes) && i < bytes.length; i++)
		sink = bytes.data[i];
}

bool
support_decode(const PluginReader *reader, void *state, char *message, size_t size)
{
	Parsed result;
	Change change;

	reader->feed(state, message, size, 1000);
	while ((result = reader->next(state, &change)) == PARSED_CHANGE)
		if (change.kind == CHANGE_MESSAGE)
			touch(change.message);
		else if (change.kind == CHANGE_ROW)
		{
			touch(bytes_of(change.row.shape->lineage->name));
			for (int i = 0; i < change.row.shape->column_count; i++)
			{
				touch(bytes_of(change.row.shape->columns[i].name));
				if (change.row.values || change.row.action == ROW_INSERT)
					touch(change.row.values[i]);
				if (change.row.old)
					touch(change.row.old[i]);
			}
		}
	return result == PARSED_ALL;
}

/* Reading a long decimal key looks for interrupts, and none comes here. */
volatile sig_atomic_t InterruptPending;

void
ProcessInterrupts(void)
{
	abort();
}
