/*
 * An event goes from the queue `unstored` to the queue `stored` when its transaction commits, and
 * is settled from there. A relay has one writer, so its state is static. Storing never waits for a
 * table's lock, since delivery would wait with it.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/memutils.h"

#include "retention/retention.h"
#include "store/captured_letters.h"
#include "store/snapshot_jobs.h"
#include "store/sources.h"
#include "server/sql.h"
#include "server/compat.h"
#include "server/timelines.h"
#include "relay/deliver/catalog_writer.h"
#include "relay/deliver/tally.h"
#include "worker/report.h"
#include "relay/read/view_runner.h"
#include "worker/worker.h"
#include "route/captured.h"
#include "route/format_headers.h"
#include "route/headers.h"
#include "server/packing.h"
#include "server/encoding.h"
#include "server/problem.h"

#define BATCH_EVENTS 2000
#define BATCH_INTERVAL_MS 20
#define LOG_INTERVAL_MS 10000
#define LOCK_RETRY_MS 250
#define UPCOMING_LETTERS 1024

/*
 * Starting a statement costs more than inserting a letter, so a run of small letters shares one.
 * The payload does not count towards the size, since it is not copied.
 */
#define GROUP_LETTERS 50
#define SMALL_LETTER_BYTES 8192

static const Oid letter_types[] = {TEXTOID,	 TEXTOID, TEXTOID, BYTEAOID, BYTEAOID,
								   JSONBOID, TEXTOID, INT4OID, INT8OID,	 BYTEAOID};
#define LETTER_VALUES ((int) lengthof(letter_types))

/* The statements of one transaction, each prepared when it is first needed. */
typedef struct LetterPlans
{
	SPIPlanPtr one;
	SPIPlanPtr group;
} LetterPlans;

/* The events of one transaction that were not dead letters before. */
typedef struct NewLetters
{
	int count;
	const Event *events[BATCH_EVENTS];
} NewLetters;

static EventQueue unstored;
static EventQueue stored;
static uint64 added;
static uint64 settled;
static Instant stored_at;
static XLogRecPtr last_safe_write;
static uint64 unlogged_letters;
static Instant logged_at;
static const char *locked_table; /* the one that another session keeps it from, or NULL */

/* The ids of the next dead letters that the stream will come to. */
static struct
{
	bool loaded;
	uint32 history;
	int count;
	int next;
	EventId ids[UPCOMING_LETTERS];
} upcoming;

void
catalog_writer_add(Event *event)
{
	Assert(event->state != EVENT_STORING);
	event->state = EVENT_STORING;
	added++;
	queue_push(&unstored, event);
}

bool
catalog_writer_is_idle(void)
{
	return !unstored.head && !stored.head;
}

bool
catalog_writer_has_unstored(void)
{
	return unstored.head != NULL;
}

XLogRecPtr
catalog_writer_last_safe_write(void)
{
	return last_safe_write;
}

uint64
catalog_writer_added(void)
{
	return added;
}

uint64
catalog_writer_settled(void)
{
	return settled;
}

/*
 * The payload as an indirect TOAST pointer. It can be huge, and SPI would copy a plain value
 * several times on its way into the table.
 */
static Datum
payload_of(Bytes value)
{
	varatt_indirect target;
	char *pointer;

	if (!value.data)
		return 0;
	target.pointer = (struct varlena *) unconstify(char *, value.data - VARHDRSZ);
	pointer = palloc(INDIRECT_POINTER_SIZE);
	SET_VARTAG_EXTERNAL(pointer, VARTAG_INDIRECT);
	memcpy(VARDATA_EXTERNAL(pointer), &target, sizeof(target));
	return PointerGetDatum(pointer);
}

static Datum
bytea_of(Bytes bytes)
{
	return bytes.data ? PointerGetDatum(cstring_to_text_with_len(bytes.data, (int) bytes.length))
					  : 0;
}

static Datum
text_of(Bytes utf8)
{
	return utf8.data ? CStringGetTextDatum(encoding_from_utf8(utf8)) : 0;
}

