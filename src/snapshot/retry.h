/*
 * Reads the rows of a job that has keys: those of retried dead letters, or those of a repair.
 */
#ifndef PGLSN_SNAPSHOT_RETRY_H
#define PGLSN_SNAPSHOT_RETRY_H

#include "store/snapshot_jobs.h"
#include "snapshot/rows.h"

/* Goes on after *done of the job's keys, and counts those up. Returns whether that was the last. */
extern bool snapshot_retry_read(const SnapshotJob *job, int *done, int most_rows,
								SnapshotRows *rows);

#endif
