/*
 * Closes the gap between reading a table and committing the route that its later rows will take.
 *
 * A route holds from its commit on. Say that a migration calls add_route() and backfill(), a writer
 * then commits a row, and then the migration commits. The backfill did not see the row, and the
 * relay reads it before the route, so nothing sends it. set_retention() would not count it either.
 *
 * So both functions keep writers out from before they read until their transaction ends. Each row
 * is then committed before the read or after the route. A prepared transaction keeps the locks.
 */
#ifndef PGLSN_DDL_NEW_ROUTES_H
#define PGLSN_DDL_NEW_ROUTES_H

/*
 * Does nothing unless this transaction has changed how the table, or a partition of it, is relayed.
 * Take the snapshot afterwards.
 */
extern void new_routes_lock_out_writers(Oid table);

/*
 * A route that has committed leaves a gap too: a row whose commit is before the route's in the WAL
 * stays invisible for as long as it waits for a synchronous standby. This waits until all commits
 * that are in the WAL are visible. Call it just before taking the snapshot.
 */
extern void new_routes_await_commits(void);

#endif
