/*
 * retry_dead_letters(): deletes them and emits them, in one transaction.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#include "api/captured_letters.h"
#include "api/emit.h"
#include "api/flush.h"
#include "api/held_rows.h"
#include "server/requests.h"
#include "api/sql_function.h"
#include "store/queued_events.h"
#include "store/remote_state.h"
#include "server/sql.h"
#include "route/format_headers.h"
#include "route/headers.h"
#include "route/captured.h"
#include "route/record_rules.h"
#include "server/compat.h"
#include "server/timelines.h"
#include "server/packing.h"
#include "server/position_file.h"
#include "settings/settings.h"
#include "server/value.h"

EMITTING_FUNCTION(pglsn_kafka_retry_dead_letters);

#define POSITION_WAIT_MS 2500

/* The letters whose events the relay may yet read again: of these histories, and from an LSN on. */
typedef struct Unpassed
{
	char *histories;
	char *lsn;
} Unpassed;

#define IS_UNPASSED(histories, lsn)                                                                \
	"coalesce(left(event_id, 8) = ANY (" histories                                                 \
	"::text[]) AND substr(event_id, 10, 16) >= " lsn " COLLATE \"C\", false) "

/*
 * The next letters after $1 and up to $2, about 16 MB of them. A payload is cut so that its hex
 * fits a text, but only where it is beyond WAL_MESSAGE_MAX_BYTES, which fails the call.
 */
static const char *const take_batch =
	"WITH next AS (SELECT event_id, coalesce(octet_length(payload), 0)::int8 AS size "
	"  FROM pglsn_kafka.dead_letters WHERE event_id > $1 AND event_id <= $2 "
	"  AND ($3 IS NULL OR event_id = ANY ($3::text[])) "
	"  AND NOT " IS_UNPASSED(
		"$4",
		"$5") "ORDER BY event_id LIMIT 1000 FOR UPDATE), "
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

static Bytes
with_original_id(Bytes headers, Bytes id)
{
	StringInfoData all;

	initStringInfo(&all);
	if (headers.length > 0)
		appendBinaryStringInfo(&all, headers.data, (int) headers.length);
	headers_add(&all, bytes_of(HEADER_ORIGINAL_ID), id);
	return packed_bytes(&all);
}

/* False if it holds a row that its view now leaves out. */
static bool
retry(char **letter, CapturedLetters *captured)
{
	Record record = RECORD_INIT;
	Bytes raw = value_from_hex(bytes_of(letter[RAW_HEADERS]));
	StringInfoData headers;
	Bytes first_id;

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
	{
		mapping_add_headers(&record, &headers, emit_utf8(bytes_of(letter[HEADERS])));
		format_headers_keep(&headers, raw);
	}
	record.headers = packed_bytes(&headers);
	first_id = headers_find(record.headers, HEADER_ORIGINAL_ID);
	if (headers_find(record.headers, HEADER_HELD_ROW).data &&
		!held_rows_evaluate(letter[SOURCE], &record))
		return false;

	/* After several retries it still names the first. */
	if (!first_id.data)
		first_id = bytes_of(letter[EVENT_ID]);
	if (headers_find(record.headers, HEADER_CAPTURED_KEY).data &&
		captured_letters_add(captured, &record, letter[SOURCE], first_id))
		return true;
	if (!headers_find(record.headers, HEADER_ORIGINAL_ID).data)
		record.headers = with_original_id(record.headers, first_id);
	format_headers_take(&record);
	record_finish(&record);
	emit_record(&record);
	return true;
}

/* An SQL array. Which timeline of a remote server a place is on is not known here. */
static char *
unpassed_histories(const PositionFile *file)
{
	const char *histories = queued_events_list_batches() ? "00000000," : "";
	RemoteState state;

	if (!file->remote || !remote_state_read(&state))
		return psprintf("{%s%08X,%08X}", histories, timelines_history_of_commit(file->delivered),
						timelines_history_of_commit(compat_wal_end()));
	for (TimeLineID earlier = 1; earlier < state.timeline && file->delivered < state.timeline_begin;
		 earlier++)
		histories =
			psprintf("%s%08X,", histories,
					 timelines_history_name(state.system_identifier, earlier, state.rewinds));
	return psprintf("{%s%08X}", histories,
					timelines_history_name(state.system_identifier, state.timeline, state.rewinds));
}

/* Returns how many of the letters with these ids, or of all, are such. */
static int64
find_unpassed(Unpassed *unpassed, const char *ids)
{
	PositionFile file;

	*unpassed = (Unpassed){0};
	if (settings_relay.delivery != DELIVERY_EXACTLY_ONCE ||
		!position_file_read(MyDatabaseId, &file))
		return 0;
	unpassed->histories = unpassed_histories(&file);
	unpassed->lsn = psprintf("%08X%08X", LSN_FORMAT_ARGS(file.delivered));
	return atoll(sql_value(
		sql("SELECT count(*) FROM pglsn_kafka.dead_letters "
			"WHERE ($1 IS NULL OR event_id = ANY ($1::text[])) AND " IS_UNPASSED("$2", "$3"),
			ids, unpassed->histories, unpassed->lsn)));
}

/*
 * A relay that reads an event again knows it for a dead letter only by its row. Without the row it
 * would send the event, and the retry too.
 */
static Unpassed
await_position(const char *ids)
{
	Unpassed unpassed;
	int64 count = find_unpassed(&unpassed, ids);
	RelaySummary summary;

	if (count > 0 && requests_read(&summary))
	{
		flush_await(requests_deadline(POSITION_WAIT_MS));
		count = find_unpassed(&unpassed, ids);
	}
	if (count > 0)
		ereport(
			WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg_plural("%lld dead letter is not retried yet",
						  "%lld dead letters are not retried yet", count, (long long) count),
			errdetail("With exactly_once, the relay must first get past the events before them."),
			errhint("Clear what pglsn_kafka.stats says it waits for, and call "
					"pglsn_kafka.retry_dead_letters() again."));
	return unpassed;
}

SQL_FUNCTION(pglsn_kafka_retry_dead_letters)
{
	const char *ids =
		PG_ARGISNULL(0) ? NULL : OidOutputFunctionCall(F_ARRAY_OUT, PG_GETARG_DATUM(0));
	const char *last = sql_value(sql("SELECT max(event_id) FROM pglsn_kafka.dead_letters"));
	MemoryContext batch =
		AllocSetContextCreate(CurrentMemoryContext, "retry", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = CurrentMemoryContext;
	const char *after = "";
	int64 count = 0, left_out = 0;
	Unpassed unpassed;
	List *letters;

	if (!last)
		PG_RETURN_INT64(0);
	emit_prepare("retry_dead_letters()", ERROR);
	unpassed = await_position(ids);
	requests_after_commit(AFTER_COMMIT_COUNT_LETTERS);
	MemoryContextSwitchTo(batch);
	while ((letters = sql(take_batch, after, last, ids, unpassed.histories, unpassed.lsn)))
	{
		CapturedLetters captured = {0};
		ListCell *cell;

		foreach(cell, letters)
			left_out += !retry(lfirst(cell), &captured);
		captured_letters_submit(&captured);
		count += list_length(letters);
		after = MemoryContextStrdup(caller, ((char **) llast(letters))[EVENT_ID]);
		MemoryContextReset(batch);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	if (left_out > 0)
		ereport(
			NOTICE,
			errmsg_plural(
				"%lld dead letter was deleted and not sent, since its view now leaves the row out",
				"%lld dead letters were deleted and not sent, since their views now leave the rows out",
				left_out, (long long) left_out));
	PG_RETURN_INT64(count);
}
