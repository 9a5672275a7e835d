/*
 * Writes the key and the value of a captured event. Their schemas (format/connect.h) and all their
 * constant text (format/connect_template.h) are prepared once for a capture, in its format. An
 * event only fills in the blanks. An update of orders(id, total), in the format json:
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

#include "table/stored_json.h"
#include "common/version.h"
#include "format/connect_avro.h"
#include "format/connect_avro_schema.h"
#include "format/connect_json.h"
#include "format/connect_template.h"
#include "format/digits.h"
#include "route/debezium.h"
#include "format/effort.h"
#include "format/field.h"
#include "format/own_schemas.h"
#include "route/headers.h"
#include "route/record_rules.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "server/problem.h"

/* For the envelope's blanks, and the room that writers reserve beyond what they use. */
#define LIKELY_OTHER_BYTES 1400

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

/* The blanks of the envelope's template. */
enum
{
	BLANK_BEFORE,
	BLANK_AFTER,
	BLANK_SOURCE_TS_MS,
	BLANK_SNAPSHOT,
	BLANK_SEQUENCE,
	BLANK_SOURCE_TS_US,
	BLANK_SOURCE_TS_NS,
	BLANK_TX_ID,
	BLANK_LSN,
	BLANK_OP,
	BLANK_TS_MS,
	BLANK_TS_US,
	BLANK_TS_NS,
	ENVELOPE_BLANKS
};

typedef struct Member
{
	const char *name;
	ConnectType type;
	bool optional;
} Member;

/* The key or the row: its struct's schema, and for each member the capture's field and a blank. */
typedef struct Layout
{
	ConnectSchema *schema;
	int count;
	int *fields;
	ConnectTemplate template;
} Layout;

/* The integer that a blank was last filled with, and the bytes that the writer gave for it. */
typedef struct WrittenInteger
{
	int64 integer;
	size_t length; /* 0 before the first */
	char bytes[DIGITS_ROOM];
} WrittenInteger;

