/*
 * Builds the key and the value of a captured event, as schemas and values of format/connect.h, and
 * has the capture's format write them. An update of orders(id, total), in the format json:
 *
 *   key    {"id":7}
 *   value  {"before":null,"after":{"id":7,"total":12},"source":{...},"transaction":null,
 *           "op":"u","ts_ms":...,"ts_us":...,"ts_ns":...}
 *
 * Consumers that were fed by Debezium must not notice the change, and the key's bytes decide its
 * partition, so names, order and spelling are all Debezium's. The manual lists the few deliberate
 * differences. The one that matters here is that every time is the commit's and not the clock's, so
 * that an event which is sent twice has the same bytes both times.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "utils/builtins.h"

#include "table/stored_json.h"
#include "common/version.h"
#include "format/connect_avro.h"
#include "format/connect_avro_schema.h"
#include "format/connect_json.h"
#include "route/debezium.h"
#include "format/effort.h"
#include "format/field.h"
#include "format/own_schemas.h"
#include "route/headers.h"
#include "route/record_rules.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "server/problem.h"

/* Of an event's values as text. JSON can take seven times as much, and must stay under 1 GB. */
#define MOST_EVENT_BYTES (100 * 1000 * 1000)

/* The positions of the fields in envelope_schema() and in source_schema(). */
enum
{
	ENVELOPE_BEFORE,
	ENVELOPE_AFTER,
	ENVELOPE_SOURCE,
	ENVELOPE_TRANSACTION,
	ENVELOPE_OP,
	ENVELOPE_TS_MS,
	ENVELOPE_TS_US,
	ENVELOPE_TS_NS,
	ENVELOPE_FIELDS
};

enum
{
	SOURCE_VERSION,
	SOURCE_CONNECTOR,
	SOURCE_NAME,
	SOURCE_TS_MS,
	SOURCE_SNAPSHOT,
	SOURCE_DB,
	SOURCE_SEQUENCE,
	SOURCE_TS_US,
	SOURCE_TS_NS,
	SOURCE_SCHEMA,
	SOURCE_TABLE,
	SOURCE_TX_ID,
	SOURCE_LSN,
	SOURCE_XMIN,
	SOURCE_ORIGIN,
	SOURCE_ORIGIN_LSN,
	SOURCE_FIELDS
};

typedef struct Member
{
	const char *name;
	ConnectType type;
	bool optional;
} Member;

/* The key or the row: its struct's schema, and the capture's field for each member. */
typedef struct Layout
{
	ConnectSchema *schema;
	int count;
	int *fields;
} Layout;

struct DebeziumFormat
{
	const Captured *captured;
	Bytes topic;
	Bytes name; /* of the table */
	Field *fields;
	Layout key;
	Layout row;
	const ConnectSchema *value_schema;
	Bytes key_opening; /* in connect_json, the text before a payload; else null */
	Bytes value_opening;
	uint32 avro_key; /* in avro, numbers of format/own_schemas.h; else 0 */
	uint32 avro_value;
	ConnectValue source[SOURCE_FIELDS];
	bool has_warned;
};

static ConnectSchema *
with_members(ConnectSchema *schema, const Member *members, size_t count)
{
	for (size_t i = 0; i < count; i++)
		connect_field(schema, members[i].name, connect_schema(members[i].type))->optional =
			members[i].optional;
	return schema;
}

static ConnectSchema *
source_schema(void)
{
	static const Member members[SOURCE_FIELDS] = {
		{"version", CONNECT_STRING, false}, {"connector", CONNECT_STRING, false},
		{"name", CONNECT_STRING, false},	{"ts_ms", CONNECT_INT64, false},
		{"snapshot", CONNECT_STRING, true}, {"db", CONNECT_STRING, false},
		{"sequence", CONNECT_STRING, true}, {"ts_us", CONNECT_INT64, true},
		{"ts_ns", CONNECT_INT64, true},		{"schema", CONNECT_STRING, false},
		{"table", CONNECT_STRING, false},	{"txId", CONNECT_INT64, true},
		{"lsn", CONNECT_INT64, true},		{"xmin", CONNECT_INT64, true},
		{"origin", CONNECT_STRING, true},	{"origin_lsn", CONNECT_INT64, true}};
	ConnectSchema *source =
		with_members(connect_named(CONNECT_STRUCT, DEBEZIUM "connector.postgresql.Source"), members,
					 lengthof(members));
	ConnectSchema *snapshot = list_nth(source->members, SOURCE_SNAPSHOT);

	snapshot->name = DEBEZIUM "data.Enum";
	snapshot->version = 1;
	snapshot->default_value = connect_text("false");
	connect_parameter(
		snapshot, "allowed",
		"true,first,first_in_data_collection,last_in_data_collection,last,false,incremental");
	return source;
}

