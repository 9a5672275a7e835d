/*
 * retry_dead_letters() deletes dead letters and emits their events again, in one transaction, so
 * that a letter is neither lost nor sent twice. There are three kinds of letter:
 *
 *   a record        is emitted as it is stored, with any edits
 *   a held row      on which a view failed, goes through the view as it is now (route/evaluation.h)
 *   a captured row  is read from its table again by a snapshot, since the stored record may be
 *                   older than what the topic has by now
 */
#include "postgres.h"

#include "access/xact.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "api/emit.h"
#include "api/flush.h"
#include "common/json_scan.h"
#include "common/record.h"
#include "ddl/tracking.h"
#include "route/evaluation.h"
#include "server/encoding.h"
#include "server/fixed_settings.h"
#include "server/requests.h"
#include "api/sql_function.h"
#include "store/captured_letters.h"
#include "store/captures.h"
#include "store/dead_letters.h"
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
#include "server/problem.h"
#include "settings/settings.h"
#include "store/snapshot_jobs.h"
#include "store/sources.h"
#include "table/stored_json.h"

EMITTING_FUNCTION(pglsn_kafka_retry_dead_letters);

#define POSITION_WAIT_MS 2500

/* What is kept from one batch to the next. Memory that is given back must be faulted in again. */
#define BATCH_MEMORY (1024 * 1024)

/* A captured table, and the keys of its rows that are to be read again. */
typedef struct CapturedTable
{
	const Description *description;
	const char *name;
	const char *topic;
	List *keys; /* of RetryKey */
} CapturedTable;

static const Description *
find_view(const char *name)
{
	List *found =
		sql_oids(sql("SELECT relid FROM pglsn_kafka.sources WHERE description ? 'query' "
					 "AND format('%I.%I', description->>'schema', description->>'name') = $1",
					 name));

	return found ? sources_recorded(linitial_oid(found)) : NULL;
}

static const Bytes *
value_in(const Row *row, const char *column)
{
	int at = columns_find(row->shape->columns, row->shape->column_count, column);

	return at >= 0 && row->values[at].data ? &row->values[at] : NULL;
}

/*
 * Raises an error if the value has a label that its enum no longer has. The view compares labels as
 * text, and would leave the row out without a word.
 */
static void
check_labels(Oid table, const ViewInput *input, const Bytes *value)
{
	Oid type = get_atttype(table, (AttrNumber) input->number);
	Oid reader, parameter;

	if (!OidIsValid(type))
		return;
	type = getBaseType(type);
	if (!type_is_enum(type_is_array(type) ? get_element_type(type) : type))
		return;
	getTypeInputInfo(type, &reader, &parameter);
	OidInputFunctionCall(reader, pnstrdup(value->data, value->length), parameter, -1);
}

/*
 * The held row has the column names of its own time. Raises an error if one of them is now the name
 * of another column.
 */
static void
check_names(const ViewQuery *query, const Row *row, Bytes header)
{
	Row numbers;
	bool has_numbers = evaluation_read_held_row(encoding_from_utf8(header), &numbers);

	foreach_ptr(const ViewInput, input, query->inputs)
	{
		const Bytes *number = has_numbers ? value_in(&numbers, input->name) : NULL;
		const Bytes *value = value_in(row, input->name);

		if (number && json_digits(*number, 10) != (uint64) input->number)
			PROBLEM_RAISE(LETTER_AMBIGUOUS, input->name, HEADER_HELD_ROW);
		if (value)
			check_labels(query->table, input, value);
	}
}

static bool
evaluate(const char *view_name, Record *record)
{
	const Description *view = find_view(view_name);
	Route *route = view ? sources_view_route(view, tracking_patterns()) : NULL;
	Record result;
	Row row;

	if (!route)
		PROBLEM_RAISE(LETTER_VIEW_MISSING);
	if (!record->value.data || !evaluation_read_held_row(encoding_from_utf8(record->value), &row))
		PROBLEM_RAISE(LETTER_NOT_OBJECT);
	check_names(view->query, &row, headers_find(record->headers, HEADER_HELD_ROW));
	if (!evaluation_apply(evaluation_create(view, route, row.shape), &row, &result))
		return false;
	*record = result;
	return true;
}

/*
 * Makes the record into what the view of that name now gives for the held row, or gives it a fault.
 * False if the view now leaves the row out.
 */
