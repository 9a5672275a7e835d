/*
 * Walking and searching PostgreSQL's lists.
 */
#ifndef PGLSN_SERVER_LISTS_H
#define PGLSN_SERVER_LISTS_H

#include "nodes/pg_list.h"

/*
 * The typed loops that PostgreSQL has from version 17 on, for the versions before it:
 *
 *   foreach_ptr(const Description, table, tables)
 *       puts(table->table.name);
 *
 * The loop declares its variable. break, continue and foreach_current_index() work as in foreach().
 * A loop that deletes its element needs foreach() before version 17.
 */
#ifndef foreach_ptr
#define foreach_ptr(type, item, list) FOREACH_AS(type *, item, list, lfirst)
#define foreach_oid(item, list) FOREACH_AS(Oid, item, list, lfirst_oid)
#define foreach_int(item, list) FOREACH_AS(int, item, list, lfirst_int)

/* The outer loop runs once, and is there only to declare a second variable. */
#define FOREACH_AS(type, item, list, value_of)                                                     \
	for (ForEachState item##__state = {(list), 0}; item##__state.i == 0; item##__state.i = 1)      \
		for (type item; item##__state.i < list_length(item##__state.l) &&                          \
						(item = value_of(list_nth_cell(item##__state.l, item##__state.i)), true);  \
			 item##__state.i++)
#endif

/* Walks the result of sql() or connection_query(). `row` is an array of its values, as text. */
typedef char *RowText;
#define foreach_row(row, rows) foreach_ptr(RowText, row, rows)

/* The position of a string in a list of them, or -1. */
static inline int
names_find(const List *names, const char *name)
{
	for (int i = 0; i < list_length(names); i++)
		if (strcmp(list_nth(names, i), name) == 0)
			return i;
	return -1;
}

static inline bool
names_equal(const List *a, const List *b)
{
	for (int i = 0; i < Min(list_length(a), list_length(b)); i++)
		if (strcmp(list_nth(a, i), list_nth(b, i)) != 0)
			return false;
	return list_length(a) == list_length(b);
}

#endif
