/*
 * Reads heap pages directly, as a sequential scan does. A query would need an index to be cheap,
 * and would run the owner's index expressions and policies.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/transam.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "datatype/timestamp.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/snapshot.h"
#include "utils/timestamp.h"

#include "retention/scan.h"
#include "server/sql.h"

#define UNIX_EPOCH_MS ((int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY * 1000)

/* As milliseconds this is in 1973. A column of seconds, or of ids, stays below it. */
#define LEAST_MILLISECONDS INT64CONST(100000000000)

/* No zone sets its clocks back by more. */
#define CLOCK_CHANGE_US (3 * USECS_PER_HOUR)

/*
 * The insert position, unless that is just after a page's header. The relay confirms no more than
 * the end of the last record, which then is the page's start, and would never reach the cutoff.
 */
static XLogRecPtr
end_of_last_record(void)
{
	XLogRecPtr lsn = GetXLogInsertRecPtr();

	if (XLogSegmentOffset(lsn, wal_segment_size) == SizeOfXLogLongPHD)
		return lsn - SizeOfXLogLongPHD;
	return lsn % XLOG_BLCKSZ == SizeOfXLogShortPHD ? lsn - SizeOfXLogShortPHD : lsn;
}

Cutoff *
retention_scan_take_cutoff(void)
{

	TimestampTz now = GetCurrentTimestamp();
	Snapshot snapshot;
	Cutoff *cutoff;

	sql_begin();
	snapshot = GetActiveSnapshot();
	cutoff = MemoryContextAllocZero(
		TopMemoryContext,
		offsetof(Cutoff, running) + sizeof(TransactionId) * (snapshot->xcnt + snapshot->subxcnt));

	cutoff->taken_at = now;
	cutoff->lsn = end_of_last_record();

	/* Without the full list of subtransactions, any id since the oldest running one may be one. */
	cutoff->xmax = snapshot->suboverflowed ? snapshot->xmin : snapshot->xmax;
	for (uint32 i = 0; !snapshot->suboverflowed && i < snapshot->xcnt; i++)
		cutoff->running[cutoff->running_count++] = snapshot->xip[i];
	for (int i = 0; !snapshot->suboverflowed && i < snapshot->subxcnt; i++)
		cutoff->running[cutoff->running_count++] = snapshot->subxip[i];
	qsort(cutoff->running, cutoff->running_count, sizeof(TransactionId), xidComparator);
	sql_commit();

	/* The relay reads only what is flushed. */
	XLogFlush(cutoff->lsn);
	return cutoff;
}

/*
 * Whether the cutoff saw `writer`, the xmin of a row that is visible in the snapshot `now`.
 *
 * A frozen row may be undelivered too, so its raw xmin is used. That id can be too old for the
 * usual comparison, which is modulo 2^32. So the test is whether it lies between the cutoff and
 * `now`. An ancient id that falls there by chance only makes its row wait for a later cutoff.
 */
static bool
cutoff_saw(const Cutoff *cutoff, TransactionId writer, Snapshot now)
{
	if (!TransactionIdIsNormal(writer))
		return true;
	if ((uint32) (writer - cutoff->xmax) < (uint32) (now->xmax - cutoff->xmax))
		return false;
	return !bsearch(&writer, cutoff->running, cutoff->running_count, sizeof(TransactionId),
					xidComparator);
}

int64
retention_scan_time(Oid type, Datum value)
{
	int64 time;

	if (type == DATEOID)
	{
		int64 next_day = (int64) DatumGetDateADT(value) + 1;

		if (pg_mul_s64_overflow(next_day, USECS_PER_DAY, &time))
			return next_day < 0 ? TIME_ALWAYS : TIME_NEVER;
		return time;
	}
	if (type != INT8OID)
		return DatumGetTimestamp(value);
	if (DatumGetInt64(value) < LEAST_MILLISECONDS ||
		pg_mul_s64_overflow(DatumGetInt64(value) - UNIX_EPOCH_MS, 1000, &time))
		return TIME_NEVER;
	return time;
}

/* The earliest local time at that moment, among our own zone and the named `zones`. */
static Timestamp
local_time(TimestampTz time, const List *zones)
{
	Timestamp local =
		DatumGetTimestamp(DirectFunctionCall1(timestamptz_timestamp, TimestampTzGetDatum(time)));

	foreach_row(row, zones)
	{
		pg_tz *zone = pg_tzset(row[0]);
		struct pg_tm parts;
		fsec_t fraction;
		int west;

		if (zone && timestamp2tm(time, &west, &parts, &fraction, NULL, zone) == 0)
			local = Min(local, time - west * USECS_PER_SEC);
	}
	return local;
}

