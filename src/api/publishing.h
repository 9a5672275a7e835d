/*
 * What it takes to publish a table, by a route or a capture. `verb` is one of those two words.
 */
#ifndef PGLSN_API_PUBLISHING_H
#define PGLSN_API_PUBLISHING_H

#include "commands/trigger.h"

/* Raises an error unless the role may read all of the table's rows. */
extern void publishing_check(Oid table, const char *verb);

/* That, and it keeps out DDL, and so new partitions, but not writers. */
extern void publishing_lock(Oid table, const char *verb);

/* For each table that a change to routes or captures concerns. The last is that of the new row. */
extern List *publishing_lock_for_trigger(const TriggerData *trigger, const char *verb);

#endif
