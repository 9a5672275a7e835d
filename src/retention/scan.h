/*
 * Finds the rows that may go: those that are old enough, and that a confirmed cutoff saw. A scan
 * reads a table's pages in order. It needs no index, can resume at any row, and runs no code of the
 * table's owner.
 *
 * A cutoff is a snapshot, with the end of the WAL just after the snapshot was taken. A transaction
 * writes its commit record before any snapshot sees it, so every row that the cutoff saw commits
 * before that position. Once the relay has confirmed the position, it has dealt with all of those
 * rows, however long their transactions were open or prepared, and whatever their timestamps say.
 *
 * For example, writer A inserts at position 100 and stays open. B inserts at 110 and commits. A
 * cutoff at 120 sees only B's row, so when the relay confirms 120 that row may go. A commits at
 * 130, and its row waits for the next cutoff.
 *
 * A row's time is in microseconds since 2000, on its column's own clock: local time for a column
 * without a zone. A date stands for the end of its day.
 */
#ifndef PGLSN_RETENTION_SCAN_H
#define PGLSN_RETENTION_SCAN_H

#include "access/xlogdefs.h"
#include "storage/bufmgr.h"
#include "storage/itemptr.h"

#include "retention/rules.h"

#define TIME_ALWAYS PG_INT64_MIN /* of every row, if retention has no column */
#define TIME_NEVER PG_INT64_MAX	 /* of a row that is kept for good */

/* It has only the snapshot's transaction ids, and so holds back no vacuum. */
typedef struct Cutoff
{
	TimestampTz taken_at;
	XLogRecPtr lsn;
	TransactionId xmax; /* it saw no transaction from this id on */
	int running_count;
	TransactionId running[FLEXIBLE_ARRAY_MEMBER]; /* nor these, which are sorted */
} Cutoff;

/* Runs a transaction of its own. The result is one allocation in TopMemoryContext. */
extern Cutoff *retention_scan_take_cutoff(void);

typedef struct RowScan
{
	Relation table;
	Snapshot snapshot;	  /* it must stay registered for as long as the rows found are used */
	const Cutoff *cutoff; /* NULL takes every row for delivered */
	BufferAccessStrategy strategy;
	TimeColumn column;
	int64 present; /* the time of a row that is written now */
	int64 limit;   /* a row whose time is before this may go */

	/*
	 * With room > 0 the scan notes each row that may go, and returns when it has noted that many.
	 * With 0 it only counts.
	 */
	int room;
	ItemPointerData *places;
	TransactionId *writers;

	/* The results, which add up over several calls. */
	int64 found;
	int64 kept;
	int64 earliest_kept;
	bool met_seconds; /* a bigint too small to be milliseconds, whose row was kept */
} RowScan;

/*
 * `table` is the source or a partition, and is locked. Takes a snapshot, until
 * retention_scan_end().
 */
extern RowScan retention_scan_begin(const Retention *retention, Relation table,
									const Cutoff *cutoff);
extern void retention_scan_end(RowScan *scan);

/* Reads from `next` up to block `end`, and leaves `next` at the first row that it has not read. */
extern void retention_scan_read(RowScan *scan, ItemPointer next, BlockNumber end);

/* The time that a value of the column stands for. */
extern int64 retention_scan_time(Oid type, Datum value);

/* The time before which rows are old enough, for a column of this type. */
extern int64 retention_scan_limit(Oid type, const Interval *keep);

#endif
