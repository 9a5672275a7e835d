/*
 * Booleans, integers, floating point, numeric and money.
 */
#include "postgres.h"

#include <math.h>

#include "utils/builtins.h"

#include "common/json_scan.h"
#include "format/big_integer.h"
#include "format/cursor.h"
#include "format/field_type.h"
#include "server/fixed_settings.h"

#define LEAST_MONEY_SCALE 2 /* Debezium's default */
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

/*
 * The number times 10 to the scale, as big_integer_bytes() gives it. Null if digits would be lost.
 */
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
	return big_integer_bytes((Bytes){digits, wanted}, decimal->negative);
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

/* A default, or a money without decimals, can have fewer digits than its field's scale. */
static Bytes
padded(Bytes text, const Decimal *decimal, int scale)
{
	int missing = scale == ANY_SCALE ? 0 : scale - (int) decimal->fraction.length;

	if (missing <= 0)
		return text;
	return bytes_of(psprintf("%.*s%s%0*d", (int) text.length, text.data,
							 decimal->fraction.length ? "" : ".", missing, 0));
}

/*
 * decimal.handling.mode double rounds by design, but 1e400 must not become infinity, nor 1e-400
 * zero.
 */
static const char *
to_rounded(const FieldType *type, Bytes text, bool is_special, ConnectValue *value)
{
	const char *problem = to_real(type, text, value);

	if (problem || is_special)
		return problem;
	for (size_t i = 0; value->real == 0 && i < text.length; i++)
		if (text.data[i] >= '1' && text.data[i] <= '9')
			return VALUE_OUT_OF_RANGE;
	return isinf(value->real) ? VALUE_OUT_OF_RANGE : NULL;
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
		return to_rounded(type, text, special != NULL, value);
	if (special && type->schema->type != CONNECT_STRING)
		return "is NaN or infinite, which takes decimal.handling.mode string or double";
	if (special)
		*value = connect_text(special);
	else if (!read_decimal(text, &decimal))
		return MALFORMED_VALUE;
	else if (type->schema->type == CONNECT_STRING)
		*value = connect_string(padded(text, &decimal, type->variant));
	else if (type->variant == ANY_SCALE)
		to_variable_scale(decimal, value);
	else
	{
		*value = connect_bytes(unscaled(&decimal, type->variant));
		value->digits = text.data;
		value->count = (int) text.length;
		return value->bytes.data ? NULL : VALUE_OUT_OF_RANGE;
	}
	return NULL;
}

/*
 * Each locale has its own symbols, as in -$1,234.50, (¥1,235) or 1.234,500-. But the digits are
 * always the count that is stored, and the variant says how many of them are decimals.
 */
static const char *
to_money(const FieldType *type, Bytes text, ConnectValue *value)
{
	size_t decimals = (size_t) type->variant, length = 0;
	FieldType decimal = {type->schema, .variant = Max(type->variant, LEAST_MONEY_SCALE)};
	char *digits = palloc(text.length);
	bool negative = false;

	for (size_t i = 0; i < text.length; i++)
		if (text.data[i] >= '0' && text.data[i] <= '9')
			digits[length++] = text.data[i];
		else
			negative |= text.data[i] == '-' || text.data[i] == '(';
	if (length == 0 || length > MAXINT8LEN)
		return MALFORMED_VALUE;

	/* Zeros are missing from the type's zero, and from text that another locale has printed. */
	digits = psprintf("%.*s%.*s", (int) (decimals + 1 - Min(length, decimals + 1)), "00000000000",
					  (int) length, digits);
	length = strlen(digits);
	return to_decimal(
		&decimal,
		bytes_of(psprintf("%s%.*s%s%s", negative ? "-" : "", (int) (length - decimals), digits,
						  decimals ? "." : "", digits + length - decimals)),
		value);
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

/*
 * The modifier has the precision in its upper half, and a signed scale in its lowest 11 bits.
 *
 * Avro demands a scale between zero and the precision. There numeric(5,-2) is sent as numeric(7,0),
 * and numeric(3,5) as numeric(5,5), which hold the same values.
 */
static FieldType
numeric_type(int32 typmod, const CaptureOptions *options)
{
	int scale = typmod < VARHDRSZ ? ANY_SCALE : (((typmod - VARHDRSZ) & 0x7FF) ^ 0x400) - 0x400;
	int precision = typmod < VARHDRSZ ? 0 : (typmod - VARHDRSZ) >> 16;
	FieldType type;

	if (options->format == FORMAT_AVRO && scale != ANY_SCALE)
	{
		precision = scale < 0 ? precision - scale : Max(precision, scale);
		scale = Max(scale, 0);
	}
	type = (FieldType){decimal_schema(options->decimal, scale), to_decimal, scale, .zero = "0",
					   .computed_default = "0.0"};
	if (type.schema->type == CONNECT_BYTES)
		connect_parameter(type.schema, "connect.decimal.precision", psprintf("%d", precision));
	return type;
}

static FieldType
money_type(DecimalMode mode)
{
	int decimals = fixed_settings_money_decimals();

	return (FieldType){decimal_schema(mode, Max(decimals, LEAST_MONEY_SCALE)), to_money, decimals,
					   .zero = "0", .has_no_array = true};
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
		*type = numeric_type(field->typmod, options);
	else if (strcmp(field->type, "money") == 0)
		*type = money_type(options->decimal);
	return type->schema != NULL;
}