struct DebeziumFormat
{
	const Captured *captured;
	Record common;	   /* what all of its records have */
	Bytes topic_fault; /* null if Kafka accepts the topic's name */
	Field *fields;
	Layout key;
	Layout row;
	ConnectTemplate envelope; /* unless the envelope is flat */
	WrittenInteger written[ENVELOPE_BLANKS];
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
	Layout layout = {connect_schema(CONNECT_STRUCT),
					 .fields =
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

static ConnectTemplate
template_create(const DebeziumFormat *format, int blanks)
{
	return connect_template_create(format->captured->capture->options.format == FORMAT_AVRO
									   ? connect_avro_value
									   : connect_json_value,
								   blanks);
}

/*
 * For the template of a record's whole key or value. In connect_json the schema goes into the text.
 * In avro it is registered, and this returns its number in format/own_schemas.h; otherwise 0.
 */
static uint32
prepare_whole(const DebeziumFormat *format, ConnectTemplate *template, const ConnectSchema *schema,
			  ConnectValue value)
{
	CaptureFormat kind = format->captured->capture->options.format;
	StringInfoData opening;

	initStringInfo(&opening);
	if (kind == FORMAT_CONNECT_JSON)
	{
		appendStringInfoString(&opening, "{\"schema\":");
		connect_json_schema(&opening, schema);
		appendStringInfoString(&opening, ",\"payload\":");
	}
	connect_template_prepare(template, opening.data, schema, &value, opening.len > 0 ? "}" : "");
	pfree(opening.data);
	return kind == FORMAT_AVRO ? own_schemas_add(connect_avro_schema(schema)) : 0;
}

/* Creates the layout's template, and returns a struct of its blanks. */
static ConnectValue
layout_blanks(const DebeziumFormat *format, Layout *layout)
{
	ConnectValue value;
	ConnectValue *items = connect_contain(&value, CONNECT_STRUCT, layout->count);

	layout->template = template_create(format, layout->count);
	for (int i = 0; i < layout->count; i++)
		items[i] = connect_template_blank(&layout->template, i);
	return value;
}

/* Creates the envelope's template, and returns an envelope of its blanks and its constants. */
static ConnectValue
envelope_blanks(DebeziumFormat *format, const char *prefix, const char *database)
{
	const TableName *table = &format->captured->table->table;
	const ConnectTemplate *template = &format->envelope;
	ConnectValue value;
	ConnectValue *items = connect_contain(&value, CONNECT_STRUCT, ENVELOPE_FIELDS);
	ConnectValue *source = connect_contain(&items[ENVELOPE_SOURCE], CONNECT_STRUCT, SOURCE_FIELDS);

	format->envelope = template_create(format, ENVELOPE_BLANKS);
	items[ENVELOPE_BEFORE] = connect_template_blank(template, BLANK_BEFORE);
	items[ENVELOPE_AFTER] = connect_template_blank(template, BLANK_AFTER);
	source[SOURCE_VERSION] = connect_text(EXTENSION_NAME);
	source[SOURCE_CONNECTOR] = connect_text("postgresql");
	source[SOURCE_NAME] = connect_string(encoding_utf8_copy(prefix));
	source[SOURCE_TS_MS] = connect_template_blank(template, BLANK_SOURCE_TS_MS);
	source[SOURCE_SNAPSHOT] = connect_template_blank(template, BLANK_SNAPSHOT);
	source[SOURCE_DB] = connect_string(encoding_utf8_copy(database));
	source[SOURCE_SEQUENCE] = connect_template_blank(template, BLANK_SEQUENCE);
	source[SOURCE_TS_US] = connect_template_blank(template, BLANK_SOURCE_TS_US);
	source[SOURCE_TS_NS] = connect_template_blank(template, BLANK_SOURCE_TS_NS);
	source[SOURCE_SCHEMA] = connect_string(encoding_utf8_copy(table->schema));
	source[SOURCE_TABLE] = connect_string(encoding_utf8_copy(table->name));
	source[SOURCE_TX_ID] = connect_template_blank(template, BLANK_TX_ID);
	source[SOURCE_LSN] = connect_template_blank(template, BLANK_LSN);
	items[ENVELOPE_OP] = connect_template_blank(template, BLANK_OP);
	items[ENVELOPE_TS_MS] = connect_template_blank(template, BLANK_TS_MS);
	items[ENVELOPE_TS_US] = connect_template_blank(template, BLANK_TS_US);
	items[ENVELOPE_TS_NS] = connect_template_blank(template, BLANK_TS_NS);
	return value;
}

static void
make_layouts(DebeziumFormat *format, const char *name)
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
}

static void
make_templates(DebeziumFormat *format, const char *name, const char *prefix, const char *database)
{
	ConnectValue row = layout_blanks(format, &format->row);
	Record *common = &format->common;

	common->key_schema = prepare_whole(format, &format->key.template, format->key.schema,
									   layout_blanks(format, &format->key));
	if (format->captured->capture->options.is_flat)
	{
		common->value_schema =
			prepare_whole(format, &format->row.template, format->row.schema, row);
		return;
	}
	common->value_schema =
		prepare_whole(format, &format->envelope,
					  envelope_schema(psprintf("%s.Envelope", name), format->row.schema),
					  envelope_blanks(format, prefix, database));

	/* `before` and `after` differ only in their names, so one template fills either blank. */
	connect_template_prepare(&format->row.template, "", format->envelope.blanks[BLANK_AFTER].schema,
							 &row, "");
}

DebeziumFormat *
debezium_create(const Captured *captured, const char *prefix, const char *database)
{
	const TableName *table = &captured->table->table;
	DebeziumFormat *format = palloc0(sizeof(DebeziumFormat));
	Record *common = &format->common, finished;

	/* Schemas are named after the default topic, whichever the records go to. */
	const char *name = capture_default_topic(prefix, table);

	format->captured = captured;
	*common = (Record) RECORD_INIT;
	common->topic = bytes_of(capture_topic(captured->capture, prefix, table));
	common->source = encoding_utf8_copy(description_name(captured->table));
	common->is_state = capture_can_be_compacted(captured->capture);
	common->serialization =
		captured->capture->options.format == FORMAT_AVRO ? SERIALIZE_OWN_AVRO : SERIALIZE_NONE;
	make_layouts(format, name);
	make_templates(format, name, prefix, database);

	/* All that record_finish() checks is in `common`, so it is asked once for all records. */
	finished = *common;
	record_finish(&finished);
	format->topic_fault = finished.fault;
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
	if (!format->has_warned && format->captured->capture->options.sends_placeholders)
		PROBLEM_WARN(COLUMN_SENT_AS_NULL, column->name, description_name(format->captured->table),
					 NO_PLACEHOLDER);
	format->has_warned = true;
	return NULL;
}

/*
 * For a null or absent value. Returns NULL, or what is wrong. An old row lacks all but its replica
 * identity, and Debezium fills in stand-ins. A new row lacks only long values that an update left
 * alone and that were not read again, and those get a placeholder.
 */
static const char *
convert_without_text(DebeziumFormat *format, int at, Bytes text, bool is_old, ConnectValue *value)
{
	const CaptureField *column = list_nth(format->captured->capture->fields, at);
	const Field *field = &format->fields[at];

	if (!value_is_absent(text))
		return column->not_null && field->type.has_schema ? "is NOT NULL but came as NULL" : NULL;
	if (!is_old && !column->can_be_absent)
		return "is not in the row";
	*value = is_old ? field->unknown : field->unavailable;
	return is_old || value->type != CONNECT_NULL ? NULL : accept_null(format, column);
}

/* A value that cannot be sent gives the record a fault, and comes out as null. */
static inline void
convert(DebeziumFormat *format, int at, Bytes text, bool is_old, ConnectValue *value,
		Record *record)
{
	const char *problem;

	*value = connect_null();
	problem = text.data ? field_convert(&format->fields[at], text, value)
						: convert_without_text(format, at, text, is_old, value);
	if (likely(!problem))
		return;
	*value = connect_null();
	record_set_fault(record, psprintf("column \"%s\" %s%s", format->fields[at].name,
									  is_old ? "of the old row " : "", problem));
}

static void
append_image(StringInfo out, DebeziumFormat *format, const Layout *layout, const Bytes *image,
			 bool is_old, Record *record)
{
	for (int i = 0; i < layout->count; i++)
	{
		ConnectValue value;

		convert(format, layout->fields[i], image[layout->fields[i]], is_old, &value, record);
		connect_template_fill(out, &layout->template, i, &value);
	}
	connect_template_end(out, &layout->template);
}

/*
 * Two rows must never get one key. So a placeholder cannot stand in a key. Nor can an array with
 * other bounds: to an index '[0:0]={7}' and '{7}' differ, but both would be sent as [7].
 */
static void
check_key(const DebeziumFormat *format, const Bytes *image, Record *record)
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
}

