/*
 * The hot path of an outbox. mapping_create() turns the route's column names into positions, so
 * that mapping_apply() looks nothing up, and copies a value only to convert it or to join it with
 * others.
 *
 * Nothing in a row raises an error. Whatever is wrong with it becomes the record's fault, and the
 * rest of the record is still filled in, so that its dead letter has all that a person needs to
 * mend it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "decoder/frame.h"
#include "route/format_headers.h"
#include "route/headers.h"
#include "route/mapping.h"
#include "route/record_rules.h"
#include "table/template.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "server/value.h"
#include "server/problem.h"

#define NO_COLUMN (-1)
#define LIKELY_SECONDS INT64CONST(10000000000)

/* A piece of the topic, or a header. */
typedef struct Field
{
	Bytes text; /* the fixed text, or the header's name */
	int column;
} Field;

struct Mapping
{
	const RowColumn *decoded; /* with the types that the plugin gave */
	const RowColumn *columns; /* the same, with domains taken off */
	const RemoteEncoding *encoding;
	Record blank;  /* what every record has, whatever its row */
	List *used;	   /* the positions of the columns that it reads */
	int *copies;   /* for each column, how many times its size a record may take for it */
	List *topic;   /* of Field */
	List *headers; /* of Field */
	int roles[ROLE_COUNT];
	int stand_in;
	const char *format;
	Bytes subject;
	bool has_hex_payload;
};

static int
use_column(Mapping *mapping, const RowShape *shape, const char *name)
{
	int at;

	if (!name)
		return NO_COLUMN;
	if ((at = columns_find(shape->columns, shape->column_count, name)) < 0)
		problem_raise_hint(
			PROBLEM(ROW_LACKS_COLUMN,
					quote_qualified_identifier(shape->lineage->schema, shape->lineage->name), name),
			"Take the table out of pglsn_kafka.tables, or give it a route with "
			"pglsn_kafka.add_route() and then call pglsn_kafka.reset_slot(), which "
			"applies the present routes to the backlog.");
	if (mapping->columns[at].type == VIRTUAL_COLUMN)
		PROBLEM_RAISE(ROW_HAS_VIRTUAL_COLUMN, name,
					  quote_qualified_identifier(shape->lineage->schema, shape->lineage->name));
	mapping->used = list_append_unique_int(mapping->used, at);
	mapping->copies[at]++;
	return at;
}

static List *
add_field(List *fields, const char *text, int column)
{
	Field *field = palloc(sizeof(Field));

	*field = (Field){encoding_utf8_copy(text), column};
	return lappend(fields, field);
}

Mapping *
mapping_create(Route *route, const RowShape *shape, const RowColumn *columns)
{
	Mapping *mapping = palloc0(sizeof(Mapping));

	mapping->copies = palloc0(sizeof(int) * shape->column_count);
	mapping->decoded = shape->columns;
	mapping->columns = columns;
	mapping->encoding = shape->encoding;
	mapping->format = route->format ? pstrdup(route->format) : NULL;
	mapping->subject = route->subject ? encoding_utf8_copy(route->subject) : NULL_BYTES;
	mapping->blank = (Record) RECORD_INIT;
	mapping->blank.fault = route->fault ? encoding_utf8_copy(route->fault) : NULL_BYTES;
	mapping->blank.source = encoding_utf8_copy(
		quote_qualified_identifier(shape->lineage->schema, shape->lineage->name));
	foreach_ptr(TemplatePart, part, route->topic)
		mapping->topic = add_field(mapping->topic, part->text,
								   use_column(mapping, shape, part->is_column ? part->text : NULL));
	for (int role = 0; role < ROLE_COUNT; role++)
		mapping->roles[role] = use_column(mapping, shape, route->columns[role]);
	mapping->has_hex_payload =
		route->has_hex_payload && columns[mapping->roles[ROLE_PAYLOAD]].type == BYTEAOID;
	if (mapping->has_hex_payload)
		mapping->copies[mapping->roles[ROLE_PAYLOAD]]++;

	/* Short headers take up to twice as much in a record as in JSON. */
	if (mapping->roles[ROLE_HEADERS] != NO_COLUMN)
		mapping->copies[mapping->roles[ROLE_HEADERS]]++;
	mapping->stand_in =
		route->stand_in && columns_find(shape->columns, shape->column_count, route->stand_in) >= 0
			? use_column(mapping, shape, route->stand_in)
			: NO_COLUMN;
	foreach_ptr(HeaderColumn, header, route->header_columns)
		mapping->headers =
			add_field(mapping->headers, header->header, use_column(mapping, shape, header->column));
	return mapping;
}

