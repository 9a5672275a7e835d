/*
 * Each format is first brought to a schema, if it has one, and JSON. connect_json has both in its
 * text, and Avro is printed as JSON. All the rest reads that JSON, in one pass.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "format/cursor.h"
#include "format/jackson.h"
#include "format/wire_schema.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "verify/record_reader.h"

#define MOST_DEPTH 24

/* A longer key is taken as unreadable, since its text could be several times as long. */
#define MOST_KEY_BYTES (10 * 1000 * 1000)

/* A topic that has more schemas than this has them parsed again. */
#define MOST_SCHEMAS 200

#define MOST_TAIL_BYTES 1024

#define SCHEMA_OPENING "{\"schema\":"
#define PAYLOAD_OPENING ",\"payload\":"

/* Added to the number of an own schema, to tell it from the registry's ids. */
#define OWN_SCHEMA (UINT64CONST(1) << 32)

/* Seeds that keep values of different kinds apart, such as 1 and "1". */
enum
{
	SEED_WORD = 1,
	SEED_STRING,
	SEED_REAL,
	SEED_ARRAY,
	SEED_OBJECT,
	SEED_UNREADABLE
};

static const char *const source_names[SOURCE_MEMBER_COUNT] = {"version", "name", "db", "schema",
															  "table"};

typedef struct KnownSchema
{
	uint64 id;				  /* in Avro */
	Bytes text;				  /* in connect_json */
	const WireSchema *schema; /* NULL if it is unreadable */
} KnownSchema;

/* What keys and values each have for themselves. */
typedef struct Side
{
	bool is_key;
	MemoryContext context; /* of the schemas */
	int count;
	KnownSchema schemas[MOST_SCHEMAS];
	int last_used;
	StringInfoData json; /* of the last Avro value */
} Side;

/* The member that the last row had in some place. Most rows have the same ones. */
typedef struct KnownMember
{
	char name[NAMEDATALEN];
	size_t length;
	uint64 meaning;
	uint64 seed;
} KnownMember;

/*
 * What followed the row in the last envelope that had one. It is most of a narrow row's record, and
 * is the same for all the rows of a snapshot's chunk.
 */
typedef struct KnownTail
{
	size_t length; /* 0 if there is none */
	char text[MOST_TAIL_BYTES];
	char decoded[MOST_TAIL_BYTES]; /* `source` points into this */
	Bytes source[SOURCE_MEMBER_COUNT];
} KnownTail;

struct RecordReader
{
	const CaptureOptions *options;
	FetchSchema fetch;
	void *argument;
	uint64 key_id;
	bool ignores_metadata; /* the records are flat, and no column's name could pass for that */
	int column_count;
	Bytes *columns; /* their names in UTF-8, only for flat JSON */
	MemoryContext context;
	int member_count;
	KnownMember *members;
	KnownTail tail;
	Side keys;
	Side values;
	StringInfoData key_text;
};

static bool
looks_like_metadata(Bytes name)
{
	return name.length >= 2 && name.data[0] == '_' && name.data[1] == '_';
}

RecordReader *
record_reader_create(const Capture *capture, FetchSchema fetch, void *argument)
{
	RecordReader *reader = palloc0(sizeof(RecordReader));

	reader->options = &capture->options;
	reader->fetch = fetch;
	reader->argument = argument;
	reader->key_id = OWN_SCHEMA;
	reader->context = CurrentMemoryContext;
	reader->member_count = list_length(capture->fields);
	reader->members = palloc0(sizeof(KnownMember) * reader->member_count);
	reader->keys.is_key = true;
	initStringInfo(&reader->keys.json);
	initStringInfo(&reader->values.json);
	initStringInfo(&reader->key_text);

	/* Avro makes an underscore of each character that it does not allow, and puts one before a
	 * digit. */
	reader->ignores_metadata = capture->options.is_flat;
	foreach_ptr(const CaptureField, field, capture->fields)
		if (capture->options.format == FORMAT_AVRO
				? !isalpha(field->name[0] & 0x7F) || IS_HIGHBIT_SET(field->name[0])
				: looks_like_metadata(bytes_of(field->name)))
			reader->ignores_metadata = false;
	if (!capture->options.is_flat || capture->options.format != FORMAT_JSON)
		return reader;
	reader->columns = palloc(sizeof(Bytes) * list_length(capture->fields));
	foreach_ptr(const CaptureField, field, capture->fields)
	{
		reader->columns[reader->column_count] = bytes_of(field->name);
		encoding_to_utf8(&reader->columns[reader->column_count++]);
	}
	return reader;
}

