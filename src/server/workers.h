/*
 * The extension's background workers.
 */
#ifndef PGLSN_SERVER_WORKERS_H
#define PGLSN_SERVER_WORKERS_H

#include "postmaster/bgworker.h"

/*
 * Describes a worker that runs pglsn_kafka_<role>_main, may connect to a database, and is not
 * restarted.
 */
extern BackgroundWorker workers_describe(const char *role);

/* The handle is in TopMemoryContext, and this process is told of the exit. NULL if none is free. */
extern BackgroundWorkerHandle *workers_start(BackgroundWorker *worker);

/* Forgets the worker if it has stopped, and returns whether it did. */
extern bool workers_reap(BackgroundWorkerHandle **handle);

/* Overrides the settings of the server and the database that would upset this worker's SQL. */
extern void workers_pin_settings(const char *synchronous_commit);

/* Counts the background workers that run now, except ours and those of parallel queries. */
extern int workers_count_others(void);

/* Reads the configuration files if a SIGHUP has come, and returns whether one had. */
extern bool workers_heed_reload(void);

/* Sleeps that long, or until the latch is set, and then serves interrupts. */
extern void workers_nap(long milliseconds);

#endif
