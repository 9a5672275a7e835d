/*
 * Finds the rows that may go, by reading a table's pages in order. It needs no index, can resume
 * at any row, and runs no code of the table's owner.
 *
 * A row's time is in microseconds since 2000 on its column's own clock, which for a column without
 * a zone is a local one. A date stands for the end of its day.
 */
#ifndef PGLSN_RETENTION_SCAN_H
#define PGLSN_RETENTION_SCAN_H

#include "storage/bufmgr.h"
#include "storage/itemptr.h"

#include "retention/rules.h"
#include "retention/mark.h"

#define TIME_ALWAYS PG_INT64_MIN /* of every row, if retention has no column */
#define TIME_NEVER PG_INT64_MAX	 /* of a row that is kept for good */

typedef struct RowScan
{
	Relation table;
	Snapshot snapshot; /* it must stay registered for as long as the rows found are used */
	const Mark *mark;  /* NULL takes every row for delivered */
	BufferAccessStrategy strategy;
	TimeColumn column;
	int64 present; /* the time of a row that is written now */
	int64 limit;   /* a row whose time is before this may go */

	/* With room, the scan notes the rows that may go, and returns when it has found so many. */
	int room;
	ItemPointerData *places;
	TransactionId *writers;

	/* The results, which add up over several calls. */
	int64 found;
	int64 kept;
	int64 earliest_kept;
	bool met_seconds; /* a bigint too small to be milliseconds, whose row was kept */
} RowScan;

/* For a locked table, the source or a partition. It takes a new snapshot, which _end() lets go. */
extern RowScan retention_scan_begin(const Retention *retention, Relation table, const Mark *mark);
extern void retention_scan_end(RowScan *scan);

/* Reads from `next` up to block `end`, and leaves `next` at the first row that it has not read. */
extern void retention_scan_read(RowScan *scan, ItemPointer next, BlockNumber end);

/* The time that a value of the column stands for. */
extern int64 retention_scan_time(Oid type, Datum value);

/* The time before which rows are old enough, for a column of this type. */
extern int64 retention_scan_limit(Oid type, const Interval *keep);

#endif
