/*
 * The rights and locks that it takes to publish a table's rows, by a route or a capture. `verb`
 * completes the message "permission denied to ... table".
 */
#ifndef PGLSN_API_PUBLISHING_H
#define PGLSN_API_PUBLISHING_H

#include "commands/trigger.h"

/* Raises an error unless the role may read all of the table's rows. */
extern void publishing_check(Oid table, const char *verb);

/* Checks likewise, and locks the table and those below it against DDL, but not against writers. */
extern void publishing_lock(Oid table, const char *verb);

/*
 * Does publishing_lock() for each table that a change to routes or captures concerns, and returns
 * their OIDs. The last is that of the new row. `verb` must be "route" or "capture".
 */
extern List *publishing_lock_for_trigger(const TriggerData *trigger, const char *verb);

#endif
