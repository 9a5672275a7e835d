/*
 * Booleans, integers, floating point, numeric and money.
 */
#include "postgres.h"

#include "common/json_scan.h"
#include "format/cursor.h"
#include "format/field_type.h"
#include "format/java.h"

#define MONEY_SCALE 2
#define ANY_SCALE PG_INT32_MIN
#define MOST_DIGITS 200000 /* more than a numeric can have */

typedef struct Decimal
{
	bool negative;
	Bytes whole;
	Bytes fraction;
} Decimal;

static const char *
to_boolean(const FieldType *type, Bytes text, ConnectValue *value)
{
	*value =
		(ConnectValue){CONNECT_BOOLEAN, .integer = JSON_IS(text, "true") || JSON_IS(text, "t")};
	return value->integer || JSON_IS(text, "false") || JSON_IS(text, "f") ? NULL : MALFORMED_VALUE;
}

static const char *
to_integer(const FieldType *type, Bytes text, ConnectValue *value)
{
	ConnectType width = type->schema->type;
	Cursor in = cursor_of(text);

	*value = connect_integer(cursor_integer(&in, width == CONNECT_INT16	  ? PG_INT16_MAX
												 : width == CONNECT_INT32 ? PG_INT32_MAX
																		  : PG_INT64_MAX));
	return cursor_finished(&in) ? NULL : MALFORMED_VALUE;
}

static const char *
to_real(const FieldType *type, Bytes text, ConnectValue *value)
{
	Cursor in = cursor_of(text);

	*value = (ConnectValue){type->schema->type,
							.real = cursor_real(&in, type->schema->type == CONNECT_FLOAT)};
	return cursor_finished(&in) ? NULL : MALFORMED_VALUE;
}

static bool
read_decimal(Bytes text, Decimal *decimal)
{
	Cursor in = cursor_of(text);

	decimal->negative = cursor_take(&in, "-");
	decimal->whole = cursor_digits(&in);
	cursor_take(&in, ".");
	decimal->fraction = cursor_digits(&in);
	return cursor_finished(&in) && decimal->whole.length > 0 && text.length < MOST_DIGITS;
}

/* Null if digits would be lost at that scale. */
static Bytes
unscaled(const Decimal *decimal, int scale)
{
	size_t given = decimal->whole.length + decimal->fraction.length;
	size_t wanted = (size_t) Max((int) decimal->whole.length + scale, 0);
	char *digits = memset(palloc(Max(given, wanted)), '0', Max(given, wanted));

	memcpy(digits, decimal->whole.data, decimal->whole.length);
	memcpy(digits + decimal->whole.length, decimal->fraction.data, decimal->fraction.length);
	for (size_t i = wanted; i < given; i++)
		if (digits[i] != '0')
			return NULL_BYTES;
	return java_big_integer((Bytes){digits, wanted}, decimal->negative);
}

static void
to_variable_scale(Decimal decimal, ConnectValue *value)
{
	ConnectValue *parts = connect_contain(value, CONNECT_STRUCT, 2);

	while (decimal.fraction.length > 0 && decimal.fraction.data[decimal.fraction.length - 1] == '0')
		decimal.fraction.length--;
	parts[0] = connect_integer((int64) decimal.fraction.length);
	parts[1] = connect_bytes(unscaled(&decimal, (int) decimal.fraction.length));
}

/* Only a default can have fewer digits than its column's scale. */
static Bytes
padded(Bytes text, const Decimal *decimal, int scale)
{
	int missing = scale == ANY_SCALE ? 0 : scale - (int) decimal->fraction.length;

	if (missing <= 0)
		return text;
	return bytes_of(psprintf("%.*s%s%0*d", (int) text.length, text.data,
							 decimal->fraction.length ? "" : ".", missing, 0));
}

