/*
 * From the top: what the two kinds of schema share, Kafka Connect's, Avro's, and Avro's values.
 *
 * json_scan.h decodes strings where they lie, but leaves an object or array alone while it passes
 * over it. So each object is first cut into its attributes, and each of those is then read once.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "common/json_scan.h"
#include "format/connect_json.h"
#include "format/jackson.h"
#include "format/wire_schema.h"
#include "server/packing.h"

/* Far more than a table's records have. */
#define MOST_DEPTH 24
#define MOST_MEMBERS 4096

/*
 * Avro's nulls and empty records take no bytes, so a few bytes could ask for any number of them.
 * And a long name is printed once for each value.
 */
#define STEPS_PER_BYTE 8
#define LEAST_STEPS 1000
#define MOST_JSON_BYTES (900 * 1000 * 1000)
#define JSON_BYTES_PER_BYTE 512
#define LONGEST_ESCAPE 6

typedef struct Attribute
{
	char opening; /* the first character of its JSON, or 0 if it is missing */
	Bytes value;
} Attribute;

static Attribute
read_attribute(JsonScan *scan)
{
	Attribute attribute = {.opening = json_peek(scan)};

	attribute.value = json_value(scan);
	return attribute;
}

static JsonScan
enter(Attribute container, char bracket)
{
	JsonScan scan =
		json_scan(container.opening == bracket ? unconstify(char *, container.value.data) : "",
				  container.opening == bracket ? container.value.length : 0);

	json_open(&scan, bracket);
	return scan;
}

/* `names` ends in NULL, and `found` gets an attribute for each. */
static bool
read_attributes(Attribute object, const char *const *names, Attribute *found)
{
	JsonScan scan = enter(object, '{');
	Bytes name;

	for (int i = 0; names[i]; i++)
		found[i] = (Attribute){0};
	while (json_next_member(&scan, &name))
	{
		Attribute attribute = read_attribute(&scan);

		for (int i = 0; names[i]; i++)
			if (bytes_equal(name, bytes_of(names[i])))
				found[i] = attribute;
	}
	return json_finished(&scan);
}

static uint64
hash_of(Bytes bytes, uint64 seed)
{
	return hash_bytes_extended((const unsigned char *) bytes.data, (int) bytes.length, seed);
}

/* NULL unless either kind of schema has a type of that name. */
static WireSchema *
create(Bytes name)
{
	/* clang-format off */
	static const struct
	{
		const char *name;
		ConnectType type;
	} types[] = {
		{"null", CONNECT_NULL}, {"boolean", CONNECT_BOOLEAN}, {"int", CONNECT_INT64},
		{"long", CONNECT_INT64}, {"int8", CONNECT_INT64}, {"int16", CONNECT_INT64},
		{"int32", CONNECT_INT64}, {"int64", CONNECT_INT64}, {"float", CONNECT_FLOAT},
		{"double", CONNECT_DOUBLE}, {"string", CONNECT_STRING}, {"bytes", CONNECT_BYTES},
		{"array", CONNECT_ARRAY}, {"map", CONNECT_MAP}, {"struct", CONNECT_STRUCT},
		{"record", CONNECT_STRUCT}};
	/* clang-format on */

	for (size_t i = 0; i < lengthof(types); i++)
		if (bytes_equal(name, bytes_of(types[i].name)))
		{
			WireSchema *schema = palloc0(sizeof(WireSchema));

			schema->type = types[i].type;
			return schema;
		}
	return NULL;
}

static bool
add_member(WireSchema *schema, Bytes name, WireSchema *member)
{
	if (!member || schema->count == MOST_MEMBERS)
		return false;
	if (schema->count == 0)
		schema->members = palloc(sizeof(WireMember));
	else if ((schema->count & (schema->count - 1)) == 0)
		schema->members = repalloc(schema->members, sizeof(WireMember) * 2 * schema->count);
	schema->members[schema->count++] = (WireMember){name, member, false};
	if (member->meaning)
		schema->meaning += name.data ? hash_of(name, member->meaning) : member->meaning;
	return true;
}

