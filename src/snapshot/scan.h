/*
 * Reads a job's rows: one table or partition after another, each in the order of a unique index, or
 * else of its pages. Each ends where it ended when its turn came, since the stream has what is
 * later.
 *
 * A position is stored as JSON. For a retry it has only "done", the number of its keys that are.
 *
 *   {"version": 1, "table": OID, "order": "what the values mean", "after": [...], "end": [...]}
 *
 * A table whose order has changed, as by a new key or a rewrite, is read from its start again.
 */
#ifndef PGLSN_SNAPSHOT_SCAN_H
#define PGLSN_SNAPSHOT_SCAN_H

#include "lib/stringinfo.h"

#include "store/snapshot_jobs.h"

typedef struct SnapshotScan SnapshotScan;

/* It lives in the current memory context. */
extern SnapshotScan *snapshot_scan_create(const SnapshotJob *job);

/*
 * Appends the next chunk, from "is last" on, and returns its number of rows. Needs a transaction,
 * until whose end the table stays locked.
 */
extern int snapshot_scan_read(SnapshotScan *scan, int most_rows, StringInfo chunk);

/* NULL after the last chunk. */
extern char *snapshot_scan_position(const SnapshotScan *scan);

#endif