static bool
evaluate_held_row(const char *view_name, Record *record)
{
	Subtransaction sub = sql_sub_begin();
	const char *volatile reason = NULL;
	volatile bool sent = true;

	PG_TRY();
	{
		fixed_settings_push_for_rows(true);
		sent = evaluate(view_name, record);

		/* Nothing was written. The rollback restores the settings and frees the executor. */
		sql_sub_end(sub, false);
	}
	PG_CATCH();
	{
		ErrorData *error = sql_sub_catch(sub);

		if (!(reason = evaluation_row_fault(error)))
			ReThrowError(error);
	}
	PG_END_TRY();

	if (reason)
		record->fault = emit_utf8(bytes_of(psprintf(HELD_ROW_FAULT ": %s", view_name, reason)));
	return sent;
}

static List *
load_captured_tables(void)
{
	const char *prefix = captures_topic_prefix(settings_for_database()->topic_prefix);
	List *tables = NIL;

	foreach_oid(oid, captures_list())
	{
		const Description *description = sources_recorded(oid);
		CapturedTable *table = palloc0(sizeof(CapturedTable));

		if (!description || !description->capture)
			continue;
		*table = (CapturedTable){
			.description = description,
			.name = description_name(description),
			.topic = capture_topic(description->capture, prefix, &description->table)};
		tables = lappend(tables, table);
	}
	return tables;
}

/*
 * Finds a letter's table by its OID and topic, which a rename keeps, or else by its name, which a
 * dump keeps.
 */
static CapturedTable *
find_table(const List *tables, Oid oid, const char *name, Bytes topic)
{
	CapturedTable *named = NULL;

	foreach_ptr(CapturedTable, table, tables)
	{
		if (table->description->table.oid == oid && bytes_equal(topic, bytes_of(table->topic)))
			return table;
		if (strcmp(table->name, name) == 0)
			named = table;
	}
	return named;
}

/*
 * For a record with HEADER_CAPTURED_KEY: notes its key for a snapshot. If its row cannot be looked
 * up, this gives the record a fault and returns false.
 */
static bool
note_captured_key(List **tables, Record *record, const char *source, Bytes original_id)
{
	RetryKey *key =
		stored_json_parse(&snapshot_jobs_stored_key,
						  encoding_from_utf8(headers_find(record->headers, HEADER_CAPTURED_KEY)));
	CapturedTable *table;

	if (!*tables)
		*tables = load_captured_tables();
	if (!(table = find_table(*tables, key ? key->table : InvalidOid, source, record->topic)))
		record_set_fault(
			record,
			headers_find(record->headers, HEADER_FORMAT).data
				? "its table is not captured any more"
				: "its table is not captured any more; to send the record as it is, remove the header " HEADER_CAPTURED_KEY);
	else if (!key || !key->key || list_length(key->key) != list_length(key->columns) ||
			 !names_equal(key->columns, table->description->capture->key))
		record_set_fault(record, "its table has another key now; a snapshot sends the row");
	else
	{
		key->table = InvalidOid;
		key->id = encoding_from_utf8(original_id);
		table->keys = lappend(table->keys, key);
		return true;
	}
	return false;
}

static void
submit_captured_keys(const List *tables)
{
	foreach_ptr(const CapturedTable, table, tables)
		if (table->keys)
			snapshot_jobs_add_retry(table->description->table.oid, table->keys);
}

static bool
is_unedited(const char *json, Bytes raw)
{
	Datum stored;

	if (!json || !raw.data)
		return false;
	stored = DirectFunctionCall1(jsonb_in, CStringGetDatum(headers_to_json(raw)));
	return strcmp(json, DatumGetCString(DirectFunctionCall1(jsonb_out, stored))) == 0;
}