static ConnectSchema *
envelope_schema(const char *name, const ConnectSchema *row)
{
	static const Member block[] = {{"id", CONNECT_STRING, false},
								   {"total_order", CONNECT_INT64, false},
								   {"data_collection_order", CONNECT_INT64, false}};
	static const Member rest[] = {{"op", CONNECT_STRING, false},
								  {"ts_ms", CONNECT_INT64, true},
								  {"ts_us", CONNECT_INT64, true},
								  {"ts_ns", CONNECT_INT64, true}};
	ConnectSchema *envelope = connect_named(CONNECT_STRUCT, name);

	envelope->version = 2;
	connect_optional(connect_field(envelope, "before", row));
	connect_optional(connect_field(envelope, "after", row));
	connect_field(envelope, "source", source_schema());
	connect_optional(connect_field(
		envelope, "transaction",
		with_members(connect_named(CONNECT_STRUCT, "event.block"), block, lengthof(block))));
	return with_members(envelope, rest, lengthof(rest));
}

static Layout
layout_create(const DebeziumFormat *format, const char *name)
{
	Layout layout = {connect_schema(CONNECT_STRUCT), 0,
					 palloc(sizeof(int) * (list_length(format->captured->capture->fields) +
										   format->captured->key_count))};

	layout.schema->name = name;
	return layout;
}

static void
layout_add(Layout *layout, const DebeziumFormat *format, int at)
{
	layout->fields[layout->count++] = at;
	connect_field(layout->schema, format->fields[at].name, format->fields[at].type.schema);
}

static Bytes
opening_of(const ConnectSchema *schema)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoString(&json, "{\"schema\":");
	connect_json_schema(&json, schema);
	appendStringInfoString(&json, ",\"payload\":");
	return packed_bytes(&json);
}

/* Schemas are named after the default topic, whichever the records go to. */
static void
make_schemas(DebeziumFormat *format, const char *name)
{
	const Captured *captured = format->captured;
	const Capture *capture = captured->capture;

	format->fields = palloc(sizeof(Field) * list_length(capture->fields));
	format->row = layout_create(format, psprintf("%s.Value", name));
	format->key = layout_create(format, psprintf("%s.Key", name));
	for (int i = 0; i < list_length(capture->fields); i++)
	{
		const CaptureField *field = list_nth(capture->fields, i);

		field_init(&format->fields[i], field, &capture->options);
		if (field->is_sent)
			layout_add(&format->row, format, i);
	}
	for (int i = 0; i < captured->key_count; i++)
		layout_add(&format->key, format, captured->key[i]);

	format->value_schema = capture->options.is_flat
							   ? format->row.schema
							   : envelope_schema(psprintf("%s.Envelope", name), format->row.schema);
	if (capture->options.format == FORMAT_CONNECT_JSON)
	{
		format->key_opening = opening_of(format->key.schema);
		format->value_opening = opening_of(format->value_schema);
	}
	else if (capture->options.format == FORMAT_AVRO)
	{
		format->avro_key = own_schemas_add(connect_avro_schema(format->key.schema));
		format->avro_value = own_schemas_add(connect_avro_schema(format->value_schema));
	}
}

DebeziumFormat *
debezium_create(const Captured *captured, const char *prefix, const char *database)
{
	const TableName *table = &captured->table->table;
	DebeziumFormat *format = palloc0(sizeof(DebeziumFormat));

	format->captured = captured;
	format->topic = bytes_of(capture_topic(captured->capture, prefix, table));
	format->name = encoding_utf8_copy(description_name(captured->table));
	make_schemas(format, capture_default_topic(prefix, table));
	format->source[SOURCE_VERSION] = connect_text(EXTENSION_NAME);
	format->source[SOURCE_CONNECTOR] = connect_text("postgresql");
	format->source[SOURCE_NAME] = connect_string(encoding_utf8_copy(prefix));
	format->source[SOURCE_DB] = connect_string(encoding_utf8_copy(database));
	format->source[SOURCE_SCHEMA] = connect_string(encoding_utf8_copy(table->schema));
	format->source[SOURCE_TABLE] = connect_string(encoding_utf8_copy(table->name));
	return format;
}

#define NO_PLACEHOLDER "an update left it stored out of line, and its type has no placeholder"

/*
 * For a long value that an update left alone, and whose type has no placeholder. Returns NULL if it
 * may be sent as null, and otherwise the fault.
 */
