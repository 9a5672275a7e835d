/*
 * The table's rows are made into records by the relay's own code, as for a snapshot. Those and the
 * topic's records then go through one reader (verify/record_reader.h) into one sort
 * (verify/differences.h).
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "common/clock.h"
#include "format/own_schemas.h"
#include "route/debezium.h"
#include "server/packing.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "store/captures.h"
#include "table/capture_rules.h"
#include "verify/comparison.h"
#include "verify/topic_read.h"

/* A step tells of its progress once it has come this far, and every few seconds. */
#define FIRST_NOTICE_AT 100000
#define NOTICE_US SECONDS(5)
#define ROWS_PER_PAUSE 64

struct Comparison
{
	RowScan scan;
	const ComparisonRequest *request;
	List *wanted; /* the positions of the fields that are read, the key's first */
	Captured *captured;
	DebeziumFormat *format; /* flat, since an envelope would only be passed over */
	RecordReader *own_reader;
	KeyForm *key_form;
	RecordReader *reader; /* of the topic */
	MemoryContext record_context;
	Authors *authors;
	Author keyless_author;
	Differences *differences;
	TopicRead *topic; /* while the sender runs */

	int64 rows;
	int64 records;
	Instant told_at;

	/* For comparison_list() */
	void (*take)(const Difference *, void *);
	void *argument;
};

/* `count` has just risen from `before`. */
static void
tell_progress(Comparison *comparison, int64 before, int64 count, const char *things)
{
	if ((before >= FIRST_NOTICE_AT || count < FIRST_NOTICE_AT) &&
		clock_now() - comparison->told_at < NOTICE_US)
		return;
	comparison->told_at = clock_now();
	ereport(NOTICE,
			errmsg("%s of %s: %lld %s so far", comparison->request->function,
				   description_name(comparison->request->table), (long long) count, things),
			errhidecontext(true));
}

/* A row on which the filter fails gets a fault, as it does in the relay. */
static bool
run_filter(Evaluation *evaluation, const Row *row, Record *record)
{
	Subtransaction sub = sql_sub_begin();
	volatile bool passes = true;

	PG_TRY();
	{
		passes = evaluation_apply(evaluation, row, record);
		sql_sub_end(sub, true);
	}
	PG_CATCH();
	{
		ErrorData *error = sql_sub_catch(sub);
		const char *reason = evaluation_row_fault(error);

		if (!reason)
			ReThrowError(error);
		evaluation_hold_row(evaluation, row, reason, record);
	}
	PG_END_TRY();
	return passes;
}

static Record
make_record(DebeziumFormat *format, CapturedEvent event)
{
	Record record;

	debezium_format(format, &event, &(Provenance){.is_snapshot = true}, &record);
	return record;
}

/* False if no record can have that key. */
static bool
read_own_key(Comparison *comparison, const Bytes *image, ReadKey *key)
{
	Record record =
		make_record(comparison->format, (CapturedEvent){CAPTURED_TOMBSTONE, .keyed = image});

	if (record.fault.data)
		return false;
	record_reader_key(comparison->own_reader, record.key, record.key_schema, key);
	return true;
}

static Bytes
pack_row_key(const Comparison *comparison, const Bytes *image)
{
	StringInfoData packed;

	if (!comparison->request->is_for_repair)
		return NULL_BYTES;
	initStringInfo(&packed);
	foreach_ptr(const char, text, key_form_texts(comparison->key_form, image))
		pack_bytes(&packed, bytes_of(text));
	return packed_bytes(&packed);
}

List *
comparison_row_key(const Difference *difference)
{
	List *texts = NIL;

	for (Unpacker in = unpacker_of(difference->note); in.left > 0;)
	{
		Bytes text = unpack_bytes(&in);

		texts = lappend(texts, text.data ? pnstrdup(text.data, text.length) : NULL);
	}
	return texts;
}

static void
take_record(Comparison *comparison, const FetchedRecord *record)
{
	Author author = AUTHOR_TABLE;
	ReadValue value;
	ReadKey key;

	record_reader_value(comparison->reader, record->value, 0, &value);
	if (value.kind != VALUE_DELETE)
		author = authors_judge(comparison->authors, &value, record->id);
	if (!record->key.data)
	{
		comparison->keyless_author = Max(comparison->keyless_author, author);
		return;
	}
	record_reader_key(comparison->reader, record->key, 0, &key);
	differences_add_record(comparison->differences, &key, &value, record, author);
}