static void
set_meaning(WireSchema *schema, Attribute logical_name, Attribute parameters)
{
	Attribute scale;

	if (!logical_name.value.data ||
		(schema->type != CONNECT_INT64 && schema->type != CONNECT_BYTES))
		return;
	schema->meaning = hash_of(logical_name.value, 0);
	if (read_attributes(parameters, (const char *const[]){"scale", NULL}, &scale) &&
		scale.value.data)
		schema->meaning = hash_of(scale.value, schema->meaning);
}

static WireSchema *
read_connect(Attribute json, int depth, Bytes *field)
{
	enum
	{
		TYPE,
		NAME,
		PARAMETERS,
		FIELD,
		FIELDS,
		ITEMS,
		VALUES,
		COUNT
	};
	static const char *const names[] = {"type",	  "name",  "parameters", "field",
										"fields", "items", "values",	 NULL};
	Attribute found[COUNT];
	WireSchema *schema;
	JsonScan fields;
	Bytes name;

	if (depth > MOST_DEPTH || !read_attributes(json, names, found) ||
		!(schema = create(found[TYPE].value)))
		return NULL;
	*field = found[FIELD].value;
	set_meaning(schema, found[NAME], found[PARAMETERS]);
	if (schema->type == CONNECT_ARRAY || schema->type == CONNECT_MAP)
		return add_member(schema, NULL_BYTES,
						  read_connect(found[schema->type == CONNECT_MAP ? VALUES : ITEMS],
									   depth + 1, &name))
				   ? schema
				   : NULL;
	if (schema->type != CONNECT_STRUCT)
		return schema;
	schema->name = found[NAME].value;
	for (fields = enter(found[FIELDS], '['); json_next_element(&fields);)
	{
		WireSchema *member = read_connect(read_attribute(&fields), depth + 1, &name);

		if (!member || !name.data || !add_member(schema, name, member))
			return NULL;
	}
	return json_finished(&fields) ? schema : NULL;
}

WireSchema *
wire_schema_of_connect(Bytes json)
{
	Bytes unused;

	return read_connect((Attribute){'{', json}, 0, &unused);
}

/* A name without a dot lies in the namespace. */
static Bytes
full_name(Bytes name, Bytes space)
{
	if (space.length == 0 || memchr(name.data, '.', name.length))
		return name;
	return bytes_of(
		psprintf("%.*s.%.*s", (int) space.length, space.data, (int) name.length, name.data));
}

static Bytes
space_of(Bytes name)
{
	const char *dot = memrchr(name.data, '.', name.length);

	return (Bytes){name.data, dot ? (size_t) (dot - name.data) : 0};
}

static WireSchema *read_avro(Attribute json, Bytes space, int depth, List **records);

static WireSchema *
read_union(Attribute json, Bytes space, int depth, List **records)
{
	WireSchema *schema = palloc0(sizeof(WireSchema));
	JsonScan branches = enter(json, '[');

	schema->is_union = true;
	while (json_next_element(&branches))
	{
		WireSchema *branch = read_avro(read_attribute(&branches), space, depth + 1, records);

		if (!add_member(schema, NULL_BYTES, branch) || branch->is_union)
			return NULL;
		if (branch->type != CONNECT_NULL)
			schema->type = branch->type;
	}
	return json_finished(&branches) ? schema : NULL;
}

/* A record can be referred to only once it is complete, so none contains itself. */
static bool
read_record(WireSchema *schema, Attribute json, int depth, List **records)
{
	JsonScan fields = enter(json, '[');

	while (json_next_element(&fields))
	{
		Attribute found[2];

		if (!read_attributes(read_attribute(&fields), (const char *const[]){"name", "type", NULL},
							 found) ||
			!found[0].value.data ||
			!add_member(schema, found[0].value,
						read_avro(found[1], space_of(schema->name), depth + 1, records)))
			return false;
	}
	*records = lappend(*records, schema);
	return json_finished(&fields) && list_length(*records) <= MOST_MEMBERS;
}

