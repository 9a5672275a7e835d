/*
 * An event's row is keyed by its batch and its place, which stand in for the LSNs of a commit and
 * of a row in the event's id.
 *
 * The relay reads and deletes the rows through the primary key, without SQL, so that the cost of an
 * event depends on no plan. Those deletes fire no trigger.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "store/own_scan.h"
#include "store/queued_events.h"
#include "server/sql.h"

/* What one statement inserts, or one call reads. The bytes may be exceeded by the last event. */
#define MOST_EVENTS 500
#define MOST_BYTES 1000000

enum
{
	COLUMN_BATCH = 1,
	COLUMN_PLACE,
	COLUMN_MESSAGE
};

struct QueueWriter
{
	MemoryContext context; /* of the messages */
	int count;
	size_t bytes;
	Datum messages[MOST_EVENTS];
};

/* A batch's rows, in the order of their places. */
typedef struct BatchScan
{
	Relation table;
	Relation index;
	SysScanDesc scan;
	HeapTuple row;
	uint64 place;
} BatchScan;

/*
 * A batch's number is its transaction's start, in seconds, and then its id. Ids repeat after a
 * restore, and the position in Kafka may still name a batch from before that.
 */
static uint64
batch_of(TransactionId xid)
{
	return (uint64) (GetCurrentTransactionStartTimestamp() / USECS_PER_SEC & PG_INT32_MAX) << 32 |
		   xid;
}

TimestampTz
queued_events_time(uint64 batch)
{
	return (TimestampTz) (batch >> 32) * USECS_PER_SEC;
}

static const char *
own_batch(void)
{
	return INT64_TEXT(batch_of(GetTopTransactionIdIfAny()));
}

QueueWriter *
queued_events_writer(void)
{
	QueueWriter *writer = palloc0(sizeof(QueueWriter));

	/* The first block stays through each reset, and need not be faulted in again. */
	writer->context = AllocSetContextCreate(CurrentMemoryContext, "queue", MOST_BYTES, MOST_BYTES,
											ALLOCSET_DEFAULT_MAXSIZE);
	return writer;
}

void
queued_events_add(QueueWriter *writer, Bytes message)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->context);

	writer->messages[writer->count++] =
		PointerGetDatum(cstring_to_text_with_len(message.data, (int) message.length));
	writer->bytes += message.length;
	MemoryContextSwitchTo(caller);
	if (writer->count == MOST_EVENTS || writer->bytes >= MOST_BYTES)
		queued_events_write(writer);
}

/*
 * Places must rise through all the calls of a transaction. They start from the end of the WAL, but
 * that alone might fall behind the last place, since the WAL can be compressed.
 */
static Datum
new_places(const QueueWriter *writer)
{
	static uint64 next;
	XLogRecPtr wal_end = GetXLogInsertRecPtr();
	Datum places[MOST_EVENTS];

	next = Max(next, wal_end);
	for (int i = 0; i < writer->count; i++)
	{
		places[i] = Int64GetDatum((int64) next);
		next += VARSIZE(DatumGetPointer(writer->messages[i]));
	}
	return PointerGetDatum(construct_array(places, writer->count, INT8OID, sizeof(int64),
										   FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}

void
queued_events_write(QueueWriter *writer)
{
	Oid types[] = {INT8OID, INT8ARRAYOID, TEXTARRAYOID};
	Datum values[lengthof(types)];
	SavedRole saved;

	if (writer->count == 0)
		return;
	saved = sql_assume_role(BOOTSTRAP_SUPERUSERID);
	values[0] = Int64GetDatum((int64) batch_of(GetTopTransactionId()));
	values[1] = new_places(writer);
	values[2] = PointerGetDatum(
		construct_array(writer->messages, writer->count, TEXTOID, -1, false, TYPALIGN_INT));
	MemoryContextReset(writer->context);
	writer->bytes = writer->count = 0;

	/* A custom plan would copy the arrays. */
	sql_execute(SPI_prepare_cursor(
					"INSERT INTO pglsn_kafka.queued_events SELECT $1, unnest($2), unnest($3)",
					lengthof(types), types, CURSOR_OPT_GENERIC_PLAN),
				values, NULL);
	sql_resume_role(saved);
}

uint64
queued_events_next_batch(uint64 after)
{
	const char *batch =
		sql_value(sql("SELECT min(batch) FROM pglsn_kafka.queued_events WHERE batch > $1::int8",
					  INT64_TEXT(after)));

	return batch ? (uint64) atoll(batch) : 0;
}

static BatchScan
scan_begin(uint64 batch, uint64 from, LOCKMODE mode)
{
	BatchScan scan = {.table = table_open(sql_own_table("queued_events"), mode)};
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], COLUMN_BATCH, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum((int64) batch));
	ScanKeyInit(&keys[1], COLUMN_PLACE, BTGreaterEqualStrategyNumber, F_INT8GE,
				Int64GetDatum((int64) from));
	list_free(RelationGetIndexList(scan.table)); /* sets rd_pkindex */
	scan.index = index_open(scan.table->rd_pkindex, AccessShareLock);
	PushActiveSnapshot(GetLatestSnapshot());
	scan.scan = systable_beginscan_ordered(scan.table, scan.index, GetActiveSnapshot(),
										   lengthof(keys), keys);
	return scan;
}