const List *
mapping_columns(const Mapping *mapping)
{
	return mapping->used;
}

/* Brings a value to the bytes that Kafka gets. */
static void
normalize(const Mapping *mapping, int column, Bytes *value, Record *record)
{
	Oid type = mapping->columns[column].type;
	bool is_domain = mapping->decoded[column].type != type;

	if (!value->data)
		return;
	if (type == BYTEAOID)
	{
		if (is_domain)
			*value = value_from_output(*value, type);
	}
	else if (type == BOOLOID)
		*value = bytes_of(value->length > 0 && value->data[0] == 't' ? "true" : "false");
	else if (!encoding_value_to_utf8(mapping->encoding, value))
		record_set_fault(record, "a value has a character with no equivalent in UTF-8");
}

static Bytes
topic_piece(const Mapping *mapping, const Row *row, const Field *field)
{
	Bytes value;

	if (field->column == NO_COLUMN)
		return field->text;
	value = row->values[field->column];
	if (mapping->columns[field->column].type == BPCHAROID)
		while (value.length > 0 && value.data[value.length - 1] == ' ')
			value.length--;
	return value;
}

static Bytes
make_topic(const Mapping *mapping, const Row *row, Record *record)
{
	StringInfoData topic;

	if (list_length(mapping->topic) == 1)
		return topic_piece(mapping, row, linitial(mapping->topic));
	initStringInfo(&topic);
	foreach_ptr(const Field, field, mapping->topic)
	{
		Bytes piece = topic_piece(mapping, row, field);

		if (!piece.data)
		{
			record_set_fault(record,
							 psprintf("column \"%s\" of the topic is NULL", field->text.data));
			return NULL_BYTES;
		}
		appendBinaryStringInfo(&topic, piece.data, (int) piece.length);
	}
	return packed_bytes(&topic);
}

static Bytes
role_value(const Mapping *mapping, const Row *row, ColumnRole role)
{
	return mapping->roles[role] == NO_COLUMN ? NULL_BYTES : row->values[mapping->roles[role]];
}

void
mapping_add_headers(Record *record, StringInfo headers, Bytes json)
{
	if (json.data && !headers_add_json(headers, json))
	{
		record_set_fault(record, HEADERS_FAULT);
		record->bad_headers = json;
	}
}

static void
map_headers(const Mapping *mapping, const Row *row, Record *record)
{
	Bytes json = role_value(mapping, row, ROLE_HEADERS);
	StringInfoData headers;

	if (!json.data && !mapping->headers)
		return;
	initStringInfo(&headers);
	mapping_add_headers(record, &headers, json);
	foreach_ptr(const Field, field, mapping->headers)
		headers_add(&headers, field->text, row->values[field->column]);
	record->headers = format_headers_drop(packed_bytes(&headers));
}

/*
 * A bigint of seconds reads as a time in 1970, and Kafka would delete such a record at once as too
 * old. It is a legal timestamp all the same, so this only warns.
 */
static void
warn_of_seconds(const Mapping *mapping, int64 milliseconds)
{
	static bool warned;
	const RowColumn *column = &mapping->columns[mapping->roles[ROLE_TIMESTAMP]];

	if (warned || column->type != INT8OID || milliseconds > LIKELY_SECONDS)
		return;
	warned = true;
	PROBLEM_WARN(TIMESTAMP_IN_SECONDS, column->name, encoding_from_utf8(mapping->blank.source));
}

