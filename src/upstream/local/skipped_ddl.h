/*
 * Keeps the history of the local tables whole when pglsn_kafka.start_lsn skips some WAL.
 *
 * The skipped transactions may have changed a table or its route, and the rows after them need
 * those changes. The present catalog is no substitute: a table that has been dropped, renamed or
 * routed anew since would lose the rows that it got after start_lsn. So the relay reads the skipped
 * WAL for pglsn_kafka.sources alone. The plugin then prints no other table's row, and so does not
 * fail on the row that the skip is meant to get past.
 */
#ifndef PGLSN_UPSTREAM_LOCAL_SKIPPED_DDL_H
#define PGLSN_UPSTREAM_LOCAL_SKIPPED_DDL_H

#include "upstream/upstream.h"

/* Adds the changes that commit before `end` to pglsn_kafka.source_history. It may be repeated. */
extern void skipped_ddl_learn(Upstream *upstream, const Installation *installation,
							  const char *name, const SlotInfo *slot, XLogRecPtr end);

#endif