static WireSchema *
find_by_name(Bytes name, Bytes space, const List *records)
{
	WireSchema *schema = create(name);

	if (schema)
		return schema->type < CONNECT_ARRAY ? schema : NULL;
	name = full_name(name, space);
	foreach_ptr(WireSchema, record, records)
		if (bytes_equal(record->name, name))
			return record;
	return NULL;
}

static WireSchema *
read_avro(Attribute json, Bytes space, int depth, List **records)
{
	enum
	{
		TYPE,
		NAME,
		SPACE,
		LOGICAL_NAME,
		PARAMETERS,
		FIELDS,
		ITEMS,
		VALUES,
		COUNT
	};
	static const char *const names[] = {
		"type",	 "name",   "namespace", "connect.name", "connect.parameters", "fields",
		"items", "values", NULL};
	Attribute found[COUNT];
	WireSchema *schema;

	if (depth > MOST_DEPTH || !json.value.data)
		return NULL;
	if (json.opening == '"')
		return find_by_name(json.value, space, *records);
	if (json.opening == '[')
		return read_union(json, space, depth, records);
	if (!read_attributes(json, names, found) || !(schema = create(found[TYPE].value)))
		return NULL;
	set_meaning(schema, found[LOGICAL_NAME], found[PARAMETERS]);
	if (schema->type == CONNECT_ARRAY || schema->type == CONNECT_MAP)
		return add_member(schema, NULL_BYTES,
						  read_avro(found[schema->type == CONNECT_MAP ? VALUES : ITEMS], space,
									depth + 1, records))
				   ? schema
				   : NULL;
	if (schema->type != CONNECT_STRUCT)
		return schema;
	if (!found[NAME].value.data)
		return NULL;
	schema->name =
		full_name(found[NAME].value, found[SPACE].value.data ? found[SPACE].value : space);
	return read_record(schema, found[FIELDS], depth, records) ? schema : NULL;
}

WireSchema *
wire_schema_of_avro(Bytes json)
{
	JsonScan scan = json_scan(unconstify(char *, json.data), json.length);
	Attribute whole = read_attribute(&scan);
	List *records = NIL;

	return json_finished(&scan) ? read_avro(whole, NULL_BYTES, 0, &records) : NULL;
}

WireMember *
wire_schema_member(const WireSchema *schema, Bytes name, int guess)
{
	for (int i = 0; schema && schema->is_union && i < schema->count; i++)
		if (schema->members[i].schema->type == CONNECT_STRUCT)
			return wire_schema_member(schema->members[i].schema, name, guess);
	if (!schema || schema->type != CONNECT_STRUCT)
		return NULL;
	if (guess < schema->count && bytes_equal(schema->members[guess].name, name))
		return &schema->members[guess];
	for (int i = 0; i < schema->count; i++)
		if (bytes_equal(schema->members[i].name, name))
			return &schema->members[i];
	return NULL;
}

typedef struct AvroReading
{
	Unpacker in;
	int64 steps_left;
	size_t most_json;
} AvroReading;

static inline int64
read_long(Unpacker *in)
{
	uint64 bits = 0;

	for (int shift = 0; shift < 64; shift += 7)
	{
		uint8 byte = unpack_uint8(in);

		bits |= (uint64) (byte & 0x7F) << shift;
		if (byte < 0x80)
			return (int64) (bits >> 1 ^ -(bits & 1));
	}
	in->failed = true;
	return 0;
}

static Bytes
read_bytes(Unpacker *in)
{
	return unpack_raw(in, (size_t) read_long(in));
}

static double
read_real(Unpacker *in, bool is_single)
{
	Bytes bytes = unpack_raw(in, is_single ? sizeof(float4) : sizeof(float8));
	uint64 bits = 0;
	float4 single;
	float8 wide;

	for (size_t i = 0; i < bytes.length; i++)
		bits |= (uint64) (uint8) bytes.data[i] << 8 * i;
	memcpy(&single, &(uint32){(uint32) bits}, sizeof(single));
	memcpy(&wide, &bits, sizeof(wide));
	return is_single ? single : wide;
}

