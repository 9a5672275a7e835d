/*
 * retry_dead_letters(): deletes them and writes them to the WAL, in one transaction.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#include "api/emit.h"
#include "api/requests.h"
#include "server/sql.h"
#include "route/headers.h"
#include "route/mapping.h"
#include "route/record_rules.h"
#include "server/packing.h"
#include "server/value.h"

EMITTING_FUNCTION(pglsn_kafka_retry_dead_letters);

/*
 * The next letters after $1 and up to $2, about 16 MB of them. A payload is cut so that its hex
 * fits a text, but only where it is beyond WAL_MESSAGE_MAX_BYTES, which fails the call.
 */
static const char *const take_batch =
	"WITH next AS (SELECT event_id, coalesce(octet_length(payload), 0)::int8 AS size "
	"  FROM pglsn_kafka.dead_letters WHERE event_id > $1 AND event_id <= $2 "
	"  AND ($3 IS NULL OR event_id = ANY ($3::text[])) ORDER BY event_id LIMIT 1000 FOR UPDATE), "
	"batch AS (SELECT *, sum(size) OVER (ORDER BY event_id) - size AS before FROM next), "
	"gone AS (DELETE FROM pglsn_kafka.dead_letters d USING batch b "
	"  WHERE d.event_id = b.event_id AND b.before < 16000000 RETURNING d.*, b.size) "
	"SELECT event_id, source, topic, encode(key, 'hex'), "
	"  encode(substr(payload, 1, 300000000), 'hex'), headers, encode(raw_headers, 'hex'), "
	"  partition, CASE WHEN isfinite(timestamp) "
	"  THEN floor(extract(epoch FROM timestamp) * 1000)::int8 END "
	"FROM gone ORDER BY event_id";

enum
{
	EVENT_ID,
	SOURCE,
	TOPIC,
	KEY,
	PAYLOAD,
	HEADERS,
	RAW_HEADERS,
	PARTITION,
	TIMESTAMP
};

static bool
is_unedited(const char *json, Bytes raw)
{
	Datum stored;

	if (!json || !raw.data)
		return false;
	stored = DirectFunctionCall1(jsonb_in, CStringGetDatum(headers_to_json(raw)));
	return strcmp(json, DatumGetCString(DirectFunctionCall1(jsonb_out, stored))) == 0;
}

static void
retry(char **letter)
{
	Record record = RECORD_INIT;
	Bytes raw = value_from_hex(bytes_of(letter[RAW_HEADERS]));
	StringInfoData headers;

	record.source = emit_utf8(bytes_of(letter[SOURCE]));
	record.topic = emit_utf8(bytes_of(letter[TOPIC]));
	record.key = value_from_hex(bytes_of(letter[KEY]));
	record.value = value_from_hex(bytes_of(letter[PAYLOAD]));
	if (letter[PARTITION])
		record.partition = Max(atoi(letter[PARTITION]), RECORD_ANY_PARTITION);
	if (letter[TIMESTAMP])
		record.timestamp_ms = Max(strtoll(letter[TIMESTAMP], NULL, 10), RECORD_COMMIT_TIME);
	initStringInfo(&headers);
	if (is_unedited(letter[HEADERS], raw))
		appendBinaryStringInfo(&headers, raw.data, (int) raw.length);
	else
		mapping_add_headers(&record, &headers, emit_utf8(bytes_of(letter[HEADERS])));

	/* After several retries it still names the first. */
	if (!headers_contain(packed_bytes(&headers), HEADER_ORIGINAL_ID))
		headers_add(&headers, bytes_of(HEADER_ORIGINAL_ID), bytes_of(letter[EVENT_ID]));
	record.headers = packed_bytes(&headers);
	record_finish(&record);
	emit_record(&record);
}

Datum
pglsn_kafka_retry_dead_letters(PG_FUNCTION_ARGS)
{
	const char *ids =
		PG_ARGISNULL(0) ? NULL : OidOutputFunctionCall(F_ARRAY_OUT, PG_GETARG_DATUM(0));
	const char *last = sql_value(sql("SELECT max(event_id) FROM pglsn_kafka.dead_letters"));
	MemoryContext batch =
		AllocSetContextCreate(CurrentMemoryContext, "retry", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = CurrentMemoryContext;
	const char *after = "";
	int64 count = 0;
	List *letters;

	if (!last)
		PG_RETURN_INT64(0);
	emit_prepare("retry_dead_letters()", ERROR);
	requests_after_commit(AFTER_COMMIT_COUNT_LETTERS);
	MemoryContextSwitchTo(batch);
	while ((letters = sql(take_batch, after, last, ids)))
	{
		ListCell *cell;

		foreach(cell, letters)
			retry(lfirst(cell));
		count += list_length(letters);
		after = MemoryContextStrdup(caller, ((char **) llast(letters))[EVENT_ID]);
		MemoryContextReset(batch);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	PG_RETURN_INT64(count);
}
