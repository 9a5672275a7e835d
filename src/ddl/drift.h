/*
 * Compares pglsn_kafka.sources with the catalog. They differ after DDL that nothing followed, as
 * when the extension's event triggers were disabled, or its schema had yet to be updated. These
 * need a transaction.
 */
#ifndef PGLSN_DDL_DRIFT_H
#define PGLSN_DDL_DRIFT_H

#include "server/lists.h"
#include "server/problem.h"

typedef struct Drift
{
	List *tables;			/* the OIDs of those that differ, in the order to record them in */
	List *costly;			/* those of them whose rows may have been missed */
	const Problem *problem; /* of the first of those, or the one that is noted; or NULL */
} Drift;

/* It waits for no table, and leaves out a busy one that has no problem. */
extern Drift drift_find(const List *patterns, bool wal2json);

/*
 * Likewise, for a starting relay. If that relay has just updated the extension, which compares all
 * tables, it looks again only at those that differed.
 */
extern Drift drift_find_at_start(const List *patterns, bool wal2json);

/*
 * Returns whether there is a problem now. If so, drift_find() reports it until drift_repair(),
 * whatever becomes of the table. Otherwise the next followed statement on that table, which records
 * it as it is, would hide the difference.
 */
extern bool drift_note(void);

/*
 * Records the tables as they are. The backlog keeps its descriptions; those of its rows that were
 * written after the unnoticed DDL get the new ones.
 */
extern void drift_repair(const Drift *drift);

#endif