static void
add_other_key(DebeziumFormat *format, const CapturedEvent *event, Record *record)
{
	ConnectValue key;
	ConnectValue *items = connect_contain(&key, CONNECT_STRUCT, format->key.count);
	StringInfoData text, headers;

	check_key(format, event->other_key, record);
	for (int i = 0; i < format->key.count; i++)
	{
		int at = format->key.fields[i];

		convert(format, at, event->other_key[at], false, &items[i], record);
	}
	initStringInfo(&text);
	initStringInfo(&headers);
	connect_json_header(&text, format->key.schema, &key);
	headers_add(
		&headers,
		bytes_of(event->kind == CAPTURED_CREATE ? "__debezium.oldkey" : "__debezium.newkey"),
		packed_bytes(&text));
	record->headers = packed_bytes(&headers);
}

#define SEQUENCE_SIZE (2 * DIGITS_ROOM + sizeof("[\"\",\"\"]"))

static Bytes
sequence_of(const Provenance *provenance, char text[SEQUENCE_SIZE])
{
	char *at = stpcpy(text, "[\"");

	at = stpcpy(digits_print(at, (int64) provenance->commit_lsn), "\",\"");
	at = stpcpy(digits_print(at, (int64) provenance->lsn), "\"]");
	return (Bytes){text, (size_t) (at - text)};
}

static inline void
fill_blank(StringInfo out, const DebeziumFormat *format, int blank, const ConnectValue *value)
{
	connect_template_fill(out, &format->envelope, blank, value);
}

/* For an integer that all events of a transaction share, so that it is printed once for them. */
static inline void
fill_blank_with_shared(StringInfo out, DebeziumFormat *format, int blank, int64 integer)
{
	WrittenInteger *written = &format->written[blank];
	int start;

	connect_template_lead_to(out, &format->envelope, blank);
	start = out->len;
	if (written->length > 0 && written->integer == integer)
	{
		memcpy(pack_reserve(out, sizeof(written->bytes)), written->bytes, sizeof(written->bytes));
		out->len += (int) written->length;
		return;
	}
	format->envelope.write(out, format->envelope.blanks[blank].schema, &connect_integer(integer));
	written->integer = integer;
	written->length = (size_t) (out->len - start);
	Assert(written->length <= sizeof(written->bytes));
	memcpy(written->bytes, out->data + start, written->length);
}

static void
fill_blank_with_row(StringInfo out, DebeziumFormat *format, int blank, const Bytes *image,
					Record *record)
{
	if (!image)
	{
		fill_blank(out, format, blank, &connect_null());
		return;
	}
	connect_template_lead_to(out, &format->envelope, blank);
	append_image(out, format, &format->row, image, blank == BLANK_BEFORE, record);
}

