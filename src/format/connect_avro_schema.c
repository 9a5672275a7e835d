/*
 * An Avro schema cannot say all that a Connect schema does, so the rest goes into properties named
 * connect.*, from which Confluent's converter rebuilds the Connect schema for a sink.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "format/connect_avro_schema.h"
#include "format/connect_json.h"
#include "format/jackson.h"

#define PAIR_NAME "io.confluent.connect.avro.MapEntry"
#define DEFAULT_PRECISION 64

typedef struct Printer
{
	StringInfoData out;
	List *defined; /* the names of records */
} Printer;

static void print_type(Printer *printer, const ConnectSchema *schema, const char *space);

/*
 * `others` is what may stand in it besides letters and digits. No part between dots may begin with
 * a digit, or be empty, as it would be for a table named "a..b".
 */
static char *
legal_name(const char *name, const char *others)
{
	StringInfoData legal;

	initStringInfo(&legal);
	for (const char *at = name; *at; at++)
	{
		if ((isdigit((unsigned char) *at) || strchr(others, *at)) &&
			(legal.len == 0 || legal.data[legal.len - 1] == '.'))
			appendStringInfoChar(&legal, '_');
		if ((*at & 0xC0) != 0x80)
			appendStringInfoChar(&legal, !IS_HIGHBIT_SET(*at) && (isalnum((unsigned char) *at) ||
																  strchr(others, *at))
											 ? *at
											 : '_');
	}
	return legal.data;
}

/*
 * The columns "a b" and "a-b" would both be a_b, so each gets a hash of its own name added. A
 * running number would not do: after a column is dropped, the number would name another one.
 */
static const char *
field_name(const List *legal_names, int at, const char *name)
{
	const char *legal = list_nth(legal_names, at);

	for (int i = 0; strcmp(legal, name) != 0 && i < list_length(legal_names); i++)
		if (i != at && strcmp(list_nth(legal_names, i), legal) == 0)
			return psprintf("%s_%08x", legal,
							hash_bytes((const unsigned char *) name, (int) strlen(name)));
	return legal;
}

/* Avro spells a default of bytes as a string with a code point for each byte. */
static void
print_default(StringInfo out, const char *name, const ConnectSchema *schema)
{
	const ConnectValue *value = &schema->default_value;

	if (!connect_has_default(schema))
		return;
	appendStringInfo(out, ",\"%s\":", name);
	if (value->type != CONNECT_BYTES)
	{
		connect_json_value(out, schema, value);
		return;
	}
	appendStringInfoChar(out, '"');
	for (size_t i = 0; i < value->bytes.length; i++)
		appendStringInfo(out, "\\u%04X", (unsigned char) value->bytes.data[i]);
	appendStringInfoChar(out, '"');
}

static void
print_fields(Printer *printer, const ConnectSchema *schema, const char *space)
{
	StringInfo out = &printer->out;
	List *names = NIL;

	foreach_ptr(const ConnectSchema, member, schema->members)
		names = lappend(names, legal_name(member->field, ""));
	appendStringInfoString(out, ",\"fields\":[");
	for (int i = 0; i < list_length(names); i++)
	{
		const ConnectSchema *field = list_nth(schema->members, i);

		appendStringInfo(out, "%s{\"name\":\"%s\",\"type\":", i ? "," : "",
						 field_name(names, i, field->field));
		print_type(printer, field, space);
		print_default(out, "default", field);
		if (field->optional && !connect_has_default(field))
			appendStringInfoString(out, ",\"default\":null");
		appendStringInfoChar(out, '}');
	}
	appendStringInfoChar(out, ']');
}

static const char *
parameter_of(const ConnectSchema *schema, const char *name)
{
	for (int i = 0; i < list_length(schema->parameters); i += 2)
		if (strcmp(list_nth(schema->parameters, i), name) == 0)
			return list_nth(schema->parameters, i + 1);
	return NULL;
}

static const char *
logical_type_of(const ConnectSchema *schema)
{
	static const char *const names[][2] = {{CONNECT_LOGICAL "Decimal", "decimal"},
										   {CONNECT_LOGICAL "Date", "date"},
										   {CONNECT_LOGICAL "Time", "time-millis"},
										   {CONNECT_LOGICAL "Timestamp", "timestamp-millis"}};

	for (size_t i = 0; schema->name && i < lengthof(names); i++)
		if (strcmp(schema->name, names[i][0]) == 0)
			return names[i][1];
	return NULL;
}