/*
 * Headers that the relay could not read: as they were if jsonb can hold them, or else as a JSON
 * string.
 */
static Datum
bad_headers_of(Bytes utf8)
{
	const char *text = encoding_from_utf8(utf8);
	Subtransaction sub = sql_sub_begin();
	volatile Datum headers = 0;
	StringInfoData quoted;

	PG_TRY();
	{
		headers = DirectFunctionCall1(jsonb_in, CStringGetDatum(text));
		sql_sub_end(sub, true);
	}
	PG_CATCH();
	{
		FlushErrorState();
		sql_sub_end(sub, false);
	}
	PG_END_TRY();

	if (headers)
		return headers;
	initStringInfo(&quoted);
	escape_json(&quoted, text);
	return DirectFunctionCall1(jsonb_in, CStringGetDatum(quoted.data));
}

static Datum
headers_of(const Record *record)
{
	/* jsonb cannot hold much more, and raw_headers has them anyway. */
	const size_t most = (size_t) 32 * 1024 * 1024;

	if (record->bad_headers.data)
		return bad_headers_of(
			(Bytes){record->bad_headers.data, Min(record->bad_headers.length, most)});
	if (record->headers.length == 0 || record->headers.length > most)
		return 0;
	return DirectFunctionCall1(jsonb_in, CStringGetDatum(headers_to_json(record->headers)));
}

static Record
with_own_headers(Record record)
{
	record.headers = format_headers_add(&record);
	if (record.row_key.data)
		record.headers = headers_with(record.headers, HEADER_CAPTURED_KEY, record.row_key);
	return record;
}

/* The statement that inserts so many letters. It returns the ids of those that it has stored. */
static SPIPlanPtr
prepare_insert(int count)
{
	Oid types[GROUP_LETTERS * LETTER_VALUES];
	StringInfoData query;

	initStringInfo(&query);
	appendStringInfoString(&query,
						   "INSERT INTO pglsn_kafka.dead_letters (event_id, source, topic, key, "
						   "payload, headers, error, partition, timestamp, raw_headers) VALUES ");
	for (int n = 0; n < count * LETTER_VALUES; n += LETTER_VALUES)
	{
		memcpy(&types[n], letter_types, sizeof(letter_types));
		appendStringInfo(&query,
						 "%s($%d, $%d, $%d, $%d, $%d, $%d, $%d, $%d, "
						 "timestamptz 'epoch' + $%d * interval '1 millisecond', $%d)",
						 n ? ", " : "", n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7, n + 8,
						 n + 9, n + 10);
	}
	appendStringInfoString(&query, " ON CONFLICT DO NOTHING RETURNING event_id");
	return SPI_prepare_cursor(query.data, count * LETTER_VALUES, types, CURSOR_OPT_GENERIC_PLAN);
}

static SPIPlanPtr
plan_for(LetterPlans *plans, int count)
{
	SPIPlanPtr *plan = count == 1 ? &plans->one : &plans->group;

	Assert(count == 1 || count == GROUP_LETTERS);
	if (!*plan)
		*plan = prepare_insert(count);
	return *plan;
}

/* Fills in LETTER_VALUES parameters. */
static void
describe_letter(const Event *event, Datum *parameters, char *nulls)
{
	const Record kept = with_own_headers(event_record(event)), *record = &kept;
	char id[EVENT_ID_SIZE];
	Datum values[] = {(event_id_format(&event->entry.id, id), CStringGetTextDatum(id)),
					  text_of(record->source),
					  text_of(record->topic),
					  bytea_of(record->key),
					  payload_of(record->value),
					  headers_of(record),
					  CStringGetTextDatum(event->reason),
					  Int32GetDatum(record->partition),
					  Int64GetDatum(record->timestamp_ms),
					  bytea_of(record->headers.length ? record->headers : NULL_BYTES)};

	memcpy(parameters, values, sizeof(values));
	for (size_t i = 0; i < lengthof(values); i++)
		nulls[i] = values[i] ? ' ' : 'n';
	nulls[7] = record->partition == RECORD_ANY_PARTITION ? 'n' : ' ';
	nulls[8] = record->timestamp_ms != RECORD_COMMIT_TIME ? ' ' : 'n';
	if (record->is_partial)
		retention_stop_all(
			"a row is too large for its dead letter, or wal2json left a number of it in doubt, so only its table has it");
}

