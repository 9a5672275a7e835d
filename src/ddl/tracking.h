/*
 * Follows DDL: keeps routes, captures, retention and pglsn_kafka.sources in step with the catalog.
 *
 * The relay may read a row days after its commit, when the table has another name or is gone, and
 * the catalog tells only the present. So each change to a table that could be relayed is recorded
 * as an insert into pglsn_kafka.sources, inside the DDL's own transaction. The relay reads that
 * insert from the slot, in order with the table's rows.
 *
 * The invariant: at each commit, what is recorded of a table is what the catalog has. A relayed
 * table stays relayed, or the DDL is refused, or its author is told. For example:
 *
 *   1. A writer commits row A into `outbox`, whose route sends the column `body`.
 *   2. A migration runs ALTER TABLE outbox RENAME body TO content. At its end hooks.c calls
 *      tracking_follow(), which compares the table as recorded with the catalog. route_ddl.c
 *      renames the column in the route, and the new description is inserted into `sources`.
 *   3. A writer commits row B.
 *   4. The relay reads A with the old description, then the insert, then B with the new one.
 *
 * Had the migration dropped `body`, route_ddl.c would have raised an error at step 2. view_ddl.c,
 * capture_ddl.c and retention/retention.c do the same for their subjects. drift.c finds DDL that
 * ran while nothing followed it.
 */
#ifndef PGLSN_DDL_TRACKING_H
#define PGLSN_DDL_TRACKING_H

#include "ddl/tracking_cause.h"
#include "server/lists.h"

/* Call after anything that may have changed or dropped these tables (OIDs) or their routes. */
extern void tracking_follow(const List *tables, TrackingCause cause);

/*
 * Whether tracking_follow() is running. The triggers on routes and captures then leave its changes
 * alone.
 */
extern bool tracking_in_progress(void);

/*
 * This database's pglsn_kafka.tables, parsed. NIL if the relay reads a remote server, or if the
 * setting is malformed: the relay reports that, and it must not fail the application's DDL.
 */
extern List *tracking_patterns(void);

/* Whether this database's relay reads wal2json, or would. */
extern bool tracking_uses_wal2json(void);

#endif