static Datum
scan_value(const BatchScan *scan, int column)
{
	bool is_null;

	return heap_getattr(scan->row, column, RelationGetDescr(scan->table), &is_null);
}

static bool
scan_next(BatchScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	if (!(scan->row = systable_getnext_ordered(scan->scan, ForwardScanDirection)))
		return false;
	scan->place = (uint64) DatumGetInt64(scan_value(scan, COLUMN_PLACE));
	return true;
}

static void
scan_end(BatchScan *scan)
{
	systable_endscan_ordered(scan->scan);
	PopActiveSnapshot();
	index_close(scan->index, NoLock);
	table_close(scan->table, NoLock);
}

List *
queued_events_read(uint64 batch, uint64 after)
{
	BatchScan scan = scan_begin(batch, after + 1, AccessShareLock);
	List *events = NIL;

	for (size_t bytes = 0;
		 list_length(events) < MOST_EVENTS && bytes < MOST_BYTES && scan_next(&scan);)
	{
		QueuedEvent *event = palloc(sizeof(QueuedEvent));
		text *message = DatumGetTextPCopy(scan_value(&scan, COLUMN_MESSAGE));

		*event = (QueuedEvent){scan.place, {VARDATA(message), VARSIZE(message) - VARHDRSZ}};
		events = lappend(events, event);
		bytes += event->message.length;
	}
	scan_end(&scan);
	return events;
}

void
queued_events_remove(uint64 batch, const QueuedRange *range)
{
	BatchScan scan = scan_begin(batch, range->from, RowExclusiveLock);
	size_t next_kept = 0;

	while (scan_next(&scan) && scan.place <= range->through)
	{
		while (next_kept < range->kept_count && range->kept[next_kept] < scan.place)
			next_kept++;
		if (next_kept == range->kept_count || range->kept[next_kept] != scan.place)
			own_scan_delete_row(scan.table, scan.row);
	}
	scan_end(&scan);
}

char *
queued_events_list_batches(void)
{
	/* It steps from batch to batch in the index, since one may have millions of rows. */
	return sql_value(sql("WITH RECURSIVE found (batch) AS ("
						 "  SELECT min(batch) FROM pglsn_kafka.queued_events UNION ALL "
						 "  SELECT (SELECT min(batch) FROM pglsn_kafka.queued_events q "
						 "          WHERE q.batch > f.batch) FROM found f WHERE batch IS NOT NULL) "
						 "SELECT array_agg(batch) FROM found WHERE batch <> $1::int8",
						 own_batch()));
}

bool
queued_events_remain(const char *batches)
{
	/* The relay deletes a batch from its start, so a search from its end meets few dead rows. */
	return batches &&
		   sql("SELECT FROM unnest($1::int8[]) asked WHERE (SELECT max(place) "
			   "  FROM pglsn_kafka.queued_events WHERE batch = asked) IS NOT NULL LIMIT 1",
			   batches);
}