static bool
has_id(const SPITupleTable *result, const char *id)
{
	for (uint64 row = 0; row < result->numvals; row++)
		if (strcmp(SPI_getvalue(result->vals[row], result->tupdesc, 1), id) == 0)
			return true;
	return false;
}

/* For a statement that stored too few rows. Returns false if this letter was there before it. */
static bool
ensure_letter(LetterPlans *plans, const SPITupleTable *result, Datum *values, const char *nulls)
{
	const char *id = TextDatumGetCString(values[0]);

	if (has_id(result, id))
		return true;
	if (sql("SELECT FROM pglsn_kafka.dead_letters WHERE event_id = $1", id))
		return false;

	/*
	 * A user's trigger has swallowed the row, which would lose the event. Insert it without
	 * triggers.
	 */
	sql_execute_past_triggers(plan_for(plans, 1), values, nulls);
	if (SPI_processed != 1)
		PROBLEM_RAISE(DEAD_LETTER_SWALLOWED, id);
	return true;
}

/* Inserts `count` dead letters from `event` on, and adds those that are new to `letters`. */
static void
store_letters(LetterPlans *plans, Event *event, int count, NewLetters *letters)
{
	Datum values[GROUP_LETTERS * LETTER_VALUES];
	char nulls[GROUP_LETTERS * LETTER_VALUES];
	MemoryContext caller = CurrentMemoryContext;
	const Event *each = event;
	SPITupleTable *result;

	for (int n = 0; n < count * LETTER_VALUES; n += LETTER_VALUES, each = each->next)
		describe_letter(each, &values[n], &nulls[n]);
	sql_execute(plan_for(plans, count), values, nulls);
	result = SPI_tuptable;
	for (int n = 0; n < count * LETTER_VALUES; n += LETTER_VALUES, event = event->next)
	{
		MemoryContextSwitchTo(caller);
		if (result->numvals == (uint64) count ||
			ensure_letter(plans, result, &values[n], &nulls[n]))
			letters->events[letters->count++] = event;
	}
	SPI_freetuptable(result);
}

static bool
is_letter(const Event *event)
{
	return !OidIsValid(event->source_table) && !event->lost_chunk && !event->is_stale_mark;
}

static bool
is_captured_letter(const Event *event)
{
	int kind = is_letter(event) ? event_record(event).kind : 0;

	return kind == RECORD_OF_CAPTURED_ROW || kind == RECORD_OF_TRUNCATION;
}

static bool
is_small_letter(const Event *event)
{
	const Record opened = event_record(event), *record = &opened;

	return is_letter(event) && record->topic.length + record->key.length + record->headers.length +
									   record->bad_headers.length + record->row_key.length <=
								   SMALL_LETTER_BYTES;
}

/* How many letters the statement for this one takes. */
static int
group_size(const Event *event, const Event *end)
{
	for (int i = 0; i < GROUP_LETTERS; i++, event = event->next)
		if (event == end || !is_small_letter(event))
			return 1;
	return GROUP_LETTERS;
}

static void
log_letters(const Event *latest, Instant now)
{
	char id[EVENT_ID_SIZE];

	if (now < clock_after(logged_at, LOG_INTERVAL_MS))
		return;
	event_id_format(&latest->entry.id, id);
	problem_warn(
		problem_detail(PROBLEM(LETTERS_STORED, (unsigned long long) unlogged_letters,
							   unlogged_letters == 1 ? "" : "s", report_entry->status.database),
					   "Event %s: %s.", id, latest->reason));
	logged_at = now;
	unlogged_letters = 0;
}

