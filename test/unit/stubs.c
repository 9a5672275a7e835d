/* What the units need of the server beyond fuzz/support.c and fuzz/errors.c. */
#include "postgres.h"

#include "miscadmin.h"
#include "parser/scansup.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "nodes/pg_list.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

/* A list of entries, searched from the front. */
struct HTAB
{
	HASHCTL control;
	List *entries;
};

HTAB *
hash_create(const char *name, long size, const HASHCTL *control, int flags)
{
	HTAB *table = palloc0(sizeof(HTAB));

	table->control = *control;
	if (!(flags & HASH_COMPARE))
		table->control.match = memcmp;
	return table;
}

void *
hash_search(HTAB *table, const void *key, HASHACTION action, bool *found)
{
	void *entry = NULL;
	ListCell *cell;

	Assert(action == HASH_FIND || action == HASH_ENTER);
	foreach(cell, table->entries)
		if (table->control.match(lfirst(cell), key, table->control.keysize) == 0)
			entry = lfirst(cell);
	if (found)
		*found = entry != NULL;
	if (!entry && action == HASH_ENTER)
	{
		entry = memcpy(palloc(table->control.entrysize), key, table->control.keysize);
		table->entries = lappend(table->entries, entry);
	}
	return entry;
}

long
hash_get_num_entries(HTAB *table)
{
	return list_length(table->entries);
}

void
hash_seq_init(HASH_SEQ_STATUS *scan, HTAB *table)
{
	*scan = (HASH_SEQ_STATUS){.hashp = table};
}

void *
hash_seq_search(HASH_SEQ_STATUS *scan)
{
	const List *entries = scan->hashp->entries;

	return (int) scan->curBucket < list_length(entries) ? list_nth(entries, scan->curBucket++)
														: NULL;
}

List *
list_append_unique_int(List *list, int number)
{
	ListCell *cell;

	foreach(cell, list)
		if (lfirst_int(cell) == number)
			return list;
	list = lappend(list, NULL);
	list->type = T_IntList;
	llast_int(list) = number;
	return list;
}

void
truncate_identifier(char *name, int length, bool warn)
{
	name[Min(length, NAMEDATALEN - 1)] = '\0';
}

List *
list_append_unique_oid(List *list, Oid oid)
{
	list = lappend(list_delete_oid(list, oid), NULL);
	list->type = T_OidList;
	llast_oid(list) = oid;
	return list;
}

List *
list_delete_oid(List *list, Oid oid)
{
	for (int i = 0; i < list_length(list); i++)
		if (list_nth_oid(list, i) == oid)
			list->elements[i] = list->elements[--list->length];
	return list_length(list) > 0 ? list : NIL;
}

void *
MemoryContextAlloc(MemoryContext context, Size size)
{
	return MemoryContextAllocZero(context, size);
}

char *
MemoryContextStrdup(MemoryContext context, const char *text)
{
	return strcpy(MemoryContextAlloc(context, strlen(text) + 1), text);
}

void
MemoryContextReset(MemoryContext context)
{
	MemoryContextDelete(context);
}

Size
MemoryContextMemAllocated(MemoryContext context, bool recurse)
{
	return 0;
}

/* Making a captured row's record looks for interrupts, and none comes here. */
MemoryContext TopMemoryContext;
volatile sig_atomic_t ShutdownRequestPending;

void
proc_exit(int code)
{
	abort();
}

List *
list_make1_impl(NodeTag type, ListCell only)
{
	Assert(type == T_List);
	return lappend(NIL, only.ptr_value);
}

List *
lcons(void *first, List *rest)
{
	List *list = lappend(NIL, first);

	for (int i = 0; i < list_length(rest); i++)
		list = lappend(list, list_nth(rest, i));
	return list;
}
