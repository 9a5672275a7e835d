/*
 * Reads a job's rows: one table or partition after another by OID, each in the order of a unique
 * index, or else of its pages. A table's last row is looked up when its turn comes, and the scan
 * stops there, since the stream sends whatever is added later.
 *
 * Each chunk is stored with the position after it, as JSON. For a retry or a repair, that has
 * "done" instead: the number of its keys that have been read.
 *
 *   {"version": 1, "table": OID, "order": "what the values mean", "after": [...], "end": [...]}
 *
 * If "order" no longer describes the table, as after a new key or a rewrite that moved its pages,
 * the table is read from its start again.
 */
#ifndef PGLSN_SNAPSHOT_SCAN_H
#define PGLSN_SNAPSHOT_SCAN_H

#include "lib/stringinfo.h"

#include "store/snapshot_jobs.h"

typedef struct SnapshotScan SnapshotScan;

/* It lives in the current memory context. */
extern SnapshotScan *snapshot_scan_create(const SnapshotJob *job);

/*
 * Appends the next chunk as snapshot_exchange.h has it, from "is last" on, and returns its number
 * of rows, which may be 0. Needs a transaction, and the table stays locked until that ends.
 */
extern int snapshot_scan_read(SnapshotScan *scan, int most_rows, StringInfo chunk);

/* NULL after the last chunk. */
extern char *snapshot_scan_position(const SnapshotScan *scan);

#endif
