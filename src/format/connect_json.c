/*
 * One walk over a value writes both JSON and a header's text. In a header, a decimal is its digits,
 * Connect's own types of time are ISO text, NaN has no quotes, and a string escapes only quotes and
 * backslashes.
 *
 * append_value() runs for each value, so what it calls is kept out of it: it then saves no
 * registers.
 */
#include "postgres.h"

#include <math.h>
#include <time.h>

#include "format/connect_json.h"
#include "format/digits.h"
#include "format/effort.h"
#include "format/jackson.h"
#include "format/java.h"
#include "server/base64.h"
#include "server/packing.h"

#define MS_PER_DAY INT64CONST(86400000)

static inline void
append_integer(StringInfo out, int64 integer)
{
	char *room = pack_reserve(out, DIGITS_ROOM);

	out->len += (int) (digits_print(room, integer) - room);
}

static pg_noinline void
append_base64(StringInfo out, Bytes bytes)
{
	size_t length = base64_length(bytes.length);

	PACK_LITERAL(out, "\"");
	base64_encode(bytes, pack_reserve(out, length));
	out->len += (int) length;
	PACK_LITERAL(out, "\"");
}

static pg_noinline void
append_real(StringInfo out, const ConnectValue *value, bool in_header)
{
	bool quoted = !in_header && !isfinite(value->real);

	effort_spend(sizeof(double));
	if (quoted)
		PACK_LITERAL(out, "\"");
	out->len += java_print_real(value->real, value->type == CONNECT_FLOAT,
								pack_reserve(out, JAVA_REAL_SIZE));
	if (quoted)
		PACK_LITERAL(out, "\"");
}

static pg_noinline void
append_header_string(StringInfo out, Bytes text)
{
	PACK_LITERAL(out, "\"");
	for (size_t i = 0; i < text.length; i++)
	{
		if (text.data[i] == '"' || text.data[i] == '\\')
			PACK_LITERAL(out, "\\");
		pack_raw(out, (Bytes){&text.data[i], 1});
	}
	PACK_LITERAL(out, "\"");
}

/*
 * Connect's Date, Time and Timestamp are all a java.util.Date, so it guesses from the value: under
 * a day is a time, whole days are a date, and anything else is both.
 */
static pg_noinline void
append_header_date(StringInfo out, const ConnectSchema *schema, int64 number)
{
	int64 ms = strcmp(schema->name, CONNECT_LOGICAL "Date") == 0 ? number * MS_PER_DAY : number;
	int fraction = (int) ((ms % 1000 + 1000) % 1000);
	time_t seconds = (time_t) (ms / 1000 - (ms % 1000 < 0));
	struct tm parts = {0};

	gmtime_r(&seconds, &parts);
	if (ms >= MS_PER_DAY)
		appendStringInfo(out, "%04d-%02d-%02d", parts.tm_year + 1900, parts.tm_mon + 1,
						 parts.tm_mday);
	if (ms < MS_PER_DAY || ms % MS_PER_DAY != 0)
		appendStringInfo(out, "%s%02d:%02d:%02d.%03dZ", ms < MS_PER_DAY ? "" : "T", parts.tm_hour,
						 parts.tm_min, parts.tm_sec, fraction);
}

static void append_value(StringInfo out, const ConnectSchema *schema, const ConnectValue *value,
						 bool in_header);

static pg_noinline void
append_struct(StringInfo out, const ConnectSchema *schema, const ConnectValue *value,
			  bool in_header)
{
	int start = out->len;

	Assert(value->count == list_length(schema->members));
	if (value->count == 0)
		PACK_LITERAL(out, ",");
	for (int i = 0; i < value->count; i++)
	{
		const ConnectSchema *field = list_nth(schema->members, i);

		if (in_header)
		{
			PACK_LITERAL(out, ",");
			append_header_string(out, bytes_of(field->field));
			PACK_LITERAL(out, ":");
		}
		else
			pack_raw(out, field->label);
		append_value(out, field, &value->items[i], in_header);
	}
	out->data[start] = '{'; /* in place of the first label's comma */
	PACK_LITERAL(out, "}");
}

/* Only a map whose keys are strings is an object. Any other is an array of pairs. */
static pg_noinline void
append_map(StringInfo out, const ConnectSchema *schema, const ConnectValue *value, bool in_header)
{
	bool pairs = ((const ConnectSchema *) linitial(schema->members))->type != CONNECT_STRING;

	pack_raw(out, bytes_of(pairs ? "[" : "{"));
	for (int i = 0; i < value->count; i += 2)
	{
		pack_raw(out, bytes_of(i ? (pairs ? ",[" : ",") : (pairs ? "[" : "")));
		append_value(out, linitial(schema->members), &value->items[i], in_header);
		pack_raw(out, bytes_of(pairs ? "," : ":"));
		append_value(out, lsecond(schema->members), &value->items[i + 1], in_header);
		pack_raw(out, bytes_of(pairs ? "]" : ""));
	}
	pack_raw(out, bytes_of(pairs ? "]" : "}"));
}

