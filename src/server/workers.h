/*
 * The extension's background workers.
 */
#ifndef PGLSN_WORKERS_H
#define PGLSN_WORKERS_H

#include "postmaster/bgworker.h"

/* One that runs pglsn_kafka_<role>_main, may connect to a database, and is not restarted. */
extern BackgroundWorker workers_describe(const char *role);

#endif
