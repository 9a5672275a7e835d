/*
 * The cluster's databases as the launcher sees them, connected to none.
 */
#ifndef PGLSN_LAUNCHER_DATABASES_H
#define PGLSN_LAUNCHER_DATABASES_H

#include "catalog/pg_database.h"
#include "nodes/pg_list.h"

/* By name, or by OID if that is NULL. NULL if there is none. Runs a transaction of its own. */
extern Form_pg_database databases_look_up(const char *name, Oid oid);

/*
 * Warns of the slots of databases whose names are not in the list, and shows them in shared memory.
 * Removes the position files of databases that are gone.
 */
extern void databases_find_unlisted_slots(const List *databases);

#endif
