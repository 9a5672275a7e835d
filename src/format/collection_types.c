/*
 * Arrays, hstore, and the vectors of pgvector.
 */
#include "postgres.h"

#include "common/json_scan.h"
#include "format/cursor.h"
#include "format/effort.h"
#include "format/field_type.h"
#include "format/jackson.h"
#include "format/java.h"
#include "server/value.h"

#define MOST_DIMENSIONS 6
#define HASH_MAP_CAPACITY 16

/* The items of a container whose size is not known beforehand. */
typedef struct Items
{
	ConnectValue *items;
	int count;
	int room;
} Items;

static ConnectValue *
add_item(Items *list)
{
	if (list->room == 0)
		list->items = palloc(sizeof(ConnectValue) * (list->room = 4));
	else if (list->count == list->room)
		list->items = repalloc(list->items, sizeof(ConnectValue) * (list->room *= 2));
	list->items[list->count] = connect_null();
	return &list->items[list->count++];
}

static ConnectValue
container_of(ConnectType type, const Items *list)
{
	return (ConnectValue){type, list->count, .items = list->items};
}

static Bytes
read_element(Cursor *in, char delimiter)
{
	Bytes text = {in->at, 0};

	if (cursor_peek(in) == '"')
		return cursor_quoted(in);
	for (; cursor_peek(in) && *in->at != delimiter && *in->at != '}'; in->at++)
		text.length++;
	return JSON_IS(text, "NULL") ? NULL_BYTES : text;
}

static const char *
convert_element(const FieldType *array, Bytes text, ConnectValue *value)
{
	const FieldType *element = array->element;

	if (!text.data)
		return array->has_schema && element->has_strict_array
				   ? "has a NULL in an array whose schema allows none"
				   : NULL;
	if (element->is_raw && text.length < 2)
		return MALFORMED_VALUE;
	if (element->is_raw)
		text = value_from_hex(
			(Bytes){memcpy(palloc(text.length), text.data + 2, text.length - 2), text.length - 2});
	effort_spend(text.length);
	return element->convert(element, text, value);
}

static const char *
read_array(const FieldType *type, Cursor *in, int depth, ConnectValue *value)
{
	const char delimiter[] = {type->element->delimiter ? type->element->delimiter : ',', '\0'};
	const char *problem = NULL;
	Items list = {0};

	if (depth > 1 && type->has_schema)
		return "has an array of several dimensions, which its schema cannot describe";
	cursor_expect(in, "{");
	in->failed |= depth > MOST_DIMENSIONS;
	while (!problem && !in->failed && !cursor_take(in, "}"))
	{
		if (list.count > 0)
			cursor_expect(in, delimiter);
		if ((problem = effort_add_items(1)))
			return problem;
		problem = cursor_peek(in) == '{'
					  ? read_array(type, in, depth + 1, add_item(&list))
					  : convert_element(type, read_element(in, delimiter[0]), add_item(&list));
	}
	*value = container_of(CONNECT_ARRAY, &list);
	return problem;
}

static const char *
to_array(const FieldType *type, Bytes text, ConnectValue *value)
{
	Cursor in = cursor_of(text);
	const char *problem;

	/* Bounds that do not begin at 1 stand before it: [0:1]={a,b}. */
	while (cursor_peek(&in) && *in.at != '{')
		in.at++;
	problem = read_array(type, &in, 1, value);
	return problem ? problem : cursor_finished(&in) ? NULL : MALFORMED_VALUE;
}

FieldType
collection_types_array(FieldType *element)
{
	element->schema->optional = !element->has_strict_array;
	return (FieldType){connect_member(connect_schema(CONNECT_ARRAY), element->schema), to_array,
					   .zero = "{}", .element = element};
}

