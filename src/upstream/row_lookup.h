/*
 * A batch of rows whose absent values the upstream is to read from their table, as they are now.
 * relay/read/rereads.h says why.
 */
#ifndef PGLSN_UPSTREAM_ROW_LOOKUP_H
#define PGLSN_UPSTREAM_ROW_LOOKUP_H

#include "access/attnum.h"

#include "common/clock.h"
#include "server/row.h"

/* A column as it was when the rows were written. */
typedef struct LookupColumn
{
	AttrNumber number;
	Oid type; /* with any domains taken off */
	int32 typmod;
	bool is_identity;
	bool is_wanted;
	bool wants_no_later; /* a value is read only if it is known to be older than the row's update */
} LookupColumn;

typedef struct LookupRow
{
	TransactionId xid; /* that wrote it */

	/*
	 * One for each column, spelled as in route/captured.h. The upstream replaces those that are
	 * absent and wanted. It leaves one absent if the row is gone, or if a migration has dropped the
	 * column, given it another type, or taken away the identity's index; or if searching that index
	 * would run a user's code.
	 */
	Bytes *values;
	bool is_gone;
	const char *fault; /* why the row could not be read, or NULL */
} LookupRow;

typedef enum LookupWait
{
	LOOKUP_WAITS_NOT,
	LOOKUP_WAITS_FOR_LOCK,
	LOOKUP_WAITS_FOR_COMMIT /* the row's transaction is in the WAL, but not visible yet */
} LookupWait;

typedef struct RowLookup
{
	Oid table; /* that holds the rows, so never a partitioned one */
	int column_count;
	const LookupColumn *columns;
	int row_count;
	LookupRow *rows;

	/* The upstream stops after the row that takes it beyond either. */
	size_t most_bytes;
	Instant deadline;

	/* The answer */
	int done;		 /* so many of the first rows */
	LookupWait wait; /* why not the next */

	/*
	 * Invalid if each row was still as its own transaction left it. Otherwise the answer shows
	 * later commits, which are flushed and lie before this place.
	 */
	XLogRecPtr as_of;
} RowLookup;

#endif
