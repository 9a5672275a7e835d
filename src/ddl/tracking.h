/*
 * Keeps routes and pglsn_kafka.sources in step with DDL, inside the transaction that runs it, so
 * that a relayed table stays relayed or the DDL is refused.
 */
#ifndef PGLSN_DDL_TRACKING_H
#define PGLSN_DDL_TRACKING_H

#include "nodes/pg_list.h"

#include "ddl/tracking_cause.h"

/* Call after anything that may have changed or dropped these tables (OIDs) or their routes. */
extern void tracking_follow(const List *tables, TrackingCause cause);

/* Whether tracking_follow() is running, and so is the one that changes a route. */
extern bool tracking_in_progress(void);

/* This database's pglsn_kafka.tables; none if that is malformed, which the relay reports. */
extern List *tracking_patterns(void);

/* Whether this database's relay reads wal2json, or would. */
extern bool tracking_uses_wal2json(void);

#endif
