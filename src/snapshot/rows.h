/*
 * Puts rows into a chunk as relay/snapshot/snapshot_exchange.h has them.
 */
#ifndef PGLSN_SNAPSHOT_ROWS_H
#define PGLSN_SNAPSHOT_ROWS_H

#include "executor/spi.h"

#include "table/description.h"
#include "format/key_form.h"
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
	KeyForm *key_form;

	/* For the row that is being added */
	MemoryContext row_context;
	Datum *values;
	bool *nulls;
	Bytes *texts;
} SnapshotRows;

extern SnapshotRows snapshot_rows_begin(const Description *table, StringInfo chunk);
extern bool snapshot_rows_are_enough(const SnapshotRows *rows);

/* The flags are CHUNK_ROW_ ones beyond those that it finds itself. The id is a retry's, or NULL. */
extern void snapshot_rows_add(SnapshotRows *rows, HeapTuple tuple, TupleDesc descriptor, int flags,
							  const char *id);

/* Likewise for a row that has nothing but its key, as a list of texts. */
extern void snapshot_rows_add_key(SnapshotRows *rows, const List *key, int flags, const char *id);

/* Whether the row's records have that key. */
extern bool snapshot_rows_has_key(SnapshotRows *rows, HeapTuple tuple, TupleDesc descriptor,
								  const List *key);

#endif