void
record_reader_set_key_id(RecordReader *reader, uint32 id)
{
	reader->key_id = id;
}

static inline uint64
hash_of(Bytes bytes, uint64 seed)
{
	return hash_bytes_extended((const unsigned char *) bytes.data, (int) bytes.length, seed);
}

static inline uint64
hash_of_number(uint64 number, uint64 seed)
{
	return hash_of((Bytes){(const char *) &number, sizeof(number)}, seed);
}

static Bytes
copy_of(Bytes bytes)
{
	return (Bytes){memcpy(palloc(bytes.length + 1), bytes.data, bytes.length), bytes.length};
}

/* The whole of an envelope need not be printed. */
static void
skip_unused_members(const WireSchema *envelope)
{
	const WireMember *source = wire_schema_member(envelope, bytes_of("source"), 0);
	const WireMember *after = wire_schema_member(envelope, bytes_of("after"), 0);

	if (!source || !after || envelope->is_union || source->schema->is_union ||
		source->schema->type != CONNECT_STRUCT)
		return;
	for (WireMember *member = envelope->members; member < envelope->members + envelope->count;
		 member++)
		member->is_skipped = member != source && member != after && !JSON_IS(member->name, "op");
	for (int i = 0; i < source->schema->count; i++)
	{
		WireMember *member = &source->schema->members[i];

		member->is_skipped = true;
		for (int name = 0; name < SOURCE_MEMBER_COUNT; name++)
			member->is_skipped &= !bytes_equal(member->name, bytes_of(source_names[name]));
	}
}