static bool
has_room(AvroReading *reading, const StringInfoData *json, size_t length)
{
	return !(reading->in.failed |= json->len + LONGEST_ESCAPE * length > reading->most_json);
}

static void
print_label(AvroReading *reading, Bytes name, StringInfo json)
{
	if (!json || !has_room(reading, json, name.length))
		return;
	jackson_append_string(json, name);
	PACK_LITERAL(json, ":");
}

/* Each value in a container is followed by a comma, and the last of those gives way to this. */
static void
print_end(StringInfo json, char bracket)
{
	if (!json)
		return;
	json->len -= json->data[json->len - 1] == ',';
	appendStringInfoCharMacro(json, bracket);
}

static void print_value(AvroReading *reading, const WireSchema *schema, int depth, StringInfo json);

static void
print_items(AvroReading *reading, const WireSchema *schema, int depth, StringInfo json)
{
	bool is_map = schema->type == CONNECT_MAP;

	if (json)
		appendStringInfoCharMacro(json, is_map ? '{' : '[');
	for (int64 count; !reading->in.failed && (count = read_long(&reading->in)) != 0;)
	{
		/* A negative count is followed by the size of its block. */
		if (count < 0)
			read_long(&reading->in);
		for (; count != 0 && !reading->in.failed; count += count < 0 ? 1 : -1)
		{
			if (is_map)
				print_label(reading, read_bytes(&reading->in), json);
			print_value(reading, schema->members[0].schema, depth + 1, json);
			if (json)
				PACK_LITERAL(json, ",");
		}
	}
	print_end(json, is_map ? '}' : ']');
}

static void
print_record(AvroReading *reading, const WireSchema *schema, int depth, StringInfo json)
{
	if (json)
		PACK_LITERAL(json, "{");
	for (int i = 0; i < schema->count && !reading->in.failed; i++)
	{
		StringInfo wanted = schema->members[i].is_skipped ? NULL : json;

		print_label(reading, schema->members[i].name, wanted);
		print_value(reading, schema->members[i].schema, depth + 1, wanted);
		if (wanted)
			PACK_LITERAL(json, ",");
	}
	print_end(json, '}');
}

/* Without `json` it only passes over the value. */
static void
print_value(AvroReading *reading, const WireSchema *schema, int depth, StringInfo json)
{
	Unpacker *in = &reading->in;
	ConnectValue value;
	size_t length = 0;

	if (schema->is_union)
	{
		uint64 branch = (uint64) read_long(in);

		if ((in->failed |= branch >= (uint64) schema->count))
			return;
		schema = schema->members[branch].schema;
	}
	if ((in->failed |= depth > MOST_DEPTH || --reading->steps_left < 0))
		return;
	switch (value.type = schema->type)
	{
		case CONNECT_STRUCT:
			print_record(reading, schema, depth, json);
			return;
		case CONNECT_ARRAY:
		case CONNECT_MAP:
			print_items(reading, schema, depth, json);
			return;
		case CONNECT_BOOLEAN:
			value.integer = unpack_uint8(in);
			break;
		case CONNECT_INT64:
			value.integer = read_long(in);
			break;
		case CONNECT_FLOAT:
		case CONNECT_DOUBLE:
			value.real = read_real(in, schema->type == CONNECT_FLOAT);
			break;
		case CONNECT_STRING:
		case CONNECT_BYTES:
			length = (value.bytes = read_bytes(in)).length;
			break;
		default:
			break;
	}
	if (json && has_room(reading, json, length))
		connect_json_value(json, NULL, &value);
}

bool
wire_schema_print_avro(const WireSchema *schema, Bytes avro, StringInfo json)
{
	AvroReading reading = {
		unpacker_of(avro), LEAST_STEPS + STEPS_PER_BYTE * (int64) avro.length,
		Min(json->len + JSON_BYTES_PER_BYTE * (avro.length + LEAST_STEPS), MOST_JSON_BYTES)};

	print_value(&reading, schema, 0, json);
	return !reading.in.failed && reading.in.left == 0;
}