static void
map_placement(const Mapping *mapping, const Row *row, Record *record)
{
	Bytes partition = role_value(mapping, row, ROLE_PARTITION);
	Bytes time = role_value(mapping, row, ROLE_TIMESTAMP);
	TimestampTz timestamp;
	int64 number = 0;

	if (partition.data)
	{
		if (value_to_integer(partition, &number) && number >= 0 && number <= PG_INT32_MAX)
			record->partition = (int32) number;
		else
			record_set_fault(record, psprintf("%.*s is not a partition number",
											  (int) Min(partition.length, 40), partition.data));
	}
	if (!time.data)
		return;
	if (!value_to_integer(time, &number))
		number = value_to_timestamp(time, &timestamp) ? timestamp_to_unix_ms(timestamp) : 0;
	if (number > 0 && number <= RECORD_LATEST_TIMESTAMP_MS)
	{
		record->timestamp_ms = number;
		warn_of_seconds(mapping, number);
	}
	else
		record_set_fault(record, psprintf("timestamp %.*s is not between 1970 and 9999",
										  (int) Min(time.length, 40), time.data));
}

static void
map_payload(const Mapping *mapping, const Row *row, Record *record)
{
	int column = mapping->roles[ROLE_PAYLOAD];

	if (!row->values[column].data && mapping->stand_in != NO_COLUMN)
		column = mapping->stand_in;
	record->value = row->values[column];
	if (mapping->has_hex_payload && record->value.data)
	{
		char *hex = MemoryContextAllocHuge(CurrentMemoryContext, 2 * record->value.length);

		record->value = (Bytes){hex, hex_encode(record->value.data, record->value.length, hex)};
	}
	if (!mapping->format)
		return;
	record->subject = mapping->subject;
	if (strcmp(mapping->format, ROUTE_FORMAT_JSON_SCHEMA) == 0)
		record->serialization = SERIALIZE_JSON_SCHEMA;
	else if (mapping->columns[column].type == BYTEAOID)
		record->serialization = SERIALIZE_AVRO_BINARY;
	else if (strcmp(mapping->format, ROUTE_FORMAT_AVRO) == 0)
		record->serialization = SERIALIZE_AVRO;
	else
		record->serialization = SERIALIZE_AVRO_IGNORE_UNKNOWN;
}

/*
 * For a record that lacks one of the row's values. Its topic moves into the fault's text, so a
 * retry fails until a person has put in the value and the topic. Otherwise a retry could send a
 * missing payload as a tombstone.
 */
static void
refuse_partial(Record *record, const char *before_topic, const char *after_topic)
{
	record->fault = bytes_of(psprintf("%sthe row for topic \"%.*s\" %s", before_topic,
									  (int) Min(record->topic.length, TOPIC_MAX_LENGTH),
									  record->topic.data ? record->topic.data : "", after_topic));
	record->topic = NULL_BYTES;
	record->is_partial = true;
}

void
mapping_apply(const Mapping *mapping, Row *row, Record *record)
{
	int doubtful = NO_COLUMN;
	size_t room = ROW_MAX_BYTES;
	bool is_oversized = row->oversized;
	ListCell *cell;

	*record = mapping->blank;
	foreach(cell, mapping->used)
	{
		int column = lfirst_int(cell);
		size_t size;

		if (value_is_doubtful(row->values[column], mapping->columns[column].type))
			doubtful = column;
		normalize(mapping, column, &row->values[column], record);
		if ((size = row->values[column].length * mapping->copies[column]) <= room)
			room -= size;
		else
		{
			row->values[column] = NULL_BYTES;
			is_oversized = true;
		}
	}
	record->topic = make_topic(mapping, row, record);
	record->key = role_value(mapping, row, ROLE_KEY);
	map_payload(mapping, row, record);
	map_headers(mapping, row, record);
	map_placement(mapping, row, record);
	if (doubtful != NO_COLUMN)
		refuse_partial(
			record,
			psprintf("column \"%s\" of ", encoding_utf8_copy(mapping->columns[doubtful].name).data),
			DOUBTFUL_NUMBER_FAULT);
	if (is_oversized)
		refuse_partial(record, "",
					   "is too large to send or to keep whole: it takes more than 1 GB as text");
	else
		record_finish(record);
}
