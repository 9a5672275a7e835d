/*
 * Puts rows into a chunk as relay/snapshot/snapshot_exchange.h has them.
 */
#ifndef PGLSN_SNAPSHOT_ROWS_H
#define PGLSN_SNAPSHOT_ROWS_H

#include "executor/spi.h"

#include "table/description.h"
#include "server/printer.h"

typedef struct SnapshotRows
{
	const Description *table;
	StringInfo chunk;
	int count;
	char *select_list; /* a column for each field; what nothing needs is not read */
	int field_count;
	Printer *printers;
	bool *is_key;

	/* For the row that is being added */
	MemoryContext row_context;
	Datum *values;
	bool *nulls;
	Bytes *texts;
} SnapshotRows;

extern SnapshotRows snapshot_rows_begin(const Description *table, StringInfo chunk);
extern bool snapshot_rows_are_enough(const SnapshotRows *rows);

/* The id is that of a retry, or NULL. */
extern void snapshot_rows_add(SnapshotRows *rows, HeapTuple tuple, TupleDesc descriptor,
							  const char *id);

/*
 * For a retry: the rows that a query found, and the key that it asked for. If none has that very
 * text as its key, the key is added as that of a row which is gone.
 */
extern void snapshot_rows_add_retry(SnapshotRows *rows, const SPITupleTable *found, const List *key,
									const char *id);

/* For a retry whose key the table cannot have any more. */
extern void snapshot_rows_add_misfit(SnapshotRows *rows, const List *key, const char *id);

#endif