/* Waiting for the lock would stop delivery, and a timeout would cost a restart. */
static bool
try_lock(const char *table, LOCKMODE mode)
{
	locked_table = ConditionalLockRelationOid(sql_own_table(table), mode) ? NULL : table;
	return !locked_table;
}

static bool
lock_for_batch(const Event *end)
{
	bool letters = false, changes = false, chunks = false, marks = false;

	for (const Event *event = unstored.head; event != end; event = event->next)
	{
		letters |= is_letter(event);
		changes |= OidIsValid(event->source_table);
		chunks |= event->lost_chunk != 0;
		marks |= event->is_stale_mark || is_captured_letter(event);
	}
	if (marks && (locked_table = stale_marks_find_locked()))
		return false;
	return (!letters || try_lock("dead_letters", RowExclusiveLock)) &&
		   (!chunks || try_lock("snapshot_chunks", RowExclusiveLock)) &&
		   (!changes || try_lock("source_history", RowExclusiveLock));
}

static Problem *
describe_lock(const char *table)
{
	const char *holders;

	sql_begin();
	holders =
		sql_value(sql("SELECT string_agg(DISTINCT pid::text, ', ') FROM pg_locks l "
					  "JOIN pg_database d ON d.oid = l.database AND datname = current_database() "
					  "WHERE relation = $1::oid AND mode ~ '^(Share|ShareRowExclusive|Exclusive|"
					  "AccessExclusive)Lock$'",
					  OID_TEXT(sql_own_table(table))));
	sql_commit();
	return PROBLEM(TABLE_LOCKED, table,
				   holders ? psprintf("process %s", holders) : "another transaction");
}

Problem *
catalog_writer_obstacle(void)
{
	return locked_table ? describe_lock(locked_table) : NULL;
}

static StreamMark
mark_of(const Event *event)
{
	StreamMark mark;

	memcpy(&mark, event_record(event).value.data, sizeof(StreamMark));
	return mark;
}

/* Each relay reports skipping anew. One mark stands for all of it, even once it is accepted. */
static bool
is_repeat(const StreamMark *mark)
{
	const CaptureState *state =
		mark->cause == STALE_SKIPPING ? capture_state_read(mark->table) : NULL;

	return state && ((state->causes | state->accepted) & STALE_ONLY(STALE_SKIPPING));
}

/* A run of marks with one table and cause is stored as its last. Returns the last one's event. */
static Event *
store_mark(Event *event, const Event *end)
{
	StreamMark first = mark_of(event), mark;

	while (event->next != end && event->next->is_stale_mark &&
		   mark_of(event->next).table == first.table && mark_of(event->next).cause == first.cause)
		event = event->next;
	mark = mark_of(event);
	mark.commit_time = first.commit_time;
	if (!is_repeat(&mark))
		stale_marks_add_from_stream(&mark);
	return event;
}

/* One mark for each captured table, however many of the letters are its. */
static void
mark_for_letters(const NewLetters *letters)
{
	List *done = NIL;

	for (int i = 0; i < letters->count; i++)
	{
		Record record = event_record(letters->events[i]);
		const char *source, *topic;
		char *both;

		if (!is_captured_letter(letters->events[i]))
			continue;
		source = encoding_from_utf8(record.source);
		topic = record.topic.data ? encoding_from_utf8(record.topic) : NULL;
		both = psprintf("%s %s", topic ? topic : "", source);
		if (names_find(done, both) >= 0)
			continue;
		done = lcons(both, done);
		captured_letters_mark(source, topic);
	}
}

