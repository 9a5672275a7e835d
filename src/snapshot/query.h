/*
 * A snapshot's queries on a user's table. Whatever they run, be it the condition or an index's
 * expression, runs as the job's role or the table's owner, and is then rolled back.
 */
#ifndef PGLSN_SNAPSHOT_QUERY_H
#define PGLSN_SNAPSHOT_QUERY_H

#include "executor/spi.h"

#include "table/description.h"
#include "store/snapshot_jobs.h"

typedef struct SnapshotQuery
{
	const SnapshotJob *job;
	Oid table;
	StringInfoData text;
	List *types;	 /* of its parameters */
	List *values;	 /* their text */
	long timeout_ms; /* or 0 */
	bool may_sort;
	bool has_doubtful_values; /* a parameter may not be of its type */
} SnapshotQuery;

extern SnapshotQuery snapshot_query_begin(const SnapshotJob *job, Oid table);

/* Returns the parameter's name. */
extern char *snapshot_query_parameter(SnapshotQuery *query, Oid type, const char *value);

/*
 * Runs the query and passes its result to `take`, under the fixed settings. False if the time ran
 * out instead, or a doubtful value was refused.
 */
extern bool snapshot_query_run(SnapshotQuery *query, void (*take)(const SPITupleTable *, void *),
							   void *argument);

/* The first row's values as text, or NIL. */
extern bool snapshot_query_texts(SnapshotQuery *query, List **texts);

#endif