static const char *
accept_null(DebeziumFormat *format, const CaptureField *column)
{
	if (column->not_null)
		return "is NOT NULL, and has no value to send since " NO_PLACEHOLDER;
	if (!format->has_warned)
		PROBLEM_WARN(COLUMN_SENT_AS_NULL, column->name, description_name(format->captured->table),
					 NO_PLACEHOLDER);
	format->has_warned = true;
	return NULL;
}

/*
 * Returns NULL, or what is wrong. An old row lacks all but its replica identity, and Debezium fills
 * in stand-ins. A new row lacks only long values that an update left alone, and those get a
 * placeholder.
 */
static const char *
convert_field(DebeziumFormat *format, int at, Bytes text, bool is_old, ConnectValue *value)
{
	const CaptureField *column = list_nth(format->captured->capture->fields, at);
	const Field *field = &format->fields[at];

	if (text.data)
		return field_convert(field, text, value);
	if (!value_is_absent(text))
		return column->not_null && field->type.has_schema ? "is NOT NULL but came as NULL" : NULL;
	if (!is_old && !column->can_be_absent)
		return "is not in the row";
	*value = is_old ? field->unknown : field->unavailable;
	return is_old || value->type != CONNECT_NULL ? NULL : accept_null(format, column);
}

static ConnectValue
convert(DebeziumFormat *format, const Layout *layout, const Bytes *image, bool is_old,
		Record *record)
{
	ConnectValue value = {CONNECT_NULL};
	ConnectValue *items = image ? connect_contain(&value, CONNECT_STRUCT, layout->count) : NULL;

	for (int i = 0; image && i < layout->count; i++)
	{
		int at = layout->fields[i];
		const char *problem = convert_field(format, at, image[at], is_old, &items[i]);

		if (problem)
		{
			items[i] = connect_null();
			record_set_fault(record, psprintf("column \"%s\" %s%s", format->fields[at].name,
											  is_old ? "of the old row " : "", problem));
		}
	}
	return value;
}

static Bytes
serialize(const DebeziumFormat *format, Bytes opening, const ConnectSchema *schema,
		  const ConnectValue *value)
{
	StringInfoData out;

	initStringInfo(&out);
	if (opening.data)
		appendBinaryStringInfo(&out, opening.data, (int) opening.length);
	(format->avro_value ? connect_avro_value : connect_json_value)(&out, schema, value);
	if (opening.data)
		appendStringInfoChar(&out, '}');
	return packed_bytes(&out);
}

/*
 * Two rows must never get one key. So a placeholder cannot stand in a key. Nor can an array with
 * other bounds: to an index '[0:0]={7}' and '{7}' differ, but both would be sent as [7].
 */
static ConnectValue
convert_key(DebeziumFormat *format, const Bytes *image, Record *record)
{
	for (int i = 0; i < format->key.count; i++)
	{
		const Field *field = &format->fields[format->key.fields[i]];
		Bytes text = image[format->key.fields[i]];

		if (value_is_absent(text))
			record_set_fault(record, "the WAL does not have the row's key");
		else if (field->type.element && text.length > 0 && text.data[0] == '[')
			record_set_fault(
				record, psprintf("column \"%s\" of the key has an array that does not begin at 1",
								 field->name));
	}
	return convert(format, &format->key, image, false, record);
}

static void
make_key(DebeziumFormat *format, const CapturedEvent *event, Record *record)
{
	ConnectValue key = convert_key(format, event->keyed, record);
	StringInfoData text, headers;

	record->key = serialize(format, format->key_opening, format->key.schema, &key);
	if (!event->other_key)
		return;
	key = convert_key(format, event->other_key, record);
	initStringInfo(&text);
	initStringInfo(&headers);
	connect_json_header(&text, format->key.schema, &key);
	headers_add(
		&headers,
		bytes_of(event->kind == CAPTURED_CREATE ? "__debezium.oldkey" : "__debezium.newkey"),
		packed_bytes(&text));
	record->headers = packed_bytes(&headers);
}

static ConnectValue
sequence_of(const Provenance *provenance)
{
	char *text = palloc(2 * MAXINT8LEN + sizeof("[\"\",\"\"]")), *at = stpcpy(text, "[\"");

	at = stpcpy(at + pg_lltoa((int64) provenance->commit_lsn, at), "\",\"");
	at = stpcpy(at + pg_lltoa((int64) provenance->lsn, at), "\"]");
	return connect_string((Bytes){text, (size_t) (at - text)});
}

