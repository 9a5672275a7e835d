/*
 * Compares pglsn_kafka.sources with the catalog. They differ after DDL that nothing followed, as
 * when the extension's event triggers were disabled, or its schema had yet to be updated. These
 * need a transaction.
 */
#ifndef PGLSN_DDL_DRIFT_H
#define PGLSN_DDL_DRIFT_H

#include "nodes/pg_list.h"

typedef struct Drift
{
	Oid table;			 /* invalid for the problem that drift_note() has kept */
	const char *problem; /* why rows may have been missed, or NULL if none can have been */
} Drift;

#define DRIFT_HINT                                                                                    \
	"See that the event triggers pglsn_kafka_ddl_end and pglsn_kafka_sql_drop are enabled, and call " \
	"pglsn_kafka.reset_slot(). Then send the rows that Kafka lacks with pglsn_kafka.backfill(), "     \
	"or for a captured table pglsn_kafka.snapshot()."

/* A list of Drift. It waits for no table, and leaves out a busy one that has no problem. */
extern List *drift_find(const List *patterns, bool wal2json);

/*
 * Returns whether there is a problem now. If so, drift_find() reports it until drift_repair(),
 * whatever becomes of the table. Otherwise the next followed statement on that table, which records
 * it as it is, would hide the difference.
 */
extern bool drift_note(void);

/* The first problem in such a list, or NULL. */
extern const char *drift_problem(const List *drifts);

/*
 * Records the tables as they are. The backlog keeps its descriptions; those of its rows that were
 * written after the unnoticed DDL get the new ones.
 */
extern void drift_repair(const List *drifts);

#endif
