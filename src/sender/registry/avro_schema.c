/*
 * Parses a schema's JSON. The text comes from the network, so its depth and its number of names are
 * bounded. All that a schema allocates is freed with it.
 */
#include <stdarg.h>
#include <stdio.h>

#include <jansson.h>

#include "sender/registry/avro_schema.h"

#define MOST_NAMED 10000
#define MOST_FIXED_BYTES (1024 * 1024)
#define MOST_DEPTH 200

const char *const avro_kind_names[] = {"null",	 "boolean", "int",	  "long",	"float",
									   "double", "bytes",	"string", "record", "enum",
									   "fixed",	 "array",	"map",	  "union"};

typedef struct Reader
{
	AvroSchema *schema;
	int depth;
	char *problem;
	size_t size;
} Reader;

static const AvroType *read_type(Reader *reader, const json_t *json, const char *space);

static __attribute__((format(printf, 2, 3))) void *
refuse(const Reader *reader, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reader->problem, reader->size, format, arguments);
	va_end(arguments);
	return NULL;
}

static const char *
text_in(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

/* -1 unless it is a whole number from 0 to `most`. */
static int
number_in(const json_t *object, const char *name, int most)
{
	const json_t *value = json_object_get(object, name);

	return json_is_integer(value) && json_integer_value(value) >= 0 &&
				   json_integer_value(value) <= most
			   ? (int) json_integer_value(value)
			   : -1;
}

static AvroType *
new_type(const Reader *reader, AvroKind kind, size_t count)
{
	Scratch *memory = &reader->schema->memory;
	AvroType *type =
		scratch_keep(memory, memory_zeroed(1, sizeof(AvroType) + count * sizeof(AvroMember)));

	*type = (AvroType){kind, .name = avro_kind_names[kind], .count = count,
					   .members = (AvroMember *) (type + 1)};
	return type;
}

static const char *
full_name(const Reader *reader, const char *name, const char *space)
{
	bool is_whole = strchr(name, '.') || !space[0];

	return SCRATCH_FORMAT(&reader->schema->memory, "%s%s%s", is_whole ? "" : space,
						  is_whole ? "" : ".", name);
}

static const AvroType *
find_named(const AvroSchema *schema, const char *name)
{
	for (size_t i = schema->named_count; i-- > 0;)
		if (strcmp(schema->named[i]->name, name) == 0)
			return schema->named[i];
	return NULL;
}

static int
kind_of(const char *name)
{
	for (int kind = AVRO_NULL; kind < AVRO_UNION; kind++)
		if (strcmp(name, avro_kind_names[kind]) == 0)
			return kind;
	return strcmp(name, "error") == 0 ? AVRO_RECORD : -1;
}

static const AvroType *
read_name(const Reader *reader, const char *name, const char *space)
{
	int kind = kind_of(name);
	const AvroType *type;

	if (kind >= 0 && kind <= AVRO_STRING)
		return new_type(reader, kind, 0);
	if ((type = find_named(reader->schema, full_name(reader, name, space))) ||
		(type = find_named(reader->schema, name)))
		return type;
	return refuse(reader, "type \"%.100s\" is not defined", name);
}

/*
 * Reads the logical type. One that is unknown or invalid is passed over, as Avro's specification
 * asks.
 */
static void
read_logical(AvroType *type, const json_t *json)
{
	static const struct
	{
		const char *name;
		AvroKind kind;
		AvroLogical logical;
		int scale;
	} times[] = {{"date", AVRO_INT, LOGICAL_DATE, 0},
				 {"time-millis", AVRO_INT, LOGICAL_TIME, 3},
				 {"time-micros", AVRO_LONG, LOGICAL_TIME, 6},
				 {"timestamp-millis", AVRO_LONG, LOGICAL_TIMESTAMP, 3},
				 {"timestamp-micros", AVRO_LONG, LOGICAL_TIMESTAMP, 6},
				 {"timestamp-nanos", AVRO_LONG, LOGICAL_TIMESTAMP, 9},
				 {"local-timestamp-millis", AVRO_LONG, LOGICAL_LOCAL_TIMESTAMP, 3},
				 {"local-timestamp-micros", AVRO_LONG, LOGICAL_LOCAL_TIMESTAMP, 6},
				 {"local-timestamp-nanos", AVRO_LONG, LOGICAL_LOCAL_TIMESTAMP, 9}};
	const char *name = text_in(json, "logicalType");

	type->is_uuid = name && strcmp(name, "uuid") == 0 &&
					(type->kind == AVRO_STRING || (type->kind == AVRO_FIXED && type->size == 16));
	for (size_t i = 0; name && i < COUNT_OF(times); i++)
		if (type->kind == times[i].kind && strcmp(name, times[i].name) == 0)
		{
			type->logical = times[i].logical;
			type->scale = times[i].scale;
		}
	if (!name || strcmp(name, "decimal") != 0 ||
		(type->kind != AVRO_BYTES && type->kind != AVRO_FIXED))
		return;
	type->precision = number_in(json, "precision", 1000000);
	type->scale = json_object_get(json, "scale") ? number_in(json, "scale", type->precision) : 0;
	if (type->precision > 0 && type->scale >= 0)
		type->logical = LOGICAL_DECIMAL;
}

/*
 * Parses a field's default. Its nodes are copied to memory of their exact size, since each topic
 * keeps its schema.
 */
static const JsonNode *
read_default(Scratch *memory, const json_t *json)
{
	char *text = memory_checked(json_dumps(json, JSON_ENCODE_ANY));
	size_t size = strlen(text) + 1;
	JsonTree tree = {.text = memory_zeroed(size, 1), .text_capacity = size};
	JsonNode *nodes = NULL;

	if (!json_tree_read(&tree, bytes_of(text)))
		nodes = memcpy(scratch_keep(memory, memory_zeroed(tree.count, sizeof(JsonNode))),
					   tree.nodes, tree.count * sizeof(JsonNode));
	scratch_keep(memory, tree.text);
	free(tree.nodes);
	free(text);
	return nodes;
}

static bool
read_member(Reader *reader, AvroType *type, AvroMember *member, const json_t *json)
{
	Scratch *memory = &reader->schema->memory;
	const char *name = type->kind == AVRO_ENUM ? json_string_value(json) : text_in(json, "name");
	const char *dot = strrchr(type->name, '.');

	if (!name)
		return refuse(reader, "a member of \"%.100s\" has no name", type->name);
	member->name = bytes_of(SCRATCH_FORMAT(memory, "%s", name));
	if (type->kind == AVRO_ENUM)
		return true;
	if ((member->has_default = json_object_get(json, "default") != NULL))
		member->default_value = read_default(memory, json_object_get(json, "default"));
	member->type =
		read_type(reader, json_object_get(json, "type"),
				  SCRATCH_FORMAT(memory, "%.*s", dot ? (int) (dot - type->name) : 0, type->name));
	return member->type != NULL;
}

static AvroType *
read_named(Reader *reader, const json_t *json, AvroKind kind, const char *space)
{
	AvroSchema *schema = reader->schema;
	const json_t *members = json_object_get(json, kind == AVRO_ENUM ? "symbols" : "fields");
	AvroType *type = new_type(reader, kind, kind == AVRO_FIXED ? 0 : json_array_size(members));

	type->size = number_in(json, "size", MOST_FIXED_BYTES);
	if (!text_in(json, "name") || (kind == AVRO_FIXED ? type->size < 0 : !json_is_array(members)))
		return refuse(reader, "a type of kind %s is incomplete", type->name);
	if (schema->named_count == MOST_NAMED)
		return refuse(reader, "it has more than %d named types", MOST_NAMED);
	type->name = full_name(reader, text_in(json, "name"),
						   text_in(json, "namespace") ? text_in(json, "namespace") : space);
	schema->named =
		memory_checked(realloc(schema->named, sizeof(type) * (schema->named_count + 1)));
	schema->named[schema->named_count++] = type;
	for (size_t i = 0; i < type->count; i++)
		if (!read_member(reader, type, &type->members[i], json_array_get(members, i)))
			return NULL;
	return type;
}

static const AvroType *
read_union(Reader *reader, const json_t *json, const char *space)
{
	AvroType *type = new_type(reader, AVRO_UNION, json_array_size(json));

	for (size_t i = 0; i < type->count; i++)
		if (!(type->members[i].type = read_type(reader, json_array_get(json, i), space)))
			return NULL;
		else if (type->members[i].type->kind == AVRO_UNION)
			return refuse(reader, "a union has a union as a branch");
	return type;
}

static const AvroType *
read_object(Reader *reader, const json_t *json, const char *space)
{
	int kind = text_in(json, "type") ? kind_of(text_in(json, "type")) : -1;
	AvroType *type;

	if (kind < 0)
		return read_type(reader, json_object_get(json, "type"), space);
	if (kind == AVRO_ARRAY || kind == AVRO_MAP)
	{
		type = new_type(reader, kind, 1);
		type->members[0].type =
			read_type(reader, json_object_get(json, kind == AVRO_MAP ? "values" : "items"), space);
		return type->members[0].type ? type : NULL;
	}
	type = kind <= AVRO_STRING ? new_type(reader, kind, 0) : read_named(reader, json, kind, space);
	if (type)
		read_logical(type, json);
	return type;
}

static const AvroType *
read_type(Reader *reader, const json_t *json, const char *space)
{
	const AvroType *type;

	if (++reader->depth > MOST_DEPTH)
		type = refuse(reader, "it is nested more than %d deep", MOST_DEPTH);
	else if (json_is_string(json))
		type = read_name(reader, json_string_value(json), space);
	else if (json_is_array(json))
		type = read_union(reader, json, space);
	else
		type = json_is_object(json) ? read_object(reader, json, space)
									: refuse(reader, "a type is missing");
	reader->depth--;
	return type;
}

AvroSchema *
avro_schema_create(void)
{
	return memory_zeroed(1, sizeof(AvroSchema));
}

bool
avro_schema_add(AvroSchema *schema, const char *text, char *problem, size_t size)
{
	Reader reader = {schema, 0, problem, size};
	json_error_t error;
	json_t *json = json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);

	schema->root = json ? read_type(&reader, json, "") : refuse(&reader, "%s", error.text);
	json_decref(json);
	return schema->root != NULL;
}