static void
take_records(Comparison *comparison, Unpacker records)
{
	MemoryContext caller = MemoryContextSwitchTo(comparison->record_context);
	FetchedRecord record;

	for (; records.left > 0; comparison->records++)
	{
		CHECK_FOR_INTERRUPTS();
		if (!protocol_read_fetched(&records, &record))
			PROBLEM_RAISE(SENDER_LOST, "sent records that make no sense");
		take_record(comparison, &record);
		MemoryContextReset(comparison->record_context);
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Kafka and the sender would be idle while the table is read. So records that have come are taken
 * meanwhile, but no more of them than rows, since the table is locked.
 */
static void
pause_between_rows(Comparison *comparison)
{
	Unpacker records;

	tell_progress(comparison, comparison->rows - ROWS_PER_PAUSE, comparison->rows, "rows read");
	if (comparison->records < comparison->rows && topic_read_poll(comparison->topic, &records))
		take_records(comparison, records);
}

static const List *
turn_to(RowScan *scan, Oid table)
{
	return ((Comparison *) scan)->wanted;
}

static void
take_row(RowScan *scan, Bytes *image, bool lacks_values)
{
	Comparison *comparison = (Comparison *) scan;
	CapturedEvents events;
	ReadValue value;
	Record record;
	ReadKey key;

	if (++comparison->rows % ROWS_PER_PAUSE == 0)
		pause_between_rows(comparison);
	captured_events_of_read(
		comparison->captured,
		&(ReadRow){image, .exists = true, .fault = lacks_values ? CAPTURE_ROW_TOO_LARGE : NULL},
		&events);
	if (events.count == 0)
		return;
	record = make_record(comparison->format, events.events[0]);
	if (!record.fault.data)
	{
		record_reader_key(comparison->own_reader, record.key, record.key_schema, &key);
		record_reader_value(comparison->own_reader, record.value, record.value_schema, &value);
	}
	else if (!read_own_key(comparison, image, &key))
		key = (ReadKey){.text = key_form_print(comparison->key_form, image)};
	differences_add_row(comparison->differences, &key, record.fault.data ? NULL : &value,
						pack_row_key(comparison, image));
}

static void
prepare_query(Comparison *comparison)
{
	const Description *table = comparison->request->table;
	const Captured *captured = comparison->captured;
	RowScan *scan = &comparison->scan;
	StringInfoData query;

	initStringInfo(&query);
	appendStringInfoString(&query, "SELECT tableoid");
	for (int i = 0; i < captured->key_count; i++)
		comparison->wanted = list_append_unique_int(comparison->wanted, captured->key[i]);
	for (int i = 0; i < list_length(table->capture->fields); i++)
	{
		const CaptureField *field = list_nth(table->capture->fields, i);
		bool is_needed = capture_rules_needs(table, field);

		appendStringInfo(&query, ", %s", is_needed ? quote_identifier(field->name) : "NULL");
		if (is_needed)
			comparison->wanted = list_append_unique_int(comparison->wanted, i);
	}
	UPSTREAM_DO(comparison->request->visit, find_table, description_name(table), table->table.oid,
				scan);
	appendStringInfo(&query, " FROM %s%s", scan->kind == RELKIND_RELATION ? "ONLY " : "",
					 description_name(table));
	scan->query = query.data;
}

/* Step 3. Rolling the subtransaction back releases the table's locks. */
static void
read_table(Comparison *comparison)
{
	Visit *visit = comparison->request->visit;
	const Description *table = comparison->request->table;
	Subtransaction sub = sql_sub_begin();

	PG_TRY();
	{
		/* A policy that has come since the caller's rights were checked must not hide rows. */
		set_config_option("row_security", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true,
						  0, false);
		prepare_query(comparison);
		UPSTREAM_DO(visit, prepare_scan, &comparison->scan);
		UPSTREAM_DO(visit, require_comparable, table);
		UPSTREAM_DO(visit, await_route, table);
		UPSTREAM_DO(visit, scan, &comparison->scan);
		UPSTREAM_DO(visit, require_comparable, table);
	}
	PG_CATCH();
	{
		ErrorData *error = sql_sub_catch(sub);

		/* A migration may have taken a name away, and is then the better thing to report. */
		if (ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION)
			UPSTREAM_DO(visit, require_comparable, table);
		ReThrowError(error);
	}
	PG_END_TRY();
	sql_sub_end(sub, false);
}

/* Step 5 */
static void
read_topic(Comparison *comparison)
{
	int64 before = 0;

	for (Unpacker records; topic_read_next(comparison->topic, &records);
		 before = comparison->records)
	{
		take_records(comparison, records);
		tell_progress(comparison, before, comparison->records, "records read from the topic");
	}
}

static Bytes
fetch_schema(void *comparison, uint32 id, bool is_own, bool is_key)
{
	if (is_own)
		return bytes_of(own_schemas_text(id));
	return topic_read_schema(((Comparison *) comparison)->topic, id, is_key);
}

static DebeziumFormat *
create_format(const Description *table)
{
	return debezium_create(captured_create(table, NULL, NULL, evaluation_create, run_filter),
						   captures_topic_prefix(settings_for_database()->topic_prefix),
						   captures_topic_prefix(""));
}

/* A record of nulls has the table's names and schemas, even if the table has no row. */
static void
learn_own_record(Comparison *comparison)
{
	Bytes *nulls = palloc0(sizeof(Bytes) * list_length(comparison->captured->capture->fields));
	Record record = make_record(create_format(comparison->request->table),
								(CapturedEvent){CAPTURED_READ, .after = nulls, .keyed = nulls});
	ReadValue value;
	uint32 id;

	record_reader_value(comparison->reader, record.value, record.value_schema, &value);
	comparison->authors = authors_create(comparison->request->visit, &value);
	if (record.key_schema &&
		topic_read_key_schema_id(comparison->topic, own_schemas_text(record.key_schema), &id))
		record_reader_set_key_id(comparison->own_reader, id);
}

/* Steps 2 to 5 */
static void
read_both(TopicRead *topic, void *argument)
{
	Comparison *comparison = argument;

	comparison->topic = topic;
	topic_read_note_ends(topic);
	learn_own_record(comparison);
	comparison->told_at = clock_now();
	read_table(comparison);
	comparison->request->await_delivery(comparison->request);
	read_topic(comparison);
}

Comparison *
comparison_run(const ComparisonRequest *request)
{
	Comparison *comparison = palloc(sizeof(Comparison));
	const Description *table = request->table;
	Description *flat = palloc(sizeof(Description));

	*comparison =
		(Comparison){.scan = {.turn_to = turn_to, .take_row = take_row},
					 .request = request,
					 .captured = captured_create(table, NULL, NULL, evaluation_create, run_filter),
					 .key_form = key_form_create(table->capture),
					 .reader = record_reader_create(table->capture, fetch_schema, comparison),
					 .differences = differences_create(request->is_for_repair)};
	*flat = *table;
	flat->capture = memcpy(palloc(sizeof(Capture)), table->capture, sizeof(Capture));
	flat->capture->options.is_flat = true;
	comparison->format = create_format(flat);
	comparison->own_reader = record_reader_create(flat->capture, fetch_schema, comparison);
	comparison->record_context =
		AllocSetContextCreate(CurrentMemoryContext, "record", ALLOCSET_DEFAULT_SIZES);
	request->await_delivery(request);
	topic_read_run(request->topic, read_both, comparison);
	comparison->topic = NULL;
	return comparison;
}

void
comparison_end(Comparison *comparison)
{
	differences_free(comparison->differences);
}

static void
take_if_allowed(const Difference *difference, void *argument)
{
	const Comparison *comparison = argument;

	if (!comparison->request->may_see[difference->author])
		PROBLEM_RAISE(COMPARISON_DENIED, comparison->request->topic,
					  description_name(comparison->request->table));
	comparison->take(difference, comparison->argument);
}

void
comparison_list(Comparison *comparison, void (*take)(const Difference *, void *), void *argument)
{
	comparison->take = take;
	comparison->argument = argument;
	differences_list(comparison->differences, take_if_allowed, comparison);
}

Author
comparison_keyless_author(const Comparison *comparison)
{
	return comparison->keyless_author;
}

bool
comparison_has_strays(const Comparison *comparison)
{
	return differences_have_strays(comparison->differences);
}

const KeyForm *
comparison_key_form(const Comparison *comparison)
{
	return comparison->key_form;
}

Bytes *
comparison_extra_key(Comparison *comparison, const Difference *difference)
{
	Bytes *image =
		difference->is_at_home ? key_form_restore(comparison->key_form, difference->key) : NULL;
	ReadKey key;

	return image && read_own_key(comparison, image, &key) && key.spelling == difference->spelling
			   ? image
			   : NULL;
}