int64
retention_scan_limit(Oid type, const Interval *keep)
{
	TimestampTz limit = DatumGetTimestampTz(
		DirectFunctionCall2(timestamptz_mi_interval, TimestampTzGetDatum(GetCurrentTimestamp()),
							PointerGetDatum(keep)));
	Timestamp local;
	List *zones;

	if (type != TIMESTAMPOID && type != DATEOID)
		return limit;
	zones = sql("SELECT DISTINCT split_part(setting, '=', 2) "
				"FROM pg_db_role_setting, unnest(setconfig) setting "
				"WHERE setdatabase IN (0, $1::oid) AND setting ~* '^timezone=[a-z]'",
				OID_TEXT(MyDatabaseId));

	/*
	 * A column without a zone may hold UTC or local time, so a row must be old enough as both. The
	 * second term covers the hour that repeats when clocks are set back.
	 */
	local =
		Min(local_time(limit, zones), local_time(limit + CLOCK_CHANGE_US, zones) - CLOCK_CHANGE_US);
	return Min(limit, local);
}

RowScan
retention_scan_begin(const Retention *retention, Relation table, const Cutoff *cutoff)
{
	RowScan scan = {.table = table, .cutoff = cutoff, .earliest_kept = TIME_NEVER};

	scan.column = retention_time_column(retention, RelationGetRelid(table));
	scan.limit = retention_scan_limit(scan.column.type, &retention->keep);
	scan.present =
		scan.column.number ? retention_scan_limit(scan.column.type, &(Interval){0}) : TIME_ALWAYS;
	scan.snapshot = RegisterSnapshot(GetLatestSnapshot());
	return scan;
}

void
retention_scan_end(RowScan *scan)
{
	UnregisterSnapshot(scan->snapshot);
}

static int64
time_of_row(RowScan *scan, HeapTuple row)
{
	bool is_null;
	Datum value;

	if (!scan->column.number)
		return TIME_ALWAYS;
	value = heap_getattr(row, scan->column.number, RelationGetDescr(scan->table), &is_null);
	if (is_null)
		return TIME_NEVER;
	scan->met_seconds |= scan->column.type == INT8OID && DatumGetInt64(value) < LEAST_MILLISECONDS;
	return retention_scan_time(scan->column.type, value);
}

/* A row that another transaction has locked or is changing is left for later, not waited for. */
static bool
is_free(const RowScan *scan, HeapTuple row, Buffer buffer)
{
	return !scan->room || HeapTupleSatisfiesUpdate(row, scan->snapshot->curcid, buffer) == TM_Ok;
}

static void
judge_row(RowScan *scan, HeapTuple row, Buffer buffer)
{
	TransactionId writer = HeapTupleHeaderGetRawXmin(row->t_data);
	int64 time = time_of_row(scan, row);

	if (time >= scan->limit ||
		(scan->cutoff && !cutoff_saw(scan->cutoff, writer, scan->snapshot)) ||
		!is_free(scan, row, buffer))
	{
		scan->kept++;
		scan->earliest_kept = Min(scan->earliest_kept, time);
		return;
	}
	if (scan->room)
	{
		scan->places[scan->found] = row->t_self;
		scan->writers[scan->found] = writer;
	}
	scan->found++;
}

static bool
is_full(const RowScan *scan)
{
	return scan->room && scan->found == scan->room;
}

static void
read_page(RowScan *scan, ItemPointer next)
{
	BlockNumber block = ItemPointerGetBlockNumber(next);
	OffsetNumber offset = ItemPointerGetOffsetNumber(next);
	Buffer buffer =
		ReadBufferExtended(scan->table, MAIN_FORKNUM, block, RBM_NORMAL, scan->strategy);
	Page page = BufferGetPage(buffer);
	OffsetNumber last;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	for (last = PageGetMaxOffsetNumber(page); offset <= last && !is_full(scan); offset++)
	{
		ItemId item = PageGetItemId(page, offset);
		HeapTupleData row = {.t_tableOid = RelationGetRelid(scan->table)};

		if (!ItemIdIsNormal(item))
			continue;
		row.t_data = (HeapTupleHeader) PageGetItem(page, item);
		row.t_len = ItemIdGetLength(item);
		ItemPointerSet(&row.t_self, block, offset);
		if (HeapTupleSatisfiesVisibility(&row, scan->snapshot, buffer))
			judge_row(scan, &row, buffer);
	}
	UnlockReleaseBuffer(buffer);
	if (offset <= last)
		ItemPointerSet(next, block, offset);
	else
		ItemPointerSet(next, block + 1, FirstOffsetNumber);
}

void
retention_scan_read(RowScan *scan, ItemPointer next, BlockNumber end)
{
	while (ItemPointerGetBlockNumber(next) < end && !is_full(scan))
	{
		CHECK_FOR_INTERRUPTS();
		read_page(scan, next);
	}
}