static void
print_properties(StringInfo out, const ConnectSchema *schema)
{
	const char *logical = logical_type_of(schema);
	const char *precision = parameter_of(schema, "connect.decimal.precision");

	if (logical && schema->type == CONNECT_BYTES)
		appendStringInfo(out, ",\"scale\":%s,\"precision\":%d", parameter_of(schema, "scale"),
						 precision ? atoi(precision) : DEFAULT_PRECISION);
	jackson_append_member(out, "connect.doc", schema->doc);
	if (schema->version)
		appendStringInfo(out, ",\"connect.version\":%d", schema->version);
	if (schema->parameters)
	{
		appendStringInfoString(out, ",\"connect.parameters\":{");
		for (int i = 0; i < list_length(schema->parameters); i += 2)
			jackson_append_member(out, list_nth(schema->parameters, i),
								  list_nth(schema->parameters, i + 1));
		appendStringInfoChar(out, '}');
	}
	print_default(out, "connect.default", schema);
	jackson_append_member(out, "connect.name", schema->name ? legal_name(schema->name, ".") : NULL);
	jackson_append_member(out, "connect.type", schema->type == CONNECT_INT16 ? "int16" : NULL);
	jackson_append_member(out, "logicalType", logical);
}

/* A name within its namespace is written short, and a record is defined where it is first used. */
static void
print_record(Printer *printer, const ConnectSchema *schema, const char *space, bool is_pair)
{
	StringInfo out = &printer->out;
	char *whole = legal_name(schema->name, ".");
	const char *name = strrchr(whole, '.') + 1, *own_space = pnstrdup(whole, name - 1 - whole);
	bool is_near = strcmp(own_space, space) == 0;

	if (names_find(printer->defined, whole) >= 0)
	{
		appendStringInfo(out, "\"%s\"", is_near ? name : whole);
		return;
	}
	printer->defined = lappend(printer->defined, whole);
	appendStringInfo(out, "{\"type\":\"record\",\"name\":\"%s\"", name);
	jackson_append_member(out, "namespace", is_near ? NULL : own_space);
	print_fields(printer, schema, own_space);
	if (!is_pair)
		print_properties(out, schema);
	appendStringInfoChar(out, '}');
}

static void
print_items(Printer *printer, const ConnectSchema *schema, const char *space, bool has_pairs)
{
	ConnectSchema *pair;

	appendStringInfo(&printer->out,
					 ",\"%s\":", schema->type == CONNECT_MAP && !has_pairs ? "values" : "items");
	if (!has_pairs)
	{
		print_type(printer, llast(schema->members), space);
		return;
	}
	pair = connect_named(CONNECT_STRUCT, PAIR_NAME);
	connect_field(pair, "key", linitial(schema->members));
	connect_field(pair, "value", lsecond(schema->members));
	print_record(printer, pair, space, true);
}

static void
print_required(Printer *printer, const ConnectSchema *schema, const char *space)
{
	static const char *const names[] = {"null",	  "boolean", "int",	  "int",   "long", "float",
										"double", "string",	 "bytes", "array", "map"};
	StringInfo out = &printer->out;
	bool has_pairs = schema->type == CONNECT_MAP &&
					 ((const ConnectSchema *) linitial(schema->members))->type != CONNECT_STRING;
	int start = out->len, bare;

	if (schema->type == CONNECT_STRUCT)
	{
		print_record(printer, schema, space, false);
		return;
	}
	appendStringInfo(out, "{\"type\":\"%s\"", names[has_pairs ? CONNECT_ARRAY : schema->type]);
	bare = out->len;
	if (schema->members)
		print_items(printer, schema, space, has_pairs);
	print_properties(out, schema);
	if (out->len > bare)
		appendStringInfoChar(out, '}');
	else
	{
		out->len = start;
		appendStringInfo(out, "\"%s\"", names[schema->type]);
	}
}

/* A default must be of a union's first branch. */
static void
print_type(Printer *printer, const ConnectSchema *schema, const char *space)
{
	bool has_default = connect_has_default(schema);

	if (schema->optional)
		appendStringInfoString(&printer->out, has_default ? "[" : "[\"null\",");
	print_required(printer, schema, space);
	if (schema->optional)
		appendStringInfoString(&printer->out, has_default ? ",\"null\"]" : "]");
}

char *
connect_avro_schema(const ConnectSchema *schema)
{
	Printer printer = {.defined = NIL};

	initStringInfo(&printer.out);
	print_type(&printer, schema, "");
	return printer.out.data;
}