/* `text` is the schema's in either format, or null. */
static const KnownSchema *
learn_schema(RecordReader *reader, Side *side, uint64 id, Bytes text)
{
	KnownSchema known = {.id = id};
	MemoryContext caller;

	if (side->count == MOST_SCHEMAS)
		MemoryContextDelete(side->context);
	if ((side->count %= MOST_SCHEMAS) == 0)
		side->context = AllocSetContextCreate(reader->context, "schemas", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(side->context);
	if (reader->options->format == FORMAT_CONNECT_JSON)
		known.schema = wire_schema_of_connect(copy_of(known.text = copy_of(text)));
	else if (text.data)
		known.schema = wire_schema_of_avro(copy_of(text));
	if (!side->is_key && !reader->options->is_flat)
		skip_unused_members(known.schema);
	MemoryContextSwitchTo(caller);
	side->schemas[side->last_used = side->count++] = known;
	return &side->schemas[side->last_used];
}

/* By its id, or as the one that `text` begins with. The one that was last used is tried first. */
static const KnownSchema *
find_schema(Side *side, uint64 id, Bytes text)
{
	for (int i = 0, at = side->last_used; i < side->count; i++, at = (at + 1) % side->count)
	{
		const KnownSchema *known = &side->schemas[at];

		if (text.data ? known->text.length <= text.length &&
							memcmp(known->text.data, text.data, known->text.length) == 0
					  : known->id == id)
			return &side->schemas[side->last_used = at];
	}
	return NULL;
}

/* A key or a value, as JSON. */
typedef struct Payload
{
	JsonScan scan; /* it has failed if the bytes are not of the format */
	const WireSchema *schema;
} Payload;

static Payload
payload_of(Bytes json, const WireSchema *schema)
{
	return (Payload){json_scan(unconstify(char *, json.data), json.length), schema};
}

#define NO_PAYLOAD ((Payload){.scan = {.failed = true}})

/* Takes the five bytes that name a schema off the front. */
static bool
take_avro_id(Bytes *bytes, uint64 *id)
{
	Unpacker in = unpacker_of(*bytes);
	uint8 magic = unpack_uint8(&in);
	uint32 number = unpack_uint32(&in);

	if (in.failed || magic != 0)
		return false;
	*id = number;
	*bytes = (Bytes){in.at, in.left};
	return true;
}

static Payload
open_avro(RecordReader *reader, Side *side, Bytes bytes, uint32 own_schema)
{
	uint64 id = OWN_SCHEMA + own_schema;
	const KnownSchema *known;

	if (!own_schema && !take_avro_id(&bytes, &id))
		return NO_PAYLOAD;
	if (!(known = find_schema(side, id, NULL_BYTES)))
		known = learn_schema(
			reader, side, id,
			reader->fetch(reader->argument, (uint32) id, own_schema != 0, side->is_key));
	resetStringInfo(&side->json);
	if (!known->schema || !wire_schema_print_avro(known->schema, bytes, &side->json))
		return NO_PAYLOAD;
	return payload_of(packed_bytes(&side->json), known->schema);
}

/*
 * The schema is most of a record's text. Where the record is spelled as JsonConverter spells it, a
 * known schema is passed over without being scanned.
 */
static Payload
open_connect_json(RecordReader *reader, Side *side, Bytes bytes)
{
	Cursor in = cursor_of(bytes);
	Bytes name, schema = NULL_BYTES, payload = NULL_BYTES;
	const KnownSchema *known;
	JsonScan scan;

	if (cursor_take(&in, SCHEMA_OPENING) && in.end[-1] == '}' &&
		(known = find_schema(side, 0, (Bytes){in.at, (size_t) (in.end - in.at)})) && known->schema)
	{
		in.at += known->text.length;
		if (cursor_take(&in, PAYLOAD_OPENING))
			return payload_of((Bytes){in.at, (size_t) (in.end - 1 - in.at)}, known->schema);
	}
	scan = payload_of(bytes, NULL).scan;
	for (json_open(&scan, '{'); json_next_member(&scan, &name);)
	{
		bool is_object = json_peek(&scan) == '{';
		Bytes value = json_value(&scan);

		if (is_object && JSON_IS(name, "schema"))
			schema = value;
		else if (is_object && JSON_IS(name, "payload"))
			payload = value;
	}
	if (!json_finished(&scan) || !schema.data || !payload.data)
		return NO_PAYLOAD;
	if (!(known = find_schema(side, 0, schema)))
		known = learn_schema(reader, side, 0, schema);
	return known->schema ? payload_of(payload, known->schema) : NO_PAYLOAD;
}

static Payload
open_payload(RecordReader *reader, Side *side, Bytes bytes, uint32 own_schema)
{
	switch (reader->options->format)
	{
		case FORMAT_AVRO:
			return open_avro(reader, side, bytes, own_schema);
		case FORMAT_CONNECT_JSON:
			return open_connect_json(reader, side, bytes);
		default:
			return payload_of(bytes, NULL);
	}
}

/* Prints the next value without spaces, and with Jackson's escapes. */
static void
respell(JsonScan *scan, int depth, StringInfo out)
{
	char opening = json_peek(scan);
	Bytes text;

	if ((scan->failed |= depth > MOST_DEPTH))
		return;
	if (opening != '{' && opening != '[')
	{
		text = json_value(scan);
		if (opening == '"' && text.data)
			jackson_append_string(out, text);
		else
			pack_raw(out, text.data ? text : bytes_of("null"));
		return;
	}
	json_open(scan, opening);
	appendStringInfoCharMacro(out, opening);
	for (int i = 0; opening == '{' ? json_next_member(scan, &text) : json_next_element(scan); i++)
	{
		if (i > 0)
			PACK_LITERAL(out, ",");
		if (opening == '{')
		{
			jackson_append_string(out, text);
			PACK_LITERAL(out, ":");
		}
		respell(scan, depth + 1, out);
	}
	appendStringInfoCharMacro(out, opening == '{' ? '}' : ']');
}

/* Whether respell() would leave it as it is, if it is JSON at all. */
static bool
is_plain(Bytes json)
{
	bool is_plain = true;

	for (size_t i = 0; i < json.length; i++)
		is_plain &= json.data[i] > ' ' && json.data[i] <= '~' && json.data[i] != '\\';
	return is_plain;
}

void
record_reader_key(RecordReader *reader, Bytes key, uint32 own_schema, ReadKey *result)
{
	Payload payload = NO_PAYLOAD;
	uint64 id = own_schema ? reader->key_id : 0;
	Bytes body = key;

	if (reader->options->format == FORMAT_AVRO && !own_schema)
		take_avro_id(&body, &id);
	result->spelling = hash_of(body, id);
	if (reader->options->format == FORMAT_JSON && key.length <= MOST_KEY_BYTES && is_plain(key))
	{
		result->text = key;
		result->hash = result->spelling;
		return;
	}
	if (key.length <= MOST_KEY_BYTES)
		payload = open_payload(reader, &reader->keys, copy_of(key), own_schema);
	resetStringInfo(&reader->key_text);
	if (!payload.scan.failed)
		respell(&payload.scan, 0, &reader->key_text);
	if (payload.scan.failed || !json_finished(&payload.scan))
	{
		result->text = (Bytes){key.data, Min(key.length, MOST_KEY_BYTES)};
		result->hash = hash_of(key, SEED_UNREADABLE);
		return;
	}
	result->text = packed_bytes(&reader->key_text);
	result->hash = hash_of(result->text, payload.schema ? payload.schema->meaning : 0);
}

/* Versions of Java print some doubles with different digits. */
static uint64
digest_word(Bytes word, uint64 seed)
{
	Cursor in = cursor_of(word);
	double real;

	cursor_take(&in, "-");
	if (cursor_digits(&in).length == 0 || cursor_finished(&in))
		return hash_of(word, seed + SEED_WORD);
	in = cursor_of(word);
	real = cursor_real(&in, false);
	return cursor_finished(&in)
			   ? hash_of((Bytes){(const char *) &real, sizeof(real)}, seed + SEED_REAL)
			   : hash_of(word, seed + SEED_WORD);
}

/* Of the next value; 0 for null. */
static uint64
digest_value(JsonScan *scan, int depth, uint64 seed)
{
	char opening = json_peek(scan);
	uint64 digest = 0;
	Bytes text;

	if ((scan->failed |= depth > MOST_DEPTH))
		return 0;
	if (opening == '{')
	{
		for (json_open(scan, '{'); json_next_member(scan, &text);)
			digest += digest_value(scan, depth + 1, hash_of(text, 0));
		return hash_of_number(digest, seed + SEED_OBJECT);
	}
	if (opening == '[')
	{
		for (json_open(scan, '['); json_next_element(scan);)
			digest = hash_of_number(digest_value(scan, depth + 1, 0), digest);
		return hash_of_number(digest, seed + SEED_ARRAY);
	}
	if (!(text = json_value(scan)).data)
		return 0;
	return opening == '"' ? hash_of(text, seed + SEED_STRING) : digest_word(text, seed);
}

/* Debezium's ExtractNewRecordState can add members such as __op and __deleted to a flat record. */
static bool
is_metadata(const RecordReader *reader, Bytes name)
{
	return reader->ignores_metadata && looks_like_metadata(name);
}

/* `guess` is the column's likely position. */
static bool
is_column(const RecordReader *reader, Bytes name, int guess)
{
	for (int i = 0; i < reader->column_count; i++)
		if (bytes_equal(name, reader->columns[(guess + i) % reader->column_count]))
			return true;
	return false;
}

static inline uint64
seed_of_member(const RecordReader *reader, int place, Bytes name, uint64 meaning)
{
	KnownMember *known;

	if (place >= reader->member_count || name.length == 0 || name.length > NAMEDATALEN)
		return hash_of(name, meaning);
	known = &reader->members[place];
	if (known->meaning != meaning || !bytes_equal(name, (Bytes){known->name, known->length}))
	{
		*known = (KnownMember){
			.length = name.length, .meaning = meaning, .seed = hash_of(name, meaning)};
		memcpy(known->name, name.data, name.length);
	}
	return known->seed;
}

static void
read_row(const RecordReader *reader, JsonScan *scan, const WireSchema *schema, ReadValue *result)
{
	Bytes name;

	result->kind = VALUE_ROW;
	json_open(scan, '{');
	for (int i = 0; json_next_member(scan, &name); i++)
	{
		const WireMember *member = schema ? wire_schema_member(schema, name, i) : NULL;
		Bytes value;

		if (!is_metadata(reader, name))
		{
			if (reader->columns && !result->has_other_member)
				result->has_other_member = !is_column(reader, name, i);
			result->digest += digest_value(
				scan, 0, seed_of_member(reader, i, name, member ? member->schema->meaning : 0));
			continue;
		}
		value = json_value(scan);
		if (JSON_IS(name, "__deleted") && JSON_IS(value, "true"))
			result->kind = VALUE_DELETE;
	}
}

static void
read_source(JsonScan *scan, ReadValue *result)
{
	Bytes name;

	for (json_open(scan, '{'); json_next_member(scan, &name);)
	{
		Bytes value = json_value(scan);

		for (int i = 0; i < SOURCE_MEMBER_COUNT; i++)
			if (name.length > 0 && name.data[0] == source_names[i][0] &&
				bytes_equal(name, bytes_of(source_names[i])))
				result->source[i] = value;
	}
}

/* Reads members up to the end, or to the first `after` that is a row. Returns whether it met that.
 */
static bool
read_metadata(JsonScan *scan, ReadValue *result, Bytes *operation)
{
	Bytes name;

	while (json_next_member(scan, &name))
		if (JSON_IS(name, "after") && json_peek(scan) == '{')
			return true;
		else if (JSON_IS(name, "source") && json_peek(scan) == '{')
			read_source(scan, result);
		else if (JSON_IS(name, "op"))
			*operation = json_value(scan);
		else
			json_value(scan);
	return false;
}

static ValueKind
kind_of(Bytes operation, bool has_row)
{
	if (JSON_IS(operation, "d"))
		return VALUE_DELETE;
	if (JSON_IS(operation, "t"))
		return VALUE_TRUNCATE;
	return has_row &&
				   (JSON_IS(operation, "c") || JSON_IS(operation, "u") || JSON_IS(operation, "r"))
			   ? VALUE_ROW
			   : VALUE_UNREADABLE;
}

/* For the rest of an envelope that has had nothing of note before its row. */
static void
read_tail(KnownTail *known, JsonScan *scan, ReadValue *result)
{
	Bytes tail = {scan->at, (size_t) (scan->end - scan->at)}, operation = NULL_BYTES;

	if (known->length > 0 && bytes_equal(tail, (Bytes){known->text, known->length}))
	{
		memcpy(result->source, known->source, sizeof(known->source));
		scan->at = scan->end;
		return;
	}
	memcpy(known->text, tail.data, tail.length);
	*scan = json_scan(memcpy(known->decoded, tail.data, tail.length), tail.length);
	if (read_metadata(scan, result, &operation))
		scan->failed = true;
	result->kind = kind_of(operation, true);
	memcpy(known->source, result->source, sizeof(known->source));
	known->length = result->kind == VALUE_ROW && json_finished(scan) ? tail.length : 0;
}

static void
read_envelope(RecordReader *reader, Payload *payload, ReadValue *result)
{
	const WireMember *after = wire_schema_member(payload->schema, bytes_of("after"), 1);
	JsonScan *scan = &payload->scan;
	Bytes operation = NULL_BYTES;
	bool has_row, has_metadata;

	json_open(scan, '{');
	has_row = read_metadata(scan, result, &operation);
	has_metadata = operation.data != NULL;
	for (int i = 0; i < SOURCE_MEMBER_COUNT; i++)
		has_metadata |= result->source[i].data != NULL;
	if (has_row)
		read_row(reader, scan, after ? after->schema : NULL, result);
	if (has_row && !has_metadata && !scan->failed && scan->end - scan->at <= MOST_TAIL_BYTES)
	{
		read_tail(&reader->tail, scan, result);
		return;
	}
	if (has_row && read_metadata(scan, result, &operation))
		scan->failed = true;
	result->kind = kind_of(operation, has_row);
}

void
record_reader_value(RecordReader *reader, Bytes value, uint32 own_schema, ReadValue *result)
{
	Payload payload;

	*result = (ReadValue){.kind = value.data ? VALUE_UNREADABLE : VALUE_DELETE};
	if (!value.data ||
		(payload = open_payload(reader, &reader->values, value, own_schema)).scan.failed)
		return;
	if (reader->options->is_flat)
		read_row(reader, &payload.scan, payload.schema, result);
	else
		read_envelope(reader, &payload, result);
	if (!json_finished(&payload.scan))
		*result = (ReadValue){.kind = VALUE_UNREADABLE};
	else if (payload.schema)
		result->schema_name = payload.schema->name;
}