static void
append_envelope(StringInfo out, DebeziumFormat *format, const CapturedEvent *event,
				const Provenance *provenance, Record *record)
{
	static const char operations[] = {[CAPTURED_CREATE] = 'c',
									  [CAPTURED_UPDATE] = 'u',
									  [CAPTURED_DELETE] = 'd',
									  [CAPTURED_READ] = 'r',
									  [CAPTURED_TRUNCATE] = 't'};
	int64 micros = provenance->commit_time + timestamp_to_unix_ms(0) * 1000;
	bool is_snapshot = provenance->is_snapshot;
	char sequence[SEQUENCE_SIZE];
	int start = out->len;

	fill_blank_with_row(out, format, BLANK_BEFORE, event->before, record);
	if (event->before)
		record->old_row_bytes =
			(uint32) (out->len - start - format->envelope.blanks[BLANK_BEFORE].place);
	fill_blank_with_row(out, format, BLANK_AFTER, event->after, record);
	fill_blank_with_shared(out, format, BLANK_SOURCE_TS_MS, micros / 1000);
	fill_blank(out, format, BLANK_SNAPSHOT,
			   is_snapshot ? &connect_text("incremental") : &connect_text("false"));
	fill_blank(out, format, BLANK_SEQUENCE, &connect_string(sequence_of(provenance, sequence)));
	fill_blank_with_shared(out, format, BLANK_SOURCE_TS_US, micros);
	fill_blank_with_shared(out, format, BLANK_SOURCE_TS_NS, micros * 1000);
	if (is_snapshot)
	{
		fill_blank(out, format, BLANK_TX_ID, &connect_null());
		fill_blank(out, format, BLANK_LSN, &connect_null());
	}
	else
	{
		fill_blank_with_shared(out, format, BLANK_TX_ID, provenance->xid);
		fill_blank(out, format, BLANK_LSN, &connect_integer((int64) provenance->lsn));
	}
	fill_blank(out, format, BLANK_OP, &connect_string((Bytes){&operations[event->kind], 1}));
	fill_blank_with_shared(out, format, BLANK_TS_MS, micros / 1000);
	fill_blank_with_shared(out, format, BLANK_TS_US, micros);
	fill_blank_with_shared(out, format, BLANK_TS_NS, micros * 1000);
	connect_template_end(out, &format->envelope);
}

static size_t
size_of(const Layout *layout, const Bytes *image)
{
	size_t size = 0;

	for (int i = 0; image && i < layout->count; i++)
		size += image[layout->fields[i]].length;
	return size;
}

/* Enough for most keys and values whose rows have that much text, so that few are moved to grow. */
static size_t
likely_size(const DebeziumFormat *format, const CapturedEvent *event, size_t text_size)
{
	return format->key.template.text.length + format->envelope.text.length +
		   format->row.template.text.length * (event->before && event->after ? 2 : 1) + text_size +
		   text_size / 4 + LIKELY_OTHER_BYTES;
}

/* The key and the value are written one after the other, into one allocation. */
static void
fill(DebeziumFormat *format, const CapturedEvent *event, const Provenance *provenance,
	 Record *record)
{
	size_t text_size = size_of(&format->row, event->before) + size_of(&format->row, event->after) +
					   size_of(&format->key, event->keyed) +
					   size_of(&format->key, event->other_key);
	bool has_key = event->keyed && format->key.count > 0;
	StringInfoData out;
	size_t key_length;

	if (text_size > CAPTURE_MOST_ROW_BYTES)
	{
		record_set_fault(record, CAPTURE_ROW_TOO_LARGE);
		return;
	}
	pack_begin(&out, likely_size(format, event, text_size));
	if (has_key)
	{
		check_key(format, event->keyed, record);
		append_image(&out, format, &format->key, event->keyed, false, record);
		if (event->other_key)
			add_other_key(format, event, record);
	}
	key_length = (size_t) out.len;
	if (event->kind != CAPTURED_TOMBSTONE)
	{
		if (format->captured->capture->options.is_flat)
			append_image(&out, format, &format->row, event->after, false, record);
		else
			append_envelope(&out, format, event, provenance, record);
		record->value = (Bytes){out.data + key_length, out.len - key_length};
	}
	if (has_key)
		record->key = (Bytes){out.data, key_length};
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
	*record = format->common;
	record->kind = event->kind == CAPTURED_TRUNCATE ? RECORD_OF_TRUNCATION : RECORD_OF_CAPTURED_ROW;
	record->row_key = event->kind == CAPTURED_TRUNCATE
						  ? bytes_of(CAPTURED_KEY_OF_TRUNCATION)
						  : captured_row_key(format->captured, event->keyed);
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
	if (!record->fault.data)
		record->fault = format->topic_fault;
}
