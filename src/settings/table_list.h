/*
 * The syntax of pglsn_kafka.tables: names as SQL spells them, separated by commas, with "public"
 * for a missing schema and an unquoted * for any schema or table. A lone * is public.*.
 */
#ifndef PGLSN_TABLE_LIST_H
#define PGLSN_TABLE_LIST_H

#include "settings/syntax.h"

/* Ordered, so that the strongest of several matches is their maximum. */
typedef enum TableMatch
{
	TABLE_MATCH_NONE,
	TABLE_MATCH_WILDCARD,
	TABLE_MATCH_LITERAL
} TableMatch;

/* Returns a list of TablePattern. Malformed text raises an error with the place and the fix. */
extern List *table_list_parse(const char *text);

/* Nothing in the extension's own schema ever matches, and no wildcard matches pg_repack's copy. */
extern TableMatch table_list_match(const List *patterns, const char *schema, const char *table);

#endif
