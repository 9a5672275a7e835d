/*
 * The statements by which retention removes rows and partitions.
 *
 * They run as the table's owner, in a security-restricted operation with only pg_catalog on the
 * search path, and are cancelled if they take long. The caller has locked the source, and commits.
 */
#ifndef PGLSN_RETENTION_REMOVAL_H
#define PGLSN_RETENTION_REMOVAL_H

#include "retention/scan.h"

/* Locks a table if that needs no wait, and raises an error otherwise. */
extern void retention_removal_lock(Oid table, LOCKMODE mode);

/* Locks and opens the source or one of its partitions. NULL if that was dropped or detached. */
extern Relation retention_removal_open(Oid source, Oid member, LOCKMODE mode);

/*
 * Deletes the rows that the scan has noted, and returns how many went. The owner's triggers, rules
 * or policies can keep some.
 */
extern uint64 retention_removal_delete(Oid source, const RowScan *scan);

/* Whether the member is a partition for a range of the time column that is wholly old enough. */
extern bool retention_removal_is_past(const Retention *retention, Oid member);

/* Drops such a partition if each of its rows may go, and returns their number; otherwise -1. */
extern int64 retention_removal_drop(const Retention *retention, Oid partition,
									const Cutoff *cutoff);

#endif
