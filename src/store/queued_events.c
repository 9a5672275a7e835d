/*
 * An event's row is keyed by its batch and its place, which stand in for the LSNs of a commit and
 * of a row in the event's id.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"

#include "store/queued_events.h"
#include "server/sql.h"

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

void
queued_events_add(Bytes message)
{
	sql("INSERT INTO pglsn_kafka.queued_events VALUES ($1::int8, $2::int8, $3)",
		INT64_TEXT(batch_of(GetTopTransactionId())), INT64_TEXT(GetXLogInsertRecPtr()),
		pnstrdup(message.data, message.length));
}

uint64
queued_events_next_batch(uint64 after)
{
	const char *batch =
		sql_value(sql("SELECT min(batch) FROM pglsn_kafka.queued_events WHERE batch > $1::int8",
					  INT64_TEXT(after)));

	return batch ? (uint64) atoll(batch) : 0;
}

List *
queued_events_read(uint64 batch, uint64 after)
{
	List *rows = sql("SELECT place, message FROM (SELECT *, sum(octet_length(message)) "
					 "  OVER (ORDER BY place) - octet_length(message) AS before "
					 "  FROM (SELECT * FROM pglsn_kafka.queued_events WHERE batch = $1::int8 "
					 "        AND place > $2::int8 ORDER BY place LIMIT 500) next) sized "
					 "WHERE before < 1000000 ORDER BY place",
					 INT64_TEXT(batch), INT64_TEXT(after));
	List *events = NIL;

	foreach_row(row, rows)
	{
		QueuedEvent *event = palloc(sizeof(QueuedEvent));

		*event = (QueuedEvent){(uint64) atoll(row[0]), bytes_of(row[1])};
		events = lappend(events, event);
	}
	return events;
}

void
queued_events_remove(uint64 batch, uint64 through, const char *kept)
{
	/* NOT IN is quadratic once its list outgrows work_mem. */
	sql("DELETE FROM pglsn_kafka.queued_events WHERE batch = $1::int8 AND place = ANY (ARRAY("
		"  SELECT place FROM pglsn_kafka.queued_events WHERE batch = $1::int8 AND place <= $2::int8 "
		"  EXCEPT SELECT unnest($3::int8[])))",
		INT64_TEXT(batch), INT64_TEXT(through), kept);
}

char *
queued_events_list_batches(void)
{
	return sql_value(sql("SELECT array_agg(DISTINCT batch) FROM pglsn_kafka.queued_events "
						 "WHERE batch <> $1::int8",
						 own_batch()));
}

bool
queued_events_remain(const char *batches)
{
	return batches && sql("SELECT FROM pglsn_kafka.queued_events WHERE batch = ANY ($1::int8[]) "
						  "LIMIT 1",
						  batches);
}
