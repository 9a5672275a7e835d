/*
 * Starting and stopping the retention workers. They get only the background workers that no relay
 * or decoder needs, and are stopped when one does.
 */
#ifndef PGLSN_RETENTION_WORKER_H
#define PGLSN_RETENTION_WORKER_H

#include "postmaster/bgworker.h"

#include "common/clock.h"

/* The launcher's notes on one database's worker. All zeros at first. */
typedef struct RetentionLaunch
{
	BackgroundWorkerHandle *handle;
	Instant earliest; /* for the next start */
} RetentionLaunch;

/* For each turn of the launcher. `launches` has an item for each entry in shared memory. */
extern void retention_worker_tend(RetentionLaunch *launches);

#endif