static Bytes
make_envelope(DebeziumFormat *format, const CapturedEvent *event, const Provenance *provenance,
			  Record *record)
{
	static const char *const operations[] = {[CAPTURED_CREATE] = "c",
											 [CAPTURED_UPDATE] = "u",
											 [CAPTURED_DELETE] = "d",
											 [CAPTURED_READ] = "r",
											 [CAPTURED_TRUNCATE] = "t"};
	int64 micros = provenance->commit_time + timestamp_to_unix_ms(0) * 1000;
	ConnectValue *source = format->source, none = {CONNECT_NULL};
	ConnectValue items[ENVELOPE_FIELDS];

	items[ENVELOPE_BEFORE] = convert(format, &format->row, event->before, true, record);
	items[ENVELOPE_AFTER] = convert(format, &format->row, event->after, false, record);
	items[ENVELOPE_SOURCE] = (ConnectValue){CONNECT_STRUCT, SOURCE_FIELDS, .items = source};
	items[ENVELOPE_TRANSACTION] = none;
	items[ENVELOPE_OP] = connect_text(operations[event->kind]);
	items[ENVELOPE_TS_MS] = source[SOURCE_TS_MS] = connect_integer(micros / 1000);
	items[ENVELOPE_TS_US] = source[SOURCE_TS_US] = connect_integer(micros);
	items[ENVELOPE_TS_NS] = source[SOURCE_TS_NS] = connect_integer(micros * 1000);
	source[SOURCE_SNAPSHOT] = connect_text(provenance->is_snapshot ? "incremental" : "false");
	source[SOURCE_SEQUENCE] = sequence_of(provenance);
	source[SOURCE_TX_ID] = provenance->is_snapshot ? none : connect_integer(provenance->xid);
	source[SOURCE_LSN] = provenance->is_snapshot ? none : connect_integer((int64) provenance->lsn);
	return serialize(format, format->value_opening, format->value_schema,
					 &(ConnectValue){CONNECT_STRUCT, ENVELOPE_FIELDS, .items = items});
}

static size_t
size_of(const Layout *layout, const Bytes *image)
{
	size_t size = 0;

	for (int i = 0; image && i < layout->count; i++)
		size += image[layout->fields[i]].length;
	return size;
}

static void
fill(DebeziumFormat *format, const CapturedEvent *event, const Provenance *provenance,
	 Record *record)
{
	if (size_of(&format->row, event->before) + size_of(&format->row, event->after) +
			size_of(&format->key, event->keyed) + size_of(&format->key, event->other_key) >
		MOST_EVENT_BYTES)
	{
		record_set_fault(record, "the row takes more than 100 MB as text");
		return;
	}
	if (event->keyed && format->key.count > 0)
		make_key(format, event, record);
	if (event->kind == CAPTURED_TOMBSTONE)
		return;
	if (format->captured->capture->options.is_flat)
	{
		ConnectValue row = convert(format, &format->row, event->after, false, record);

		record->value = serialize(format, format->value_opening, format->value_schema, &row);
	}
	else
		record->value = make_envelope(format, event, provenance, record);
}

/*
 * A huge row can take seconds, and the relay's handler of SIGTERM only sets a flag. Exiting here
 * loses nothing, since the next relay reads the row from the slot again.
 */
static void
give_way_to_shutdown(void)
{
	CHECK_FOR_INTERRUPTS();
	if (ShutdownRequestPending)
		proc_exit(0);
}

void
debezium_format(DebeziumFormat *format, const CapturedEvent *event, const Provenance *provenance,
				Record *record)
{
	Bytes value;

	*record = (Record) RECORD_INIT;
	record->source = format->name;
	record->topic = format->topic;
	record->serialization = format->avro_value ? SERIALIZE_OWN_AVRO : SERIALIZE_NONE;
	record->key_schema = format->avro_key;
	record->value_schema = format->avro_value;
	record->row_key = captured_row_key(format->captured, event->keyed);
	record->is_state = capture_can_be_compacted(format->captured->capture);
	if (event->fault)
		record->fault = encoding_utf8_copy(event->fault);
	effort_begin(give_way_to_shutdown);
	fill(format, event, provenance, record);
	effort_begin(NULL);

	/*
	 * A retry reads the row again by its key. Without a key it would send this record, in which a
	 * faulty value is null. Taking the topic away makes such a retry fail.
	 */
	if (record->fault.data && !record->row_key.data)
	{
		record->topic = NULL_BYTES;
		record->fault = bytes_of(psprintf("%.*s; without a key it cannot be retried",
										  (int) record->fault.length, record->fault.data));
	}

	/* record_finish() turns a null value with no key into the text null, but Debezium does not. */
	value = record->value;
	record_finish(record);
	record->value = value;
}