static pg_noinline void
append_array(StringInfo out, const ConnectSchema *schema, const ConnectValue *value, bool in_header)
{
	PACK_LITERAL(out, "[");
	for (int i = 0; i < value->count; i++)
	{
		const ConnectValue *item = &value->items[i];

		if (i > 0)
			PACK_LITERAL(out, ",");
		/* An array of several dimensions has the schema of one. */
		append_value(out, item->type == CONNECT_ARRAY ? schema : linitial(schema->members), item,
					 in_header);
	}
	PACK_LITERAL(out, "]");
}

static void
append_value(StringInfo out, const ConnectSchema *schema, const ConnectValue *value, bool in_header)
{
	switch (value->type)
	{
		case CONNECT_NULL:
			PACK_LITERAL(out, "null");
			break;
		case CONNECT_BOOLEAN:
			if (value->integer)
				PACK_LITERAL(out, "true");
			else
				PACK_LITERAL(out, "false");
			break;
		case CONNECT_INT16:
		case CONNECT_INT32:
		case CONNECT_INT64:
			if (in_header && schema->name &&
				strncmp(schema->name, CONNECT_LOGICAL, strlen(CONNECT_LOGICAL)) == 0)
				append_header_date(out, schema, value->integer);
			else
				append_integer(out, value->integer);
			break;
		case CONNECT_FLOAT:
		case CONNECT_DOUBLE:
			append_real(out, value, in_header);
			break;
		case CONNECT_STRING:
			(in_header ? append_header_string : jackson_append_string)(out, value->bytes);
			break;
		case CONNECT_BYTES:
			if (in_header && value->digits)
				pack_raw(out, (Bytes){value->digits, (size_t) value->count});
			else
				append_base64(out, value->bytes);
			break;
		case CONNECT_ARRAY:
			append_array(out, schema, value, in_header);
			break;
		case CONNECT_MAP:
			append_map(out, schema, value, in_header);
			break;
		case CONNECT_STRUCT:
			append_struct(out, schema, value, in_header);
			break;
		case CONNECT_BLANK:
			*value->blank = (ConnectBlank){schema, .place = out->len};
			break;
	}
}

void
connect_json_value(StringInfo out, const ConnectSchema *schema, const ConnectValue *value)
{
	append_value(out, schema, value, false);
}

void
connect_json_header(StringInfo out, const ConnectSchema *schema, const ConnectValue *value)
{
	append_value(out, schema, value, true);
}

static void
append_members(StringInfo out, const ConnectSchema *schema)
{
	if (schema->type == CONNECT_STRUCT)
		PACK_LITERAL(out, ",\"fields\":[");
	for (int i = 0; i < list_length(schema->members); i++)
	{
		if (schema->type == CONNECT_STRUCT)
			pack_raw(out, bytes_of(i ? "," : ""));
		else
			appendStringInfo(out, ",\"%s\":",
							 schema->type == CONNECT_ARRAY ? "items"
							 : i						   ? "values"
														   : "keys");
		connect_json_schema(out, list_nth(schema->members, i));
	}
	if (schema->type == CONNECT_STRUCT)
		PACK_LITERAL(out, "]");
}

void
connect_json_schema(StringInfo out, const ConnectSchema *schema)
{
	static const char *const names[] = {"null",	  "boolean", "int16", "int32", "int64", "float",
										"double", "string",	 "bytes", "array", "map",	"struct"};

	appendStringInfo(out, "{\"type\":\"%s\"", names[schema->type]);
	append_members(out, schema);
	appendStringInfo(out, ",\"optional\":%s", schema->optional ? "true" : "false");
	jackson_append_member(out, "name", schema->name);
	if (schema->version)
		appendStringInfo(out, ",\"version\":%d", schema->version);
	jackson_append_member(out, "doc", schema->doc);
	if (schema->parameters)
	{
		PACK_LITERAL(out, ",\"parameters\":{");
		for (int i = 0; i < list_length(schema->parameters); i += 2)
			jackson_append_member(out, list_nth(schema->parameters, i),
								  list_nth(schema->parameters, i + 1));
		PACK_LITERAL(out, "}");
	}
	if (connect_has_default(schema))
	{
		PACK_LITERAL(out, ",\"default\":");
		append_value(out, schema, &schema->default_value, false);
	}
	jackson_append_member(out, "field", schema->field);
	PACK_LITERAL(out, "}");
}
