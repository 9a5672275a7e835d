/*
 * Keeps retention in step with DDL and routes, inside the transaction that changes them, so that
 * nobody sees a change without the stop that it calls for.
 */
#ifndef PGLSN_RETENTION_FOLLOWING_H
#define PGLSN_RETENTION_FOLLOWING_H

#include "catalog/description.h"

/* One table as it was recorded and as it is. Either may be NULL. */
extern void retention_following_update(const Description *old, const Description *current);

/* Stops the retention of each table that is not relayed, given pglsn_kafka.tables. */
extern void retention_following_stop_unrelayed(const List *patterns);

#endif
