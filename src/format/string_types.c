/*
 * The types that are sent as their text, bytea, and bit strings.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "format/field_type.h"
#include "server/base64.h"

static const char *
to_string(const FieldType *type, Bytes text, ConnectValue *value)
{
	*value = connect_string(text);
	return NULL;
}

static const char *
to_binary(const FieldType *type, Bytes raw, ConnectValue *value)
{
	size_t length = type->variant == BINARY_HEX ? 2 * raw.length : base64_length(raw.length);
	char *text;

	if (type->variant == BINARY_BYTES)
	{
		*value = connect_bytes(raw);
		return NULL;
	}
	text = palloc(length);
	if (type->variant == BINARY_HEX)
		hex_encode(raw.data, raw.length, text);
	else
		base64_encode(raw, text);
	for (size_t i = 0; type->variant == BINARY_BASE64_URL_SAFE && i < length; i++)
		text[i] = text[i] == '+' ? '-' : text[i] == '/' ? '_' : text[i];
	*value = connect_string((Bytes){text, length});
	return NULL;
}

/* The last bit is the lowest, and the bytes go up to the highest bit that is set. */
static const char *
to_bits(const FieldType *type, Bytes text, ConnectValue *value)
{
	char *bytes = palloc0(text.length / 8 + 1);
	size_t length = 0;

	for (size_t bit = 0; bit < text.length; bit++)
		if (text.data[text.length - 1 - bit] == '1')
		{
			bytes[bit / 8] = (char) (bytes[bit / 8] | 1 << bit % 8);
			length = bit / 8 + 1;
		}
		else if (text.data[text.length - 1 - bit] != '0')
			return MALFORMED_VALUE;
	*value = type->schema->type == CONNECT_BOOLEAN
				 ? (ConnectValue){CONNECT_BOOLEAN, .integer = length > 0}
				 : connect_bytes((Bytes){bytes, length});
	return NULL;
}

static FieldType
bits_type(int32 length)
{
	ConnectSchema *schema =
		length == 1
			? connect_schema(CONNECT_BOOLEAN)
			: connect_parameter(connect_named(CONNECT_BYTES, DEBEZIUM "data.Bits"), "length",
								psprintf("%d", length < 0 ? PG_INT32_MAX : length));

	return (FieldType){schema, to_bits, .zero = "", .computed_default = "", .has_no_array = true};
}

FieldType
string_types_plain(void)
{
	return (FieldType){connect_schema(CONNECT_STRING), to_string, .zero = ""};
}

static bool
find_text(FieldType *type, const char *name)
{
	/* Any other type is sent as text too, but then its array is one text and not an array. */
	static const char *const plain = " char citext inet cidr macaddr macaddr8 int4range int8range"
									 " numrange tsrange tstzrange daterange ";
	static const struct
	{
		const char *name;
		const char *schema;
		const char *computed_default;
	} others[] = {{"text", NULL, ""},
				  {"varchar", NULL, ""},
				  {"bpchar", NULL, ""},
				  {"uuid", DEBEZIUM "data.Uuid", "00000000-0000-0000-0000-000000000000"},
				  {"json", DEBEZIUM "data.Json", "{}"},
				  {"jsonb", DEBEZIUM "data.Json", "{}"},
				  {"xml", DEBEZIUM "data.Xml", ""},
				  {"ltree", DEBEZIUM "data.Ltree", NULL},
				  {"tsvector", DEBEZIUM "data.Tsvector", NULL}};

	if (strstr(plain, psprintf(" %s ", name)))
		*type = string_types_plain();
	for (size_t i = 0; i < lengthof(others); i++)
		if (strcmp(name, others[i].name) == 0)
		{
			*type = string_types_plain();
			type->computed_default = others[i].computed_default;
			type->has_no_array = strcmp(name, "xml") == 0;
			type->has_strict_array = strcmp(name, "tsvector") == 0;
			if (others[i].schema)
				type->schema = connect_named(CONNECT_STRING, others[i].schema);
		}
	return type->schema != NULL;
}

bool
string_types_find(FieldType *type, const CaptureField *field, const CaptureOptions *options)
{
	if (strcmp(field->type, "bytea") == 0)
		*type = (FieldType){
			connect_schema(options->binary == BINARY_BYTES ? CONNECT_BYTES : CONNECT_STRING),
			to_binary,
			options->binary,
			.zero = "",
			.is_raw = true,
			.unavailable = options->binary == BINARY_BYTES ? UNAVAILABLE_VALUE : NULL};
	else if (strcmp(field->type, "bit") == 0 || strcmp(field->type, "varbit") == 0)
		*type = bits_type(field->typmod);
	else if (field->labels)
		*type = (FieldType){connect_parameter(connect_named(CONNECT_STRING, DEBEZIUM "data.Enum"),
											  "allowed", field->labels),
							to_string, .zero = "", .has_strict_array = true};
	else
		return find_text(type, field->type);
	return true;
}