/* Emits the letter, or adds it to `captured`. False if its view now leaves the row out. */
static bool
retry(Emitter *emitter, const DeadLetter *letter, List **captured)
{
	Record record = RECORD_INIT;
	Bytes raw = letter->raw_headers;
	StringInfoData headers;
	Bytes first_id;

	record.source = emit_utf8(bytes_of(letter->source));
	record.topic = emit_utf8(bytes_of(letter->topic));
	record.key = letter->key;
	record.value = letter->payload;
	record.partition = Max(letter->partition, RECORD_ANY_PARTITION);
	record.timestamp_ms = Max(letter->timestamp_ms, RECORD_COMMIT_TIME);
	initStringInfo(&headers);
	if (is_unedited(letter->headers, raw))
		appendBinaryStringInfo(&headers, raw.data, (int) raw.length);
	else
	{
		mapping_add_headers(&record, &headers, emit_utf8(bytes_of(letter->headers)));
		format_headers_keep(&headers, raw);
	}
	record.headers = packed_bytes(&headers);
	first_id = headers_find(record.headers, HEADER_ORIGINAL_ID);
	if (headers_find(record.headers, HEADER_HELD_ROW).data &&
		!evaluate_held_row(letter->source, &record))
		return false;

	/* After several retries, the header still names the first event. */
	if (!first_id.data)
		first_id = bytes_of(letter->id);
	if (bytes_equal(headers_find(record.headers, HEADER_CAPTURED_KEY),
					bytes_of(CAPTURED_KEY_OF_TRUNCATION)))
		record_set_fault(&record,
						 "a TRUNCATE cannot be sent late, since consumers would drop the "
						 "rows sent since; delete this letter, and call pglsn_kafka.repair()");
	else if (headers_find(record.headers, HEADER_CAPTURED_KEY).data &&
			 note_captured_key(captured, &record, letter->source, first_id))
		return true;
	if (!headers_find(record.headers, HEADER_ORIGINAL_ID).data)
		record.headers = headers_with(record.headers, HEADER_ORIGINAL_ID, first_id);
	format_headers_take(&record);
	record_finish(&record);
	emit_add(emitter, &record);
	return true;
}

/*
 * The histories, as in event ids, that the relay has yet to get through, as an SQL array. For a
 * remote server it is not known here which timeline the position is on, so all that it may be on
 * are listed.
 */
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

/* Tells the scan which letters are unpassed, and counts those. */
static int64
find_unpassed(LetterScan *scan)
{
	PositionFile file;

	scan->unpassed = (Unpassed){0};
	if (settings_relay.delivery != DELIVERY_EXACTLY_ONCE ||
		!position_file_read(MyDatabaseId, &file))
		return 0;
	scan->unpassed.histories = unpassed_histories(&file);
	scan->unpassed.lsn = psprintf("%08X%08X", LSN_FORMAT_ARGS(file.delivered));
	return dead_letters_count_unpassed(scan);
}

/*
 * With exactly_once, waits a moment for the relay's position to pass the letters. A relay that
 * reads an event again knows that it is a dead letter only by the letter's row. If that were
 * deleted, the relay would send both the event and its retry.
 */
static void
await_position(LetterScan *scan)
{
	int64 count = find_unpassed(scan);
	RelaySummary summary;

	if (count > 0 && requests_read(&summary))
	{
		flush_await(requests_deadline(POSITION_WAIT_MS));
		count = find_unpassed(scan);
	}
	if (count > 0)
		PROBLEM_WARN(LETTERS_NOT_RETRIED, (long long) count,
					 count == 1 ? "letter is" : "letters are");
}

/* Returns how many of the DeadLetters their views now leave out. */
static int
retry_batch(Emitter *emitter, const List *letters)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "letter", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	List *captured = NIL; /* of CapturedTable; it is in `scratch` too */
	int left_out = 0;

	foreach_ptr(const DeadLetter, letter, letters)
	{
		left_out += !retry(emitter, letter, &captured);
		if (!captured)
			MemoryContextReset(scratch);
	}
	emit_flush(emitter);
	submit_captured_keys(captured);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return left_out;
}

SQL_FUNCTION(pglsn_kafka_retry_dead_letters)
{
	MemoryContext batch = AllocSetContextCreate(CurrentMemoryContext, "retry", BATCH_MEMORY,
												BATCH_MEMORY, ALLOCSET_DEFAULT_MAXSIZE);
	MemoryContext caller = CurrentMemoryContext;
	int64 count = 0, left_out = 0;
	Emitter *emitter;
	LetterScan scan;
	List *letters;

	if (!dead_letters_begin(&scan, PG_ARGISNULL(0) ? NULL : PG_GETARG_ARRAYTYPE_P(0)))
	{
		/* Two calls that took the last letters together have each seen the other's as left. */
		captured_letters_note_retry();
		PG_RETURN_INT64(0);
	}
	emitter = emit_begin("retry_dead_letters()");
	await_position(&scan);
	requests_after_commit(AFTER_COMMIT_COUNT_LETTERS);
	MemoryContextSwitchTo(batch);
	while ((letters = dead_letters_take(&scan)))
	{
		left_out += retry_batch(emitter, letters);
		count += list_length(letters);
		MemoryContextReset(batch);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	captured_letters_note_retry();
	if (left_out > 0)
		ereport(
			NOTICE,
			errmsg_plural(
				"%lld dead letter was deleted and not sent, since its view now leaves the row out",
				"%lld dead letters were deleted and not sent, since their views now leave the rows out",
				left_out, (long long) left_out));
	PG_RETURN_INT64(count);
}