/* From "a"=>"1", "b"=>NULL to a string that holds a JSON object. */
static const char *
to_hstore(const FieldType *type, Bytes text, ConnectValue *value)
{
	Cursor in = cursor_of(text);
	const char *problem;
	StringInfoData json;
	Items list = {0};

	while (cursor_peek(&in))
	{
		if (list.count > 0)
			cursor_expect(&in, ", ");
		if ((problem = effort_add_items(1)))
			return problem;
		*add_item(&list) = connect_string(cursor_quoted(&in));
		cursor_expect(&in, "=>");
		*add_item(&list) =
			cursor_take(&in, "NULL") ? connect_null() : connect_string(cursor_quoted(&in));
	}
	if (list.count > 0)
		java_order_map(list.items, list.count / 2, HASH_MAP_CAPACITY);

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	for (int i = 0; i < list.count; i++)
	{
		appendStringInfoString(&json, i == 0 ? "" : i % 2 ? ":" : ",");
		if (list.items[i].type == CONNECT_NULL)
			appendStringInfoString(&json, "null");
		else
			jackson_append_inner_string(&json, list.items[i].bytes);
	}
	appendStringInfoChar(&json, '}');
	*value = connect_string((Bytes){pnstrdup(json.data, json.len), (size_t) json.len});
	pfree(json.data);
	return cursor_finished(&in) ? NULL : MALFORMED_VALUE;
}

/* [1,2.5] */
static const char *
to_vector(const FieldType *type, Bytes text, ConnectValue *value)
{
	Cursor in = cursor_of(text);
	const char *problem;
	Items list = {0};

	for (cursor_expect(&in, "["); !in.failed && !cursor_take(&in, "]");)
	{
		if ((problem = effort_add_items(1)))
			return problem;
		cursor_expect(&in, list.count > 0 ? "," : "");
		*add_item(&list) =
			(ConnectValue){type->variant, .real = cursor_real(&in, type->variant == CONNECT_FLOAT)};
	}
	*value = container_of(CONNECT_ARRAY, &list);
	return cursor_finished(&in) ? NULL : MALFORMED_VALUE;
}

/* {1:2.5,4:1}/5 */
static const char *
to_sparse_vector(const FieldType *type, Bytes text, ConnectValue *value)
{
	ConnectValue *parts = connect_contain(value, CONNECT_STRUCT, 2);
	Cursor in = cursor_of(text);
	const char *problem;
	Items list = {0};

	for (cursor_expect(&in, "{"); !in.failed && !cursor_take(&in, "}/");)
	{
		if ((problem = effort_add_items(1)))
			return problem;
		cursor_expect(&in, list.count > 0 ? "," : "");
		*add_item(&list) = connect_integer(cursor_integer(&in, PG_INT32_MAX));
		cursor_expect(&in, ":");
		*add_item(&list) = connect_double(cursor_real(&in, false));
	}
	if (list.count > 0)
		java_order_map(list.items, list.count / 2, list.count / 2);
	parts[0] = connect_integer(cursor_integer(&in, PG_INT32_MAX));
	parts[1] = container_of(CONNECT_MAP, &list);
	if (!cursor_finished(&in))
		return MALFORMED_VALUE;
	return type->has_schema && parts[0].integer > PG_INT16_MAX ? VALUE_OUT_OF_RANGE : NULL;
}

static FieldType
vector_type(const char *name, ConnectType item)
{
	return (FieldType){connect_member(connect_named(CONNECT_ARRAY, name), connect_schema(item)),
					   to_vector, item, .zero = "[]", .has_strict_array = true};
}

static FieldType
sparse_vector_type(void)
{
	ConnectSchema *schema = connect_named(CONNECT_STRUCT, DEBEZIUM "data.SparseDoubleVector");
	ConnectSchema *map = connect_member(connect_schema(CONNECT_MAP), connect_schema(CONNECT_INT16));

	schema->doc = "Sparse double vector";
	connect_field(schema, "dimensions", connect_schema(CONNECT_INT16));
	connect_field(schema, "vector", connect_member(map, connect_schema(CONNECT_DOUBLE)));
	return (FieldType){schema, to_sparse_vector, .zero = "{}/0", .has_strict_array = true};
}

bool
collection_types_find(FieldType *type, const CaptureField *field, const CaptureOptions *options)
{
	if (strcmp(field->type, "hstore") == 0)
		*type =
			(FieldType){connect_named(CONNECT_STRING, DEBEZIUM "data.Json"), to_hstore, .zero = "",
						.unavailable = "\"" UNAVAILABLE_VALUE "\"=>\"" UNAVAILABLE_VALUE "\""};
	else if (strcmp(field->type, "vector") == 0)
		*type = vector_type(DEBEZIUM "data.DoubleVector", CONNECT_DOUBLE);
	else if (strcmp(field->type, "halfvec") == 0)
		*type = vector_type(DEBEZIUM "data.FloatVector", CONNECT_FLOAT);
	else if (strcmp(field->type, "sparsevec") == 0)
		*type = sparse_vector_type();
	return type->schema != NULL;
}
