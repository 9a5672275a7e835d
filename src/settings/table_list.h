/*
 * The syntax of pglsn_kafka.tables: names as SQL spells them, separated by commas, with "public"
 * for a missing schema and an unquoted * for any schema or table. A lone * is public.*.
 */
#ifndef PGLSN_SETTINGS_TABLE_LIST_H
#define PGLSN_SETTINGS_TABLE_LIST_H

#include "settings/syntax.h"

/* Returns a list of TablePattern. Malformed text raises an error with the place and the fix. */
extern List *table_list_parse(const char *text);

#endif
