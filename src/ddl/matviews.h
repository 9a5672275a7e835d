/*
 * Tells the relay which rows are a materialized view's, which wal2json does not say.
 *
 * Such rows reach the WAL only in CREATE MATERIALIZED VIEW and REFRESH ... CONCURRENTLY. So the
 * view is recorded before the statement's first row, and its end after the last. No record outlasts
 * the statement, and so none can hide the rows of a table that has the name at another time.
 */
#ifndef PGLSN_DDL_MATVIEWS_H
#define PGLSN_DDL_MATVIEWS_H

extern void matviews_install_hooks(void);

#endif