static const char *
to_decimal(const FieldType *type, Bytes text, ConnectValue *value)
{
	const char *special = JSON_IS(text, "NaN")		   ? "NAN"
						  : JSON_IS(text, "Infinity")  ? "POSITIVE_INFINITY"
						  : JSON_IS(text, "-Infinity") ? "NEGATIVE_INFINITY"
													   : NULL;
	Decimal decimal;

	if (type->schema->type == CONNECT_DOUBLE)
		return to_real(type, text, value);
	if (special)
		*value = type->schema->type == CONNECT_STRING ? connect_text(special) : connect_null();
	else if (!read_decimal(text, &decimal))
		return MALFORMED_VALUE;
	else if (type->schema->type == CONNECT_STRING)
		*value = connect_string(padded(text, &decimal, type->variant));
	else if (type->variant == ANY_SCALE)
		to_variable_scale(decimal, value);
	else
	{
		*value = connect_bytes(unscaled(&decimal, type->variant));
		value->digits = pnstrdup(text.data, text.length);
		return value->bytes.data ? NULL : VALUE_OUT_OF_RANGE;
	}
	return NULL;
}

/* It is printed as in the C locale: -$1,234.50. */
static const char *
to_money(const FieldType *type, Bytes text, ConnectValue *value)
{
	char *plain = palloc(text.length);
	size_t length = 0;

	for (size_t i = 0; i < text.length; i++)
		if (text.data[i] != '$' && text.data[i] != ',')
			plain[length++] = text.data[i];
	return to_decimal(type, (Bytes){plain, length}, value);
}

static ConnectSchema *
decimal_schema(DecimalMode mode, int scale)
{
	ConnectSchema *schema;

	if (mode != DECIMAL_PRECISE)
		return connect_schema(mode == DECIMAL_DOUBLE ? CONNECT_DOUBLE : CONNECT_STRING);
	if (scale != ANY_SCALE)
		return connect_parameter(connect_named(CONNECT_BYTES, CONNECT_LOGICAL "Decimal"), "scale",
								 psprintf("%d", scale));
	schema = connect_named(CONNECT_STRUCT, DEBEZIUM "data.VariableScaleDecimal");
	schema->doc = "Variable scaled decimal";
	connect_field(schema, "scale", connect_schema(CONNECT_INT32));
	connect_field(schema, "value", connect_schema(CONNECT_BYTES));
	return schema;
}

/* The modifier has the precision in its upper half, and a signed scale in its lowest 11 bits. */
static FieldType
numeric_type(int32 typmod, DecimalMode mode)
{
	int scale = typmod < VARHDRSZ ? ANY_SCALE : (((typmod - VARHDRSZ) & 0x7FF) ^ 0x400) - 0x400;
	FieldType type = {decimal_schema(mode, scale), to_decimal, scale, .zero = "0",
					  .computed_default = "0.0"};

	if (type.schema->type == CONNECT_BYTES)
		connect_parameter(type.schema, "connect.decimal.precision",
						  psprintf("%d", (typmod - VARHDRSZ) >> 16));
	return type;
}

bool
number_types_find(FieldType *type, const CaptureField *field, const CaptureOptions *options)
{
	static const struct
	{
		const char *name;
		ConnectType type;
		Converter convert;
		const char *zero;
	} plain[] = {
		{"bool", CONNECT_BOOLEAN, to_boolean, "f"}, {"int2", CONNECT_INT16, to_integer, "0"},
		{"int4", CONNECT_INT32, to_integer, "0"},	{"int8", CONNECT_INT64, to_integer, "0"},
		{"float4", CONNECT_FLOAT, to_real, "0"},	{"float8", CONNECT_DOUBLE, to_real, "0"}};

	for (size_t i = 0; i < lengthof(plain); i++)
		if (strcmp(field->type, plain[i].name) == 0)
			*type = (FieldType){connect_schema(plain[i].type), plain[i].convert,
								.zero = plain[i].zero, .computed_default = plain[i].zero};
	if (strcmp(field->type, "oid") == 0)
		*type = (FieldType){connect_schema(CONNECT_INT64), to_integer, .zero = "0"};
	else if (strcmp(field->type, "numeric") == 0)
		*type = numeric_type(field->typmod, options->decimal);
	else if (strcmp(field->type, "money") == 0)
		*type = (FieldType){decimal_schema(options->decimal, MONEY_SCALE), to_money, MONEY_SCALE,
							.zero = "0", .has_no_array = true};
	return type->schema != NULL;
}