/* Needs a transaction. */
static void
store_batch(const Event *end, NewLetters *letters)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "dead letter", ALLOCSET_DEFAULT_SIZES);
	LetterPlans plans = {0};

	SPI_connect();
	for (Event *event = unstored.head; event != end; event = event->next)
	{
		Bytes value = event_record(event).value;

		MemoryContextSwitchTo(scratch);
		if (OidIsValid(event->source_table))
		{
			SourceChange change = {event->source_table, event->source_version,
								   value.data ? pnstrdup(value.data, value.length) : NULL};

			sources_add_to_history(&change, event->entry.id.commit_lsn);
		}
		else if (event->lost_chunk)
			snapshot_jobs_forget_chunk(event->lost_chunk);
		else if (event->is_stale_mark)
			event = store_mark(event, end);
		else
		{
			int count = group_size(event, end);

			store_letters(&plans, event, count, letters);
			while (--count > 0)
				event = event->next;
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(scratch);
	mark_for_letters(letters);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	SPI_finish();
}

static void
store(Instant now)
{
	Event *end = unstored.head;
	XLogRecPtr before = XactLastCommitEnd;
	XLogRecPtr written;
	NewLetters letters;

	letters.count = 0;
	for (int i = 0; end && i < BATCH_EVENTS; i++)
		end = end->next;
	stored_at = now;
	sql_begin();
	if (lock_for_batch(end))
		store_batch(end, &letters);
	sql_commit();
	if (locked_table)
		return;
	pgstat_report_stat(false);

	/*
	 * If this transaction wrote nothing, an earlier relay stored these rows. Its commit is not
	 * known, but lies before the present end of the WAL.
	 */
	written = XactLastCommitEnd != before ? XactLastCommitEnd : compat_wal_end();
	while (unstored.head != end)
	{
		Event *event = queue_pop(&unstored);

		event->stored_at = written;
		queue_push(&stored, event);
	}
	for (int i = 0; i < letters.count; i++)
		tally_dead_letter(letters.events[i]);
	unlogged_letters += letters.count;
	if (letters.count > 0)
		log_letters(letters.events[letters.count - 1], now);
	if (end)
		stored_at = 0;
}

bool
catalog_writer_is_due(Instant now)
{
	return unstored.head && now >= clock_after(stored_at, BATCH_INTERVAL_MS);
}

void
catalog_writer_work(EventBuffer *buffer, Instant now)
{
	if (catalog_writer_is_due(now))
		store(now);
	while (stored.head && timelines_is_replicated(stored.head->stored_at))
	{
		last_safe_write = stored.head->stored_at;
		for (; stored.head && stored.head->stored_at <= last_safe_write; settled++)
			buffer_settle(buffer, queue_pop(&stored));
	}
}

/*
 * Waits until dead_letters can be read, and returns in a transaction. The stream cannot go on
 * meanwhile, since any event might be a dead letter already.
 */
static void
await_reading(void)
{
	view_runner_rest();
	for (sql_begin(); !ConditionalLockRelationOid(sql_own_table("dead_letters"), AccessShareLock);
		 sql_begin())
	{
		sql_commit();
		report_problem(describe_lock("dead_letters"));
		worker_sleep(LOCK_RETRY_MS);
	}
}

static void
load_upcoming(const EventId *from)
{
	char first[EVENT_ID_SIZE];

	event_id_format(from, first);
	upcoming.loaded = true;
	upcoming.history = from->history;
	upcoming.count = upcoming.next = 0;
	await_reading();
	foreach_row(row, sql("SELECT event_id FROM pglsn_kafka.dead_letters WHERE event_id >= $1 "
						 "AND event_id < left($1, 8) || '.' AND event_id ~ '^[-0-9A-F]{47}$' "
						 "ORDER BY 1 LIMIT " CppAsString2(UPCOMING_LETTERS),
						 first))
		upcoming.count += event_id_parse(row[0], &upcoming.ids[upcoming.count]);
	sql_commit();
}

bool
catalog_writer_has_dead_letter(const EventId *id)
{
	while (upcoming.next < upcoming.count && event_id_compare(&upcoming.ids[upcoming.next], id) < 0)
		upcoming.next++;
	if (!upcoming.loaded || upcoming.history != id->history || upcoming.next == UPCOMING_LETTERS)
		load_upcoming(id);
	return upcoming.next < upcoming.count &&
		   event_id_compare(&upcoming.ids[upcoming.next], id) == 0;
}

void
catalog_writer_forget_letters(void)
{
	upcoming.loaded = false;
}
